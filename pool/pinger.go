package pool

import (
	"context"
	"sync"
	"time"
)

// slowPing is how long a ping runs before anything watches the caller's context. A
// quicker ping allocates nothing, and is not broken off by a cancellation, which would
// cost the connection.
const slowPing = 10 * time.Millisecond

// pinger is the context of a connection's pings. It serves until one of them is slow.
type pinger struct {
	context.Context
	cancel context.CancelCauseFunc
	epoch  time.Time
	// timer is left running after a ping. Setting one wakes a thread, which on loopback
	// would add a third to every ping.
	timer *time.Timer

	mu               sync.Mutex
	caller           context.Context // nil between pings
	slowAt, deadline instant
	armed, watched   bool
}

func newPinger(epoch time.Time) *pinger {
	p := &pinger{epoch: epoch}
	p.Context, p.cancel = context.WithCancelCause(context.Background())
	p.timer = time.AfterFunc(forever, p.watch)
	return p
}

func (p *pinger) Err() error { return context.Cause(p.Context) }

func (p *pinger) Deadline() (time.Time, bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.epoch.Add(p.deadline), true
}

func (p *pinger) start(caller context.Context, now instant, timeout time.Duration) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.caller, p.slowAt, p.deadline = caller, now+min(timeout, slowPing), now+timeout
	if !p.armed {
		p.armed = true
		p.timer.Reset(p.slowAt - now)
	}
}

// stop ends a ping, and tells whether the pinger can serve again.
func (p *pinger) stop() bool {
	p.mu.Lock()
	p.caller = nil
	watched := p.watched
	p.mu.Unlock()
	if watched {
		p.cancel(nil)
	}
	return !watched
}

// watch passes the deadline and the caller's cancellation on to a slow ping.
func (p *pinger) watch() {
	caller := p.slowCaller()
	if caller == nil {
		return
	}
	deadline, _ := p.Deadline()
	ctx, cancel := context.WithDeadline(caller, deadline)
	defer cancel()
	select {
	case <-ctx.Done():
		p.cancel(ctx.Err())
	case <-p.Done():
	}
}

// slowCaller returns the caller's context if a ping is under way and slow.
func (p *pinger) slowCaller() context.Context {
	p.mu.Lock()
	defer p.mu.Unlock()
	switch left := p.slowAt - time.Since(p.epoch); {
	case p.caller == nil:
		p.armed = false
	case left > 0:
		p.timer.Reset(left)
	default:
		p.watched = true
		return p.caller
	}
	return nil
}
