package pool_test

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/pconn/pconn/internal/driverapi"
	"github.com/pconn/pconn/internal/testing/must"
	"github.com/pconn/pconn/keyhash"
	"github.com/pconn/pconn/pool"
)

const list = "a:1,b:1"

type listMember struct{ fake }

func (*listMember) HostList() string { return list }

func (r *rig) listedPools() []*fakePool {
	return []*fakePool{r.pool("app@a:1", new(listMember), pool.Options{}), r.pool("app@b:1", new(listMember), pool.Options{})}
}

func (r *rig) serverLimits() string {
	limits := map[string]int{}
	for _, s := range r.info().Servers {
		limits[s.Server] = s.Limit
	}
	return fmt.Sprint(limits)
}

func TestAListsNameMeansEachOfItsHosts(t *testing.T) {
	for _, name := range []string{list, " B:1, a:1", "a,b"} {
		for action, tc := range map[string]struct {
			do, undo func(*pool.Registry) error
			allowed  int
		}{
			"limit": {func(r *pool.Registry) error { return r.SetServerLimit(name, 2) }, func(r *pool.Registry) error { return r.SetServerLimit(name, 0) }, 2},
			"cap":   {func(r *pool.Registry) error { return r.Cap(pool.Match{Server: name}, 2) }, func(r *pool.Registry) error { return r.Cap(pool.Match{Server: name}, 0) }, 2},
			"pause": {func(r *pool.Registry) error { return r.Pause(context.Background(), name) }, func(r *pool.Registry) error { return r.Resume(name) }, 0},
			"block": {func(r *pool.Registry) error { return r.Block(pool.Match{Server: name}) }, func(r *pool.Registry) error { return r.Unblock(pool.Match{Server: name}) }, 0},
		} {
			for _, inUse := range []bool{true, false} {
				run(t, pool.Config{}, func(r *rig) {
					if inUse {
						r.listedPools()
					}
					must.OK(r, tc.do(r.reg))
					for _, p := range r.listedPools() {
						r.hold(p, tc.allowed)
						equal(r, action+" lets one more through", queryWithin(r.Context(), time.Second, p, 0) == nil, false)
					}
					equal(r, "servers", len(r.info().Servers), 2)
					must.OK(r, tc.undo(r.reg))
					for _, p := range r.listedPools() {
						r.acquire(p)
					}
				})
			}
		}
	}
}

func TestAPauseOfAListWaitsForAllItsHosts(t *testing.T) {
	run(t, pool.Config{}, func(r *rig) {
		r.acquire(r.listedPools()[1])
		is(r, r.reg.Pause(r.within(time.Second), list), context.DeadlineExceeded, "1 sockets")
	})
}

func TestAReplicaSetsNameMakesNoServerOfItsHosts(t *testing.T) {
	run(t, pool.Config{}, func(r *rig) {
		must.OK(r, r.reg.SetServerLimit(list, 7))
		r.poolOf(keyhash.Key{Driver: "fake", Hosts: []string{"a:1", "b:1"}}, new(fake), pool.Options{})
		equal(r, "limits", r.serverLimits(), "map[a:1,b:1:7]")
	})
}

func TestAListCannotHaveAShare(t *testing.T) {
	run(t, pool.Config{}, func(r *rig) {
		early := must.Get(r.reg.NewShare(list))(r)
		early.SetHealthy(true)
		equal(r, "healthy while the name may be a replica set's", r.info().Servers[0].Share.Healthy, true)
		r.listedPools()
		for _, s := range r.info().Servers {
			equal(r, "healthy", s.Share != nil && s.Share.Healthy, false)
		}
		contains(r, r.logged(), "join for each host")
		early.Remove()
		_, err := r.reg.NewShare(list)
		is(r, err, nil, "list of MySQL hosts", "for each host")
	})
}

type watcher struct{ fake }

func (*watcher) WatchesHost() {}

func TestAWatcherIsServedWhileSlowQueriesHoldTheBudget(t *testing.T) {
	eachBudget(t, 8, func(r *rig, a, b string) {
		urgent := r.class("urgent", pool.Class{Priority: 1})
		must.OK(r, r.reg.Cap(pool.Match{User: "a"}, 1))
		r.acquire(r.pool(a, new(fake), pool.Options{}))
		watch, busy := r.pool(a, new(watcher), pool.Options{PersistID: "watch"}), r.pool(b, new(fake), pool.Options{})
		first := r.fill(watch, 1)[0]
		for range 20 {
			start(urgent, busy)
		}
		equal(r, "its connection", r.fill(watch, 1)[0], first)
		r.acquire(watch).Discard()
		pass(2 * time.Second)
		must.OK(r, queryWithin(r.Context(), ms, watch, 0))
		equal(r, "sockets", r.info().Sockets, 8)
		watch.Reset()
		equal(r, "waiting once the watch has ended", r.info().Waiting, 13)
	})
}

func TestUnderASmallBudgetAWatcherOnlyGoesFirst(t *testing.T) {
	run(t, pool.Config{MaxConnsPerServer: 7}, func(r *rig) {
		watch, busy := r.pool("a", new(watcher), pool.Options{}), r.pool("b", new(fake), pool.Options{})
		r.fill(watch, 1)
		leases := r.hold(busy, 7)
		urgent, reading := start(r.class("urgent", pool.Class{Priority: 1}), busy), start(r.Context(), watch)
		leases[0].Release()
		equal(r, "served", [2]bool{reading.served(), urgent.served()}, [2]bool{true, false})
	})
}

func TestAPauseClosesAWatchersConnectionAndSendsOnThoseWhoCanLeave(t *testing.T) {
	run(t, pool.Config{}, func(r *rig) {
		r.fill(r.pool("a", new(watcher), pool.Options{}), 1)
		p := r.pool("b", new(fake), pool.Options{MaxOpen: 1})
		lease := r.acquire(p)
		time.AfterFunc(time.Second, func() { equal(r, "error", r.reg.Pause(r.Context(), "db"), nil) })
		_, err := r.port(p).Acquire(r.Context(), driverapi.Call{UnlessPaused: true})
		is(r, err, driverapi.ErrPaused)
		lease.Release()
		equal(r, "sockets", r.info().Sockets, 0)
	})
}

func TestAHoldDoesNotBlindAWatcherOnItsAccount(t *testing.T) {
	run(t, pool.Config{}, func(r *rig) {
		watch := r.pool("a", new(watcher), pool.Options{})
		r.acquire(watch)
		must.Get(r.reg.Hold(r.within(time.Second), pool.Match{User: "a"}))(r)
		must.OK(r, queryWithin(r.Context(), time.Second, watch, 0))
	})
}
