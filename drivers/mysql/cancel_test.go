package mysql_test

import (
	"context"
	"database/sql"
	"fmt"
	"net"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	gomysql "github.com/go-sql-driver/mysql"

	"github.com/pconn/pconn/drivers/mysql"
	"github.com/pconn/pconn/internal/testing/must"
	"github.com/pconn/pconn/internal/testing/probe"
	"github.com/pconn/pconn/internal/testing/server"
	"github.com/pconn/pconn/pool"
)

// lockRow puts a row in t and holds its lock, from an account that is not the rig's.
func (r *rig) lockRow() (unlock func()) {
	r.admin("INSERT INTO " + r.user + ".t VALUES (1, '0')")
	tx := must.Get(r.srv.Admin.Begin())(r)
	r.exec(tx, "SELECT * FROM "+r.user+".t FOR UPDATE")
	r.Cleanup(func() { tx.Rollback() })
	return func() { r.ok(tx.Rollback()) }
}

func (r *rig) awaitNoSockets() {
	r.Helper()
	server.Eventually(r, "every slot to be free", func() bool { return r.total().Sockets == 0 })
}

func TestCancelledUpdatesAreKilled(t *testing.T) {
	r := newRig(t)
	unlock := r.lockRow()
	db := r.open(mysql.Config{DSN: r.dsn("innodb_lock_wait_timeout=1000"), Pool: pool.Options{MaxOpen: 4}})
	peak := 0
	for round := range 25 {
		ctx, cancel := context.WithCancel(background)
		query := fmt.Sprintf("UPDATE /* %d */ t SET v = v + ?", round)
		wait := r.start(func() error {
			together(4, func(int) { r.is(errOf(db.ExecContext(ctx, query, 1)), context.Canceled) })
			return nil
		})
		server.Eventually(t, "four blocked updates", func() bool {
			peak = max(peak, r.threads("TRUE"))
			return r.threads(fmt.Sprintf("COMMAND = 'Execute' AND INFO LIKE '%%/* %d */%%'", round)) == 4
		})
		cancel()
		r.ok(wait())
		if peak = max(peak, r.threads("TRUE")); peak > 10 {
			t.Fatalf("%d threads in round %d, want at most 10", peak, round)
		}
	}
	t.Logf("at most %d threads", peak)
	r.awaitNoSockets()
	unlock()
	r.awaitThreads("TRUE", 0)
	r.want(db, "SELECT v FROM t", "0")
}

func TestCancelledStatementIsKilledBeforeItsLeaseEnds(t *testing.T) {
	r := newRig(t)
	r.lockRow()
	src := r.source(mysql.Config{DSN: r.dsn("innodb_lock_wait_timeout=1000")})
	for _, q := range []func() querier{
		func() querier { return r.connect(src) },
		func() querier { return must.Get(r.connect(src).BeginTx(background, nil))(t) },
	} {
		held := q()
		ctx, cancel := context.WithCancel(background)
		wait := r.start(func() error { return errOf(held.ExecContext(ctx, "UPDATE t SET v = 1")) })
		r.awaitThreads("INFO LIKE 'UPDATE%'", 1)
		cancel()
		r.is(wait(), context.Canceled)
		r.awaitThreads("TRUE", 0)
	}
}

func TestEndedContextSparesTheRowsOfAnotherQuery(t *testing.T) {
	r := newRig(t)
	conn := r.connect(r.source(mysql.Config{}))
	rows := must.Get(conn.QueryContext(background, "SELECT 1 UNION SELECT 2"))(t)
	ended, cancel := context.WithCancel(background)
	cancel()
	r.is(errOf(conn.ExecContext(ended, "DO 1")), context.Canceled)
	r.ok(rows.Close())
	r.want(conn, "SELECT 3", "3")
}

