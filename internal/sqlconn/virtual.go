package sqlconn

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"io"
	"sync"

	"github.com/pconn/pconn/internal/borrow"
	"github.com/pconn/pconn/pool"
)

// virtual is the connection that database/sql sees. Its lease lasts from the first
// statement until database/sql takes it back, whatever fails in between, so a Tx or
// sql.Conn never changes its real connection.
//
// database/sql makes one call at a time. Revoking comes from any goroutine.
type virtual struct {
	source *Source
	pinned bool // belongs to a Pinned, and so has a single lease

	mu      sync.Mutex    // taken before real.mu
	loan                  // empty between leases
	tenant  string        // whose turn it is, under a Router
	entry   *borrow.Entry // nil outside a scope
	turn    uint64        // counts the times it was given back
	revoked bool
}

// joinScope ties this turn to the scope that opens it. That of a later statement
// may be a short task, which must not end a Tx or sql.Conn that it was only lent.
func (v *virtual) joinScope(ctx context.Context) {
	ledger := borrow.From(ctx)
	if ledger == nil {
		return
	}
	v.mu.Lock()
	defer v.mu.Unlock()
	turn := v.turn
	v.entry = ledger.Add(func() {
		v.mu.Lock()
		defer v.mu.Unlock()
		if v.turn == turn {
			v.revoked = true
			v.giveBackLocked(Reusable)
		}
	})
}

// borrow takes a lease unless there is one, and reports whether that pinged.
func (v *virtual) borrow(ctx context.Context) (pinged bool, err error) {
	tenant, err := v.admit(ctx)
	if err != nil || !v.needsLease() {
		return false, err
	}
	l, pinged, err := v.source.acquire(ctx, tenant)
	if err != nil {
		return false, err
	}
	v.mu.Lock()
	defer v.mu.Unlock()
	v.loan = l
	if v.revoked {
		v.giveBackLocked(Reusable)
	}
	return pinged, nil
}

func (v *virtual) needsLease() bool {
	v.mu.Lock()
	defer v.mu.Unlock()
	return v.real == nil && !v.revoked
}

// giveBackLocked ends the turn. The lock stays held, so that whoever comes second
// also returns only once the lease is over.
func (v *virtual) giveBackLocked(verdict Verdict) {
	lease, r, entry := v.lease, v.real, v.entry
	v.loan, v.tenant, v.entry = loan{}, "", nil
	v.turn++
	v.revoked = v.revoked || v.pinned
	defer entry.Done()
	if r == nil {
		return
	}
	r.returned()
	r.verdict = Broken
	defer func() { // The slot comes back even if the driver panics.
		if r.verdict == Broken {
			lease.Discard()
		} else {
			lease.Release()
		}
	}()
	r.verdict = r.renewIfDirty(r.finish(verdict))
}

// use runs f on the real connection of the current lease.
func (v *virtual) use(f func(*Real) error) error {
	v.mu.Lock()
	r, lender := v.real, v.lender
	if r == nil {
		v.mu.Unlock()
		return sql.ErrConnDone
	}
	// With v.mu held the lease cannot end, so this never waits for the next borrower.
	r.mu.Lock()
	v.mu.Unlock()
	switch {
	case r.aborted.Load():
		r.mu.Unlock()
		return errAborted
	case r.closed:
		r.mu.Unlock()
		return pool.ErrShutdown
	}

	// After a panic, as in a driver.Valuer, database/sql may never take v back.
	returned := false
	defer func() {
		r.broken = r.broken || !returned
		r.mu.Unlock()
		if !returned {
			v.revoke(Broken)
		}
	}()
	err := f(r)
	returned = true

	if err == nil || errors.Is(err, io.EOF) || errors.Is(err, driver.ErrSkip) {
		return err
	}
	if r.aborted.Load() {
		return errAborted // After driver.ErrBadConn, database/sql would try again.
	}
	r.broken = r.broken || errors.Is(err, driver.ErrBadConn)
	if r.session.Failed(err, r.rows > 0) && lender != nil {
		lender.Reset()
	}
	return err
}

// borrowAndUse is use for a call that may be the first of its turn.
func (v *virtual) borrowAndUse(ctx context.Context, f func(*Real) error) error {
	if _, err := v.borrow(ctx); err != nil {
		return err
	}
	return v.use(f)
}

// ResetSession begins a turn.
func (v *virtual) ResetSession(ctx context.Context) error {
	if v.inTurn() && calledThroughRaw() {
		return v.check()
	}
	// A tracing wrapper may have hidden IsValid from database/sql.
	if !v.endTurn() {
		return driver.ErrBadConn
	}
	v.bindTenant(ctx)
	v.joinScope(ctx)
	return nil
}

// inTurn reports whether ending the turn would take anything from its user.
func (v *virtual) inTurn() bool {
	v.mu.Lock()
	defer v.mu.Unlock()
	return v.real != nil || v.entry != nil || v.tenant != ""
}

// IsValid ends a turn: database/sql calls it whenever it takes a connection back.
// Through sql.Conn.Raw it only answers, since the Conn and its Tx go on.
func (v *virtual) IsValid() bool {
	if calledThroughRaw() {
		return v.check() == nil
	}
	return v.endTurn()
}

// check tells a caller of sql.Conn.Raw whether the connection can still be used.
func (v *virtual) check() error {
	if v.needsLease() {
		return nil
	}
	return v.use(func(r *Real) error {
		validator, ok := r.conn.(driver.Validator)
		canAsk := ok && r.rows == 0 // Unread rows make even a live connection invalid.
		invalid := canAsk && !validator.IsValid()
		if r.broken || invalid {
			return driver.ErrBadConn
		}
		return nil
	})
}

// endTurn reports whether v can have another.
func (v *virtual) endTurn() bool {
	v.mu.Lock()
	defer v.mu.Unlock()
	v.giveBackLocked(Reusable)
	return !v.revoked
}

// Close finds a lease only after driver.ErrBadConn, which skips IsValid.
func (v *virtual) Close() error {
	v.revoke(Broken)
	return nil
}

func (v *virtual) revoke(verdict Verdict) {
	v.mu.Lock()
	defer v.mu.Unlock()
	v.revoked = true
	v.giveBackLocked(verdict)
}

// Ping sends one ping, which may be that of the checkout.
func (v *virtual) Ping(ctx context.Context) error {
	pinged, err := v.borrow(ctx)
	if err != nil || pinged {
		return err
	}
	return v.use(func(r *Real) error {
		r.broken = r.broken || r.rows > 0
		ctx, done := r.session.Watch(ctx)
		defer done()
		return r.session.Ping(ctx)
	})
}
