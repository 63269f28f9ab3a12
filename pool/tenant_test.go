package pool_test

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"testing"
	"time"

	"github.com/pconn/pconn/internal/borrow"
	"github.com/pconn/pconn/internal/driverapi"
	"github.com/pconn/pconn/internal/testing/must"
	"github.com/pconn/pconn/pool"
)

func (r *rig) tenants(prefix string, n int, source *fakePool) (pools []*fakePool) {
	for i := range n {
		pools = append(pools, source.ForTenant(driverapi.Tenant{Name: fmt.Sprint(prefix, i)}))
	}
	return pools
}

func TestTenantsOfOneSourcePassConnectionsAtNoCost(t *testing.T) {
	eachCost(t, 10, func(r family) {
		source, connector := r.tenant("app", pool.Options{PingAfter: time.Hour, MinIdle: 2})
		for _, p := range r.tenants("t", 100, source) {
			r.fill(p, 1)
		}
		equal(r, "dials, pings and adoptions", [3]int64{r.fake.dials.Load(), r.fake.pings.Load(), connector.adopts.Load()}, [3]int64{1, 0, 0})
		source.Reset()
		equal(r, "sockets after the source's Reset", r.info().Sockets, 0)

		for i := range 2 {
			r.fill(source.ForTenant(driverapi.Tenant{Name: fmt.Sprint("own", i), KeepsSessions: true}), 1)[0].pinned.Store(true)
		}
		equal(r, "a session of its own passed for free", r.fake.dials.Load() == 2 && connector.adopts.Load() == 0, false)
	})
}

func TestHeadroomKeepsSlowTenantsFromShuttingOthersOut(t *testing.T) {
	for _, tc := range []struct {
		budget, slowTenants int
		served              float64
	}{{3, 1, 1}, {3, 10, 0.85}, {20, 1, 1}, {20, 10, 1}, {100, 10, 1}} {
		served := func(headroom int) (part float64) {
			run(t, pool.Config{MaxConnsPerServer: tc.budget, Headroom: headroom}, func(r *rig) {
				source := r.pool("app", loginsTake(ms), pool.Options{})
				slow, others := r.tenants("slow", tc.slowTenants, source), r.tenants("other", 50, source)
				lasts := 10*time.Minute/time.Duration(tc.budget) + 20*time.Second
				slowQueries := offer(float64(tc.budget)/2, lasts, func(i int) error { return query(r.Context(), slow[i%len(slow)], 6*time.Second) })
				part = partServed(offer(5, lasts, func(i int) error { return queryWithin(r.Context(), time.Second, others[i%50], 5*ms) })())
				atLeast(r, "slow queries served", slowQueries().Served(), (tc.budget*9/10)*int(lasts/(6*time.Second)))
			})
			return part
		}
		with, without := served(0), served(pool.NoHeadroom)
		t.Logf("budget %d, %d slow tenants: %.3f served, and %.3f without headroom", tc.budget, tc.slowTenants, with, without)
		if with < tc.served || without >= with {
			t.Errorf("want %.2f, and less without headroom", tc.served)
		}
	}
}

func TestHeadroomCanBeSizedAndSparesKeysWithNoName(t *testing.T) {
	for _, tc := range []struct{ budget, headroom, usable int }{{40, 0, 38}, {10, 0, 9}, {2, 0, 2}, {40, 5, 35}, {10, 50, 2}, {10, pool.NoHeadroom, 10}} {
		run(t, pool.Config{MaxConnsPerServer: tc.budget, Headroom: tc.headroom}, func(r *rig) {
			source := r.pool("app", new(fake), pool.Options{MaxOpen: 100})
			named := r.tenants("t", 1, source)[0]
			r.hold(named, tc.usable)
			err := queryWithin(r.Context(), 2*time.Second, named, 0)
			if is(r, err, pool.ErrTimeout, `tenant "t0"`, "Registry.Kill"); tc.usable < tc.budget {
				is(r, err, nil, fmt.Sprint("the headroom of ", tc.budget-tc.usable))
			}
			r.hold(source, tc.budget-tc.usable)
		})
	}
	_, err := pool.NewRegistry(pool.Config{Headroom: -2})
	is(t, err, nil, "Headroom is -2")
}

