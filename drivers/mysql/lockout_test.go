package mysql_test

import (
	"bytes"
	"context"
	"database/sql"
	"net"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/pconn/pconn/drivers/mysql"
	"github.com/pconn/pconn/internal/testing/must"
	"github.com/pconn/pconn/internal/testing/server"
	"github.com/pconn/pconn/pool"
)

// loginGate holds back the server's answer to one login, as a slow network would.
type loginGate struct {
	armed   atomic.Bool
	marker  []byte // is in the write that begins the login
	reached chan struct{}
	opened  chan struct{}
}

func newLoginGate(marker string) *loginGate {
	return &loginGate{marker: []byte(marker), reached: make(chan struct{}), opened: make(chan struct{})}
}

func (g *loginGate) dial(ctx context.Context, network, address string) (net.Conn, error) {
	conn, err := new(net.Dialer).DialContext(ctx, network, address)
	if err != nil {
		return nil, err
	}
	closed := make(chan struct{})
	return &gatedSocket{Conn: conn, gate: g, closed: closed, noteClose: sync.OnceFunc(func() { close(closed) })}, nil
}

type gatedSocket struct {
	net.Conn
	gate      *loginGate
	held      bool
	closed    chan struct{}
	noteClose func()
}

func (s *gatedSocket) Write(p []byte) (int, error) {
	n, err := s.Conn.Write(p)
	if bytes.Contains(p, s.gate.marker) && s.gate.armed.Swap(false) {
		s.held = true
	}
	return n, err
}

func (s *gatedSocket) Read(p []byte) (int, error) {
	n, err := s.Conn.Read(p)
	if s.held {
		s.held = false
		close(s.gate.reached)
		select {
		case <-s.gate.opened:
		case <-s.closed:
			return 0, net.ErrClosed
		}
	}
	return n, err
}

func (s *gatedSocket) Close() error {
	s.noteClose()
	return s.Conn.Close()
}

// lockAtFirstFailure has the server lock the rig's account at its first failed login.
func (r *rig) lockAtFirstFailure() {
	r.admin("ALTER USER " + r.user + " FAILED_LOGIN_ATTEMPTS 1 PASSWORD_LOCK_TIME 1")
}

// wantNotLocked ends all of pconn's connections, and then logs in with the plain driver.
func (r *rig) wantNotLocked() {
	r.Helper()
	r.ok(r.reg.Shutdown(background))
	server.Eventually(r, "the server to end the threads", func() bool {
		return r.get(r.srv.Admin, "SELECT COUNT(*) FROM information_schema.PROCESSLIST WHERE HOST LIKE '127.0.0.1:%'") == "0"
	})
	r.ok(r.plain("").Ping())
}

// leaveDuring runs call up to the gate. There it runs leave, and lets the login go on only
// once the call has returned.
func (r *rig) leaveDuring(gate *loginGate, call func() error, leave func()) error {
	r.Helper()
	gate.armed.Store(true)
	wait := r.start(call)
	r.ok(r.start(func() error { <-gate.reached; return nil })())
	leave()
	defer close(gate.opened)
	return wait()
}

func TestACallerWhoLeavesAChangeOfAccountLocksNobodyOut(t *testing.T) {
	setUp := func(t *testing.T, options string) (*rig, *loginGate, *mysql.Source) {
		r := newRigOnMySQL(t)
		r.limit(1)
		r.lockAtFirstFailure()
		gate := newLoginGate("SET ROLE NONE")
		return r, gate, r.source(mysql.Config{DSN: r.dsn("reuse=accounts" + options), Dial: gate.dial})
	}
	cancelCheckout := func(r *rig, gate *loginGate, src *mysql.Source) {
		ctx, cancel := context.WithCancel(background)
		r.is(r.leaveDuring(gate, func() error { return errOf(src.Connect(ctx)) }, cancel), context.Canceled)
		r.wantNotLocked()
	}

	t.Run("a move", func(t *testing.T) {
		r, gate, src := setUp(t, "")
		r.visit(r.newTenant(src, mysql.ReuseAccounts))
		cancelCheckout(r, gate, src)
	})
	for name, options := range map[string]string{"a renewal for the ping": "", "a renewal with no ping": "&pool_ping_after=never"} {
		t.Run(name, func(t *testing.T) {
			r, gate, src := setUp(t, options)
			conn := r.connect(src)
			r.exec(conn, "SET @changed = 1")
			conn.Close()
			cancelCheckout(r, gate, src)
		})
	}
	for name, kills := range map[string]bool{"a renewal that outlasts Close": false, "a renewal that an operator kills": true} {
		t.Run(name, func(t *testing.T) {
			r, gate, src := setUp(t, "")
			conn := r.connect(src)
			r.exec(conn, "DO GET_LOCK(DATABASE(), 0)")
			r.ok(r.leaveDuring(gate, conn.Close, func() {
				if kills {
					must.Get(r.reg.Kill(pool.Match{User: r.user}))(t)
				}
			}))
			r.wantNotLocked()
		})
	}
}

// The command is already on its way when the statement before it is refused.
func TestARefusedStatementBeforeAChangeOfAccountLocksNobodyOut(t *testing.T) {
	r := newRigOnMySQL(t)
	r.limit(1)
	r.lockAtFirstFailure()
	conn := r.connect(r.source(mysql.Config{Reuse: mysql.ReuseAccounts}))
	r.exec(conn, "XA START 'left'") // which refuses a ROLLBACK
	conn.Close()
	r.wantNotLocked()
}

// The plain driver applies its timeout only to the TCP connection, and knows no Shutdown.
func TestADialThatIsGivenUpLocksNobodyOut(t *testing.T) {
	setUp := func(t *testing.T, options string) (*rig, *loginGate, *sql.DB) {
		r := newRigOnMySQL(t)
		r.lockAtFirstFailure() // It also empties the server's cache, so the login needs more round trips.
		r.admin("FLUSH PRIVILEGES")
		gate := newLoginGate(r.user)
		return r, gate, r.open(mysql.Config{DSN: r.dsn(options), Dial: gate.dial})
	}
	t.Run("the DSN's timeout", func(t *testing.T) {
		r, gate, db := setUp(t, "timeout=1s")
		r.is(r.leaveDuring(gate, db.Ping, func() {}), context.DeadlineExceeded)
		r.wantNotLocked()
	})
	t.Run("Shutdown", func(t *testing.T) {
		r, gate, db := setUp(t, "")
		r.is(r.leaveDuring(gate, db.Ping, func() { go func() { _ = r.reg.Shutdown(background) }() }), pool.ErrShutdown)
		r.wantNotLocked()
	})
}
