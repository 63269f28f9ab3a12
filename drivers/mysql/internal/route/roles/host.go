package roles

import (
	"time"

	"github.com/pconn/pconn/drivers/mysql/internal/route/gtid"
)

// Reading is what a host says about itself.
type Reading struct {
	// At is just before it was asked, and RoundTrip how long its first answer took.
	At        time.Time
	RoundTrip time.Duration
	// Run tells one run of one server from all others. It is empty if the server does not say.
	Run string
	// OutOfService is why a host that answers can serve nobody, or empty.
	OutOfService string
	Writable     bool

	// Replication and Lag are a read-only host's own word. Under Reconnecting, Lag is the
	// time since it lost its primary, or 0 if it does not say.
	Replication Replication
	Lag         time.Duration
	// Position is the transactions that it has.
	Position gtid.Set

	Galera Galera
	Uptime time.Duration // of a Galera node

	// MissingGrant is what the account lacks for a full reading.
	MissingGrant Grant
}

// Replication says whether a read-only host follows a primary. A greater value is worse.
type Replication int

const (
	// Unknown is for a host that does not say, or not to this account.
	Unknown Replication = iota
	// Running replicas believe that they know their lag.
	Running
	// Reconnecting replicas have lost their primary, and are looking for it.
	Reconnecting
	// Stopped replicas wait for an operator.
	Stopped
)

// Galera is a host's state in a Galera cluster.
type Galera int

const (
	// NotGalera hosts are in none.
	NotGalera Galera = iota
	// Synced nodes keep up with the others.
	Synced
	// Unsynced nodes are donors, desynced, or still catching up.
	Unsynced
)

// Grant is a privilege, as a GRANT statement spells it, and what pconn cannot see without
// it. The zero value is none.
type Grant struct{ Privilege, Hides string }

// state says how the latest attempts to read a host went.
type state int

const (
	unasked state = iota // no answer has come yet
	unread               // it could not be read, for a reason that says nothing about it
	up                   // its Reading stands
	down                 // it cannot be reached, or says that it is out of service
)

// Bar is how an operator keeps pconn off a host.
type Bar int

const (
	noBar Bar = iota
	// Paused hosts serve nobody.
	Paused
	// Blocked hosts refuse the watcher. Each caller finds out whether that goes for it too.
	Blocked
)

// host is what is known about one name of the list.
type host struct {
	name    string
	state   state
	bar     Bar
	trouble string // why it is unread or down

	Reading           // the latest, whatever the state
	staleAt time.Time // when that is too old to send reads by
	tried   time.Time // when the latest attempt to read it began, whatever came of that
	movedAt time.Time // when the name was last found to lead to another run

	// An answer is overdue. A late host loses its reads, and a silent one may lose its role.
	late, silent bool

	// rival is set on a host that was writable while the primary still held its role.
	// That is no promotion: more likely it is an old primary, with old data.
	rival         bool
	writableSince time.Time
	syncedSince   time.Time // of a Galera node; zero while it is not synced

	// applied is its latest position as a replica, and atPromotion its first as a writable host.
	applied, atPromotion gtid.Set

	// completeAt is the latest time before which it is proven to have all commits.
	completeAt time.Time
	// followedAt is the latest time up to which it had followed its primary, by its own
	// word. If followedGuess is set, that is only when it was first seen to have lost it.
	followedAt    time.Time
	followedGuess bool
}

func (h *host) healthy() bool     { return h.state == up && !h.silent }
func (h *host) takesWrites() bool { return h.healthy() && h.Writable }
func (h *host) readOnly() bool    { return h.state == up && !h.Writable }
func (h *host) follows() bool     { return h.readOnly() && h.Replication != Stopped }
func (h *host) synced() bool      { return h.takesWrites() && h.Galera == Synced }
func (h *host) pending() bool     { return h.state == unasked && !h.silent }

// keepsRole reports whether callers go on using h, if it is an incumbent.
func (h *host) keepsRole() bool {
	hadItsSay := h.state == up || h.state == unread
	return hadItsSay && h.bar != Paused
}

// sameServer reports whether two names lead to one server.
func (h *host) sameServer(other *host) bool {
	sameRun := h.Run != "" && h.Run == other.Run
	return h == other || sameRun
}

// differ reports whether two runs are known to be different ones.
func differ(run, other string) bool { return run != "" && other != "" && run != other }

// take makes r the host's reading.
func (h *host) take(r Reading, now time.Time) {
	if differ(r.Run, h.Run) {
		h.movedAt = now
		h.completeAt, h.followedAt = time.Time{}, time.Time{}
		h.applied = nil
	}
	if !r.Writable {
		h.applied = r.Position
	}
	if r.Writable && !h.Writable {
		h.writableSince, h.atPromotion = now, r.Position
	}
	h.rival = h.rival && r.Writable
	h.noteSync(r)
	h.noteFollowing(r)

	h.Reading, h.state, h.bar = r, up, noBar
	h.staleAt = now.Add(readingLife + 2*now.Sub(r.At)) // A slow host needs as long for the next.
	h.tried = latest(h.tried, r.At)
}

// noteSync takes a node that is synced at first sight to have been so since it started. A
// process that has just begun thus comes to the same view as one that saw the restart.
func (h *host) noteSync(r Reading) {
	firstSight := h.At.IsZero() && h.state != down
	switch {
	case r.Galera != Synced:
		h.syncedSince = time.Time{}
	case h.syncedSince.IsZero() && !firstSight:
		h.syncedSince = r.At
	default:
		h.syncedSince = latest(h.syncedSince, r.At.Add(-r.Uptime))
	}
}

func (h *host) noteFollowing(r Reading) {
	seenFollowing := h.state == up && h.Replication == Running
	seenLost := h.Replication == Reconnecting
	lossIsDated := !h.followedAt.IsZero() && (seenFollowing || seenLost)
	switch {
	case r.Replication == Running:
		h.followedAt, h.followedGuess = r.At.Add(-r.Lag), false
	case r.Replication == Reconnecting && !lossIsDated:
		h.followedAt, h.followedGuess = r.At.Add(-r.Lag), r.Lag == 0
	}
}

func latest(a, b time.Time) time.Time {
	if b.After(a) {
		return b
	}
	return a
}
