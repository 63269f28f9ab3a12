package pool

import (
	"context"
	"errors"
	"time"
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

// Histogram is a distribution of durations.
type Histogram struct {
	// Count is the number of durations.
	Count uint64
	// Seconds is their sum.
	Seconds float64
	// Buckets are in rising order.
	Buckets []Bucket
}

// Bucket counts the durations that were at most UpTo.
type Bucket struct {
	UpTo  time.Duration
	Count uint64
}

type closeReason uint8

const (
	stillGood closeReason = iota
	closedDiscarded
	closedDirty
	closedIdle
	closedLifetime
	closedReclaimed
	closedOverLimit
	closedByReset
	closedPingFailed
	closedPingAbandoned
	closedSuspect
	closedMoveFailed
	closedByKill
	closedByShutdown
)

var closeReasonNames = [...]string{
	closedDiscarded:     "discarded",
	closedDirty:         "dirty",
	closedIdle:          "idle",
	closedLifetime:      "lifetime",
	closedReclaimed:     "reclaimed",
	closedOverLimit:     "over_limit",
	closedByReset:       "reset",
	closedPingFailed:    "ping_failed",
	closedPingAbandoned: "ping_abandoned",
	closedSuspect:       "suspect",
	closedMoveFailed:    "move_failed",
	closedByKill:        "killed",
	closedByShutdown:    "shutdown",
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
	h.reg.countersLocked(h.server).failures[reason]++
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
	for why := stillGood + 1; int(why) < len(c.closes); why++ {
		s.Closes[closeReasonNames[why]] = c.closes[why]
	}
	for i, reason := range failureReasons {
		s.Failures[reason.name] = c.failures[i]
	}
	return s
}

var bucketBounds = [...]time.Duration{
	100 * time.Microsecond, time.Millisecond, 5 * time.Millisecond, 25 * time.Millisecond,
	100 * time.Millisecond, 500 * time.Millisecond, time.Second, 5 * time.Second, 30 * time.Second,
}

type histogram struct {
	sum     time.Duration
	carried float64 // in seconds; sum alone would overflow within months of a busy pool's holds
	counts  [len(bucketBounds) + 1]uint64
}

func (h *histogram) observe(d time.Duration) {
	i := 0
	for i < len(bucketBounds) && d > bucketBounds[i] {
		i++
	}
	h.counts[i]++
	if h.sum += d; h.sum > forever {
		h.carried += h.sum.Seconds()
		h.sum = 0
	}
}

func (h *histogram) public() Histogram {
	out := Histogram{Seconds: h.carried + h.sum.Seconds(), Buckets: make([]Bucket, len(bucketBounds))}
	for i, bound := range bucketBounds {
		out.Count += h.counts[i]
		out.Buckets[i] = Bucket{bound, out.Count}
	}
	out.Count += h.counts[len(bucketBounds)]
	return out
}
