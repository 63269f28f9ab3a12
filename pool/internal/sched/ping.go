package sched

import (
	"cmp"
	"time"
)

// Check is the outcome of a checkout's ping, or of the move that stands in for one.
type Check struct {
	Began Time
	// Late tells that it took longer than the caller allowed, or ended in a timeout.
	Late   bool
	Failed bool
	// Adopted tells that the connector has taken a moved connection over, with that Session.
	Adopted bool
	Session Session
	// CallerLeft tells that the caller can take no connection any more, and GaveUp that this is
	// because its context has ended.
	CallerLeft, GaveUp bool
	// Unwanted tells that the dial beside the ping has served the caller, or refused it.
	Unwanted bool
}

// Checked lends a connection that has passed its check, and otherwise puts it back or has it
// closed. It returns why it is closed, if it is for a fault. A caller who is not served must
// [Lane.Wait] again, and then goes first.
func (c *Conn) Checked(r *Request, k Check) (lent bool, why CloseReason) {
	p, l, now := c.pool, c.lane, c.now()
	c.endRace()
	if k.Adopted {
		c.adopted(k.Session)
	}
	if k.Late && !k.Failed {
		p.server.health.AnsweredLate(now-k.Began, now)
	}
	mayLend := !p.sched.closed && p.access != Refused && !c.killed
	if !k.Failed && mayLend && !k.Unwanted {
		c.lend(l, r)
		return true, StillGood
	}

	if k.GaveUp && r.number != 0 {
		l.noteGaveUp(l.learner(l.heldUpAt), r.Arrived, r.Deadline)
	}
	r.retries = true
	r.Expires = max(r.Expires, r.Arrived+p.config.WaitTimeout) + now - k.Began // The ping is no part of the wait.
	if !k.Failed {
		c.answered = now
		c.Decline()
		return false, StillGood
	}
	why = c.whyCheckFailed(k)
	c.Close(why)
	switch {
	case why == ClosedMoveFailed:
		p.moves.failed = p.driversFamily()
	case why == ClosedPingFailed && k.Late:
		r.silent, r.silentSince = true, k.Began
		p.closeSuspects(k.Began)
	case why == ClosedPingAbandoned:
		p.server.health.PingCutOff(now)
	}
	return false, why
}

func (c *Conn) whyCheckFailed(k Check) CloseReason {
	switch {
	case c.pool.sched.closed:
		return ClosedByShutdown
	case k.CallerLeft:
		return ClosedPingAbandoned
	case c.mustAdopt && !k.Late:
		return ClosedMoveFailed
	}
	return ClosedPingFailed
}

// Killed tells that an off-boarding has given up on the connection, and on whoever is checking it.
func (c *Conn) Killed() bool { return c.killed }

// IsKept tells whether the connection's session holds something that its owner would miss.
func (c *Conn) IsKept() bool { return c.kept }

// PingsApart tells whether the connection's check should run on a goroutine of its own, where it
// can outlast its caller. That is dearer, but breaking a ping off costs its connection, and on a
// server that answers more slowly than callers wait, every checkout would.
func (c *Conn) PingsApart() bool { return c.pool.server.health.CutsPingsOff(c.now()) }

// Orphan lets a check go on whose caller has left. The lane's next waiter counts on it as on a
// dial, so it gets only about the time that a live connection could need, which Orphan returns.
// Report its end with [Conn.OrphanChecked].
func (c *Conn) Orphan(began Time) (timeLeft time.Duration) {
	speed, now := &c.pool.server.health, c.now()
	c.endRace()
	c.endLoan()
	c.setState(readying, c.lane)
	speed.PingCutOff(now)
	return max(now-began, speed.Slow(now), speed.LoginTime)
}

