package mysql

// This file holds all that pconn assumes about the official driver beyond its API.
//
// pconn needs the socket. Closing it is the only way to stop a Commit or Rollback, and the
// server's greeting shows whether a thread may be killed. But a DialFunc would silently
// bypass a tunnel given to RegisterDialContext, whose table cannot be read. So pconn dials
// only once it has seen the driver about to dial by itself, and otherwise takes the socket
// from the driver afterwards.
//
// Both fail safe. With a driver that differs, the driver dials, and connections work as
// they do without pconn.

import (
	"context"
	"database/sql/driver"
	"errors"
	"net"
	"reflect"
	"runtime"
	"strings"
	"time"

	gomysql "github.com/go-sql-driver/mysql"
)

// errNoDialer means that no dialer is registered for a network. Nothing has been dialed.
var errNoDialer = errors.New("pconn: no dialer is registered")

// connectIfRegistered logs in through the dialer that is registered for cfg's network,
// or returns errNoDialer. cfg must have no Timeout, which would hide the context.
func connectIfRegistered(ctx context.Context, cfg *gomysql.Config) (conn driver.Conn, err error) {
	watch := &dialWatch{Context: ctx}
	defer func() {
		if watch.tripped {
			_ = recover()
			err = errNoDialer
		}
	}()
	return connect(watch, cfg)
}

func connect(ctx context.Context, cfg *gomysql.Config) (driver.Conn, error) {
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
		panic(errNoDialer)
	}
	return w.Context.Deadline()
}

// takeSocket puts a socket around the one that the driver has dialed for an idle
// connection. It returns nil if this version of the driver keeps it elsewhere.
func takeSocket(conn driver.Conn) *socket {
	fields := reflect.Indirect(reflect.ValueOf(conn))
	if fields.Kind() != reflect.Struct {
		return nil
	}
	field := fields.FieldByName("rawConn")
	if !field.CanAddr() || field.Type() != reflect.TypeFor[net.Conn]() || field.IsNil() {
		return nil
	}
	raw := (*net.Conn)(field.Addr().UnsafePointer())
	s := &socket{Conn: *raw}
	*raw = s.forDriver()
	return s
}
