package metrics

import (
	"context"
	"fmt"
	"math"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/pconn/pconn/internal/driverapi"
	"github.com/pconn/pconn/internal/testing/must"
	"github.com/pconn/pconn/internal/testing/testreg"
	"github.com/pconn/pconn/pool"
)

func TestClassesRulesAndFailuresShow(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		reg := testreg.New(t, pool.Config{})
		must.OK(t, reg.SetClass("batch", pool.Class{Max: 1, Reserved: 1}))
		must.OK(t, reg.Cap(pool.Match{User: "app"}, 4))
		must.OK(t, reg.Block(pool.Match{User: "gone"}))
		must.OK(t, reg.Pause(t.Context(), "quiet:1"))
		ask := func(ctx context.Context, user string) {
			if lease, err := must.Get(pool.For[*int](key("db:1", user), fake{}, pool.Options{Registry: reg}))(t).Acquire(ctx); err == nil {
				t.Cleanup(lease.Release)
			}
		}
		batch := pool.WithClass(t.Context(), "batch")
		ask(batch, "app")
		ask(t.Context(), "app")
		ask(t.Context(), "gone")
		hurried, cancel := context.WithTimeout(batch, time.Second)
		defer cancel()
		go ask(hurried, "app")
		synctest.Wait()
		c := NewCollector(reg, Options{})
		scrape(t, c).want(t, map[string]float64{
			"pconn_class_sockets pool_class=batch": 1, "pconn_class_waiting_callers pool_class=batch": 1,
			"pconn_class_sockets_limit pool_class=batch server=db:1": 1, "pconn_class_reserved_sockets pool_class=batch server=db:1": 1,
			"pconn_class_sockets pool_class=default": 1, "pconn_class_sockets_limit pool_class=default": math.Inf(1),
			"pconn_cap_sockets user=app": 2, "pconn_cap_sockets_limit user=app": 4, "pconn_blocks user=gone": 1,
			"pconn_server_paused server=quiet:1": 1, "pconn_server_paused server=db:1": 0,
			"pconn_checkout_failures_total reason=blocked": 1, "pconn_checkout_failures_total reason=timeout": 0,
		})
		time.Sleep(2 * time.Second)
		scrape(t, c).want(t, map[string]float64{"pconn_checkout_failures_total reason=timeout": 1, "pconn_checkout_failures_total": 2})
	})
}

func TestMovesKillsAndOverloadShow(t *testing.T) {
	scrape(t, newCollector(func() pool.Info {
		return pool.Info{
			Servers: []pool.ServerInfo{{Server: "db:1", ExtraSockets: 2, Overloaded: true}},
			Stats:   map[string]pool.Stats{"db:1": {Moves: 7, ExtraDials: 3, KillMisses: 4}},
		}
	}, Options{})).want(t, map[string]float64{
		"pconn_server_extra_sockets": 2, "pconn_server_overloaded": 1, "pconn_moves_total": 7, "pconn_extra_dials_total": 3,
		"pconn_kill_misses_total": 4,
	})
}

func TestListsAreCappedAndKeepTheOneInTrouble(t *testing.T) {
	const n = 300
	reg := testreg.New(t, pool.Config{})
	testreg.SetHosts(t, reg, "none")
	withoutLists := len(scrape(t, NewCollector(reg, Options{})))
	for i := range n {
		must.OK(t, reg.Cap(pool.Match{User: fmt.Sprint("user", i)}, 2))
		must.OK(t, reg.Block(pool.Match{Database: fmt.Sprint("db", i)}))
		testreg.SetHosts(t, reg, fmt.Sprint("list", i), driverapi.Host{Server: host(i), Role: "primary"})
	}
	testreg.SetHosts(t, reg, "zone", driverapi.Host{Server: "z:1", Role: "replica", Lag: 3 * time.Second})
	testreg.SetHosts(t, reg, "new", driverapi.Host{Server: "n:1", Role: "unknown", LagUnknown: true})
	got := scrape(t, NewCollector(reg, Options{}))
	got.want(t, map[string]float64{
		"pconn_cap_sockets_limit": 2 * n, "pconn_blocks": n, "pconn_hosts": n + 2,
		"pconn_no_primary": 1, "pconn_no_primary host_list=zone": 1, "pconn_host_lag_seconds server=z:1": 3,
		"pconn_host_lag_unknown": 1, "pconn_host_lag_unknown server=n:1": 1,
	})
	if most := 7*(maxListed+1) + withoutLists; len(got) > most {
		t.Errorf("%d series, want at most %d", len(got), most)
	}
}

func TestConstLabelsKeepTheNamesThatWereFree(t *testing.T) {
	reg := testreg.New(t, pool.Config{})
	testreg.SetHosts(t, reg, "list", driverapi.Host{Server: "db:1", Role: "replica"})
	labels := prometheus.Labels{"cluster": "eu", "role": "web", "class": "a", "host_role": "mine"}
	scrape(t, NewCollector(reg, Options{ConstLabels: labels})).want(t, map[string]float64{"pconn_hosts host_role=mine host_role_=replica": 1})
}
