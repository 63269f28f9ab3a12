package sqlconn

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/pconn/pconn/pool"
)

// errAborted is what a borrower gets once an operator has ended the lease.
var errAborted = fmt.Errorf("pconn: the lease was ended through the registry: %w", sql.ErrConnDone)

// Real is a driver's connection, as the pool holds it.
type Real struct {
	conn     driver.Conn
	session  Session
	renewer  Renewer // the session, or nil
	watchdog watchdog
	aborted  atomic.Bool
	onReturn func()  // or nil; like verdict, it belongs to whoever holds the lease
	verdict  Verdict // on the last lease, for whoever ends it

	// mu is held for each call into the driver, since a lease can be revoked, and
	// the connection closed, while its borrower still uses it.
	mu         sync.Mutex
	statements statements
	leases     uint64 // how many have begun
	rows       int    // open result sets
	rowBuffer  []byte // for the next of them
	tx         TxState
	pinged     bool // by the pool, since the last lease began
	broken     bool // in a state that the next borrower must not meet
	closed     bool
}

// NewReal wraps a connection that was just dialed.
func NewReal(conn driver.Conn, session Session) *Real {
	renewer, _ := session.(Renewer)
	return &Real{conn: conn, session: session, renewer: renewer}
}

// OnReturn is for a Lender, who has f called when the lease that it has just granted ends.
func (r *Real) OnReturn(f func()) { r.onReturn = f }

func (r *Real) returned() {
	if f := r.onReturn; f != nil {
		r.onReturn = nil
		f()
	}
}

// Session returns what NewReal was given.
func (r *Real) Session() Session { return r.session }

// Prepare runs a user's hook, unless it is nil, on a connection that has just logged in. After
// an error or a panic, the caller closes the connection with [Connector.Close].
func (r *Real) Prepare(hook func(*sql.Conn) error) error {
	if hook == nil {
		return nil
	}
	// A renewal at checkout runs within a lease, which the hook's own must not end.
	onReturn := r.onReturn
	r.onReturn = nil
	defer func() { r.onReturn = onReturn }()

	var p Pinned
	p.v.source, p.v.pinned, p.v.real = new(Source), true, r
	defer p.Close()
	if err := hook(p.SQL()); err != nil {
		return fmt.Errorf("the PrepareSession hook failed: %w", err)
	}
	p.Close()
	if r.verdict != Reusable {
		return errors.New("the PrepareSession hook failed: it left rows or a transaction open, or the connection broken")
	}
	return nil
}

// Reset runs a user's hook between two leases. The prepared statements are closed
// first, since the hook may remove them from the server.
func (r *Real) Reset(ctx context.Context, hook func(context.Context, driver.Conn) error) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.closed {
		return pool.ErrShutdown
	}
	r.shed(everyStatement)
	if r.broken {
		return driver.ErrBadConn
	}
	return hook(ctx, r.conn)
}

// resume begins a lease, or else discards it.
func (r *Real) resume(ctx context.Context, lease pool.Lease[*Real]) (pinged, resumed bool) {
	defer func() { // The slot comes back even if the driver panics.
		if !resumed {
			r.returned()
			lease.Discard()
		}
	}()
	if r.renewer != nil {
		r.renewer.RenewIfDue(ctx, r)
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.closed {
		return false, false
	}
	pinged = r.pinged
	r.pinged = false
	r.leases++
	return pinged, r.leases == 1 || r.session.Resume(ctx, pinged) == nil
}

// finish ends a lease, given the borrower's own verdict. The borrower can start no
// further call, but may be in the middle of one.
func (r *Real) finish(v Verdict) Verdict {
	if !r.mu.TryLock() && !r.lockWithinGrace() {
		return Broken
	}
	defer r.mu.Unlock()
	if r.closed || r.rows > 0 {
		return Broken
	}
	if v == Reusable && !r.broken {
		r.trim()
	}
	switch {
	case r.broken:
		v = Broken
	case r.tx != NoTx:
		v = max(v, Dirty)
		r.tx = NoTx
	}
	return r.session.Return(v)
}

// lockWithinGrace waits a moment for the call in progress, which at the end of a
// scope is usually database/sql rolling back.
func (r *Real) lockWithinGrace() bool {
	locked, late := make(chan struct{}), make(chan struct{})
	go func() {
		r.mu.Lock()
		select {
		case locked <- struct{}{}:
		case <-late:
			r.mu.Unlock()
		}
	}()
	select {
	case <-locked:
		return true
	case <-time.After(Grace):
		close(late)
		return false
	}
}

// sending precedes every statement.
func (r *Real) sending(s Statement) error {
	// Most protocols lose their place when a statement is sent over unread rows.
	r.broken = r.broken || r.rows > 0
	return r.session.Sending(s, r.tx)
}
