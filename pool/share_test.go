package pool_test

import (
	"testing"
	"time"

	"github.com/pconn/pconn/internal/testing/must"
	"github.com/pconn/pconn/pool"
)

func TestCallersWhomACapHoldsBackAskNothingOfTheFleet(t *testing.T) {
	run(t, pool.Config{}, func(r *rig) {
		share := must.Get(r.reg.NewShare("db:1"))(r)
		share.Set(1)
		must.OK(r, r.reg.Cap(pool.Match{User: "app"}, 3))
		p := r.pool("app", new(fake), pool.Options{MaxOpen: 100})
		for range 20 {
			start(r.Context(), p)
		}
		equal(r, "the demand under a cap", share.Usage().Demand, 3)
		must.OK(r, r.reg.Cap(pool.Match{User: "app"}, 0))
		equal(r, "the demand without it", share.Usage().Demand, 20)
	})
}

func TestALoweredShareGivesUpItsHeadroomLast(t *testing.T) {
	run(t, pool.Config{}, func(r *rig) {
		share := must.Get(r.reg.NewShare("db:1"))(r)
		share.Set(7)
		pools := r.tenants("t", 2, r.pool("app", new(fake), pool.Options{MaxOpen: 100}))
		slow, quick := pools[0], pools[1]
		var long []fakeLease
		for range 6 {
			long = append(long, must.Get(slow.Acquire(r.Context()))(r))
		}
		for range 10 {
			start(r.Context(), slow)
		}
		share.Set(4)

		for i, want := range []int{7, 6, 5, 4} {
			share.Usage()
			pass(time.Millisecond) // What it has given up is closed.
			equal(r, "the sockets that the fleet must count", share.Usage().Sockets, want)
			began := time.Now()
			must.Get(quick.Acquire(r.Context()))(r).Release()
			equal(r, "another tenant's wait", time.Since(began), 0)
			equal(r, "the slow tenant's callers who wait", r.info().Waiting, 10)
			pass(time.Second)
			long[i].Release()
			pass(time.Millisecond)
		}
		long[4].Release()
		long[5].Release()
	})
}

func TestQuickTenantsCannotKeepALoweredShareUp(t *testing.T) {
	run(t, pool.Config{}, func(r *rig) {
		share := must.Get(r.reg.NewShare("db:1"))(r)
		share.Set(6)
		pools := r.tenants("t", 12, r.pool("app", new(fake), pool.Options{}))
		var earlier []fakeLease
		for _, p := range pools[:6] {
			earlier = append(earlier, must.Get(p.Acquire(r.Context()))(r))
		}
		share.Set(4)
		pass(time.Millisecond)
		for i, lease := range earlier {
			start(r.Context(), pools[6+i])
			lease.Release()
			pass(time.Millisecond)
			share.Usage()
		}
		equal(r, "the sockets", r.info().Sockets, 4)
	})
}
