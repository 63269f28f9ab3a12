package sched

import (
	"time"

	"github.com/pconn/pconn/pool/internal/intrusive"
)

// state is where a connection is in its life.
type state uint8

const (
	idle     state = iota // in the pool
	checking              // a caller is pinging it, or moving it to its key
	inUse                 // a borrower has it
	readying              // it is being cleaned, or its ping goes on without a caller
	dialing               // the connector is dialing
	planned               // it is admitted, and its dial waits for a close or a turn
	closing               // the connector is closing it
	hung                  // the connector is in a call that nobody waits for any more
	gone                  // it holds no slot
	states
)

// Conn is a slot in the limits, and what the scheduler knows of the connection that fills it.
type Conn struct {
	pool   *Pool
	lane   *Lane // whose callers use it or wait for it; nil while it is idle or on its way out
	id     ID
	state  state
	weight int // in sockets, with its spare ones

	kept        bool // its session holds something that its owner would miss
	movable     bool
	mustPing    bool
	mustAdopt   bool // it has moved, and its new connector has not taken it over yet
	leaving     CloseReason
	killed      bool // it is lent no more, also to a caller who is pinging it
	ofFailing   bool // it is being dialed for a key that is slow to fail
	pingGivenUp bool

	born       int64 // the scheduler's sequence number when its dial began
	since      Time  // when it began dialing, became idle or was lent
	answered   Time  // it is known to have worked at or after this time
	expires    Time
	serverIdle time.Duration // how long its server lets it be idle

	loan       loan
	inIdle     intrusive.Link[Conn]
	members    []member // one for each of its pool's budgets
	ownMembers [2]member

	landed    Time
	paidOffAt Time // see payOffTime
	spares    spares
	waitsAt   *Limit // while it is planned
	inFamily  [mostFamilies]intrusive.Link[Conn]

	inPool, inLane, inLimit intrusive.Link[Conn]
}

// SetID is called when the owner gets the answer Dial.
func (c *Conn) SetID(id ID) { c.id = id }

// ID returns the owner's number for the connection.
func (c *Conn) ID() ID { return c.id }

func (c *Conn) now() Time { return c.pool.sched.now }

// newConn takes a slot for the lane.
func (l *Lane) newConn(ofFailing bool) *Conn {
	p := l.pool
	c := &Conn{pool: p, lane: l, id: NoID, state: planned, weight: p.weight, ofFailing: ofFailing}
	c.inIdle.Item, c.inPool.Item, c.inLane.Item, c.inLimit.Item = c, c, c, c
	for i := range c.inFamily {
		c.inFamily[i].Item = c
	}
	p.conns.PushBack(&c.inPool)
	c.enterBudgets()
	c.count(+1)
	return c
}

// enterBudgets lists the connection under its pool's budgets, in place of any others.
func (c *Conn) enterBudgets() {
	c.leaveBudgets()
	c.members = c.ownMembers[:]
	if budgets := len(c.pool.budgets); budgets > len(c.ownMembers) {
		c.members = make([]member, budgets)
	}
	for i, l := range c.pool.budgets {
		m := &c.members[i]
		m.limit, m.conn = l, c
		m.all.Item, m.returned.Item, m.extended.Item = m, m, m
		l.conns.PushBack(&m.all)
		if c.state == idle {
			l.returned.PushBack(&m.returned)
		}
	}
	c.listSpares()
}

func (c *Conn) leaveBudgets() {
	for i := range c.members {
		m := &c.members[i]
		m.limit.conns.Remove(&m.all)
		m.limit.returned.Remove(&m.returned)
		m.limit.extended.Remove(&m.extended)
	}
	c.members = nil
}

// Freed gives the slot back. That happens only once the socket is closed.
func (c *Conn) Freed() {
	c.setState(gone, nil)
	c.pool.conns.Remove(&c.inPool)
	c.leaveBudgets()
}

