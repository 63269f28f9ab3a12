package pool_test

import (
	"context"
	"errors"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/pconn/pconn/internal/driverapi"
	"github.com/pconn/pconn/internal/testing/must"
	"github.com/pconn/pconn/internal/testing/testreg"
	"github.com/pconn/pconn/keyhash"
	"github.com/pconn/pconn/pool"
)

func slotOf(lease fakeLease) driverapi.Slot { return pool.SlotOf(lease.Conn().dialCtx) }

// extend takes up to n spare sockets, which are given back as soon as they are recalled.
func extend(lease fakeLease, n int) (taken int) {
	for range n {
		releases := make(chan func(), 1)
		release, ok := slotOf(lease).Extend(func() { (<-releases)() })
		if ok {
			releases <- release
			taken++
		}
		pass(0)
	}
	return taken
}

func TestSpareSocketsGoToWhoeverWaits(t *testing.T) {
	eachBudget(t, 10, func(r *rig, a, b string) {
		shared := r.acquire(r.pool(a, new(fake), pool.Options{}))
		equal(r, "spares", extend(shared, 20), 9)
		leases := r.hold(r.pool(b, new(fake), pool.Options{}), 9)
		equal(r, "sockets of the shared client", r.info().Pools[0].Sockets, 1)
		leases[0].Release()
		equal(r, "spares taken from an idle connection", extend(shared, 2), 1)
		must.OK(r, r.reg.SetMaxConns(9))
		equal(r, "sockets under a lowered limit", r.info().Sockets, 9)
	})
}

func TestSpareSocketsAreSplitEvenly(t *testing.T) {
	run(t, pool.Config{MaxConnsPerServer: 10}, func(r *rig) {
		first, second := r.acquire(r.pool("a", new(fake), pool.Options{})), r.acquire(r.pool("b", new(fake), pool.Options{}))
		extend(first, 20)
		extend(second, 20)
		equal(r, "sockets", [2]int{r.info().Pools[0].Sockets, r.info().Pools[1].Sockets}, [2]int{5, 5})
	})
}

func TestSpareSocketsCountTowardTheirClass(t *testing.T) {
	run(t, pool.Config{}, func(r *rig) {
		batch := r.class("batch", pool.Class{Max: 5})
		p := r.pool("a", new(fake), pool.Options{})
		equal(r, "spares", extend(start(batch, p).lease, 20), 4)
		equal(r, "another of the class is served", start(batch, p).served(), true)
		equal(r, "held", r.held("batch"), 5)
	})
}

func TestASlowRecallIsNotCountedOnForLong(t *testing.T) {
	run(t, pool.Config{MaxConnsPerServer: 3}, func(r *rig) {
		p := r.pool("a", new(fake), pool.Options{})
		shared, other := r.acquire(p), r.acquire(p)
		var recalls atomic.Int64
		release, _ := slotOf(shared).Extend(func() { recalls.Add(1) })
		waiter := start(r.Context(), r.pool("b", new(fake), pool.Options{}))
		_, ok := slotOf(other).Extend(func() {})
		equal(r, "a spare while somebody waits", ok, false)
		other.Release()
		pass(250 * ms)
		equal(r, "served", waiter.served(), true)
		equal(r, "recalls", recalls.Load(), 1)
		shared.Discard()
		pass(0)
		release()
		equal(r, "sockets", r.info().Sockets, 1)
	})
}

func TestLoginsBeyondTheBudgetAreShownAndAwaited(t *testing.T) {
	run(t, pool.Config{}, func(r *rig) {
		lease := r.acquire(r.pool("a", new(fake), pool.Options{}))
		slot := slotOf(lease)
		lease.Discard()
		release := slot.Overdraw()
		equal(r, "open and counted", [2]int{r.info().Servers[0].ExtraSockets, int(r.stats().ExtraDials)}, [2]int{1, 1})
		time.AfterFunc(time.Second, func() { release(); release() })
		began := time.Now()
		must.OK(r, r.reg.Shutdown(r.Context()))
		equal(r, "time taken", time.Since(began), time.Second)
	})
}

func (r *rig) database(name string) *fakePool {
	return r.poolOf(keyhash.Key{Driver: "fake", Hosts: []string{"db:1"}, User: "app", Database: name}, new(fake), pool.Options{})
}

