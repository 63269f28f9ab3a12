package pool_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/pconn/pconn/internal/borrow"
	"github.com/pconn/pconn/internal/testing/must"
	"github.com/pconn/pconn/pool"
)

// hangUpAfter returns a context that gives no notice of its end, as that of an HTTP request.
func hangUpAfter(ctx context.Context, d time.Duration) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(ctx)
	timer := time.AfterFunc(d, cancel)
	return ctx, func() { timer.Stop(); cancel() }
}

func TestOverloadLeavesTheCapacityInUse(t *testing.T) {
	const capacity, lasts = 200.0, 10 * time.Second // 4 connections and 20 ms queries
	limits := map[string]func(*rig) func(int) *fakePool{
		"MaxOpen": func(r *rig) func(int) *fakePool { return r.pools(1, loginsTake(ms), pool.Options{MaxOpen: 4}) },
		"budget": func(r *rig) func(int) *fakePool {
			must.OK(r, r.reg.SetMaxConnsPerServer(4))
			return r.pools(10, loginsTake(ms/10), pool.Options{})
		},
	}
	for how, patience := range map[string]func(context.Context, time.Duration) (context.Context, context.CancelFunc){
		"deadline": context.WithTimeout, "hang-up": hangUpAfter,
	} {
		for limit, pools := range limits {
			for _, times := range []float64{1.3, 2, 5} {
				t.Run(fmt.Sprint(limit, ", by ", how, ", at ", times), func(t *testing.T) {
					run(t, pool.Config{}, func(r *rig) {
						pick := pools(r)
						all := offer(times*capacity, lasts, func(i int) error {
							ctx, cancel := patience(r.Context(), 300*ms)
							defer cancel()
							return query(ctx, pick(i), 20*ms)
						})()
						atLeast(r, "part of the capacity", float64(all.Served())/capacity/lasts.Seconds(), 0.9)
						equal(r, "overloaded", r.info().Servers[0].Overloaded, true)
						pass(time.Minute)
						equal(r, "overloaded a minute later", r.info().Servers[0].Overloaded, false)
					})
				})
			}
		}
	}
}

func TestManyTenantsWithSlowLogins(t *testing.T) {
	const lasts = 5 * time.Second
	for _, rate := range []float64{300, 3000} {
		run(t, pool.Config{}, func(r *rig) {
			pick := r.pools(2000, loginsTake(40*ms), pool.Options{})
			all := offer(rate, lasts, func(i int) error { return queryWithin(r.Context(), 500*ms, pick(i), 5*ms) })()
			if rate == 300 {
				r.allServed("at 300 a second", all)
				return
			}
			atLeast(r, "served a second", float64(all.Served())/lasts.Seconds(), 1200)
			stats, timeouts := r.stats(), uint64(0)
			for _, o := range all.Failed() {
				if errors.Is(o.Err, pool.ErrTimeout) {
					timeouts++
					if o.At < lasts-time.Second && !strings.Contains(o.Err.Error(), "logins are under way") {
						r.Fatal("the error does not name the logins:", o.Err)
					}
				}
			}
			equal(r, "timeouts counted", stats.Failures["timeout"], timeouts)
		})
	}
}

func TestNestedRequestsRecoverFromAStall(t *testing.T) {
	const stallAt, stall, deadline = time.Second, 500 * ms, 2 * time.Second
	for name, tc := range map[string]struct {
		tenants int
		setUp   func(*pool.Registry) error
		scoped  bool
	}{
		"server budget":  {tenants: 20},
		"in a scope":     {tenants: 20, scoped: true},
		"MaxOpen":        {tenants: 1},
		"process budget": {tenants: 20, setUp: func(r *pool.Registry) error { return r.SetMaxConns(50) }},
		"class":          {tenants: 20, setUp: func(r *pool.Registry) error { return r.SetClass("default", pool.Class{Max: 50}) }},
		"reserve":        {tenants: 20, setUp: func(r *pool.Registry) error { return r.SetClass("health", pool.Class{Reserved: 10}) }},
		"cap":            {tenants: 20, setUp: func(r *pool.Registry) error { return r.Cap(pool.Match{Server: "db"}, 50) }},
	} {
		t.Run(name, func(t *testing.T) {
			run(t, pool.Config{}, func(r *rig) {
				if tc.setUp != nil {
					must.OK(r, tc.setUp(r.reg))
				}
				pick, began := r.pools(tc.tenants, loginsTake(ms), pool.Options{}), time.Now()
				all := offer(300, 15*time.Second, func(i int) error {
					ctx, cancel := context.WithTimeout(r.Context(), deadline)
					defer cancel()
					if tc.scoped {
						ctx = borrow.With(ctx, new(borrow.Ledger))
					}
					outer, err := pick(i).Acquire(ctx)
					if err != nil {
						return err
					}
					defer outer.Release()
					work := 5 * ms
					if since := time.Since(began); since >= stallAt && since < stallAt+stall {
						work += stallAt + stall - since
					}
					time.Sleep(work)
					return query(ctx, pick(i), ms)
				})()
				atLeast(r, "failed in the deadlock", len(all.Failed()), 1)
				r.allServed("from one deadline after the stall", all.Since(stallAt+stall+deadline))
			})
		})
	}
}

