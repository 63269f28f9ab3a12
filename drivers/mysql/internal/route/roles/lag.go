package roles

import (
	"slices"
	"time"

	"github.com/pconn/pconn/drivers/mysql/internal/route/gtid"
)

const (
	// maxMarks bounds the marks. Older ones are thinned out.
	maxMarks = 128
	// catchUpTime is how long a replica that keeps up is given to reach a mark.
	catchUpTime = 20 * time.Millisecond
)

// mark is what the primary had when it was read. A replica that has reached it has every
// commit that was acknowledged before that time.
type mark struct {
	at       time.Time
	position gtid.Set
}

// marks are those of one run of one host, the oldest first.
type marks struct {
	host int
	run  string
	// ofPrimary is false while the host is only the likely primary.
	ofPrimary bool
	all       []mark
}

func (m *marks) newest() mark {
	if len(m.all) == 0 {
		return mark{}
	}
	return m.all[len(m.all)-1]
}

func (m *marks) add(next mark) {
	if len(m.all) > 0 && m.newest().position.Equal(next.position) {
		m.all[len(m.all)-1].at = next.at
		return
	}
	if len(m.all) == maxMarks {
		for i := 1; i <= maxMarks/4; i++ { // The first stays: it tells what is old.
			m.all = slices.Delete(m.all, i, i+1)
		}
	}
	m.all = append(m.all, next)
}

// reached returns the time of the newest mark that a replica has reached, if that is later
// than what is known already.
func (m *marks) reached(position gtid.Set, known time.Time) time.Time {
	for _, goal := range slices.Backward(m.all) {
		if !goal.at.After(known) {
			break
		}
		if position.Reached(goal.position, m.all[0].position) {
			return goal.at
		}
		position = position.HeldAgainst(goal.position)
	}
	return known
}

// missedSince returns the time of the oldest mark that h lacks, or else now.
func (m *marks) missedSince(h *host, now time.Time) time.Time {
	if i := slices.IndexFunc(m.all, func(goal mark) bool { return goal.at.After(h.completeAt) }); i >= 0 {
		return m.all[i].at
	}
	return now
}

// compare takes a mark from the primary's reading, and holds the other hosts against the marks.
func (t *Table) compare() {
	source := t.primary
	if source == None { // Reads need not wait until the first choice of a primary is made.
		source = t.only((*host).takesWrites)
	}
	if source != None && t.Writable(source) {
		t.takeMark(source)
	}
	for i := range t.hosts {
		h := &t.hosts[i]
		otherWritable := t.Writable(i) && i != source
		if (h.readOnly() || otherWritable) && h.Position != nil {
			h.completeAt = t.marks.reached(h.Position, h.completeAt)
		}
	}
}

func (t *Table) takeMark(source int) {
	h := &t.hosts[source]
	if source != t.marks.host || h.Run != t.marks.run || h.Position == nil {
		if !t.marks.ofPrimary { // What they have proved was no proof.
			for i := range t.hosts {
				t.hosts[i].completeAt = time.Time{}
			}
		}
		// An old primary's marks may hold a lost write, which no replica will ever reach.
		t.marks = marks{host: source, run: h.Run}
	}
	t.marks.ofPrimary = t.marks.ofPrimary || source == t.primary
	if h.Position != nil && h.At.After(t.marks.newest().at) {
		t.marks.add(mark{h.At, h.Position.WithApplied(h.applied, h.atPromotion)})
	}
}

// WorthRereading reports whether a new reading of host i may show that it has reached the newest mark.
func (t *Table) WorthRereading(i int, now time.Time) bool {
	h, goal := &t.hosts[i], t.marks.newest().at
	lacksIt := h.readOnly() && h.Position != nil && h.completeAt.Before(goal)
	due := goal.Add(catchUpTime)
	return lacksIt && h.tried.Before(due) && !now.Before(due)
}

// comparing reports whether the marks decide the replicas' lag. They go on doing so when the
// primary is lost, since others may still reach it. They do not when it is read-only, or when
// it is only this process that may not read it.
func (t *Table) comparing(now time.Time) bool {
	if t.marks.newest().at.Before(t.began) {
		return false
	}
	source := &t.hosts[t.marks.host]
	lost := source.state == down || source.late
	givesMarks := source.Writable && t.Current(t.marks.host, now)
	return lost || givesMarks
}

// lag returns the most that a read-only host can be behind. If that is not known, it returns
// what the host is taken for: 0 where it cannot be known, and otherwise Endless.
func (t *Table) lag(h *host, now time.Time) (_ time.Duration, known bool) {
	switch {
	case h.Position == nil:
		return t.reportedLag(h, now)
	case t.comparing(now):
		return t.measuredLag(h, now)
	case t.starting(now) && t.SomePending(): // The primary's first mark is about to come.
		return Endless, false
	}
	lag, known := t.reportedLag(h, now)
	if missed := now.Sub(t.marks.missedSince(h, now)); missed > lag {
		return missed, false
	}
	return lag, known
}

func (t *Table) measuredLag(h *host, now time.Time) (_ time.Duration, known bool) {
	// A replica that is 10 s behind takes that long to reach the watch's first mark. Until then
	// its own word will do, unless that is "no lag", which it also says when its link is silent.
	admitsLag := h.Replication == Running && h.Lag > 0
	switch {
	case h.completeAt.Before(t.began) && admitsLag:
		return h.Lag + time.Second, true // It counts in whole seconds.
	case h.completeAt.IsZero():
		return Endless, false
	}
	return now.Sub(h.completeAt), true
}

// reportedLag goes by the host's own word.
func (t *Table) reportedLag(h *host, now time.Time) (_ time.Duration, known bool) {
	switch {
	case h.Replication != Reconnecting:
		return h.Lag, h.Replication == Running
	case h.followedGuess && t.SomeWritable(): // It has missed writes for nobody knows how long.
		return Endless, false
	}
	return now.Sub(h.followedAt), !h.followedGuess
}

// has reports whether h is proven to have all that was committed before that time.
func (t *Table) has(h *host, before time.Time) bool {
	proven := t.marks.ofPrimary && h.completeAt.After(before)
	return before.IsZero() || proven
}
