package metrics

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/common/model"

	"github.com/pconn/pconn/internal/testing/must"
	"github.com/pconn/pconn/internal/testing/testreg"
	"github.com/pconn/pconn/pool"
)

var unlimited = pool.Config{MaxConns: pool.Unlimited, MaxConnsPerServer: pool.Unlimited}

func TestFiveThousandKeysStayUnderTheCapWithExactTotals(t *testing.T) {
	const keys = 5000
	for _, servers := range []int{1, 50, keys} {
		t.Run(fmt.Sprint(servers, " servers"), func(t *testing.T) {
			reg := testreg.New(t, unlimited)
			for i := range keys {
				if i < servers {
					must.Get(reg.NewShare(host(i)))(t) // The most series that a server can have.
				}
				if lease := borrow(t, reg, key(host(i%servers), fmt.Sprint("user", i))); i%5 != 0 {
					lease.Release()
				}
			}
			// Last by name and by arrival.
			last := host(servers - 1)
			for range 10 {
				borrow(t, reg, key(last, "zealot"))
			}
			got := scrape(t, NewCollector(reg, Options{}))
			t.Logf("%d series", len(got))
			if len(got) >= 2600 {
				t.Errorf("%d series, want under 2600", len(got))
			}
			got.want(t, map[string]float64{
				"pconn_connections_in_use": keys/5 + 10, "pconn_connections_in_pool": keys * 4 / 5,
				"pconn_pool_sockets": keys + 10, "pconn_server_sockets": keys + 10, "pconn_process_sockets": keys + 10,
				"pconn_checkouts_total": keys + 10, "pconn_dials_total": keys + 10, "pconn_hold_duration_seconds_count": keys * 4 / 5,

				"pconn_connections_in_use user=zealot": 10,
				"pconn_server_sockets server=" + last:  float64(keys/servers + 10),
				"pconn_pool_sockets server=" + last:    float64(keys/servers + 10),
			})
		})
	}
}

func TestNoCrowdHidesTheLeaders(t *testing.T) {
	var info pool.Info
	add := func(name string, p pool.PoolInfo) {
		p.Server, p.User = name, name
		info.Pools = append(info.Pools, p)
		info.Servers = append(info.Servers, pool.ServerInfo{Server: name, Sockets: p.Sockets, Waiting: p.Waiting})
	}
	for i := range 500 {
		add(fmt.Sprint("idle", i), pool.PoolInfo{InPool: 10, Sockets: 20, OldestLease: time.Second})
		add(fmt.Sprint("queue", i), pool.PoolInfo{Waiting: 50})
	}
	add("widest", pool.PoolInfo{InUse: 1, Sockets: 34})
	add("worker", pool.PoolInfo{InUse: 8, Sockets: 8})
	add("worst", pool.PoolInfo{InUse: 1, Sockets: 1, Waiting: 51})
	scrape(t, newCollector(func() pool.Info { return info }, Options{MaxPools: 3, MaxServers: 2})).want(t, map[string]float64{
		"pconn_pool_sockets user=widest": 34, "pconn_connections_in_use user=worker": 8, "pconn_pool_waiting_callers user=worst": 51,
		"pconn_server_sockets server=widest": 34, "pconn_server_waiting_callers server=worst": 51,
		"pconn_pool_waiting_callers user=(other) server=(other)": 500 * 50,
		"pconn_pool_oldest_lease_seconds user=(other)":           1, // the oldest, not a sum
	})
}

func TestCapsCanBeSetAndLifted(t *testing.T) {
	reg := testreg.New(t, unlimited)
	for i := range 200 {
		borrow(t, reg, key(host(i), "app"))
	}
	for limit, want := range map[int]int{5: 5 + 1, 200: 200, pool.Unlimited: 200} {
		got := scrape(t, NewCollector(reg, Options{MaxPools: limit, MaxServers: limit}))
		for _, name := range []string{"pconn_connections_in_use", "pconn_server_sockets", "pconn_checkouts_total"} {
			if n := got.count(name); n != want {
				t.Errorf("with a cap of %d, %s has %d series, want %d", limit, name, n, want)
			}
		}
	}
}

// wantNoneLower fails if a series of a counter or histogram fell or vanished.
func wantNoneLower(t *testing.T, before, after series) {
	t.Helper()
	values := map[string]model.SampleValue{}
	for _, s := range after {
		values[s.Metric.String()] = s.Value
	}
	for _, s := range before {
		name := string(s.Metric[model.MetricNameLabel])
		if !strings.HasSuffix(name, "_total") && !strings.Contains(name, "_duration_") {
			continue
		}
		if value, ok := values[s.Metric.String()]; !ok || value < s.Value {
			t.Errorf("%s went from %v to %v (present: %t)", s.Metric, s.Value, value, ok)
		}
	}
}

func TestCountersNeverGoDownAsTheBusiestServerChanges(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	stats := map[string]pool.Stats{}
	c := newCollector(func() pool.Info { return pool.Info{Stats: stats} }, Options{})
	var before series
	var total uint64
	for round := range 30 {
		// The later rounds change nothing, where only rounding could move a sum.
		for i := 0; round < 20 && i < round*round*10; i++ {
			name, n := host(random.IntN(5000)), random.Uint64N(1<<round)
			if i == 5 {
				name = "" // the registry's own overflow
			}
			s := stats[name]
			s.Checkouts += n
			s.Hold.Seconds += random.ExpFloat64()
			stats[name], total = s, total+n
		}
		after := scrape(t, c)
		wantNoneLower(t, before, after)
		if before = after; round > 0 {
			after.want(t, map[string]float64{"pconn_checkouts_total": float64(total)})
		}
	}
	if n := before.count("pconn_checkouts_total"); n != defaultMaxServers+1 {
		t.Errorf("%d series, want %d", n, defaultMaxServers+1)
	}
}

func TestConcurrentScrapesOfABusyRegistry(t *testing.T) {
	reg := testreg.New(t, pool.Config{MaxConns: 20})
	c := NewCollector(reg, Options{MaxPools: 3, MaxServers: 3})
	var scrapers sync.WaitGroup
	for scraper := range 3 {
		scrapers.Go(func() {
			var before series
			for round := range 20 {
				for i := range 10 {
					borrow(t, reg, key(host(scraper*200+round*10+i), "app")).Release()
				}
				after := scrape(t, c)
				wantNoneLower(t, before, after)
				before = after
			}
		})
	}
	scrapers.Wait()
	scrape(t, c).want(t, map[string]float64{"pconn_checkouts_total": 600})
}

func BenchmarkScrape10000Keys(b *testing.B) {
	reg := testreg.New(b, unlimited)
	for i := range 10000 {
		borrow(b, reg, key(host(i%10), fmt.Sprint("user", i))).Release()
	}
	collectors := prometheus.NewRegistry()
	collectors.MustRegister(NewCollector(reg, Options{}))
	b.ReportAllocs()
	for b.Loop() {
		must.Get(collectors.Gather())(b)
	}
}
