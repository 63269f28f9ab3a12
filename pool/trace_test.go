package pool_test

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/pconn/pconn/internal/borrow"
	"github.com/pconn/pconn/internal/driverapi"
	"github.com/pconn/pconn/internal/testing/must"
	"github.com/pconn/pconn/pool"
)

func TestATraceHearsOfCheckoutsReturnsAndDials(t *testing.T) {
	run(t, pool.Config{MaxConnsPerServer: 1}, func(rig *rig) {
		var mu sync.Mutex
		var heard []string
		hear := func(what string) func(pool.Event) {
			return func(e pool.Event) {
				mu.Lock()
				defer mu.Unlock()
				heard = append(heard, fmt.Sprint(what, " ", e.User, " ", e.Class, " ", e.Took, e.Waited, e.Dialed, e.Moved, e.Err != nil))
			}
		}
		remove := rig.reg.AddTrace(pool.Trace{
			Checkout: func(_ context.Context, e pool.Event) { hear("checkout")(e) }, Return: hear("return"), DialDone: hear("dial"),
		})
		r := family{rig, loginsTake(5 * ms), driverapi.MoveRoundTrip}
		a, b := r.member("a"), r.member("b")
		must.OK(r, query(r.Context(), a, time.Second))
		must.OK(r, query(r.class("batch", pool.Class{}), a, 0))
		r.acquire(b)
		is(r, queryWithin(r.Context(), time.Second, a, 0), pool.ErrTimeout)
		remove()
		remove()
		is(r, queryWithin(r.Context(), time.Second, a, 0), pool.ErrTimeout)
		equal(r, "events", strings.Join(heard, "\n"), `dial a default 5ms false false false false
checkout a default 5ms true true false false
return a default 1s false false false false
checkout a batch 0s false false false false
return a batch 0s false false false false
checkout b default 0s false false true false
checkout a default 1s true false false true`)
	})
}

type traceKey string

func TestOfACallersContextOnlyItsTraceReachesADial(t *testing.T) {
	run(t, pool.Config{}, func(r *rig) {
		r.reg.AddTrace(pool.Trace{DialStart: func(dial, caller context.Context) context.Context {
			return context.WithValue(dial, traceKey("span"), caller.Value(traceKey("span")))
		}})
		ctx := context.WithValue(context.WithValue(r.Context(), traceKey("span"), 7), traceKey("tenant"), 8)
		dialed := start(ctx, r.pool("a", new(fake), pool.Options{})).lease.Conn().dialCtx
		equal(r, "values", fmt.Sprint(dialed.Value(traceKey("span")), dialed.Value(traceKey("tenant"))), "7 <nil>")
	})
}

func TestAHookThatPanicsFailsNobody(t *testing.T) {
	run(t, pool.Config{}, func(r *rig) {
		boom := func(pool.Event) { panic("boom hunter2") }
		r.reg.AddTrace(pool.Trace{
			Checkout: func(_ context.Context, e pool.Event) { boom(e) }, Return: boom, DialDone: boom,
			DialStart: func(_, _ context.Context) context.Context { return nil },
		})
		r.fill(r.pool("a", new(fake), pool.Options{}), 1)
		equal(r, "idle", r.info().Pools[0].InPool, 1)
		contains(r, r.logged(), "a trace hook panicked")
	})
}

// A task may end, and take its leases back, while one of its goroutines is still in Acquire.
// It takes the race detector to fail this test.
func TestATaskMayEndWhileItsCheckoutIsTraced(t *testing.T) {
	run(t, pool.Config{}, func(r *rig) {
		r.reg.AddTrace(pool.Trace{})
		p, task := r.pool("a", new(fake), pool.Options{}), new(borrow.Ledger)
		go func() { _, _ = p.Acquire(borrow.With(r.Context(), task)) }()
		time.Sleep(ms) // Unlike synctest.Wait, this does not order the two goroutines.
		task.Close()
		r.acquire(p)
		equal(r, "dials", r.stats().Dials, 1)
	})
}

func TestAKilledLeaseIsTracedOnceAndUnderNoLock(t *testing.T) {
	run(t, pool.Config{}, func(r *rig) {
		var held []time.Duration
		r.reg.AddTrace(pool.Trace{Return: func(e pool.Event) { r.reg.Info(); held = append(held, e.Took) }})
		lease := r.acquire(r.pool("a", new(fake), pool.Options{}))
		pass(time.Second)
		must.Get(r.reg.Kill(pool.Match{User: "a"}))(r)
		lease.Release()
		equal(r, "returns", fmt.Sprint(held), "[1s]")
	})
}
