package route

import (
	"sync/atomic"
	"time"
)

// Pulse is what a server's tenants find out about it in passing. The zero value knows nothing.
type Pulse struct {
	unanswered moment // the first ping or login since the latest answer
	// Doubted is the latest sign that the server may no longer take writes, and Demoted the
	// latest that it has confirmed.
	Doubted, Demoted moment
	// Full is the latest login that it had no room for.
	Full moment
}

// Asking precedes a ping or a login.
func (p *Pulse) Asking() { p.unanswered.Replace(time.Time{}, time.Now()) }

// Heard follows an answer, even a refusal.
func (p *Pulse) Heard() { p.unanswered.Set(time.Time{}) }

// silence returns how long the server has left everybody without an answer.
func (p *Pulse) silence(now time.Time) time.Duration {
	if since := p.unanswered.Get(); !since.IsZero() {
		return now.Sub(since)
	}
	return 0
}

// moment is a time that needs no lock. It is on the monotonic clock.
type moment struct{ sinceEpoch atomic.Int64 }

var epoch = time.Now().Add(-time.Hour) // so that no time of this process is stored as 0

func encode(t time.Time) int64 {
	if t.IsZero() {
		return 0
	}
	return int64(t.Sub(epoch))
}

// Get returns the zero time until one has been set.
func (m *moment) Get() time.Time {
	if since := m.sinceEpoch.Load(); since != 0 {
		return epoch.Add(time.Duration(since))
	}
	return time.Time{}
}

// Set stores t.
func (m *moment) Set(t time.Time) { m.sinceEpoch.Store(encode(t)) }

// Replace stores t if the old time is still there, and reports whether it was.
func (m *moment) Replace(old, t time.Time) bool {
	return m.sinceEpoch.CompareAndSwap(encode(old), encode(t))
}
