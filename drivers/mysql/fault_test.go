package mysql_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net"
	"sync/atomic"
	"testing"
	"time"

	gomysql "github.com/go-sql-driver/mysql"

	"github.com/pconn/pconn/drivers/mysql"
	"github.com/pconn/pconn/internal/testing/must"
	"github.com/pconn/pconn/internal/testing/proxy"
	"github.com/pconn/pconn/internal/testing/server"
	"github.com/pconn/pconn/pool"
)

func TestDroppedIdleConnectionsFailNoRequest(t *testing.T) {
	for name, drop := range map[string]func(*proxy.Proxy){
		"silently":       (*proxy.Proxy).BlackHoleExisting,
		"reset on write": (*proxy.Proxy).ResetOnWrite,
	} {
		for _, deadline := range []time.Duration{2 * time.Second, 700 * time.Millisecond} {
			t.Run(fmt.Sprint(name, " ", deadline), func(t *testing.T) {
				r := newRig(t)
				proxy := r.proxy()
				src := r.source(mysql.Config{Pool: pool.Options{PingTimeout: time.Second}})
				db := src.OpenDB()
				defer db.Close()
				r.warm(src, 16)
				drop(proxy)
				together(10, func(caller int) {
					for i := range 10 {
						ctx, cancel := context.WithTimeout(background, deadline)
						if _, err := db.ExecContext(ctx, "INSERT INTO t VALUES (?, '')", caller*10+i); err != nil {
							t.Error(err)
						}
						cancel()
					}
				})
				r.want(db, "SELECT COUNT(*) FROM t", "100")
			})
		}
	}
}

func TestStatementIsNeverReplayed(t *testing.T) {
	r := newRig(t)
	unlock := r.lockRow()
	proxy := r.proxy()
	db := r.open(mysql.Config{})
	updates := r.counter("Com_update")
	wait := r.start(func() error { return errOf(db.Exec("UPDATE t SET v = v + 1")) })
	r.awaitThreads("INFO LIKE 'UPDATE%'", 1)
	proxy.ResetExisting()
	r.is(wait(), gomysql.ErrInvalidConn)
	unlock()
	r.awaitThreads("TRUE", 0)
	if updates() != 1 {
		t.Errorf("the server got the statement %d times", updates())
	}
}

func TestOutageAndRestart(t *testing.T) {
	srv := server.Start(t, server.MySQLConfig{})
	r := newRigOn(t, srv)
	db := r.open(mysql.Config{})
	patient := r.open(mysql.Config{Pool: pool.Options{WaitThroughBackoff: true, WaitTimeout: pool.Never}})
	quiet := r.open(mysql.Config{DSN: r.dsn("persist=quiet")})
	r.id(db)
	r.id(quiet)
	srv.Kill()

	dials := func() uint64 { return r.reg.Info().Stats[srv.Addr].Dials }
	before := dials()
	wait := r.start(func() error { return errOf(patient.Exec("DO 1")) })
	end := time.Now().Add(3 * time.Second)
	together(200, func(int) {
		for ; time.Now().Before(end); time.Sleep(20 * time.Millisecond) {
			_, err := db.Exec("DO 1")
			if _, ok := errors.AsType[*net.OpError](err); !ok {
				t.Errorf("got %v, want the dial's error", err)
				return
			}
		}
	})
	if t.Logf("%d dials", dials()-before); dials()-before > 50 {
		t.Error("want at most 50")
	}

	r.ok(srv.Start(background))
	up := time.Now()
	r.ok(wait())
	t.Logf("served %v after the server", time.Since(up))
	r.want(db, "SELECT 1", "1")
	r.want(quiet, "SELECT 1", "1") // Its idle connection is from the earlier run.
}

func TestSilentServerDelaysOnlyItsOwnCallers(t *testing.T) {
	r := newRig(t)
	healthy := r.open(mysql.Config{})
	r.proxy().BlackHoleAll()
	stuck := r.open(mysql.Config{Pool: pool.Options{DialTimeout: pool.Never, WaitTimeout: pool.Never}})
	ctx, cancel := context.WithCancel(background)
	defer cancel()
	wait := r.start(func() error { return stuck.PingContext(ctx) })
	server.Eventually(t, "a waiter", func() bool { return r.total().Waiting == 1 })
	r.want(healthy, "SELECT 1", "1")
	cancel()
	r.is(wait(), context.Canceled)

	r.proxy().BlackHoleAll()
	db := r.open(mysql.Config{Pool: pool.Options{DialTimeout: 100 * time.Millisecond}})
	r.is(r.start(db.Ping)(), context.DeadlineExceeded)
	r.proxy().BlackHoleAll()
	db = r.open(mysql.Config{DSN: r.dsn("timeout=100ms"), Pool: pool.Options{DialTimeout: pool.Never, WaitTimeout: pool.Never}})
	r.is(r.start(db.Ping)(), context.DeadlineExceeded)
}

