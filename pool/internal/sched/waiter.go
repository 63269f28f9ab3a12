package sched

import (
	"time"

	"github.com/pconn/pconn/pool/internal/intrusive"
)

// Waiter is a request that is parked in its lane. It can be used again once its wait has ended.
type Waiter struct {
	Request
	id        ID
	lane      *Lane
	queued    bool
	onHold    bool // It is in no line, and waits for the end of a hold.
	indexed   bool
	standing  standing
	overdueAt Time // while it is late

	racing  *Conn // whose ping its caller is still waiting for
	outer   *Conn // what its caller seems to hold already
	refusal *Refusal

	inLine, byExpiry, byCaller intrusive.Link[Waiter]
	// A waiter follows an outer connection or races a ping, never both.
	aside intrusive.Link[Waiter]
}

// Wait parks a request. Outers are the connections that its task is known to hold. The wait ends
// with the answer Grant or Refuse, or with [Waiter.Leave].
func (l *Lane) Wait(w *Waiter, id ID, r *Request, outers []*Conn) {
	s := l.sched
	l.enqueue(w, id, r, nil)
	if !w.onHold && (len(outers) > 0 || s.now < s.callers.watchUntil) {
		w.findOuter(outers)
	}
	if s.crowd.waiting > s.config.MaxWaiters && !r.retries {
		s.decide() // It may not have to wait at all.
		s.limitWaiters(w)
	}
}

func (l *Lane) enqueue(w *Waiter, id ID, r *Request, racing *Conn) {
	p, s := l.pool, l.sched
	if r.number == 0 {
		r.number = s.nextNumber()
	}
	*w = Waiter{Request: *r, id: id, lane: l, queued: true, standing: inTurn, racing: racing}
	w.inLine.Item, w.byExpiry.Item, w.byCaller.Item, w.aside.Item = w, w, w, w
	if r.retries {
		w.standing = retrying
	}

	var later *intrusive.Link[Waiter]
	for other := p.waiters.Back(); other != nil && other.Expires > w.Expires; other = other.byExpiry.Prev() {
		later = &other.byExpiry
	}
	p.waiters.InsertBefore(&w.byExpiry, later)
	if p.waiters.Len() == 1 {
		p.beginWaiting()
	}
	p.loginTries++
	p.alarm.setBy(w.Expires)
	l.class.waiting++
	s.crowd.add(p)
	s.callers.add(w)

	if w.onHold = p.holdsBack(w); !w.onHold {
		l.joinLine(w)
	}
	if w.UnlessPaused {
		p.mayLeavePause++
	}
	if p.waiters.Len() == 1 || p.access != Open || p.server.settings.Paused {
		p.changed()
	}
}

// leaseTimeMemory is how long the length of a pool's leases is remembered, when there are no more.
const leaseTimeMemory = time.Minute

func (p *Pool) beginWaiting() {
	p.server.waiting.PushBack(&p.waitingLink)
	p.loginTries = 0
	if p.own.held == 0 && p.sched.now-p.returnedAt > leaseTimeMemory {
		p.leaseTime = 0
	}
}

func (l *Lane) joinLine(w *Waiter) {
	if l.line.len == 0 {
		l.servedAt, l.heldUpAt = l.sched.now, nil
	}
	l.line.join(w)
	if l.line.len == 1 || !l.waitsOnlyForBorrowers() {
		l.pool.changed()
	}
}

// Queued tells whether the wait goes on.
func (w *Waiter) Queued() bool { return w.queued }

func (w *Waiter) isRacing() bool { return w.racing != nil }

// trusts tells whether the waiter would take an idle connection. After a silent ping, a caller
// has no time to try another that may be as dead.
func (w *Waiter) trusts(c *Conn) bool {
	if !w.silent {
		return true
	}
	return !w.isRacing() && c.since > w.silentSince
}

// serve ends the wait with a connection that has been granted to it.
func (w *Waiter) serve(c *Conn) {
	l, now := w.lane, w.lane.sched.now
	if now < l.sched.learntUntil {
		for limit := range l.limitsOver {
			limit.patience.served(&w.Request, now)
		}
	}
	l.servedAt = now
	if w.standing == nested {
		c.inheritNesting(w)
	}
	w.dequeue()
	l.sched.answer(Answer{Kind: Grant, Waiter: w.id, Conn: c})
}

// Departure is why a caller ends its wait.
type Departure uint8

const (
	// Elsewhere is for a caller who has not given up.
	Elsewhere Departure = iota
	// Cancelled is for one whose context was cancelled.
	Cancelled
	// PastDeadline is for one whose deadline has passed.
	PastDeadline
)

// Leave ends a wait at the caller's wish, and returns what held it up. If the caller has given
// up, the limit learns from that.
func (w *Waiter) Leave(why Departure) Obstacle {
	l := w.lane
	obstacle := l.obstacleFor(w)
	if why != Elsewhere && !w.onHold {
		l.noteGaveUp(l.learner(obstacle.limit), w.Arrived, w.Deadline)
		l.searchForNested(obstacle.limit, w)
	}
	if why == PastDeadline {
		l.describe(&obstacle, w)
	}
	w.dequeue()
	return obstacle
}

func (w *Waiter) dequeue() {
	l, p, s := w.lane, w.lane.pool, w.lane.sched
	w.queued = false
	if !w.onHold {
		l.line.leave(w)
	}
	p.waiters.Remove(&w.byExpiry)
	if p.waiters.Len() == 0 {
		p.server.waiting.Remove(&p.waitingLink)
		p.stopAwaitingLogin()
	}
	if w.UnlessPaused {
		p.mayLeavePause--
	}
	l.class.waiting--
	s.crowd.remove(p)
	s.callers.remove(w)
	if w.isRacing() {
		p.racers.Remove(&w.aside)
	} else if w.outer != nil {
		w.stopFollowing()
	}
	if !l.waitsOnlyForBorrowers() {
		p.changed()
	}
}
