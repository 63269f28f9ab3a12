package sched

import "github.com/pconn/pconn/pool/internal/intrusive"

// sockets is the part of a limit that deals with open connections, held or not. A limit that
// only bounds what is held, as a class does, leaves it empty.
type sockets struct {
	open     int // in any state, from the start of the dial to the end of the close
	closing  int // the part of open that is about to be freed
	hung     int // the part that should have been freed by now
	keptIdle int // the part that is idle, and must not be closed
	planned  int // not part of open: dials that are admitted, and have not begun

	recalled int // spare sockets that are about to be given back
	givenUp  int // late pings that have been broken off, and will end in a close
	lightest int // the least weight of a connection under the limit

	conns intrusive.List[member]
	// returned is in the order of the last return. A connection that is lent stays in it, to
	// keep checkouts short, and is dropped when it comes to the front.
	returned intrusive.List[member]
	extended intrusive.List[member] // those that have spare sockets
	plans    intrusive.List[Conn]   // the dials that wait for a close under this limit
}

// member is a connection's place in the lists of one limit.
type member struct {
	returned      intrusive.Link[member]
	limit         *Limit
	conn          *Conn
	all, extended intrusive.Link[member]
}

// sampleSize bounds every search among the connections of a limit, so that none grows with
// the size of the registry. Under the default budgets, it covers all that matter.
const sampleSize = 256

// sample yields the connections under the limit, or that many of them.
func (l *Limit) sample(yield func(*Conn) bool) {
	if l.kind == MaxOpen {
		l.pool.conns.All(yield)
		return
	}
	seen := 0
	for m := range l.whole.conns.All {
		if seen++; seen > sampleSize || l.covers(m.conn) && !yield(m.conn) {
			return
		}
	}
}

// count adds a connection to the limit's counts, or takes it out.
func (l *Limit) count(c *Conn, sign int) {
	units := sign * l.units(c.weight)
	switch {
	case c.state == planned:
		l.planned += units
		return
	case c.state == closing:
		l.closing += units
	case c.state == hung:
		l.hung += units
	case c.state == idle && c.kept:
		l.keptIdle += units
	case !l.countsConns:
		l.recalled += sign * c.spares.expected
	}
	if c.pingGivenUp {
		l.givenUp += sign
	}
	l.open += units
}

// staying returns how much is taken by connections that are not on their way out.
func (l *Limit) staying() int { return l.open - l.closing - l.hung }

// stuck returns how much of the limit is lost to hung sockets. Those above it are left out:
// after a limit is lowered, slow closes would otherwise take all connections below it with them.
func (l *Limit) stuck() int {
	if l.hung == 0 {
		return 0
	}
	return min(l.hung, max(l.max-l.staying(), 0))
}

// unavailable returns how much of the limit nobody holds, and yet no close can free.
func (l *Limit) unavailable() int { return l.keptIdle + l.stuck() }

// fits tells whether a connection of that weight could be opened now, beside those that are planned.
func (l *Limit) fits(sockets int) bool { return l.open+l.planned+l.units(sockets) <= l.max }

// excess returns how much must be closed to get within the limit, with the planned dials.
func (l *Limit) excess() int { return l.staying() + l.stuck() + l.planned - l.recalled - l.max }

// makeRoom frees what the planned dials need, and that many more units. It closes idle
// connections, the longest idle first. If there are none, it recalls spare sockets.
func (l *Limit) makeRoom(more int) {
	for l.excess()+more > 0 {
		if c := l.longestIdle(); c != nil {
			l.evict(c)
		} else if l.countsConns || !l.recall(0, anyConn) {
			return
		}
	}
}

func (l *Limit) evict(c *Conn) {
	switch {
	case l.staying() > l.max:
		c.Close(ClosedOverLimit)
	case l.countsConns:
		c.Close(ClosedSuspect) // A pool dials beside its idle connections only after a silent ping.
	default:
		if plan := l.plans.Front(); plan != nil {
			plan.pool.noteReplaced(c)
		}
		c.Close(ClosedReclaimed)
	}
}

// longestIdle returns the connection to close next, or nil.
func (l *Limit) longestIdle() *Conn {
	if l.kind == MaxOpen {
		return l.pool.longestIdle()
	}
	for c := range l.idleConns {
		if !c.fillsWatchersSlot() {
			return c
		}
	}
	return nil
}

// idleConns yields the connections that may be closed or moved, the longest idle first.
func (l *Limit) idleConns(yield func(*Conn) bool) {
	for m := range l.returned.All {
		if !m.conn.reclaimable() {
			l.returned.Remove(&m.returned)
		} else if !yield(m.conn) {
			return
		}
	}
}
