package pool

import (
	"context"
	"errors"

	"github.com/pconn/pconn/internal/driverapi"
	"github.com/pconn/pconn/pool/internal/sched"
)

// waiter is a caller who is parked until the scheduler answers.
type waiter struct {
	caller
	state sched.Waiter
	id    sched.ID
	// racing is set if the caller is not parked, but still waits for that late ping.
	racing *check

	ready        chan struct{} // gets one value, once conn or err is set
	conn         *conn
	err          error
	nextFinished *waiter
}

func (k *caller) newWaiterLocked() *waiter {
	r := k.pool.reg
	w, _ := r.unusedWaiters.Get().(*waiter)
	if w == nil {
		w = &waiter{ready: make(chan struct{}, 1)}
	}
	w.caller, w.id = *k, r.waiters.add(w)
	return w
}

// mostOuterLeases bounds the leases of a task and its parents that are shown to the scheduler.
const mostOuterLeases = 16

func (q *request) enqueueLocked() *waiter {
	var outers []*sched.Conn
	for task := q.task; task != nil; task = task.Parent() {
		leases := q.pool.reg.taskLeases[task]
		outers = append(outers, leases[:min(len(leases), mostOuterLeases-len(outers))]...)
	}
	// A hold waits for the lease that this request has, and that would wait for this one.
	q.PassesHold = (len(outers) > 0 || q.tenantCall.holdsLeases()) && !q.pool.isDrainedLocked()
	w := q.newWaiterLocked()
	q.lane.Wait(&w.state, w.id, &q.Request, outers)
	return w
}

func (w *waiter) grantLocked(c *conn) {
	c.grantedLocked(&w.caller, w.state.Arrived)
	w.finishLocked(c, nil)
}

// finishLocked ends a wait that the scheduler has let go. The caller is woken at the unlock.
func (w *waiter) finishLocked(c *conn, err error) {
	r := w.pool.reg
	r.waiters.remove(w.id)
	w.conn, w.err = c, err
	if err != nil && len(r.holds) > 0 {
		r.freedLocked() // A hold may have been waiting for it.
	}
	if w.racing != nil {
		w.racing.decidedLocked()
		return
	}
	w.nextFinished, r.finished = r.finished, w
}

// wait parks the caller until it is granted a connection or turned away.
func (w *waiter) wait(leave <-chan struct{}) (*conn, error) {
	switch {
	case w.done == nil && leave == nil:
		<-w.ready
	case leave == nil: // A select costs more with each case.
		select {
		case <-w.ready:
		case <-w.done:
			w.abandon(w.ctx.Err())
		}
	default:
		select {
		case <-w.ready:
		case <-w.done:
			w.abandon(w.ctx.Err())
		case <-leave:
			w.abandon(driverapi.ErrLeft)
		}
	}
	c, err, r := w.conn, w.err, w.pool.reg
	w.caller, w.conn, w.err, w.nextFinished = caller{}, nil, nil, nil
	r.unusedWaiters.Put(w)
	return c, err
}

// abandon ends the wait of a caller who has had enough, unless it has just been served.
func (w *waiter) abandon(cause error) {
	departure := sched.Cancelled
	if errors.Is(cause, context.DeadlineExceeded) {
		departure = sched.PastDeadline
	} else if errors.Is(cause, driverapi.ErrLeft) {
		departure = sched.Elsewhere
	}
	r := w.pool.reg
	r.lock()
	switch c := w.conn; {
	case w.state.Queued():
		obstacle := w.state.Leave(departure)
		if departure == sched.PastDeadline {
			cause = w.timeoutErrorLocked(&obstacle, r.now-w.state.Arrived, cause)
			w.pool.server.counters.timeouts++
		}
		w.finishLocked(nil, cause)
	case c != nil && (c.mustPing || c.mustAdopt):
		// It is too late to ping, so the grant goes to the next in line.
		w.conn, w.err = nil, cause
		c.slot.Decline()
	}
	r.unlock()
	<-w.ready
}

// refusalCache puts a refusal into words once, however many waiters get it together.
type refusalCache struct {
	refusal *sched.Refusal
	err     error
}

func (c *refusalCache) errorForLocked(w *waiter) error {
	why := w.state.Refusal()
	if why.Reason == sched.TimedOut {
		w.pool.server.counters.timeouts++
	}
	if why != c.refusal {
		c.refusal, c.err = why, w.refusalErrorLocked(why)
	}
	return c.err
}
