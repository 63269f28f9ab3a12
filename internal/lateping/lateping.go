// Package lateping runs the race between a late ping and a second opinion.
//
// A ping that is late is no proof of a dead socket: the server may be slow, and then a login
// is slower still. So the ping goes on, while its owner tries a new socket beside it, and
// breaks the ping off only if that shows the old socket to be dead.
package lateping

import (
	"context"
	"sync"
	"time"
)

const (
	// LeastWait keeps callers in a hurry from giving up on healthy connections.
	LeastWait = 100 * time.Millisecond
	// unwatched is how long a ping runs before anything watches it. A quicker ping allocates
	// nothing, and is not broken off by a cancellation, which would cost its socket.
	unwatched = 10 * time.Millisecond
)

// After returns how long a ping may take before it is late. A caller in a hurry gives it
// half of the time that it has left.
func After(pingTimeout, timeLeft time.Duration) time.Duration {
	return min(pingTimeout, max(timeLeft/2, LeastWait))
}

// AfterSlowAnswer returns how long to hold the second opinion back, if the server has just
// taken that long to answer. Otherwise each ping of a slow server would cost a new socket.
func AfterSlowAnswer(took time.Duration) time.Duration { return 2 * took }

// Ping describes one ping.
type Ping struct {
	Began     time.Time
	LateAfter time.Duration
	// The ping is broken off when either of these is closed. Each may be nil.
	CallerEnded, CallerLeft <-chan struct{}
}

// Race is the context of a ping. It has none of the caller's values, and it serves one ping
// after another until one of them is slow.
type Race struct {
	context.Context
	cancel context.CancelCauseFunc
	onLate func()
	// timer is left running after a ping. Setting one wakes a thread, which on loopback
	// would add a third to every ping.
	timer *time.Timer

	mu      sync.Mutex
	ping    Ping
	running bool
	armed   bool
	watched bool
}

// New returns a Race that calls onLate, on a goroutine of its own, if a ping is late. The
// ping may have ended by then.
func New(onLate func()) *Race {
	r := &Race{onLate: onLate}
	r.Context, r.cancel = context.WithCancelCause(context.Background())
	return r
}

// Begin is called just before the ping.
func (r *Race) Begin(ping Ping) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.ping, r.running = ping, true
	if r.armed {
		return
	}
	r.armed = true
	if wait := min(unwatched, ping.LateAfter); r.timer == nil {
		r.timer = time.AfterFunc(wait, r.watch)
	} else {
		r.timer.Reset(wait)
	}
}

// End is called when the ping has returned. It tells whether the Race can serve another.
func (r *Race) End() (reusable bool) {
	r.mu.Lock()
	r.running = false
	watched := r.watched
	r.mu.Unlock()
	if watched {
		r.cancel(nil)
	}
	return !watched
}

// BreakOff ends the context of a ping that was late, as a timeout does.
func (r *Race) BreakOff() { r.cancel(context.DeadlineExceeded) }

// Err tells a ping that was broken off from one whose caller has gone.
func (r *Race) Err() error { return context.Cause(r.Context) }

// Deadline is when the ping is late. One that waits for Done instead gets the chance of a
// late answer.
func (r *Race) Deadline() (time.Time, bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.ping.Began.Add(r.ping.LateAfter), true
}

// watch runs beside a slow ping until that has ended.
func (r *Race) watch() {
	ping, isSlow := r.slowPing()
	if !isSlow {
		return
	}
	late := time.AfterFunc(ping.LateAfter-time.Since(ping.Began), r.onLate)
	defer late.Stop()
	select {
	case <-r.Done():
	case <-ping.CallerEnded:
	case <-ping.CallerLeft:
	}
	r.cancel(nil)
}

// slowPing returns the ping that is running, if it is time to watch it. The timer may have
// been set for an earlier one.
func (r *Race) slowPing() (_ Ping, isSlow bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if !r.running {
		r.armed = false
		return Ping{}, false
	}
	if left := min(unwatched, r.ping.LateAfter) - time.Since(r.ping.Began); left > 0 {
		r.timer.Reset(left)
		return Ping{}, false
	}
	r.watched = true
	return r.ping, true
}
