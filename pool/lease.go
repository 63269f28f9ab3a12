package pool

import (
	"github.com/pconn/pconn/internal/borrow"
	"github.com/pconn/pconn/pool/internal/sched"
)

// Lease is the right to use one connection. It ends with the first Release or
// Discard on any copy of it. After that, and on the zero Lease, they do nothing.
type Lease[C any] struct {
	conn   *conn
	number uint64
	entry  *borrow.Entry
}

// Conn returns the connection, or the zero C once the lease has ended.
func (l Lease[C]) Conn() C {
	if l.conn == nil || l.conn.lease.Load() != l.number {
		var zero C
		return zero
	}
	t, _ := l.conn.resource.(*typed[C]) // findLocked has checked the type.
	return t.value
}

// Release returns the connection to the pool. It never waits for the network.
func (l Lease[C]) Release() {
	if !l.end() {
		return
	}
	if c := l.conn; c.pool.judges {
		c.recycle()
	} else {
		c.checkIn(verdict{})
	}
	if l.entry != nil {
		l.entry.Done()
	}
}

// Discard closes the connection in the background.
func (l Lease[C]) Discard() {
	if l.end() {
		l.conn.checkIn(verdict{why: sched.ClosedDiscarded})
		l.entry.Done()
	}
}

// end tells whether this call is the one that ended the lease.
func (l Lease[C]) end() bool {
	return l.conn != nil && l.conn.lease.CompareAndSwap(l.number, l.number+1)
}