func TestHeadroomIsBesideTheReserves(t *testing.T) {
	run(t, pool.Config{MaxConnsPerServer: 10}, func(r *rig) {
		health := r.class("health", pool.Class{Reserved: 1})
		pools := r.tenants("t", 2, r.pool("app", new(fake), pool.Options{}))
		for range 10 {
			start(r.Context(), pools[0])
		}
		equal(r, "served", [2]bool{start(r.Context(), pools[1]).served(), start(health, pools[0]).served()}, [2]bool{true, true})
	})
}

func TestASlowTenantIsServedAmongQuickOnesThatFillTheBudget(t *testing.T) {
	run(t, pool.Config{MaxConnsPerServer: 20}, func(r *rig) {
		source := r.pool("app", new(fake), pool.Options{})
		slow, quick := r.tenants("slow", 1, source)[0], r.tenants("quick", 300, source)
		must.OK(r, query(r.Context(), slow, 2*time.Second))
		crowd := offer(800, 8*time.Second, func(i int) error { return queryWithin(r.Context(), 300*ms, quick[i%300], 50*ms) })
		pass(2 * time.Second)
		began := time.Now()
		r.acquire(slow)
		atMost(r, "its wait", time.Since(began), 1100*ms)
		crowd()
	})
}

func TestNestedRequestsOfNamedTenantsRecoverFromAStall(t *testing.T) {
	for _, tenants := range []int{1, 500} {
		for _, budget := range []int{3, 20} {
			run(t, pool.Config{MaxConnsPerServer: budget}, func(r *rig) {
				pools, began := r.tenants("t", tenants, r.pool("app", new(fake), pool.Options{})), time.Now()
				all := offer(float64(5*budget), 12*time.Second, func(i int) error {
					ctx, cancel := context.WithTimeout(r.Context(), 2*time.Second)
					defer cancel()
					outer, err := pools[i%tenants].Acquire(ctx)
					defer outer.Release()
					time.Sleep(max(2*ms, 500*ms-time.Since(began)))
					return errors.Join(err, query(ctx, pools[i%tenants], ms))
				})()
				r.allServed(fmt.Sprint(tenants, " tenants on ", budget), all.Since(3*time.Second))
			})
		}
	}
}

// holding is a call of Hold on a goroutine of its own.
type holding struct {
	call
	release func()
}

func (r *rig) startHold(ctx context.Context, tenant string) *holding {
	h := new(holding)
	go func() {
		h.release, h.err = r.reg.Hold(ctx, pool.Match{Tenant: tenant})
		h.ended.Store(true)
	}()
	pass(0)
	return h
}

func TestAHoldDrainsItsTenantAndFailsNoCaller(t *testing.T) {
	run(t, pool.Config{MaxConnsPerServer: 4}, func(r *rig) {
		closeSlowly := sync.OnceFunc(func() { time.Sleep(time.Second) })
		slowToCloseOnce := &fake{onClose: func(*fakeConn) { closeSlowly() }}
		pools := r.tenants("t", 2, r.pool("app", slowToCloseOnce, pool.Options{}))
		lease := r.acquire(pools[0])
		h := r.startHold(r.Context(), "t0")
		waiter := start(r.Context(), pools[0])
		late := start(r.Context(), r.tenants("t", 1, r.pool("app@other:1", new(fake), pool.Options{}))[0])
		r.hold(pools[1], 2)
		killDone := slotOf(lease).Overdraw()
		lease.Discard()
		equal(r, "held while its connection closes", h.served(), false)
		pass(time.Second)
		equal(r, "held while its work is being killed", h.served(), false)
		killDone()
		equal(r, "held, and its callers wait", [3]bool{h.served(), waiter.waiting(), late.waiting()}, [3]bool{true, true, true})
		is(r, queryWithin(r.Context(), time.Second, pools[0], 0), pool.ErrTimeout, "on hold")
		h.release()
		h.release()
		equal(r, "served", [2]bool{waiter.served(), late.served()}, [2]bool{true, true})
	})
}

