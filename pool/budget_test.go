package pool_test

import (
	"context"
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/pconn/pconn/internal/testing/must"
	"github.com/pconn/pconn/pool"
)

// eachBudget runs a test under a server's budget, where both keys are on one server,
// and under the process's, where they are not.
func eachBudget(t *testing.T, sockets int, test func(r *rig, a, b string)) {
	t.Helper()
	t.Run("server", func(t *testing.T) {
		run(t, pool.Config{MaxConnsPerServer: sockets}, func(r *rig) { test(r, "a", "b") })
	})
	t.Run("process", func(t *testing.T) {
		run(t, pool.Config{MaxConns: sockets}, func(r *rig) { test(r, "a", "b@other:1") })
	})
}

func TestCallersAreServedInArrivalOrder(t *testing.T) {
	run(t, pool.Config{}, func(r *rig) {
		p := r.pool("a", new(fake), pool.Options{MaxOpen: 4})
		leases := r.hold(p, 4)
		calls := make([]*call, 400)
		for i := range calls {
			calls[i] = start(r.Context(), p)
		}
		for i, c := range calls {
			if i%7 == 0 {
				leases[i].Discard()
			}
			leases[i].Release()
			if !c.served() {
				r.Fatalf("caller %d was passed over", i)
			}
			leases = append(leases, c.lease)
		}
	})
}

func TestTheLongestIdleConnectionMakesRoom(t *testing.T) {
	eachBudget(t, 3, func(r *rig, a, b string) {
		conns := r.fill(r.pool(a, new(fake), pool.Options{}), 3)
		r.acquire(r.pool(b, new(fake), pool.Options{}))
		for i, c := range conns {
			equal(r, "closed", c.closed.Load(), i == 0)
		}
	})
}

func TestASlotIsFreedOnlyAfterItsClose(t *testing.T) {
	eachBudget(t, 1, func(r *rig, a, b string) {
		r.fill(r.pool(a, &fake{onClose: func(*fakeConn) { time.Sleep(time.Second) }}, pool.Options{}), 1)
		f := new(fake)
		c := start(r.Context(), r.pool(b, f, pool.Options{}))
		pass(time.Second - 1)
		equal(r, "dials during the close", f.dials.Load(), 0)
		pass(1)
		equal(r, "served after it", c.served(), true)
	})
}

// quietKeyIsNext has a busy key ask again before each return, and tells whether the first return
// went to the key that had been waiting.
func quietKeyIsNext(r *rig, busy, quiet *fakePool) bool {
	lease := r.acquire(busy)
	waiter, again := start(r.Context(), quiet), start(r.Context(), busy)
	lease.Release()
	return waiter.served() && again.waiting()
}

func TestABusyKeyCannotStarveAQuietOne(t *testing.T) {
	eachBudget(t, 1, func(r *rig, a, b string) {
		equal(r, "served", quietKeyIsNext(r, r.pool(a, new(fake), pool.Options{}), r.pool(b, new(fake), pool.Options{})), true)
	})
}

func TestSlotsAccumulateForAHeavyWaiter(t *testing.T) {
	eachBudget(t, 3, func(r *rig, a, b string) {
		light := r.pool(a, new(fake), pool.Options{})
		leases := r.hold(light, 3)
		heavy := start(r.Context(), r.pool(b, &fake{weight: 3}, pool.Options{}))
		younger := start(r.Context(), light)
		for _, l := range leases {
			equal(r, "both wait", heavy.waiting() && younger.waiting(), true)
			l.Discard()
		}
		equal(r, "the heavy one is served", heavy.served(), true)
	})
}

func TestAnImpossibleWeightIsRefusedAtOnce(t *testing.T) {
	eachBudget(t, 3, func(r *rig, a, b string) {
		idle := r.fill(r.pool(a, new(fake), pool.Options{}), 1)[0]
		is(r, start(r.Context(), r.pool(b, &fake{weight: 4}, pool.Options{})).err, pool.ErrTooHeavy, "needs 4", "limit is 3")
		equal(r, "closed for nothing", idle.closed.Load(), false)
	})
}

