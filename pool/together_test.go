package pool_test

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"github.com/pconn/pconn/internal/borrow"
	"github.com/pconn/pconn/internal/testing/must"
	"github.com/pconn/pconn/pool"
)

// These tests have two features meet.

func TestAMendedKeyIsServedBesideKeysThatAreSlowToFail(t *testing.T) {
	for failure, longestOutage := range map[time.Duration]time.Duration{300 * ms: time.Second, 2 * time.Second: 15 * time.Second} {
		run(t, pool.Config{}, func(r *rig) {
			refusing := &fake{onDial: func(ctx context.Context) error { return errors.Join(sleep(ctx, 5*time.Second), errDenied) }}
			wrong := r.pools(25, refusing, pool.Options{})
			patient := offer(25, 50*time.Second, func(i int) error { return query(r.Context(), wrong(i), 0) })
			pass(20 * time.Second)
			var failed atomic.Bool
			mended := r.pool("mended", &fake{onDial: func(ctx context.Context) error {
				if failed.Swap(true) {
					return nil
				}
				return errors.Join(sleep(ctx, failure), errDenied)
			}}, pool.Options{})
			is(r, query(r.Context(), mended, 0), errDenied)
			all := offer(5, 25*time.Second, func(int) error { return queryWithin(r.Context(), time.Second, mended, 0) })()
			r.allServed(fmt.Sprint("after a failure of ", failure), all.Since(longestOutage))
			patient()
		})
	}
}

func TestAThirdNestedCallerGetsTheLastSlot(t *testing.T) {
	run(t, pool.Config{}, func(r *rig) {
		p, task := r.pool("a", new(fake), pool.Options{MaxOpen: 3}), borrow.With(r.Context(), new(borrow.Ledger))
		other := r.acquire(p)
		first, second := start(task, p), start(task, p)
		equal(r, "the first two are served", first.served() && second.served(), true)
		other.Release()
		equal(r, "the third is served", start(task, p).served(), true)
	})
}

func TestACallerWhoIsNoLongerNestedKeepsItsPlace(t *testing.T) {
	run(t, pool.Config{}, func(r *rig) {
		p, task := r.pool("a", new(fake), pool.Options{MaxOpen: 1}), borrow.With(r.Context(), new(borrow.Ledger))
		outer, first := start(task, p), start(task, p)
		r.goesFirst(outer.lease, first, start(r.Context(), p))
	})
}

// alwaysKept is a connector whose sessions always hold something.
type alwaysKept struct{ fake }

func (*alwaysKept) Keeps(*fakeConn) bool { return true }

func TestAReserveKeepsNoOwnerFromItsSession(t *testing.T) {
	run(t, pool.Config{MaxConnsPerServer: 3}, func(r *rig) {
		r.class("health", pool.Class{Reserved: 1})
		owner := r.pool("a", new(alwaysKept), pool.Options{MaxOpen: 1})
		r.fill(owner, 1)
		r.fill(r.pool("b", new(alwaysKept), pool.Options{MaxOpen: 1}), 1)
		equal(r, "served", start(r.Context(), owner).served(), true)
	})
}

func TestAHoldKeepsNoOwnerFromItsSession(t *testing.T) {
	run(t, pool.Config{}, func(r *rig) {
		p := r.tenants("t", 1, r.pool("a", new(alwaysKept), pool.Options{MaxOpen: 1}))[0]
		lease := r.acquire(p)
		h := r.startHold(r.Context(), "t0")
		commit := start(r.Context(), p)
		lease.Release()
		equal(r, "the owner is served", commit.served(), true)
		commit.lease.Discard()
		equal(r, "held", h.served(), true)
	})
}

func TestAHoldReturnsWhenTheLastCallerWhoPassedItLeaves(t *testing.T) {
	run(t, pool.Config{}, func(r *rig) {
		p := r.tenants("t", 1, r.pool("a", new(alwaysKept), pool.Options{MaxOpen: 1}))[0]
		r.fill(p, 1)
		batch := r.class("batch", pool.Class{Max: 1})
		start(batch, r.plainPool("other"))
		h := r.startHold(r.Context(), "t0")
		ctx, cancel := context.WithCancel(batch)
		start(ctx, p)
		must.Get(r.reg.Kill(pool.Match{Tenant: "t0"}))(r)
		pass(time.Second)
		cancel()
		equal(r, "held", h.served(), true)
	})
}

func TestHeadroomAndReservesLeaveASlowTenantAConnection(t *testing.T) {
	run(t, pool.Config{MaxConnsPerServer: 9}, func(r *rig) {
		r.class("health", pool.Class{Reserved: 6})
		p := r.tenants("t", 1, r.pool("a", &fake{weight: 3}, pool.Options{}))[0]
		must.OK(r, query(r.Context(), p, 20*time.Second))
		must.OK(r, queryWithin(r.Context(), time.Second, p, 0))
	})
}

func TestAnIdleConnectionGivesUpSparesToFitAClass(t *testing.T) {
	run(t, pool.Config{}, func(r *rig) {
		batch, p := r.class("batch", pool.Class{Max: 4}), r.plainPool("a")
		lease := r.acquire(p)
		equal(r, "spares", extend(lease, 5), 5)
		lease.Release()
		must.OK(r, queryWithin(batch, time.Second, p, 0))
	})
}

func TestTwoFullClassesEachGetASpareBack(t *testing.T) {
	run(t, pool.Config{}, func(r *rig) {
		var waiters []*call
		for _, name := range []string{"x", "y"} {
			class := r.class(name, pool.Class{Max: 2})
			releases := make(chan func(), 1)
			release, _ := slotOf(start(class, r.plainPool(name)).lease).Extend(func() { time.AfterFunc(10*ms, <-releases) })
			releases <- release
			waiters = append(waiters, start(class, r.plainPool("other "+name)))
		}
		pass(20 * ms)
		equal(r, "served", [2]bool{waiters[0].served(), waiters[1].served()}, [2]bool{true, true})
	})
}

func TestATenantAtItsClassesMaxKeepsNoOtherFromAMove(t *testing.T) {
	run(t, pool.Config{}, func(r *rig) {
		f := new(fake)
		pools, batch := r.tenants("t", 3, r.pool("app", f, pool.Options{})), r.class("batch", pool.Class{Max: 1})
		start(batch, r.plainPool("other"))
		lease := r.acquire(pools[2])
		start(batch, pools[0])
		f.onDial = func(ctx context.Context) error { return sleep(ctx, 4*time.Second) }
		first := start(r.Context(), pools[1])
		for range 4 {
			start(r.Context(), pools[1])
		}
		lease.Release()
		equal(r, "served", first.served(), true)
	})
}
