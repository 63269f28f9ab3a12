package bench

import (
	"context"
	"database/sql"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/pconn/pconn/drivers/mysql"
	"github.com/pconn/pconn/internal/testing/must"
	"github.com/pconn/pconn/internal/testing/proxy"
	"github.com/pconn/pconn/internal/testing/server"
	"github.com/pconn/pconn/internal/testing/testreg"
	"github.com/pconn/pconn/pool"
)

// Each of these puts both stacks in one situation, once, and reports a count of harm.

func BenchmarkHarmDroppedSockets(b *testing.B) {
	// drop has 16 callers fill the pool, silences its sockets, and sends 100 requests.
	drop := func(b *testing.B, proxy *proxy.Proxy, socketsEach int, do op) {
		proxy.SetDelay(20 * time.Millisecond)
		server.Eventually(b, "the pool is full", func() bool {
			crowd(b, 16, 64, do)
			return proxy.Stats().Open >= 16*socketsEach
		})
		proxy.SetDelay(0)
		proxy.BlackHoleExisting()
		var failed atomic.Int64
		crowd(b, 16, 100, func(ctx context.Context) error {
			ctx, cancel := context.WithTimeout(ctx, 2*time.Second)
			defer cancel()
			if do(ctx) != nil {
				failed.Add(1)
			}
			return nil
		})
		proxy.Heal()
		b.ReportMetric(float64(failed.Load()), "harm")
	}
	my, dsn := startMySQL(b, nil)
	eachDB(b, "16 idle MySQL connections silently dropped: failed requests", 16, func(b *testing.B, open func(string) *sql.DB) {
		proxy, dsn := proxied(b, my.Addr, dsn)
		drop(b, proxy, 1, query(open(dsn)))
	})
	mongod, uri := startMongo(b, nil)
	versus(b, "The same on MongoDB",
		contender{"plain", func(b *testing.B) {
			proxy, uri := proxied(b, mongod.Addr, uri)
			client := plainClient(b, uri+"?maxPoolSize=16&minPoolSize=16")
			server.Eventually(b, "the pool and its monitors are up", func() bool { return proxy.Stats().Open >= 18 })
			drop(b, proxy, 1, finding(client))
		}},
		contender{"pconn", func(b *testing.B) {
			proxy, uri := proxied(b, mongod.Addr, uri)
			drop(b, proxy, 2, connectAndFind(mongoSource(b, uri, pool.Options{MaxOpen: 16})))
		}})
}

func BenchmarkHarmInheritance(b *testing.B) {
	_, dsn := startMySQL(b, nil)
	// Each change is followed by a statement that succeeds only for a session that has it.
	const seen = "SELECT 1 FROM DUAL WHERE "
	changes := [][]string{
		{"SET @left = 1", seen + "@left = 1"},
		{"SET time_zone = '+05:00'", seen + "@@time_zone = '+05:00'"},
		{"SET autocommit = 0", seen + "@@autocommit = 0"},
		{"USE information_schema", seen + "DATABASE() = 'information_schema'"},
		{"DO GET_LOCK('left', 5)", seen + "IS_USED_LOCK('left') = CONNECTION_ID()"},
		{"CREATE TEMPORARY TABLE left_over SELECT 1", "SELECT 1 FROM left_over"},
		{"PREPARE left_over FROM 'SELECT 1'", "EXECUTE left_over"},
		{"BEGIN", "INSERT INTO items VALUES (2, '', 0)", "SELECT 1 FROM items WHERE id = 2"},
	}
	eachDB(b, "A borrower leaves 8 kinds of state: kinds inherited", 1, func(b *testing.B, open func(string) *sql.DB) {
		inherited := 0
		for i, statements := range changes {
			db, probe := open(fmt.Sprint(dsn, "?timeout=", i+10, "s")), statements[len(statements)-1] // A pool for each.
			conn := must.Get(db.Conn(b.Context()))(b)
			for _, s := range statements[:len(statements)-1] {
				must.Get(conn.ExecContext(b.Context(), s))(b)
			}
			must.OK(b, conn.QueryRowContext(b.Context(), probe).Scan(new(int)))
			conn.Close()
			if db.QueryRow(probe).Scan(new(int)) == nil {
				inherited++
			}
		}
		b.ReportMetric(float64(inherited), "harm")
	})
}

