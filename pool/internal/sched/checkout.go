package sched

import "time"

// CallerID is the Done channel of a caller's context, or nil. The scheduler only compares it.
type CallerID = <-chan struct{}

// Request is one call for a connection. It lasts through failed pings.
type Request struct {
	Arrived  Time
	Deadline Time // or Never
	// Expires is when its WaitTimeout has passed.
	Expires Time
	Caller  CallerID
	// UnlessPaused has it refused, where others would wait for the end of a pause.
	UnlessPaused bool
	// PassesHold tells that a hold does not apply, since it waits for this caller's other lease.
	PassesHold bool

	retries     bool  // one of its pings has failed
	silent      bool  // one of them got no answer
	silentSince Time  // when that one began
	number      int64 // in the order of arrival; 0 until it has to wait
}

func (r *Request) mayHangUp() bool { return r.Caller != nil }

// loan is what a connection remembers of the caller who has it.
type loan struct {
	caller CallerID
	// These are set if the caller had to wait.
	heldUpAt          *Limit
	arrived, deadline Time
	nesting           *nesting // nil unless it has a part in that
}

// TakeIdle serves a caller at once, if its pool has an idle connection on which no waiter has a
// claim. Otherwise it returns nil, and the caller has to [Lane.Wait].
func (l *Lane) TakeIdle(r *Request) *Conn {
	p := l.pool
	// The most recently used goes first, so that the rest can time out after a burst.
	c := p.idle.Back()
	if c == nil || p.waiters.Len() > 0 || p.access != Open {
		return nil
	}
	if c.kept || c.staleness() != StillGood || !l.isUncontested(c.weight) {
		return nil
	}
	c.grant(l, r)
	return c
}

// newestIdle returns the connection to hand out, or nil.
func (p *Pool) newestIdle() *Conn {
	for c := p.idle.Back(); c != nil; c = p.idle.Back() {
		why := c.staleness()
		if why == StillGood {
			return c
		}
		c.Close(why)
	}
	return nil
}

func (p *Pool) longestIdle() *Conn {
	for c := range p.idle.All {
		if c.reclaimable() {
			return c
		}
	}
	return nil
}

// grant makes a connection the caller's, to use at once or to check first.
func (c *Conn) grant(l *Lane, r *Request) {
	c.mustPing = c.now()-c.answered >= c.pool.config.PingAfter
	if c.mustPing || c.mustAdopt {
		c.take(checking, l)
		return
	}
	c.lend(l, r)
}

// Checks tells what the caller who was granted the connection must do before it is lent. If
// that is nothing, it is lent already. Otherwise, report the outcome with [Conn.Checked].
func (c *Conn) Checks() (adopt, ping bool) { return c.mustAdopt, c.mustPing }

func (c *Conn) lend(l *Lane, r *Request) {
	c.take(inUse, l)
	c.mustPing = false
	c.since = c.now()
	c.loan.caller = r.Caller
	if r.number != 0 {
		c.loan.heldUpAt, c.loan.arrived, c.loan.deadline = l.learner(l.heldUpAt), r.Arrived, r.Deadline
	}
	if l.sched.now < l.sched.callers.watchUntil && l.keepsSlotForNested() {
		c.indexLoan()
	}
	l.pool.server.noteDemand()
}

// Lent tells whether a borrower has the connection, and since when.
func (c *Conn) Lent() (since Time, isLent bool) { return c.since, c.state == inUse }

// Decline takes back a granted connection whose caller has gone before it could check it.
func (c *Conn) Decline() {
	c.endLoan()
	c.put()
	c.pool.changed()
}

// staleness returns why an idle connection is too old to hand out, or StillGood.
func (c *Conn) staleness() CloseReason {
	switch now := c.now(); {
	case now >= c.expires && !c.kept:
		return ClosedLifetime
	case now >= c.since+c.serverIdle:
		return ClosedIdle
	}
	return StillGood
}

// Session is what a connector says of a connection that has just logged in.
type Session struct {
	Movable bool
	// ServerIdle is how long it may lie idle, before its server drops it.
	ServerIdle time.Duration
}
