package mysql_test

import (
	"bytes"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"io"
	"net"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	gomysql "github.com/go-sql-driver/mysql"

	"github.com/pconn/pconn/drivers/mysql"
	"github.com/pconn/pconn/internal/testing/must"
	"github.com/pconn/pconn/internal/testing/server"
	"github.com/pconn/pconn/pool"
)

// block starts n updates on each handle, and returns once all wait for lockRow's lock.
// The result cancels them together.
func (r *rig) block(n int, dbs ...*sql.DB) (cancel func()) {
	ctx, stop := context.WithCancel(background)
	r.Cleanup(stop)
	wait := r.start(func() error {
		together(n*len(dbs), func(i int) {
			r.is(errOf(dbs[i%len(dbs)].ExecContext(ctx, "UPDATE "+r.user+".t SET v = v + 1")), context.Canceled)
		})
		return nil
	})
	server.Eventually(r, "the updates to block", func() bool { return r.blocked() == n*len(dbs) })
	return func() {
		stop()
		r.ok(wait())
	}
}

func (r *rig) blocked() (n int) {
	r.ok(r.srv.Admin.QueryRow("SELECT COUNT(*) FROM information_schema.PROCESSLIST WHERE INFO LIKE ?", "UPDATE "+r.user+".t%").Scan(&n))
	return n
}

// wantNoCommit waits for the kills, and then lets whatever is left go ahead.
func (r *rig) wantNoCommit(unlock func()) {
	r.Helper()
	r.awaitNoSockets()
	unlock()
	server.Eventually(r, "the updates to end", func() bool { return r.blocked() == 0 })
	r.want(r.srv.Admin, "SELECT v FROM "+r.user+".t", "0")
}

func TestAFullBudgetOfCancelledUpdatesCommitsNone(t *testing.T) {
	for _, accounts := range []int{1, 50} {
		t.Run(fmt.Sprint(accounts, " accounts"), func(t *testing.T) {
			r := newRig(t)
			unlock := r.lockRow()
			var dbs []*sql.DB
			for i := range accounts {
				user := fmt.Sprint(r.user, "_", i)
				r.ok(r.srv.CreateAccount(background, user, "", r.user))
				dbs = append(dbs, r.open(mysql.Config{DSN: r.srv.DSN(user, "", r.user), Pool: pool.Options{MaxOpen: 100}}))
			}
			cancel := r.block(100/accounts, dbs...)
			refused, logins := r.counter("Connection_errors_max_connections"), r.counter("Connections")
			cancel()
			r.wantNoCommit(unlock)
			if refused() != 0 {
				t.Errorf("the kills filled the server, which refused %d logins", refused())
			}
			if extra := r.reg.Info().Stats[r.addr].ExtraDials; extra == 0 || int64(extra) != logins() {
				t.Errorf("the server saw %d logins for the kills, and the stats show %d", logins(), extra)
			}
		})
	}
}

func TestKillIsRetriedUntilTheServerHasRoom(t *testing.T) {
	r := newRig(t)
	unlock := r.lockRow()
	cancel := r.block(20, r.open(mysql.Config{}))
	r.admin("SET GLOBAL max_connections = 10")
	defer r.admin("SET GLOBAL max_connections = 151")
	refused := r.counter("Connection_errors_max_connections")
	cancel()
	server.Eventually(t, "refusals", func() bool { return refused() > 8 })
	logins := r.counter("Connections")
	r.admin("SET GLOBAL max_connections = 151")
	r.wantNoCommit(unlock)
	if logins() > 12 {
		t.Errorf("%d logins for 20 queued kills, want them batched", logins())
	}
}

func TestKillNeedsNoDatabase(t *testing.T) {
	r := newRig(t)
	unlock := r.lockRow()
	gone := r.user + "_gone"
	r.ok(r.srv.CreateAccount(background, r.user, password, gone))
	cancel := r.block(1, r.open(mysql.Config{Database: gone}))
	r.admin("DROP DATABASE " + gone)
	cancel()
	r.wantNoCommit(unlock)
}

func TestKillWorksThroughEveryKindOfDialer(t *testing.T) {
	gomysql.RegisterDialContext("killtunnel", func(ctx context.Context, address string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, "tcp", address)
	})
	defer gomysql.DeregisterDialContext("killtunnel")
	for name, config := range map[string]func(*rig) mysql.Config{
		"registered": func(r *rig) mysql.Config {
			return mysql.Config{DSN: strings.Replace(r.dsn(""), "@tcp(", "@killtunnel(", 1)}
		},
		"Dial":   func(*rig) mysql.Config { return mysql.Config{Dial: new(net.Dialer).DialContext} },
		"Driver": func(*rig) mysql.Config { return mysql.Config{Driver: []gomysql.Option{gomysql.TimeTruncate(1)}} },
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			unlock := r.lockRow()
			r.block(2, r.open(config(r)))()
			r.wantNoCommit(unlock)
		})
	}
}

// multiplexed is a socket to a proxy that greets with an id of its own.
type multiplexed struct {
	net.Conn
	greeted bool
}

func (m *multiplexed) Read(p []byte) (int, error) {
	n, err := m.Conn.Read(p)
	if !m.greeted && n > 0 {
		m.greeted = true
		p[5+bytes.IndexByte(p[5:], 0)+4] ^= 0x40 // the id's highest byte
	}
	return n, err
}

