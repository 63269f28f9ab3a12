package pool_test

import (
	"context"
	"fmt"
	"log/slog"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/pconn/pconn/internal/fleetrule"
	"github.com/pconn/pconn/internal/testing/must"
	"github.com/pconn/pconn/keyhash"
	"github.com/pconn/pconn/pool"
)

func TestAMatchSelectsKeys(t *testing.T) {
	key := keyhash.Key{Driver: "fake", Hosts: []string{"db:1"}, User: "app", Database: "shop", PersistID: "web"}
	for m, selects := range map[pool.Match]bool{
		{Server: " DB:1\n"}: true, {Server: "db"}: true, {Server: "Primary"}: true, {Server: "db:2"}: false,
		{User: "app "}: true, {User: "App"}: false, {Database: "shop"}: true, {Database: "app"}: false,
		{PersistID: "web"}: true, {PersistID: "x"}: false,
		{User: "app", Database: "shop"}: true, {User: "app", Database: "other"}: false,
	} {
		run(t, pool.Config{}, func(r *rig) {
			must.OK(r, r.reg.Block(m))
			p, err := pool.For(key, new(fake), pool.Options{Registry: r.reg, Server: "primary"})
			must.OK(r, err)
			equal(r, fmt.Sprint("blocked by ", m), query(r.Context(), p, 0) != nil, selects)
		})
	}
}

func TestBadControlsAreNamed(t *testing.T) {
	run(t, pool.Config{}, func(r *rig) {
		for says, m := range map[string]pool.Match{
			"empty": {User: " "}, "connection string": {Server: "app:hunter2@tcp(db)/x"}, "longer": {Database: strings.Repeat("x", 1025)},
		} {
			_, killErr := r.reg.Kill(m)
			for _, err := range []error{r.reg.Cap(m, 1), r.reg.Block(m), r.reg.Unblock(m), r.reg.Retire(m), r.reg.Offboard(r.Context(), m), killErr} {
				is(r, err, nil, says)
			}
		}
		is(r, r.reg.Cap(pool.Match{User: "a"}, -2), nil, "cap is -2")
		is(r, r.reg.Pause(r.Context(), ""), nil, "empty")
		for i := range 1024 {
			must.OK(r, r.reg.Cap(pool.Match{User: fmt.Sprint(i)}, 1))
			must.OK(r, r.reg.Block(pool.Match{User: fmt.Sprint(i)}))
		}
		is(r, r.reg.Cap(pool.Match{User: "a"}, 1), nil, "1024")
		is(r, r.reg.Block(pool.Match{User: "a"}), nil, "1024")
	})
}

func TestACapHoldsAcrossPoolsPresentAndFuture(t *testing.T) {
	run(t, pool.Config{}, func(r *rig) {
		f, culprit := new(fake), pool.Match{User: "a"}
		old := r.pool("a", f, pool.Options{})
		held := r.hold(old, 6)
		r.fill(old, 4)
		must.OK(r, r.reg.Cap(culprit, 4))
		equal(r, "idle ones go at once", r.info().Caps[0], pool.CapInfo{Match: culprit, Sockets: 6, Limit: 4})

		elsewhere := r.pool("a@other:1", f, pool.Options{MaxOpen: 4})
		waiter := start(r.Context(), elsewhere)
		equal(r, "what it waits for", r.info().Pools[1].Full, pool.LimitCap)
		r.hold(r.pool("bystander", new(fake), pool.Options{}), 10)
		for _, lease := range held[:3] {
			equal(r, "waiting", waiter.waiting(), true)
			lease.Release()
		}
		equal(r, "served within the cap", waiter.served() && f.open.Load() == 4, true)
		is(r, queryWithin(r.Context(), time.Second, old, 0), pool.ErrTimeout, `the cap on user "a" is full (4 of 4 sockets, 3 held by`, "Registry.Cap")
		is(r, query(r.Context(), r.pool("a", &fake{weight: 5}, pool.Options{PersistID: "x"}), 0), pool.ErrTooHeavy, "cap")

		waiters := []*call{start(r.Context(), old), start(r.Context(), elsewhere)}
		must.OK(r, r.reg.Cap(culprit, 0))
		equal(r, "served once it is lifted", waiters[0].served() && waiters[1].served(), true)
		equal(r, "caps", len(r.info().Caps), 0)
	})
}

func TestKeysTakeTurnsUnderACap(t *testing.T) {
	run(t, pool.Config{}, func(r *rig) {
		must.OK(r, r.reg.Cap(pool.Match{Server: "db"}, 1))
		equal(r, "served", quietKeyIsNext(r, r.pool("a", new(fake), pool.Options{}), r.pool("b", new(fake), pool.Options{})), true)
	})
}