func TestJoiningALeasedConnection(t *testing.T) {
	own, joiner := pool.Match{Database: "own"}, pool.Match{Database: "joiner"}
	for name, tc := range map[string]struct {
		before func(r *rig) error
		want   error
	}{
		"nothing":               {func(*rig) error { return nil }, nil},
		"its own key's reset":   {func(r *rig) error { return r.reg.Retire(own) }, driverapi.ErrRetired},
		"the joiner's reset":    {func(r *rig) error { return r.reg.Retire(joiner) }, driverapi.ErrRetired},
		"a cap on the joiner":   {func(r *rig) error { return r.reg.Cap(joiner, 5) }, driverapi.ErrRetired},
		"a block on the joiner": {func(r *rig) error { return r.reg.Block(joiner) }, pool.ErrBlocked},
		"a pause":               {func(r *rig) error { _ = r.reg.Pause(r.within(0), "db"); return nil }, driverapi.ErrRetired},
		"a short wait of another": {func(r *rig) error {
			start(r.Context(), r.database("third"))
			pass(99 * ms)
			return nil
		}, nil},
		"a long wait of another": {func(r *rig) error {
			start(r.Context(), r.database("third"))
			pass(100 * ms)
			return nil
		}, driverapi.ErrWanted},
	} {
		run(t, pool.Config{MaxConnsPerServer: 1}, func(r *rig) {
			lease, other := r.acquire(r.database("own")), r.database("joiner")
			must.OK(r, tc.before(r))
			if err := r.port(other).Join(lease); !errors.Is(err, tc.want) {
				r.Errorf("after %s: got %v, want %v", name, err, tc.want)
			}
		})
	}
}

func TestKillingOneDatabaseSparesThoseThatJoinedIt(t *testing.T) {
	run(t, pool.Config{}, func(r *rig) {
		lease, other := r.acquire(r.database("own")), r.database("joiner")
		must.OK(r, r.port(other).Join(lease))
		n, err := r.reg.Kill(pool.Match{Database: "own"})
		must.OK(r, err)
		equal(r, "leases ended", n, 0)
		is(r, r.port(other).Join(lease), driverapi.ErrRetired)
		n, err = r.reg.Kill(pool.Match{User: "app"})
		must.OK(r, err)
		equal(r, "leases ended for the account", n, 1)
	})
}

func TestAHandlesHigherLimitIsNamed(t *testing.T) {
	run(t, pool.Config{}, func(r *rig) {
		p := r.pool("a", new(fake), pool.Options{MaxOpen: 2})
		r.hold(p, 2)
		timeoutAt := func(handleLimit int) error {
			_, err := r.port(p).Acquire(r.within(time.Second), driverapi.Call{HandleLimit: func() int { return handleLimit }})
			return err
		}
		equal(r, "an equal limit is named", strings.Contains(timeoutAt(2).Error(), "SetMaxOpenConns"), false)
		is(r, timeoutAt(50), pool.ErrTimeout, "SetMaxOpenConns(50)")
		equal(r, "shown", r.info().Pools[0].HandleLimit, 50)
		must.OK(r, p.SetMaxOpen(50))
		equal(r, "shown once MaxOpen is raised", r.info().Pools[0].HandleLimit, 0)
	})
}

func TestADriverPublishesItsHosts(t *testing.T) {
	run(t, pool.Config{}, func(r *rig) {
		testreg.SetHosts(r, r.reg, "a,b", driverapi.Host{Server: "a", Role: "down"})
		testreg.SetHosts(r, r.reg, "a,b", driverapi.Host{Server: "b", Role: "replica", Lag: time.Second})
		equal(r, "host", r.info().Clusters[0].Hosts[0], pool.HostInfo{Server: "b", Role: "replica", Lag: time.Second})
		testreg.SetHosts(r, r.reg, "a,b")
		equal(r, "clusters", len(r.info().Clusters), 0)
	})
}

func TestARecallEndsWithItsConnection(t *testing.T) {
	run(t, pool.Config{MaxConnsPerServer: 2}, func(r *rig) {
		shared := r.acquire(r.pool("a", new(fake), pool.Options{}))
		slotOf(shared).Extend(func() {})
		b := r.pool("b", new(fake), pool.Options{})
		waiter := start(r.Context(), b)
		shared.Discard()
		pass(time.Second)
		waiter.lease.Release()
		r.fill(b, 2)
		equal(r, "an idle connection makes room", start(r.Context(), r.pool("c", new(fake), pool.Options{})).served(), true)
	})
}

func TestTheSparesOfAFailedDialAreNotRecalled(t *testing.T) {
	run(t, pool.Config{MaxConnsPerServer: 3}, func(r *rig) {
		var recalls atomic.Int64
		f := new(fake)
		a := r.pool("a", f, pool.Options{})
		r.acquire(a)
		f.onDial = func(ctx context.Context) error {
			pool.SlotOf(ctx).Extend(func() { recalls.Add(1) })
			return errDenied
		}
		is(r, queryWithin(r.Context(), ms, a, 0), errDenied)
		b := r.pool("b", new(fake), pool.Options{})
		r.hold(b, 2)
		start(r.Context(), b)
		equal(r, "recalls", recalls.Load(), 0)
	})
}
