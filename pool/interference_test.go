package pool_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync"
	"testing"
	"time"

	"github.com/pconn/pconn/internal/borrow"
	"github.com/pconn/pconn/internal/testing/load"
	"github.com/pconn/pconn/internal/testing/must"
	"github.com/pconn/pconn/pool"
)

func oneOf[T any](random *rand.Rand, choices ...T) T { return choices[random.IntN(len(choices))] }

// misbehaviours are what a neighbour can do within limits of its own. Each returns its connector,
// and one of its requests.
var misbehaviours = map[string]func(r *rig) (*fake, func(context.Context, *fakePool) error){
	"times out": func(*rig) (*fake, func(context.Context, *fakePool) error) {
		return loginsTake(ms), func(ctx context.Context, p *fakePool) error { return queryWithin(ctx, 100*ms, p, 80*ms) }
	},
	"hangs up": func(*rig) (*fake, func(context.Context, *fakePool) error) {
		return loginsTake(ms), func(ctx context.Context, p *fakePool) error {
			ctx, cancel := hangUpAfter(ctx, 60*ms)
			defer cancel()
			return query(ctx, p, 50*ms)
		}
	},
	"deadlocks": func(*rig) (*fake, func(context.Context, *fakePool) error) {
		return loginsTake(ms), func(ctx context.Context, p *fakePool) error {
			ctx, cancel := context.WithTimeout(ctx, 400*ms)
			defer cancel()
			outer, err := p.Acquire(ctx)
			defer outer.Release()
			return errors.Join(err, sleep(ctx, 100*ms), query(ctx, p, ms))
		}
	},
	"is refused": func(*rig) (*fake, func(context.Context, *fakePool) error) {
		f := &fake{onDial: func(ctx context.Context) error { return errors.Join(sleep(ctx, 700*ms), errDenied) }}
		return f, func(ctx context.Context, p *fakePool) error { return queryWithin(ctx, 300*ms, p, 0) }
	},
	"is slow to close": func(*rig) (*fake, func(context.Context, *fakePool) error) {
		f := &fake{onClose: func(*fakeConn) { time.Sleep(2 * time.Second) }}
		return f, func(ctx context.Context, p *fakePool) error { return queryWithin(ctx, 100*ms, p, time.Second) }
	},
	"is capped": func(r *rig) (*fake, func(context.Context, *fakePool) error) {
		must.OK(r, r.reg.Cap(pool.Match{User: "neighbour"}, 1))
		return loginsTake(ms), func(ctx context.Context, p *fakePool) error { return queryWithin(ctx, 200*ms, p, 50*ms) }
	},
}

// TestNoInterference runs a random load on one key twice, alone and beside a neighbour who
// misbehaves. No limit that they have in common is ever full, so each caller must fare alike.
func TestNoInterference(t *testing.T) {
	for name, misbehaviour := range misbehaviours {
		t.Run(name, func(t *testing.T) {
			for seed := range uint64(12) {
				alone, beside := loadBeside(t, seed, nil), loadBeside(t, seed, misbehaviour)
				for i, a := range alone {
					if b := beside[i]; (a.Err == nil) != (b.Err == nil) || a.Took != b.Took {
						t.Fatalf("seed %d: caller %d ended after %v with %v, but beside the neighbour after %v with %v", seed, i, a.Took, a.Err, b.Took, b.Err)
					}
				}
			}
		})
	}
}

func loadBeside(t *testing.T, seed uint64, misbehaviour func(*rig) (*fake, func(context.Context, *fakePool) error)) (all load.Outcomes) {
	const lasts = 3 * time.Second
	random := rand.New(rand.NewPCG(seed, 2))
	maxOpen, lease := 1+random.IntN(4), oneOf(random, 11*ms, 23*ms, 67*ms)
	capacity := float64(maxOpen) / lease.Seconds()
	plan := load.Plan{PerSecond: capacity * oneOf(random, 0.7, 1, 1.2, 2), For: lasts, Seed: seed + 1}
	patience := oneOf(random, context.WithTimeout, hangUpAfter)
	allowed := oneOf(random, 301*ms, 1003*ms)
	neighbours := load.Plan{PerSecond: oneOf(random, 50.0, 300), For: lasts, Seed: seed + 100}
	neighbourOptions := pool.Options{MaxOpen: 1 + random.IntN(4)}

	run(t, pool.Config{}, func(r *rig) {
		own := r.pool("own", loginsTake(ms), pool.Options{MaxOpen: maxOpen})
		if misbehaviour != nil {
			connector, request := misbehaviour(r)
			p := r.pool("neighbour", connector, neighbourOptions)
			defer neighbours.Start(r.Context(), func(ctx context.Context, _ int) error { return request(ctx, p) })()
		}
		all = plan.Run(r.Context(), func(ctx context.Context, _ int) error {
			ctx, cancel := patience(ctx, allowed)
			defer cancel()
			return query(ctx, own, lease)
		})
	})
	return all
}

