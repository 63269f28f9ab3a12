// Package sched makes every decision about who gets a connection.
//
// It is a state machine with no lock, clock, context, goroutine, logger or I/O. Its owner
// tells it the time and what has happened, calls [Scheduler.Settle], and carries out the
// [Answer] values that it gets.
//
// A caller gets a connection in two steps. First it is admitted: each [Limit] that it is under
// must have room to be held, and order.go says who is first when one has not. Then it is
// supplied: with an idle connection of its own pool, by a move, or by a dial. An idle
// connection is held by nobody, so there is always one to close for a dial that was admitted.
package sched

import (
	"math"
	"time"

	"github.com/pconn/pconn/pool/internal/intrusive"
)

// Time is a moment, counted from an epoch of the owner's choice.
type Time = time.Duration

const (
	// Never is a time that does not come.
	Never Time = math.MaxInt64
	// Unlimited is a count that is never reached, and that can still be added to.
	Unlimited = math.MaxInt / 4
)

// ID is the owner's number for a pool, a connection or a waiter. Answers name them by it.
type ID int32

// Scheduler holds the servers and pools that draw on one process's budget.
type Scheduler struct {
	now      Time
	sequence int64 // orders arrivals, dials, failures and resets
	closed   bool

	// These are what Settle has to do. Whatever changes enters itself here, so no wake-up is
	// lost, and nothing has to be searched for.
	changedPools  intrusive.List[Pool]
	ready         intrusive.Heap[queue] // those whose first waiter may be admitted now
	changedLimits intrusive.List[Limit]
	warming       intrusive.List[Pool]

	answers []Answer
	alarms  intrusive.Heap[alarm]
	wakeAt  Time // when the owner will call Tick

	budget  Limit
	config  Config
	servers intrusive.List[Server]
	crowd   crowd
	callers callerIndex
	// learntUntil is when all limits have forgotten the callers who gave up. It only saves looking.
	learntUntil Time

	unused, unusedNamed unusedPools
}

// Config holds the settings that are common to all servers.
type Config struct {
	// MaxConns is the process's budget.
	MaxConns int
	// MaxDials is how many logins may run at once on one server.
	MaxDials   int
	MaxWaiters int
	// Headroom is how many sockets of each server are kept back from named tenants that
	// might hold them for long, or DefaultHeadroom.
	Headroom int
	// Classes may grow and change, but none is ever taken out.
	Classes []Class
}

// New returns a scheduler that needs a call of Configure.
func New() *Scheduler {
	s := &Scheduler{wakeAt: Never}
	s.callers.waiters, s.callers.loans = map[CallerID]*intrusive.List[Waiter]{}, map[CallerID][]*Conn{}
	s.unused.most, s.unusedNamed.most = mostUnused, mostUnusedNamed
	s.budget.init(s, ProcessBudget, Unlimited)
	return s
}

// Configure changes the settings. It looks at all pools that have waiters.
func (s *Scheduler) Configure(config Config) {
	s.config = config
	s.budget.setMax(config.MaxConns)
	for server := range s.servers.All {
		server.reconfigure()
	}
}

// Budget returns the process's budget.
func (s *Scheduler) Budget() *Limit { return &s.budget }

// Close refuses all callers from now on, and has each connection closed once nobody holds it.
func (s *Scheduler) Close() {
	s.closed = true
	for c := range s.budget.conns.All {
		if c.conn.state == idle {
			c.conn.Close(ClosedByShutdown)
		}
	}
	for server := range s.servers.All {
		server.reviewWaiters()
	}
}

// SetTime precedes each event, and returns the time of that event. The time never goes back,
// or a caller could wait for the end of a back-off whose alarm has rung.
func (s *Scheduler) SetTime(now Time) Time {
	s.now = max(s.now, now)
	return s.now
}

// Settled tells that there is nothing to decide and nothing to carry out.
func (s *Scheduler) Settled() bool { return s.hasNothingToDecide() && len(s.answers) == 0 }

func (s *Scheduler) hasNothingToDecide() bool {
	return s.changedPools.Len()+s.ready.Len()+s.changedLimits.Len() == 0
}

// Settle decides all that the events since its last call have made possible. The answers are
// to be carried out in their order, and are valid until the next event.
func (s *Scheduler) Settle() []Answer {
	s.decide()
	answers := s.answers
	s.answers = s.answers[:0]
	return answers
}

// decide works from the narrow to the wide. Pools find whom they compete for. Then waiters are
// admitted, the first in rank first. Only then is anything closed or dialed, and MinIdle gets
// what is left.
func (s *Scheduler) decide() {
	for {
		if p := s.changedPools.PopFront(); p != nil {
			p.review()
		} else if q := s.ready.First(); q != nil {
			q.advance()
		} else if l := s.changedLimits.PopFront(); l != nil {
			l.supplyPlans()
		} else if p := s.warming.PopFront(); p != nil {
			p.warmUp()
		} else {
			return
		}
	}
}

func (s *Scheduler) nextNumber() int64 {
	s.sequence++
	return s.sequence
}
