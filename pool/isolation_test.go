package pool_test

import (
	"context"
	"errors"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/pconn/pconn/pool"
)

func TestAStaleClockLosesNoWakeUp(t *testing.T) {
	for name, cause := range map[string]error{"server": errRefused, "key": errDenied} {
		t.Run(name, func(t *testing.T) {
			run(t, pool.Config{}, func(r *rig) {
				f := new(fake)
				p := r.pool("a", f, pool.Options{})
				r.acquire(p) // A long lease, so callers wait through a back-off.
				f.onDial = func(context.Context) error { return cause }
				_, _ = p.Acquire(r.within(time.Millisecond))
				f.onDial = nil
				pass(r.info().Pools[0].Backoff) // The timer fires and finds no waiter.
				var c *call
				r.reg.Lagging(time.Microsecond, func() { c = start(r.Context(), p) })
				pass(20 * time.Second)
				if !c.served() {
					r.Errorf("still waiting after 20 s on a healthy server, with %d dials in all", f.dials.Load())
				}
			})
		})
	}
}

func TestStuckKeysCannotKeepAllDialTurns(t *testing.T) {
	run(t, pool.Config{}, func(r *rig) {
		stuck := &fake{onDial: func(ctx context.Context) error { <-ctx.Done(); return errDenied }}
		for i := range 8 {
			start(r.Context(), r.pool(strconv.Itoa(i%2), stuck, pool.Options{}))
		}
		began := time.Now()
		r.acquire(r.pool("healthy", new(fake), pool.Options{}))
		if d := time.Since(began); d > time.Second {
			r.Errorf("the healthy key waited %v", d)
		}
	})
}

func TestAStuckKeyCannotKeepTheServersProbe(t *testing.T) {
	run(t, pool.Config{}, func(r *rig) {
		healthy := r.pool("healthy", &fake{onDial: failingFor(5*time.Millisecond, errRefused)}, pool.Options{})
		start(r.Context(), healthy)
		start(r.Context(), healthy) // It takes two failures to back a server off.
		pass(20 * time.Second)
		start(r.Context(), r.pool("stuck", &fake{onDial: func(ctx context.Context) error { <-ctx.Done(); return errDenied }}, pool.Options{}))
		began := time.Now()
		r.acquire(healthy)
		if d := time.Since(began); d > time.Second+time.Millisecond {
			r.Errorf("the healthy key waited %v", d)
		}
	})
}

func TestADialFromBeforeResetFailsNobody(t *testing.T) {
	for name, cause := range map[string]error{"old password": errDenied, "old primary": context.DeadlineExceeded} {
		t.Run(name, func(t *testing.T) {
			run(t, pool.Config{}, func(r *rig) {
				var first atomic.Bool
				p := r.pool("a", &fake{onDial: func(ctx context.Context) error {
					if first.Swap(true) {
						return nil
					}
					if cause == errDenied {
						time.Sleep(50 * time.Millisecond)
					} else {
						<-ctx.Done()
					}
					return cause
				}}, pool.Options{})
				_, _ = p.Acquire(r.within(10 * time.Millisecond))
				p.Reset()
				began := time.Now()
				if _, err := p.Acquire(r.Context()); err != nil || time.Since(began) > time.Second {
					r.Errorf("after %v: %v", time.Since(began), err)
				}
			})
		})
	}
}

// tenants runs callers on the pools for d, and counts failures.
func tenants(r *rig, pools []*fakePool, callers int, d time.Duration) (wait func() (ok, failed int64)) {
	var wg sync.WaitGroup
	var good, bad atomic.Int64
	until := time.Now().Add(d)
	for i := range callers {
		wg.Go(func() {
			for time.Now().Before(until) {
				lease, err := pools[i%len(pools)].Acquire(r.Context())
				if err != nil {
					bad.Add(1)
					time.Sleep(100 * time.Millisecond)
					continue
				}
				good.Add(1)
				time.Sleep(20 * time.Millisecond)
				lease.Release()
			}
		})
	}
	return func() (int64, int64) { wg.Wait(); return good.Load(), bad.Load() }
}

func TestOneLostDialFailsNoOtherKey(t *testing.T) {
	run(t, pool.Config{MaxConnsPerServer: 10}, func(r *rig) {
		var dials atomic.Int64
		f := &fake{onDial: func(ctx context.Context) error {
			switch dials.Add(1) {
			case 1:
				<-ctx.Done()
				return ctx.Err()
			case 500:
				return errRefused
			}
			time.Sleep(time.Millisecond)
			return nil
		}}
		var pools []*fakePool
		for i := range 100 {
			pools = append(pools, r.pool(strconv.Itoa(i), f, pool.Options{}))
		}
		if _, failed := tenants(r, pools, 100, 11*time.Second)(); failed > 2 {
			r.Errorf("%d callers failed; %d of %d dials failed", failed, r.stats().DialErrors, r.stats().Dials)
		}
	})
}

