package bench

import (
	"context"
	"database/sql"
	"fmt"
	"strings"
	"testing"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	gomongo "go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/pconn/pconn/drivers/mongo"
	"github.com/pconn/pconn/drivers/mysql"
	"github.com/pconn/pconn/internal/testing/cert"
	"github.com/pconn/pconn/internal/testing/must"
	"github.com/pconn/pconn/internal/testing/proxy"
	"github.com/pconn/pconn/internal/testing/server"
	"github.com/pconn/pconn/internal/testing/testreg"
	"github.com/pconn/pconn/pool"
)

const pointQuery = "SELECT name FROM items WHERE id = 1"

// startMySQL returns a server with the account app, and its DSN.
func startMySQL(b *testing.B, cert *cert.Cert, flags ...string) (*server.MySQL, string) {
	srv := server.Start(b, server.MySQLConfig{TLS: cert, Flags: append([]string{"--max-connections=151"}, flags...)})
	must.OK(b, srv.CreateAccount(b.Context(), "app", "secret", "shop"))
	must.Get(srv.Admin.Exec("CREATE TABLE shop.items (id INT PRIMARY KEY, name TEXT, sold INT)"))(b)
	must.Get(srv.Admin.Exec("INSERT INTO shop.items VALUES (1, 'anvil', 0)"))(b)
	return srv, srv.DSN("app", "secret", "shop")
}

func startMongo(b *testing.B, cert *cert.Cert) (*server.Mongo, string) {
	srv := server.Start(b, server.MongoConfig{TLS: cert})
	must.OK(b, srv.CreateUser(b.Context(), "app", "secret", "shop"))
	must.Get(srv.Admin.Database("shop").Collection("items").InsertOne(b.Context(), bson.M{"_id": 1, "name": "anvil"}))(b)
	return srv, srv.URI("app", "secret", "shop")
}

// proxied puts a fault proxy in front of addr, and points a connection string at it.
func proxied(b *testing.B, addr, connString string) (*proxy.Proxy, string) {
	proxy := proxy.Start(b, addr)
	return proxy, strings.Replace(connString, addr, proxy.Addr(), 1)
}

// sized sets a pool up as the MySQL driver's README advises.
func sized(b *testing.B, db *sql.DB, size int) *sql.DB {
	db.SetMaxOpenConns(size)
	db.SetMaxIdleConns(size)
	db.SetConnMaxLifetime(3 * time.Minute)
	b.Cleanup(func() { db.Close() })
	return db
}

func plainDB(b *testing.B, dsn string, size int) *sql.DB {
	return sized(b, must.Get(sql.Open("mysql", dsn))(b), size)
}

func pconnDB(b *testing.B, dsn string, opts pool.Options) *sql.DB {
	if opts.Registry == nil {
		opts.Registry = testreg.New(b, pool.Config{})
	}
	db := must.Get(mysql.New(mysql.Config{DSN: dsn, Pool: opts}))(b).OpenDB()
	b.Cleanup(func() { db.Close() })
	return db
}

// eachDB compares database/sql and pconn, each with so many connections.
func eachDB(b *testing.B, name string, size int, run func(b *testing.B, open func(dsn string) *sql.DB)) {
	versus(b, name,
		contender{"plain", func(b *testing.B) {
			run(b, func(dsn string) *sql.DB { return plainDB(b, dsn, size) })
		}},
		contender{"pconn", func(b *testing.B) {
			reg := testreg.New(b, pool.Config{})
			run(b, func(dsn string) *sql.DB { return pconnDB(b, dsn, pool.Options{Registry: reg, MaxOpen: size}) })
		}})
}

func query(db *sql.DB) op {
	return func(ctx context.Context) error {
		var name string
		return db.QueryRowContext(ctx, pointQuery).Scan(&name)
	}
}

func plainClient(b *testing.B, uri string) *gomongo.Client {
	client := must.Get(gomongo.Connect(options.Client().ApplyURI(uri)))(b)
	b.Cleanup(func() {
		ctx, cancel := context.WithTimeout(context.Background(), time.Second)
		defer cancel()
		_ = client.Disconnect(ctx) // Its sockets may have been dropped on purpose.
	})
	return client
}

func mongoSource(b *testing.B, uri string, opts pool.Options) *mongo.Source {
	opts.Registry = testreg.New(b, pool.Config{})
	return must.Get(mongo.New(mongo.Config{URI: uri, Pool: opts}))(b)
}

func findOne(ctx context.Context, client *gomongo.Client) error {
	return client.Database("shop").Collection("items").FindOne(ctx, bson.D{{Key: "_id", Value: 1}}).Err()
}

func finding(client *gomongo.Client) op {
	return func(ctx context.Context) error { return findOne(ctx, client) }
}

// connectAndFind borrows a connection for each FindOne.
func connectAndFind(src *mongo.Source) op {
	return func(ctx context.Context) error {
		conn, err := src.Connect(ctx)
		if err != nil {
			return err
		}
		defer conn.Close()
		return findOne(ctx, conn.Client())
	}
}

// tenantDSNs makes that many accounts.
func tenantDSNs(b *testing.B, srv *server.MySQL, n int) []string {
	dsns := make([]string, n)
	for i := range dsns {
		user := fmt.Sprint("tenant", i)
		must.OK(b, srv.CreateAccount(b.Context(), user, "secret", "shop"))
		dsns[i] = srv.DSN(user, "secret", "shop")
		// The first login of an account is a slow one, and is no contender's fault.
		db := must.Get(sql.Open("mysql", dsns[i]))(b)
		must.OK(b, db.Ping())
		db.Close()
	}
	return dsns
}

// awaitQuiet waits until the server has noticed that the last contender has left.
func awaitQuiet(b *testing.B, srv *server.MySQL) {
	server.Eventually(b, "only the administrator is connected", func() bool {
		return must.Get(srv.Status(b.Context(), "Threads_connected"))(b) == 1
	})
}
