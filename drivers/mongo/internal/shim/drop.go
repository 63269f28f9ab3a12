package shim

import (
	"context"
	"net"
	"os"
	"sync/atomic"
	"time"
)

// The driver has no way to close one idle socket, and closing it underneath would fail the
// next operation. So pconn is that operation: a command takes its turn for a socket, and its
// write fails with a timeout, which makes the driver close that socket and no other. After
// any other error it would close all sockets of that server.

// dropDeadline marks a write that is meant to fail. A deadline is all that a caller can
// pass down through the driver and TLS to whichever socket it is given.
var dropDeadline = time.Now().AddDate(100, 0, 0)

// WithDrop returns the context of a command that costs its socket, if that is a [Droppable].
// The driver looks at the context once more before it writes. So a monitor that cancels it
// when the command starts saves the socket.
func WithDrop(ctx context.Context) (context.Context, context.CancelFunc) {
	return context.WithDeadline(ctx, dropDeadline)
}

// Droppable is a socket, below TLS, that heeds [WithDrop].
type Droppable struct {
	net.Conn
	dropped atomic.Bool
}

// SetWriteDeadline looks for the mark.
func (d *Droppable) SetWriteDeadline(t time.Time) error {
	if t.Equal(dropDeadline) {
		d.dropped.Store(true)
	}
	return d.Conn.SetWriteDeadline(t)
}

// Write fails once the socket has been marked.
func (d *Droppable) Write(p []byte) (int, error) {
	if d.dropped.Load() {
		return 0, os.ErrDeadlineExceeded
	}
	return d.Conn.Write(p)
}
