package bench

import (
	"context"
	"database/sql"
	"fmt"
	"testing"
	"time"

	"github.com/pconn/pconn/drivers/mysql"
	"github.com/pconn/pconn/internal/testing/load"
	"github.com/pconn/pconn/internal/testing/must"
	"github.com/pconn/pconn/internal/testing/testreg"
	"github.com/pconn/pconn/pool"
)

// sharedBudget is the number of connections that all tenants have together.
const sharedBudget = 20

// oneHandle gives all tenants of one database a routed handle, with default settings.
func oneHandle(b *testing.B, dsn string) *sql.DB {
	opts := pool.Options{Registry: testreg.New(b, pool.Config{MaxConnsPerServer: sharedBudget})}
	return routedDB(b, oneSourceRouter(must.Get(mysql.New(mysql.Config{DSN: dsn, Pool: opts}))(b)))
}

// amongTenants gives the requests to so many tenants in turn. The plain driver ignores the names.
func amongTenants(prefix string, tenants int, do op) load.Request {
	return func(ctx context.Context, i int) error {
		return do(pool.WithTenant(ctx, fmt.Sprint(prefix, i%tenants)))
	}
}

func percentServed(outcomes load.Outcomes) float64 {
	return 100 * float64(outcomes.Served()) / float64(len(outcomes))
}

func milliseconds(d time.Duration) float64 { return d.Seconds() * 1e3 }

// BenchmarkNeighbours has a quiet tenant send point queries, while noisy ones ask for twice
// what the budget can serve. The quiet tenant begins once they have had a second to fill it.
func BenchmarkNeighbours(b *testing.B) {
	const headStart, lasting = time.Second, 3 * time.Second
	srv, dsn := startMySQL(b, nil)
	quiet := load.Plan{PerSecond: 50, For: lasting, Deadline: 500 * time.Millisecond, Seed: 1}

	for _, noise := range []struct {
		name    string
		tenants int
		query   time.Duration
	}{
		{"1 with 2 s queries", 1, 2 * time.Second},
		{"10 with 2 s queries", 10, 2 * time.Second},
		{"10 with 200 ms queries", 10, 200 * time.Millisecond},
	} {
		noisy := load.Plan{PerSecond: 2 * sharedBudget / noise.query.Seconds(), For: headStart + lasting, Deadline: noise.query + time.Second}
		entry := func(name string, open func(*testing.B) *sql.DB) contender {
			return contender{name, func(b *testing.B) {
				awaitQuiet(b, srv)
				db := open(b)
				awaitNoisy := noisy.Start(b.Context(), amongTenants("noisy", noise.tenants, sleeping(db, noise.query)))
				time.Sleep(headStart)
				outcomes := quiet.Run(b.Context(), amongTenants("quiet", 1, query(db)))
				b.ReportMetric(percentServed(outcomes), "quiet-%")
				b.ReportMetric(milliseconds(outcomes.Took(0.99)), "p99-ms")
				b.ReportMetric(percentServed(awaitNoisy()), "noisy-%")
			}}
		}
		versus(b, noise.name,
			entry("plain", func(b *testing.B) *sql.DB { return plainDB(b, dsn, sharedBudget) }),
			entry("pconn", func(b *testing.B) *sql.DB { return oneHandle(b, dsn) }))
	}
}

// BenchmarkLargestTenant shows who pays for fair shares. One tenant asks for the whole
// capacity, and ten others ask for half of it together.
func BenchmarkLargestTenant(b *testing.B) {
	const work = 50 * time.Millisecond
	srv, dsn := startMySQL(b, nil)
	largest := load.Plan{PerSecond: sharedBudget / work.Seconds(), For: 4 * time.Second, Deadline: 300 * time.Millisecond}
	others := largest
	others.PerSecond /= 2

	entry := func(name string, open func(*testing.B) *sql.DB) contender {
		return contender{name, func(b *testing.B) {
			awaitQuiet(b, srv)
			do := sleeping(open(b), work)
			awaitOthers := others.Start(b.Context(), amongTenants("other", 10, do))
			b.ReportMetric(percentServed(largest.Run(b.Context(), amongTenants("largest", 1, do))), "largest-%")
			b.ReportMetric(percentServed(awaitOthers()), "others-%")
		}}
	}
	versus(b, "1.5 times the capacity",
		entry("plain", func(b *testing.B) *sql.DB { return plainDB(b, dsn, sharedBudget) }),
		entry("pconn", func(b *testing.B) *sql.DB { return oneHandle(b, dsn) }))
}
