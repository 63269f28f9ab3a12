package sqlconn

import (
	"context"
	"database/sql"
	"sync"
	"sync/atomic"

	"github.com/pconn/pconn/keyhash"
)

// Pinned is a virtual connection that takes its one lease at once, and whose holder
// can end it at any time. sql.Conn.Close cannot: it waits for Rows and Tx.
type Pinned struct {
	v      virtual
	lender Lender // which v forgets with its lease
	once   sync.Once
	conn   *sql.Conn
	tx     atomic.Pointer[sql.Tx] // the latest
}

// Open takes the lease.
func (p *Pinned) Open(ctx context.Context, s *Source) error {
	p.v.source, p.v.pinned = s, true
	if _, err := p.v.borrow(ctx); err != nil {
		return err
	}
	p.lender = p.v.lender
	p.v.joinScope(ctx)
	return nil
}

// Key returns the pool's key.
func (p *Pinned) Key() keyhash.Key { return p.lender.Key() }

// SQL returns the connection as a *sql.Conn, which is made on first use.
func (p *Pinned) SQL() *sql.Conn {
	p.once.Do(func() { p.conn = wrap(&p.v) })
	return p.conn
}

// BeginTx starts a transaction that Close will not leave behind.
func (p *Pinned) BeginTx(ctx context.Context, opts *sql.TxOptions) (*sql.Tx, error) {
	tx, err := p.SQL().BeginTx(ctx, opts)
	if err == nil {
		p.tx.Store(tx)
	}
	return tx, err
}

// Close ends the lease.
func (p *Pinned) Close() { p.end(Reusable) }

// Discard ends the lease, and closes the connection.
func (p *Pinned) Discard() { p.end(Broken) }

func (p *Pinned) end(v Verdict) {
	p.v.revoke(v)
	if tx := p.tx.Swap(nil); tx != nil {
		// This reaches no server. It ends the goroutine that watches an open Tx, and
		// can block on a caller who is between Scan and Next.
		go tx.Rollback()
	}
}
