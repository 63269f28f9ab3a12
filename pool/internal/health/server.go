package health

import (
	"slices"
	"time"
)

const (
	// A login that has run for stuckAfter, perhaps in one key's own callback, gives up its turn.
	stuckAfter = time.Second

	// A server may be down unless a dial has succeeded within provenFor. It then gets only
	// cautiousTurns at once, so that an outage costs few dials, and one more each time
	// none has begun for extraTurnAfter, so that stuck keys do not hold up the others.
	provenFor      = time.Second
	cautiousTurns  = 8
	extraTurnAfter = 100 * time.Millisecond

	// A full server is taken at its word for ceilingTime. Meanwhile it gets only a
	// short pause after each refusal, since it is often just late to notice a close.
	ceilingTime = time.Second
	fullPause   = 50 * time.Millisecond
	// For the same reason, it takes fullTries refusals to turn callers away.
	fullTries = 4
)

// Server is the health of all dials to one server. The zero value is well.
type Server struct {
	Backoff
	Speed

	running     []time.Duration // when each dial in flight began, in order
	lastDial    time.Duration
	provenUntil time.Duration
	lastSuccess time.Duration // when the newest dial that succeeded began
	failed      *Key          // whose dial has failed since

	ceiling   int // the sockets held when the server said that it was full
	ceilingAt time.Duration
}

// Dialing counts the dials in flight.
func (s *Server) Dialing() int { return len(s.running) }

// DialingSince tells whether a dial that began at or after that time is in flight.
func (s *Server) DialingSince(t time.Duration) bool {
	return len(s.running) > 0 && s.running[len(s.running)-1] >= t
}

// AtLimit tells whether a server that is well has all the dials that may run at once.
func (s *Server) AtLimit(limit int, now time.Duration) bool {
	return now < s.provenUntil && len(s.running) >= limit
}

// Turns returns how many more dials may start, if at most limit are to run at once.
// If that is none, next is when one may start even though no other has ended.
func (s *Server) Turns(limit int, now time.Duration) (free int, next time.Duration) {
	if s.Paused(now) {
		return 0, s.Until
	}
	stuck, _ := slices.BinarySearch(s.running, now-stuckAfter+1)
	free = limit - (len(s.running) - stuck)
	if free <= 0 {
		return 0, s.running[stuck] + stuckAfter
	}
	most, extraTurn := cautiousTurns, s.lastDial+extraTurnAfter
	switch {
	case s.failures > 0:
		most, extraTurn = 1, s.lastDial+stuckAfter
	case now < s.provenUntil:
		return free, now
	}
	if now >= extraTurn {
		most = max(most, len(s.running)+1)
	}
	return max(0, min(free, most-len(s.running))), extraTurn
}

// DialStarted takes a turn.
func (s *Server) DialStarted(now time.Duration) {
	s.running = append(s.running, now)
	s.lastDial = now
}

// DialEnded gives back the turn of a dial that has ended, or that nobody waits for any more.
func (s *Server) DialEnded(started time.Duration) {
	i, _ := slices.BinarySearch(s.running, started)
	s.running = slices.Delete(s.running, i, i+1)
}

// DialSucceeded ends the back-off.
func (s *Server) DialSucceeded(started, now time.Duration) {
	s.Backoff = Backoff{}
	s.provenUntil = now + provenFor
	s.lastSuccess = max(s.lastSuccess, started)
	s.failed = nil
	s.loggedIn(started, now)
}

// Unreachable backs off the key whose dial did not reach the server, or the whole server
// of that many keys. Neither one lost packet nor one key's bad route may fail the other
// keys' callers. So it takes two failures in a row, of different keys if there are any,
// and a dial that began before a successful one does not count.
func (s *Server) Unreachable(key *Key, keys int, err error, started, now time.Duration) {
	if started >= s.lastSuccess {
		s.provenUntil = 0
		if s.failed != nil && (s.failed != key || keys == 1 || s.refusing) {
			s.Refuse(err, now)
			return
		}
		s.failed = key
	}
	key.Refused(err, started, now)
}

// Full caps a server that refused a dial at the sockets that the process holds, so that
// its keys take turns on them as under a full budget.
func (s *Server) Full(err error, sockets int, started, now time.Duration) {
	// A dial that began under the ceiling replaced a connection that we closed, and the
	// server may still count the old one. If such a refusal lowered the ceiling, each
	// replacement would lower it by one, down to zero.
	if ceiling, _ := s.Ceiling(now); ceiling == 0 {
		s.ceiling, s.ceilingAt = sockets, now
	} else if started <= s.ceilingAt {
		s.ceiling = sockets
	}
	if sockets == 0 && s.failures >= fullTries-1 {
		s.Refuse(err, now) // Other processes hold it all.
	} else {
		s.pause(err, fullPause, now)
	}
}

// Ceiling returns the most sockets that the server is taken to accept, or 0, and until when.
func (s *Server) Ceiling(now time.Duration) (sockets int, until time.Duration) {
	if until = s.ceilingAt + ceilingTime; now < until {
		return s.ceiling, until
	}
	return 0, 0
}
