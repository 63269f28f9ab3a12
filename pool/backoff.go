package pool

import (
	"math/rand/v2"
	"time"
)

const (
	minBackoff = 10 * time.Millisecond
	maxBackoff = time.Second

	// A full server is taken at its word for ceilingTime. Meanwhile it gets only a
	// short pause after each refusal, since it is often just late to notice a close.
	ceilingTime = time.Second
	fullPause   = 50 * time.Millisecond
	// For the same reason, it takes fullTries refusals to turn callers away.
	fullTries = 4
)

// backoff paces the dials of a key or a server after a failure.
type backoff struct {
	failures int // in a row
	until    instant
	err      *dialError
	fatal    bool // whether callers with no live connection get err instead of waiting
}

func (b *backoff) holds(now instant) bool   { return now < b.until }
func (b *backoff) refuses(now instant) bool { return b.fatal && b.holds(now) }

// allows tells whether another dial may start. After a failure, they go one at a time.
func (b *backoff) allows(running, most int, now instant) bool {
	if b.failures > 0 {
		most = 1
	}
	return running < most && !b.holds(now)
}

// fail starts the next pause. Dials that fail together count as one.
func (b *backoff) fail(err *dialError, fatal bool, longest time.Duration, now instant) {
	b.err, b.fatal = err, fatal
	if !b.holds(now) {
		pause := min(minBackoff<<min(b.failures, 10), longest)
		b.until = now + pause - rand.N(pause/2)
		b.failures++
	}
}

// dialFailedLocked backs off whoever the failure belongs to.
func (c *conn) dialFailedLocked(err *dialError, now instant) {
	p, s := c.pool, c.pool.server
	s.counters.dialErrors++
	p.lastError = err.Error()
	p.reg.log.Warn("pconn: a dial failed", "pool", p.name, "error", p.lastError)

	switch err.fault {
	case FaultServer:
		// One lost packet must not fail every key's callers. It takes two failures in a
		// row, and a dial that began before a successful one does not count.
		if recent := c.since >= s.provenAt; recent && s.doubted {
			s.failLocked(err, true, maxBackoff, now)
		} else {
			s.doubted = s.doubted || recent
			p.backoff.fail(err, true, maxBackoff, now)
		}
	case FaultServerFull:
		s.lowerCeilingLocked(c.since, now)
		if s.budget.used == 0 && s.backoff.failures >= fullTries-1 {
			s.failLocked(err, true, maxBackoff, now) // Others hold it all.
		} else {
			s.failLocked(err, false, fullPause, now)
		}
	case FaultAccountFull:
		p.accountFullLocked(err, now)
	default:
		p.backoff.fail(err, true, maxBackoff, now)
		p.warm = false // Or a key whose password has changed would knock for good.
	}
	if p.backoff.holds(now) {
		p.wakeByLocked(p.backoff.until, now)
	}
}

// failLocked backs off all pools of the server.
func (s *server) failLocked(err *dialError, fatal bool, longest time.Duration, now instant) {
	s.backoff.fail(err, fatal, longest, now)
	s.after(s.backoff.until-now, func() {})
	if fatal {
		s.reviewPoolsLocked(now)
	}
}

// lowerCeilingLocked caps the server at the sockets that it holds, so that its keys
// take turns on them as under a full budget.
func (s *server) lowerCeilingLocked(dialStarted, now instant) {
	switch {
	case s.ceiling == 0:
		s.ceilingAt = now
		s.after(ceilingTime, func() { s.ceiling = 0 })
	case dialStarted > s.ceilingAt:
		return // It was to replace a connection. Counting those would wear the ceiling down.
	}
	s.ceiling = s.budget.used
	s.updateLimitLocked()
}

// after makes a change later. Even an empty one lets the server see that time has passed.
func (s *server) after(d time.Duration, changeLocked func()) {
	time.AfterFunc(d, func() { s.change(changeLocked) })
}
