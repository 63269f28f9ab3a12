package bench

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"fmt"
	"math/rand/v2"
	"net"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	gomysql "github.com/go-sql-driver/mysql"
	"github.com/jackc/puddle/v2"

	"github.com/pconn/pconn/drivers/mysql"
	"github.com/pconn/pconn/internal/testing/load"
	"github.com/pconn/pconn/internal/testing/must"
	"github.com/pconn/pconn/internal/testing/testreg"
	"github.com/pconn/pconn/pool"
)

func sleepStatement(d time.Duration) string { return fmt.Sprint("DO SLEEP(", d.Seconds(), ")") }

func sleeping(db *sql.DB, d time.Duration) op {
	return func(ctx context.Context) error {
		_, err := db.ExecContext(ctx, sleepStatement(d))
		return err
	}
}

// sleepingOnPuddle uses the same driver under puddle, which serves in the order of arrival.
func sleepingOnPuddle(b *testing.B, dsn string, size int32, d time.Duration) op {
	p := must.Get(puddle.NewPool(&puddle.Config[driver.Conn]{
		Constructor: must.Get(gomysql.MySQLDriver{}.OpenConnector(dsn))(b).Connect, Destructor: func(c driver.Conn) { _ = c.Close() }, MaxSize: size,
	}))(b)
	b.Cleanup(p.Close)
	return func(ctx context.Context) error {
		c, err := p.Acquire(ctx)
		if err != nil {
			return err
		}
		if _, err = c.Value().(driver.ExecerContext).ExecContext(ctx, sleepStatement(d), nil); err != nil {
			c.Destroy()
			return err
		}
		c.Release()
		return nil
	}
}

// BenchmarkLoad offers 20 ms queries to 4 connections, by callers with 300 ms of patience.
func BenchmarkLoad(b *testing.B) {
	const size, work, lasting = 4, 20 * time.Millisecond, 3 * time.Second
	_, dsn := startMySQL(b, nil)
	plain := func(b *testing.B) op { return sleeping(plainDB(b, dsn, size), work) }
	ours := func(b *testing.B) op { return sleeping(pconnDB(b, dsn, pool.Options{MaxOpen: size}), work) }

	do := plain(b)
	crowd(b, size, size, do)
	start := time.Now()
	crowd(b, size, 200, do)
	capacity := 200 / time.Since(start).Seconds()

	for _, times := range []float64{0.5, 1, 1.3, 2, 5} {
		entry := func(name string, hangUp bool, open func(*testing.B) op) contender {
			return contender{name, func(b *testing.B) {
				do := open(b)
				crowd(b, size, size, do)
				start := time.Now()
				served, _ := offer(load.Plan{PerSecond: times * capacity, For: lasting, Deadline: 300 * time.Millisecond, HangUp: hangUp}, do)
				b.ReportMetric(served/time.Since(start).Seconds()/capacity, "served")
			}}
		}
		versus(b, fmt.Sprint(times), entry("plain", false, plain), entry("pconn", false, ours),
			entry("puddle", false, func(b *testing.B) op { return sleepingOnPuddle(b, dsn, size, work) }),
			entry("plain-hang-up", true, plain), entry("pconn-hang-up", true, ours))
	}
}

// stack is a way to give tenants 100 connections in all. The plain one has a single
// *sql.DB, which is what people write where tenants can share an account.
type stack struct {
	b   *testing.B
	dsn string
	reg *pool.Registry // or nil
	db  *sql.DB
}

func (s stack) tenants(n int, prefix string, opts pool.Options) []*sql.DB {
	dbs := make([]*sql.DB, n)
	for i := range dbs {
		if dbs[i] = s.db; s.reg != nil {
			opts.Registry, opts.PersistID = s.reg, fmt.Sprint(prefix, i)
			dbs[i] = pconnDB(s.b, s.dsn, opts)
		}
	}
	return dbs
}

func (s stack) class(name string, c pool.Class) pool.Options {
	if s.reg != nil {
		must.OK(s.b, s.reg.SetClass(name, c))
	}
	return pool.Options{Class: name}
}

// anyOf sends each call to one of the tenants, at random.
func anyOf(dbs []*sql.DB, do func(*sql.DB) op) op {
	return func(ctx context.Context) error { return do(dbs[rand.N(len(dbs))])(ctx) }
}

