package pool_test

import (
	"context"
	"runtime"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/pconn/pconn/internal/testing/must"
	"github.com/pconn/pconn/pool"
)

func TestAPoolShrinksAfterABurst(t *testing.T) {
	run(t, pool.Config{}, func(r *rig) {
		f := new(fake)
		p := r.pool("a", f, pool.Options{})
		r.fill(p, 8)
		for range 10 {
			equal(r, "open within the idle timeout", f.open.Load(), 8)
			r.fill(p, 1)
			pass(time.Minute)
		}
		equal(r, "open after it", f.open.Load(), 1)
	})
}

func TestIdleConnectionsGoBeforeTheServerDropsThem(t *testing.T) {
	run(t, pool.Config{}, func(r *rig) {
		f := &fake{limits: pool.ServerLimits{IdleTimeout: 10 * time.Second}}
		c := r.fill(r.pool("a", f, pool.Options{IdleTimeout: pool.Never}), 1)[0]
		pass(9*time.Second - 1)
		equal(r, "closed early", c.closed.Load(), false)
		pass(1)
		equal(r, "closed", c.closed.Load(), true)
	})
}

func TestLifetimesAreJittered(t *testing.T) {
	run(t, pool.Config{}, func(r *rig) {
		f := new(fake)
		r.fill(r.pool("a", f, pool.Options{MaxOpen: 100, IdleTimeout: pool.Never}), 100)
		pass(27*time.Minute - 1)
		equal(r, "open at 90%", f.open.Load(), 100)
		pass(90 * time.Second)
		equal(r, "some but not all at 95%", f.open.Load() > 0 && f.open.Load() < 100, true)
		pass(90*time.Second + 1)
		equal(r, "open at 100%", f.open.Load(), 0)
	})
}

func TestAgeIsCheckedAtAHandOff(t *testing.T) {
	run(t, pool.Config{}, func(r *rig) {
		p := r.pool("a", new(fake), pool.Options{MaxOpen: 1, MaxLifetime: time.Second})
		lease, next := r.acquire(p), start(r.Context(), p)
		pass(time.Second)
		equal(r, "closed while in use", lease.Conn().closed.Load(), false)
		lease.Release()
		equal(r, "served by a new one", next.served() && next.lease.Conn().id == 2, true)
	})
}

func TestMinIdleIsKeptWithoutEvicting(t *testing.T) {
	eachBudget(t, 4, func(r *rig, a, b string) {
		other := r.fill(r.pool(b, new(fake), pool.Options{IdleTimeout: 5 * time.Minute}), 2)
		f := new(fake)
		p := r.pool(a, f, pool.Options{MinIdle: 3})
		pass(time.Second)
		equal(r, "dials before the first checkout", f.dials.Load(), 0)
		r.fill(p, 1)
		pass(time.Minute)
		equal(r, "open beside the other key's", f.open.Load(), 2)
		equal(r, "evicted", other[0].closed.Load(), false)
		pass(20 * time.Minute)
		equal(r, "open once those have timed out", [2]int64{f.open.Load(), f.dials.Load()}, [2]int64{3, 3})
		pass(time.Hour)
		equal(r, "open after their lifetime", f.open.Load(), 3)
	})
}

func TestARefusedKeyStopsWarmingUp(t *testing.T) {
	run(t, pool.Config{}, func(r *rig) {
		f := &fake{onDial: func(context.Context) error { return errDenied }}
		is(r, start(r.Context(), r.pool("a", f, pool.Options{MinIdle: 1})).err, errDenied)
		before := f.dials.Load()
		pass(time.Hour)
		equal(r, "dials", f.dials.Load(), before)
	})
}

func TestAForgottenPoolFindsItsPlaceAgain(t *testing.T) {
	run(t, pool.Config{}, func(r *rig) {
		opts := pool.Options{MaxOpen: 1}
		old := r.pool("a", new(fake), opts)
		r.acquire(old).Discard()
		pass(time.Minute)
		equal(r, "pools and servers", len(r.info().Pools)+len(r.info().Servers), 0)
		equal(r, "checkouts still counted", r.stats().Checkouts, 1)

		lease := r.acquire(r.pool("a", new(fake), opts))
		c := start(r.Context(), old)
		equal(r, "the old handle is under the same limit", c.waiting(), true)
		lease.Release()
		equal(r, "and gets the same connection", c.served() && r.stats().Dials == 2, true)
	})
}

