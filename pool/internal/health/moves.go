package health

import "time"

const (
	// failuresToRest is how many moves must fail in a row before they rest.
	failuresToRest = 5
	// The first rest is short, since a restart of the server fails many moves too.
	firstRest   = time.Second
	longestRest = 5 * time.Minute
)

// Moves is the health of one kind of move on one server. Some servers and proxies refuse them
// all, and each refusal costs a connection and a round trip. The zero value is well.
type Moves struct {
	failures   int
	lastFailed *Key
	rest       time.Duration
	until      time.Duration
}

// Resting tells whether to dial instead.
func (m *Moves) Resting(now time.Duration) bool { return now < m.until }

// Succeeded notes a move that has worked.
func (m *Moves) Succeeded() { *m = Moves{} }

// Failed notes a move that failed for a key whose next dial succeeded. It tells whether a rest
// begins. One key's failures count once, so that one bad tenant cannot stop the others' moves.
func (m *Moves) Failed(key *Key, now time.Duration) (rests bool) {
	if key == m.lastFailed || m.Resting(now) {
		return false
	}
	m.lastFailed = key
	if m.failures++; m.failures < failuresToRest {
		return false
	}
	m.rest = min(max(4*m.rest, firstRest), longestRest)
	m.until = now + m.rest
	return true
}
