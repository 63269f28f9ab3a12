package bench

import (
	"context"
	"runtime"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/pconn/pconn/internal/testing/must"
	"github.com/pconn/pconn/internal/testing/testreg"
	"github.com/pconn/pconn/keyhash"
	"github.com/pconn/pconn/pool"
	"github.com/pconn/pconn/scope"
)

func poolOn(b *testing.B, reg *pool.Registry, server string, user, size int) *pool.Pool[noop] {
	key := keyhash.Key{Driver: "noop", Hosts: []string{server}, User: strconv.Itoa(user)}
	return must.Get(pool.For(key, noop{}, pool.Options{Registry: reg, MaxOpen: size, PingAfter: time.Hour}))(b)
}

func registryWithIdle(b *testing.B, idle int) *pool.Registry {
	reg := testreg.New(b, pool.Config{MaxConns: pool.Unlimited, MaxConnsPerServer: pool.Unlimited})
	for i := range idle {
		must.OK(b, cycle(b.Context(), poolOn(b, reg, "idle:1", i, 1)))
	}
	return reg
}

// BenchmarkBystanders shows what a checkout pays for things that are not its business. In each
// row, "plain" is the same checkout without them.
func BenchmarkBystanders(b *testing.B) {
	versus(b, "A nested wait on another server",
		afterNestedWait("plain", false), afterNestedWait("pconn", true))

	budget := func(reg *pool.Registry) error { return reg.SetServerLimit("db:1", 1) }
	capped := func(reg *pool.Registry) error { return reg.Cap(pool.Match{Server: "db:1"}, 1) }
	versus(b, "A cap on 5,000 waiting keys", handOffs("plain", 5000, 0, budget), handOffs("pconn", 5000, 0, capped))
	versus(b, "A cap, beside 20,000 idle connections",
		handOffs("plain", 10, 20_000, budget), handOffs("pconn", 10, 20_000, capped))
}

const bystanderOps = 10_000

func afterNestedWait(name string, nests bool) contender {
	return contender{name, func(b *testing.B) {
		reg := registryWithIdle(b, 5000)
		if nests {
			waitNested(b, poolOn(b, reg, "other:1", 0, 2))
		}
		p, began := poolOn(b, reg, "db:1", 0, 2), time.Now()
		crowd(b, 4, bystanderOps, func(ctx context.Context) error {
			lease, err := p.Acquire(ctx)
			runtime.Gosched()
			lease.Release()
			return err
		})
		b.ReportMetric(float64(time.Since(began))/bystanderOps, "ns/op")
	}}
}

// waitNested has a task that holds one of a pool's two connections ask for the other.
func waitNested(b *testing.B, p *pool.Pool[noop]) {
	must.OK(b, scope.Run(b.Context(), func(ctx context.Context, _ *scope.Scope) error {
		if _, err := p.Acquire(ctx); err != nil {
			return err
		}
		return cycle(ctx, p)
	}))
}

// handOffs passes one connection from key to key, while all the others wait at a limit of one.
func handOffs(name string, keys, idle int, limit func(*pool.Registry) error) contender {
	return contender{name, func(b *testing.B) {
		reg := registryWithIdle(b, idle)
		must.OK(b, limit(reg))
		lease := must.Get(poolOn(b, reg, "db:1", -1, 1).Acquire(b.Context()))(b)
		ctx, stop := context.WithCancel(b.Context())
		defer stop()
		var callers sync.WaitGroup
		var served atomic.Int64
		var ended time.Time
		for i := range keys {
			p := poolOn(b, reg, "db:1", i, 1)
			callers.Go(func() {
				for cycle(ctx, p) == nil {
					if served.Add(1) == bystanderOps {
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
		b.ReportMetric(float64(ended.Sub(began))/bystanderOps, "ns/op")
	}}
}
