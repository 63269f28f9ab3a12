package sched

import (
	"slices"
	"time"

	"github.com/pconn/pconn/pool/internal/intrusive"
)

// A request that holds one connection and asks for another is nested. If outer connections fill
// a limit, all such requests wait for each other, and those that give up are replaced by new
// ones. So nested callers go first, and the limit keeps its last slot back for them. One outer
// lease lets one caller go first at a time, or a fan-out would outrank everybody.
//
// A scope knows what its task holds. Elsewhere, a context's Done channel that a borrower has too
// is a sign. The workers of an errgroup give that sign as well, so it counts only after a stall,
// and not if many borrowers have it.

const (
	mostOuterConns = 2
	// A lease that went first may lead another caller in turn, but only so deep. Otherwise the
	// goroutines of one task could all come to go first.
	deepestOuter = 1
	searchEvery  = 50 * time.Millisecond
)

// nesting links a lease to the waiters and the inner lease of its borrower.
type nesting struct {
	followers intrusive.List[Waiter] // those who seem to be its borrower
	// At most one of these is set: the follower who goes first, or what that one was served.
	leader *Waiter
	inner  *Conn

	depth   int   // how many leases of its request led to this one
	outer   *Conn // of an inner lease, until that has come back
	indexed bool
}

// callerIndex finds waiters and leases by their caller. It is filled only on suspicion, since a
// map would slow every checkout down.
type callerIndex struct {
	watchUntil Time // when no limit keeps a slot back for nested callers any more
	unindexed  intrusive.List[Waiter]
	waiters    map[CallerID]*intrusive.List[Waiter]
	loans      map[CallerID][]*Conn
}

func (x *callerIndex) add(w *Waiter) {
	if w.mayHangUp() {
		x.unindexed.PushBack(&w.byCaller)
	}
}

func (x *callerIndex) remove(w *Waiter) {
	if !w.indexed {
		x.unindexed.Remove(&w.byCaller)
		return
	}
	same := x.waiters[w.Caller]
	if same.Remove(&w.byCaller); same.Len() == 0 {
		delete(x.waiters, w.Caller)
	}
}

// indexWaiters takes in those who have come since its last call, so each is looked at only once.
func (x *callerIndex) indexWaiters() {
	for w := x.unindexed.PopFront(); w != nil; w = x.unindexed.PopFront() {
		if x.waiters[w.Caller] == nil {
			x.waiters[w.Caller] = new(intrusive.List[Waiter])
		}
		x.waiters[w.Caller].PushBack(&w.byCaller)
		w.indexed = true
	}
}

func (c *Conn) nesting() *nesting {
	if c.loan.nesting == nil {
		c.loan.nesting = new(nesting)
	}
	return c.loan.nesting
}

func (c *Conn) indexLoan() {
	if caller := c.loan.caller; caller != nil && !c.nesting().indexed {
		c.nesting().indexed = true
		loans := c.pool.sched.callers.loans
		loans[caller] = append(loans[caller], c)
	}
}

// suspects returns the leases that a waiter of that caller may be taken to hold.
func (x *callerIndex) suspects(caller CallerID) []*Conn {
	if loans := x.loans[caller]; len(loans) <= mostOuterConns {
		return loans
	}
	return nil
}

// findOuter tells a new waiter whether it is nested.
func (w *Waiter) findOuter(known []*Conn) {
	if len(known) == 0 && w.lane.keepsSlotForNested() {
		known = w.lane.sched.callers.suspects(w.Caller)
	}
	w.followOneOf(known)
}

// followOneOf makes the waiter follow the lease that has the fewest followers, on its own server if
// there is one.
func (w *Waiter) followOneOf(leases []*Conn) {
	var outer *Conn
	for _, c := range leases {
		if c.state != inUse || c.nesting().depth > deepestOuter {
			continue
		}
		if outer == nil || w.lane.prefersOuter(c, outer) {
			outer = c
		}
	}
	if outer != nil {
		w.outer = outer
		outer.nesting().followers.PushBack(&w.aside)
		outer.promoteFollower()
	}
}

func (l *Lane) prefersOuter(c, to *Conn) bool {
	if isNear, wasNear := c.pool.server == l.pool.server, to.pool.server == l.pool.server; isNear != wasNear {
		return isNear
	}
	return c.nesting().load() < to.nesting().load()
}