func TestStatementPastReadTimeoutIsKilled(t *testing.T) {
	r := newRig(t)
	r.lockRow()
	db := r.open(mysql.Config{DSN: r.dsn("readTimeout=1s&innodb_lock_wait_timeout=1000")})
	r.is(errOf(db.Exec("UPDATE t SET v = 1")), gomysql.ErrInvalidConn)
	r.awaitThreads("TRUE", 0)
}

func TestContextThatEndedEarlierCostsNoConnection(t *testing.T) {
	r := newRig(t)
	src := r.source(mysql.Config{})
	conn := r.connect(src)
	id := r.id(conn)
	ended, cancel := context.WithCancel(background)
	cancel()
	r.is(errOf(conn.ExecContext(ended, "DO 1")), context.Canceled)
	r.is(conn.PingContext(ended), context.Canceled)
	conn.Close()
	r.want(r.connect(src), "SELECT CONNECTION_ID()", id)
}

func TestPingThatRacesItsContextNeverPassesOnADeadConnection(t *testing.T) {
	r := newRig(t)
	src := r.source(mysql.Config{})
	for i := range 300 {
		conn := r.connect(src)
		ctx, cancel := context.WithCancel(background)
		time.AfterFunc(time.Duration(i)*time.Microsecond, cancel)
		if err := conn.PingContext(ctx); err == nil {
			<-ctx.Done()
			r.id(conn)
		} else {
			r.is(err, context.Canceled)
		}
		conn.Close()
	}
}

func TestKillSparesTheSameIDInAnotherRun(t *testing.T) {
	first, second := server.Start(t, server.MySQLConfig{}), server.Start(t, server.MySQLConfig{})
	r := newRigOn(t, first)
	r.ok(second.CreateAccount(background, r.user, password, r.user))
	proxy := r.proxy()
	src := r.source(mysql.Config{})

	for _, c := range []struct {
		name string
		srv  *server.MySQL
		move func()
	}{
		{"restart", first, func() { first.Kill(); r.ok(first.Start(background)) }},
		{"switch of target", second, func() { proxy.SetTarget(second.Addr) }},
	} {
		burner := r.plain("")
		burner.SetMaxIdleConns(0)
		for range 50 { // so that the other run has not reached the id yet
			r.id(burner)
		}
		conn := r.connect(src)
		id := must.Get(strconv.Atoi(r.id(conn)))(t)
		proxy.BlackHoleExisting()
		ctx, cancel := context.WithCancel(background)
		defer cancel()
		c.move()

		// The bystander has the same account, so nothing but the proof protects it.
		others := must.Get(sql.Open("mysql", c.srv.DSN(r.user, password, r.user)))(t)
		defer others.Close()
		others.SetMaxIdleConns(0)
		var bystander *sql.Conn
		for at := 0; at != id; {
			if bystander != nil {
				bystander.Close()
			}
			bystander = must.Get(others.Conn(background))(t)
			if at = must.Get(strconv.Atoi(r.id(bystander)))(t); at > id {
				t.Fatalf("%s: the id %d was passed", c.name, id)
			}
		}
		accepted := proxy.Stats().Accepted
		r.is(hang(ctx, func(ctx context.Context) error { return errOf(conn.ExecContext(ctx, "DO 1")) }), context.DeadlineExceeded)
		conn.Close()
		r.awaitNoSockets()
		if proxy.Stats().Accepted == accepted {
			t.Errorf("%s: no kill was tried", c.name)
		}
		r.want(bystander, "SELECT CONNECTION_ID()", strconv.Itoa(id))
		bystander.Close()
	}
}

// hang gives a call that will never be answered a deadline.
func hang(ctx context.Context, call func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, 300*time.Millisecond)
	defer cancel()
	return call(ctx)
}

