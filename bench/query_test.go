package bench

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"io"
	"testing"
	"time"

	gomysql "github.com/go-sql-driver/mysql"
	gomongo "go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/pconn/pconn/drivers/mongo"
	"github.com/pconn/pconn/drivers/mysql"
	"github.com/pconn/pconn/internal/testing/cert"
	"github.com/pconn/pconn/internal/testing/must"
	"github.com/pconn/pconn/internal/testing/testreg"
	"github.com/pconn/pconn/pool"
)

var skipPings = pool.Options{PingAfter: time.Second}

// connecting opens and closes a connection.
func connecting[C io.Closer](connect func(context.Context) (C, error)) op {
	return func(ctx context.Context) error {
		conn, err := connect(ctx)
		if err != nil {
			return err
		}
		return conn.Close()
	}
}

// uncancellable drops the context, which spares the MySQL driver from watching it.
func uncancellable(do op) op {
	return func(context.Context) error { return do(context.Background()) }
}

func fixed(name string, callers int, do op) contender {
	return looping(name, callers, func(*testing.B) op { return do })
}

func BenchmarkConnect(b *testing.B) {
	_, dsn := startMySQL(b, nil)
	bare := must.Get(gomysql.MySQLDriver{}.Open(dsn))(b)
	defer func() { must.OK(b, bare.Close()) }()
	ping := bare.(driver.Pinger).Ping
	connect := connecting(func(ctx context.Context) (*mysql.Conn, error) { return mysql.Connect(ctx, dsn) })
	versus(b, "MySQL", fixed("plain", 1, ping), fixed("pconn", 1, connect))
	versus(b, "MySQL, context.Background", fixed("plain", 1, uncancellable(ping)), fixed("pconn", 1, uncancellable(connect)))

	_, uri := startMongo(b, nil)
	client := plainClient(b, uri)
	versus(b, "MongoDB",
		fixed("plain", 1, func(ctx context.Context) error { return client.Ping(ctx, nil) }),
		fixed("pconn", 1, connecting(func(ctx context.Context) (*mongo.Conn, error) { return mongo.Connect(ctx, uri) })))
}

// loads runs a comparison on loopback, and through a proxy that makes a round trip take 1 ms.
func loads(b *testing.B, addr, connString string, compare func(name string, callers int, connString string)) {
	compare("1 caller", 1, connString)
	compare("8 callers", 8, connString)
	proxy, far := proxied(b, addr, connString)
	proxy.SetDelay(500 * time.Microsecond)
	compare("1 caller, 1 ms away", 1, far)
}

// pingAndQuery is what a checkout ping costs without pconn.
func pingAndQuery(db *sql.DB) op {
	return func(ctx context.Context) error {
		if err := db.PingContext(ctx); err != nil {
			return err
		}
		return query(db)(ctx)
	}
}

func BenchmarkMySQLQuery(b *testing.B) {
	srv, dsn := startMySQL(b, nil)
	loads(b, srv.Addr, dsn, func(name string, callers int, dsn string) {
		versus(b, name,
			fixed("plain-pinging", callers, pingAndQuery(plainDB(b, dsn, 32))),
			fixed("plain", callers, query(plainDB(b, dsn, 32))),
			fixed("PingAfter", callers, query(pconnDB(b, dsn, skipPings))),
			fixed("pconn", callers, query(pconnDB(b, dsn, pool.Options{}))))
	})
	ask := func(db *sql.DB) op {
		return func(ctx context.Context) error {
			var name string
			return db.QueryRowContext(ctx, "SELECT name FROM items WHERE id = ?", 1).Scan(&name)
		}
	}
	pinging := plainDB(b, dsn, 32)
	versus(b, "2 callers, with an argument",
		fixed("plain-pinging", 2, func(ctx context.Context) error { return errors.Join(pinging.PingContext(ctx), ask(pinging)(ctx)) }),
		fixed("plain", 2, ask(plainDB(b, dsn, 32))),
		fixed("PingAfter", 2, ask(pconnDB(b, dsn, skipPings))),
		fixed("pconn", 2, ask(pconnDB(b, dsn, pool.Options{}))))
}

func BenchmarkMongoQuery(b *testing.B) {
	srv, uri := startMongo(b, nil)
	loads(b, srv.Addr, uri, func(name string, callers int, uri string) {
		shared := must.Get(mongoSource(b, uri, pool.Options{}).Share(b.Context()))(b)
		defer func() { must.OK(b, shared.Close()) }()
		versus(b, name,
			fixed("Share", callers, finding(shared.Client())),
			fixed("plain", callers, finding(plainClient(b, uri))),
			fixed("PingAfter", callers, connectAndFind(mongoSource(b, uri, skipPings))),
			fixed("pconn", callers, connectAndFind(mongoSource(b, uri, pool.Options{}))))
	})
}

// thousand times 1,000 connects in a row. A pool starts empty, so its one dial counts.
func thousand(name string, setUp func(b *testing.B) op) contender {
	return contender{name, func(b *testing.B) {
		for range b.N {
			crowd(b, 1, 1000, setUp(b))
		}
	}}
}

func BenchmarkThousandConnects(b *testing.B) {
	ca := cert.NewCA(b)
	must.OK(b, gomysql.RegisterTLSConfig("bench", ca.ClientConfig()))
	_, dsn := startMySQL(b, ca.Server(b))
	_, uri := startMongo(b, ca.Server(b))

	compare := func(name string, dial op, pooled func(b *testing.B, opts pool.Options) op) {
		must.OK(b, dial(b.Context()))
		versus(b, name,
			thousand("plain", func(*testing.B) op { return dial }),
			thousand("pconn", func(b *testing.B) op { return pooled(b, pool.Options{}) }),
			thousand("PingAfter", func(b *testing.B) op { return pooled(b, skipPings) }))
	}
	for _, c := range [][2]string{{"MySQL", dsn}, {"MySQL, TLS", dsn + "?tls=bench"}} {
		connector := must.Get(gomysql.MySQLDriver{}.OpenConnector(c[1]))(b)
		compare(c[0], connecting(connector.Connect), func(b *testing.B, opts pool.Options) op {
			opts.Registry = testreg.New(b, pool.Config{})
			return connecting(must.Get(mysql.New(mysql.Config{DSN: c[1], Pool: opts}))(b).Connect)
		})
	}
	for _, c := range [][2]string{{"MongoDB", uri}, {"MongoDB, TLS", uri + "?tls=true&tlsCAFile=" + ca.File}} {
		compare(c[0], func(ctx context.Context) error {
			client := must.Get(gomongo.Connect(options.Client().ApplyURI(c[1])))(b)
			defer func() { must.OK(b, client.Disconnect(ctx)) }()
			return client.Ping(ctx, nil) // The login happens here.
		}, func(b *testing.B, opts pool.Options) op { return connecting(mongoSource(b, c[1], opts).Connect) })
	}
}
