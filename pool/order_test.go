package pool_test

import (
	"context"
	"testing"
	"time"

	"github.com/pconn/pconn/internal/borrow"
	"github.com/pconn/pconn/pool"
)

// Each of these has two keys wait for one connection, and sets one rule of the order against the
// one below it.

func (r *rig) goesFirst(lease fakeLease, winner, loser *call) {
	r.Helper()
	lease.Release()
	equal(r, "served", [2]bool{winner.served(), loser.served()}, [2]bool{true, false})
}

func (r *rig) plainPool(name string) *fakePool { return r.pool(name, new(fake), pool.Options{}) }

func TestANestedCallerGoesBeforeAHigherPriority(t *testing.T) {
	run(t, pool.Config{MaxConnsPerServer: 2}, func(r *rig) {
		task, p := borrow.With(r.Context(), new(borrow.Ledger)), r.plainPool("a")
		start(task, p)
		lease := r.acquire(r.plainPool("c"))
		urgent := start(r.class("urgent", pool.Class{Priority: 1}), r.plainPool("b"))
		r.goesFirst(lease, start(task, p), urgent)
	})
}

func TestAClassBelowItsReserveGoesBeforeAHigherPriority(t *testing.T) {
	run(t, pool.Config{MaxConns: 1}, func(r *rig) {
		health, urgent := r.class("health", pool.Class{Reserved: 1}), r.class("urgent", pool.Class{Priority: 1})
		lease := r.acquire(r.plainPool("a@other:1"))
		loser := start(urgent, r.plainPool("b"))
		r.goesFirst(lease, start(health, r.plainPool("c")), loser)
	})
}

func TestUnderOverloadACallerWithTimeLeftGoesBeforeAnOlderOne(t *testing.T) {
	run(t, pool.Config{MaxConnsPerServer: 1}, func(r *rig) {
		lease := r.acquire(r.plainPool("a"))
		for range 4 {
			is(r, queryWithin(r.Context(), 300*ms, r.plainPool("b"), 0), context.DeadlineExceeded)
		}
		late := start(r.within(300*ms), r.plainPool("b"))
		pass(250 * ms)
		r.goesFirst(lease, start(r.within(300*ms), r.plainPool("c")), late)
	})
}

func TestACallerWhosePingFailedGoesBeforeAKeyThatHoldsLess(t *testing.T) {
	run(t, pool.Config{MaxConnsPerServer: 2}, func(r *rig) {
		p := r.pool("a", &fake{onPing: func(*fakeConn) { time.Sleep(ms) }}, pool.Options{})
		r.acquire(p)
		r.fill(p, 1)[0].dead.Store(true)
		retrying, other := start(r.Context(), p), start(r.Context(), r.plainPool("b"))
		pass(ms)
		equal(r, "served", [2]bool{retrying.served(), other.served()}, [2]bool{true, false})
	})
}

func TestBetweenKeysThatHoldEquallyMuchAConnectionStays(t *testing.T) {
	run(t, pool.Config{MaxConnsPerServer: 3}, func(r *rig) {
		a, b := r.plainPool("a"), r.plainPool("b")
		leases := r.hold(a, 2)
		r.acquire(b)
		older := start(r.Context(), b)
		r.goesFirst(leases[0], start(r.Context(), a), older)
	})
}
