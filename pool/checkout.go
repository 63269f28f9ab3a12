package pool

import (
	"context"
	"errors"
	"time"

	"github.com/pconn/pconn/internal/borrow"
	"github.com/pconn/pconn/internal/driverapi"
	"github.com/pconn/pconn/pool/internal/sched"
)

// request is one call of Acquire. It lasts through failed pings.
type request struct {
	sched.Request
	caller
	lane         *sched.Lane
	leave        <-chan struct{} // see driverapi.Call
	waitedBefore time.Duration
	waited       bool
}

// caller is what the scheduler has no use for.
type caller struct {
	borrower
	ctx  context.Context
	pool *keyPool
}

// Acquire returns a connection for the caller's use alone. It is new, has just
// answered a ping, or is within [Options.PingAfter].
//
// If none is idle, Acquire waits its turn for one that is returned or dialed, until
// ctx ends or [Options.WaitTimeout] passes. If ctx belongs to a scope's task, the
// lease is released when that task ends, at the latest.
func (p *Pool[C]) Acquire(ctx context.Context) (Lease[C], error) {
	return p.acquire(ctx, &driverapi.Call{})
}

func (p *Pool[C]) acquire(ctx context.Context, call *driverapi.Call) (Lease[C], error) {
	var q request
	record := q.init(ctx, &p.handle, call)
	c, err := p.checkOut(&q)
	if err != nil {
		return Lease[C]{}, p.failed(&q, call, err)
	}
	if p.source.settings.leakAfter != forever {
		c.watchForLeak()
	}
	lease := Lease[C]{conn: c, number: c.lease.Load()}
	if p.reg.isTraced() {
		p.traceCheckout(&q, c, nil)
	}
	if record { // This comes last, since from here on the end of the task can give c to another.
		lease.entry = q.task.Add(lease.Release)
	}
	return lease, nil
}

// init reads the caller's context, which must not be done under the lock. It tells whether
// the lease is to be recorded in the task's ledger.
func (q *request) init(ctx context.Context, h *handle, call *driverapi.Call) (record bool) {
	q.ctx, q.Deadline = ctx, sched.Never
	q.leave, q.waitedBefore, q.UnlessPaused = call.Leave, call.Waited, call.UnlessPaused
	if q.done = ctx.Done(); q.done != nil {
		q.Caller = q.done
		if deadline, ok := ctx.Deadline(); ok {
			q.Deadline = min(deadline.Sub(h.reg.epoch), forever)
		}
	}
	if q.class = classOf(ctx); q.class == "" {
		q.class = h.source.settings.class
	}
	if h.tenant != "" {
		q.tenantCall = tenantCallOf(ctx)
	}
	q.task, record = borrow.Task(ctx)
	return record
}

func (h *handle) checkOut(q *request) (*conn, error) {
	if q.done != nil && q.ctx.Err() != nil {
		return nil, q.ctx.Err()
	}
	c, w, err := h.arrive(q)
	for {
		if w != nil {
			c, err = w.wait(q.leave)
		}
		if err != nil {
			return nil, err
		}
		if !c.mustPing && !c.mustAdopt {
			return c, nil
		}
		c, w, err = c.runCheck(q)
	}
}

// arrive returns a granted connection, a waiter, or an error.
func (h *handle) arrive(q *request) (*conn, *waiter, error) {
	r := h.reg
	r.lock()
	if knowsLane := h.lastLane != nil && h.lastClass == q.class && h.pool.server != nil; !knowsLane || r.closed {
		if err := h.findLaneLocked(q.class); err != nil {
			r.unlock()
			return nil, nil, err
		}
	}
	q.pool, q.lane, q.Arrived = h.pool, h.lastLane, r.now
	if h.source.settings.minIdle > 0 {
		q.pool.keepWarmLocked()
	}
	if slot := q.lane.TakeIdle(&q.Request); slot != nil {
		c := r.conns.at(slot.ID())
		c.grantedLocked(&q.caller, q.Arrived)
		r.unlock()
		return c, nil, nil
	}
	q.Expires = r.now + h.source.settings.waitTimeout - q.waitedBefore
	w := q.enqueueLocked()
	if !r.sched.Settled() {
		r.carryOutLocked()
	}
	q.waited = w.state.Queued()
	r.unlock()
	return nil, w, nil
}

func (p *keyPool) keepWarmLocked() {
	if index, err := p.reg.classIndexLocked(p.settings.class); err == nil && p.minIdle() > 0 {
		p.state.KeepWarm(index)
	}
}

// failed reports a failed checkout, unless its driver will, and returns the caller's error.
func (h *handle) failed(q *request, call *driverapi.Call, err error) error {
	if timeout, ok := err.(*timeoutError); ok && call.HandleLimit != nil { //nolint:errorlint // Not one that is wrapped.
		err = h.reg.withHandleLimit(timeout, call.HandleLimit())
	}
	if call.Tentative {
		return err
	}
	var waited time.Duration
	if q.pool != nil {
		waited = h.reg.readClock() - q.Arrived
	}
	hasFailed := !errors.Is(err, driverapi.ErrLeft) // A caller who has left goes on in another pool.
	h.countUnserved(waited, hasFailed)
	if hasFailed {
		h.countFailure(err)
		h.traceCheckout(q, nil, err)
	}
	return err
}