// OrphanChecked is Checked for a connection that has no caller.
func (c *Conn) OrphanChecked(k Check) (why CloseReason) {
	p, now := c.pool, c.now()
	if k.Adopted {
		c.adopted(k.Session)
	}
	if k.Failed {
		why = c.whyCheckFailed(k)
		c.Close(why)
		if why == ClosedMoveFailed {
			p.moves.failed = p.driversFamily()
		}
		return why
	}
	if k.Late {
		p.server.health.AnsweredLate(now-k.Began, now)
	}
	c.answered = now
	c.offerFresh()
	return StillGood
}

// RecentLateAnswer returns how long the connection's server has lately taken over a late ping, or 0.
// Until one has been answered, a slow login hints at it, since a login takes several round trips.
func (c *Conn) RecentLateAnswer() time.Duration {
	speed, now := &c.pool.server.health, c.now()
	return cmp.Or(speed.Slow(now), min(speed.SlowLogin(now), c.pool.config.PingTimeout)/2)
}

// PingLate has the caller of a late ping wait for a new connection as well, as the waiter w. It
// is served by whichever answers first. For a kept session, another connection is of no use, so
// PingLate gives the ping up instead, and returns false.
func (c *Conn) PingLate(w *Waiter, id ID, r Request, began Time) (races bool) {
	if c.kept {
		c.giveUpPing()
		return false
	}
	r.retries, r.silent, r.silentSince, r.Expires = true, true, began, Never
	r.PassesHold = true
	c.lane.enqueue(w, id, &r, c)
	c.pool.racers.PushBack(&w.aside)
	c.pool.alarm.setBy(c.now()) // By then, its dial has begun if it can.
	return true
}

// raceTick is how often a race that has no dial checks whether to give its ping up.
const raceTick = 20 * time.Millisecond

func (p *Pool) reviewRaces() {
	for w := range p.racers.All {
		if c := w.racing; c.state == checking && !c.pingGivenUp && w.givesUpPing() {
			c.giveUpPing()
		}
		p.alarm.setBy(p.sched.now + raceTick)
	}
}

func (c *Conn) giveUpPing() {
	c.recount(func() { c.pingGivenUp = true })
	c.pool.sched.answer(Answer{Kind: GiveUpPing, Conn: c})
}

func (c *Conn) endRace() {
	if c.pingGivenUp {
		c.recount(func() { c.pingGivenUp = false })
	}
}

// givesUpPing decides when a late ping is given up, and its connection closed. That makes room
// for a new one where there is none, but on a slow server it throws a good connection away.
func (w *Waiter) givesUpPing() bool {
	p, s, now := w.lane.pool, w.lane.pool.server, w.lane.sched.now
	outOfTime := now >= max(w.silentSince+p.config.PingTimeout, w.Arrived+p.config.WaitTimeout)
	switch {
	case outOfTime:
		return true
	case w.hasDialUnderWay():
		return false
	case s.health.QuickBeside(w.silentSince):
		return true // The server is quick, so the socket is dead.
	case p.health.Refuses(now) || s.health.Refuses(now):
		return true
	}
	// One connection goes at a time, and the login in its place tells a slow server from dead sockets.
	full := w.lane.obstacleFor(w).limit
	if full == nil || full.kind == MaxOpen {
		full = &p.own
	}
	if full = full.whole; full.closing+full.givenUp > 0 {
		return false
	}
	if full == &p.own {
		return p.count[dialing] == 0
	}
	return !s.health.DialingSince(w.silentSince)
}

func (w *Waiter) hasDialUnderWay() bool {
	l := w.lane
	other := l.line.front()
	for range l.incoming {
		if other == w {
			return true
		}
		other = l.line.behind(other)
	}
	return false
}

// closeSuspects follows a ping that began then and stayed silent. If a login was quick
// meanwhile, the socket was dropped, and likely so were the others that have been idle since.
func (p *Pool) closeSuspects(ping Time) {
	if !p.server.health.QuickBeside(ping) {
		return
	}
	closeOlder := func(c *Conn) bool {
		if c.reclaimable() && c.since <= ping {
			c.Close(ClosedSuspect)
		}
		return true
	}
	p.idle.All(closeOlder)
	for _, f := range p.families {
		f.returned.All(closeOlder)
	}
}