// setState changes the state, and all counts with it. A connection that callers use or wait for is
// charged to their lane.
func (c *Conn) setState(to state, charged *Lane) {
	if c.state == idle {
		c.pool.idle.Remove(&c.inIdle)
	} else if to == idle {
		c.pool.idle.PushBack(&c.inIdle)
	}
	if c.state == dialing {
		c.pool.dialEnded(c)
	}
	c.count(-1)
	c.state, c.lane = to, charged
	c.ofFailing = c.ofFailing && to == dialing
	c.count(+1)
}

// A checkout and its return change only what is held, and need no review of the pool. So they take
// the next two short ways, unless a kept session, which the limits count apart, is involved.

// take is setState for a connection that goes to a caller, or from its caller's ping to its lease.
func (c *Conn) take(to state, l *Lane) {
	if c.kept {
		c.setState(to, l)
		return
	}
	p := c.pool
	if c.state == idle {
		p.idle.Remove(&c.inIdle)
		c.lane = l
		l.hold(c.weight)
	}
	p.count[c.state]--
	p.count[to]++
	c.state = to
}

// makeIdle is setState for a connection that comes back from its borrower.
func (c *Conn) makeIdle() {
	if c.state != inUse || c.kept {
		c.setState(idle, nil)
		return
	}
	p, l := c.pool, c.lane
	p.idle.PushBack(&c.inIdle)
	p.count[inUse]--
	p.count[idle]++
	c.state, c.lane = idle, nil
	l.giveBack(c.weight)
}

// recount makes a change to anything that count reads.
func (c *Conn) recount(change func()) {
	c.count(-1)
	change()
	c.count(+1)
}

// count adds the connection to all counts, or takes it out.
func (c *Conn) count(sign int) {
	p := c.pool
	p.changed()
	if c.state == gone {
		return
	}
	p.count[c.state] += sign
	if c.state != planned {
		p.sockets += sign * c.weight
	}
	if c.lane != nil && sign > 0 {
		c.lane.hold(c.weight)
	} else if c.lane != nil {
		c.lane.giveBack(c.weight)
	}
	if c.isIncoming() {
		c.lane.incoming += sign
	}
	if c.ofFailing {
		p.server.failing.held += sign
		p.server.failing.wake()
	}
	if p.login != nil && (c.state == planned || c.state == dialing) {
		p.login.countDial(sign)
	}
	c.countMoves(sign)
	if c.spares.expected > 0 {
		p.server.wakeClasses() // Any of them may have been counting on its recall.
	}

	p.own.count(c, sign)
	p.own.changed()
	for _, l := range p.budgets {
		l.count(c, sign)
		l.changed()
	}
}

func (c *Conn) isIncoming() bool {
	return c.state == planned || c.state == dialing || c.state == readying
}

// Close has the connection closed in the background.
func (c *Conn) Close(why CloseReason) {
	c.endLoan()
	c.setState(closing, nil)
	c.leaveFamilies()
	c.listSpares()
	c.pool.sched.answer(Answer{Kind: Close, Conn: c, Reason: why})
}

// Hang notes that the connector has overrun its time in a dial, a cleaning or a close. The
// connection keeps its slot, but nobody waits for it any more. Hang tells whether it was a dial.
func (c *Conn) Hang() (wasDialing bool) {
	wasDialing = c.state == dialing
	c.setState(hung, nil)
	return wasDialing
}

// reclaimable tells whether the connection may be closed for somebody else.
func (c *Conn) reclaimable() bool { return c.state == idle && !c.kept }

// Retired tells whether the connection is older than the last reset of its key.
func (c *Conn) Retired() bool { return c.born < c.pool.retiredAt }

func (c *Conn) isUnder(l *Limit) bool {
	if l.kind == MaxOpen {
		return l == &c.pool.own
	}
	for i := range c.members {
		if c.members[i].limit == l.whole {
			return l.covers(c)
		}
	}
	return false
}