func (n *nesting) load() int {
	if n.inner != nil {
		return n.followers.Len() + 1
	}
	return n.followers.Len()
}

// promoteFollower lets the lease's first follower go first, if it is held up by a limit that the
// lease helps to fill.
func (c *Conn) promoteFollower() {
	n := c.loan.nesting
	w := n.followers.Front()
	if w == nil || n.leader != nil || n.inner != nil || !w.lane.keepLastSlots(c) {
		return
	}
	n.leader = w
	w.lane.line.move(w, nested)
	w.lane.pool.changed()
}

// keepLastSlots keeps back the last slot of each limit that is about full, and that the lane has
// in common with outer. It tells whether there is one.
func (l *Lane) keepLastSlots(outer *Conn) (found bool) {
	n := need{sockets: l.pool.weight, nested: true}
	for limit := range l.limitsOver {
		if outer.isUnder(limit) && limit.roomFor(n) < 2*limit.units(n.sockets) {
			if limit.kind == Headroom {
				limit = limit.whole // Its bound then counts that slot too.
			}
			limit.keepForNested()
			found = true
		}
	}
	return found
}

// keepsSlotForNested tells whether one of the lane's limits keeps its last slot back for nested callers.
func (l *Lane) keepsSlotForNested() bool {
	if l.sched.now >= l.sched.callers.watchUntil {
		return false
	}
	for limit := range l.limitsOver {
		if limit.keepsForNested() {
			return true
		}
	}
	return false
}

func (p *Pool) keepsSlotForNested() bool {
	return slices.ContainsFunc(p.lanes, (*Lane).keepsSlotForNested)
}

// searchForNested is called when a waiter gives up at a limit, which may be nil. It looks for other
// callers who have held a connection under that limit, and waited for another, for much of that time.
func (l *Lane) searchForNested(at *Limit, gaveUp *Waiter) {
	x, now := &l.sched.callers, l.sched.now
	if at == nil || at.kind == Logins || now < at.lastSlots.nextSearch {
		return
	}
	at.lastSlots.nextSearch = now + searchEvery
	x.indexWaiters()
	var callers []CallerID
	for c := range at.sample {
		if c.state != inUse {
			continue
		}
		if c.loan.nesting != nil {
			c.promoteFollower() // The limit may have had room when they came.
		}
		if caller := c.loan.caller; caller != gaveUp.Caller && x.waiters[caller] != nil {
			c.indexLoan()
			callers = append(callers, caller)
		}
	}
	stalledAt := now - (now-gaveUp.Arrived)/2
	for _, caller := range callers {
		stalled := slices.DeleteFunc(slices.Clone(x.suspects(caller)), func(c *Conn) bool { return c.since > stalledAt })
		if len(stalled) == 0 {
			continue
		}
		for w := range x.waiters[caller].All {
			if w.outer == nil && !w.isRacing() && !w.onHold && w.Arrived <= stalledAt {
				w.followOneOf(stalled)
			}
		}
	}
}

// inheritNesting notes that the connection goes to a waiter who went first.
func (c *Conn) inheritNesting(w *Waiter) {
	c.nesting().depth, c.nesting().outer = w.outer.nesting().depth+1, w.outer
	w.outer.nesting().inner = c
}

func (w *Waiter) stopFollowing() {
	outer, n := w.outer, w.outer.loan.nesting
	n.followers.Remove(&w.aside)
	w.outer = nil
	if n.leader == w {
		n.leader = nil
		outer.promoteFollower()
	}
}

// endNesting is for a lease that ends. Its followers were not nested after all, or are no more.
func (c *Conn) endNesting() {
	n := c.loan.nesting
	c.loan.nesting = nil
	if w := n.leader; w != nil {
		w.lane.line.returnToTurn(w)
		w.lane.pool.changed()
	}
	for w := n.followers.PopFront(); w != nil; w = n.followers.PopFront() {
		w.outer = nil
	}
	if n.inner != nil {
		n.inner.loan.nesting.outer = nil
	}
	if n.outer != nil {
		n.outer.loan.nesting.inner = nil
		n.outer.promoteFollower()
	}
	if n.indexed {
		loans, caller := c.pool.sched.callers.loans, c.loan.caller
		if loans[caller] = slices.DeleteFunc(loans[caller], func(other *Conn) bool { return other == c }); len(loans[caller]) == 0 {
			delete(loans, caller)
		}
	}
}
