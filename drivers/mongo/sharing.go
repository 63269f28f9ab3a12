package mongo

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/x/mongo/driver/topology"

	"github.com/pconn/pconn/keyhash"
	"github.com/pconn/pconn/pool"
)

// A held client is pinged here and not by its pool, with the same timeouts.
const (
	defaultPingTimeout = time.Second
	defaultDialTimeout = 10 * time.Second
	minPingTimeout     = 100 * time.Millisecond

	// After a silence, one ping makes the driver drop its sockets, one can be caught in
	// its monitor's doing the same, and the third gets a new socket.
	mendingPings = 4
)

// sharing is a Source's way to its key's shared client. That client is a connection
// of a pool of its own, which lends it once for all of its holders.
type sharing struct {
	id      shareID
	pool    *pool.Pool[*client]
	opts    pool.Options
	sockets int
}

type shareID struct {
	registry *pool.Registry
	server   string
	digest   keyhash.Digest
}

// shares has the client that each key's next Share gets, while anyone holds or awaits it.
var shares = struct {
	sync.Mutex
	current map[shareID]*share
}{current: map[shareID]*share{}}

// share is one lease and its holders.
type share struct {
	id       shareID
	holders  int                       // guarded by shares; counts those who wait, too
	answered atomic.Pointer[time.Time] // when it last answered a ping

	ready  chan struct{} // closed once the fields below are set
	lease  pool.Lease[*client]
	client *client // nil after an error
	err    error   // nil if the error was the first caller's own, which says nothing to others
}

func newSharing(key keyhash.Key, r recipe, opts pool.Options) (*sharing, error) {
	if r.shared = opts.MaxOpen; r.shared == pool.Unlimited {
		r.shared = pool.DefaultMaxOpen
	}
	key.Options = keyhash.NewSecret(key.Options.Reveal() + "&shared=" + strconv.Itoa(r.shared))
	// A retired client stays open beside its successor for as long as it is held.
	opts.MaxOpen, opts.MinIdle, opts.LeakAfter = pool.Unlimited, 0, pool.Never
	p, err := poolFor(key, r, opts)
	if err != nil {
		return nil, err
	}
	return &sharing{shareID{opts.Registry, opts.Server, key.Digest()}, p, opts, r.shared}, nil
}

func (s *sharing) hold(ctx context.Context) (*share, error) {
	for {
		select {
		case <-ctx.Done():
			return nil, ctx.Err()
		case <-s.id.registry.Done(): // Callers who join a held client would keep it from draining.
			return nil, pool.ErrShutdown
		default:
		}
		sh, first := join(s.id)
		var err error
		if first {
			err = sh.acquire(ctx, s.pool)
		} else {
			err = s.check(ctx, sh)
		}
		if err == nil {
			return sh, nil
		}
		sh.leave()
		if !errors.Is(err, errRetired) {
			return nil, err
		}
	}
}

func join(id shareID) (sh *share, first bool) {
	shares.Lock()
	defer shares.Unlock()
	if sh = shares.current[id]; sh == nil {
		sh, first = &share{id: id, ready: make(chan struct{})}, true
		shares.current[id] = sh
	}
	sh.holders++
	return sh, first
}

func (sh *share) leave() {
	shares.Lock()
	defer shares.Unlock()
	if sh.holders--; sh.holders == 0 {
		sh.retireLocked()
		sh.lease.Release() // Under the lock, so that the next caller finds it idle and dials no twin.
	}
}

// retire sends later callers to another client.
func (sh *share) retire() {
	shares.Lock()
	defer shares.Unlock()
	sh.retireLocked()
}

func (sh *share) retireLocked() {
	if shares.current[sh.id] == sh {
		delete(shares.current, sh.id)
	}
}

func (s *sharing) reset() {
	s.pool.Reset()
	shares.Lock()
	defer shares.Unlock()
	delete(shares.current, s.id)
}

func (sh *share) acquire(ctx context.Context, p *pool.Pool[*client]) (err error) {
	defer close(sh.ready)
	if sh.lease, err = p.Acquire(ctx); err != nil {
		sh.retire()
		if ctx.Err() == nil {
			sh.err = err
		}
		return err
	}
	sh.client = sh.lease.Conn()
	sh.answered.Store(new(time.Now()))
	return nil
}

var errRetired = errors.New("the shared client is retired")

// check waits for a share that another caller began, and pings it.
func (s *sharing) check(ctx context.Context, sh *share) error {
	select {
	case <-sh.ready:
	case <-ctx.Done():
		return s.gaveUp(ctx, "another caller was still getting it from the pool")
	}
	c := sh.client
	switch {
	case c == nil:
		return cmp.Or(sh.err, errRetired)
	case c.gone():
		sh.retire()
		sh.lease.Discard() // It is of no use to its holders either, and its successor needs the room.
		return errRetired
	case c.wrongUser():
		sh.retire()
		return errRetired
	case s.opts.PingAfter == pool.Never || time.Since(*sh.answered.Load()) < s.opts.PingAfter:
		return nil
	}
	switch err := s.mend(ctx, c); {
	case err == nil:
		sh.answered.Store(new(time.Now()))
		return nil
	case ctx.Err() != nil:
		return s.gaveUp(ctx, "it did not answer a ping")
	case c.gone():
		return errRetired
	default:
		return fmt.Errorf("pconn: ping of the shared client of %s: %w", s.pool.Key(), err)
	}
}

func (s *sharing) gaveUp(ctx context.Context, why string) error {
	if errors.Is(ctx.Err(), context.Canceled) {
		return ctx.Err()
	}
	return fmt.Errorf("%w: the shared client of %s: %s (%w)", pool.ErrTimeout, s.pool.Key(), why, ctx.Err())
}

// mend pings a held client. Its holders cannot be given another, so after a failure it
// gets new sockets in place.
func (s *sharing) mend(caller context.Context, c *client) error {
	// The caller's values may include a session, in whose transaction no ping belongs.
	ctx, cancel := context.WithCancelCause(context.Background())
	defer cancel(nil)
	defer context.AfterFunc(caller, func() { cancel(nil) })()
	if !s.opts.WaitThroughBackoff {
		defer c.members.onOutage(cancel)()
	}

	timeout := cmp.Or(s.opts.PingTimeout, defaultPingTimeout)
	if deadline, ok := caller.Deadline(); ok {
		if half := max(time.Until(deadline)/2, minPingTimeout); timeout == pool.Never || half < timeout {
			timeout = half
		}
	}
	mark := c.sockets.mark()
	err := c.pingWithin(ctx, timeout)
	for try := 0; err != nil && ctx.Err() == nil && try < mendingPings; try++ {
		_, queued := errors.AsType[topology.WaitQueueTimeoutError](err)
		switch silent := errors.Is(err, context.DeadlineExceeded); {
		case queued && c.admin.Client().NumberSessionsInProgress() >= s.sockets:
			return nil // Every socket is at work.
		case silent && try > 0:
			return err
		case silent && mongo.IsNetworkError(err):
			c.sockets.condemn(mark)
		}
		err = c.pingWithin(ctx, cmp.Or(s.opts.DialTimeout, defaultDialTimeout))
	}
	if err != nil {
		return cmp.Or(context.Cause(ctx), err)
	}
	return nil
}

func (c *client) pingWithin(ctx context.Context, timeout time.Duration) error {
	if timeout != pool.Never {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, timeout)
		defer cancel()
	}
	_, err := c.run(ctx, pingCommand)
	return err
}