// meanWait runs a load beside another, from a second into that, and returns the mean time
// of its requests in ms, served or not.
func meanWait(l load.Plan, do op, beside load.Plan, other op) float64 {
	var background sync.WaitGroup
	beside.For = l.For + time.Second
	background.Go(func() { offer(beside, other) })
	defer background.Wait()
	time.Sleep(time.Second)
	var total atomic.Int64
	served, failed := offer(l, func(ctx context.Context) error {
		start := time.Now()
		defer func() { total.Add(int64(time.Since(start))) }()
		return do(ctx)
	})
	return float64(total.Load()) / 1e6 / (served + failed)
}

func BenchmarkOverload(b *testing.B) {
	srv, dsn := startMySQL(b, nil, "--max-connections=1000")
	compare := func(name string, measure func(s stack) float64) {
		versus(b, name,
			contender{"plain", func(b *testing.B) {
				awaitQuiet(b, srv)
				b.ReportMetric(measure(stack{b: b, dsn: dsn, db: plainDB(b, dsn, 100)}), "figure")
			}},
			contender{"pconn", func(b *testing.B) {
				awaitQuiet(b, srv)
				b.ReportMetric(measure(stack{b: b, dsn: dsn, reg: testreg.New(b, pool.Config{})}), "figure")
			}})
	}
	slow := func(db *sql.DB) op { return sleeping(db, 200*time.Millisecond) }

	compare("2,000 tenants, 40 ms logins, 500 ms deadlines: served of 3,000 a second", func(s stack) float64 {
		l := load.Plan{PerSecond: 3000, For: 4 * time.Second, Deadline: 500 * time.Millisecond}
		served, _ := offer(l, slowLogins(s, 2000))
		return served / l.For.Seconds()
	})

	compare("Nested queries and a stall: failed of 900, from 2 s after it", func(s stack) float64 {
		dbs, start := s.tenants(20, "t", pool.Options{}), time.Now()
		var failed atomic.Int64
		offer(load.Plan{PerSecond: 300, For: 6 * time.Second, Deadline: 2 * time.Second}, anyOf(dbs, func(db *sql.DB) op {
			return func(ctx context.Context) error {
				arrived := time.Since(start)
				tx, err := db.BeginTx(ctx, nil)
				if err == nil {
					defer tx.Rollback()
					if arrived > 500*time.Millisecond {
						time.Sleep(time.Until(start.Add(time.Second)))
					}
					err = query(db)(ctx)
				}
				if err != nil && arrived >= 3*time.Second {
					failed.Add(1)
				}
				return err
			}
		}))
		return float64(failed.Load())
	})

	quiet := load.Plan{PerSecond: 37, For: 3 * time.Second, Deadline: time.Second}
	compare("A batch class over 150 tenants: a request's wait, ms", func(s stack) float64 {
		batch := s.class("batch", pool.Class{Max: 20, Priority: -1})
		return meanWait(load.Plan{PerSecond: 1000, For: 3 * time.Second, Deadline: time.Second}, anyOf(s.tenants(150, "t", pool.Options{}), query),
			load.Plan{PerSecond: 1000, Deadline: time.Second}, anyOf(s.tenants(150, "t", batch), slow))
	})
	compare("One tenant fills the budget, and a probe has a reserve: its wait, ms", func(s stack) float64 {
		health := s.class("health", pool.Class{Reserved: 1})
		return meanWait(quiet, anyOf(s.tenants(1, "probe", health), query),
			load.Plan{PerSecond: 1000, Deadline: time.Second}, anyOf(s.tenants(1, "t", pool.Options{MaxOpen: 100}), slow))
	})
}

// slowLogins queries for tenants that cannot use each other's connections, and whose logins
// take 40 ms longer. The plain stack dials for each request, 100 at a time.
func slowLogins(s stack, n int) op {
	dial := func(ctx context.Context, network, address string) (net.Conn, error) {
		time.Sleep(40 * time.Millisecond)
		return new(net.Dialer).DialContext(ctx, network, address)
	}
	if s.reg == nil {
		cfg := must.Get(gomysql.ParseDSN(s.dsn))(s.b)
		cfg.DialFunc = dial
		return throttled(query(sized(s.b, sql.OpenDB(must.Get(gomysql.NewConnector(cfg))(s.b)), 0)))
	}
	dbs := make([]*sql.DB, n)
	for i := range dbs {
		dbs[i] = must.Get(mysql.New(mysql.Config{DSN: s.dsn, Dial: dial, Pool: pool.Options{Registry: s.reg}}))(s.b).OpenDB()
		s.b.Cleanup(func() { dbs[i].Close() })
	}
	return anyOf(dbs, query)
}
