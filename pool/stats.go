package pool

import (
	"context"
	"errors"

	"github.com/pconn/pconn/pool/internal/sched"
)

// Stats counts what has happened on a server. No figure ever goes down.
type Stats struct {
	// Checkouts counts connections handed to callers.
	Checkouts uint64
	// Dials counts dials begun, and DialErrors those that failed, with moves refused for their password.
	Dials, DialErrors uint64
	// PingFailures counts connections that failed their checkout ping.
	PingFailures uint64
	// Moves counts connections that went to another key without a new socket, and
	// MoveErrors those that were lost in trying.
	Moves, MoveErrors uint64
	// ExtraDials counts logins beyond the budget, which kill cancelled statements.
	ExtraDials uint64
	// KillMisses counts the kills that may have left cancelled work running on the server.
	KillMisses uint64
	// Timeouts counts callers who got ErrTimeout in a pool's queue.
	Timeouts uint64
	// Failures counts failed checkouts, with an entry for each reason:
	//
	//	timeout           the caller's deadline or WaitTimeout passed
	//	canceled          its context was cancelled
	//	dial              it got the error of a dial
	//	too_many_waiters  MaxWaiters
	//	too_heavy         ErrTooHeavy
	//	blocked           ErrBlocked
	//	shutdown          ErrShutdown
	//	invalid           its class is unknown, or its key holds another type
	Failures map[string]uint64
	// Leaks counts leases that outlasted [Options.LeakAfter].
	Leaks uint64
	// Closes counts closed connections, with an entry for each reason:
	//
	//	discarded       the borrower or driver discarded it
	//	dirty           the borrower left it unfit for another
	//	idle            IdleTimeout, or the server's own
	//	lifetime        MaxLifetime
	//	reclaimed       another key needed the room
	//	over_limit      a limit was lowered, or it had no room to grow
	//	reset           its pool was reset
	//	ping_failed     it failed its ping
	//	ping_abandoned  the caller's context ended during the ping
	//	suspect         another connection of its pool had gone silent
	//	move_failed     the key that it was to move to could not take it
	//	killed          Registry.Kill ended its lease
	//	shutdown        the registry was shut down
	Closes map[string]uint64
	// Wait is the time that checkouts took, pings included. Hold is the time until
	// the connection came back. Dial is the time that successful dials took.
	Wait, Hold, Dial Histogram
}

var closeReasonNames = [...]string{
	sched.ClosedDiscarded:     "discarded",
	sched.ClosedDirty:         "dirty",
	sched.ClosedIdle:          "idle",
	sched.ClosedLifetime:      "lifetime",
	sched.ClosedReclaimed:     "reclaimed",
	sched.ClosedOverLimit:     "over_limit",
	sched.ClosedByReset:       "reset",
	sched.ClosedPingFailed:    "ping_failed",
	sched.ClosedPingAbandoned: "ping_abandoned",
	sched.ClosedSuspect:       "suspect",
	sched.ClosedMoveFailed:    "move_failed",
	sched.ClosedByKill:        "killed",
	sched.ClosedByShutdown:    "shutdown",
}

// failureReasons are tried in order, since a timeout also wraps the last dial's error, and
// that may wrap a context's.
var failureReasons = [...]struct {
	name string
	is   func(error) bool
}{
	{"too_many_waiters", wraps(ErrTooManyWaiters)},
	{"dial", func(err error) bool { _, ok := err.(*dialError); return ok }}, //nolint:errorlint // Not one that is wrapped.
	{"timeout", func(err error) bool { return errors.Is(err, ErrTimeout) || errors.Is(err, context.DeadlineExceeded) }},
	{"canceled", wraps(context.Canceled)},
	{"too_heavy", wraps(ErrTooHeavy)},
	{"blocked", wraps(ErrBlocked)},
	{"shutdown", wraps(ErrShutdown)},
	{"invalid", func(error) bool { return true }},
}

func wraps(target error) func(error) bool {
	return func(err error) bool { return errors.Is(err, target) }
}

func (h *handle) countFailure(err error) {
	reason := 0
	for !failureReasons[reason].is(err) {
		reason++
	}
	h.reg.mu.Lock()
	defer h.reg.mu.Unlock()
	h.reg.countersLocked(h.source.settings.server).failures[reason]++
}

// maxCounted bounds the servers with counters of their own, which are kept for good.
const maxCounted = 256

// counters is Stats in a form that is cheap to update and to copy.
type counters struct {
	dials, dialErrors, pingFailures, timeouts, leaks uint64
	moves, moveErrors, extraDials, killMisses        uint64
	extra                                            int // logins beyond the budget that are open now

	failures         [len(failureReasons)]uint64
	closes           [len(closeReasonNames)]uint64
	wait, hold, dial histogram
}

func (r *Registry) countersLocked(server string) *counters {
	if r.counters[server] == nil && len(r.counters) >= maxCounted {
		server = ""
	}
	if r.counters[server] == nil {
		r.counters[server] = new(counters)
	}
	return r.counters[server]
}

func (c *counters) public() Stats {
	s := Stats{
		Dials: c.dials, DialErrors: c.dialErrors, PingFailures: c.pingFailures, Timeouts: c.timeouts, Leaks: c.leaks,
		Moves: c.moves, MoveErrors: c.moveErrors, ExtraDials: c.extraDials, KillMisses: c.killMisses,
		Failures: map[string]uint64{}, Closes: map[string]uint64{}, Wait: c.wait.public(), Hold: c.hold.public(), Dial: c.dial.public(),
	}
	s.Checkouts = s.Wait.Count
	for why := sched.StillGood + 1; int(why) < len(c.closes); why++ {
		s.Closes[closeReasonNames[why]] = c.closes[why]
	}
	for i, reason := range failureReasons {
		s.Failures[reason.name] = c.failures[i]
	}
	return s
}
