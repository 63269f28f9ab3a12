package sched

import (
	"slices"
	"time"
)

// A dial that is admitted becomes a plan: it holds its place in all limits at once, and begins
// when the sockets that it replaces are closed. So what is closed for one waiter goes to no other.

func (l *Lane) plan(ofFailing bool) {
	c := l.newConn(ofFailing)
	l.plans.PushBack(&c.inLane)
	c.pursuePlan(true)
}

// pursuePlan begins the dial, or has it wait at the narrowest limit that has no socket for it. A
// new plan lines up behind the others. One that has waited has earned the socket that was closed for it.
func (c *Conn) pursuePlan(isNew bool) {
	p := c.pool
	mustWaitAt := func(l *Limit) bool {
		return l.open+l.units(c.weight) > l.max || (isNew && l.plans.Len() > 0)
	}
	full := &p.own
	if !mustWaitAt(full) {
		full = nil
		if i := slices.IndexFunc(p.budgets, mustWaitAt); i >= 0 {
			full = p.budgets[i]
		}
	}
	if full != nil && full.free() < 0 {
		// The limit was lowered, or a close has hung. The plan would wait for a borrower, and
		// meanwhile keep others from its place in the wider limits.
		c.dropPlan()
		return
	}
	if full != nil {
		c.waitAt(full)
		return
	}
	if p.server.freeTurns() == 0 {
		c.waitAt(&p.server.logins)
		return
	}
	c.endPlan()
	c.dial()
}

func (c *Conn) waitAt(l *Limit) {
	if c.waitsAt == l {
		return
	}
	c.leaveLimit()
	c.waitsAt = l
	l.plans.PushBack(&c.inLimit)
	l.changed()
}

func (c *Conn) leaveLimit() {
	if l := c.waitsAt; l != nil {
		l.plans.Remove(&c.inLimit)
		c.waitsAt = nil
		l.changed()
	}
}

func (c *Conn) endPlan() {
	c.leaveLimit()
	c.lane.plans.Remove(&c.inLane)
}

func (c *Conn) dropPlan() {
	c.endPlan()
	c.Freed()
}

// supplyPlans begins the first dial that waits at the limit, or makes room for those that do.
func (l *Limit) supplyPlans() {
	if c := l.plans.Front(); c != nil {
		if c.pursuePlan(false); c.waitsAt != l {
			return // That has changed the limit, which leads back here.
		}
	}
	l.makeRoom(0)
}

// hasEnoughClosing tells whether a dial to that server must wait before it has one more
// connection closed. A server that is far away needs many closes side by side, since each takes a
// round trip. On a near one, logins are bound by the processors, and more closes would only evict
// connections that were about to be used again.
func (l *Limit) hasEnoughClosing(s *Server) bool {
	const least, loginTimeForEach = 4, 500 * time.Microsecond
	if l.plans.Len() < least {
		return false
	}
	byDistance := int(s.health.QuickestLogin() / loginTimeForEach)
	return l.plans.Len() >= min(byDistance, s.freeTurns())
}

// dropNeedlessPlans gives up the plans that no waiter needs, or that could not be carried out.
func (l *Lane) dropNeedlessPlans() {
	p := l.pool
	if l.plans.Len() == 0 {
		return
	}
	if p.isBackingOff() || p.server.settings.Paused || l.plans.Front().weight != p.weight {
		l.dropPlans()
	}
	for l.plans.Len() > 0 && l.line.len < l.incoming {
		l.plans.Back().dropPlan()
	}
}

func (l *Lane) dropPlans() {
	for c := range l.plans.All {
		c.dropPlan()
	}
}
