package sched

import (
	"time"

	"github.com/pconn/pconn/pool/internal/intrusive"
)

// MaxPriority bounds a class's priority, up and down.
const MaxPriority = 1_000_000

// Each rule of the order is a field of a rank's Major, the strongest in the highest bits.
const (
	notWatcher    = 1 << 61
	notNested     = 1 << 60
	notReserved   = 1 << 59
	priorityShift = 34
	isLate        = 1 << 33
	notRetrying   = 1 << 32
	notPayingOff  = 1 << 31
	holdingShift  = 1
	mostHolding   = 1<<30 - 1
	costsDial     = 1 << 0
)

// rank says who is served next: of the waiters whom a limit holds up, the one with the lowest
// rank. Each rule gives way to the one above it.
func (l *Lane) rank(w *Waiter, from supply) intrusive.Rank {
	var rank intrusive.Rank

	// The watcher of a host, which all other pools depend on.
	if !l.pool.config.Watcher {
		rank.Major |= notWatcher
	}
	// A nested caller, whose other connection comes back only once it is served.
	if w.standing != nested {
		rank.Major |= notNested
	}
	// A class that is below its reserve, and then the class with the higher priority.
	if l.class.unusedReserve() == 0 {
		rank.Major |= notReserved
	}
	rank.Major |= int64(MaxPriority-l.class.Priority) << priorityShift

	// A caller who can still finish in time. Of those who cannot, the newest has most time left.
	if w.standing == late {
		rank.Major |= isLate
		rank.Minor = -w.number
		return rank
	}
	// A caller whose ping has failed, so that the slot which it gave up comes back to it.
	if w.standing > retrying {
		rank.Major |= notRetrying
	}
	// A key whose new connection has not yet paid for its login. If each
	// connection served one caller and was replaced, a slow login would leave no time for queries.
	if from != ownConn || !l.pool.idle.Back().isPayingOff() {
		rank.Major |= notPayingOff
	}
	// The key that holds the least, which makes the keys' portions max-min fair. Between keys
	// that hold equally much, a change of hands would only cost a dial.
	if holding := l.pool.heldSockets; holding > 0 && !l.isNeglected() {
		rank.Major |= int64(min(holding, mostHolding)) << holdingShift
		if from != ownConn {
			rank.Major |= costsDial
		}
	}
	// The one who came first.
	rank.Minor = w.number
	return rank
}

// rankAmongFailing gives keys that are slow to fail their dials in turn, however impatient their
// callers are. Otherwise one that has been mended might never get to show it.
func (p *Pool) rankAmongFailing(rank intrusive.Rank) intrusive.Rank {
	rank.Major &^= isLate
	rank.Major |= notRetrying | notPayingOff
	rank.Minor = p.lastFailure
	return rank
}

// payOffTime returns how long a new connection may stay with its key out of turn. That is many
// times its login where nobody would notice, and otherwise as long as the login, up to a second.
func payOffTime(login time.Duration) time.Duration {
	const logins, unnoticed = 50, 50 * time.Millisecond
	return min(max(login, min(logins*login, unnoticed)), neglect)
}

func (c *Conn) isPayingOff() bool { return c.now() < c.paidOffAt }

// withinClass takes out of a rank what changes for a whole class at once.
func withinClass(rank intrusive.Rank) intrusive.Rank {
	rank.Major &^= notReserved
	return rank
}

// neglect is how long a lane may go unserved because its key holds more than others do.
// Without such a bound, a crowd of keys that hold nothing would starve it for good.
const neglect = time.Second

func (l *Lane) isNeglected() bool { return l.sched.now >= l.servedAt+neglect }

// standing is the part of its lane in which a waiter stands. The parts are served in this
// order, which agrees with rank.
type standing uint8

const (
	// nested callers already hold a connection.
	nested standing = iota
	// retrying is for callers whose ping has failed, or is late.
	retrying
	// overdue callers were taken to be about to hang up, and did not.
	overdue
	// inTurn is where a caller starts.
	inTurn
	// late callers would probably give up before their work is done, which wastes that work and
	// costs the connection. They get only what nobody else wants.
	late
)
