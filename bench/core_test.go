package bench

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"math/rand/v2"
	"runtime"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/puddle/v2"

	"github.com/pconn/pconn/internal/testing/must"
	"github.com/pconn/pconn/internal/testing/testreg"
	"github.com/pconn/pconn/keyhash"
	"github.com/pconn/pconn/pool"
)

// noop is a connection, and a connector for every pool, that does nothing.
type noop struct{}

func (noop) Dial(context.Context) (noop, error)           { return noop{}, nil }
func (noop) Ping(context.Context, noop) error             { return nil }
func (noop) Close(noop) error                             { return nil }
func (noop) Connect(context.Context) (driver.Conn, error) { return noopSQL{}, nil }
func (noop) Driver() driver.Driver                        { return nil }

type noopSQL struct{}

func (noopSQL) Prepare(string) (driver.Stmt, error) { return nil, errors.ErrUnsupported }
func (noopSQL) Begin() (driver.Tx, error)           { return nil, errors.ErrUnsupported }
func (noopSQL) Close() error                        { return nil }

func noopPool(b *testing.B, reg *pool.Registry, user, size int) *pool.Pool[noop] {
	key := keyhash.Key{Driver: "noop", Hosts: []string{"db:1"}, User: strconv.Itoa(user), Password: keyhash.NewSecret("secret")}
	return must.Get(pool.For(key, noop{}, pool.Options{Registry: reg, MaxOpen: size, PingAfter: time.Second}))(b)
}

func cycle(ctx context.Context, p *pool.Pool[noop]) error {
	lease, err := p.Acquire(ctx)
	lease.Release()
	return err
}

// noopPools sets up each pool with so many connections. Its op checks one out, calls
// hold, and returns it.
var noopPools = []struct {
	name  string
	setUp func(b *testing.B, size int, hold func()) op
}{
	{"channel", func(_ *testing.B, size int, hold func()) op {
		conns := make(chan noop, size)
		for range size {
			conns <- noop{}
		}
		return func(ctx context.Context) error {
			select {
			case c := <-conns:
				hold()
				conns <- c
				return nil
			case <-ctx.Done():
				return ctx.Err()
			}
		}
	}},
	{"sql", func(b *testing.B, size int, hold func()) op {
		db := sized(b, sql.OpenDB(noop{}), size)
		return func(ctx context.Context) error {
			c, err := db.Conn(ctx)
			if err != nil {
				return err
			}
			hold()
			return c.Close()
		}
	}},
	{"puddle", newPuddle},
	{"pconn", func(b *testing.B, size int, hold func()) op {
		p := noopPool(b, testreg.New(b, pool.Config{}), 0, size)
		return func(ctx context.Context) error {
			lease, err := p.Acquire(ctx)
			if err != nil {
				return err
			}
			hold()
			lease.Release()
			return nil
		}
	}},
}

func newPuddle(b *testing.B, size int, hold func()) op {
	p := must.Get(puddle.NewPool(&puddle.Config[noop]{Constructor: noop{}.Dial, Destructor: func(noop) {}, MaxSize: int32(size)}))(b)
	b.Cleanup(p.Close)
	return func(ctx context.Context) error {
		c, err := p.Acquire(ctx)
		if err != nil {
			return err
		}
		hold()
		c.Release()
		return nil
	}
}

func noopContenders(callers, size int, hold func()) (all []contender) {
	for _, p := range noopPools {
		all = append(all, looping(p.name, callers, func(b *testing.B) op { return p.setUp(b, size, hold) }))
	}
	return all
}

func BenchmarkCheckout(b *testing.B) {
	versus(b, "one caller", noopContenders(1, 32, func() {})...)
	versus(b, "parallel", noopContenders(runtime.GOMAXPROCS(0), 4*runtime.GOMAXPROCS(0), func() {})...)
	versus(b, "64 callers on 4", queueing(64, 4)...)
	versus(b, "64 callers on 4, yielding while they hold", noopContenders(64, 4, runtime.Gosched)...)
}

// queueing has the first borrowers hold on until a queue has formed. It then lasts,
// since each caller comes straight back to its end.
func queueing(callers int, size int32) (all []contender) {
	for _, p := range noopPools {
		all = append(all, contender{p.name, func(b *testing.B) {
			var first atomic.Int32
			do := p.setUp(b, int(size), func() {
				if first.Load() < size && first.Add(1) <= size {
					time.Sleep(time.Millisecond)
				}
			})
			b.ReportAllocs()
			b.ResetTimer()
			crowd(b, callers, b.N, do)
		}})
	}
	return all
}

var sizes = []int{100, 10000}

func BenchmarkWaiters(b *testing.B) {
	for _, n := range sizes {
		versus(b, strconv.Itoa(n), contender{"pconn", func(b *testing.B) {
			reg := testreg.New(b, pool.Config{})
			p := noopPool(b, reg, 0, 1)
			lease, before := must.Get(p.Acquire(b.Context()))(b), liveBytes()
			done := make(chan struct{})
			go func() {
				defer close(done)
				crowd(b, n, b.N+n, func(ctx context.Context) error { return cycle(ctx, p) })
			}()
			for reg.Info().Waiting < n {
				runtime.Gosched()
			}
			parked := liveBytes() - before
			b.ResetTimer()
			lease.Release()
			<-done
			b.ReportMetric(parked/float64(n), "B/waiter")
		}})
	}
}

