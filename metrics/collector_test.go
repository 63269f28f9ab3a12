package metrics

import (
	"errors"
	"fmt"
	"math"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/pconn/pconn/internal/testing/must"
	"github.com/pconn/pconn/internal/testing/testreg"
	"github.com/pconn/pconn/keyhash"
	"github.com/pconn/pconn/pool"
)

func TestEachMetricShowsItsOwnField(t *testing.T) {
	histogram := func(n uint64) pool.Histogram {
		return pool.Histogram{Count: n, Seconds: float64(n + 1), Buckets: []pool.Bucket{{UpTo: 250 * time.Millisecond, Count: n - 1}}}
	}
	info := pool.Info{
		Pools: []pool.PoolInfo{{Driver: "d", Server: "s", User: "u", Database: "b", PersistID: "p",
			InUse: 1, InPool: 2, MaxOpen: 3, Sockets: 4, Waiting: 5, OldestLease: 6 * time.Second}},
		Servers: []pool.ServerInfo{{Server: "s", Sockets: 7, Limit: 8, Waiting: 9, Share: &pool.ShareInfo{Sockets: 10, Demand: 11}}},
		Sockets: 12, Limit: pool.Unlimited, Waiting: 13,
		Stats: map[string]pool.Stats{"s": {Checkouts: 14, Dials: 15, DialErrors: 16, PingFailures: 17, Timeouts: 18, Leaks: 19,
			Closes: map[string]uint64{"x": 20, "y": 21}, Wait: histogram(30), Hold: histogram(40), Dial: histogram(50)}},
	}
	scrape(t, newCollector(func() pool.Info { return info }, Options{})).want(t, map[string]float64{
		"pconn_connections_in_use driver=d server=s user=u database=b persist_id=p": 1,

		"pconn_connections_in_pool": 2, "pconn_connections_limit": 3, "pconn_pool_sockets": 4,
		"pconn_pool_waiting_callers": 5, "pconn_pool_oldest_lease_seconds": 6,
		"pconn_server_sockets server=s": 7, "pconn_server_sockets_limit": 8, "pconn_server_waiting_callers": 9,
		"pconn_fleet_share_sockets server=s": 10, "pconn_fleet_demand_sockets": 11, "pconn_fleet_healthy": 0,
		"pconn_process_sockets": 12, "pconn_process_sockets_limit": math.Inf(1), "pconn_process_waiting_callers": 13,
		"pconn_checkouts_total server=s": 14, "pconn_dials_total": 15, "pconn_dial_errors_total": 16,
		"pconn_ping_failures_total": 17, "pconn_timeouts_total": 18, "pconn_leaks_total": 19,
		"pconn_closes_total reason=x": 20, "pconn_closes_total reason=y": 21,
		"pconn_wait_duration_seconds_bucket le=0.25": 29, "pconn_wait_duration_seconds_count": 30, "pconn_wait_duration_seconds_sum": 31,
		"pconn_hold_duration_seconds_count": 40, "pconn_dial_duration_seconds_count": 50,
	})
}

func TestLaterPoolsAppearAndCountersOutliveThem(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		reg := testreg.New(t, pool.Config{})
		c := NewCollector(reg, Options{})
		if n := scrape(t, c).count("pconn_connections_in_use"); n != 0 {
			t.Fatalf("an empty registry has %d pools", n)
		}
		a, b := borrow(t, reg, key("db:1", "app")), borrow(t, reg, key("db:1", "app"))
		borrow(t, reg, key("db:1", "app")).Release()
		scrape(t, c).want(t, map[string]float64{"pconn_connections_in_use user=app": 2, "pconn_connections_in_pool user=app": 1})

		a.Release()
		b.Release()
		time.Sleep(time.Hour)
		after := scrape(t, c)
		if n := after.count("pconn_connections_in_use"); n != 0 {
			t.Errorf("%d pools are left after an idle hour", n)
		}
		after.want(t, map[string]float64{
			"pconn_checkouts_total server=db:1": 3, "pconn_dials_total": 3, "pconn_closes_total": 3, "pconn_hold_duration_seconds_count": 3,
		})
	})
}

// The alert on failing dials divides one by the other.
func TestFailedDialsCountAsDials(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		reg := testreg.New(t, pool.Config{})
		p := must.Get(pool.For[*int](key("db:1", "app"), fake{errors.New("refused")}, pool.Options{Registry: reg}))(t)
		if _, err := p.Acquire(t.Context()); err == nil {
			t.Fatal("the dial succeeded")
		}
		synctest.Wait()
		scrape(t, NewCollector(reg, Options{})).want(t, map[string]float64{"pconn_dials_total": 1, "pconn_dial_errors_total": 1})
	})
}