func TestGrowStaysWithinTheBudget(t *testing.T) {
	eachBudget(t, 4, func(r *rig, a, b string) {
		other := r.pool(a, new(fake), pool.Options{})
		held := r.hold(other, 2)
		f := &fake{onDial: func(ctx context.Context) error { return pool.Grow(ctx, 3) }}
		c := start(r.Context(), r.pool(b, f, pool.Options{}))
		equal(r, "waiting for room", c.waiting(), true)
		held[0].Release()
		equal(r, "served by a second dial", c.served() && f.dials.Load() == 2, true)
		equal(r, "sockets", r.info().Sockets, 4)

		conn := c.lease.Conn()
		is(r, pool.Grow(conn.dialCtx, 4), nil, "no room")
		c.lease.Release()
		equal(r, "sockets once the outgrown one is back", r.info().Sockets, 1)
		is(r, pool.Grow(conn.dialCtx, 4), nil, "closed")
		is(r, pool.Grow(r.Context(), 4), nil, "context")
		equal(r, "log", r.logged(), "")
	})
}

func TestLimitsChangeWhileRunning(t *testing.T) {
	for name, set := range map[string]func(*rig, *fakePool, int) error{
		"MaxOpen":           func(_ *rig, p *fakePool, n int) error { return p.SetMaxOpen(n) },
		"MaxConns":          func(r *rig, _ *fakePool, n int) error { return r.reg.SetMaxConns(n) },
		"MaxConnsPerServer": func(r *rig, _ *fakePool, n int) error { return r.reg.SetMaxConnsPerServer(n) },
		"server":            func(r *rig, _ *fakePool, n int) error { return r.reg.SetServerLimit(" DB:1\n", n) },
		"server sans port":  func(r *rig, _ *fakePool, n int) error { return r.reg.SetServerLimit("db", n) },
	} {
		run(t, pool.Config{}, func(r *rig) {
			p := r.pool("a", new(fake), pool.Options{})
			held := r.hold(p, 2)
			r.fill(p, 2)
			must.OK(r, set(r, p, 1))
			equal(r, name+": idle ones go at once", r.info().Sockets, 2)
			c := start(r.Context(), p)
			held[0].Release()
			equal(r, name+": a returned one goes too", r.info().Sockets == 1 && c.waiting(), true)
			must.OK(r, set(r, p, 0))
			equal(r, name+": served once it is raised", c.served(), true)
		})
	}
}

func TestServerNames(t *testing.T) {
	run(t, pool.Config{}, func(r *rig) {
		must.OK(r, r.reg.SetServerLimit("db", 7))
		must.OK(r, r.reg.SetServerLimit("primary", 1))
		r.pool("a@db:1", new(fake), pool.Options{})
		r.pool("a@db:2", new(fake), pool.Options{})
		equal(r, "the first on that host", r.info().Servers[0], pool.ServerInfo{Server: "db:1", Limit: 7})
		equal(r, "the second", r.info().Servers[1].Limit, 100)
		is(r, r.reg.SetServerLimit("db", 8), nil, "db:1", "db:2", "add the port")

		r.acquire(r.pool("a@x:1", new(fake), pool.Options{Server: "Primary"}))
		alias := start(r.Context(), r.pool("a@y:1", new(fake), pool.Options{Server: "primary"}))
		equal(r, "an alias shares the budget", alias.waiting(), true)
	})
}

type roomy struct{ fake }

func (*roomy) DefaultServerLimit() int { return 500 }

func TestADriverSetsOnlyTheDefaultBudget(t *testing.T) {
	run(t, pool.Config{}, func(r *rig) {
		r.pool("a", new(roomy), pool.Options{})
		equal(r, "by default", r.info().Servers[0].Limit, 500)
		must.OK(r, r.reg.SetMaxConnsPerServer(60))
		equal(r, "configured", r.info().Servers[0].Limit, 60)
	})
}