func TestAFullAccountServesItsQuietKey(t *testing.T) {
	run(t, pool.Config{}, func(r *rig) {
		f := capped(5, errAccount)
		wait := tenants(r, []*fakePool{r.pool("a", f, pool.Options{})}, 10, 32*time.Second)
		pass(time.Second)
		lease, err := r.pool("a", f, pool.Options{PersistID: "quiet"}).Acquire(r.Context())
		lease.Release()
		if ok, _ := wait(); err != nil {
			r.Errorf("the busy key was served %d times; the quiet one: %v", ok, err)
		}
	})
}

// The user of a credentials callback is not in the key.
func TestKeysWithNoUserAreNotOneAccount(t *testing.T) {
	run(t, pool.Config{}, func(r *rig) {
		other := new(fake)
		r.fill(r.pool("", other, pool.Options{PersistID: "tenant b"}), 10)
		began := time.Now()
		_, err := r.pool("", capped(0, errAccount), pool.Options{PersistID: "tenant a"}).Acquire(r.Context())
		if other.open.Load() != 10 {
			r.Errorf("the other account has %d of 10 connections left; after %v: %v", other.open.Load(), time.Since(began), err)
		}
	})
}

func TestEvictionsOverlap(t *testing.T) {
	run(t, pool.Config{}, func(r *rig) {
		f := &fake{onClose: func(*fakeConn) { time.Sleep(30 * time.Millisecond) }}
		r.fill(r.pool("old", f, pool.Options{MaxOpen: 100}), 100)
		began := time.Now()
		var wg sync.WaitGroup
		for i := range 100 {
			p := r.pool(strconv.Itoa(i), f, pool.Options{})
			wg.Go(func() { r.acquire(p) })
		}
		wg.Wait()
		if d := time.Since(began); d > time.Second {
			r.Errorf("100 callers beside 100 idle connections took %v", d)
		}
	})
}

func TestSlowClosesEvictNoMoreThanNeeded(t *testing.T) {
	run(t, pool.Config{}, func(r *rig) {
		f := &fake{onClose: func(*fakeConn) { time.Sleep(300 * time.Millisecond) }}
		r.fill(r.pool("a", f, pool.Options{MaxOpen: 100}), 100)
		r.must(r.reg.SetServerLimit("db:1", 50))
		pass(5 * time.Second)
		equal(r, "connections left under a limit of 50", f.open.Load(), 50)
	})
}

func TestPoolsThatCannotWarmUpAreForgotten(t *testing.T) {
	run(t, pool.Config{MaxConnsPerServer: 10}, func(r *rig) {
		for i := range 50 {
			r.acquire(r.pool(strconv.Itoa(i), new(fake), pool.Options{MinIdle: 1})).Release()
		}
		gone := new(fake)
		r.acquire(r.pool("a@gone:1", gone, pool.Options{MinIdle: 1})).Release()
		pass(time.Second)
		gone.onDial = func(context.Context) error { return errRefused }
		pass(2 * time.Hour)
		if n := len(r.info().Pools); n > 11 || gone.dials.Load() > 700 {
			r.Errorf("after two unused hours: %d pools on 10 sockets, and %d dials to a retired server", n, gone.dials.Load())
		}
	})
}

func TestAWaiterHeavierThanTheShareBlocksNobody(t *testing.T) {
	run(t, pool.Config{}, func(r *rig) {
		sh, err := r.reg.NewShare("db:1")
		r.must(err)
		sh.Set(2)
		start(r.Context(), r.pool("heavy", &fake{weight: 3}, pool.Options{}))
		if _, err := r.pool("light", new(fake), pool.Options{}).Acquire(r.within(5 * time.Second)); err != nil {
			r.Errorf("%d sockets open: %v", r.info().Sockets, err)
		}
	})
}

func TestResetForgetsAGrownWeight(t *testing.T) {
	run(t, pool.Config{MaxConnsPerServer: 10}, func(r *rig) {
		p := r.pool("a", new(fake), pool.Options{MinIdle: 1})
		lease := r.acquire(p)
		_ = pool.Grow(lease.Conn().dialCtx, 11) // For a moment, as when members are replaced.
		lease.Release()
		p.Reset()
		pass(time.Hour)
		if _, err := p.Acquire(r.Context()); errors.Is(err, pool.ErrTooHeavy) {
			r.Error("an hour and a Reset later:", err)
		}
	})
}
