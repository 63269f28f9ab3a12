package sched

import "slices"

// Access says whether an operator lets a pool's callers in.
type Access uint8

const (
	// Open is the usual state.
	Open Access = iota
	// Held callers wait, in nobody's way, and the pool's connections are closed as they come back.
	Held
	// Refused callers are turned away.
	Refused
)

// SetAccess changes whether the pool's callers are let in.
func (p *Pool) SetAccess(access Access) {
	if access == p.access {
		return
	}
	p.access = access
	p.changed()
	if access != Open {
		p.warmth.wanted = false
		for c := range p.idle.All {
			c.put()
		}
	}
	p.applyHold()
}

func (p *Pool) applyHold() {
	for w := range p.waiters.All {
		w.setOnHold(p.holdsBack(w))
	}
}

// holdsBack tells whether a waiter has to wait for the end of a hold. The owner of a kept session
// has not, since the hold waits for that session.
func (p *Pool) holdsBack(w *Waiter) bool {
	return p.access == Held && !w.PassesHold && p.own.keptIdle == 0
}

func (w *Waiter) setOnHold(onHold bool) {
	switch {
	case onHold == w.onHold:
	case onHold:
		w.lane.line.leave(w)
		if w.outer != nil {
			w.stopFollowing()
		}
		w.standing = inTurn
	default:
		w.lane.joinLine(w)
	}
	w.onHold = onHold
}

// Reset closes the pool's idle connections, and marks the others to be closed. It also ends its
// dials and its back-off.
func (p *Pool) Reset() {
	p.server.NoteReset()
	p.retiredAt = p.server.retiredAt
	p.forgetFailures()
	p.weight = p.config.Weight
	p.watcherSlot.until = 0
	for c := range p.conns.All {
		switch c.state {
		case idle:
			c.Close(ClosedByReset)
		case dialing: // It may use the old password, or reach the old primary.
			c.Hang()
			p.sched.answer(Answer{Kind: AbandonDial, Conn: c})
		default:
		}
	}
	p.changed()
}

// Leases returns the connections that borrowers have, with the idle ones that hold a kept session.
func (p *Pool) Leases() (leases []*Conn) {
	for c := range p.conns.All {
		if c.state == inUse || c.state == idle && c.kept {
			leases = append(leases, c)
		}
	}
	return leases
}

// Dismiss has the connection closed when it comes back, and lets nobody join it.
func (c *Conn) Dismiss() { c.leaving = ClosedReclaimed }

// Condemn sees to it that no connection which the pool has now is lent again, not even to a caller
// who is pinging it.
func (p *Pool) Condemn() {
	for c := range p.conns.All {
		c.killed = c.state != planned
	}
}

// Conns counts the pool's connections, from the start of their dial to the end of their close.
func (p *Pool) Conns() int { return p.own.open }

// IsAtWork tells whether the pool has a connection, or a waiter who may get one.
func (p *Pool) IsAtWork() bool {
	return p.Conns() > 0 || slices.ContainsFunc(p.lanes, func(l *Lane) bool { return l.line.len > 0 })
}