func TestATimeoutNamesTheFullLimitAndItsHolder(t *testing.T) {
	eachBudget(t, 3, func(r *rig, a, b string) {
		r.hold(r.pool(a, new(fake), pool.Options{}), 2)
		p := r.pool(b, new(fake), pool.Options{})
		r.acquire(p)
		limit := "server budget"
		if b != "b" {
			limit = "process budget"
		}
		_, err := p.Acquire(r.Context())
		is(r, err, pool.ErrTimeout, "waited 30s for fake b@", limit+" full (3 of 3 sockets, 2 held by fake a@db:1); raise MaxConns")
		equal(r, "the caller's deadline", errors.Is(err, context.DeadlineExceeded), false)
	})
	run(t, pool.Config{}, func(r *rig) {
		p := r.pool("a", new(fake), pool.Options{MaxOpen: 1})
		r.acquire(p)
		_, err := p.Acquire(r.within(time.Second))
		is(r, err, pool.ErrTimeout, "waited 1s", "MaxOpen full (1 of 1", "out for 1s", "LeakAfter")
		is(r, err, context.DeadlineExceeded)
		equal(r, "timeouts", r.stats().Timeouts, 1)
	})
}

func TestEachWaiterGetsItsWholeTimeout(t *testing.T) {
	run(t, pool.Config{}, func(r *rig) {
		p := r.pool("a", new(fake), pool.Options{MaxOpen: 1, WaitTimeout: 2 * time.Second})
		r.acquire(p)
		first := start(r.Context(), p)
		pass(time.Second)
		second := start(r.Context(), p)
		pass(2*time.Second - 1)
		equal(r, "waiting", [2]bool{first.waiting(), second.waiting()}, [2]bool{false, true})
		pass(1)
		equal(r, "waiting at the end", second.waiting(), false)
	})
}

func TestACancelledWaiterLosesNoSlot(t *testing.T) {
	run(t, pool.Config{}, func(r *rig) {
		p := r.pool("a", new(fake), pool.Options{MaxOpen: 1})
		lease := r.acquire(p)
		for range 200 {
			ctx, cancel := context.WithCancel(r.Context())
			racing, next := start(ctx, p), start(r.Context(), p)
			cancel()
			lease.Release() // This may reach the cancelled caller first.
			if racing.served() {
				racing.lease.Release()
			}
			if !next.served() {
				r.Fatal("the connection was lost")
			}
			lease = next.lease
		}
		equal(r, "dials", r.stats().Dials, 1)
	})
}

func TestWaitersAreCapped(t *testing.T) {
	run(t, pool.Config{MaxWaiters: 2}, func(r *rig) {
		p, warm := r.pool("a", new(fake), pool.Options{MaxOpen: 1}), r.pool("b", new(fake), pool.Options{})
		r.fill(warm, 1)
		r.acquire(p)
		for range 2 {
			equal(r, "waiting", start(r.Context(), p).waiting(), true)
		}
		is(r, start(r.Context(), p).err, pool.ErrTooManyWaiters)
		r.acquire(warm)
	})
}

func TestAShareCapsItsServer(t *testing.T) {
	run(t, pool.Config{}, func(r *rig) {
		share, err := r.reg.NewShare("db:1")
		must.OK(r, err)
		_, err = r.reg.NewShare("DB:1")
		is(r, err, nil, "already")

		share.Set(0)
		p := r.pool("a", &fake{weight: 2}, pool.Options{MaxOpen: 2})
		first, second, third := start(r.Context(), p), start(r.Context(), p), start(r.Context(), p)
		equal(r, "usage", share.Usage(), pool.Usage{Demand: 4, Weight: 2, Limit: 100})
		share.Set(3)
		equal(r, "one fits", first.served() && second.waiting(), true)
		pass(30 * time.Second)
		is(r, third.err, pool.ErrTimeout, "fleet share full (2 of 3")

		first.lease.Release()
		equal(r, "the peak", share.Usage().Demand, 4)
		equal(r, "an idle member", share.Usage(), pool.Usage{Sockets: 2, Weight: 2, Limit: 100})
		share.Set(0)
		share.SetHealthy(true)
		equal(r, "info", *r.info().Servers[0].Share, pool.ShareInfo{Healthy: true})
		equal(r, "sockets", share.Usage().Sockets, 0)
		share.Remove()
		r.acquire(p)
	})
}

