package metrics

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"

	"github.com/pconn/pconn/internal/driverapi"
	"github.com/pconn/pconn/internal/testing/testreg"
	"github.com/pconn/pconn/keyhash"
	"github.com/pconn/pconn/pool"
)

type fake struct{ dialErr error }

func (f fake) Dial(context.Context) (*int, error) { return new(int), f.dialErr }
func (fake) Ping(context.Context, *int) error     { return nil }
func (fake) Close(*int) error                     { return nil }

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func check(err error) { must(0, err) }

func newRegistry(t testing.TB, cfg pool.Config) *pool.Registry {
	reg := must(pool.NewRegistry(cfg))
	t.Cleanup(func() {
		ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
		defer cancel()
		if err := reg.Shutdown(ctx); err != nil {
			t.Error(err)
		}
	})
	return reg
}

func key(server, user string) keyhash.Key {
	return keyhash.Key{Driver: "fake", Hosts: []string{server}, User: user, Database: "shop"}
}

// borrow takes a connection until the test ends, unless it is released before.
func borrow(t testing.TB, reg *pool.Registry, k keyhash.Key) pool.Lease[*int] {
	lease := must(must(pool.For[*int](k, fake{}, pool.Options{Registry: reg})).Acquire(t.Context()))
	t.Cleanup(lease.Release)
	return lease
}

// everything has a value for every metric.
func everything(t testing.TB) prometheus.Collector {
	reg := newRegistry(t, pool.Config{})
	must(reg.NewShare("db:1"))
	check(reg.SetClass("batch", pool.Class{Max: 5, Reserved: 1}))
	check(reg.Cap(pool.Match{User: "app"}, 4))
	check(reg.Block(pool.Match{Database: "gone"}))
	testreg.SetHosts(t, reg, "db:1,db:2", driverapi.Host{Server: "db:1", Role: "primary"})
	borrow(t, reg, key("db:1", "app"))
	return NewCollector(reg, Options{})
}

// series is a scrape, as Prometheus stores it.
type series model.Vector

func scrape(t testing.TB, c prometheus.Collector) series {
	t.Helper()
	reg := prometheus.NewPedanticRegistry()
	if err := reg.Register(c); err != nil {
		t.Fatal(err)
	}
	families, err := reg.Gather()
	if err != nil {
		t.Fatal(err)
	}
	return series(must(expfmt.ExtractSamples(&expfmt.DecodeOptions{}, families...)))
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
