package pool

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"
)

const (
	// minPingTimeout keeps callers in a hurry from condemning healthy connections.
	minPingTimeout = 100 * time.Millisecond
	// slowPing is how long a ping runs before anything watches the caller's context.
	// A quicker ping allocates nothing, and is not broken off by a cancellation,
	// which would cost the connection.
	slowPing = 10 * time.Millisecond
)

// check pings a granted connection and lends it. If the ping fails, it closes the
// connection and gets the caller another, or a place at the front of the queue.
func (c *conn) check(ctx context.Context, t ticket) (next *conn, w *waiter, err error) {
	p, r := c.pool, c.pool.reg
	timeout := p.settings.pingTimeout
	start := r.now()
	if deadline, ok := ctx.Deadline(); ok {
		timeout = min(timeout, max((deadline.Sub(r.epoch)-start)/2, minPingTimeout))
	}
	if c.pinger == nil {
		c.pinger = newPinger(r.epoch)
	}
	c.pinger.start(ctx, start, timeout)

	var failure string
	var timedOut bool
	p.guard(func() error {
		pingErr := c.resource.ping(c.pinger)
		if pingErr != nil {
			failure, timedOut = p.redact(pingErr.Error()), errors.Is(pingErr, context.DeadlineExceeded)
		}
		return pingErr
	}, func(pingErr error) {
		if !c.pinger.stop() {
			c.pinger = nil
		}
		if pingErr != nil {
			err = ctx.Err()
		}
		if errors.Is(pingErr, errExited) {
			err = pingErr // Nobody is left to take another connection.
		}
		now := r.lock()
		defer r.unlock()
		switch {
		case r.closed:
			c.closeLocked(closedByShutdown)
			err = ErrShutdown
		case pingErr == nil:
			c.lendLocked(t, now)
			next = c
			return
		case err != nil:
			c.closeLocked(closedPingAbandoned)
			err = fmt.Errorf("pconn: ping of %s: %w", p.name, err)
		default:
			timedOut = timedOut || now-start >= timeout
			c.pingFailedLocked(failure, timedOut && timeout == p.settings.pingTimeout)
			t.rank += retryBoost
			// After a timeout the caller has no time to try another that may be as dead.
			next, w, err = p.takeOrQueueLocked(t, !timedOut, now)
		}
		p.settleLocked(now)
	})
	return next, w, err
}

// pingFailedLocked closes c. What silently dropped it has likely dropped the other idle
// ones too, but only a full PingTimeout is evidence of that.
func (c *conn) pingFailedLocked(failure string, silent bool) {
	p := c.pool
	p.server.counters.pingFailures++
	p.reg.log.Warn("pconn: a connection failed its ping and is being replaced", "pool", p.name, "error", failure)
	c.closeLocked(closedPingFailed)
	if silent {
		p.closeIdleLocked(closedSuspect)
	}
}

// pinger is the context of a connection's pings. It serves until one of them is slow.
type pinger struct {
	context.Context
	cancel   context.CancelCauseFunc
	epoch    time.Time
	timer    *time.Timer
	deadline atomic.Int64    // an instant
	caller   context.Context // Only during a ping.
}

func newPinger(epoch time.Time) *pinger {
	p := &pinger{epoch: epoch}
	p.Context, p.cancel = context.WithCancelCause(context.Background())
	p.timer = time.AfterFunc(forever, p.watch)
	return p
}

func (p *pinger) Deadline() (time.Time, bool) { return p.epoch.Add(instant(p.deadline.Load())), true }
func (p *pinger) Err() error                  { return context.Cause(p.Context) }

func (p *pinger) start(caller context.Context, now instant, timeout time.Duration) {
	p.caller = caller
	p.deadline.Store(int64(now + timeout))
	p.timer.Reset(min(timeout, slowPing))
}

// stop ends a ping, and tells whether the pinger can serve again.
func (p *pinger) stop() bool {
	if p.timer.Stop() {
		p.caller = nil
		return true
	}
	p.cancel(nil)
	return false
}

func (p *pinger) watch() {
	deadline, _ := p.Deadline()
	ctx, cancel := context.WithDeadline(p.caller, deadline)
	defer cancel()
	select {
	case <-ctx.Done():
		p.cancel(ctx.Err())
	case <-p.Done():
	}
}
