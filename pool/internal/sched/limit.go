package sched

import (
	"slices"

	"github.com/pconn/pconn/pool/internal/intrusive"
)

// Kind says what a limit stands for. Nothing but its explanation depends on that.
type Kind uint8

// The kinds of limit, in the order in which a waiter meets them.
const (
	NoLimit Kind = iota
	MaxOpen
	Cap
	ClassLimit
	FailingKeys
	Logins
	Headroom
	ServerBudget
	ProcessBudget
)

// limitsOf lists the limits, beside its pool's MaxOpen, at which a waiter can be held up. The
// narrowest comes first, so that a waiter who cannot pass it stands in nobody's way at the
// wider ones. A new kind of limit needs a place in this list, and a bound.
func limitsOf(p *path, sort sortOfWaiter) []*Limit {
	class, server := p.class, p.class.server
	if sort.takesKeptSession() {
		return []*Limit{&class.limit} // The session has its place in the budgets already.
	}
	limits := append(slices.Clone(p.caps), &class.limit)
	if sort.isOfFailingKey() {
		limits = append(limits, &server.failing)
	}
	if sort.needsDial() {
		limits = append(limits, &server.logins)
	}
	if sort.isBarredFromHeadroom() {
		limits = append(limits, &class.headroom)
	}
	return append(limits, &server.budget, &server.sched.budget)
}

// Limit bounds what the callers under it may hold together. One type stands for a pool's
// MaxOpen, a cap, a class, both budgets, and the smaller rules that make callers wait.
type Limit struct {
	max  int
	held int // by callers, with what is being dialed or cleaned for them
	// plainMax spares most checkouts a closer look. It is what may be held while nobody waits
	// and nothing is kept back. Whatever may end that sets it to 0.
	plainMax int
	// bound, if it is set, returns the room that is left by what lies outside the limit.
	bound func(need) int
	// lacksRoom has the queues that wait here for room, and lacksClose those that have room
	// but wait for their turn to have a connection closed.
	lacksRoom, lacksClose intrusive.Heap[queue]
	// parts are the limits whose bound depends on this one.
	parts []*Limit

	sockets
	lastSlots lastSlots
	patience  patience

	kind        Kind
	number      int64 // tells one cap from another
	countsConns bool  // and not their sockets
	// whole is the limit that lists the connections under this one. That is the limit itself,
	// unless it is a part of a server's budget.
	whole *Limit
	class *class // if it is one
	pool  *Pool  // if it is a MaxOpen

	starvedSince Time // since when a waiter has had no room here, or Never
	asideUntil   Time // while a heavy waiter lets others pass

	sched       *Scheduler
	alarm       alarm
	changedLink intrusive.Link[Limit]
}

func (l *Limit) init(s *Scheduler, kind Kind, most int) {
	l.sched, l.kind, l.max, l.whole = s, kind, most, l
	l.starvedSince, l.lightest, l.changedLink.Item = Never, Unlimited, l
	l.alarm.init(s, l)
}

// NewCap returns a limit on sockets, for [Pool.SetCaps].
func (s *Scheduler) NewCap(sockets int) *Limit {
	l := new(Limit)
	l.init(s, Cap, sockets)
	l.number = s.nextNumber()
	return l
}

// SetCap changes a limit that NewCap has made. Follow it with [Pool.SetCaps] for its pools.
func (l *Limit) SetCap(sockets int) { l.setMax(sockets) }

// Max returns the limit's number.
func (l *Limit) Max() int { return l.max }

// Open returns how much of it is taken by connections in any state.
func (l *Limit) Open() int { return l.open }

func (l *Limit) setMax(most int) {
	l.max = most
	l.changed()
}

// need is what a waiter asks of each limit.
type need struct {
	sockets int
	// These entitle it to some of the last slots.
	watcher, nested, belowReserve bool
	// resumes tells that it takes a kept session, which has its place in the budgets already.
	resumes bool
}

// units returns how much of the limit a connection of that weight takes.
func (l *Limit) units(sockets int) int {
	if l.countsConns {
		return 1
	}
	return sockets
}

// free returns how much more may be held, if nothing is kept back.
func (l *Limit) free() int { return l.max - l.held - l.unavailable() }

// roomFor returns how much more the waiter's like may hold.
func (l *Limit) roomFor(n need) int {
	room := l.free()
	if l.bound != nil {
		room = min(room, l.bound(n))
	}
	return room - l.keptBack(n, room)
}

func (l *Limit) hasRoomFor(n need) bool { return l.roomFor(n) >= l.units(n.sockets) }

// isOpenTo tells whether a caller may pass without a look at anybody else.
func (l *Limit) isOpenTo(sockets int) bool {
	return l.held+sockets <= l.plainMax || l.looksOpenTo(sockets)
}

func (l *Limit) looksOpenTo(sockets int) bool {
	if l.lacksRoom.Len() > 0 {
		return false
	}
	if l.bound == nil && l.hung == 0 && !l.lastSlots.inUse(l.sched.now) {
		l.plainMax = l.max - l.keptIdle
	}
	return l.hasRoomFor(need{sockets: sockets})
}

// giveBack counts what callers no longer hold.
func (l *Limit) giveBack(units int) {
	if l.held -= units; l.lacksRoom.Len()+len(l.parts) > 0 {
		l.wake()
	}
}

// wake has the first queue that waits for room looked at again. If that one leaves, it wakes the next.
func (l *Limit) wake() {
	if q := l.lacksRoom.First(); q != nil {
		q.markReady()
	}
	for _, part := range l.parts {
		part.wake()
	}
}

// changed is for any change that may let a waiter pass, or a dial begin, or that calls for a close.
func (l *Limit) changed() {
	l.plainMax = 0
	l.wake()
	if q := l.lacksClose.First(); q != nil {
		q.markReady()
	}
	hasWork := l.plans.Len() > 0 || l.open+l.planned > l.max
	if hasWork && !l.sched.changedLimits.Contains(&l.changedLink) {
		l.sched.changedLimits.PushBack(&l.changedLink)
	}
}

func (l *Limit) ring() {
	l.changed()
	l.expireNested()
}

// covers tells whether a connection, which the whole lists, counts under this limit.
func (l *Limit) covers(c *Conn) bool {
	return l.class == nil || c.lane != nil && c.lane.class == l.class
}