func TestCallsReturnWhenTheNetworkDies(t *testing.T) {
	const many = "SELECT REPEAT('x', 1000000) FROM information_schema.COLLATIONS"
	type call = func() error
	for name, ready := range map[string]func(*rig, context.Context, *mysql.Conn) call{
		"query": func(_ *rig, ctx context.Context, c *mysql.Conn) call {
			return func() error { return c.QueryRowContext(ctx, "SELECT ?", 1).Err() }
		},
		"ping": func(_ *rig, ctx context.Context, c *mysql.Conn) call {
			return func() error { return c.PingContext(ctx) }
		},
		"Commit": func(r *rig, ctx context.Context, c *mysql.Conn) call {
			tx := must.Get(c.BeginTx(ctx, nil))(r)
			r.exec(tx, "INSERT INTO t VALUES (1, 'lost')")
			return tx.Commit
		},
		"Rollback": func(r *rig, ctx context.Context, c *mysql.Conn) call {
			return must.Get(c.BeginTx(ctx, nil))(r).Rollback
		},
		"Rows.Close": func(r *rig, ctx context.Context, c *mysql.Conn) call {
			return must.Get(c.QueryContext(ctx, many))(r).Close
		},
		"Close": func(r *rig, _ context.Context, c *mysql.Conn) call {
			r.exec(c, "DO GET_LOCK(DATABASE(), 0)")
			return func() error { c.Close(); return context.Canceled }
		},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			proxy := r.proxy()
			conn := r.connect(r.source(mysql.Config{}))
			ctx, cancel := context.WithCancel(background)
			defer cancel()
			call := ready(r, ctx, conn)
			proxy.BlackHoleExisting()
			var began atomic.Bool
			wait := r.start(func() error { began.Store(true); return call() })
			server.Eventually(t, "the call", began.Load)
			time.AfterFunc(200*time.Millisecond, cancel) // The call must return whichever comes first.
			if wait() == nil {
				t.Error("the call reported success")
			}
			conn.Close()
			r.awaitNoSockets()
			r.awaitThreads("TRUE", 0) // The server never saw the close, so this is the kill.
			r.want(r.srv.Admin, "SELECT COUNT(*) FROM "+r.user+".t", "0")
		})
	}
}

func TestSlotComesBackWhenTheKillCannotConnect(t *testing.T) {
	r := newRig(t)
	proxy := r.proxy()
	conn := r.connect(r.source(mysql.Config{}))
	proxy.BlackHoleAll()
	r.is(hang(background, func(ctx context.Context) error { return errOf(conn.ExecContext(ctx, "DO 1")) }), context.DeadlineExceeded)
	conn.Close()
	r.awaitNoSockets()
	r.awaitLog("could not be killed")
}

// lateSocket stands for the driver's watcher losing the processor as it closes a socket:
// the first Close wakes the reader, and leaves the socket open until the test ends.
type lateSocket struct {
	net.Conn
	calls atomic.Int32
	ended <-chan struct{}
}

func (s *lateSocket) Close() error {
	if s.calls.Add(1) == 1 {
		_ = s.SetDeadline(time.Now())
		<-s.ended
	}
	return s.Conn.Close()
}

func TestASlotIsReusedOnlyOnceItsSocketIsClosed(t *testing.T) {
	r := newRig(t)
	proxy := r.proxy()
	var sockets probe.Sockets
	var dials atomic.Int32
	db := r.open(mysql.Config{
		Pool: pool.Options{MaxOpen: 1, PingTimeout: 50 * time.Millisecond},
		Dial: func(ctx context.Context, network, address string) (net.Conn, error) {
			conn, err := sockets.Dial(ctx, network, address)
			if err == nil && dials.Add(1) == 1 {
				conn = &lateSocket{Conn: conn, ended: t.Context().Done()}
			}
			return conn, err
		},
	})
	r.ok(db.Ping())
	proxy.BlackHoleExisting()
	r.ok(db.Ping())
	if dials.Load() != 2 || sockets.Peak() != 1 {
		t.Errorf("%d dials and %d sockets at once, want 2 and 1", dials.Load(), sockets.Peak())
	}
}