func TestNothingIsKilledBehindAMultiplexerOrWhenSwitchedOff(t *testing.T) {
	behindProxy := func(ctx context.Context, network, address string) (net.Conn, error) {
		conn, err := new(net.Dialer).DialContext(ctx, network, address)
		return &multiplexed{Conn: conn}, err
	}
	for name, c := range map[string]struct {
		options string
		cfg     mysql.Config
		notes   int
	}{
		"multiplexer": {cfg: mysql.Config{Dial: behindProxy}, notes: 1},
		"NoKill":      {cfg: mysql.Config{NoKill: true}},
		"kill=false":  {options: "kill=false"},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			r.lockRow()
			c.cfg.DSN = r.dsn(c.options)
			kills := r.counter("Com_kill")
			r.block(3, r.open(c.cfg))()
			r.awaitNoSockets()
			if kills() != 0 {
				t.Errorf("%d threads were killed", kills())
			}
			if log := r.settledLog(); strings.Contains(log, "WARN") || strings.Count(log, "not killed") != c.notes {
				t.Errorf("want %d notes and no warning, got:\n%s", c.notes, log)
			}
		})
	}
}

func TestDialsAskLittleAndNameNoSystemVariable(t *testing.T) {
	for name, lacksFunction := range map[string]bool{"MySQL": false, "a server without UUID_SHORT": true} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			var mu sync.Mutex
			var sent []byte
			src := r.source(mysql.Config{Dial: tapping(func(_ net.Conn, packet []byte) []byte {
				mu.Lock()
				defer mu.Unlock()
				if len(packet) > 4 && packet[3] == 0 && packet[4] == 3 { // a query
					sent = append(sent, packet[5:]...)
				}
				if lacksFunction {
					return bytes.ReplaceAll(packet, []byte("UUID_SHORT"), []byte("NO_SUCH_FN"))
				}
				return packet
			})})
			r.warm(src, 20)
			log := r.settledLog()
			// What is learned lasts 10 s, and a loaded machine may take longer.
			if bytes.Contains(sent, []byte("@@")) || bytes.Count(sent, []byte("SHOW")) > 3 {
				t.Errorf("20 dials sent %s", sent)
			}
			if lacksFunction && (bytes.Count(sent, []byte("SELECT")) > 3 || strings.Count(log, "\n") != 1 || strings.Contains(log, "WARN")) {
				t.Errorf("20 dials sent %s, and logged:\n%s", sent, log)
			}
		})
	}
}

// hangUpWatcher counts the sockets that have seen the server close its end.
type hangUpWatcher struct {
	net.Conn
	ended *atomic.Int32
}

func (w hangUpWatcher) Read(p []byte) (int, error) {
	n, err := w.Conn.Read(p)
	if errors.Is(err, io.EOF) {
		w.ended.Add(1)
	}
	return n, err
}

func TestCloseWaitsBrieflyForTheServersEnd(t *testing.T) {
	r := newRig(t)
	proxy := r.proxy()
	var ended atomic.Int32
	src := r.source(mysql.Config{Pool: one, Dial: func(ctx context.Context, network, address string) (net.Conn, error) {
		conn, err := new(net.Dialer).DialContext(ctx, network, address)
		return hangUpWatcher{conn, &ended}, err
	}})
	for range 20 {
		r.ok(r.connect(src).Discard())
	}
	r.awaitNoSockets()
	if ended.Load() < 10 { // On a loaded machine the wait may run out.
		t.Errorf("%d of 20 closes saw the server's", ended.Load())
	}

	conn := r.connect(src)
	proxy.BlackHoleExisting()
	r.ok(conn.Discard())
	r.awaitNoSockets()
}

// A busy server counts a connection until it gets round to closing it.
func TestCloseWaitsLongerForASlowServer(t *testing.T) {
	r := newRig(t)
	r.proxy().SetDelay(150 * time.Millisecond)
	var ended atomic.Int32
	src := r.source(mysql.Config{NoKill: true, Dial: func(ctx context.Context, network, address string) (net.Conn, error) {
		conn, err := new(net.Dialer).DialContext(ctx, network, address)
		return hangUpWatcher{conn, &ended}, err
	}})
	r.ok(r.connect(src).Discard())
	r.awaitNoSockets()
	if ended.Load() == 0 {
		t.Error("the slot was freed while the server still had the connection")
	}
}

func TestRegistryKillEndsALeaseAndItsWork(t *testing.T) {
	r := newRig(t)
	unlock := r.lockRow()
	db := r.open(mysql.Config{})
	wait := r.start(func() error { return errOf(db.Exec("UPDATE " + r.user + ".t SET v = 1")) })
	server.Eventually(t, "the update to block", func() bool { return r.blocked() == 1 })
	must.Get(r.reg.Kill(pool.Match{User: r.user}))(t)
	r.is(wait(), sql.ErrConnDone)
	r.wantNoCommit(unlock)
}

func TestKillsGoOnAfterManyCallsOfUUIDShort(t *testing.T) {
	r := newRig(t)
	unlock := r.lockRow()
	cancel := r.block(2, r.open(mysql.Config{}))
	r.exec(r.plain(""), "DO BENCHMARK(16777216, UUID_SHORT())")
	cancel()
	r.wantNoCommit(unlock)
}

func TestAThreadThatHasEndedIsNoMissedKill(t *testing.T) {
	r := newRig(t)
	proxy := r.proxy()
	conn := r.connect(r.source(mysql.Config{}))
	id := r.id(conn)
	proxy.BlackHoleExisting()
	r.admin("KILL " + id)
	r.awaitThreads("TRUE", 0)
	ctx, cancel := context.WithTimeout(background, 200*time.Millisecond)
	defer cancel()
	r.is(errOf(conn.ExecContext(ctx, "DO 1")), context.DeadlineExceeded)
	conn.Close()
	r.awaitNoSockets()
	if stats := r.reg.Info().Stats[r.addr]; stats.ExtraDials != 1 || stats.KillMisses != 0 {
		t.Errorf("%d logins and %d misses, want 1 and 0", stats.ExtraDials, stats.KillMisses)
	}
}
