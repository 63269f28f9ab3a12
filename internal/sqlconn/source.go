// Package sqlconn puts database/sql on top of a pool.
//
// database/sql sees only virtual connections, which cost nothing while idle. One
// takes a lease on a Real connection at its first statement, and returns it when
// database/sql takes the virtual connection back. What is particular to a database
// stands behind Session.
package sqlconn

import (
	"context"
	"database/sql"
	"database/sql/driver"

	"github.com/pconn/pconn/internal/borrow"
	"github.com/pconn/pconn/internal/driverapi"
	"github.com/pconn/pconn/keyhash"
	"github.com/pconn/pconn/pool"
)

// idleVirtuals is how many virtual connections a *sql.DB keeps. It prepares every
// statement anew on a new one, so its default of 2 would cost round trips.
const idleVirtuals = 1024

// Attachment gives a connector of real connections the port of its pool.
type Attachment = driverapi.Attachment[pool.Lease[*Real]]

// Port is a pool of real connections.
type Port = driverapi.Port[pool.Lease[*Real]]

// Lender is a pool's Port, or a chooser among the ports of several hosts.
type Lender interface {
	Acquire(ctx context.Context, call driverapi.Call) (pool.Lease[*Real], error)
	Key() keyhash.Key
	Reset()
}

// Source is a driver.Connector whose connections borrow from Pool.
type Source struct {
	Pool Lender
	// SQLDriver gives what sql.DB.Driver reports. Behind a function, fmt cannot
	// reach a password in it.
	SQLDriver func() driver.Driver
	// Screen, if set, reads each statement before a lease is taken, and may refuse it.
	Screen func(query string) (notable bool, err error)
	// Router, if set, stands in for Pool and Screen.
	Router Router

	handleLimit func() int // on the copy that OpenDB makes for a handle
}

// OpenDB returns a new *sql.DB on the pool.
func (s *Source) OpenDB() *sql.DB {
	own := *s
	db := sql.OpenDB(&own)
	own.handleLimit = func() int { return db.Stats().MaxOpenConnections }
	db.SetMaxIdleConns(idleVirtuals)
	return db
}

// Connect takes no lease: database/sql may put the result straight on its idle list.
func (s *Source) Connect(ctx context.Context) (driver.Conn, error) {
	v := &virtual{source: s}
	v.bindTenant(ctx)
	v.joinScope(ctx)
	return v, nil
}

// Driver implements driver.Connector.
func (s *Source) Driver() driver.Driver { return s.SQLDriver() }

// loan is a lease that has begun.
type loan struct {
	lease  pool.Lease[*Real]
	real   *Real
	lender Lender
}

// acquire returns a loan, and whether the pool pinged its connection just now.
func (s *Source) acquire(ctx context.Context, tenant string) (l loan, pinged bool, err error) {
	// A scope must revoke the virtual connection, not only the lease under it.
	unscoped, call := borrow.Without(ctx), driverapi.Call{HandleLimit: s.handleLimit}
	for {
		if s.Router != nil {
			l.lease, l.lender, err = s.Router.Acquire(unscoped, tenant, call)
		} else {
			l.lender = s.Pool
			l.lease, err = s.Pool.Acquire(unscoped, call)
		}
		if err != nil {
			return loan{}, false, err
		}
		if l.real = l.lease.Conn(); l.real == nil {
			return loan{}, false, pool.ErrShutdown
		}
		// This ends: a connection is discarded each time, and a new one always resumes.
		if pinged, resumed := l.real.resume(ctx, l.lease); resumed {
			return l, pinged, nil
		}
		if err := ctx.Err(); err != nil {
			return loan{}, false, err
		}
	}
}
