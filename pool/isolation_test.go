package pool_test

import (
	"context"
	"errors"
	"fmt"
	"net"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/pconn/pconn/internal/testing/must"
	"github.com/pconn/pconn/pool"
)

func TestAStaleClockLosesNoWakeUp(t *testing.T) {
	for name, cause := range map[string]error{"server": errRefused, "key": errDenied} {
		t.Run(name, func(t *testing.T) {
			run(t, pool.Config{}, func(r *rig) {
				f := new(fake)
				p, other := r.pool("a", f, pool.Options{}), r.pool("b", f, pool.Options{})
				r.acquire(p) // A long lease, so callers wait through a back-off.
				f.onDial = func(context.Context) error { return cause }
				_, _ = other.Acquire(r.Context()) // It takes two keys to back a server off.
				_, _ = p.Acquire(r.within(time.Millisecond))
				f.onDial = nil
				equal(r, "the server is backed off", r.info().Servers[0].Backoff > 0, name == "server")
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
	for name, tc := range map[string]struct {
		stuckDials int
		longest    time.Duration
	}{"the few of a server that may be down": {8, 100 * ms}, "all 64": {64, time.Second}} {
		run(t, pool.Config{}, func(r *rig) {
			if tc.stuckDials > 8 {
				r.acquire(r.pool("first", new(fake), pool.Options{})) // It shows that the server is up.
			}
			stuck := &fake{onDial: func(ctx context.Context) error { <-ctx.Done(); return errDenied }}
			for i := range tc.stuckDials {
				start(r.Context(), r.pool(strconv.Itoa(i/4), stuck, pool.Options{}))
			}
			equal(r, "stuck dials", stuck.dials.Load(), int64(tc.stuckDials))
			began := time.Now()
			r.acquire(r.pool("healthy", new(fake), pool.Options{}))
			atMost(r, "the healthy key's wait, with turns taken: "+name, time.Since(began), tc.longest)
		})
	}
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

func TestADistantServerReplacesManyConnectionsSideBySide(t *testing.T) {
	run(t, pool.Config{}, func(r *rig) {
		const roundTrip = 10 * ms
		f := loginsTake(4 * roundTrip)
		f.onClose = func(*fakeConn) { time.Sleep(roundTrip) }
		r.fill(r.pool("old", f, pool.Options{MaxOpen: 100}), 100)
		began := time.Now()
		var callers sync.WaitGroup
		for i := range 100 {
			p := r.pool(strconv.Itoa(i), f, pool.Options{})
			callers.Go(func() { r.acquire(p) })
		}
		callers.Wait()
		atMost(r, "time until 100 new tenants are served", time.Since(began), 12*roundTrip)
	})
}

func TestSlowClosesEvictNoMoreThanNeeded(t *testing.T) {
	for _, closeTakes := range []time.Duration{300 * ms, 5 * time.Second} {
		for name, lower := range map[string]func(*rig, *fakePool) error{
			"budget":  func(r *rig, _ *fakePool) error { return r.reg.SetServerLimit("db:1", 50) },
			"MaxOpen": func(_ *rig, p *fakePool) error { return p.SetMaxOpen(50) },
		} {
			run(t, pool.Config{}, func(r *rig) {
				f := &fake{onClose: func(*fakeConn) { time.Sleep(closeTakes) }}
				p := r.pool("a", f, pool.Options{MaxOpen: 100})
				r.fill(p, 100)
				must.OK(r, lower(r, p))
				pass(2 * time.Second)
				began := time.Now()
				r.fill(p, 50)
				equal(r, "the wait for those that are left", time.Since(began), 0)
				pass(time.Minute)
				equal(r, fmt.Sprint("connections left under a ", name, " of 50"), f.open.Load(), 50)
			})
		}
	}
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
		must.OK(r, err)
		sh.Set(2)
		start(r.Context(), r.pool("heavy", &fake{weight: 3}, pool.Options{}))
		if _, err := r.pool("light", new(fake), pool.Options{}).Acquire(r.within(5 * time.Second)); err != nil {
			r.Errorf("%d sockets open: %v", r.info().Sockets, err)
		}
	})
}

func TestResetForgetsAGrownWeight(t *testing.T) {
	run(t, pool.Config{MaxConnsPerServer: 10}, func(r *rig) {
		p := r.pool("a", new(fake), pool.Options{})
		lease := r.acquire(p)
		is(r, pool.Grow(lease.Conn().dialCtx, 11), nil, "no room") // For a moment, as when members are replaced.
		lease.Release()
		is(r, query(r.Context(), p, 0), pool.ErrTooHeavy)
		p.Reset()
		r.acquire(p)
	})
}

func TestResetEndsTheKeysBackoff(t *testing.T) {
	run(t, pool.Config{}, func(r *rig) {
		p := r.pool("a", &fake{onDial: failingFor(3*time.Second, errDenied)}, pool.Options{})
		offer(1000, 3*time.Second, func(int) error { return query(r.Context(), p, 0) })()
		pass(10 * ms) // The last request may have come just before the fault ended.
		p.Reset()
		equal(r, "back-off", r.info().Pools[0].Backoff, 0)
		r.acquire(p)
	})
}

func TestResetEndsDialsToTheOldPrimary(t *testing.T) {
	run(t, pool.Config{}, func(r *rig) {
		var moved atomic.Bool
		p := r.pool("a", &fake{onDial: func(ctx context.Context) error {
			if moved.Load() {
				return nil
			}
			return sleep(ctx, time.Hour)
		}}, pool.Options{MaxOpen: 2})
		waiters := []*call{start(r.Context(), p), start(r.Context(), p)}
		moved.Store(true)
		p.Reset()
		equal(r, "served at once", waiters[0].served() && waiters[1].served(), true)
		equal(r, "dial errors", r.stats().DialErrors, 0)
	})
}

func TestAMendedFaultIsNoticedAtOnce(t *testing.T) {
	run(t, pool.Config{}, func(r *rig) {
		f := &fake{onDial: func(context.Context) error { return errDenied }}
		p := r.pool("a", f, pool.Options{})
		is(r, query(r.Context(), p, 0), errDenied)
		f.onDial = nil
		r.acquire(p)
	})
}

// plain is a connector that leaves its errors to the pool's own classification.
type plain struct{ pool.Connector[*fakeConn] }

func TestOneKeysNetworkErrorStaysItsOwn(t *testing.T) {
	alert := &net.OpError{Op: "remote error", Err: errors.New("tls: bad certificate")}
	for name, tc := range map[string]struct {
		err     error
		badKeys int
	}{"TLS alerts": {alert, 5}, "one bad route": {errRefused, 1}} {
		t.Run(name, func(t *testing.T) {
			run(t, pool.Config{MaxConnsPerServer: 10}, func(r *rig) {
				bad := plain{&fake{onDial: failingFor(time.Hour, tc.err)}}
				var pools []*fakePool
				for i := range tc.badKeys {
					pools = append(pools, r.pool(fmt.Sprint("bad", i), bad, pool.Options{}))
				}
				refused := offer(500, 5*time.Second, func(i int) error { return query(r.Context(), pools[i%len(pools)], 0) })
				pick := r.pools(100, loginsTake(ms), pool.Options{})
				r.allServed("the others", offer(20, 5*time.Second, func(i int) error { return query(r.Context(), pick(i), ms) })())
				equal(r, "served of the bad ones", refused().Served(), 0)
			})
		})
	}
}

func TestStuckOrSlowLoginsDoNotHoldAHealthyServerBack(t *testing.T) {
	for _, stuckKeys := range []int{2, 10} {
		run(t, pool.Config{}, func(r *rig) {
			stuck := &fake{onDial: func(ctx context.Context) error { return errors.Join(sleep(ctx, 5*time.Second), errDenied) }}
			for i := range 10 * stuckKeys {
				start(r.Context(), r.pool(fmt.Sprint("stuck", i%stuckKeys), stuck, pool.Options{}))
			}
			pick := r.pools(2000, loginsTake(10*ms), pool.Options{})
			all := offer(500, 4*time.Second, func(i int) error { return queryWithin(r.Context(), 2*time.Second, pick(i), ms) })()
			r.allServed("the others", all)
			atMost(r, "their median", all.Took(0.5), 15*ms)
		})
	}
}

func TestLoginsInFlightAreASetting(t *testing.T) {
	run(t, pool.Config{MaxDialsPerServer: 3}, func(r *rig) {
		f := loginsTake(100 * ms)
		r.acquire(r.pool("first", f, pool.Options{}))
		var last *call
		for i := range 20 {
			last = start(r.within(150*ms), r.pool(strconv.Itoa(i), f, pool.Options{}))
		}
		equal(r, "dials", f.dials.Load(), 1+3)
		equal(r, "login time shown", r.info().Servers[0].LoginTime, 100*ms)
		pass(150 * ms)
		is(r, last.err, pool.ErrTimeout, "raise MaxDialsPerServer", "3 logins are under way", "100ms")

		for i := range 20 {
			start(r.Context(), r.pool(fmt.Sprint("more", i), f, pool.Options{}))
		}
		must.OK(r, r.reg.SetMaxDialsPerServer(pool.Unlimited))
		pass(0)
		equal(r, "dials once it is lifted", f.dials.Load(), 1+6+20)
	})
}

func TestALimitOnLoginsPerHourClosesNoWorkingConnections(t *testing.T) {
	run(t, pool.Config{}, func(r *rig) {
		f := new(fake)
		r.fill(r.pool("a", f, pool.Options{}), 10)
		f.onDial = func(context.Context) error { return errAccount }
		p := r.pool("a", f, pool.Options{PersistID: "x"})
		for _, o := range offer(10, 10*time.Second, func(int) error { return query(r.Context(), p, 0) })() {
			is(r, o.Err, errAccount)
			equal(r, "timed out", errors.Is(o.Err, pool.ErrTimeout), false)
		}
		equal(r, "open", f.open.Load(), 9)
	})
}
