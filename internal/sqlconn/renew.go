package sqlconn

import (
	"context"
	"database/sql"
	"database/sql/driver"

	"github.com/pconn/pconn/pool"
)

// Renewer is a Session that can start afresh on its connection.
type Renewer interface {
	// RenewNow follows a Return whose verdict was Dirty, and reports whether r is clean again.
	RenewNow(r *Real) bool
	// RenewIfDue precedes Resume, for a renewal that Return has put off.
	RenewIfDue(ctx context.Context, r *Real)
}

// renewIfDirty returns the verdict that is left once the session has had its chance.
func (r *Real) renewIfDirty(v Verdict) Verdict {
	if v != Dirty {
		return v
	}
	if r.renewer != nil && r.renewer.RenewNow(r) {
		return Reusable
	}
	return Dirty
}

// Renewal is the steps by which a connection gets a session that is fit for another borrower,
// who may be of another key.
type Renewal struct {
	// Begin changes the session, and returns the driver's connection to use from now on.
	Begin func() (driver.Conn, error)
	// EndsSession says that Begin ends the old session on the server, with its statements and
	// its transaction. Otherwise the statements are closed first, since they would go on
	// reading the old schema.
	EndsSession bool
	// Hook, if set, is the user's, and follows as in [Real.Prepare].
	Hook func(*sql.Conn) error
	// Finish, if set, comes last.
	Finish func() error
	// StandsInForPing says that a borrower is waiting, for whom the renewal proves the connection.
	StandsInForPing bool
}

// Renew carries a renewal out. After an error or a panic, the connection must be closed.
func (r *Real) Renew(renewal Renewal) error {
	if err := r.step(func() error { return r.beginLocked(renewal) }); err != nil {
		return err
	}
	// The hook borrows the connection as any caller does, so it runs without the lock.
	if err := r.Prepare(renewal.Hook); err != nil {
		return err
	}
	return r.step(func() error {
		r.pinged = renewal.StandsInForPing
		if renewal.Finish == nil {
			return nil
		}
		return renewal.Finish()
	})
}

// step runs f under the lock. The connection is broken unless f returns nil.
func (r *Real) step(f func() error) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.closed {
		return pool.ErrShutdown
	}
	succeeded := false
	defer func() { r.broken = !succeeded }()
	err := f()
	succeeded = err == nil
	return err
}

func (r *Real) beginLocked(renewal Renewal) error {
	if renewal.EndsSession {
		r.statements = statements{}
		r.tx = NoTx
	} else if r.shed(everyStatement); r.broken {
		return driver.ErrBadConn
	}
	conn, err := renewal.Begin()
	if err == nil {
		r.conn = conn
	}
	return err
}
