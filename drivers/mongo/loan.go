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
	"github.com/pconn/pconn/internal/lateping"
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
	// returnWait is how long a caller waits for the last loan's client to become idle, so as not
	// to dial its twin. That takes microseconds; what may take longer is a Trace.Return hook.
	returnWait = 50 * time.Millisecond
	// defaultSharedSize is the official driver's own maxPoolSize.
	defaultSharedSize = 100
)

// lender is a Source's way to its shared client. That client is a connection of a pool
// of its own, which lends it once for all of its holders. They may have other databases,
// and so other pools, than the first.
type lender struct {
	id     loanID
	pool   port // its callers' own
	common port // the Source's, which differs if they are a tenant's
	digest keyhash.Digest
	opts   pool.Options
}

type port = driverapi.Port[pool.Lease[*client]]

type loanID struct {
	registry  *pool.Registry
	server    string
	persistID string
	family    keyhash.Secret
	caps      string // as in driverapi.Circle
}

// loans has the client that each family's next Share gets, while anyone holds or awaits it.
// Its lock is the whole process's, so no code of the user's may run under it.
var loans = struct {
	sync.Mutex
	current map[loanID]*loan
}{current: map[loanID]*loan{}}

// loan is one lease of a shared client, and its holders.
type loan struct {
	id       loanID
	holders  int                       // guarded by loans; counts those who wait, too
	drainAt  time.Time                 // guarded by loans; when callers last began to stand back
	drains   int                       // guarded by loans; how often they have
	answered atomic.Pointer[time.Time] // when it last answered a ping
	released chan struct{}             // closed when the last holder has left, and the lease has ended
	previous <-chan struct{}           // the released of the loan that was ending when this one began, or nil
	first    *lender

	ready  chan struct{} // closed once the fields below are set
	lease  pool.Lease[*client]
	client *client // nil after an error
	err    error   // nil if the error was the first caller's own, which says nothing to others
}

func newLender(key keyhash.Key, r recipe, opts pool.Options) (*lender, error) {
	r.shared = opts.MaxOpen
	if opts.MaxOpen == 0 || opts.MaxOpen == pool.Unlimited {
		r.shared = defaultSharedSize
	}
	key = withOption(key, "shared="+strconv.Itoa(r.shared))
	// A retired client stays open beside its successor for as long as it is held.
	opts.MaxOpen = pool.Unlimited
	opts.MinIdle = 0
	opts.LeakAfter = pool.Never
	k := newConnector(key, r, opts)
	if _, err := pool.For(key, sharedConnector{k}, opts); err != nil {
		return nil, err
	}
	id := loanID{registry: opts.Registry, server: opts.Server, persistID: key.PersistID, family: k.family}
	return &lender{id: id, pool: k.Port(), common: k.Port(), digest: key.Digest(), opts: opts}, nil
}

// forTenant returns the way of one of the Source's tenants to the same client.
func (s *lender) forTenant(name string) *lender {
	tenants := *s
	tenants.pool = s.common.ForTenant(driverapi.Tenant{Name: name})
	return &tenants
}

func (s *lender) hold(ctx context.Context, call driverapi.Call) (*loan, driverapi.Seat, error) {
	arrived := time.Now().Add(-call.Waited)
	for {
		l, seat, err := s.tryHold(ctx, call, arrived)
		switch drain, isDraining := errors.AsType[draining](err); {
		case err == nil:
			return l, seat, nil
		case isDraining:
			awaitRelease(ctx, drain.released, drain.until)
		case errors.Is(err, driverapi.ErrRetired):
		case errors.Is(err, driverapi.ErrLeft):
			return nil, nil, err
		default:
			s.pool.ReportFailure(ctx, time.Since(arrived), err)
			return nil, nil, err
		}
	}
}

func (s *lender) tryHold(ctx context.Context, call driverapi.Call, arrived time.Time) (*loan, driverapi.Seat, error) {
	if err := ctx.Err(); err != nil {
		return nil, nil, err
	}
	call.Waited = time.Since(arrived)
	circle, err := s.pool.Approach(ctx, call)
	if err != nil {
		return nil, nil, err
	}
	l, first := s.join(circle)
	if first {
		err = l.acquire(ctx, s.lendingPool(circle), call.Leave)
	} else {
		err = s.check(ctx, l, call.Leave)
	}
	var seat driverapi.Seat
	if err == nil {
		seat, err = s.pool.TakeSeat(ctx, l.lease, time.Since(arrived))
	}
	if err != nil {
		l.leave()
		return nil, nil, err
	}
	return l, seat, nil
}

// lendingPool returns the pool for which a new client counts. That is no tenant's, so that what
// an operator does to one tenant spares the others. Only a tenant's cap needs it to be.
func (s *lender) lendingPool(circle driverapi.Circle) port {
	if circle.IsTenantsOwn {
		return s.pool
	}
	return s.common
}

func (s *lender) join(circle driverapi.Circle) (l *loan, first bool) {
	id := s.id
	id.caps = circle.Caps
	loans.Lock()
	defer loans.Unlock()
	current := loans.current[id]
	if current != nil && current.holders > 0 {
		current.holders++
		return current, false
	}
	l = &loan{id: id, holders: 1, first: s, ready: make(chan struct{}), released: make(chan struct{})}
	if current != nil {
		l.previous = current.released
	}
	loans.current[id] = l
	return l, true
}