func TestAVacatedShareHoldsUntilAnotherIsSet(t *testing.T) {
	run(t, pool.Config{}, func(r *rig) {
		newShare := func() *pool.Share {
			share, err := r.reg.NewShare("db:1")
			must.OK(r, err)
			return share
		}
		first := newShare()
		first.Vacate()
		c := start(r.Context(), r.pool("a", new(fake), pool.Options{}))
		first.Set(1)
		first.Remove()
		newShare().Remove()
		last := newShare()
		equal(r, "waiting", c.waiting(), true)
		last.Set(1)
		equal(r, "served", c.served(), true)
	})
}

func TestOversizedBudgetsWarnOnce(t *testing.T) {
	run(t, pool.Config{MaxConns: pool.Unlimited}, func(r *rig) {
		must.OK(r, r.reg.SetMaxConns(pool.Unlimited))
		r.hold(r.pool("a@big:1", &fake{limits: pool.ServerLimits{MaxConns: 100}}, pool.Options{}), 2)
		r.hold(r.pool("a@small:1", &fake{limits: pool.ServerLimits{MaxConns: 99}}, pool.Options{}), 2)
		contains(r, r.logged(), "open-file limit", "server=small:1 budget=100 server_limit=99")
		equal(r, "lines", strings.Count(r.logged(), "\n"), 2)
	})
}

// lateContext runs a function when its caller asks why it ended.
type lateContext struct {
	context.Context
	onErr func()
}

func (c lateContext) Err() error {
	err := c.Context.Err()
	if err != nil {
		c.onErr()
	}
	return err
}

func TestAGrantThatComesTooLateGoesToTheNextInLine(t *testing.T) {
	run(t, pool.Config{}, func(r *rig) {
		f := new(fake)
		p := r.pool("a", f, pool.Options{MaxOpen: 1})
		lease := r.acquire(p)
		ctx, cancel := context.WithCancel(r.Context())
		first, next := start(lateContext{ctx, lease.Release}, p), start(r.Context(), p)
		cancel()
		equal(r, "the next is served", next.served(), true)
		is(r, first.err, context.Canceled)
		equal(r, "dials and pings", [2]int64{f.dials.Load(), f.pings.Load()}, [2]int64{1, 1})
	})
}

func TestACallerWhosePingFailedIsNotRefusedAtMaxWaiters(t *testing.T) {
	run(t, pool.Config{MaxWaiters: 1}, func(r *rig) {
		p, crowded := r.pool("a", new(fake), pool.Options{MaxOpen: 1}), r.pool("b", new(fake), pool.Options{MaxOpen: 1})
		r.fill(p, 1)[0].dead.Store(true)
		r.acquire(crowded)
		waiter := start(r.Context(), crowded)
		equal(r, "its connection", r.acquire(p).Conn().id, 2)
		equal(r, "the other still waits", waiter.waiting(), true)
	})
}

func TestAKeyAtItsMaxOpenYieldsToAnOlderWaiter(t *testing.T) {
	run(t, pool.Config{MaxConnsPerServer: 1}, func(r *rig) {
		p := r.pool("a", new(fake), pool.Options{MaxOpen: 1})
		lease := r.acquire(p)
		older, own := start(r.Context(), r.pool("b", new(fake), pool.Options{})), start(r.Context(), p)
		pass(time.Second)
		lease.Release()
		equal(r, "served", [2]bool{older.served(), own.served()}, [2]bool{true, false})
	})
}
