package mongo

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/pconn/pconn/internal/defaults"
	"github.com/pconn/pconn/internal/lateping"
	"github.com/pconn/pconn/pool"
)

const (
	// After a reset, one ping makes the driver drop its sockets, one can be caught in its
	// monitor's doing the same, and the third gets a new socket.
	heldPingTries = 5
	// sweepPause is how long a sweep's pings get to find their sockets.
	sweepPause = 20 * time.Millisecond
)

// heldPinger pings a client that has holders, with the timeouts that its pool would use. They
// cannot be given another, so after a
// failure it gets new sockets in place.
type heldPinger struct {
	client    *client
	roundTrip atomic.Int64 // of the last ping that was answered

	mu    sync.Mutex
	sweep context.Context // nil unless one is waiting for its first answer
}

func (p *heldPinger) ping(caller context.Context, opts *pool.Options) error {
	// The caller's values may include a session, in whose transaction no ping belongs.
	ctx, cancel := context.WithCancelCause(context.Background())
	defer cancel(nil)
	defer context.AfterFunc(caller, func() { cancel(nil) })()
	if !opts.WaitThroughBackoff {
		defer p.client.members.onOutage(cancel)()
	}
	timeLeft := defaults.Forever
	if deadline, ok := caller.Deadline(); ok {
		timeLeft = time.Until(deadline)
	}
	late := max(
		lateping.After(defaults.Duration(opts.PingTimeout, defaults.PingTimeout), timeLeft),
		lateping.AfterSlowAnswer(time.Duration(p.roundTrip.Load())))
	patience := defaults.Duration(opts.DialTimeout, defaults.DialTimeout)
	defer time.AfterFunc(late+patience, func() { cancel(context.DeadlineExceeded) }).Stop()

	var err error
	for range heldPingTries {
		if p.client.spares.saturated() {
			return nil // The ping would only queue behind operations, which try the sockets as well.
		}
		if err = p.pingOnce(ctx, late, patience); err == nil || ctx.Err() != nil {
			break
		}
	}
	if err != nil {
		return cmp.Or(context.Cause(ctx), err)
	}
	return nil
}

// pingOnce gives a late ping up only when a sweep shows that its socket is dead.
func (p *heldPinger) pingOnce(ctx context.Context, late, patience time.Duration) error {
	var race *lateping.Race
	race = lateping.New(func() { p.judgeLatePing(race, patience) })
	start := time.Now()
	race.Begin(lateping.Ping{Began: start, LateAfter: late, CallerEnded: ctx.Done()})
	defer race.End()
	pingCtx, release := untilBrokenOff(race)
	defer release()
	_, err := p.client.run(pingCtx, pingCommand)
	if err == nil {
		p.roundTrip.Store(int64(time.Since(start)))
	}
	return err
}

// judgeLatePing breaks the ping off if it is still silent when a sweep ends.
func (p *heldPinger) judgeLatePing(race *lateping.Race, patience time.Duration) {
	sweep := p.startSweep(patience)
	time.Sleep(sweepPause)
	if p.client.spares.saturated() {
		race.BreakOff() // Either the ping has no socket, or the sweep needs the room of that socket.
	}
	select {
	case <-sweep.Done():
		race.BreakOff()
	case <-race.Done():
	}
}

// startSweep tells a slow server from dead sockets. It pings on every idle socket, and once
// more, which takes a new one. After the first answer, the others get as long again. Then
// the context ends, and the driver closes the sockets that are still silent.
func (p *heldPinger) startSweep(patience time.Duration) context.Context {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.sweep != nil && p.sweep.Err() == nil {
		return p.sweep
	}
	ctx, end := context.WithCancel(withErrand(p.client.sockets.closed, nil))
	p.sweep = ctx
	start := time.Now()
	timer := time.AfterFunc(patience, end)
	answered := sync.OnceFunc(func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		p.sweep = nil
		timer.Reset(max(time.Since(start), sweepPause))
	})
	for range p.client.spares.idle() + 1 {
		go func() {
			// A reset counts too: the driver then drops the other sockets by itself.
			if _, err := p.client.run(ctx, pingCommand); !errors.Is(err, context.Canceled) {
				answered()
			}
		}()
	}
	return ctx
}
