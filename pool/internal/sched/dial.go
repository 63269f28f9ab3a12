package sched

import "math/rand/v2"

// mayDialFor tells whether the key's own health lets one more dial be planned.
func (p *Pool) mayDialFor(w *Waiter) bool {
	if p.awaitsMove() && !w.silent {
		return false
	}
	return p.dialTurns() > 0 && !p.isOutOfLoginTries()
}

// dialTurns returns how many more dials the key may begin.
func (p *Pool) dialTurns() int {
	now := p.sched.now
	if p.health.Paused(now) {
		p.alarm.setBy(p.health.Until)
	}
	running := p.count[planned] + p.count[dialing]
	turns := p.health.Turns(running, p.working(), now)
	if p.moves.failed != nil {
		turns = min(turns, 1-running) // One dial is to find out what is wrong.
	}
	if p.login != nil && !p.login.health.Well() {
		turns = min(turns, p.login.turnsFor(p))
	}
	return turns
}

// isBackingOff tells whether a dial that is planned could not begin for a while.
func (p *Pool) isBackingOff() bool {
	now := p.sched.now
	loginPaused := p.login != nil && p.login.health.Paused(now)
	return p.health.Paused(now) || loginPaused || p.server.health.Refuses(now)
}

// isFailing tells whether the key's next dial is likely to hold a slot for long, and in vain.
func (p *Pool) isFailing() bool {
	slowToFail := p.health.SlowToFail() || p.login != nil && p.login.health.SlowToFail()
	return slowToFail && !p.config.Watcher
}

// dial belongs to no caller: whoever is first in the pool when it ends gets the connection.
func (c *Conn) dial() {
	p, l, s := c.pool, c.lane, c.pool.sched
	cause := NoID
	if w := l.line.at(l.incoming - l.plans.Len() - 1); w != nil {
		cause = w.id
	}
	c.born, c.since = s.nextNumber(), s.now
	c.setState(dialing, l)
	p.server.health.DialStarted(s.now)
	p.server.replaced.countDial()
	s.answer(Answer{Kind: Dial, Conn: c, Pool: p.id, Waiter: cause, Class: l.classIndex})
}

func (p *Pool) dialEnded(c *Conn) {
	p.server.health.DialEnded(c.since)
	p.server.logins.changed()
}

// Dialed brings a new connection into its pool. It tells whether this dial has shown that the
// server's moves keep failing, so that they now rest.
func (c *Conn) Dialed(session Session) (movesRest bool) {
	p, s, now := c.pool, c.pool.server, c.now()
	s.health.DialSucceeded(c.since, now)
	movesRest = p.noteDialAfterMove()
	p.loggedIn()

	life := p.config.MaxLifetime
	c.landed, c.answered, c.paidOffAt = now, now, now+payOffTime(now-c.since)
	c.expires = now + life - rand.N(life/10+1)
	c.serverIdle = session.ServerIdle
	c.recount(func() { c.movable = session.Movable })
	if w := c.offerFresh(); w != nil && w.silent {
		p.closeSuspects(w.silentSince)
	}
	return movesRest
}

// offerFresh lends a connection that has just answered to the pool's first waiter, and returns
// that waiter or nil. It serves once even if a budget has dropped meanwhile, since closing it
// would not help sooner.
func (c *Conn) offerFresh() *Waiter {
	p := c.pool
	wasAbandoned := c.state == hung
	c.park()
	var first *Lane
	for _, l := range p.lanes {
		if l.line.len == 0 {
			continue
		}
		l.sortOutLate()
		w := l.line.front()
		fits := l.class.limit.hasRoomFor(need{sockets: c.weight, nested: true})
		if fits && (first == nil || l.rank(w, ownConn).Before(first.rank(first.line.front(), ownConn))) {
			first = l
		}
	}
	mayServe := !c.Retired() && !p.server.settings.Paused && !p.sched.closed && !wasAbandoned
	if first == nil || !mayServe {
		c.put()
		return nil
	}
	w := first.line.front()
	c.lend(first, &w.Request)
	w.serve(c)
	return w
}

// Fault says whose trouble a failed dial is.
type Fault uint8

// The first four are those of package pool. The others are kinds of FaultKey.
const (
	FaultKey Fault = iota
	FaultServer
	FaultServerFull
	FaultAccountFull
	FaultPassword
	FaultMissing
)

// failure is the error of a dial, with the moment at which it became known.
type failure struct {
	error
	number int64
}

// DialFailed backs off whoever a failure belongs to. It follows the event that ended the dial
// or the move, which began then.
func (p *Pool) DialFailed(err error, fault Fault, began Time) {
	s, now := p.server, p.sched.now
	f := &failure{err, p.sched.nextNumber()}
	p.lastFailure = f.number
	switch fault {
	case FaultServer:
		s.health.Unreachable(&p.health, s.pools, f, began, now)
	case FaultServerFull:
		s.health.Full(f, s.budget.open, began, now)
		s.updateBudget()
	case FaultAccountFull:
		p.accountFull(f)
	case FaultMissing:
		p.health.Missing(f, began, now)
	case FaultPassword:
		p.passwordRefused(f, began)
	case FaultKey:
		p.health.Refused(f, began, now)
	}
	if isOwn := fault == FaultKey || fault >= FaultPassword; isOwn {
		// Or a key whose password has changed would knock for good.
		p.warmth.wanted, p.warmth.proven = false, false
	}
	p.changed()
	if s.health.Refuses(now) {
		s.reviewWaiters()
	}
}

// DialCounts tells whether a failure of the connection's dial is to be reported. One that was
// abandoned has been reported or retired, and one that has outgrown its room is tried again with more.
func (c *Conn) DialCounts() bool {
	return c.state == dialing && c.leaving == StillGood && !c.pool.sched.closed
}
