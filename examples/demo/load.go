package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync"
	"time"
)

// How many callers there are of each kind. Each sends one request at a time.
const (
	shoppers  = 8
	reporters = 64
	writers   = 4
)

// outcome is what became of a load's requests.
type outcome struct {
	requests, failures int
	slowest            time.Duration
	firstError         error
}

func (o outcome) String() string {
	return fmt.Sprintf("%5d requests, %3d failed, the slowest in %s", o.requests, o.failures, o.slowest.Round(time.Millisecond))
}

// err is nil if no request failed.
func (o outcome) err() error {
	if o.failures == 0 {
		return nil
	}
	return fmt.Errorf("%d of %d requests failed, the first with: %w", o.failures, o.requests, o.firstError)
}

type load struct {
	cancel  context.CancelFunc
	callers sync.WaitGroup

	mu      sync.Mutex
	outcome outcome
}

// startLoad has callers send one request after another. The context that request gets ends when
// the load is stopped. A request that is cut short by that does not count.
func startLoad(ctx context.Context, callers int, request func(context.Context) error) *load {
	l := &load{}
	ctx, l.cancel = context.WithCancel(ctx)
	for range callers {
		l.callers.Go(func() {
			for ctx.Err() == nil {
				began := time.Now()
				err := request(ctx)
				if cutShort := ctx.Err() != nil && errors.Is(err, context.Cause(ctx)); !cutShort {
					l.count(time.Since(began), err)
				}
				time.Sleep(rand.N(40 * time.Millisecond))
			}
		})
	}
	return l
}

func (l *load) count(took time.Duration, err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.outcome.requests++
	l.outcome.slowest = max(l.outcome.slowest, took)
	if err != nil {
		l.outcome.failures++
		l.outcome.firstError = cmp.Or(l.outcome.firstError, err)
	}
}

func (l *load) stop() outcome {
	l.cancel()
	l.callers.Wait()
	return l.outcome
}

// startShopping visits and orders at the tenants from number first on. Each request is waited for, so
// that one that is stuck shows in the outcome.
func (s shop) startShopping(ctx context.Context, first int) *load {
	return startLoad(ctx, shoppers, func(ctx context.Context) error {
		ctx = context.WithoutCancel(ctx)
		tenant := tenantName(first + rand.IntN(tenantCount-first))
		if rand.IntN(2) == 0 {
			return s.order(ctx, tenant)
		}
		_, err := s.visit(ctx, tenant)
		return err
	})
}

// startReporting asks for slow reports of those tenants, far more than they can be given.
func (s shop) startReporting(ctx context.Context, tenants ...string) *load {
	return startLoad(ctx, reporters, func(ctx context.Context) error {
		return s.report(ctx, tenants[rand.IntN(len(tenants))])
	})
}

// startOrdering waits for each request, so that all orders are counted.
func (s shop) startOrdering(ctx context.Context, tenant string) *load {
	return startLoad(ctx, writers, func(ctx context.Context) error {
		return s.order(context.WithoutCancel(ctx), tenant)
	})
}