func TestALeakIsLoggedOnceWithItsStack(t *testing.T) {
	run(t, pool.Config{}, func(r *rig) {
		p := r.pool("a", new(fake), pool.Options{LeakAfter: time.Minute})
		lease := r.acquire(p)
		pass(time.Minute - 1)
		lease.Release()
		r.acquire(p)
		pass(time.Minute - 1)
		equal(r, "log", r.logged(), "")
		pass(time.Hour)
		contains(r, r.logged(), "not been returned", "held=1m0s", "TestALeakIsLoggedOnceWithItsStack")
		equal(r, "lines", strings.Count(r.logged(), "\n"), 1)
		equal(r, "leaks", r.stats().Leaks, 1)
	})
}

func liveHeap() int {
	runtime.GC()
	runtime.GC()
	var m runtime.MemStats
	runtime.ReadMemStats(&m)
	return int(m.HeapAlloc)
}

func TestAnIdleKeyIsSmallAndRunsNothing(t *testing.T) {
	const keys = 2000
	run(t, pool.Config{MaxConns: pool.Unlimited, MaxConnsPerServer: pool.Unlimited}, func(r *rig) {
		f, heap, goroutines := new(fake), liveHeap(), runtime.NumGoroutine()
		for i := range keys {
			p := r.pool(strconv.Itoa(i), f, pool.Options{})
			r.fill(p, 1)
			r.fill(p, 1)
		}
		equal(r, "pools", len(r.info().Pools), keys)
		if each := (liveHeap() - heap) / keys; each > 5000 {
			r.Errorf("a key and its connection take %d bytes", each)
		}
		if more := runtime.NumGoroutine() - goroutines; more > 10 {
			r.Errorf("%d more goroutines", more)
		}
	})
}

func TestPassingKeysAndServersAreBounded(t *testing.T) {
	const keys = 5000
	run(t, pool.Config{MaxConns: 10}, func(r *rig) {
		for i := range keys {
			r.fill(r.pool("a@"+strconv.Itoa(i)+":1", new(fake), pool.Options{}), 1)
		}
		info := r.info()
		if len(info.Pools) > 1100 || len(info.Servers) > 1100 || len(info.Stats) > 257 {
			r.Errorf("%d pools, %d servers, %d sets of counters", len(info.Pools), len(info.Servers), len(info.Stats))
		}
		var checkouts uint64
		for _, s := range info.Stats {
			checkouts += s.Checkouts
		}
		equal(r, "checkouts", checkouts, keys)
	})
}

// That happens to a process that was suspended.
func TestAgeIsCheckedAtACheckoutWhenTheTimerIsLate(t *testing.T) {
	run(t, pool.Config{}, func(r *rig) {
		p := r.pool("a", new(fake), pool.Options{MaxLifetime: time.Minute})
		r.fill(p, 1)
		r.reg.Lagging(-time.Minute, func() { equal(r, "the connection", r.acquire(p).Conn().id, 2) })
		equal(r, "closes", r.stats().Closes["lifetime"], 1)
	})
}

func TestAWarmKeyWhosePasswordChangesStopsKnocking(t *testing.T) {
	run(t, pool.Config{}, func(r *rig) {
		changed := time.Now().Add(time.Second)
		f := &fake{onDial: func(context.Context) error {
			if time.Now().After(changed) {
				return errDenied
			}
			return nil
		}}
		r.acquire(r.pool("a", f, pool.Options{MinIdle: 1}))
		pass(time.Hour)
		equal(r, "refused dials", r.stats().DialErrors, 1)
	})
}

func TestAChangedMaxOpenOutlastsAnIdleHour(t *testing.T) {
	run(t, pool.Config{}, func(r *rig) {
		must.OK(r, r.pool("a", new(fake), pool.Options{}).SetMaxOpen(1))
		pass(time.Hour)
		p := r.pool("a", new(fake), pool.Options{})
		r.acquire(p)
		equal(r, "a second caller waits", start(r.Context(), p).waiting(), true)
	})
}
