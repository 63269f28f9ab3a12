package pool

import (
	"context"

	"github.com/pconn/pconn/internal/borrow"
	"github.com/pconn/pconn/internal/driverapi"
	"github.com/pconn/pconn/pool/internal/queue"
)

// request is one call of Acquire. It lasts through failed pings.
type request struct {
	queue.Place[waiter]
	ctx     context.Context
	ended   <-chan struct{} // ctx.Done()
	done    <-chan struct{} // the same, unless a driver may end the wait
	task    *borrow.Ledger  // or nil
	lane    *lane
	expires instant // at WaitTimeout

	silent      bool // one of its pings got no answer
	silentSince instant

	waited, moved bool
	waitedBefore  instant
}

// borrower is what a connection remembers of the caller who has it.
type borrower struct {
	done   <-chan struct{}
	task   *borrow.Ledger
	waited bool
	ticket queue.Ticket // if it waited
	inner  *waiter      // who seems to be the same caller
	stack  stack        // while a leak may yet be reported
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
	record := q.init(ctx, p.reg)
	q.waitedBefore = call.Waited
	if leave := call.Leave; leave != nil {
		attempt, cancel := context.WithCancel(ctx)
		defer cancel()
		go func() {
			select {
			case <-leave:
				cancel()
			case <-attempt.Done():
			}
		}()
		q.ctx, q.ended = attempt, attempt.Done()
	}
	c, err := p.checkOut(&q)
	if err != nil {
		if ctx.Err() == nil && q.ctx.Err() != nil {
			err = driverapi.ErrLeft
		}
		if !call.Tentative {
			p.countFailure(err)
			p.traceCheckout(&q, nil, err)
		}
		return Lease[C]{}, err
	}
	if c.pool.settings.leakAfter != forever {
		c.watchForLeak()
	}
	lease := Lease[C]{conn: c, number: c.lease.Load()}
	p.traceCheckout(&q, c, nil)
	if record { // This comes last, since from here on the end of the task can give c to another.
		lease.entry = q.task.Add(lease.Release)
	}
	return lease, nil
}

// init reads the caller's context, which must not be done under the lock. It tells whether
// the lease is to be recorded in the task's ledger.
func (q *request) init(ctx context.Context, r *Registry) (record bool) {
	q.ctx = ctx
	q.Standing = queue.InTurn
	q.Deadline = queue.Never
	if q.ended = ctx.Done(); q.ended != nil {
		q.done = q.ended
		q.MayHangUp = q.done != nil
		if deadline, ok := ctx.Deadline(); ok {
			q.Deadline = min(deadline.Sub(r.epoch), forever)
		}
	}
	q.task, record = borrow.Task(ctx)
	return record
}

func (h *handle) checkOut(q *request) (*conn, error) {
	if q.ended != nil && q.ctx.Err() != nil {
		return nil, q.ctx.Err()
	}
	class := classOf(q.ctx)
	if class == "" {
		class = h.class
	}
	c, w, err := h.arrive(q, class)
	for {
		if w != nil {
			c, err = w.wait()
		}
		if err != nil || !c.mustPing && !c.mustAdopt {
			return c, err
		}
		c, w, err = c.check(q)
	}
}

// arrive returns a granted connection, a waiter, or an error.
func (h *handle) arrive(q *request, class string) (*conn, *waiter, error) {
	r := h.reg
	now := r.lock()
	if q.lane = h.lastLane; q.lane == nil || q.lane.className != class || q.lane.pool.server == nil || r.closed {
		if err := h.findLaneLocked(q, class); err != nil {
			r.unlock()
			return nil, nil, err
		}
	}
	p := q.lane.pool
	q.Number, q.Arrived = r.nextNumberLocked(), now
	if p.settings.minIdle > 0 {
		p.keepWarmLocked()
	}
	if c := q.lane.uncontestedLocked(now); c != nil {
		c.grantLocked(q, now)
		r.unlock()
		return c, nil, nil
	}
	q.expires = now + p.settings.waitTimeout - q.waitedBefore
	w := q.enqueueLocked(now)
	if !r.settledLocked() {
		r.dispatchLocked(now)
	}
	r.limitWaitersLocked(w, now)
	q.waited = w.queued()
	r.unlock()
	return nil, w, nil
}

func (h *handle) findLaneLocked(q *request, class string) error {
	q.lane = nil
	p, err := h.findLocked()
	if err == nil {
		q.lane, err = p.laneLocked(class)
	}
	h.lastLane = q.lane
	return err
}

// uncontestedLocked returns an idle connection that no waiter has a claim on, or nil.
func (l *lane) uncontestedLocked(now instant) *conn {
	p, s := l.pool, l.pool.server
	rationed := p.reg.rationed || now < p.reg.nestedUntil
	if p.waiters.Len() > 0 || rationed && (!s.queue.Empty() || !l.admitsLocked(queue.InTurn, now)) {
		return nil
	}
	if c := p.idle.Back(); c != nil && c.staleness(now) == stillGood {
		return c
	}
	return nil
}

// newestIdleLocked returns the connection to hand out, or nil. The most recently used goes
// first, so that the rest can time out after a burst.
func (p *keyPool) newestIdleLocked(now instant) *conn {
	for {
		c := p.idle.Back()
		if c == nil {
			return nil
		}
		why := c.staleness(now)
		if why == stillGood {
			return c
		}
		c.closeLocked(why)
	}
}

// grantLocked makes an idle connection the caller's, to use at once or to check first.
func (c *conn) grantLocked(q *request, now instant) {
	c.isNew = false
	c.mustPing = now-c.answered >= c.pool.settings.pingAfter
	if c.mustPing || c.mustAdopt {
		c.setStateLocked(checking, q.lane)
		return
	}
	c.lendLocked(q, now)
}

func (c *conn) lendLocked(q *request, now instant) {
	c.setStateLocked(inUse, q.lane)
	c.mustPing = false
	c.since = now
	c.borrower.done = q.done
	c.borrower.waited = now > q.Arrived
	if c.borrower.waited {
		c.borrower.ticket = q.Ticket
	}
	if q.task != nil {
		c.borrower.task = q.task
		q.task.CountLeases(+1)
	}

	s := c.pool.server
	s.noteDemandLocked()
	s.counters.wait.observe(now - q.Arrived)
}