func TestKeysThatLookAlikeAreSummedAndShowNoSecret(t *testing.T) {
	reg := testreg.New(t, pool.Config{})
	for i := range 4 {
		k := key("db:1", "app")
		k.Password, k.Options = keyhash.NewSecret(fmt.Sprint("hunter", i/2)), keyhash.NewSecret(fmt.Sprint("hunter", i%2))
		borrow(t, reg, k)
	}
	got := scrape(t, NewCollector(reg, Options{}))
	got.want(t, map[string]float64{"pconn_connections_in_use user=app": 4, "pconn_connections_limit": 4 * pool.DefaultMaxOpen})
	if n := got.count("pconn_connections_in_use"); n != 1 {
		t.Errorf("%d series, want 1", n)
	}
	if text := fmt.Sprint(got); strings.Contains(text, "hunter") {
		t.Errorf("a secret shows in %s", text)
	}
}

func TestNoNameFailsAScrape(t *testing.T) {
	names := []string{`a"b`, "a\nb", `a\`, "a\x00", "", "a\xff", "a\xfe", "a\uFFFD", other, "名前"}
	info := pool.Info{Stats: map[string]pool.Stats{}}
	for _, name := range names {
		info.Pools = append(info.Pools, pool.PoolInfo{Driver: name, Server: name, User: name, Database: name, PersistID: name, InUse: 1})
		info.Servers = append(info.Servers, pool.ServerInfo{Server: name, Sockets: 1})
		info.Stats[name] = pool.Stats{Checkouts: 1}
	}
	for limit := range len(names) {
		c := newCollector(func() pool.Info { return info }, Options{MaxPools: limit, MaxServers: limit})
		n := float64(len(names))
		scrape(t, c).want(t, map[string]float64{"pconn_connections_in_use": n, "pconn_server_sockets": n, "pconn_checkouts_total": n})
		if limit == 0 {
			scrape(t, c).want(t, map[string]float64{"pconn_connections_in_use user=a\uFFFD": 3, "pconn_connections_in_use user=a\nb": 1})
			checkWithPromtool(t, c)
		}
	}
}

func TestAnyLabelsCanBeDropped(t *testing.T) {
	reg := testreg.New(t, pool.Config{})
	for i := range 6 {
		borrow(t, reg, key(host(i%3), fmt.Sprint("user", i)))
	}
	for set := range 1 << len(droppable) {
		opts := Options{MaxPools: 2, MaxServers: 2}
		for i, name := range droppable {
			if set>>i&1 == 1 {
				opts.DropLabels = append(opts.DropLabels, name)
			}
		}
		got := scrape(t, NewCollector(reg, opts))
		got.want(t, map[string]float64{"pconn_connections_in_use": 6, "pconn_server_sockets": 6, "pconn_checkouts_total": 6})
		text := fmt.Sprint(got)
		for i, name := range droppable {
			if shown := strings.Contains(text, name+"="); shown == (set>>i&1 == 1) {
				t.Errorf("dropping %q: %s shown is %t", opts.DropLabels, name, shown)
			}
		}
	}
}

func TestConstLabelsTellRegistriesApart(t *testing.T) {
	both := prometheus.NewPedanticRegistry()
	for _, n := range []int{10, 20} {
		both.MustRegister(NewCollector(testreg.New(t, pool.Config{MaxConns: n}), Options{ConstLabels: prometheus.Labels{"size": fmt.Sprint(n)}}))
	}
	scrape(t, both).want(t, map[string]float64{"pconn_process_sockets_limit size=10": 10, "pconn_process_sockets_limit size=20": 20})
}

func TestNilIsTheDefaultRegistry(t *testing.T) {
	defer borrow(t, pool.Default(), key("default:1", "app")).Discard()
	scrape(t, NewCollector(nil, Options{})).want(t, map[string]float64{"pconn_connections_in_use server=default:1": 1})
}

func TestInvalidOptionsFailRegistration(t *testing.T) {
	for cause, opts := range map[string]Options{
		"MaxPools is -2":           {MaxPools: -2},
		"MaxServers is -5":         {MaxServers: -5},
		`DropLabels has "persist"`: {DropLabels: []string{"persist"}},
		`ConstLabels has "user"`:   {ConstLabels: prometheus.Labels{"user": "x"}},
		`ConstLabels has "reason"`: {ConstLabels: prometheus.Labels{"reason": "x"}},
		`ConstLabels has "le"`:     {ConstLabels: prometheus.Labels{"le": "x"}},
		"not a valid label name":   {ConstLabels: prometheus.Labels{"": "x"}},
		"not valid UTF-8":          {ConstLabels: prometheus.Labels{"zone": "\xff"}},
	} {
		if err := prometheus.NewRegistry().Register(NewCollector(nil, opts)); err == nil || !strings.Contains(err.Error(), cause) {
			t.Errorf("got %v, want an error with %s", err, cause)
		}
	}
}
