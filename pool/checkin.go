package pool

import "github.com/pconn/pconn/pool/internal/sched"

// verdict is what a connector says of a connection that comes back.
type verdict struct {
	why                        sched.CloseReason
	kept, movable, interrupted bool
}

// recycle checks a connection in with its connector's verdict.
func (c *conn) recycle() {
	v := verdict{why: sched.ClosedDirty}
	c.pool.guard(func() error {
		v = c.resource.judge()
		return nil
	}, func(error) { c.checkIn(v) })
}

// checkIn takes a connection back from its borrower.
func (c *conn) checkIn(v verdict) {
	p, r := c.pool, c.reg
	r.lock()
	if !c.lent {
		r.unlock()
		return // Shutdown or Kill has closed it under the borrower.
	}
	class, held := c.borrower.class, c.endLeaseLocked()
	wasCutShort := v.why != sched.StillGood || v.interrupted
	c.slot.Return(sched.Verdict{Why: v.why, Kept: v.kept, Movable: v.movable, CallerGaveUp: wasCutShort && isClosed(c.borrower.done)})
	r.unlock()
	if r.isTraced() {
		p.traceReturn(class, held)
	}
}

func isClosed(done <-chan struct{}) bool {
	select {
	case <-done:
		return true
	default:
		return false
	}
}