// warmKeys returns that many pools, each used once, in random order.
func warmKeys(b *testing.B, reg *pool.Registry, n int) []*pool.Pool[noop] {
	pools := make([]*pool.Pool[noop], n)
	for i := range pools {
		pools[i] = noopPool(b, reg, i, 0)
		must.OK(b, cycle(b.Context(), pools[i]))
	}
	rand.Shuffle(n, func(i, j int) { pools[i], pools[j] = pools[j], pools[i] })
	return pools
}

// rotating visits some of the keys in turn, under a budget.
func rotating(name string, visited, keys, budget int) contender {
	return looping(name, 1, func(b *testing.B) op {
		pools, next := warmKeys(b, testreg.New(b, pool.Config{MaxConns: pool.Unlimited, MaxConnsPerServer: budget}), keys), 0
		return func(ctx context.Context) error {
			if next++; next == visited {
				next = 0
			}
			return cycle(ctx, pools[next])
		}
	})
}

func BenchmarkKeys(b *testing.B) {
	for _, n := range sizes {
		versus(b, strconv.Itoa(n), rotating("alone", 1, 1, n), rotating("among", 1, n, n), rotating("all", n, n, n), rotating("reclaiming", n, n, n*9/10),
			rotatingPuddles("puddle-alone", 1), rotatingPuddles("puddle-all", n))
	}
}

// rotatingPuddles shows what the processor's caches alone make of that many pools.
func rotatingPuddles(name string, n int) contender {
	return looping(name, 1, func(b *testing.B) op {
		pools, next := make([]op, n), 0
		for i := range pools {
			pools[i] = newPuddle(b, 32, func() {})
			must.OK(b, pools[i](b.Context()))
		}
		rand.Shuffle(n, func(i, j int) { pools[i], pools[j] = pools[j], pools[i] })
		return func(ctx context.Context) error {
			if next++; next == n {
				next = 0
			}
			return pools[next](ctx)
		}
	})
}

func BenchmarkKeyMemory(b *testing.B) {
	for _, n := range sizes {
		versus(b, strconv.Itoa(n), contender{"pconn", func(b *testing.B) {
			reg := testreg.New(b, pool.Config{MaxConns: pool.Unlimited, MaxConnsPerServer: n})
			before := liveBytes()
			pools := warmKeys(b, reg, n)
			b.ReportMetric((liveBytes()-before)/float64(n), "B/key")
			runtime.KeepAlive(pools)
		}})
	}
}

// BenchmarkChurn weighs a registry at its largest, before the last keys have been forgotten.
func BenchmarkChurn(b *testing.B) {
	b.Run("case=1,000,000 keys/impl=pconn", func(b *testing.B) {
		reg, before := testreg.New(b, pool.Config{}), liveBytes()
		for i := range 1_000_000 {
			must.Get(noopPool(b, reg, i, 0).Acquire(b.Context()))(b).Discard()
		}
		b.ReportMetric(liveBytes()-before, "B-at-once")
	})
}

// BenchmarkInfoLock reads the registry as a scrape does, while another goroutine does
// nothing but take its lock. The longest that this one waits bounds the longest hold.
func BenchmarkInfoLock(b *testing.B) {
	versus(b, "10,000 keys", contender{"pconn", func(b *testing.B) {
		reg := testreg.New(b, pool.Config{MaxConns: pool.Unlimited, MaxConnsPerServer: pool.Unlimited})
		warmKeys(b, reg, 10000)
		share := must.Get(reg.NewShare("other:1"))(b)
		var waits []time.Duration
		for range 21 {
			runtime.GC()
			var done atomic.Bool
			var longest time.Duration
			go func() { reg.Info(); done.Store(true) }()
			for !done.Load() {
				asked := time.Now()
				share.Usage()
				longest = max(longest, time.Since(asked))
			}
			waits = append(waits, longest)
		}
		slices.Sort(waits)
		b.ReportMetric(float64(waits[len(waits)/2]), "ns-held")
	}})
}

// BenchmarkWaitingKeys hands one connection from key to key, while all the others wait in
// three classes. Each hand-off is a close and a dial.
func BenchmarkWaitingKeys(b *testing.B) {
	waiting := func(name string, keys int) contender {
		return contender{name, func(b *testing.B) {
			reg := testreg.New(b, pool.Config{MaxConnsPerServer: 1})
			classes := []string{"a", "b", "c"}
			for _, class := range classes {
				must.OK(b, reg.SetClass(class, pool.Class{Max: 1}))
			}
			lease := must.Get(noopPool(b, reg, -1, 1).Acquire(b.Context()))(b)
			ctx, stop := context.WithCancel(b.Context())
			var callers sync.WaitGroup
			var handOffs atomic.Int64
			var ended time.Time
			for i := range keys {
				p, own := noopPool(b, reg, i, 1), pool.WithClass(ctx, classes[i%len(classes)])
				callers.Go(func() {
					for cycle(own, p) == nil {
						if handOffs.Add(1) == 30_000 {
							ended = time.Now()
							stop()
						}
					}
				})
			}
			for reg.Info().Waiting < keys {
				runtime.Gosched()
			}
			began := time.Now()
			lease.Release()
			callers.Wait()
			stop()
			b.ReportMetric(float64(ended.Sub(began))/30_000, "ns/op")
		}}
	}
	versus(b, "3 classes", waiting("few", 10), waiting("many", 10_000))
}