// deadlock fills a pool of three with outer connections, whose borrowers each want one more.
// The first of them gives up after a second.
func deadlock(r *rig, p *fakePool) (outers []fakeLease, inners []*call) {
	var contexts []context.Context
	for _, deadline := range []time.Duration{time.Second, time.Hour, time.Hour} {
		contexts = append(contexts, r.within(deadline))
		outers = append(outers, start(contexts[len(outers)], p).lease)
	}
	for _, ctx := range contexts {
		inners = append(inners, start(ctx, p))
	}
	return outers, inners
}

func TestTheLastSlotIsKeptForNestedCallersForAWhile(t *testing.T) {
	run(t, pool.Config{}, func(r *rig) {
		p := r.pool("a", new(fake), pool.Options{MaxOpen: 3})
		outers, inners := deadlock(r, p)
		stranger := start(r.Context(), p)
		pass(time.Second)
		is(r, inners[0].err, pool.ErrTimeout, "hold one connection are waiting for another")
		equal(r, "nested", r.info().Pools[0].Nested, true)
		outers[0].Release()
		for _, inner := range inners[1:] {
			equal(r, "served", inner.served(), true)
			inner.lease.Release()
		}
		pass(9 * time.Second)
		equal(r, "a stranger waits beside the last slot", stranger.waiting(), true)
		pass(2 * time.Second)
		equal(r, "and gets it in the end", stranger.served(), true)
	})
}

func TestAScopesNestedCallerGoesFirstAtOnce(t *testing.T) {
	run(t, pool.Config{MaxConnsPerServer: 2}, func(r *rig) {
		p, elsewhere := r.pool("a", new(fake), pool.Options{}), r.pool("a@other:1", new(fake), pool.Options{})
		parent, unrelated := borrow.With(r.Context(), new(borrow.Ledger)), borrow.With(r.Context(), new(borrow.Ledger))
		start(parent, p)
		start(unrelated, elsewhere)
		lease := r.acquire(p)
		older, underAnotherLimit := start(r.Context(), p), start(unrelated, p)
		task := start(borrow.With(parent, new(borrow.Ledger)), p)
		lease.Release()
		equal(r, "served", [3]bool{older.served(), underAnotherLimit.served(), task.served()}, [3]bool{false, false, true})
	})
}

func TestWorkersWithOneContextAreNotNested(t *testing.T) {
	for _, maxOpen := range []int{1, 2, 8} {
		run(t, pool.Config{}, func(r *rig) {
			p := r.pool("a", new(fake), pool.Options{MaxOpen: maxOpen})
			impatient := offer(10, 5*time.Second, func(int) error { return queryWithin(r.Context(), 100*ms, p, 0) })
			group, began := r.within(time.Hour), time.Now()
			var workers sync.WaitGroup
			for range 500 * maxOpen {
				workers.Go(func() { equal(r, "error", query(group, p, 10*ms), nil) })
			}
			workers.Wait()
			atMost(r, "time for 5 s of work", time.Since(began), 5050*ms)
			atLeast(r, "callers who gave up meanwhile", len(impatient().Failed()), 10)
		})
	}
}

func TestOnlyAFewLeasesOfOneContextLookNested(t *testing.T) {
	for leases, nested := range map[int]bool{2: true, 3: false} {
		run(t, pool.Config{}, func(r *rig) {
			p, group := r.pool("a", new(fake), pool.Options{MaxOpen: leases}), r.within(time.Hour)
			for range leases + 1 {
				start(group, p)
			}
			is(r, queryWithin(r.Context(), time.Second, p, 0), pool.ErrTimeout)
			equal(r, fmt.Sprint("nested, with ", leases), r.info().Pools[0].Nested, nested)
		})
	}
}