func TestDemotedPrimaryResetsThePool(t *testing.T) {
	old := server.Start(t, server.MySQLConfig{})
	for _, options := range []string{"", "rejectReadOnly=true"} {
		r := newRig(t)
		r.ok(old.CreateAccount(background, r.user, password, r.user))
		r.exec(old.Admin, "CREATE TABLE "+r.user+".t (id INT, v TEXT)")
		proxy := r.proxy()
		proxy.SetTarget(old.Addr)
		src := r.source(mysql.Config{DSN: r.dsn(options)})
		db := src.OpenDB()
		defer db.Close()
		r.warm(src, 8)

		r.exec(old.Admin, "SET GLOBAL read_only = 1")
		proxy.SetTarget(r.srv.Addr)
		if _, err := db.Exec("INSERT INTO t VALUES (0, '')"); options == "" {
			r.is(err, serverError(1290))
		} else {
			r.ok(err)
		}
		together(8, func(i int) {
			if _, err := db.Exec("INSERT INTO t VALUES (?, 'after')", i+1); err != nil {
				t.Error(err)
			}
		})
		r.want(r.srv.Admin, "SELECT COUNT(*) FROM "+r.user+".t WHERE v = 'after'", "8")
	}

	t.Run("a write to a deliberate replica costs only its own connection", func(t *testing.T) {
		r := newRigOn(t, old)
		src := r.source(mysql.Config{})
		db := src.OpenDB()
		defer db.Close()
		began := time.Now()
		r.is(errOf(db.Exec("INSERT INTO t VALUES (1, '')")), serverError(1290))
		reader := r.connect(src)
		id := r.id(reader)
		r.is(errOf(db.Exec("INSERT INTO t VALUES (1, '')")), serverError(1290))
		reader.Close()
		if r.id(db) != id && time.Since(began) < 5*time.Second {
			t.Error("the second write retired a reader's connection too")
		}
	})
}

func TestWhichErrorsResetThePool(t *testing.T) {
	r := newRig(t)
	for i, c := range []struct {
		number   uint16
		message  string
		database bool
		resets   bool
	}{
		{1290, "running with the --super-read-only option", true, true},
		{1290, "running with the --secure-file-priv option", true, false},
		{1836, "Running in read-only mode", true, true},
		{1047, "WSREP has not yet prepared node for application use", true, true},
		{1046, "No database selected", true, true},
		{1046, "No database selected", false, false},
		{1792, "Cannot execute statement in a READ ONLY transaction", true, false}, // SIGNAL may have changed the session
	} {
		dsn := r.srv.DSN(r.user, password, map[bool]string{true: r.user}[c.database])
		src := r.source(mysql.Config{DSN: dsn, Pool: pool.Options{PersistID: fmt.Sprint(i)}})
		failing, idle := r.connect(src), r.connect(src)
		id := r.id(idle)
		idle.Close()
		_, err := failing.ExecContext(background, fmt.Sprintf("SIGNAL SQLSTATE 'HY000' SET MYSQL_ERRNO = %d, MESSAGE_TEXT = '%s'", c.number, c.message))
		r.is(err, serverError(c.number))
		if reset := r.id(r.connect(src)) != id; reset != c.resets {
			t.Errorf("%+v: reset is %v", c, reset)
		}
	}
}

func TestDatabaseCanBeDroppedAndCreatedThroughOneConnection(t *testing.T) {
	for _, sessions := range []mysql.Sessions{mysql.CleanSessions, mysql.KeepSessions} {
		r := newRig(t)
		db := r.open(mysql.Config{Sessions: sessions, Pool: one})
		r.exec(db, "DROP DATABASE "+r.user)
		r.exec(db, "CREATE DATABASE "+r.user)
		r.exec(db, "CREATE TABLE t (id INT)")
		r.want(db, "SELECT DATABASE()", r.user)
	}
}

func TestServerThatWillNotDescribeItselfStillServes(t *testing.T) {
	r := newRig(t)
	db := r.open(mysql.Config{DSN: r.dsn("sql_select_limit=0")})
	r.want(db, "SELECT 1 LIMIT 1", "1")

	r.admin("ALTER USER " + r.user + " WITH MAX_QUERIES_PER_HOUR 1")
	r.id(r.plain(""))
	r.ok(r.open(mysql.Config{}).Ping())
	r.awaitLog("would not describe itself")
}

// hammer has 20 callers run statements that overlap.
func (r *rig) hammer(cfgs ...mysql.Config) {
	together(len(cfgs), func(i int) {
		db := r.open(cfgs[i])
		together(20, func(int) {
			for range 5 {
				if _, err := db.Exec("DO SLEEP(0.005)"); err != nil {
					r.Error(err)
					return
				}
			}
		})
	})
}

