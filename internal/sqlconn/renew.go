package sqlconn

import (
	"context"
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

// renew returns the verdict that is left once the session has had its chance.
func (r *Real) renew(v Verdict) Verdict {
	if v != Dirty {
		return v
	}
	if r.renewer != nil && r.renewer.RenewNow(r) {
		return Reusable
	}
	return Dirty
}

// Move runs what readies r for its next borrower, in place of the checkout's ping. The
// prepared statements are closed first, since they would go on reading the old schema.
func (r *Real) Move(ready func() error) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.closed {
		return pool.ErrShutdown
	}
	r.shed(everyStatement)
	if r.broken {
		return driver.ErrBadConn
	}
	r.broken = true // until ready has returned
	if err := ready(); err != nil {
		return err
	}
	r.broken = false
	r.pinged = true
	return nil
}

// Replace gives r the driver's connection that login returns. The login must end the old
// session, with its statements and its transaction.
func (r *Real) Replace(login func() (driver.Conn, error)) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.closed {
		return pool.ErrShutdown
	}
	r.kept = statements{}
	r.tx = NoTx
	r.broken = true // until login has returned
	conn, err := login()
	if err != nil {
		return err
	}
	r.conn = conn
	r.broken = false
	return nil
}