func TestACallerWhoOnlyLookedNestedLosesItsLead(t *testing.T) {
	run(t, pool.Config{}, func(r *rig) {
		p, group := r.pool("a", new(fake), pool.Options{MaxOpen: 2}), r.within(time.Hour)
		worker, other := start(group, p), r.acquire(p)
		older, sibling := start(r.Context(), p), start(group, p)
		is(r, queryWithin(r.Context(), time.Second, p, 0), pool.ErrTimeout)
		equal(r, "nested", r.info().Pools[0].Nested, true)
		worker.lease.Release()
		other.Release()
		equal(r, "served", [2]bool{older.served(), sibling.served()}, [2]bool{true, false})
	})
}

func TestSlowTenantsLeaveRoomForAQuietOne(t *testing.T) {
	// Queries of exactly equal length end in waves, and nothing comes back in between.
	for spread, part := range map[time.Duration]float64{0: 0.5, 50 * ms: 1} {
		run(t, pool.Config{}, func(r *rig) {
			f := loginsTake(2 * ms)
			pick, quiet := r.pools(8, f, pool.Options{}), r.pool("quiet", f, pool.Options{})
			slow := offer(2500, 6*time.Second, func(i int) error {
				return queryWithin(r.Context(), time.Second, pick(i), 200*ms+spread*time.Duration(i%11-5)/5)
			})
			pass(time.Second)
			all := offer(20, 4*time.Second, func(int) error { return queryWithin(r.Context(), time.Second, quiet, 0) })()
			r.allServed("the quiet tenant", all)
			atMost(r, fmt.Sprint("the wait of ", part, " of its callers"), all.Took(part), 100*ms)
			atMost(r, "the longest", all.Took(1), 200*ms)
			atLeast(r, "the others' part of the capacity", float64(slow().Served())/500/6, 0.9)
		})
	}
}

func TestBusyKeysGetEqualPortions(t *testing.T) {
	run(t, pool.Config{MaxConnsPerServer: 30}, func(r *rig) {
		f := loginsTake(ms)
		tenants(r, []*fakePool{r.pool("first", f, pool.Options{})}, 200, 4*time.Second)
		pass(time.Second)
		wait := tenants(r, []*fakePool{r.pool("second", f, pool.Options{}), r.pool("third", f, pool.Options{})}, 40, 3*time.Second)
		pass(2 * time.Second)
		dials := r.stats().Dials
		for _, p := range r.info().Pools {
			equal(r, "sockets of "+p.User, p.Sockets, 10)
		}
		pass(500 * ms)
		equal(r, "dials once they are level", r.stats().Dials, dials)
		wait()
		pass(time.Second)
	})
}

func TestAKeyThatHoldsMoreIsNotStarved(t *testing.T) {
	run(t, pool.Config{MaxConnsPerServer: 4}, func(r *rig) {
		f := loginsTake(ms)
		holder, pick := r.pool("holder", f, pool.Options{}), r.pools(500, f, pool.Options{})
		r.acquire(holder)
		// Twenty callers take turns, so one whose key holds nothing is always waiting.
		var crowd sync.WaitGroup
		for caller := range 20 {
			crowd.Go(func() {
				for i := range 50 {
					equal(r, "error", query(r.Context(), pick(50*caller+i), 20*ms), nil)
				}
			})
		}
		pass(time.Second)
		began := time.Now()
		r.acquire(holder)
		atMost(r, "its wait", time.Since(began), 1100*ms)
		crowd.Wait()
	})
}

func TestLongLeasesAreNotStartedTooLate(t *testing.T) {
	run(t, pool.Config{}, func(r *rig) {
		const capacity = 4 / 0.15
		p := r.pool("a", loginsTake(ms), pool.Options{MaxOpen: 4})
		all := offer(3*capacity, 30*time.Second, func(int) error { return queryWithin(r.Context(), 300*ms, p, 150*ms) })()
		atLeast(r, "part of the capacity", float64(all.Served())/capacity/30, 0.9)
	})
}