func TestAHoldLetsARequestFinishThatNests(t *testing.T) {
	for _, request := range []func(context.Context) context.Context{
		func(ctx context.Context) context.Context { return pool.WithTenant(ctx, "t0") },
		func(ctx context.Context) context.Context { return borrow.With(ctx, new(borrow.Ledger)) },
	} {
		run(t, pool.Config{}, func(r *rig) {
			source, ctx := r.pool("app", new(fake), pool.Options{}), request(r.Context())
			pools := r.tenants("t", 2, source)
			outer, elsewhere := start(ctx, pools[0]), start(ctx, pools[1])
			h := r.startHold(r.Context(), "t0")
			must.OK(r, query(ctx, pools[0], 0))
			outer.lease.Release()
			equal(r, "held", h.served(), true)
			equal(r, "a request with another lease passes a hold that has drained", start(ctx, pools[0]).served(), false)
			elsewhere.lease.Release()
		})
	}
}

func TestAHoldThatFailsHoldsNothingAndSaysWhy(t *testing.T) {
	run(t, pool.Config{}, func(r *rig) {
		p := r.tenants("t", 1, r.pool("app", new(fake), pool.Options{}))[0]
		lease := r.acquire(p)
		h := r.startHold(r.within(time.Second), "t0")
		waiter := start(r.Context(), p)
		pass(time.Second)
		is(r, h.err, context.DeadlineExceeded, `tenant "t0" has 1 leases out`, "Registry.Kill")
		equal(r, "served", waiter.served(), true)
		waiter.lease.Release()

		h = r.startHold(r.Context(), "t0")
		slotOf(lease).KillMissed()
		lease.Discard()
		pass(0)
		is(r, h.err, nil, "could not be killed")
		r.fill(p, 1)
		is(r, r.startHold(r.Context(), "t0").err, nil, "could not be killed")
		pass(10 * time.Second)
		equal(r, "held once that work has had time to end", r.startHold(r.Context(), "t0").served(), true)
	})
}

func TestHeldCallersTakeNoOtherTenantsPlace(t *testing.T) {
	run(t, pool.Config{MaxWaiters: 4}, func(r *rig) {
		pools := r.tenants("t", 2, r.pool("app", new(fake), pool.Options{MaxOpen: 1}))
		r.acquire(pools[1])
		others := []*call{start(r.Context(), pools[1]), start(r.Context(), pools[1]), start(r.Context(), pools[1])}
		r.startHold(r.Context(), "t0")
		start(r.Context(), pools[0])
		is(r, start(r.Context(), pools[0]).err, pool.ErrTooManyWaiters)
		equal(r, "the other's last caller waits", others[2].waiting(), true)
	})
}

func TestAFleetsShareLeavesRoomForTheDemandBesideTheHeadroom(t *testing.T) {
	for _, callers := range []int{1, 3, 38, 80} {
		run(t, pool.Config{}, func(r *rig) {
			share := must.Get(r.reg.NewShare("db:1"))(r)
			share.Set(0)
			pools := r.tenants("t", 2, r.pool("app", new(fake), pool.Options{MaxOpen: 100}))
			for range callers {
				start(r.Context(), pools[0])
			}
			share.Set(share.Usage().Demand)
			equal(r, "callers left waiting", r.info().Waiting, 0)
			for range 10 {
				start(r.Context(), pools[0])
			}
			equal(r, "another tenant is served", start(r.Context(), pools[1]).served(), true)
		})
	}
}

func TestTenantsOfOneSourceLetABurstsConnectionsTimeOut(t *testing.T) {
	run(t, pool.Config{}, func(r *rig) {
		pools := r.tenants("t", 700, r.pool("app", new(fake), pool.Options{}))
		r.fill(pools[0], 10)
		for _, p := range pools[1:] {
			r.fill(p, 1)
			pass(time.Second)
		}
		equal(r, "sockets", r.info().Sockets, 1)
	})
}

func TestEmptyPoolsOfTenantsStayListedInThousandsButAreBounded(t *testing.T) {
	run(t, pool.Config{}, func(r *rig) {
		source := r.pool("app", new(fake), pool.Options{})
		visit := func(prefix string, tenants int) (listed int) {
			for _, p := range r.tenants(prefix, tenants, source) {
				r.acquire(p).Release()
			}
			return len(r.info().Pools)
		}
		if listed := visit("few", 3000); listed < 3000 {
			r.Errorf("only %d of 3,000 tenants are listed", listed)
		}
		if listed := visit("many", 6000); listed > 5000 {
			r.Errorf("%d of 9,000 tenants are listed", listed)
		}
	})
}
