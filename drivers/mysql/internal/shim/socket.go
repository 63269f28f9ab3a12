package shim

import (
	"database/sql/driver"
	"net"
	"reflect"
)

// WrapSocket replaces the socket that the driver has dialed for an idle connection by what
// wrap makes of it.
//
// pconn needs the socket, since closing it is the only way to stop a Commit or a Rollback.
// This assumes that the driver holds it in a field named rawConn. With a driver that does not,
// wrap is not called, and the connection works as it does without pconn.
func WrapSocket(conn driver.Conn, wrap func(net.Conn) net.Conn) {
	fields := reflect.Indirect(reflect.ValueOf(conn))
	if fields.Kind() != reflect.Struct {
		return
	}
	field := fields.FieldByName("rawConn")
	isSocket := field.CanAddr() && field.Type() == reflect.TypeFor[net.Conn]()
	if !isSocket || field.IsNil() {
		return
	}
	raw := (*net.Conn)(field.Addr().UnsafePointer())
	*raw = wrap(*raw)
}
