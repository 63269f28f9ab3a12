package sched

import "time"

// spares counts the sockets that a connection can do without. They are part of its weight.
type spares struct {
	count    int
	asked    int  // those that have been recalled, and have not come back
	expected int  // those of them that waiters still count on
	until    Time // when they stop counting on them
}

// recallTime is how long waiters count on a recalled socket. One that is at work may not come back soon.
const recallTime = 250 * time.Millisecond

func (p *Pool) fits(sockets int) bool {
	for _, l := range p.budgets {
		if !l.fits(sockets) {
			return false
		}
	}
	return true
}

// Extend takes a spare socket, if there is room that no waiter needs. Otherwise it begins to free
// some, where that is fair.
func (c *Conn) Extend() bool {
	p, l := c.pool, c.lane
	if l == nil || p.sched.closed || !l.class.limit.isOpenTo(1) {
		return false
	}
	if p.config.Named && !l.class.headroom.isOpenTo(1) {
		return false
	}
	for _, budget := range p.budgets {
		if budget.lacksRoom.Len()+budget.plans.Len() > 0 {
			return false
		}
	}
	hasRoom := true
	for _, budget := range p.budgets {
		if !budget.isOpenTo(1) {
			hasRoom = false
			if budget.recalled == 0 {
				budget.recall(p.sockets+1, anyConn)
			}
		} else if !budget.fits(1) {
			hasRoom = false
			budget.makeRoom(1)
		}
	}
	if !hasRoom {
		p.server.peakDemand = max(p.server.peakDemand, p.server.demand()+1)
		return false
	}
	c.changeSpares(func() { c.weight++; c.spares.count++ })
	return true
}

// ReleaseSpare gives a spare socket back, which had or had not been recalled.
func (c *Conn) ReleaseSpare(wasRecalled bool) {
	c.changeSpares(func() {
		c.weight--
		c.spares.count--
		if wasRecalled {
			c.spares.asked--
			c.spares.expected = max(c.spares.expected-1, 0)
		}
	})
}

func (c *Conn) changeSpares(change func()) {
	c.recount(change)
	c.listSpares()
}

// listSpares keeps the limits' lists of the connections from which a socket can be recalled.
func (c *Conn) listSpares() {
	hasSome := c.spares.count > c.spares.asked && c.state < planned
	for i := range c.members {
		if m := &c.members[i]; hasSome {
			m.limit.extended.PushBack(&m.extended)
		} else {
			m.limit.extended.Remove(&m.extended)
		}
	}
}

func anyConn(*Conn) bool { return true }

// recallFor asks spare sockets back for a waiter who has no room, also from the idle connection that
// it would take, which may be nil. It tells whether enough are coming.
func (l *Limit) recallFor(n need, idle *Conn) bool {
	helps := anyConn
	if class := l.class; class != nil {
		// Where only the reserves keep the class out, room that another class gives back helps too.
		isAtMax := l.held+n.sockets > l.max
		helps = func(c *Conn) bool {
			other := c.lane.class
			return other == class || !isAtMax && other.limit.held > other.Reserved
		}
	}
	isOfUse := func(c *Conn) bool { return c == idle || (c.lane != nil && helps(c)) }
	for l.roomFor(n)+l.whole.recalled < n.sockets {
		if !l.whole.recall(0, isOfUse) {
			return false
		}
	}
	return l.whole.recalled > 0
}

// recall asks a spare socket back from the pool that has the most sockets, if that is more than
// richerThan. It tells whether there was one.
func (l *Limit) recall(richerThan int, helps func(*Conn) bool) bool {
	var from *Conn
	seen := 0
	for m := range l.extended.All {
		if seen++; seen > sampleSize {
			break
		}
		c := m.conn
		if sockets := c.pool.sockets - c.spares.expected; sockets > richerThan && helps(c) {
			from, richerThan = c, sockets
		}
	}
	if from == nil {
		return false
	}
	from.changeSpares(func() { from.spares.asked++; from.spares.expected++ })
	from.spares.until = l.sched.now + recallTime
	from.pool.recallsDue = min(from.pool.recallsDue, from.spares.until)
	from.pool.alarm.setBy(from.spares.until)
	l.sched.answer(Answer{Kind: Recall, Conn: from})
	return true
}

func (p *Pool) expireRecalls() {
	if p.sched.now >= p.recallsDue {
		p.recallsDue = Never
		for c := range p.conns.All {
			switch {
			case c.spares.expected == 0:
			case p.sched.now >= c.spares.until:
				c.recount(func() { c.spares.expected = 0 })
			default:
				p.recallsDue = min(p.recallsDue, c.spares.until)
			}
		}
	}
	p.alarm.setBy(p.recallsDue)
}

// Grow raises the weight of a connection, not counting its spare sockets, and that of the pool's
// later ones. If there is no room, the connection is closed when nobody holds it.
func (c *Conn) Grow(weight int) (hadRoom bool) {
	p := c.pool
	more := weight - (c.weight - c.spares.count)
	if more <= 0 {
		return true
	}
	p.weight = max(p.weight, weight)
	p.changed()
	classHasRoom := c.lane == nil || c.lane.class.limit.hasRoomFor(need{sockets: more, nested: true})
	if p.fits(more) && classHasRoom {
		if c.leaving == ClosedOverLimit {
			c.leaving = StillGood
		}
		c.recount(func() { c.weight += more })
		return true
	}
	c.leaving = ClosedOverLimit
	if c.state == idle {
		c.Close(ClosedOverLimit)
		return false
	}
	for _, l := range p.budgets {
		if weight > l.max {
			return false
		}
	}
	for _, l := range p.budgets {
		l.makeRoom(more)
	}
	return false
}

// IsOpen tells whether the connection has not begun to close.
func (c *Conn) IsOpen() bool { return c.state != closing && c.state != gone }

// MayBeJoinedBy tells whether a caller of that pool may use the connection beside its borrower.
func (c *Conn) MayBeJoinedBy(p *Pool) bool {
	isCurrent := !c.Retired() && c.born >= p.retiredAt && c.leaving != ClosedReclaimed
	if c.state != inUse || !isCurrent || p.server.settings.Paused || len(p.budgets) != len(c.members) {
		return false
	}
	for _, l := range p.budgets {
		if !c.isUnder(l) {
			return false
		}
	}
	return true
}

// IsWanted tells whether others have waited a while for the room that the connection takes.
func (c *Conn) IsWanted() bool {
	for _, l := range c.pool.budgets {
		if c.now()-max(l.starvedSince, c.since) >= savingTime {
			return true
		}
	}
	return false
}
