package bench

import (
	"database/sql"
	"strings"
	"testing"
	"time"

	"github.com/pconn/pconn/internal/testing/drill"
	"github.com/pconn/pconn/internal/testing/must"
	"github.com/pconn/pconn/internal/testing/proxy"
	"github.com/pconn/pconn/internal/testing/server"
	"github.com/pconn/pconn/internal/testing/testreg"
	"github.com/pconn/pconn/pool"
)

// BenchmarkFailover changes the primary under 50 tenants who write in turn. pconn is given
// the three hosts. The plain driver is given one address, which moves with the promotion.
func BenchmarkFailover(b *testing.B) {
	cluster := server.Start(b, server.MySQLClusterConfig{})
	must.OK(b, drill.Prepare(b.Context(), &cluster.Replication))

	for _, c := range []struct {
		name string
		fail func(primary *server.MySQL, route *proxy.Proxy)
	}{
		{"Planned switchover", func(*server.MySQL, *proxy.Proxy) {}},
		{"Black hole", func(_ *server.MySQL, route *proxy.Proxy) { route.BlackHoleAll() }},
		{"kill -9", func(primary *server.MySQL, _ *proxy.Proxy) { primary.Kill() }},
	} {
		// measure is given the route to the primary, and what to do once its successor is up.
		measure := func(b *testing.B, address string, route *proxy.Proxy, open func(dsn string) *sql.DB, promoted func()) {
			var dbs []*sql.DB
			for tenant := range drill.Tenants {
				db := open(drill.User(tenant) + ":" + drill.Password + "@tcp(" + address + ")/" + drill.Database)
				must.OK(b, db.Ping())
				dbs = append(dbs, db)
			}
			old := cluster.Members[cluster.Primary]
			load := drill.Start(dbs)
			time.Sleep(300 * time.Millisecond)
			o := must.Get(load.During(b.Context(), 2*time.Second, func() error {
				c.fail(old, route)
				defer promoted()
				return cluster.Promote(b.Context(), (cluster.Primary+1)%len(cluster.Members))
			}))(b)
			load.Stop()
			b.ReportMetric(float64(o.Writes), "writes")
			b.ReportMetric(float64(o.Failed), "failed")
			if o.Gap >= 0 {
				b.ReportMetric(o.Gap.Seconds()*1e3, "gap-ms")
			}
			route.Heal()
			route.ResetExisting()
			if old.Admin.Ping() != nil {
				must.OK(b, old.Start(b.Context()))
				must.OK(b, cluster.Promote(b.Context(), cluster.Primary))
			}
		}
		versus(b, c.name,
			contender{"plain", func(b *testing.B) {
				route := proxy.Start(b, cluster.Addrs[cluster.Primary])
				measure(b, route.Addr(), route, func(dsn string) *sql.DB { return plainDB(b, dsn, 2) }, func() {
					route.SetTarget(cluster.Addrs[cluster.Primary])
					route.Heal()
				})
			}},
			contender{"pconn", func(b *testing.B) {
				reg, route := testreg.New(b, pool.Config{}), proxy.Start(b, cluster.Addrs[cluster.Primary])
				hosts := strings.Replace(strings.Join(cluster.Addrs, ","), cluster.Addrs[cluster.Primary], route.Addr(), 1)
				measure(b, hosts, route, func(dsn string) *sql.DB { return pconnDB(b, dsn, pool.Options{Registry: reg}) }, func() {})
			}})
	}
}
