package pool

import (
	"context"

	"github.com/pconn/pconn/pool/internal/sched"
)

// dialLocked dials into the slot that the scheduler has taken. The dial belongs to no caller. So of
// the context of the caller who caused it, only what a Trace passes on reaches the connector.
func (p *keyPool) dialLocked(a sched.Answer) {
	r := p.reg
	c := &conn{reg: r, pool: p, slot: a.Conn}
	c.slot.SetID(r.conns.add(c))
	cause := context.Background()
	if a.Waiter != sched.NoID {
		cause = r.waiters.at(a.Waiter).ctx
	}
	class, began := r.classes[a.Class].name, r.now
	p.server.countDialLocked()

	var limits ServerLimits
	var session sched.Session
	var failure *dialError
	c.backgroundLocked(p.settings.dialTimeout, func(ctx context.Context) (err error) {
		ctx = context.WithValue(r.traceDialStart(ctx, cause), slotKey{}, slot{c})
		if c.resource, err = p.dialer.dial(ctx, slot{c}); err != nil {
			failure = p.newDialError(err)
			failure.fault = p.dialer.classify(err)
			p.traceDial(class, began, failure)
			return err
		}
		limits, session = c.resource.inspect()
		p.traceDial(class, began, nil)
		return nil
	}, func(err error) {
		if err == nil {
			c.dialedLocked(limits, session, began)
			return
		}
		if failure == nil {
			failure = p.newDialError(err) // It is guard's own error.
		}
		counts := c.slot.DialCounts()
		if c.resource == nil {
			c.freeLocked()
		} else {
			c.slot.Close(sched.ClosedDirty)
		}
		if counts {
			p.dialFailedLocked(failure, began)
		}
	})
}

func (c *conn) dialedLocked(limits ServerLimits, session sched.Session, began instant) {
	p, r, s := c.pool, c.reg, c.pool.server
	s.counters.dial.observe(r.now - began)
	p.lastError = ""
	if limits.MaxConns > 0 {
		s.accepts = limits.MaxConns
		s.warnIfTooLargeLocked()
	}
	if movesRest := c.slot.Dialed(session); movesRest {
		r.log.Warn("pconn: moves keep failing where dials succeed, so connections are dialed for a while", "server", s.name, "error", s.lastMoveError)
	}
	c.justDialed = true
	r.carryOutLocked()
	c.justDialed = false
}

// dialFailedLocked is also for a move or a ping whose password was refused.
func (p *keyPool) dialFailedLocked(err *dialError, began instant) {
	p.server.counters.dialErrors++
	p.lastError = err.Error()
	p.reg.log.Warn("pconn: a dial failed", "pool", p.name, "error", p.lastError)
	p.state.DialFailed(err, err.fault, began)
}