func TestAPatientCallerIsServedUnderOverload(t *testing.T) {
	run(t, pool.Config{}, func(r *rig) {
		p := r.pool("a", loginsTake(ms), pool.Options{MaxOpen: 4})
		crowd := offer(1000, 8*time.Second, func(int) error {
			ctx, cancel := hangUpAfter(r.Context(), 300*ms)
			defer cancel()
			return query(ctx, p, 20*ms)
		})
		for name, ctx := range map[string]context.Context{"with no end": context.Background(), "that could hang up": r.Context(), "with a far deadline": r.within(time.Hour)} {
			pass(time.Second)
			began := time.Now()
			must.OK(r, query(ctx, p, 0))
			atMost(r, "the wait of a caller "+name, time.Since(began), 700*ms)
		}
		crowd()
	})
}

func TestAFewImpatientCallersLeaveTheOrderAlone(t *testing.T) {
	run(t, pool.Config{}, func(r *rig) {
		p := r.pool("a", new(fake), pool.Options{MaxOpen: 4})
		impatient := offer(10, 10*time.Second, func(int) error { return queryWithin(r.Context(), 50*ms, p, 20*ms) })
		// Each of these waits 480 ms in turn, which is in the last third of its time.
		var callers sync.WaitGroup
		var failed atomic.Int64
		for range 100 {
			callers.Go(func() {
				for range 20 {
					if queryWithin(r.Context(), 600*ms, p, 20*ms) != nil {
						failed.Add(1)
					}
				}
			})
		}
		callers.Wait()
		atLeast(r, "callers who gave up", len(impatient().Failed()), 50)
		equal(r, "patient callers who failed", failed.Load(), 0)
	})
}

func TestBusyTenantsMostlyKeepTheirConnections(t *testing.T) {
	run(t, pool.Config{}, func(r *rig) {
		pick := r.pools(200, loginsTake(2*ms), pool.Options{})
		var callers sync.WaitGroup
		for caller := range 1000 {
			callers.Go(func() {
				for i := range 30 {
					equal(r, "error", query(r.Context(), pick(30*caller+i), ms), nil)
				}
			})
		}
		callers.Wait()
		atMost(r, "dials a request", float64(r.stats().Dials)/30_000, 0.25)
	})
}

// sluggish is a server whose every round trip takes as long as the test says.
type sluggish struct {
	fake
	roundTrip atomic.Int64
}

func (s *sluggish) Dial(ctx context.Context) (*fakeConn, error) {
	if err := sleep(ctx, 3*time.Duration(s.roundTrip.Load())); err != nil {
		return nil, err
	}
	return s.fake.Dial(ctx)
}

func (s *sluggish) Ping(ctx context.Context, _ *fakeConn) error {
	return sleep(ctx, time.Duration(s.roundTrip.Load()))
}

func TestASlowServerKeepsItsConnections(t *testing.T) {
	for name, warm := range map[string]int{"with room to dial": 24, "at MaxOpen": 32} {
		t.Run(name, func(t *testing.T) {
			run(t, pool.Config{}, func(r *rig) {
				f := new(sluggish)
				p := r.pool("a", f, pool.Options{})
				r.fill(p, warm)
				f.roundTrip.Store(int64(1200 * ms))
				all := offer(8, 10*time.Second, func(int) error { return queryWithin(r.Context(), 5*time.Second, p, 1200*ms) })()
				r.allServed("requests", all)
				atMost(r, "connections lost", r.stats().Closes["ping_failed"]+r.stats().Closes["suspect"], 3)
				equal(r, "slowness", r.info().Servers[0].Slow, 1200*ms)
				is(r, queryWithin(r.Context(), time.Second, p, 0), context.DeadlineExceeded, "the server is slow")
			})
		})
	}
}

func TestABurstAtASlowServerAndAFullBudget(t *testing.T) {
	run(t, pool.Config{}, func(r *rig) {
		f := new(sluggish)
		var pools []*fakePool
		for i := range 100 {
			pools = append(pools, r.pool(fmt.Sprint(i), f, pool.Options{}))
			r.fill(pools[i], 1)
		}
		f.roundTrip.Store(int64(1200 * ms))
		all := offer(10_000, 10*ms, func(i int) error { return queryWithin(r.Context(), 5*time.Second, pools[i%100], 1200*ms) })()
		atLeast(r, "part served", float64(all.Served())/float64(len(all)), 0.9)
	})
}

