// Package wire lets a MySQL socket outlive the driver's connection on it, so that
// another account can log in without a new socket or TLS handshake.
//
// The driver has no COM_CHANGE_USER, and a command cannot be slipped in beneath its
// TLS. So a [Link] does the TLS, and the driver speaks plaintext to the Link. For a
// change of user, the Link detaches the driver's connection, replays the server's
// greeting to a new one, and turns its answer into the command. The new connection
// sets the charset and the variables as after any login, and inherits nothing in memory.
//
// Outside a login, a Link only passes bytes on.
package wire

import (
	"cmp"
	"context"
	"crypto/tls"
	"database/sql/driver"
	"errors"
	"net"
	"strings"
	"time"

	"github.com/go-sql-driver/mysql"
)

// Link is a socket to a server. One goroutine may use it at a time.
type Link struct {
	socket    net.Conn
	stream    net.Conn // the socket, or TLS on it
	encrypted bool

	greeting     Greeting
	rawGreeting  []byte
	capabilities capabilities // as the first login settled them

	end  *end
	conn driver.Conn // on end
}

// ErrPlugin is in the chain of a failed login that used a plugin unknown to this
// package. The plugin could not see that TLS is on, so it may work without a Link.
var ErrPlugin = errors.New("the account's login plugin is unknown to pconn")

// Open logs in on a new socket, which it closes on failure. It uses the TLS of cfg.
//
// Here and in [Link.ChangeUser], cfg must not ask for compression, BeforeConnect or
// OpenID Connect.
func Open(ctx context.Context, socket net.Conn, cfg *mysql.Config) (*Link, driver.Conn, error) {
	l := &Link{socket: socket, stream: socket}
	conn, err := l.logIn(ctx, cfg, &login{tls: serverTLS(cfg), mayFallBack: cfg.AllowFallbackToPlaintext})
	if err != nil {
		return nil, nil, err
	}
	return l, conn, nil
}

// serverTLS names the server as the driver would.
func serverTLS(cfg *mysql.Config) *tls.Config {
	if cfg.TLS == nil || cfg.TLS.ServerName != "" || cfg.TLS.InsecureSkipVerify {
		return cfg.TLS
	}
	named := cfg.TLS.Clone()
	named.ServerName, _, _ = net.SplitHostPort(cfg.Addr) // Without a name, the handshake fails.
	return named
}

// Greeting returns what the server said when the socket was opened.
func (l *Link) Greeting() Greeting { return l.greeting }

// ChangeUser ends the session, closes the driver's connection, and logs in anew as cfg
// says. The TLS stays that of the first login. On failure the socket is closed.
//
// The statements in last, which must return no rows, run in the old session. They go
// in one round trip with the login, and the first that fails is the error, unless the login fails too.
func (l *Link) ChangeUser(ctx context.Context, cfg *mysql.Config, last ...string) (driver.Conn, error) {
	// An unread answer would be taken for the server's consent.
	if v, ok := l.conn.(driver.Validator); !ok || !v.IsValid() {
		_ = l.socket.Close()
		return nil, mysql.ErrInvalidConn
	}
	l.end.detached.Store(true)
	_ = l.conn.Close() // Its goodbye goes nowhere.
	return l.logIn(ctx, cfg, &login{again: true, last: last, toDriver: appendPacket(nil, 0, l.rawGreeting), driverSequence: 1})
}

func (l *Link) logIn(ctx context.Context, cfg *mysql.Config, in *login) (conn driver.Conn, err error) {
	defer func() {
		if conn == nil { // The driver may panic.
			_ = l.socket.Close()
		}
	}()
	// A zero byte would end the field early, and the rest would pass for the next one.
	if strings.ContainsRune(cfg.User+cfg.DBName, 0) {
		return nil, errors.New("the user or the database has a zero byte in its name")
	}
	if err := l.socket.SetDeadline(time.Time{}); err != nil { // The last driver's readTimeout left one.
		return nil, err
	}
	in.link, in.password = l, cfg.Passwd
	l.end = &end{Conn: l.socket, link: l, login: in}

	plain := cfg.Clone()
	plain.TLS, plain.TLSConfig = nil, ""
	driversEnd := l.end.forDriver()
	plain.DialFunc = func(context.Context, string, string) (net.Conn, error) { return driversEnd, nil }
	connector, err := mysql.NewConnector(plain)
	if err != nil {
		return nil, err
	}
	if l.conn, err = connector.Connect(ctx); err == nil {
		if in.over() {
			return l.conn, nil
		}
		_ = l.conn.Close() // Older drivers take an empty request for consent.
		return nil, errMalformed
	}
	if in.failure != nil { // The driver has made "invalid connection" of it.
		err = cmp.Or(ctx.Err(), in.failure)
	}
	if in.unknownPlugin {
		err = errors.Join(err, ErrPlugin)
	}
	return nil, err
}
