package mysql

import (
	"context"
	"crypto/rand"
	"database/sql/driver"
	"errors"
	"net"
	"strings"
	"time"

	gomysql "github.com/go-sql-driver/mysql"

	"github.com/pconn/pconn/drivers/mysql/internal/shim"
	"github.com/pconn/pconn/drivers/mysql/internal/wire"
)

// driverConn is what pconn needs of the official driver's connection.
type driverConn interface {
	driver.Conn
	driver.ExecerContext
	driver.QueryerContext
	driver.Pinger
	driver.SessionResetter
	driver.Validator
}

// withoutDatabase is for pconn's own logins. The key's database may be gone, or denied.
func withoutDatabase(cfg *gomysql.Config) { cfg.DBName = "" }

// login opens a connection, with any changes to its settings.
func (c *connector) login(ctx context.Context, changes ...func(*gomysql.Config)) (*session, error) {
	s := &session{connector: c}
	if err := s.login(ctx, changes...); err != nil {
		return nil, err
	}
	return s, nil
}

func (s *session) login(ctx context.Context, changes ...func(*gomysql.Config)) error {
	c := s.connector
	cfg, err := c.configure(ctx, s)
	if err != nil {
		return err
	}
	for _, change := range changes {
		change(cfg)
	}
	s.noteConfig(cfg)
	ctx, cancel := withLoginTimeout(ctx, cfg)
	defer cancel()

	c.server.pulse.asking()
	began := time.Now()
	conn, err := s.connect(ctx, cfg)
	c.server.pulse.heard(err)
	if err != nil {
		// A server that has greeted is up. What fails later, such as TLS, is this key's
		// trouble, and so is a dialer that pconn cannot see into.
		greeted := s.socket != nil && s.socket.greeted.Load()
		own := c.ownRoute || s.tag != "" || greeted
		if s.unfinished != nil {
			s.finishLogin(holdAfter(err))
		}
		return &dialError{c.explainLogin(err, cfg), faultOf(err, own)}
	}
	c.server.pace.note(time.Since(began))
	var ok bool
	if s.conn, ok = conn.(driverConn); !ok {
		return errors.Join(errors.New("pconn: this version of go-sql-driver/mysql is not supported"), conn.Close())
	}
	if s.socket == nil {
		shim.WrapSocket(conn, s.useSocket)
	}
	return nil
}

// holdAfter returns how long a dial that was left with that error waits for its login. After a
// timeout, callers wait for the error. After a cancellation, as by Shutdown, nobody does.
func holdAfter(err error) time.Duration {
	if errors.Is(err, context.DeadlineExceeded) {
		return 0
	}
	return holdSlotFor
}

// useSocket makes conn the session's socket, and returns what the driver is to use.
func (s *session) useSocket(conn net.Conn) net.Conn {
	s.socket = &socket{Conn: conn}
	return s.socket.forDriver()
}

// withLoginTimeout takes the timeout over from the driver, which would not apply it to the handshake.
func withLoginTimeout(ctx context.Context, cfg *gomysql.Config) (context.Context, context.CancelFunc) {
	timeout := cfg.Timeout
	if timeout <= 0 {
		return ctx, func() {}
	}
	cfg.Timeout = 0
	return context.WithTimeout(ctx, timeout)
}

// connect has the driver log in. It sets s.socket where pconn can dial, and s.tag elsewhere.
func (s *session) connect(ctx context.Context, cfg *gomysql.Config) (driver.Conn, error) {
	dial := cfg.DialFunc
	if dial == nil {
		s.tag = rand.Text()
		tagged := cfg.Clone()
		tagged.ConnectionAttributes = strings.TrimPrefix(cfg.ConnectionAttributes+","+tagAttribute+":"+s.tag, ",")
		if s.connector.hasDriverOptions {
			return shim.Connect(ctx, tagged) // A second start would run their BeforeConnect twice.
		}
		if conn, err := shim.ConnectIfRegistered(ctx, tagged); !errors.Is(err, shim.ErrNoDialer) {
			return conn, err
		}
		s.tag = ""
		dial = new(net.Dialer).DialContext
	}
	open := func(ctx context.Context, network, address string) (net.Conn, error) {
		conn, err := dial(ctx, network, address)
		if err != nil {
			return nil, err
		}
		if tcp, ok := conn.(*net.TCPConn); ok {
			_ = tcp.SetKeepAlive(true) // as the driver would, if it saw the type
		}
		conn = s.useSocket(conn)
		s.socket.listening = true
		return conn, nil
	}
	if s.connector.hasDriverOptions { // Their BeforeConnect may change the address.
		cfg.DialFunc = open
		return shim.Connect(ctx, cfg)
	}

	socket, err := open(ctx, cfg.Net, cfg.Addr)
	if err != nil {
		return nil, err
	}
	return s.shakeHands(ctx, func(ctx context.Context) (conn driver.Conn, err error) {
		if s.link != nil {
			s.link.Link, conn, err = wire.Open(ctx, socket, cfg)
			return conn, err
		}
		cfg.DialFunc = func(context.Context, string, string) (net.Conn, error) { return socket, nil }
		return shim.Connect(ctx, cfg)
	})
}
