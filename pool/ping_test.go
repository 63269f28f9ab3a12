package pool_test

import (
	"context"
	"testing"
	"time"

	"github.com/pconn/pconn/internal/testing/must"
	"github.com/pconn/pconn/pool"
)

func TestDeadConnectionsNeverReachTheCaller(t *testing.T) {
	run(t, pool.Config{}, func(r *rig) {
		p := r.pool("a", new(fake), pool.Options{})
		conns := r.fill(p, 3)
		conns[1].dead.Store(true)
		conns[2].dead.Store(true)
		equal(r, "the live one", r.acquire(p).Conn(), conns[0])
		equal(r, "failed pings", r.stats().PingFailures, 2)
	})
}

func TestPingAfterCountsFromTheLastCheckout(t *testing.T) {
	run(t, pool.Config{}, func(r *rig) {
		f := new(fake)
		p := r.pool("a", f, pool.Options{PingAfter: time.Second})
		for range 5 {
			r.fill(p, 1)
			pass(time.Second - 1)
		}
		equal(r, "pings while busy", f.pings.Load(), 0)
		pass(1)
		lease := r.acquire(p)
		equal(r, "pings after a pause", f.pings.Load(), 1)
		pass(time.Second)
		lease.Release()
		r.acquire(p)
		equal(r, "pings after a long lease", f.pings.Load(), 2)
	})
}

func TestAFailedPingKeepsTheCallersSlotAndPlace(t *testing.T) {
	eachBudget(t, 1, func(r *rig, a, b string) {
		p := r.pool(a, new(fake), pool.Options{})
		lease := r.acquire(p)
		first := start(r.Context(), p)
		other, second := start(r.Context(), r.pool(b, new(fake), pool.Options{})), start(r.Context(), p)
		lease.Conn().dead.Store(true)
		lease.Release()
		equal(r, "served", [3]bool{first.served(), second.served(), other.served()}, [3]bool{true, false, false})
	})
}

func TestSilentConnectionsCostOnePingTimeout(t *testing.T) {
	for _, tc := range []struct{ deadline, waitTimeout, took time.Duration }{
		{time.Hour, 0, time.Second},
		{2 * time.Second, 0, time.Second},
		{700 * time.Millisecond, 0, 350 * time.Millisecond},
		{150 * time.Millisecond, 0, 100 * time.Millisecond},
		{time.Hour, time.Second, 500 * time.Millisecond},
		{time.Hour, 20 * time.Millisecond, 100 * time.Millisecond},
	} {
		run(t, pool.Config{}, func(r *rig) {
			p := r.pool("a", new(fake), pool.Options{MaxOpen: 16, WaitTimeout: tc.waitTimeout})
			for _, c := range r.fill(p, 16) {
				c.silent.Store(true)
			}
			began := time.Now()
			lease, err := p.Acquire(r.within(tc.deadline))
			must.OK(r, err)
			equal(r, "a new connection", lease.Conn().id, 17)
			equal(r, "time taken", time.Since(began), tc.took)
			equal(r, "idle", r.info().Pools[0].InPool, 0)
		})
	}
}

func TestCancellingEndsASlowPingAndSparesTheOthers(t *testing.T) {
	run(t, pool.Config{}, func(r *rig) {
		p := r.pool("a", new(fake), pool.Options{})
		r.fill(p, 2)[1].silent.Store(true)
		ctx, cancel := context.WithCancel(r.Context())
		c := start(ctx, p)
		cancel()
		pass(10 * time.Millisecond)
		equal(r, "still waiting", c.waiting(), false)
		is(r, c.err, context.Canceled)
		equal(r, "idle", r.info().Pools[0].InPool, 1)
		equal(r, "failed pings", r.stats().PingFailures, 0)
	})
}

func TestAPingSoonAfterAnotherGetsItsWholeTimeout(t *testing.T) {
	for _, timeout := range []time.Duration{5 * time.Millisecond, time.Second} {
		for _, pause := range []time.Duration{0, 3 * time.Millisecond, time.Minute} {
			run(t, pool.Config{}, func(r *rig) {
				p := r.pool("a", new(fake), pool.Options{PingTimeout: timeout})
				r.fill(p, 1)
				r.fill(p, 1)[0].silent.Store(true)
				pass(pause)
				began := time.Now()
				r.acquire(p)
				equal(r, "time taken", time.Since(began), timeout)
			})
		}
	}
}

func TestASlowPingDoesNotSpoilTheNext(t *testing.T) {
	run(t, pool.Config{}, func(r *rig) {
		p := r.pool("a", &fake{onPing: func(*fakeConn) { time.Sleep(20 * time.Millisecond) }}, pool.Options{})
		r.fill(p, 1)
		r.fill(p, 1)[0].silent.Store(true)
		began := time.Now()
		r.acquire(p)
		equal(r, "time taken", time.Since(began), time.Second)
	})
}

func TestASilentPingDoesNotCountTowardWaitTimeout(t *testing.T) {
	run(t, pool.Config{}, func(r *rig) {
		p := r.pool("a", loginsTake(150*ms), pool.Options{MaxOpen: 1, WaitTimeout: 200 * ms})
		r.fill(p, 1)[0].silent.Store(true)
		equal(r, "the connection", r.acquire(p).Conn().id, 2)
	})
}

func TestASlowLoginBesideASilentPingCondemnsNoOther(t *testing.T) {
	run(t, pool.Config{}, func(r *rig) {
		p := r.pool("a", loginsTake(3*time.Second), pool.Options{})
		r.fill(p, 4)[3].silent.Store(true)
		equal(r, "the connection", r.acquire(p).Conn().id, 5)
		equal(r, "idle", r.info().Pools[0].InPool, 3)
	})
}

func TestACallerWithALatePingTriesNoOtherOldConnection(t *testing.T) {
	run(t, pool.Config{}, func(r *rig) {
		f := new(fake)
		p := r.pool("a", f, pool.Options{})
		leases := r.hold(p, 2)
		f.onDial = func(ctx context.Context) error { return sleep(ctx, 200*ms) }
		for _, lease := range leases {
			lease.Conn().silent.Store(true)
		}
		leases[0].Release()
		c := start(r.within(800*ms), p)
		pass(450 * ms)
		equal(r, "waiting", c.waiting(), true)
		leases[1].Release()
		pass(150 * ms)
		equal(r, "served by a new one", c.served() && c.lease.Conn().id == 3, true)
	})
}