func TestABlockRefusesCallersAndRetiresConnections(t *testing.T) {
	run(t, pool.Config{}, func(r *rig) {
		f, m := new(fake), pool.Match{User: "a"}
		p, warm := r.pool("a", f, pool.Options{MaxOpen: 1}), r.pool("a", f, pool.Options{MinIdle: 2})
		lease, waiter := r.acquire(p), start(r.Context(), p)
		r.fill(warm, 1)
		must.OK(r, r.reg.Block(m))
		must.OK(r, r.reg.Block(m))
		equal(r, "waiting", waiter.waiting(), false)
		is(r, waiter.err, pool.ErrBlocked, "fake a@db:1", "Unblock")
		is(r, query(r.Context(), warm, 0), pool.ErrBlocked)
		equal(r, "open while one is held", f.open.Load(), 1)
		lease.Release()
		info := r.info()
		equal(r, "open", f.open.Load(), 0)
		equal(r, "shown", info.Pools[0].Blocked && len(info.Blocks) == 1 && info.Blocks[0] == m, true)
		equal(r, "counted", r.stats().Failures["blocked"], 2)

		is(r, r.reg.Unblock(pool.Match{Server: "db"}), nil, `unblock user "a" instead`)
		must.OK(r, r.reg.Unblock(m))
		must.OK(r, r.reg.Unblock(m))
		r.acquire(p)
	})
}

func TestACallerWhoIsBlockedDuringItsPingGetsNoConnection(t *testing.T) {
	run(t, pool.Config{}, func(r *rig) {
		p := r.pool("a", &fake{onPing: func(*fakeConn) { equal(r, "error", r.reg.Block(pool.Match{User: "a"}), nil) }}, pool.Options{})
		r.fill(p, 1)
		is(r, query(r.Context(), p, 0), pool.ErrBlocked)
		equal(r, "sockets", r.info().Sockets, 0)
	})
}

func TestRetireReplacesOnlyWhatMatches(t *testing.T) {
	run(t, pool.Config{}, func(r *rig) {
		a, b := r.pool("a", new(fake), pool.Options{}), r.pool("b", new(fake), pool.Options{})
		held := r.acquire(a)
		inUse, idle, other := held.Conn(), r.fill(a, 1)[0], r.fill(b, 1)[0]
		must.OK(r, r.reg.Retire(pool.Match{User: "a"}))
		pass(0)
		equal(r, "closed", [3]bool{inUse.closed.Load(), idle.closed.Load(), other.closed.Load()}, [3]bool{false, true, false})
		held.Release()
		pass(0)
		equal(r, "closed on its return", inUse.closed.Load(), true)
	})
}

type aborter struct {
	fake
	aborted atomic.Int64
}

func (a *aborter) Abort(c *fakeConn) {
	if !c.closed.Load() {
		a.aborted.Add(1)
	}
}

func TestKillEndsLeasesAndFreesTheirRoom(t *testing.T) {
	run(t, pool.Config{MaxConnsPerServer: 3}, func(r *rig) {
		f := new(aborter)
		leases := r.hold(r.pool("a", f, pool.Options{}), 2)
		b := r.pool("b", f, pool.Options{})
		bystander, waiter := r.acquire(b), start(r.Context(), b)
		n, err := r.reg.Kill(pool.Match{User: "a"})
		must.OK(r, err)
		equal(r, "served", waiter.served(), true)
		equal(r, "ended and aborted before the close", [2]int{n, int(f.aborted.Load())}, [2]int{2, 2})
		equal(r, "closed", [2]bool{leases[0].Conn().closed.Load(), bystander.Conn().closed.Load()}, [2]bool{true, false})
		leases[0].Release()
		leases[1].Discard()
		equal(r, "open", f.open.Load(), 2)
		equal(r, "counted", r.stats().Closes["killed"], 2)
	})
}

func TestOffboardingEndsAPoolWithMinIdle(t *testing.T) {
	run(t, pool.Config{}, func(r *rig) {
		f := new(fake)
		p := r.pool("a", f, pool.Options{MinIdle: 2})
		must.OK(r, p.SetMaxOpen(5))
		lease := r.acquire(p)
		time.AfterFunc(time.Second, func() {
			is(r, query(r.Context(), p, 0), pool.ErrBlocked, "off-boarded")
			lease.Release()
		})
		began := time.Now()
		must.OK(r, r.reg.Offboard(r.Context(), pool.Match{User: "a"}))
		equal(r, "time taken", time.Since(began), time.Second)
		equal(r, "pools", len(r.reg.Info().Pools), 0)
		dials := f.dials.Load()
		pass(7 * 24 * time.Hour)
		equal(r, "open, and dials in a week", [2]int64{f.open.Load(), f.dials.Load() - dials}, [2]int64{})

		forgotten := r.acquire(p)
		is(r, r.reg.Offboard(r.within(time.Second), pool.Match{User: "a"}), context.DeadlineExceeded, "1 connections")
		pass(time.Minute)
		equal(r, "closed under its borrower", forgotten.Conn().closed.Load(), true)
		equal(r, "pools", len(r.info().Pools), 0)
	})
}