func TestATenantWhoTimesOutAtItsMaxOpenFailsNoOther(t *testing.T) {
	run(t, pool.Config{}, func(r *rig) {
		a, b := r.pool("a", new(fake), pool.Options{MaxOpen: 4}), r.pool("b", new(fake), pool.Options{MaxOpen: 4})
		timeouts := offer(1000, 10*time.Second, func(int) error { return queryWithin(r.Context(), 100*ms, a, 20*ms) })
		var callers sync.WaitGroup
		for range 160 { // Each waits 780 ms.
			callers.Go(func() {
				for range 10 {
					if err := queryWithin(r.Context(), time.Second, b, 20*ms); err != nil {
						r.Error(err)
						return
					}
				}
			})
		}
		callers.Wait()
		atLeast(r, "timeouts of the other", len(timeouts().Failed()), 5000)
	})
}

func TestAFanOutUnderACursorOutranksNobody(t *testing.T) {
	run(t, pool.Config{MaxConnsPerServer: 20}, func(r *rig) {
		job := borrow.With(r.class("batch", pool.Class{Priority: -1}), new(borrow.Ledger))
		p := r.pool("a", loginsTake(ms), pool.Options{})
		cursor := must.Get(p.Acquire(job))(r)
		var tasks sync.WaitGroup
		for i := range 50 {
			task := borrow.With(job, new(borrow.Ledger))
			tasks.Go(func() {
				for range 10 {
					equal(r, "error", query(task, p, 200*ms+time.Duration(i)*ms), nil)
				}
			})
		}
		web := offer(20, 4*time.Second, func(int) error { return queryWithin(r.Context(), 500*ms, p, 5*ms) })
		r.allServed("web requests", web())
		tasks.Wait()
		cursor.Release()
	})
}

func TestEveryTaskOfAFanOutGetsThroughAFullLimit(t *testing.T) {
	run(t, pool.Config{}, func(r *rig) {
		p, parent := r.pool("a", new(fake), pool.Options{MaxOpen: 2}), borrow.With(r.Context(), new(borrow.Ledger))
		start(parent, p)
		other := r.acquire(p)
		stranger := start(r.Context(), p)
		tasks := []*call{start(borrow.With(parent, new(borrow.Ledger)), p), start(borrow.With(parent, new(borrow.Ledger)), p)}
		other.Release()
		for _, task := range tasks {
			equal(r, "the task and the stranger are served", [2]bool{task.served(), stranger.served()}, [2]bool{true, false})
			task.lease.Release()
		}
	})
}

func TestKeysThatAreSlowToFailLeaveTheBudgetToOthers(t *testing.T) {
	run(t, pool.Config{MaxConnsPerServer: 20}, func(r *rig) {
		refusing := &fake{onDial: func(ctx context.Context) error { return errors.Join(sleep(ctx, 5*time.Second), errDenied) }}
		var wrong []*fakePool
		for i := range 25 {
			wrong = append(wrong, r.pool(fmt.Sprint("wrong", i), refusing, pool.Options{}))
		}
		knocking := offer(50, time.Minute, func(i int) error { return queryWithin(r.Context(), time.Second, wrong[i%25], 0) })
		pick := r.pools(50, loginsTake(2*ms), pool.Options{})
		healthy := offer(200, time.Minute, func(i int) error { return queryWithin(r.Context(), time.Second, pick(i), 20*ms) })()
		atLeast(r, "part served, once each has been refused", partServed(healthy.Since(20*time.Second)), 0.98)
		failures := knocking().Since(30 * time.Second)
		for _, failure := range failures {
			if errors.Is(failure.Err, errDenied) && errors.Is(failure.Err, pool.ErrTimeout) {
				return
			}
		}
		r.Error("no timeout of theirs names the refusal:", failures[0].Err)
	})
}

func TestASlowServerCostsImpatientCallersFewConnections(t *testing.T) {
	run(t, pool.Config{}, func(r *rig) {
		f := new(sluggish)
		p := r.pool("a", f, pool.Options{})
		r.fill(p, 16)
		f.roundTrip.Store(int64(300 * ms))
		offer(80, 5*time.Second, func(int) error { return queryWithin(r.Context(), 200*ms, p, 0) })()
		atMost(r, "connections lost", r.stats().Closes["ping_abandoned"]+r.stats().Closes["ping_failed"], 16)
		pass(time.Second)
	})
}

func TestAPingThatOutlastsItsCallerAndHangsHoldsUpNobody(t *testing.T) {
	run(t, pool.Config{}, func(r *rig) {
		f := new(fake)
		p := r.pool("a", f, pool.Options{})
		conns := r.fill(p, 2)
		conns[1].silent.Store(true)
		is(r, queryWithin(r.Context(), 50*ms, p, 0), context.DeadlineExceeded)
		f.onPing = func(*fakeConn) { time.Sleep(30 * time.Second) }
		is(r, queryWithin(r.Context(), 50*ms, p, 0), context.DeadlineExceeded)
		must.OK(r, queryWithin(r.Context(), 500*ms, p, 0))
	})
}