// leave ends one hold. The last one ends the lease, which runs the user's Trace.Return.
func (l *loan) leave() {
	loans.Lock()
	l.holders--
	last := l.holders == 0
	loans.Unlock()
	if last {
		defer close(l.released)
		defer l.retire()
		l.lease.Release()
	}
}

// retire sends later callers to another client.
func (l *loan) retire() {
	loans.Lock()
	defer loans.Unlock()
	if loans.current[l.id] == l {
		delete(loans.current, l.id)
	}
}

func (s *lender) reset() {
	s.pool.Reset()
	loans.Lock()
	defer loans.Unlock()
	delete(loans.current, s.id)
}

func (l *loan) acquire(ctx context.Context, p port, leave <-chan struct{}) (err error) {
	defer close(l.ready)
	if l.previous != nil {
		awaitRelease(ctx, l.previous, time.Now().Add(returnWait))
	}
	if l.lease, err = p.Acquire(ctx, driverapi.Call{Tentative: true, Leave: leave}); err != nil {
		l.retire()
		if isCallersOwn := ctx.Err() != nil || errors.Is(err, driverapi.ErrLeft); !isCallersOwn {
			l.err = err
		}
		return err
	}
	l.client = l.lease.Conn()
	if l.client == nil { // An operator or Shutdown has ended the lease already.
		l.retire()
		return driverapi.ErrRetired
	}
	l.answered.Store(new(time.Now()))
	return nil
}

// check waits for a loan that another caller began, and pings it.
func (s *lender) check(ctx context.Context, l *loan, leave <-chan struct{}) error {
	select {
	case <-l.ready:
	case <-leave:
		return driverapi.ErrLeft
	case <-ctx.Done():
		return s.gaveUp(ctx, "another caller was still getting it from the pool")
	}
	if err := s.admit(ctx, l); err != nil {
		return err
	}
	if s.opts.PingAfter == pool.Never || time.Since(*l.answered.Load()) < s.opts.PingAfter {
		return nil
	}
	switch err := l.client.pinger.ping(ctx, &s.opts); {
	case err == nil:
		l.answered.Store(new(time.Now()))
		return nil
	case ctx.Err() != nil:
		return s.gaveUp(ctx, "it did not answer a ping")
	case l.client.gone():
		return driverapi.ErrRetired
	default:
		return fmt.Errorf("pconn: ping of the shared client of %s: %w", s.pool.Key(), err)
	}
}

// admit tells whether one more caller may hold l. After ErrRetired, the caller tries again.
func (s *lender) admit(ctx context.Context, l *loan) error {
	c := l.client
	switch {
	case c == nil && l.failureAppliesTo(s):
		return l.err
	case c == nil: // The error may have been for that database alone, as a block is.
		return driverapi.ErrRetired
	case c.gone():
		l.retire()
		l.lease.Discard() // It is of no use to its holders either, and its successor needs the room.
		return driverapi.ErrRetired
	case c.wrongUser(), c.sessions.needsKill(abandonedAge) && time.Since(c.opened) > abandonedAge:
		l.retire()
		return driverapi.ErrRetired
	}
	err := s.pool.Join(l.lease)
	if errors.Is(err, driverapi.ErrWanted) {
		return l.drain(ctx)
	}
	if errors.Is(err, driverapi.ErrRetired) {
		l.retire()
	}
	return err
}

// failureAppliesTo tells whether a caller of s would have failed as the loan's first caller did.
func (l *loan) failureAppliesTo(s *lender) bool {
	sameKey := l.first.digest == s.digest
	return l.err != nil && (sameKey || errors.Is(l.err, pool.ErrTimeout))
}

// draining tells a caller to stand back.
type draining struct {
	until    time.Time
	released <-chan struct{} // of the loan
}

func (draining) Error() string { return "the shared client is going back to the pool" }

// drain lets busy tenants take turns when the budget has no room for all their clients.
// Holders who overlap would otherwise keep theirs for good. But one of them may never let
// go, so callers stand back only briefly, and ever more rarely.
func (l *loan) drain(ctx context.Context) error {
	until := l.drainEnd()
	deadline, hasDeadline := ctx.Deadline()
	cannotAfford := hasDeadline && deadline.Sub(until) < lateping.LeastWait
	if time.Now().After(until) || cannotAfford {
		return nil
	}
	return draining{until, l.released}
}

// drainEnd begins a drain if one is due, and returns the end of the latest. Each pause between
// two drains is four times the last, up to about a minute.
func (l *loan) drainEnd() time.Time {
	loans.Lock()
	defer loans.Unlock()
	if pause := drainWait << min(2*l.drains, 8); time.Since(l.drainAt) > pause {
		l.drainAt = time.Now()
		l.drains++
	}
	return l.drainAt.Add(drainWait)
}

func awaitRelease(ctx context.Context, released <-chan struct{}, until time.Time) {
	select {
	case <-released:
	case <-time.After(time.Until(until)):
	case <-ctx.Done():
	}
}

func (s *lender) gaveUp(ctx context.Context, why string) error {
	if errors.Is(ctx.Err(), context.Canceled) {
		return ctx.Err()
	}
	return fmt.Errorf("%w: the shared client of %s: %s (%w)", pool.ErrTimeout, s.pool.Key(), why, ctx.Err())
}
