package bench

import (
	"context"
	"database/sql"
	"strings"
	"testing"
	"time"

	"github.com/pconn/pconn/internal/testing/drill"
	"github.com/pconn/pconn/internal/testing/load"
	"github.com/pconn/pconn/internal/testing/must"
	"github.com/pconn/pconn/internal/testing/proxy"
	"github.com/pconn/pconn/internal/testing/server"
	"github.com/pconn/pconn/internal/testing/testreg"
	"github.com/pconn/pconn/pool"
)

// A primaryFault is what happens to the primary, or to the link to it, before a promotion.
type primaryFault struct {
	name  string
	cause func(primary *server.MySQL, link *proxy.Proxy)
}

var primaryFaults = []primaryFault{
	{"Planned switchover", func(*server.MySQL, *proxy.Proxy) {}},
	{"Black hole", func(_ *server.MySQL, link *proxy.Proxy) { link.BlackHoleAll() }},
	{"kill -9", func(primary *server.MySQL, _ *proxy.Proxy) { primary.Kill() }},
}

// A failoverRun is one contender's way into a cluster that is about to change its primary.
type failoverRun struct {
	// address is what the contender puts into its connection strings.
	address string
	// failOver causes the fault, and returns once the next host has been promoted.
	failOver func() error
}

func (r failoverRun) dsn(tenant int) string {
	return drill.User(tenant) + ":" + drill.Password + "@tcp(" + r.address + ")/" + drill.Database
}

// eachFault measures both contenders through each fault. pconn is given the three hosts. The
// plain driver is given one address, which moves with the promotion.
func eachFault(b *testing.B, plain, ours func(*testing.B, failoverRun)) {
	cluster := server.Start(b, server.MySQLClusterConfig{})
	must.OK(b, drill.Prepare(b.Context(), &cluster.Replication))

	for _, fault := range primaryFaults {
		entry := func(name string, addressMoves bool, measure func(*testing.B, failoverRun)) contender {
			return contender{name, func(b *testing.B) {
				old, oldAddr := cluster.Members[cluster.Primary], cluster.Addrs[cluster.Primary]
				link := proxy.Start(b, oldAddr)
				address := link.Addr()
				if !addressMoves {
					address = strings.Replace(strings.Join(cluster.Addrs, ","), oldAddr, link.Addr(), 1)
				}
				measure(b, failoverRun{address: address, failOver: func() error {
					fault.cause(old, link)
					err := cluster.Promote(b.Context(), (cluster.Primary+1)%len(cluster.Members))
					if addressMoves {
						link.SetTarget(cluster.Addrs[cluster.Primary])
						link.Heal()
					}
					return err
				}})

				link.Heal()
				link.ResetExisting()
				if old.Admin.Ping() != nil {
					must.OK(b, old.Start(b.Context()))
					must.OK(b, cluster.Promote(b.Context(), cluster.Primary))
				}
			}}
		}
		versus(b, fault.name, entry("plain", true, plain), entry("pconn", false, ours))
	}
}

// BenchmarkFailover changes the primary under 50 tenants who write in turn, each with an account.
func BenchmarkFailover(b *testing.B) {
	measure := func(b *testing.B, run failoverRun, open func(dsn string) *sql.DB) {
		var dbs []*sql.DB
		for tenant := range drill.Tenants {
			db := open(run.dsn(tenant))
			must.OK(b, db.Ping())
			dbs = append(dbs, db)
		}
		writes := drill.Start(dbs)
		time.Sleep(300 * time.Millisecond)
		outcome := must.Get(writes.During(b.Context(), 2*time.Second, run.failOver))(b)
		writes.Stop()
		b.ReportMetric(float64(outcome.Writes), "writes")
		b.ReportMetric(float64(outcome.Failed), "failed")
		if outcome.Gap >= 0 {
			b.ReportMetric(milliseconds(outcome.Gap), "gap-ms")
		}
	}
	eachFault(b,
		func(b *testing.B, run failoverRun) {
			measure(b, run, func(dsn string) *sql.DB { return plainDB(b, dsn, 2) })
		},
		func(b *testing.B, run failoverRun) {
			opts := pool.Options{Registry: testreg.New(b, pool.Config{})}
			measure(b, run, func(dsn string) *sql.DB { return pconnDB(b, dsn, opts) })
		})
}

// BenchmarkBusyFailover changes the primary under 50 tenants of one handle, whose writes keep
// three quarters of the budget busy.
func BenchmarkBusyFailover(b *testing.B) {
	const slowWrite = "INSERT INTO ledger SELECT SLEEP(0.05)"
	writes := load.Plan{PerSecond: 300, For: 3 * time.Second, Deadline: 2 * time.Second}
	measure := func(b *testing.B, run failoverRun, db *sql.DB) {
		awaitWrites := writes.Start(b.Context(), amongTenants("tenant", drill.Tenants, func(ctx context.Context) error {
			_, err := db.ExecContext(ctx, slowWrite)
			return err
		}))
		time.Sleep(time.Second)
		must.OK(b, run.failOver())
		outcomes := awaitWrites()
		b.ReportMetric(float64(len(outcomes.Failed())), "failed")
		b.ReportMetric(milliseconds(outcomes.Took(0.99)), "p99-ms")
	}
	eachFault(b,
		func(b *testing.B, run failoverRun) { measure(b, run, plainDB(b, run.dsn(0), sharedBudget)) },
		func(b *testing.B, run failoverRun) { measure(b, run, oneHandle(b, run.dsn(0))) })
}
