package mongo

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/pconn/pconn/internal/driverapi"
	"github.com/pconn/pconn/keyhash"
	"github.com/pconn/pconn/pool"
)

const (
	// drainWait is how long new callers stand back, so that a client whose room others
	// need can go back to the pool.
	drainWait = 250 * time.Millisecond
	// abandonedAge is when a client with work to be killed takes no more holders. Any
	// sooner, and timeouts under overload would cost all its sockets again and again.
	abandonedAge = 5 * time.Second
)

// sharing is a Source's way to its shared client. That client is a connection of a pool
// of its own, which lends it once for all of its holders. They may have other databases,
// and so other pools, than the first.
type sharing struct {
	id     shareID
	pool   port
	digest keyhash.Digest
	opts   pool.Options
}

type port = driverapi.Port[pool.Lease[*client]]

type shareID struct {
	registry  *pool.Registry
	server    string
	persistID string
	family    keyhash.Secret
}

// shares has the client that each family's next Share gets, while anyone holds or awaits it.
var shares = struct {
	sync.Mutex
	current map[shareID]*share
}{current: map[shareID]*share{}}

// share is one lease and its holders.
type share struct {
	id       shareID
	holders  int                       // guarded by shares; counts those who wait, too
	drainAt  time.Time                 // guarded by shares; when callers last began to stand back
	drains   int                       // guarded by shares; how often they have
	answered atomic.Pointer[time.Time] // when it last answered a ping
	released chan struct{}             // closed when the last holder has left
	first    *sharing

	ready  chan struct{} // closed once the fields below are set
	lease  pool.Lease[*client]
	client *client // nil after an error
	err    error   // nil if the error was the first caller's own, which says nothing to others
}

func newSharing(key keyhash.Key, r recipe, opts pool.Options) (*sharing, error) {
	if r.shared = opts.MaxOpen; r.shared == pool.Unlimited {
		r.shared = pool.DefaultMaxOpen
	}
	key = withOption(key, "shared="+strconv.Itoa(r.shared))
	// A retired client stays open beside its successor for as long as it is held.
	opts.MaxOpen = pool.Unlimited
	opts.MinIdle = 0
	opts.LeakAfter = pool.Never
	k := newConnector(key, r, opts)
	if _, err := pool.For(key, k, opts); err != nil {
		return nil, err
	}
	return &sharing{shareID{opts.Registry, opts.Server, key.PersistID, k.family}, k.Port(), key.Digest(), opts}, nil
}

func (s *sharing) hold(ctx context.Context) (*share, error) {
	began := time.Now()
	failed := func(err error) error {
		s.pool.ReportFailure(ctx, time.Since(began), err)
		return err
	}
	for {
		select {
		case <-ctx.Done():
			return nil, failed(ctx.Err())
		case <-s.id.registry.Done(): // Callers who join a held client would keep it from draining.
			return nil, failed(pool.ErrShutdown)
		default:
		}
		sh, first := s.join()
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
		switch drain, isDraining := errors.AsType[draining](err); {
		case isDraining:
			sh.awaitRelease(ctx, drain.until)
		case errors.Is(err, driverapi.ErrRetired):
		case first: // The pool has reported it.
			return nil, err
		default:
			return nil, failed(err)
		}
	}
}

func (s *sharing) join() (sh *share, first bool) {
	shares.Lock()
	defer shares.Unlock()
	if sh = shares.current[s.id]; sh == nil {
		sh = &share{id: s.id, first: s, ready: make(chan struct{}), released: make(chan struct{})}
		first = true
		shares.current[s.id] = sh
	}
	sh.holders++
	return sh, first
}

func (sh *share) leave() {
	shares.Lock()
	defer shares.Unlock()
	sh.holders--
	if sh.holders == 0 {
		sh.retireLocked()
		sh.lease.Release() // Under the lock, so that the next caller finds it idle and dials no twin.
		close(sh.released)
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

func (sh *share) acquire(ctx context.Context, p port) (err error) {
	defer close(sh.ready)
	if sh.lease, err = p.Acquire(ctx, driverapi.Call{}); err != nil {
		sh.retire()
		if ctx.Err() == nil {
			sh.err = err
		}
		return err
	}
	sh.client = sh.lease.Conn()
	if sh.client == nil { // An operator or Shutdown has ended the lease already.
		sh.retire()
		return driverapi.ErrRetired
	}
	sh.answered.Store(new(time.Now()))
	return nil
}

// check waits for a share that another caller began, and pings it.
func (s *sharing) check(ctx context.Context, sh *share) error {
	select {
	case <-sh.ready:
	case <-ctx.Done():
		return s.gaveUp(ctx, "another caller was still getting it from the pool")
	}
	if err := s.admit(ctx, sh); err != nil {
		return err
	}
	if s.opts.PingAfter == pool.Never || time.Since(*sh.answered.Load()) < s.opts.PingAfter {
		return nil
	}
	switch err := sh.client.pinger.ping(ctx, &s.opts); {
	case err == nil:
		sh.answered.Store(new(time.Now()))
		return nil
	case ctx.Err() != nil:
		return s.gaveUp(ctx, "it did not answer a ping")
	case sh.client.gone():
		return driverapi.ErrRetired
	default:
		return fmt.Errorf("pconn: ping of the shared client of %s: %w", s.pool.Key(), err)
	}
}

// admit tells whether one more caller may hold sh. After ErrRetired, the caller tries again.
func (s *sharing) admit(ctx context.Context, sh *share) error {
	c := sh.client
	switch {
	case c == nil && (errors.Is(sh.err, pool.ErrTimeout) || sh.err != nil && sh.first.digest == s.digest):
		return sh.err
	case c == nil: // The error may have been for that database alone, as a block is.
		return driverapi.ErrRetired
	case c.gone():
		sh.retire()
		sh.lease.Discard() // It is of no use to its holders either, and its successor needs the room.
		return driverapi.ErrRetired
	case c.wrongUser(), c.sessions.abandoned.Load() && time.Since(c.opened) > abandonedAge:
		sh.retire()
		return driverapi.ErrRetired
	}
	err := s.pool.Join(sh.lease)
	if errors.Is(err, driverapi.ErrWanted) {
		return sh.drain(ctx)
	}
	if errors.Is(err, driverapi.ErrRetired) {
		sh.retire()
	}
	return err
}

// draining tells a caller to stand back.
type draining struct{ until time.Time }

func (draining) Error() string { return "the shared client is going back to the pool" }

// drain lets busy tenants take turns when the budget has no room for all their clients.
// Holders who overlap would otherwise keep theirs for good. But one of them may never let
// go, so callers stand back only briefly, and ever more rarely.
func (sh *share) drain(ctx context.Context) error {
	shares.Lock()
	defer shares.Unlock()
	now := time.Now()
	if now.Sub(sh.drainAt) > drainWait<<min(2*sh.drains, 8) {
		sh.drainAt = now
		sh.drains++
	}
	until := sh.drainAt.Add(drainWait)
	if deadline, ok := ctx.Deadline(); now.After(until) || ok && deadline.Sub(until) < minPingTimeout {
		return nil
	}
	return draining{until}
}

func (sh *share) awaitRelease(ctx context.Context, until time.Time) {
	select {
	case <-sh.released:
	case <-time.After(time.Until(until)):
	case <-ctx.Done():
	}
}

func (s *sharing) gaveUp(ctx context.Context, why string) error {
	if errors.Is(ctx.Err(), context.Canceled) {
		return ctx.Err()
	}
	return fmt.Errorf("%w: the shared client of %s: %s (%w)", pool.ErrTimeout, s.pool.Key(), why, ctx.Err())
}
