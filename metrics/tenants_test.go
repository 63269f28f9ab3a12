package metrics

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/common/model"

	"github.com/pconn/pconn/internal/testing/must"
	"github.com/pconn/pconn/internal/testing/testreg"
	"github.com/pconn/pconn/pool"
)

const tenantCheckouts = "pconn_tenant_checkouts_total"

// labelValues returns what a label is in each series of a metric.
func (ss series) labelValues(metric string, label model.LabelName) (values []string) {
	for _, s := range ss {
		if string(s.Metric[model.MetricNameLabel]) == metric {
			values = append(values, string(s.Metric[label]))
		}
	}
	return values
}

// stillIn leaves out the series that a later scrape has dropped.
func (ss series) stillIn(later series) series {
	has := map[model.Fingerprint]bool{}
	for _, s := range later {
		has[s.Metric.Fingerprint()] = true
	}
	return slices.DeleteFunc(slices.Clone(ss), func(s *model.Sample) bool { return !has[s.Metric.Fingerprint()] })
}

func TestTenantsMakeNoDuplicateSeriesAndClashWithNoLabel(t *testing.T) {
	reg := testreg.New(t, pool.Config{})
	names := []string{"acme", "bad\xff", "bad\xfe", other, earlier}
	for _, name := range names {
		borrow(t, reg, tenantKey(name))
		must.OK(t, reg.Cap(pool.Match{User: "app", Tenant: name}, 2))
		must.OK(t, reg.Block(pool.Match{User: "gone", Tenant: name}))
	}
	must.OK(t, reg.Cap(pool.Match{User: "app"}, 9))
	must.OK(t, reg.Block(pool.Match{User: "gone"}))
	scrape(t, NewCollector(reg, Options{ConstLabels: prometheus.Labels{"tenant": "ours"}})).want(t, map[string]float64{
		"pconn_connections_in_use user=app": 5, "pconn_cap_sockets_limit": 9, "pconn_blocks": 1,
		"pconn_tenant_cap_sockets_limit tenant_=acme": 2, "pconn_tenant_cap_sockets tenant_=acme": 1, "pconn_tenant_blocks": 5,
		tenantCheckouts: 5, tenantCheckouts + " tenant=ours tenant_=acme": 1, tenantCheckouts + " tenant_=(other)": 2,
	})
}

func TestATenantThatTurnsBusyAfterTenThousandOthersIsNamed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		reg := testreg.New(t, unlimited)
		c := NewCollector(reg, Options{})
		var before series
		var total float64
		work := func(tenant string, hold time.Duration) {
			lease := borrow(t, reg, tenantKey(tenant))
			time.Sleep(hold)
			lease.Release()
			total++
		}
		check := func() {
			after := scrape(t, c)
			wantNoneLower(t, before.stillIn(after), after)
			after.want(t, map[string]float64{tenantCheckouts: total, "pconn_checkouts_total": total})
			if n := after.count(tenantCheckouts); n > defaultMaxTenants+2 {
				t.Errorf("%d series", n)
			}
			before = after
		}
		for i := range 10_000 { // The registry lets most of them go.
			if work(fmt.Sprint("t", i), time.Second); i%2500 == 2499 {
				check()
			}
		}
		unnamed := before.sum(t, tenantCheckouts+" tenant=(other)")
		for range 50 { // In all, that is less than any of the others did.
			work("late", 10*time.Millisecond)
		}
		check()
		before.want(t, map[string]float64{
			tenantCheckouts + " tenant=late": 50, "pconn_tenant_held_seconds_total tenant=late": 0.5,
			tenantCheckouts + " tenant=(other)": unnamed, tenantCheckouts + " tenant=(earlier)": 1,
		})
		work("t0", time.Second) // Another tenant comes, and must not take that place.
		check()
		before.want(t, map[string]float64{tenantCheckouts + " tenant=late": 50})
	})
}

// Twenty connections wander among 2,000 like tenants, while ten others are steadily busy.
func TestNamesGoToThoseThatMatterAndStay(t *testing.T) {
	const crowd, steady = 2000, 10
	random, info := rand.New(rand.NewPCG(1, 2)), pool.Info{Stats: map[string]pool.Stats{"db:1": {}}}
	for i := range crowd + steady {
		name := fmt.Sprint("t", i)
		if i >= crowd {
			name = fmt.Sprint("steady", i)
		}
		info.Pools = append(info.Pools, pool.PoolInfo{Server: "db:1", Database: name, Tenant: name})
		info.Tenants = append(info.Tenants, pool.TenantStats{Server: "db:1", Tenant: name})
	}
	c := newCollector(func() pool.Info { return info }, Options{})
	pools, tenants := map[string]bool{}, map[string]bool{}
	var firstPools, firstTenants int
	for round := range 20 {
		for i := range info.Pools {
			sockets, checkouts := 0, random.Uint64N(4)/3
			if i >= crowd {
				sockets, checkouts = 3*((round+1)%2), 100
			} else if random.IntN(100) == 0 {
				sockets = 1
			}
			info.Pools[i].Sockets, info.Pools[i].InUse = sockets, sockets
			info.Tenants[i].Checkouts += checkouts
			info.Tenants[i].HeldSeconds += 0.02 * float64(checkouts)
		}
		got := scrape(t, c)
		note := func(seen map[string]bool, names []string) {
			for _, name := range names {
				seen[name] = true
			}
			if names = slices.DeleteFunc(names, func(name string) bool { return !strings.HasPrefix(name, "steady") }); len(names) != steady {
				t.Errorf("scrape %d names only %q of the steady ones", round, names)
			}
		}
		note(pools, got.labelValues("pconn_pool_sockets", "database"))
		note(tenants, got.labelValues(tenantCheckouts, "tenant"))
		if round == 0 {
			firstPools, firstTenants = len(pools), len(tenants)
		}
	}
	t.Logf("distinct pools went from %d to %d, and tenants from %d to %d", firstPools, len(pools), firstTenants, len(tenants))
	if firstPools > 50 || len(pools) > firstPools*4/3 || len(tenants) > firstTenants*4/3 {
		t.Error("too many series")
	}
}

func TestAPoolThatTurnsBusyTakesTheNameOfAnEmptyOne(t *testing.T) {
	info := pool.Info{Pools: []pool.PoolInfo{{User: "a"}, {User: "b", Sockets: 1, InUse: 1}}}
	c := newCollector(func() pool.Info { return info }, Options{MaxPools: 2})
	scrape(t, c)
	info.Pools = append(info.Pools, pool.PoolInfo{User: "c", Sockets: 2, InUse: 2})
	scrape(t, c).want(t, map[string]float64{"pconn_pool_sockets user=b": 1, "pconn_pool_sockets user=c": 2})
}