func BenchmarkHarmCancellation(b *testing.B) {
	srv, dsn := startMySQL(b, nil, "--max-connections=1000")
	eachDB(b, "320 blocked updates cancelled, pool of 4: committed later", 4, func(b *testing.B, open func(string) *sql.DB) {
		awaitQuiet(b, srv)
		db, lock := open(dsn), must.Get(plainDB(b, dsn, 1).Begin())(b)
		must.Get(lock.Exec("UPDATE items SET sold = 0"))(b)
		crowd(b, 4, 320, func(ctx context.Context) error {
			ctx, cancel := context.WithTimeout(ctx, 30*time.Millisecond)
			defer cancel()
			if _, err := db.ExecContext(ctx, "UPDATE items SET sold = sold + 1 WHERE id = 1"); err == nil {
				b.Error("an update got past the lock")
			}
			return nil
		})
		time.Sleep(time.Second)
		const updating = "SELECT COUNT(*) FROM information_schema.processlist WHERE info LIKE 'UPDATE%'"
		count := func(query string) (n int64) { must.OK(b, srv.Admin.QueryRow(query).Scan(&n)); return n }
		must.OK(b, lock.Commit())
		server.Eventually(b, "the updates have ended", func() bool { return count(updating) == 0 })
		b.ReportMetric(float64(count("SELECT sold FROM shop.items")), "harm")
	})
}

// during has callers repeat do for a time, and counts its failures.
func during(d time.Duration, callers int, do op) float64 {
	var failed atomic.Int64
	var all sync.WaitGroup
	for end := time.Now().Add(d); callers > 0; callers-- {
		all.Go(func() {
			for time.Now().Before(end) {
				if do(context.Background()) != nil {
					failed.Add(1)
					time.Sleep(10 * time.Millisecond)
				}
			}
		})
	}
	all.Wait()
	return float64(failed.Load())
}

func BenchmarkHarmOutage(b *testing.B) {
	srv, dsn := startMySQL(b, nil)
	eachDB(b, "Server down for 3 s, 200 callers: dials", 32, func(b *testing.B, open func(string) *sql.DB) {
		proxy, dsn := proxied(b, srv.Addr, dsn)
		proxy.Refuse()
		during(3*time.Second, 200, query(open(dsn)))
		b.ReportMetric(float64(proxy.Stats().Accepted), "harm")
	})
}

func BenchmarkHarmUnfairness(b *testing.B) {
	_, dsn := startMySQL(b, nil)
	eachDB(b, "400 callers on 4 connections: p99 wait over the median", 4, func(b *testing.B, open func(string) *sql.DB) {
		db, waits := open(dsn), make([]time.Duration, 8000)
		var next atomic.Int64
		crowd(b, 400, len(waits), func(ctx context.Context) error {
			asked := time.Now()
			_, err := db.ExecContext(ctx, "DO SLEEP(0.001)")
			waits[next.Add(1)-1] = time.Since(asked)
			return err
		})
		slices.Sort(waits)
		b.ReportMetric(float64(waits[len(waits)*99/100])/float64(waits[len(waits)/2]), "harm")
	})
}

func BenchmarkHarmRotation(b *testing.B) {
	srv, _ := startMySQL(b, nil)
	users := []string{"blue", "green"}
	for _, user := range users {
		must.OK(b, srv.CreateAccount(b.Context(), user, user+"-secret", "shop"))
	}
	// rotating changes the account five times under 64 callers.
	rotating := func(b *testing.B, do op, rotate func(user string)) {
		var rotator sync.WaitGroup
		rotator.Go(func() {
			for i := range 5 {
				time.Sleep(300 * time.Millisecond)
				rotate(users[i%2])
			}
		})
		b.ReportMetric(during(2*time.Second, 64, do), "harm")
		rotator.Wait()
	}
	versus(b, "Credentials rotated 5 times under load: errors",
		contender{"plain", func(b *testing.B) {
			var current atomic.Pointer[sql.DB]
			open := func(user string) *sql.DB { return plainDB(b, srv.DSN(user, user+"-secret", "shop"), 16) }
			current.Store(open("green"))
			rotating(b, func(ctx context.Context) error { return query(current.Load())(ctx) },
				func(user string) { current.Swap(open(user)).Close() })
		}},
		contender{"pconn", func(b *testing.B) {
			var current atomic.Pointer[string]
			current.Store(&users[1])
			src := must.Get(mysql.New(mysql.Config{
				DSN:  srv.DSN("", "", "shop"),
				Pool: pool.Options{Registry: testreg.New(b, pool.Config{}), MaxOpen: 16},
				Credentials: func(context.Context) (user, password string, err error) {
					user = *current.Load()
					return user, user + "-secret", nil
				},
			}))(b)
			db := src.OpenDB()
			defer db.Close()
			rotating(b, query(db), func(user string) { current.Store(&user); src.Reset() })
		}})
}