func TestCallersQueueAtAFullAccount(t *testing.T) {
	t.Run("1226", func(t *testing.T) {
		r := newRig(t)
		r.admin("ALTER USER " + r.user + " WITH MAX_USER_CONNECTIONS 3")
		r.hammer(mysql.Config{})
		r.awaitLog("1226")
		other := r.newAccount()
		r.warm(r.source(mysql.Config{User: other, Database: other}), 10)
	})
	t.Run("1203", func(t *testing.T) {
		r := newRigOn(t, server.Start(t, server.MySQLConfig{Flags: []string{"--max-user-connections=3"}}))
		r.hammer(mysql.Config{})
		r.awaitLog("1203")
	})
}

func TestCallersQueueAtAFullServer(t *testing.T) {
	r := newRig(t)
	other, late := r.newAccount(), r.newAccount()
	r.admin("SET GLOBAL max_connections = ?", must.Get(r.srv.Status(background, "Threads_connected"))(t)+10)
	defer r.admin("SET GLOBAL max_connections = 151")
	r.hammer(mysql.Config{}, mysql.Config{User: other, Database: other})
	r.awaitLog("1040")
	r.id(r.open(mysql.Config{User: late, Database: late})) // The others' idle connections fill the server.
}

func TestAKeysOwnFaultBacksOffThatKeyAlone(t *testing.T) {
	errOwn := &net.OpError{Op: "dial", Err: errors.New("the key's own trouble")}
	for name, c := range map[string]struct {
		cfg  mysql.Config
		want error
	}{
		"password": {mysql.Config{Password: "wrong"}, serverError(1045)},
		"TLS":      {mysql.Config{Driver: []gomysql.Option{func(c *gomysql.Config) error { c.TLSConfig = "true"; return nil }}}, gomysql.ErrNoTLS},
		"dialer":   {mysql.Config{Dial: func(context.Context, string, string) (net.Conn, error) { return nil, errOwn }}, errOwn},
		"callback": {mysql.Config{Credentials: func(context.Context) (string, string, error) { return "", "", errOwn }}, errOwn},
		"tunnel that breaks after the login": {mysql.Config{Dial: tapping(func(socket net.Conn, sent []byte) []byte {
			if bytes.Contains(sent, []byte("SELECT")) {
				_ = socket.SetReadDeadline(time.Now())
			}
			return sent
		})}, gomysql.ErrInvalidConn},
		"slow callback": {mysql.Config{
			Credentials: func(ctx context.Context) (string, string, error) { <-ctx.Done(); return "", password, nil },
			Pool:        pool.Options{DialTimeout: time.Millisecond},
		}, context.DeadlineExceeded},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			bad := r.open(c.cfg)
			for range 500 {
				r.is(bad.Ping(), c.want)
			}
			server.Eventually(t, "a second failure", func() bool {
				return bad.Ping() != nil && r.reg.Info().Stats[r.addr].DialErrors >= 2
			})
			r.expectServerUnblamed()
			if dials := r.reg.Info().Stats[r.addr].Dials; dials > 50 {
				t.Errorf("%d dials for 500 requests", dials)
			}
			r.id(r.open(mysql.Config{}))
		})
	}
}

func (r *rig) expectServerUnblamed() {
	r.Helper()
	if s := r.reg.Info().Servers[0]; s.LastError != "" {
		r.Errorf("the whole server is backed off for %s", s.LastError)
	}
}

func TestUnreachableServerBacksOffAllItsKeys(t *testing.T) {
	r := newRig(t)
	r.proxy().Refuse()
	db := r.open(mysql.Config{})
	server.Eventually(t, "the server to be blamed", func() bool { // That takes two failures.
		return db.Ping() != nil && r.reg.Info().Servers[0].LastError != ""
	})
}

func TestPanickingCallbackLosesNoSlot(t *testing.T) {
	r := newRig(t)
	var panics atomic.Bool
	db := r.open(mysql.Config{Pool: one, Credentials: func(context.Context) (string, string, error) {
		if panics.Swap(false) {
			panic("in the callback")
		}
		return "", password, nil
	}})
	panics.Store(true)
	if db.Ping() == nil {
		t.Error("the panic was not reported")
	}
	server.Eventually(t, "the next dial", func() bool { return db.Ping() == nil })

	panics.Store(true) // This time in the dial of a kill.
	r.is(hang(background, func(ctx context.Context) error { return errOf(db.ExecContext(ctx, "DO SLEEP(3)")) }), context.DeadlineExceeded)
	server.Eventually(t, "the slot", func() bool { return db.Ping() == nil })
}

func TestUnreturnedConnectionIsReported(t *testing.T) {
	r := newRig(t)
	r.ok(r.reg.SetMaxConnsPerServer(1))
	r.connect(r.source(mysql.Config{Pool: pool.Options{LeakAfter: time.Millisecond}}))
	r.awaitLog(t.Name())
	r.is(r.open(mysql.Config{Pool: pool.Options{WaitTimeout: time.Millisecond}}).Ping(), pool.ErrTimeout)
}
