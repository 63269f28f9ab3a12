package sched

import "github.com/pconn/pconn/pool/internal/health"

// Verdict is what is known of a connection that comes back.
type Verdict struct {
	// Why is the reason to close it, if there is one.
	Why           CloseReason
	Kept, Movable bool
	// CallerGaveUp tells that its borrower's context ended in the midst of its work.
	CallerGaveUp bool
}

// Return takes a connection back from its borrower.
func (c *Conn) Return(v Verdict) {
	p, l, now := c.pool, c.lane, c.now()
	p.leaseTime, p.returnedAt = health.Average(p.leaseTime, now-c.since), now
	if p.server.namedPools > 0 {
		p.server.quickLeases.note(now-c.since, c.weight, now)
	}
	if v.CallerGaveUp {
		c.noteGaveUpAtWork()
	}
	c.endLoan()
	c.answered = c.since // The borrower may have left it unused for long.
	if v.Kept != c.kept || v.Movable != c.movable {
		c.recount(func() { c.kept, c.movable = v.Kept, v.Movable })
	}

	switch {
	case v.Why != StillGood:
		c.Close(v.Why)
	case p.config.Cleans && c.unfitness() == StillGood:
		c.setState(readying, l)
		p.sched.answer(Answer{Kind: Clean, Conn: c})
	case p.waiters.Len() == 0 && !p.config.Watcher:
		c.put()
	default:
		isSimple := l.line.len == p.waiters.Len() && l.waitsOnlyForBorrowers()
		if c.put(); !isSimple || !l.passOn(c) {
			p.changed()
		}
	}
}

// noteGaveUpAtWork counts the borrower as served too late, if its wait took a good part of its time.
func (c *Conn) noteGaveUpAtWork() {
	loan, now := &c.loan, c.now()
	if loan.heldUpAt != nil && c.since-loan.arrived > (now-loan.arrived)/4 {
		c.lane.noteGaveUp(loan.heldUpAt, loan.arrived, loan.deadline)
	}
}

func (c *Conn) endLoan() {
	if c.loan.nesting != nil {
		c.endNesting()
	}
	c.loan.heldUpAt = nil
}

// passOn is the short way for the most common wait: one lane at its MaxOpen, with no rival. It
// gives a returned connection to the next waiter, and tells whether it did. The long way gives
// the same result, in more than twice the time.
func (l *Lane) passOn(c *Conn) bool {
	if !l.sched.hasNothingToDecide() || !c.reclaimable() || !l.isUncontested(c.weight) {
		return false
	}
	l.sortOutLate()
	w := l.line.front()
	if w.silent {
		return false
	}
	l.heldUpAt = &l.pool.own
	c.grant(l, &w.Request)
	w.serve(c)
	return true
}

// Readied takes back a connection that has been cleaned.
func (c *Conn) Readied() {
	c.answered = c.now()
	c.put()
}

// put closes a connection that nobody holds, or leaves it idle for the next decision.
func (c *Conn) put() {
	if why := c.unfitness(); why != StillGood {
		c.Close(why)
	} else {
		c.park()
	}
}

func (c *Conn) park() {
	p, now := c.pool, c.now()
	if c.state != idle {
		c.makeIdle()
	}
	c.since = now
	if c.kept {
		p.alarm.setBy(now + c.serverIdle)
		return
	}
	p.alarm.setBy(min(now+c.serverIdle, now+p.config.IdleTimeout, c.expires))
	if p.own.open+p.own.planned > p.own.max {
		p.own.changed()
	}
	for i := range c.members {
		m := &c.members[i]
		m.limit.returned.PushBack(&m.returned)
		if m.limit.open+m.limit.planned > m.limit.max {
			m.limit.changed()
		}
	}
	if len(p.families) > 0 {
		c.offerToFamilies()
	}
}

// unfitness returns why a connection that nobody holds must be closed, or StillGood.
func (c *Conn) unfitness() CloseReason {
	switch {
	case c.pool.sched.closed:
		return ClosedByShutdown
	case c.Retired():
		return ClosedByReset
	case c.kept:
		return StillGood
	case c.pool.access == Held:
		return ClosedByReset
	case c.now() >= c.expires:
		return ClosedLifetime
	}
	return c.leaving
}
