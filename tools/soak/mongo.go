package main

import (
	"context"
	"fmt"
	"io"
	"math/rand/v2"

	"go.mongodb.org/mongo-driver/v2/bson"
	official "go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/pconn/pconn/drivers/mongo"
	"github.com/pconn/pconn/internal/testing/server"
	"github.com/pconn/pconn/pool"
)

type mongoDB struct {
	server  *server.Mongo
	parents map[pool.Options]*mongo.Source
	sources [tenants]*mongo.Source
	router  *mongo.Router
}

// mongoLender is a tenant's source, or the router.
type mongoLender interface {
	Connect(context.Context) (*mongo.Conn, error)
	Share(context.Context) (*mongo.Shared, error)
}

func (m *mongoDB) lender(tenant int) mongoLender {
	if isRouted(tenant) {
		return m.router
	}
	return m.sources[tenant]
}

func mongoUser(tenant int) string {
	if tenant%3 == 0 {
		return tenantName(tenant)
	}
	return commonAccount
}

func (*mongoDB) sockets() (each, forKills int) { return 2, 8 }

func (*mongoDB) String() string { return "mongo" }

func (m *mongoDB) start(ctx context.Context) (_ process, addr string, err error) {
	if m.server, err = (server.MongoConfig{}).Start(ctx); err != nil {
		return nil, "", err
	}
	if err := m.server.CreateUser(ctx, commonAccount, commonAccount, "admin", "readWriteAnyDatabase"); err != nil {
		m.server.Close()
		return nil, "", err
	}
	m.parents = make(map[pool.Options]*mongo.Source)
	m.router = mongo.NewRouter(resolveAmong(&m.sources))
	return m.server, m.server.Addr, nil
}

func (m *mongoDB) open(ctx context.Context, tenant int, addr string, dial dialFunc, opts pool.Options) (err error) {
	user := mongoUser(tenant)
	if user != commonAccount {
		if err := m.server.CreateUser(ctx, user, user, "admin", "readWriteAnyDatabase"); err != nil {
			return err
		}
	}
	if m.parents[opts] == nil {
		// Only a journaled write survives the killing of its server.
		cfg := mongo.Config{URI: "mongodb://" + addr + "/admin?journal=true", User: commonAccount, Password: commonAccount, Dial: dial, Pool: opts}
		if m.parents[opts], err = mongo.New(cfg); err != nil {
			return err
		}
	}
	m.sources[tenant], err = m.parents[opts].Tenant(mongo.Tenant{User: user, Password: user, Database: tenantName(tenant)})
	return err
}

func (m *mongoDB) reset(tenant int) { m.sources[tenant].Reset() }

func (m *mongoDB) hold(ctx context.Context, tenant int) (io.Closer, error) {
	return m.lender(tenant).Connect(ctx)
}

func (m *mongoDB) borrow(ctx context.Context, tenant int) (interface {
	Database() *official.Database
	Close() error
}, error) {
	if tenant%5 == 0 && rand.IntN(2) == 0 {
		return m.lender(tenant).Share(ctx)
	}
	return m.lender(tenant).Connect(ctx)
}

func (m *mongoDB) request(ctx context.Context, tenant, id int) (outcome, error) {
	conn, err := m.borrow(ctx, tenant)
	if err != nil {
		return absent, err
	}
	if rand.IntN(4) > 0 { // Otherwise it is left to the scope.
		defer func() { _ = conn.Close() }()
	}
	name := tenantName(tenant)
	db := conn.Database()

	var status struct {
		AuthInfo struct {
			Users []struct{ User string } `bson:"authenticatedUsers"`
		} `bson:"authInfo"`
	}
	if err := db.RunCommand(ctx, bson.M{"connectionStatus": 1}).Decode(&status); err != nil {
		return absent, err
	}
	if users := status.AuthInfo.Users; len(users) != 1 || users[0].User != mongoUser(tenant) || db.Name() != name {
		return absent, fmt.Errorf("%w: %s is logged in to MongoDB as %v, in %s", errBroken, name, users, db.Name())
	}
	// Unlike an insert, this leaves a trace if it is replayed.
	_, err = db.Collection("writes").UpdateByID(ctx, id, bson.M{"$inc": bson.M{"copies": 1}}, options.UpdateOne().SetUpsert(true))
	return outcomeOf(err)
}

func (m *mongoDB) stored(ctx context.Context, tenant int, found func(int)) error {
	cursor, err := m.server.Admin.Database(tenantName(tenant)).Collection("writes").Find(ctx, bson.M{})
	if err != nil {
		return err
	}
	var writes []struct {
		ID     int `bson:"_id"`
		Copies int
	}
	err = cursor.All(ctx, &writes)
	for _, w := range writes {
		for range w.Copies {
			found(w.ID)
		}
	}
	return err
}
