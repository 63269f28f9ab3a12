package metrics

import (
	"context"
	"fmt"
	"strings"
	"testing"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"

	"github.com/pconn/pconn/internal/driverapi"
	"github.com/pconn/pconn/internal/testing/must"
	"github.com/pconn/pconn/internal/testing/testreg"
	"github.com/pconn/pconn/keyhash"
	"github.com/pconn/pconn/pool"
)

type fake struct{ dialErr error }

func (f fake) Dial(context.Context) (*int, error) { return new(int), f.dialErr }
func (fake) Ping(context.Context, *int) error     { return nil }
func (fake) Close(*int) error                     { return nil }

func key(server, user string) keyhash.Key {
	return keyhash.Key{Driver: "fake", Hosts: []string{server}, User: user, Database: "shop"}
}

func tenantKey(tenant string) keyhash.Key {
	k := key("db:1", "app")
	k.Tenant = tenant
	return k
}

// borrow takes a connection until the test ends, unless it is released before.
func borrow(t testing.TB, reg *pool.Registry, k keyhash.Key) pool.Lease[*int] {
	lease := must.Get(must.Get(pool.For[*int](k, fake{}, pool.Options{Registry: reg}))(t).Acquire(t.Context()))(t)
	t.Cleanup(lease.Release)
	return lease
}

// everything has a value for every metric.
func everything(t testing.TB) prometheus.Collector {
	reg := testreg.New(t, pool.Config{})
	must.Get(reg.NewShare("db:1"))(t)
	must.OK(t, reg.SetClass("batch", pool.Class{Max: 5, Reserved: 1}))
	must.OK(t, reg.Cap(pool.Match{User: "app"}, 4))
	must.OK(t, reg.Block(pool.Match{Database: "gone"}))
	must.OK(t, reg.Cap(pool.Match{Tenant: "acme"}, 2))
	must.OK(t, reg.Block(pool.Match{Tenant: "gone"}))
	borrow(t, reg, tenantKey("acme"))
	testreg.SetHosts(t, reg, "db:1,db:2", driverapi.Host{Server: "db:1", Role: "primary"})
	borrow(t, reg, key("db:1", "app"))
	return NewCollector(reg, Options{})
}

// series is a scrape, as Prometheus stores it.
type series model.Vector

func scrape(t testing.TB, c prometheus.Collector) series {
	t.Helper()
	reg := prometheus.NewPedanticRegistry()
	must.OK(t, reg.Register(c))
	families, err := reg.Gather()
	must.OK(t, err)
	return series(must.Get(expfmt.ExtractSamples(&expfmt.DecodeOptions{}, families...))(t))
}

// sum adds up the series that match a selector such as "name user=a server=b".
func (ss series) sum(t testing.TB, selector string) (sum float64) {
	t.Helper()
	found := false
next:
	for _, s := range ss {
		for term := range strings.SplitSeq(model.MetricNameLabel+"="+selector, " ") {
			if name, value, _ := strings.Cut(term, "="); string(s.Metric[model.LabelName(name)]) != value {
				continue next
			}
		}
		sum, found = sum+float64(s.Value), true
	}
	if !found {
		t.Errorf("no series matches %q", selector)
	}
	return sum
}

func (ss series) want(t testing.TB, sums map[string]float64) {
	t.Helper()
	for selector, want := range sums {
		if got := ss.sum(t, selector); got != want {
			t.Errorf("%s is %v, want %v", selector, got, want)
		}
	}
}

func (ss series) count(name string) (n int) {
	for _, s := range ss {
		if string(s.Metric[model.MetricNameLabel]) == name {
			n++
		}
	}
	return n
}

func host(i int) string { return fmt.Sprintf("db%04d:1", i) }
