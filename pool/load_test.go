package pool_test

import (
	"context"
	"math/rand/v2"
	"strconv"
	"time"

	"github.com/pconn/pconn/internal/testing/load"
	"github.com/pconn/pconn/pool"
)

const ms = time.Millisecond

// offer starts requests at random, at a mean rate that does not slow down when they do.
// The function that it returns waits for their end.
func offer(perSecond float64, d time.Duration, request func(i int) error) (wait func() load.Outcomes) {
	plan := load.Plan{PerSecond: perSecond, For: d, Seed: uint64(perSecond)}
	return plan.Start(context.Background(), func(_ context.Context, i int) error { return request(i) })
}

func (r *rig) allServed(what string, o load.Outcomes) {
	r.Helper()
	if failed := o.Failed(); len(failed) > 0 || len(o) == 0 {
		r.Errorf("%s: %d of %d failed, first %+v", what, len(failed), len(o), failed[:min(1, len(failed))])
	}
}

func partServed(o load.Outcomes) float64 { return float64(o.Served()) / float64(len(o)) }

func atLeast[T int | uint64 | float64](r *rig, what string, got, want T) {
	r.Helper()
	r.Logf("%s: %v", what, got)
	if got < want {
		r.Errorf("%s: got %v, want at least %v", what, got, want)
	}
}

func atMost[T int | int64 | uint64 | float64 | time.Duration](r *rig, what string, got, want T) {
	r.Helper()
	r.Logf("%s: %v", what, got)
	if got > want {
		r.Errorf("%s: got %v, want at most %v", what, got, want)
	}
}

func sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// query holds a connection for a while. As with a real driver, giving up costs the connection.
func query(ctx context.Context, p *fakePool, d time.Duration) error {
	lease, err := p.Acquire(ctx)
	if err != nil {
		return err
	}
	defer lease.Release()
	if err = sleep(ctx, d); err != nil {
		lease.Discard()
	}
	return err
}

// queryWithin is a query by a caller with a deadline.
func queryWithin(ctx context.Context, deadline time.Duration, p *fakePool, d time.Duration) error {
	ctx, cancel := context.WithTimeout(ctx, deadline)
	defer cancel()
	return query(ctx, p, d)
}

// loginsTake returns a connector whose dials take that long, and its closes a little.
func loginsTake(d time.Duration) *fake {
	return &fake{
		onDial:  func(ctx context.Context) error { return sleep(ctx, d) },
		onClose: func(*fakeConn) { time.Sleep(ms / 2) },
	}
}

// pools returns that many tenants, in an order that looks random.
func (r *rig) pools(n int, c pool.Connector[*fakeConn], opts pool.Options) (pick func(i int) *fakePool) {
	pools := make([]*fakePool, n)
	for i := range pools {
		pools[i] = r.pool(strconv.Itoa(i), c, opts)
	}
	return func(i int) *fakePool { return pools[rand.New(rand.NewPCG(uint64(i), 7)).IntN(n)] }
}
