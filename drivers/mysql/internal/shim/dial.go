package shim

import (
	"context"
	"database/sql/driver"
	"errors"
	"reflect"
	"runtime"
	"strings"
	"time"

	gomysql "github.com/go-sql-driver/mysql"
)

// ErrNoDialer means that no dialer is registered for a network. Nothing has been dialed.
var ErrNoDialer = errors.New("pconn: no dialer is registered")

// ConnectIfRegistered logs in through the dialer that is registered for cfg's network,
// or returns ErrNoDialer. cfg must have no Timeout, which would hide the context.
//
// pconn wants to dial by itself, but a DialFunc would silently bypass a tunnel given to
// RegisterDialContext, whose table cannot be read. So it lets the driver begin, and stops it
// if it turns to its own net.Dialer. That assumes that the driver's Connect calls the dialer
// directly. With a driver that does not, the driver dials.
func ConnectIfRegistered(ctx context.Context, cfg *gomysql.Config) (conn driver.Conn, err error) {
	watch := &dialWatch{Context: ctx}
	defer func() {
		if watch.tripped {
			_ = recover()
			err = ErrNoDialer
		}
	}()
	return Connect(watch, cfg)
}

// Connect is the driver's own login.
func Connect(ctx context.Context, cfg *gomysql.Config) (driver.Conn, error) {
	official, err := gomysql.NewConnector(cfg)
	if err != nil {
		return nil, err
	}
	return official.Connect(ctx)
}

// dialWatch is a context that stops the driver's own net.Dialer, whose first act is to
// ask for the deadline. It panics, because a cancelled dial would still look the name up.
type dialWatch struct {
	context.Context
	tripped bool
}

var driverConnect = reflect.TypeFor[gomysql.Config]().PkgPath() + ".(*connector).Connect"

func (w *dialWatch) Deadline() (time.Time, bool) {
	var pcs [8]uintptr
	frames := runtime.CallersFrames(pcs[:runtime.Callers(2, pcs[:])])
	frame, _ := frames.Next()
	inDialer := false
	for strings.HasPrefix(frame.Function, "net.(*Dialer).") {
		inDialer = true
		frame, _ = frames.Next()
	}
	// A registered dialer would have a frame of its own in between.
	if inDialer && frame.Function == driverConnect {
		w.tripped = true
		panic(ErrNoDialer)
	}
	return w.Context.Deadline()
}
