package sched

import (
	"cmp"
	"time"
)

// PoolState describes a pool.
type PoolState struct {
	InUse, Idle, Dialing, Closing int
	Waiting, Sockets, MaxOpen     int
	// Obstacle is what holds its waiters up.
	Obstacle    Obstacle
	Nested      bool
	OldestLease time.Duration
	Backoff     time.Duration
}

// State describes the pool.
func (p *Pool) State() PoolState {
	now := p.sched.now
	state := PoolState{
		InUse: p.count[inUse] + p.count[checking], Idle: p.count[idle] + p.count[readying],
		Dialing: p.count[dialing], Closing: p.count[closing] + p.count[hung],
		Waiting: p.waiters.Len(), Sockets: p.sockets, MaxOpen: p.own.max,
		Nested: p.keepsSlotForNested(), OldestLease: p.oldestLease(),
		Backoff: max(0, p.health.Until-now, p.passwordHealth().Until-now, p.server.health.Until-now),
	}
	if w := p.waiters.Front(); w != nil {
		state.Obstacle = w.lane.obstacleFor(w)
	}
	for _, l := range p.lanes {
		if w := l.line.front(); w != nil && state.Obstacle.Kind == NoLimit {
			state.Obstacle = l.obstacleFor(w)
		}
	}
	return state
}

// SpareObstacle returns what keeps a leased connection from one more spare socket.
func (c *Conn) SpareObstacle() Obstacle {
	l := c.lane
	if l == nil {
		return Obstacle{}
	}
	o := c.pool.server.obstacle()
	for limit := range l.limitsOver {
		if limit.kind != MaxOpen && !limit.isOpenTo(1) {
			o.Kind, o.limit = limit.kind, limit
			break
		}
	}
	return o
}

// ServerState describes a server.
type ServerState struct {
	Backoff time.Duration
	// LastFailure is what began the back-off, until a dial succeeds.
	LastFailure error
	// Overloaded tells that its callers have lately given up in numbers, at any limit.
	Overloaded bool
	// LoginTime is set while logins, more than queries, are what uses the server's room. Logins counts them.
	LoginTime time.Duration
	Logins    int
	// Slow is how long it has lately taken over a late ping, or 0.
	Slow     time.Duration
	MoveHint string
	Headroom int
	// Contested tells that callers wait at a limit which its pools have in common.
	Contested bool
}

// State describes the server.
func (s *Server) State() ServerState {
	now := s.sched.now
	state := ServerState{
		Backoff: max(0, s.health.Until-now), Slow: s.health.Slow(now), MoveHint: s.MoveHint(),
		Overloaded: now < s.overloadedUntil, Logins: s.health.Dialing(),
	}
	if f, failed := s.health.Err.(*failure); failed { //nolint:errorlint // DialFailed put it there.
		state.LastFailure = f.error
	}
	if s.health.AtLimit(s.sched.config.MaxDials, now) || state.Logins > s.budget.held/2 {
		state.LoginTime = s.health.LoginTime
	}
	if s.namedPools > 0 {
		state.Headroom = s.headroom(cmp.Or(s.heaviest, 1))
	}
	for _, c := range s.classes {
		state.Contested = state.Contested || c.queues.Len() > 0
	}
	return state
}

// ClassUse returns what the callers of a class hold of the server, and how many of them wait.
func (s *Server) ClassUse(classIndex int) (sockets, waiting int) {
	c := s.classes[classIndex]
	return c.limit.held, c.waiting
}
