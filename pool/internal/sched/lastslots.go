package sched

import "time"

// Some callers must get a connection although others could fill the limit for a long time. So a
// limit keeps its last slots back from everybody else. This file says how many, and for whom:
//
//   - for the watcher of a host, whose readings all other pools depend on;
//   - for nested callers, who would otherwise wait for each other;
//   - for a class that has a reserve;
//   - for tenants whose leases are short: the headroom.

// lastSlots is what a limit keeps back from all ordinary callers.
type lastSlots struct {
	nestedUntil Time
	forWatchers int  // the slots of watchers that are not holding a connection
	watchers    int  // the pools that have such a slot
	nextSearch  Time // for nested callers
}

func (k *lastSlots) inUse(now Time) bool { return k.forWatchers > 0 || now < k.nestedUntil }

// keptBack returns how much of the room that is left is not for this waiter.
func (l *Limit) keptBack(n need, room int) (units int) {
	if n.watcher {
		return 0
	}
	units = l.lastSlots.forWatchers
	one := l.units(n.sockets)
	isEntitled := n.nested || n.belowReserve
	holdsTwo := l.held+room-units >= 2*one // A limit of one connection has none to keep back.
	if l.keepsForNested() && !isEntitled && holdsTwo {
		units += one
	}
	return units
}

// nestedTime is how long a last slot is kept back after a nested caller needed it. Without it,
// requests that nest fill the limit with outer connections, and stay deadlocked while traffic lasts.
const nestedTime = 10 * time.Second

func (l *Limit) keepsForNested() bool { return l.sched.now < l.lastSlots.nestedUntil }

func (l *Limit) keepForNested() {
	l.plainMax = 0
	l.lastSlots.nestedUntil = l.sched.now + nestedTime
	l.sched.callers.watchUntil = l.lastSlots.nestedUntil
	l.expireNested()
}

// expireNested sees to it that waiters get the slot once it is no longer kept back.
func (l *Limit) expireNested() {
	if l.keepsForNested() && !l.countsConns {
		l.alarm.setBy(l.lastSlots.nestedUntil)
	}
}

// reservedByOthers returns how much of the server's budget the other classes keep back from this one.
func (c *class) reservedByOthers() (sockets int) {
	for _, other := range c.server.classes {
		if other != c {
			sockets += other.unusedReserve()
		}
	}
	return min(sockets, c.server.reserved)
}

// leftByReserves is the bound of a class.
func (c *class) leftByReserves(n need) int {
	reserved, budget := c.reservedByOthers(), &c.server.budget
	if reserved == 0 || n.resumes {
		return Unlimited
	}
	// A class gets its own reserve even while others still hold more than they may.
	return max(budget.free()-budget.lastSlots.forWatchers-reserved, c.unusedReserve())
}

const (
	// DefaultHeadroom stands for a twentieth of each server's budget.
	DefaultHeadroom = -1
	headroomPart    = 20
	// longLease is the length from which leases make a tenant slow.
	longLease = time.Second
)

// headroom returns the last sockets of the budget, which a named tenant gets only if it is
// likely to give them back soon. Fair portions alone act only when a connection comes back, so
// one tenant with slow queries would shut everybody out.
func (s *Server) headroom(weight int) int {
	budget := min(s.budget.max, s.settings.Share)
	lingers := s.budget.max - budget
	return s.headroomOf(budget, weight) + lingers
}

func (s *Server) headroomOf(budget, weight int) int {
	setting := s.sched.config.Headroom
	switch setting {
	case 0:
		return 0
	case DefaultHeadroom:
		setting = budget / headroomPart
	}
	// Two connections are left to everybody, or a request that nests could never run.
	unreserved := budget - s.reserved
	if unreserved < 3*weight || budget == Unlimited {
		return 0
	}
	return min(max(setting, weight), unreserved-2*weight)
}

// leftByHeadroom is the bound for waiters who are barred from the headroom.
func (c *class) leftByHeadroom(n need) int {
	s := c.server
	if n.belowReserve {
		return Unlimited
	}
	room := s.budget.free() - c.reservedByOthers()
	return room - s.budget.keptBack(n, room) - s.headroom(n.sockets)
}

// isBarredFromHeadroom tells whether the waiter must leave the headroom to other tenants.
func (l *Lane) isBarredFromHeadroom(w *Waiter) bool {
	p := l.pool
	if !p.config.Named {
		return false
	}
	ownConns := 0
	if w.standing == nested || w.isRacing() {
		ownConns = 1 // It cannot give that one back before it is served.
	}
	if p.own.held <= ownConns && p.leaseTime < longLease {
		return false
	}
	// A crowd of quick tenants never leaves the budget less than full, and would starve this one.
	quickLeasesAbound := p.server.quickLeases.atOnce(l.sched.now) > 2*p.server.headroom(p.weight)
	isLetIn := l.isNeglected() && quickLeasesAbound
	return !isLetIn
}

// quickLeases measures how many sockets of a server were lately in short leases.
type quickLeases struct {
	since Time
	sum   time.Duration // of the leases that have ended since then, for each of their sockets
	last  int           // the average of the period before
}

func (q *quickLeases) note(held time.Duration, sockets int, now Time) {
	if held < longLease {
		q.roll(now)
		q.sum += held * time.Duration(sockets)
	}
}

func (q *quickLeases) atOnce(now Time) int {
	q.roll(now)
	return q.last
}

func (q *quickLeases) roll(now Time) {
	if period := now - q.since; period >= longLease {
		*q = quickLeases{since: now, last: int(q.sum / period)}
	}
}

const (
	// socketsPerWatcher is the part of a budget that can do without one slot.
	socketsPerWatcher = 8
	// watcherTime is how long that slot outlasts the watcher's last connection.
	watcherTime = 10 * time.Second
)

// watcherSlot is a watcher's standing claim on its budgets.
type watcherSlot struct {
	until   Time
	granted bool
	unused  bool // It is granted, and the watcher holds nothing.
}

// reviewWatcherSlot grants or withdraws the slot of a watcher's pool.
func (p *Pool) reviewWatcherSlot() {
	slot, now := &p.watcherSlot, p.sched.now
	if p.waiters.Len()+p.working() > 0 {
		slot.until = now + watcherTime
	}
	p.countWatcherSlot(-1)
	slot.granted = now < slot.until && p.access == Open
	for _, l := range p.budgets {
		slot.granted = slot.granted && l.lastSlots.watchers < l.max/socketsPerWatcher
	}
	slot.unused = slot.granted && p.own.held == 0
	p.countWatcherSlot(+1)
	if slot.granted {
		p.alarm.setBy(slot.until)
	}
}

func (p *Pool) countWatcherSlot(sign int) {
	if !p.watcherSlot.granted {
		return
	}
	for _, l := range p.budgets {
		l.lastSlots.watchers += sign
		if p.watcherSlot.unused {
			l.lastSlots.forWatchers += sign
		}
		l.changed()
	}
}

// fillsWatchersSlot tells whether an idle connection stands in a slot that no other pool may have.
func (c *Conn) fillsWatchersSlot() bool {
	p := c.pool
	return p.watcherSlot.unused && p.idle.Back() == c
}
