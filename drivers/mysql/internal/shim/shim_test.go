package shim

import (
	"context"
	"database/sql/driver"
	"errors"
	"net"
	"testing"

	gomysql "github.com/go-sql-driver/mysql"
)

// These stand for the connections of drivers to come.
type (
	renamedField struct {
		driver.Conn
		socket net.Conn
	}
	otherType struct {
		driver.Conn
		rawConn *net.TCPConn
	}
	asToday struct {
		driver.Conn
		rawConn net.Conn
	}
)

func socketOf(conn driver.Conn) (found net.Conn) {
	WrapSocket(conn, func(socket net.Conn) net.Conn {
		found = socket
		return socket
	})
	return found
}

func TestNoSocketIsTakenFromADriverThatDiffers(t *testing.T) {
	raw := new(net.TCPConn)
	for name, conn := range map[string]driver.Conn{
		"another name":  &renamedField{socket: raw},
		"another type":  &otherType{rawConn: raw},
		"an empty one":  &asToday{},
		"no pointer":    asToday{rawConn: raw},
		"a nil pointer": (*asToday)(nil),
	} {
		if socketOf(conn) != nil {
			t.Errorf("%s: a socket was taken", name)
		}
	}
	if socketOf(&asToday{rawConn: raw}) != raw {
		t.Error("no socket was taken from today's driver")
	}
}

func TestOnlyTheDriversOwnDialIsStopped(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	cfg := gomysql.NewConfig()
	cfg.Net, cfg.Addr = "tcp", listener.Addr().String()
	_ = listener.Close()
	if _, err := ConnectIfRegistered(t.Context(), cfg); !errors.Is(err, ErrNoDialer) {
		t.Errorf("got %v; this driver dials in a way that dialWatch does not know", err)
	}

	// To dialWatch, a driver that has moved its dial looks like this.
	cfg.DialFunc = func(ctx context.Context, network, address string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, network, address)
	}
	_, err = ConnectIfRegistered(t.Context(), cfg)
	if _, dialed := errors.AsType[*net.OpError](err); !dialed {
		t.Errorf("got %v, want the dial's own error", err)
	}
}
