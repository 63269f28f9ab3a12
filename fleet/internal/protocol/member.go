package protocol

import (
	"cmp"
	"time"
)

const (
	// turnLength is how long a member keeps its connection while others have none.
	turnLength = 500 * time.Millisecond
	// patience is how long the fleet waits for members to come down to their
	// targets, before it divides the rest without them.
	patience = time.Second
)

// Usage is a reading of a member's sockets, taken after its share was last set.
type Usage struct {
	Sockets int // open in any state
	Demand  int // the most needed since the last reading
	Weight  int // of the heaviest connection
	Limit   int // the process's own, or 0
}

// weight returns the smallest share worth having. A connection that outweighs the
// budget can never be served, and must not keep lighter ones from it.
func (u Usage) weight(budget int) int {
	if u.Weight > budget {
		return 1
	}
	return max(u.Weight, 1)
}

// Member is one member's side of the protocol. Its driver calls Step again and
// again, and after each call caps the sockets at Share, then stores the record
// if Step says so. A write must be conditional on the key's revision in the view,
// so that one given up for lost cannot land after a later one.
type Member struct {
	key    string
	record Record // as it should be stored
	share  int
	demand demand

	proven  bool // the share was found to fit since the record was created
	leaving bool

	recovery recovery

	blockedSince time.Time // members have held more than their targets
	dueSince     time.Time // this member has been next to give up its turn
}

// NewMember returns a member that has sockets open already.
func NewMember(budget int, process string, sockets int) *Member {
	return &Member{
		record: Record{Version: Version, Budget: budget, Process: process},
		share:  sockets,
	}
}

// Share is the most sockets that the member may have.
func (m *Member) Share() int { return m.share }

// Counted tells whether the fleet has made room for all that the member has open.
func (m *Member) Counted(u Usage) bool { return m.proven && u.Sockets <= m.share }

// Register starts over under a key that was never used.
func (m *Member) Register(key string) { m.key, m.proven = key, false }

// Recover keeps the member from outgrowing its share until the members that it last
// saw are in view again, or at most until the given time.
func (m *Member) Recover(until time.Time) {
	m.recovery.share = m.share
	m.recovery.end = until
}

// Surrender gives up a share that no record covers any more.
func (m *Member) Surrender() { m.share = 0 }

// Leave gives up the share for good. The record follows the sockets down.
func (m *Member) Leave() { m.leaving = true }

// Observe takes a reading while there is no view to act on.
func (m *Member) Observe(now time.Time, u Usage) { m.demand.observe(now, u.Demand) }

// Step takes a reading and moves the share. It returns the member's record, and
// whether that is to be stored.
func (m *Member) Step(now time.Time, u Usage, v *View) (r Record, store bool) {
	most := MaxSockets
	if m.recovery.awaits(now, v, m.key) {
		// If it asked for more, the others would give up sockets that it cannot take.
		most = max(m.recovery.share, m.record.Weight)
		u.Demand = min(u.Demand, most)
		u.Limit = min(cmp.Or(u.Limit, most), most)
	}
	m.Observe(now, u)
	// Sockets may have opened since the reading, up to the share.
	open := min(max(u.Sockets, m.share), MaxSockets)
	me := v.division().index(m.key)
	switch {
	case me < 0:
		// What the member brings along counts as recent demand.
		m.demand.observe(now, max(u.Demand, u.Sockets))
		m.record.Weight = u.weight(m.record.Budget)
		m.record = m.record.wanting(m.demand.latest)
		m.record.Held, m.record.Turn = open, v.Revision
	case m.leaving || v.entries[me].record != m.record || v.Err() != nil:
		// The share stays. While a write is outstanding, the view may overstate
		// what this member holds. An unreadable record may hold all that seems
		// free, so nothing can be gained, nor had back once it is given up.
		m.record.Held = open
	default:
		m.follow(now, u, v, me, open, most)
	}
	m.record.Server = v.Server
	if u.Limit > 0 {
		m.record.Ceiling = max(m.record.Want, min(m.record.Ceiling, u.Limit))
	}
	if m.leaving {
		m.share, m.record.Want, m.record.Ceiling = 0, 0, 0
	}
	return m.record, me < 0 || v.entries[me].record != m.record
}

// follow moves the share and the record toward the member's target, but not beyond most.
func (m *Member) follow(now time.Time, u Usage, v *View, me, open, most int) {
	d := v.division()
	aim := m.aim(now, d)
	target := aim.targets[me]

	fits := m.record.Held + min(d.free, 0)
	if !m.proven {
		m.share, m.proven = min(m.share, max(fits, 0)), true
	}
	next := m.demand.revise(m.record, u.weight(d.budget), target, aim.short, aim.unserved)
	target = min(target, most)
	if fits >= m.record.Weight {
		m.share = max(m.share, min(fits, target))
	}
	if next == m.record {
		// The share falls only to a target that reflects the member's demand.
		m.share = min(m.share, target)
	}
	if m.record.Want == 0 && next.Want > 0 {
		next.Turn = v.Revision
	}
	if lasted(&m.dueSince, now, m.share > 0 && aim.due[me]) >= turnLength {
		next.Turn, m.dueSince = v.Revision, time.Time{}
	}
	next.Held = max(open, min(aim.claims[me], target))
	m.record = next
}

// aim returns what the members aim for. One that has crashed or is in a long
// transaction cannot come down to its target, and the others must not starve
// for what it holds.
func (m *Member) aim(now time.Time, d *division) *aim {
	if lasted(&m.blockedSince, now, d.fair().blocked) >= patience {
		return d.aroundBlockers()
	}
	return d.fair()
}

// lasted returns for how long a condition has held, keeping its start in since.
func lasted(since *time.Time, now time.Time, holds bool) time.Duration {
	switch {
	case !holds:
		*since = time.Time{}
		return 0
	case since.IsZero():
		*since = now
	}
	return now.Sub(*since)
}