func TestSilentConnectionsAtAFullBudgetAreReplacedPromptly(t *testing.T) {
	run(t, pool.Config{}, func(r *rig) {
		f := loginsTake(2 * ms)
		var callers sync.WaitGroup
		var pools []*fakePool
		for i := range 100 {
			pools = append(pools, r.pool(fmt.Sprint(i), f, pool.Options{}))
			r.fill(pools[i], 1)[0].silent.Store(true)
		}
		began := time.Now()
		for _, p := range pools {
			callers.Go(func() { r.acquire(p) })
		}
		callers.Wait()
		atMost(r, "time until all were served", time.Since(began), 1200*ms)
	})
}

func TestOneTenantsWaitersShutOutNoOther(t *testing.T) {
	run(t, pool.Config{MaxWaiters: 10}, func(r *rig) {
		flood := r.pool("flood", new(fake), pool.Options{MaxOpen: 1})
		r.acquire(flood)
		var waiters []*call
		for range 10 {
			waiters = append(waiters, start(r.Context(), flood))
		}
		equal(r, "its own next caller", start(r.Context(), flood).err, pool.ErrTooManyWaiters)

		other := r.pool("other", loginsTake(ms), pool.Options{MaxOpen: 1})
		lease := r.acquire(other)
		equal(r, "a dial costs nobody a place", waiters[9].waiting(), true)
		next := start(r.Context(), other)
		equal(r, "waiting", [3]bool{waiters[8].waiting(), waiters[9].waiting(), next.waiting()}, [3]bool{true, false, true})
		is(r, waiters[9].err, pool.ErrTooManyWaiters, "fake flood@db:1")
		is(r, waiters[9].err, pool.ErrTimeout)
		lease.Release()
		equal(r, "served", next.served(), true)
		equal(r, "counted", r.stats().Failures["too_many_waiters"], 2)
	})
}

func TestAHeavyWaiterThatCannotFitLetsOthersPass(t *testing.T) {
	eachBudget(t, 10, func(r *rig, a, b string) {
		light := r.pool(a, new(fake), pool.Options{})
		held := r.hold(light, 3)
		pass(time.Minute)
		heavy := start(r.Context(), r.pool(b, &fake{weight: 8}, pool.Options{}))
		all := offer(100, 5*time.Second, func(int) error { return query(r.Context(), light, 5*ms) })()
		equal(r, "the others' longest request", all.Took(1), 5*ms)
		atMost(r, "dials", r.stats().Dials, 10)
		held[0].Release()
		pass(100 * ms)
		equal(r, "served once it can fit", heavy.served(), true)
	})
}

func TestAHeavyWaiterStandsAsideOnceALeaseProvesLong(t *testing.T) {
	run(t, pool.Config{MaxConnsPerServer: 5}, func(r *rig) {
		heavy := r.pool("heavy", &fake{weight: 3}, pool.Options{})
		r.acquire(heavy)
		light := r.pool("light", &fake{weight: 2}, pool.Options{})
		start(r.Context(), r.pool("also heavy", &fake{weight: 3}, pool.Options{}))
		began := time.Now()
		r.acquire(light)
		equal(r, "time taken", time.Since(began), 100*ms)
	})
}

// A server that is bound by its processors takes longer over each login, the more there are.
func TestSlowLoginsLeaveTimeForQueries(t *testing.T) {
	run(t, pool.Config{MaxConnsPerServer: 40}, func(r *rig) {
		var logins atomic.Int64
		f := &fake{onDial: func(ctx context.Context) error {
			defer logins.Add(-1)
			return sleep(ctx, 5*ms*time.Duration(logins.Add(1)))
		}}
		pick := r.pools(50, f, pool.Options{})
		r.allServed("requests", offer(2000, 3*time.Second, func(i int) error { return queryWithin(r.Context(), time.Second, pick(i), 2*ms) })())
	})
}

func TestLatePingsAreGivenUpOneAtATime(t *testing.T) {
	run(t, pool.Config{MaxConnsPerServer: 20}, func(r *rig) {
		f := new(sluggish)
		f.onClose = func(*fakeConn) { time.Sleep(50 * ms) }
		var pools []*fakePool
		for i := range 20 {
			pools = append(pools, r.pool(fmt.Sprint(i), f, pool.Options{}))
			r.fill(pools[i], 1)
		}
		f.roundTrip.Store(int64(1200 * ms))
		var callers sync.WaitGroup
		for _, p := range pools {
			callers.Go(func() { equal(r, "error", query(r.Context(), p, 0), nil) })
		}
		callers.Wait()
		equal(r, "connections lost", r.stats().Closes["ping_failed"], 1)
		pass(5 * time.Second)
	})
}
