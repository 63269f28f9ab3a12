// Package roles decides which of several hosts serves a caller. It has no lock, clock or I/O.
// Its user reports what the hosts say, calls [Table.Decide], and then asks.
//
//	table.go    the events
//	host.go     what is known of one host
//	writer.go   who is the primary, and who serves target=any
//	lag.go      how far a replica is behind
//	serve.go    which hosts and connections suit a caller
//	explain.go  roles and errors in words
package roles

import (
	"slices"
	"strings"
	"time"

	"github.com/pconn/pconn/internal/defaults"
)

const (
	// None stands in for the index of a host.
	None = -1
	// Endless is a duration without a limit, which can still be added to.
	Endless = defaults.Forever

	// Patience is how long an answer may be overdue before reads go to another host.
	Patience = 150 * time.Millisecond
	// readingLife is how long a replica serves without a new reading.
	readingLife = 2 * time.Second
)

// Table holds the hosts of one list, and the choices that all its tenants share.
type Table struct {
	hosts  []host
	sorted []int     // the hosts' indexes, by name
	began  time.Time // the current watch
	marks  marks

	primary, anyHost   int // the incumbents
	hadPrimary, hadAny bool
}

// NewTable returns a table of at most 32 hosts, which have not been asked.
func NewTable(names []string) *Table {
	t := &Table{primary: None, anyHost: None}
	for i, name := range names {
		t.hosts = append(t.hosts, host{name: name})
		t.sorted = append(t.sorted, i)
	}
	slices.SortFunc(t.sorted, func(a, b int) int { return strings.Compare(names[a], names[b]) })
	return t
}

// Begin starts a watch. The incumbents stay, but serve nobody until they have answered again.
func (t *Table) Begin(now time.Time) {
	t.began = now
	for i := range t.hosts {
		h := &t.hosts[i]
		h.state, h.late, h.silent = unasked, false, false
	}
}

// Answered records a reading of host i, unless there is a later one.
func (t *Table) Answered(i int, r Reading, now time.Time) {
	h := &t.hosts[i]
	switch {
	case r.At.Before(h.At):
		return
	case r.OutOfService != "":
		t.Unreachable(i, r.At, r.OutOfService)
		return
	}
	// While a host restarted, another may have been promoted.
	if i == t.primary && differ(r.Run, h.Run) {
		t.primary = None
	}
	h.take(r, now)
}

// Demoted records that a tenant has found host i read-only, and reports whether that is news.
func (t *Table) Demoted(i int, at time.Time) bool {
	h := &t.hosts[i]
	isNews := h.state == up && h.Writable && at.After(h.At)
	if isNews {
		h.take(Reading{At: at, RoundTrip: h.RoundTrip, Run: h.Run, Replication: Stopped}, at)
	}
	return isNews
}

// Unreachable records that host i is out of service.
func (t *Table) Unreachable(i int, tried time.Time, trouble string) {
	h := &t.hosts[i]
	h.state, h.bar, h.trouble = down, noBar, trouble
	h.tried = latest(h.tried, tried)
	h.syncedSince = time.Time{}
}

// Refused records that host i could not be read, through no fault of its own. A reading stands.
func (t *Table) Refused(i int, tried time.Time, trouble string) {
	h := &t.hosts[i]
	h.tried = latest(h.tried, tried)
	if h.bar == Paused {
		h.bar = noBar // If it still is, the next caller finds out.
	}
	if h.state != up {
		h.state, h.trouble = unread, trouble
	}
}

// Barred records that an operator keeps pconn off host i.
func (t *Table) Barred(i int, tried time.Time, bar Bar) {
	h := &t.hosts[i]
	isNews := h.bar == noBar && h.state != unread
	if isNews && i == t.primary {
		for j := range t.hosts {
			t.hosts[j].rival = t.hosts[j].Writable && !t.hosts[j].sameServer(h)
		}
	}
	h.state, h.bar = unread, bar
	h.tried = latest(h.tried, tried)
}

// Forget is for when nobody reads host i any more.
func (t *Table) Forget(i int) { t.hosts[i].state = unasked }

// Retrying records that host i is asked with another account. If none could read it so far,
// the first choice of a primary waits for that answer.
func (t *Table) Retrying(i int) {
	if h := &t.hosts[i]; h.state == unread && h.bar == noBar {
		h.state = unasked
	}
}

// Unanswered records for how long host i has left everybody without an answer. A host that
// is known to be slow gets more time, or callers would be chased to and fro.
func (t *Table) Unanswered(i int, silence, pingTimeout time.Duration) {
	h := &t.hosts[i]
	h.silent = silence > pingTimeout+2*h.RoundTrip
	h.late = h.silent || silence > Patience+h.RoundTrip
	if h.silent {
		h.syncedSince = time.Time{}
	}
}

// Decide follows any events, and the passing of time.
func (t *Table) Decide(now time.Time) {
	t.primary = t.choosePrimary(now)
	t.hadPrimary = t.hadPrimary || t.primary != None
	t.anyHost = t.chooseAny(now)
	t.hadAny = t.hadAny || t.anyHost != None
	t.markRivals()
	t.compare()
}

// Primary returns the incumbent, or None.
func (t *Table) Primary() int { return t.primary }

// Tried returns when the latest attempt to read host i began.
func (t *Table) Tried(i int) time.Time { return t.hosts[i].tried }

// Writable reports whether host i was so at a reading that still stands.
func (t *Table) Writable(i int) bool { return t.hosts[i].state == up && t.hosts[i].Writable }

// Silent reports whether an answer of host i is overdue by a ping timeout.
func (t *Table) Silent(i int) bool { return t.hosts[i].silent }

// Down reports whether host i is out of service.
func (t *Table) Down(i int) bool { return t.hosts[i].state == down }

// Paused reports whether host i was last found paused.
func (t *Table) Paused(i int) bool { return t.hosts[i].bar == Paused }

// Unread reports whether host i has no reading for want of an account that it lets in.
func (t *Table) Unread(i int) bool { return t.hosts[i].state == unread && !t.Paused(i) }

// Pending reports whether host i is yet to give its first answer.
func (t *Table) Pending(i int) bool { return t.hosts[i].pending() }

// Current reports whether host i has a recent reading.
func (t *Table) Current(i int, now time.Time) bool {
	return t.hosts[i].state == up && now.Before(t.hosts[i].staleAt)
}

// SomeUp reports whether any host has a reading.
func (t *Table) SomeUp() bool { return t.some(func(h *host) bool { return h.state == up }) }

// SomeWritable reports whether any host takes writes.
func (t *Table) SomeWritable() bool { return t.some((*host).takesWrites) }

// SomePending reports whether any host is yet to give its first answer.
func (t *Table) SomePending() bool { return t.some((*host).pending) }

// SomePaused reports whether any host was last found paused.
func (t *Table) SomePaused() bool { return t.some(func(h *host) bool { return h.bar == Paused }) }

func (t *Table) some(test func(*host) bool) bool {
	for i := range t.hosts {
		if test(&t.hosts[i]) {
			return true
		}
	}
	return false
}

// starting reports whether the watch is so new that a healthy host may not have answered yet.
func (t *Table) starting(now time.Time) bool { return now.Sub(t.began) < Patience }
