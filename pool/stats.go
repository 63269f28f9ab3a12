package pool

import "time"

// Stats counts what has happened on a server. No figure ever goes down.
type Stats struct {
	// Checkouts counts connections handed to callers.
	Checkouts uint64
	// Dials counts dials begun, and DialErrors those that failed.
	Dials, DialErrors uint64
	// PingFailures counts connections that failed their checkout ping.
	PingFailures uint64
	// Timeouts counts callers who got ErrTimeout.
	Timeouts uint64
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
	closedByShutdown:    "shutdown",
}

// maxCounted bounds the servers with counters of their own, which are kept for good.
const maxCounted = 256

// counters is Stats in a form that is cheap to update and to copy.
type counters struct {
	dials, dialErrors, pingFailures, timeouts, leaks uint64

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
		Closes: map[string]uint64{}, Wait: c.wait.public(), Hold: c.hold.public(), Dial: c.dial.public(),
	}
	s.Checkouts = s.Wait.Count
	for why := stillGood + 1; int(why) < len(c.closes); why++ {
		s.Closes[closeReasonNames[why]] = c.closes[why]
	}
	return s
}

var bucketBounds = [...]time.Duration{
	100 * time.Microsecond, time.Millisecond, 5 * time.Millisecond, 25 * time.Millisecond,
	100 * time.Millisecond, 500 * time.Millisecond, time.Second, 5 * time.Second, 30 * time.Second,
}

type histogram struct {
	nanoseconds float64 // An integer would overflow within months of a busy pool's holds.
	counts      [len(bucketBounds) + 1]uint64
}

func (h *histogram) observe(d time.Duration) {
	i := 0
	for i < len(bucketBounds) && d > bucketBounds[i] {
		i++
	}
	h.counts[i]++
	h.nanoseconds += float64(d)
}

func (h *histogram) public() Histogram {
	out := Histogram{Seconds: h.nanoseconds / 1e9, Buckets: make([]Bucket, len(bucketBounds))}
	for i, bound := range bucketBounds {
		out.Count += h.counts[i]
		out.Buckets[i] = Bucket{bound, out.Count}
	}
	out.Count += h.counts[len(bucketBounds)]
	return out
}
