package bench

import (
	"context"
	"fmt"
	"math/rand/v2"
	"sync/atomic"
	"testing"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	gomongo "go.mongodb.org/mongo-driver/v2/mongo"

	"github.com/pconn/pconn/drivers/mongo"
	"github.com/pconn/pconn/internal/testing/must"
	"github.com/pconn/pconn/internal/testing/server"
	"github.com/pconn/pconn/internal/testing/testreg"
	"github.com/pconn/pconn/pool"
)

// mongoHandle is a Conn or a Shared.
type mongoHandle interface {
	Database() *gomongo.Database
	Close() error
}

type mongoBorrower func(context.Context, *mongo.Source) (mongoHandle, error)

var (
	byConnect mongoBorrower = func(ctx context.Context, src *mongo.Source) (mongoHandle, error) { return src.Connect(ctx) }
	byShare   mongoBorrower = func(ctx context.Context, src *mongo.Source) (mongoHandle, error) { return src.Share(ctx) }
)

// findIn looks for a document in a database that need not exist.
func findIn(ctx context.Context, db *gomongo.Database) error {
	cursor, err := db.Collection("items").Find(ctx, bson.D{{Key: "_id", Value: 1}})
	if err != nil {
		return err
	}
	return cursor.Close(ctx)
}

func (borrow mongoBorrower) find(src *mongo.Source) op {
	return func(ctx context.Context) error {
		h, err := borrow(ctx, src)
		if err != nil {
			return err
		}
		defer func() { _ = h.Close() }() // It always returns nil.
		return findIn(ctx, h.Database())
	}
}

// BenchmarkMongoTenants has 32 callers read from 2,000 databases of one account, with a budget of 100.
func BenchmarkMongoTenants(b *testing.B) {
	const databases, callers = 2000, 32
	srv := server.Start(b, server.MongoConfig{})
	must.OK(b, srv.CreateUser(b.Context(), "app", "secret", "admin", "readAnyDatabase"))
	near := srv.URI("app", "secret", "admin")
	link, far := proxied(b, srv.Addr, near)
	link.SetDelay(500 * time.Microsecond)

	random := rand.New(rand.NewPCG(1, 1))
	zipf := rand.NewZipf(random, 1.1, 1, databases-1)
	var uniform, skewed []string
	for range 1 << 16 {
		uniform = append(uniform, fmt.Sprint("tenant", random.IntN(databases)))
		skewed = append(skewed, fmt.Sprint("tenant", zipf.Uint64()))
	}
	for _, c := range []struct {
		name, uri string
		order     []string
	}{{"uniform", near, uniform}, {"skewed", near, skewed}, {"uniform, 1 ms away", far, uniform}} {
		var sent atomic.Int64
		next := func() string { return c.order[int(sent.Add(1))%len(c.order)] }
		// The clients outlive the turns, since the logins would take longer than the measurements.
		client := plainClient(b, c.uri)
		contenders := []contender{looping("plain", callers, func(*testing.B) op {
			return func(ctx context.Context) error { return findIn(ctx, client.Database(next())) }
		})}
		for _, way := range []struct {
			name      string
			borrow    mongoBorrower
			pingAfter time.Duration
		}{{"Connect", byConnect, 0}, {"Share", byShare, 0}, {"Connect-PingAfter", byConnect, time.Second}, {"Share-PingAfter", byShare, time.Second}} {
			opts := pool.Options{Registry: testreg.New(b, pool.Config{MaxConnsPerServer: 100}), PingAfter: way.pingAfter}
			parent := must.Get(mongo.New(mongo.Config{URI: c.uri, Pool: opts}))(b)
			do := func(ctx context.Context) error {
				src, err := parent.Tenant(mongo.Tenant{Database: next()})
				if err != nil {
					return err
				}
				return way.borrow.find(src)(ctx)
			}
			crowd(b, callers, 2*databases, do)
			contenders = append(contenders, looping(way.name, callers, func(*testing.B) op { return do }))
		}
		versus(b, c.name, contenders...)
	}
}
