package sched

import (
	"time"

	"github.com/pconn/pconn/pool/internal/health"
)

// Obstacle says what holds a waiter up.
type Obstacle struct {
	// Kind is that of the limit. With NoLimit, it waits for a dial, a back-off, or one of the next two.
	Kind           Kind
	Paused, OnHold bool
	// Cause tells which of its numbers sets a server's budget.
	Cause BudgetCause
	limit *Limit

	// The rest is known only of a waiter who has timed out.

	// Taken and Max are the limit's figures, or those of the server's budget for a part of it.
	Taken, Max int
	Weight     int
	// AtOwnMax tells a class at its Max from one that the reserves keep out.
	AtOwnMax bool
	// Holder is the pool that has the most sockets under the limit, or NoID.
	Holder        ID
	HolderSockets int
	// HolderLease is the age of its oldest lease, and OwnLease that of the waiter's pool.
	HolderLease, OwnLease time.Duration
	// HoldersAreSlow tells that this lease was out during all of the wait, and for over a second.
	HoldersAreSlow bool
	Waiting        int // in the waiter's pool
	Nested         bool
	// Outranked tells that a class of a higher priority has waiters.
	Outranked bool
	// OthersLoggedIn tells that a dial to the server has succeeded during the wait.
	OthersLoggedIn bool
	// LastFailure is that of a dial during the wait, or nil.
	LastFailure error
	Server      ServerState
}

// BudgetCause is one of the numbers that fold into a server's budget.
type BudgetCause uint8

// The least of these is the budget.
const (
	ByBudget BudgetCause = iota
	ByServer
	ByShare
)

// Is tells whether the obstacle is that limit.
func (o *Obstacle) Is(l *Limit) bool { return o.limit == l }

// obstacleFor finds the limit that holds one of the lane's waiters up.
func (l *Lane) obstacleFor(w *Waiter) Obstacle {
	o := l.pool.server.obstacle()
	if o.OnHold = w.onHold; o.OnHold {
		return o
	}
	if o.limit = l.fullLimit(); o.limit != nil {
		o.Kind = o.limit.kind
	}
	// A server that is backing off, or may be down, has few turns whatever the setting says.
	if s := l.pool.server; o.Kind == Logins && !s.health.AtLimit(l.sched.config.MaxDials, l.sched.now) {
		o.Kind = NoLimit
		if !s.budget.fits(l.pool.weight) {
			o.Kind, o.limit = ServerBudget, &s.budget
		}
	}
	return o
}

// obstacle returns what all obstacles on the server have in common.
func (s *Server) obstacle() Obstacle {
	o := Obstacle{Paused: s.settings.Paused}
	if ceiling, _ := s.health.Ceiling(s.sched.now); s.budget.max != s.settings.Budget {
		o.Cause = ByShare
		if ceiling > 0 && s.budget.max == ceiling {
			o.Cause = ByServer
		}
	}
	return o
}

func (l *Lane) fullLimit() *Limit {
	p := l.pool
	isCovered := l.line.len <= l.incoming || p.count[dialing] >= p.own.max
	switch {
	case l.queue != nil && l.queue.heldUpAt != nil:
		return l.queue.heldUpAt
	case l.plans.Len() > 0:
		return l.plans.Back().waitsAt
	case l.standsAside():
		return l.heldUpAt
	case !isCovered && !p.own.hasRoomFor(need{sockets: 1}):
		return &p.own
	}
	// A dial that began late, since others queue for the same room, is not the cause.
	if last := l.heldUpAt; last != nil && last.lacksRoom.Len()+last.lacksClose.Len() > 0 {
		return last
	}
	return nil
}

// describe fills in what an error says of an obstacle.
func (l *Lane) describe(o *Obstacle, w *Waiter) {
	p, s := l.pool, l.pool.server
	o.Weight, o.Waiting, o.Nested, o.OwnLease = p.weight, p.waiters.Len(), l.keepsSlotForNested(), p.oldestLease()
	o.OthersLoggedIn = s.health.LoggedInAt > w.Arrived
	o.Server = s.State()
	for _, c := range s.classes {
		o.Outranked = o.Outranked || c.waiting > 0 && c.Priority > l.class.Priority
	}
	for _, b := range []*health.Backoff{&s.health.Backoff, &p.passwordHealth().Backoff, &p.health.Backoff} {
		if f, failed := b.Err.(*failure); failed && (b.Until >= w.Arrived || o.Kind == FailingKeys) { //nolint:errorlint // DialFailed put it there.
			o.LastFailure = f.error
			break
		}
	}
	o.Holder = NoID
	if o.limit == nil {
		return
	}
	whole := o.limit.whole
	o.Taken, o.Max = whole.open, whole.max
	if class := o.limit.class; class != nil && class.limit.held+p.weight+max(l.weight, p.weight) > class.Max {
		o.AtOwnMax, o.Taken, o.Max = true, class.limit.held, class.Max
	}
	if top := whole.topHolder(); top != nil {
		o.Holder, o.HolderSockets, o.HolderLease = top.id, top.sockets, top.oldestLease()
		o.HoldersAreSlow = o.HolderLease >= max(longLease, l.sched.now-w.Arrived)
	}
}

func (l *Limit) topHolder() (top *Pool) {
	for c := range l.sample {
		if top == nil || c.pool.sockets > top.sockets {
			top = c.pool
		}
	}
	return top
}

func (p *Pool) oldestLease() (age time.Duration) {
	for c := range p.conns.All {
		if c.state == inUse {
			age = max(age, p.sched.now-c.since)
		}
	}
	return age
}