func TestAPausedServerRestartsWithoutAFailure(t *testing.T) {
	run(t, pool.Config{}, func(r *rig) {
		var down atomic.Bool
		f := &fake{onDial: func(ctx context.Context) error {
			if down.Load() {
				return errRefused
			}
			return sleep(ctx, 5*ms)
		}}
		pick := r.pools(150, f, pool.Options{PingAfter: pool.Never, MinIdle: 1})
		load := offer(500, 6*time.Second, func(i int) error { return queryWithin(r.Context(), 5*time.Second, pick(i), 50*ms) })
		pass(time.Second)
		must.OK(r, r.reg.Pause(r.Context(), "db"))
		equal(r, "open", f.open.Load(), 0)
		down.Store(true)
		pass(2 * time.Second)
		is(r, queryWithin(r.Context(), time.Second, pick(0), 0), pool.ErrTimeout, "paused", "Resume")
		equal(r, "shown", r.info().Servers[0].Paused && r.info().Pools[0].Full == pool.LimitPause, true)
		down.Store(false)
		must.OK(r, r.reg.Resume("db:1"))
		r.allServed("requests", load())
	})
}

func TestAPauseSaysWhatHasNotDrained(t *testing.T) {
	run(t, pool.Config{}, func(r *rig) {
		must.OK(r, r.reg.Pause(r.Context(), "db"))
		p := r.pool("a", new(fake), pool.Options{})
		early := start(r.Context(), p)
		equal(r, "a server that was not in use is paused", early.waiting(), true)
		must.OK(r, r.reg.Resume("db"))
		equal(r, "served", early.served(), true)

		is(r, r.reg.Pause(r.within(time.Second), "db"), context.DeadlineExceeded, "1 sockets", "Registry.Kill")
		time.AfterFunc(time.Second, func() { equal(r, "error", r.reg.Resume("db"), nil) })
		is(r, r.reg.Pause(r.Context(), "db"), nil, "resumed")
	})
}

func TestAPauseOfAnAddressNamesThePoolsThatReachItUnderAnotherName(t *testing.T) {
	run(t, pool.Config{}, func(r *rig) {
		must.OK(r, query(r.Context(), r.pool("a", new(fake), pool.Options{Server: "main"}), 0))
		drain := r.impose(fleetrule.Rule{Kind: fleetrule.Pause, Match: firstDB})
		is(r, drain(r.Context()), nil, `"main"`)
		is(r, r.reg.Pause(r.Context(), "db:1"), nil, `"main"`)

		must.OK(r, r.reg.Pause(r.Context(), "main"))
		must.OK(r, r.reg.Pause(r.Context(), "db:1"))
	})
}

func TestAPauseOutlastsABackoff(t *testing.T) {
	run(t, pool.Config{}, func(r *rig) {
		f := &fake{onDial: failingFor(time.Second, errRefused)}
		p := r.pool("a", f, pool.Options{})
		offer(100, time.Second, func(int) error { return query(r.Context(), p, 0) })()
		must.OK(r, r.reg.Pause(r.Context(), "db"))
		waiter := start(r.Context(), p)
		equal(r, "waiting", waiter.waiting(), true)
		must.OK(r, r.reg.Resume("db"))
		pass(20 * ms)
		equal(r, "served", waiter.served(), true)
	})
}

func TestEverySettingOfARegistryCanBeChanged(t *testing.T) {
	run(t, pool.Config{Logger: slog.New(slog.DiscardHandler)}, func(r *rig) {
		r.reg.SetLogger(slog.New(slog.NewTextHandler(r, nil)))
		r.reg.SetLogger(r.reg.Logger())
		must.OK(r, r.reg.SetMaxWaiters(1))
		is(r, r.reg.SetMaxWaiters(-2), nil, "MaxWaiters")
		is(r, r.reg.SetMaxDialsPerServer(-2), nil, "MaxDialsPerServer")
		p := r.pool("a", new(fake), pool.Options{MaxOpen: 1})
		r.acquire(p)
		start(r.Context(), p)
		is(r, query(r.Context(), p, 0), pool.ErrTooManyWaiters)
		pass(time.Minute)
		contains(r, r.logged(), "gave up waiting")
	})
}

func TestOffboardingEndsACheckoutThatIsInItsPing(t *testing.T) {
	run(t, pool.Config{}, func(r *rig) {
		p := r.pool("a", &fake{onPing: func(*fakeConn) { time.Sleep(100 * ms) }}, pool.Options{})
		conn := r.fill(p, 1)[0]
		caller := start(r.Context(), p)
		is(r, r.reg.Offboard(r.within(ms), pool.Match{User: "a"}), context.DeadlineExceeded, "were killed")
		pass(100 * ms)
		equal(r, "closed", conn.closed.Load(), true)
		is(r, caller.err, pool.ErrBlocked)
		equal(r, "a later checkout is served", start(r.Context(), p).served(), true)
	})
}
