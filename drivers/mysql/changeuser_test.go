package mysql_test

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"io"
	"maps"
	"net"
	"os/user"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	gomysql "github.com/go-sql-driver/mysql"

	"github.com/pconn/pconn/drivers/mysql"
	"github.com/pconn/pconn/internal/testing/cert"
	"github.com/pconn/pconn/internal/testing/must"
	"github.com/pconn/pconn/internal/testing/server"
	"github.com/pconn/pconn/pool"
)

func newRigOnMySQL(t *testing.T) *rig {
	r := newRig(t)
	if r.srv.MariaDB {
		t.Skip("MariaDB dials instead")
	}
	return r
}

// leftovers returns all that a session can tell about itself.
func (r *rig) leftovers(conn *sql.Conn, lock string) map[string]string {
	r.Helper()
	found := make(map[string]string)
	for _, query := range []string{
		"SELECT COUNT(*) FROM information_schema.OPTIMIZER_TRACE",
		"SELECT CONCAT_WS(' ', CURRENT_USER(), USER(), CURRENT_ROLE(), DATABASE())",
		"SELECT CONCAT_WS(' ', UNIX_TIMESTAMP() > 1e9, CONNECTION_ID() > 2)",
		"SELECT CONCAT_WS(' ', @left, LAST_INSERT_ID(), IS_FREE_LOCK('" + lock + "'), RAND() < 1e-8)",
		"SELECT COUNT(*) FROM information_schema.PROFILING",
		"SELECT COUNT(*) FROM " + lock + ".mine",
		"SELECT COUNT(*) FROM " + r.user + ".scratch",
		"EXECUTE left_behind",
	} {
		var value string
		err := conn.QueryRowContext(background, query).Scan(&value)
		found[query] = fmt.Sprint(value, err)
	}
	rows := must.Get(conn.QueryContext(background, "SHOW SESSION VARIABLES"))(r)
	defer rows.Close()
	for rows.Next() {
		var name string
		var value sql.NullString
		r.ok(rows.Scan(&name, &value))
		found[name] = value.String
	}
	r.ok(rows.Err())
	for name := range strings.FieldsSeq("timestamp pseudo_thread_id rand_seed1 rand_seed2 statement_id") {
		delete(found, name)
	}
	return found
}

func TestNothingIsLeftAfterAChangeOfAccount(t *testing.T) {
	ca := cert.NewCA(t)
	srv := server.Start(t, server.MySQLConfig{TLS: ca.Server(t)})
	r := newRigOn(t, srv)
	r.admin("CREATE ROLE reader")
	t.Run("a client certificate", func(t *testing.T) {
		r := newRigOn(t, srv)
		r.limit(1)
		with := func(c *cert.Cert) tenant {
			own := r.newTenant(r.source(mysql.Config{DSN: r.dsn("reuse=accounts&ssl-ca=" + ca.File + "&ssl-cert=" + c.CertFile + "&ssl-key=" + c.KeyFile)}), mysql.ReuseAccounts)
			r.admin("ALTER USER " + own.user + " REQUIRE X509")
			return own
		}
		shared := ca.Client(t, "shared")
		a := with(shared)
		r.wantMove(a, with(shared), !srv.MariaDB)
		r.wantMove(a, with(ca.Client(t, "other")), false)
	})
	for _, reuse := range []mysql.Reuse{mysql.ReuseDatabases, mysql.ReuseAccounts} {
		t.Run(fmt.Sprint("a TLS config with reuse ", reuse), func(t *testing.T) {
			r := newRigOn(t, srv)
			r.limit(1)
			cfg := mysql.Config{Reuse: reuse, TLS: ca.ClientConfig()}
			parent := r.source(cfg)
			a, b := r.newTenant(parent, reuse), r.newTenant(parent, reuse)
			r.wantMove(a, b, r.moves(reuse))
			if !r.encrypted(b.db) {
				t.Error("the connection is not encrypted")
			}
			r.wantMove(b, r.newTenant(r.source(cfg), reuse), false)
		})
	}
	for _, encrypted := range []bool{false, true} {
		for _, cache := range []string{"cold", "warm"} {
			for _, seen := range []bool{false, true} {
				t.Run(fmt.Sprintf("TLS %t, %s cache, changes seen %t", encrypted, cache, seen), func(t *testing.T) {
					options := "charset=latin1&time_zone='%2B02:00'"
					plainOptions := options
					if encrypted {
						options += "&ssl-mode=VERIFY_IDENTITY&ssl-ca=" + ca.File
						plainOptions += "&tls=skip-verify"
					}
					testNothingIsLeft(newRigOn(t, srv), options, plainOptions, cache == "cold", seen)
				})
			}
		}
	}
}

func testNothingIsLeft(r *rig, options, plainOptions string, cold, seen bool) {
	r.limit(1)
	// The two agree only in what belongs to the socket.
	_, ofSocket, _ := strings.Cut(options, "'&")
	a := r.newTenant(r.source(mysql.Config{DSN: r.dsn("reuse=accounts&sql_mode='NO_BACKSLASH_ESCAPES'&" + ofSocket)}), mysql.ReuseAccounts)
	b := r.newTenant(r.source(mysql.Config{DSN: r.dsn("reuse=accounts&" + options)}), mysql.ReuseAccounts)
	for _, statement := range []string{
		"GRANT SELECT ON " + a.database + ".* TO reader",
		"GRANT reader TO " + a.user,
		"SET DEFAULT ROLE reader " + map[bool]string{false: "TO ", true: "FOR "}[r.srv.MariaDB] + a.user,
		"GRANT ALL ON " + r.user + ".* TO " + a.user + ", " + b.user,
		"CREATE FUNCTION " + a.database + `.litter() RETURNS INT DETERMINISTIC BEGIN
			CREATE TEMPORARY TABLE ` + r.user + `.scratch (id INT);
			SET @left = 'secret', time_zone = '+09:00', optimizer_trace = 'enabled=on', profiling = 1, max_sort_length = 99;
			SET rand_seed1 = 1, rand_seed2 = 1;
			RETURN GET_LOCK(DATABASE(), 0);
		END`,
	} {
		r.admin(statement)
	}
	plain := must.Get(sql.Open("mysql", r.srv.DSN(b.user, password, b.database)+"?"+plainOptions))(r)
	defer plain.Close()
	control := must.Get(plain.Conn(background))(r)
	defer control.Close()
	want := r.leftovers(control, a.database)

	conn := r.connect(a.Source)
	before := r.id(conn)
	r.want(conn, "SELECT litter()", "1")
	r.want(conn, "SELECT 'secret' FROM mine", "secret")
	if seen {
		for _, statement := range []string{"PREPARE left_behind FROM 'SELECT name FROM mine'", "DO LAST_INSERT_ID(7)", "SET NAMES gbk", "START TRANSACTION READ ONLY"} {
			r.exec(conn, statement)
		}
	}
	conn.Close()
	if cold {
		r.admin("FLUSH PRIVILEGES")
	}

	conn = r.connect(b.Source)
	if r.srv.MariaDB { // A closed connection's locks go a moment later.
		server.Eventually(r, "the lock to go", func() bool { return r.get(r.srv.Admin, "SELECT IS_FREE_LOCK(?)", a.database) == "1" })
	}
	got := r.leftovers(conn.SQL(), a.database)
	maps.DeleteFunc(got, func(name, value string) bool { return want[name] == value })
	for name, value := range got {
		r.Errorf("%s: %s, and on a new socket %s", name, value, want[name])
	}
	if moved := r.id(conn) == before; moved == r.srv.MariaDB {
		r.Errorf("moved: %t", moved)
	}
	if r.encrypted(conn) != r.encrypted(control) {
		r.Errorf("encrypted: %t", r.encrypted(conn))
	}
	conn.Close()
	if log := r.settledLog(); r.srv.MariaDB && strings.Count(log, "is not MySQL") != 1 {
		r.Errorf("the log:\n%s", log)
	}
}

// Each kind of account follows each other, and must then have the rights of a new login.
func TestNoRightCrossesBetweenAccounts(t *testing.T) {
	r := newRigOn(t, server.Start(t, server.MySQLConfig{Flags: []string{"--loose-partial-revokes=ON", "--loose-check-proxy-users=ON", "--loose-sha256-password-proxy-users=ON"}}))
	if r.srv.MariaDB {
		t.Skip("MariaDB dials instead")
	}
	r.limit(1)
	r.admin("CREATE ROLE reader, watcher")
	r.admin("GRANT SELECT ON " + r.user + ".* TO reader")
	r.admin("GRANT PROCESS, SESSION_VARIABLES_ADMIN, SELECT ON *.* TO watcher")
	r.admin("REVOKE SELECT ON " + r.user + ".* FROM watcher")
	parent := r.source(mysql.Config{Reuse: mysql.ReuseAccounts})
	rights := func(q querier) (found []string) {
		for _, query := range []string{
			"SELECT CONCAT_WS(' ', CURRENT_USER(), USER(), CURRENT_ROLE(), @@proxy_user, @@external_user)",
			"SELECT COUNT(*) FROM " + r.user + ".t", "SELECT COUNT(*) FROM mysql.user",
			"SELECT COUNT(*) > 0 FROM information_schema.PROCESSLIST WHERE USER = 'root'",
			"SELECT COUNT(*) FROM information_schema.SCHEMATA", "SELECT COUNT(*) FROM information_schema.ENABLED_ROLES",
			"SELECT /*+ SET_VAR(sql_require_primary_key = 1) */ @@sql_require_primary_key",
		} {
			var value string
			err := q.QueryRowContext(background, query).Scan(&value)
			found = append(found, fmt.Sprint(value, err))
		}
		return found
	}

	var tenants []tenant
	for _, setUp := range []string{
		"DO '%s'",
		"GRANT ALL ON *.* TO %s",
		"GRANT SELECT ON *.* TO %s; REVOKE SELECT ON mysql.* FROM %[1]s",
		"GRANT reader TO %s; SET DEFAULT ROLE reader TO %[1]s",
		"GRANT watcher TO %s; SET DEFAULT ROLE watcher TO %[1]s",
		"GRANT reader, watcher TO %s",
		"ALTER USER %s IDENTIFIED WITH sha256_password BY '" + password + "'; GRANT PROXY ON " + r.user + " TO %[1]s; GRANT ALL ON %[1]s.* TO " + r.user,
	} {
		next := r.newTenant(parent, mysql.ReuseAccounts)
		for statement := range strings.SplitSeq(fmt.Sprintf(setUp, next.user), ";") {
			r.admin(statement)
		}
		tenants = append(tenants, next)
	}
	id := r.id(tenants[0].db)
	for _, to := range tenants {
		plain := must.Get(sql.Open("mysql", r.srv.DSN(to.user, password, to.database)))(r)
		want := rights(plain)
		plain.Close()
		for _, from := range tenants {
			conn := r.connect(from.Source)
			if r.get(conn, "SELECT CURRENT_ROLE()") == "NONE" && r.get(conn, "SELECT COUNT(*) FROM information_schema.APPLICABLE_ROLES") != "0" {
				r.exec(conn, "SET ROLE ALL")
			}
			conn.Close()
			if got := rights(to.db); !slices.Equal(got, want) {
				t.Errorf("%s after %s:\n%q\nand on a new socket:\n%q", to.user, from.user, got, want)
			}
		}
	}
	if r.id(tenants[0].db) != id {
		t.Error("the connection was dialed again")
	}
}

func TestAResourceGroupStaysWithItsTenant(t *testing.T) {
	for _, way := range []string{"SELECT f()", "CALL p()", "SET RESOURCE GROUP slow", "SELECT f(), @changed := 1"} {
		t.Run(way, func(t *testing.T) {
			r := newRigOnMySQL(t)
			r.limit(1)
			parent := r.source(mysql.Config{Reuse: mysql.ReuseAccounts})
			a, b := r.newTenant(parent, mysql.ReuseAccounts), r.newTenant(parent, mysql.ReuseAccounts)
			r.admin("CREATE RESOURCE GROUP slow TYPE = USER")
			defer r.admin("DROP RESOURCE GROUP slow FORCE")
			r.admin("CREATE FUNCTION " + a.database + ".f() RETURNS INT DETERMINISTIC BEGIN SET RESOURCE GROUP slow; RETURN 1; END")
			r.admin("CREATE PROCEDURE " + a.database + ".p() SET RESOURCE GROUP slow")
			if strings.HasPrefix(way, "SET") {
				r.admin("GRANT RESOURCE_GROUP_USER ON *.* TO " + a.user)
			}
			group := func(id string) string {
				return r.get(r.srv.Admin, "SELECT RESOURCE_GROUP FROM performance_schema.threads WHERE PROCESSLIST_ID = ?", id)
			}

			r.wantMove(b, a, true)
			conn := r.connect(a.Source)
			r.exec(conn, way)
			if got := group(r.id(conn)); got != "slow" {
				t.Fatalf("the group is %s", got)
			}
			conn.Close()
			if seen := !strings.Contains(way, "f()"); seen && group(r.visit(a)) != "USR_default" {
				t.Error("the next borrower is in the group")
			}
			if group(r.visit(b)) != "USR_default" {
				t.Error("the next tenant is in the group")
			}
			r.wantMove(b, a, true)
		})
	}
}

func TestReuseAccountsDialsAndSaysWhyOnce(t *testing.T) {
	gomysql.RegisterDialContext("move-test", func(ctx context.Context, address string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, "tcp", address)
	})
	defer gomysql.DeregisterDialContext("move-test")
	for reason, arrange := range map[string]func(*rig, *mysql.Config){
		"compress":            func(r *rig, c *mysql.Config) { c.DSN = r.dsn("compress=true") },
		"Config.Driver":       func(_ *rig, c *mysql.Config) { c.Driver = []gomysql.Option{gomysql.EnableCompression(true)} },
		"KeepSessions":        func(_ *rig, c *mysql.Config) { c.Sessions = mysql.KeepSessions },
		"RegisterDialContext": func(r *rig, c *mysql.Config) { c.DSN = strings.Replace(r.dsn(""), "@tcp(", "@move-test(", 1) },
		"init_connect":        func(r *rig, _ *mysql.Config) { r.initConnect("SET @greeted = 1") },
		"a proxy":             func(_ *rig, c *mysql.Config) { c.Dial, c.NoKill = dialWithAnotherID, true },
	} {
		t.Run(reason, func(t *testing.T) {
			r := newRigOnMySQL(t)
			cfg := mysql.Config{Reuse: mysql.ReuseAccounts}
			cfg.Pool.Server = r.addr
			r.limit(1)
			arrange(r, &cfg)
			parent := r.source(cfg)
			a, b := r.newTenant(parent, mysql.ReuseAccounts), r.newTenant(parent, mysql.ReuseAccounts)
			r.wantMove(a, b, false)
			if cfg.Sessions != mysql.KeepSessions && r.get(b.db, "SELECT @changed := CONNECTION_ID()") == r.visit(b) {
				t.Error("a changed session was not closed")
			}
			r.wantMove(a, b, false)
			failed := r.reg.Info().Stats[r.addr].MoveErrors
			if log := r.settledLog(); failed > 0 || strings.Count(log, "instead of moved") != 1 || !strings.Contains(log, reason) {
				t.Errorf("%d moves were tried, and the log says:\n%s", failed, log)
			}
		})
	}
}

func (r *rig) initConnect(statement string) {
	r.admin("SET GLOBAL init_connect = ?", statement)
	r.Cleanup(func() { r.admin("SET GLOBAL init_connect = ''") })
}

// dialWithAnotherID changes the id in the greeting, as a proxy that lends its threads does.
func dialWithAnotherID(ctx context.Context, network, address string) (net.Conn, error) {
	conn, err := new(net.Dialer).DialContext(ctx, network, address)
	return &regreeting{Conn: conn}, err
}

type regreeting struct {
	net.Conn
	read  int
	ended bool // the version has, and the id is next
	done  bool
}

func (s *regreeting) Read(p []byte) (int, error) {
	n, err := s.Conn.Read(p)
	for i := 0; i < n && !s.done; i++ {
		if s.done = s.ended; s.done {
			p[i]++
		}
		s.read++
		s.ended = s.read > 5 && p[i] == 0
	}
	return n, err
}

// A plugin that is registered with the driver may need to see that TLS is on.
func TestALoginWithAnUnknownPluginIsLeftToTheDriver(t *testing.T) {
	r := newRigOnMySQL(t)
	r.limit(1)
	var dials atomic.Int64
	parent := r.source(mysql.Config{Reuse: mysql.ReuseAccounts, Dial: func(ctx context.Context, network, address string) (net.Conn, error) {
		conn, err := new(net.Dialer).DialContext(ctx, network, address)
		if err != nil || dials.Add(1) > 1 {
			return conn, err
		}
		return &otherPlugin{Conn: conn}, nil
	}})
	r.wantMove(r.newTenant(parent, mysql.ReuseAccounts), r.newTenant(parent, mysql.ReuseAccounts), false)
	r.awaitLog("login plugin")
}

// otherPlugin answers the client's first packet with a switch to a plugin that nobody has.
type otherPlugin struct {
	net.Conn
	answer io.Reader
}

func (s *otherPlugin) Write(p []byte) (int, error) {
	s.answer = strings.NewReader("\x07\x00\x00\x02\xfeother\x00")
	return len(p), nil
}

func (s *otherPlugin) Read(p []byte) (int, error) {
	if s.answer != nil {
		return s.answer.Read(p)
	}
	return s.Conn.Read(p)
}

func TestAnInitConnectSetLaterIsNotSkipped(t *testing.T) {
	r := newRigOnMySQL(t)
	r.limit(1)
	parent := r.source(mysql.Config{Reuse: mysql.ReuseAccounts})
	a, b := r.newTenant(parent, mysql.ReuseAccounts), r.newTenant(parent, mysql.ReuseAccounts)
	r.wantMove(b, a, true)
	r.initConnect("SET @greeted = CURRENT_USER()")
	r.want(b.db, "SELECT @greeted", b.user+"@%")
	r.want(a.db, "SELECT @greeted", a.user+"@%")
	r.awaitLog("init_connect")
}

func TestAChangedSessionIsRenewedOnItsSocket(t *testing.T) {
	t.Run("with pings", func(t *testing.T) { testRenewal(t, "") })
	t.Run("without", func(t *testing.T) { testRenewal(t, "&pool_ping_after=never") })
}

func testRenewal(t *testing.T, options string) {
	r := newRigOnMySQL(t)
	src := r.source(mysql.Config{
		DSN: r.dsn("reuse=accounts&interpolateParams=true&time_zone='%2B02:00'" + options),
		PrepareSession: func(ctx context.Context, conn *sql.Conn) error {
			return errOf(conn.ExecContext(ctx, "SET @hook = COALESCE(@hook, 0) + 1"))
		},
	})
	db := src.OpenDB()
	defer db.Close()
	statement := must.Get(db.Prepare("SELECT CONCAT_WS(' ', @hook, @left, @@time_zone, DATABASE(), COUNT(*), ?) FROM t"))(r)
	defer statement.Close()
	id := r.id(db)
	for _, change := range []string{
		"SET @left = 1, @hook = 5, time_zone = '+09:00'", "SET sql_mode = 'NO_BACKSLASH_ESCAPES'", "USE information_schema",
		"LOCK TABLES t WRITE", "DO GET_LOCK(DATABASE(), 0)", "SET @left = GET_LOCK(DATABASE(), 0)", "SET autocommit = 0", "a transaction",
	} {
		conn := r.connect(src)
		if change == "a transaction" {
			r.exec(must.Get(conn.BeginTx(background, nil))(r), "INSERT INTO t VALUES (1, '')")
		} else {
			r.exec(conn, change)
		}
		if change == "SET autocommit = 0" {
			r.exec(conn, "INSERT INTO t VALUES (1, '')")
		}
		conn.Close()
		r.want(r.srv.Admin, "SELECT IS_FREE_LOCK('"+r.user+"')", "1")
		r.want(r.srv.Admin, "SELECT COUNT(*) FROM performance_schema.metadata_locks WHERE OBJECT_NAME = 't' AND OWNER_THREAD_ID = PS_THREAD_ID("+id+")", "0")

		var got string
		r.ok(statement.QueryRow("x").Scan(&got))
		if want := "1 +02:00 " + r.user + " 0 x"; got != want || r.id(db) != id {
			t.Errorf("after %s: %q on connection %s, want %q on %s", change, got, r.id(db), want, id)
		}
		if quoted := `\' OR '`; r.get(db, "SELECT ?", quoted) != quoted {
			t.Errorf("after %s, a parameter is not escaped", change)
		}
	}
}

func TestASessionThatCannotBeRenewedIsNotLent(t *testing.T) {
	for _, pingAfter := range []time.Duration{0, pool.Never} {
		for _, failing := range []string{"Credentials", "PrepareSession"} {
			r := newRigOnMySQL(t)
			var armed atomic.Bool
			fail := func(callback string) {
				if callback == failing && armed.Swap(false) {
					panic("out of order")
				}
			}
			db := r.open(mysql.Config{
				Reuse: mysql.ReuseAccounts, Pool: pool.Options{PingAfter: pingAfter},
				Credentials: func(context.Context) (_, _ string, _ error) {
					fail("Credentials")
					return "", password, nil
				},
				PrepareSession: func(ctx context.Context, conn *sql.Conn) error {
					fail("PrepareSession")
					return running("SET @hook = 1")(ctx, conn)
				},
			})
			r.exec(db, "SET time_zone = '+09:00'")
			armed.Store(true)
			r.want(db, "SELECT CONCAT_WS(' ', @@time_zone, @hook)", "SYSTEM 1")
			if armed.Load() {
				t.Errorf("%s was not called", failing)
			}
		}
	}
}

func TestFreshSessionsNeedNoNewSocket(t *testing.T) {
	r := newRigOnMySQL(t)
	r.admin("CREATE FUNCTION " + r.user + ".f() RETURNS INT DETERMINISTIC BEGIN SET @unseen = 1; RETURN CONNECTION_ID(); END")
	db := r.open(mysql.Config{Reuse: mysql.ReuseAccounts, Sessions: mysql.FreshSessions})
	r.want(db, "SELECT CONCAT_WS(' ', CONNECTION_ID(), @unseen)", r.get(db, "SELECT f()"))
}

func TestAFailedRenewalStillFreesTheLocks(t *testing.T) {
	for name, fail := range map[string]func() (string, error){
		"refused": func() (string, error) { return "wrong", nil },
		"error":   func() (string, error) { return "", errors.New("no token") },
		"panic":   func() (string, error) { panic("no token") },
	} {
		t.Run(name, func(t *testing.T) {
			r := newRigOnMySQL(t)
			var failing atomic.Bool
			src := r.source(mysql.Config{Reuse: mysql.ReuseAccounts, Credentials: func(context.Context) (_, secret string, err error) {
				if secret = password; failing.Swap(false) {
					secret, err = fail()
				}
				return "", secret, err
			}})
			last, unlocks := "", r.counter("Com_unlock_tables")
			for range 20 {
				conn := r.connect(src)
				id := r.get(conn, "SELECT IF(GET_LOCK(DATABASE(), 0), CONNECTION_ID(), NULL)")
				failing.Store(true)
				conn.Close()
				r.want(r.srv.Admin, "SELECT IS_FREE_LOCK('"+r.user+"')", "1")
				if id == last {
					t.Fatal("the connection was lent again")
				}
				last = id
			}
			if unlocks() != 20 { // A close alone frees the locks too, but only most often in time.
				t.Errorf("%d of 20 sessions were unlocked", unlocks())
			}
		})
	}
}

func TestACancelledStatementIsKilledAfterAMove(t *testing.T) {
	eachReuse(t, func(r *rig, reuse mysql.Reuse) {
		r.limit(1)
		parent := r.source(mysql.Config{Reuse: reuse})
		a := r.newTenant(parent, reuse)
		defer r.lockRow()()
		r.visit(a)
		ctx, cancel := context.WithCancel(background)
		db := r.derive(parent, mysql.Tenant{User: r.user}).db
		wait := r.start(func() error { return errOf(db.ExecContext(ctx, "UPDATE t SET v = 'late'")) })
		r.awaitThreads("INFO LIKE 'UPDATE t SET v = _late_'", 1)
		cancel()
		r.is(wait(), context.Canceled)
		r.awaitThreads("INFO LIKE 'UPDATE t SET v = _late_'", 0)
		r.visit(a)
	})
}

func TestSafeModeChangesUserAsItself(t *testing.T) {
	r := newRigOnMySQL(t)
	me := must.Get(user.Current())(t).Username
	if me != "root" { // which the server has already
		r.admin("CREATE USER IF NOT EXISTS ?@localhost IDENTIFIED WITH auth_socket", me)
	}
	src := r.source(mysql.Config{DSN: "unix(" + r.srv.Socket + ")/?reuse=accounts", SafeMode: true})
	db := r.derive(src, mysql.Tenant{Database: "information_schema"}).db
	r.want(db, "SELECT CONCAT_WS(' ', CONNECTION_ID(), @left)", r.get(db, "SELECT @left := CONNECTION_ID()"))
	if _, err := src.Tenant(mysql.Tenant{User: r.user, Password: password}); err == nil {
		t.Error("a tenant got out of safe mode")
	}
}

// Each variable that the server has is changed in turn, by an account that may change any.
func TestNoVariableOutlastsAChangeOfAccount(t *testing.T) {
	r := newRigOnMySQL(t)
	r.limit(1)
	parent := r.source(mysql.Config{Reuse: mysql.ReuseAccounts})
	a, b := r.newTenant(parent, mysql.ReuseAccounts), r.newTenant(parent, mysql.ReuseAccounts)
	r.admin("GRANT ALL ON *.* TO " + a.user)
	plain := must.Get(sql.Open("mysql", r.srv.DSN(b.user, password, b.database)))(r)
	defer plain.Close()
	control := must.Get(plain.Conn(background))(r)
	defer control.Close()
	want := r.leftovers(control, a.database)

	moves := 0
	for _, name := range append(slices.Sorted(maps.Keys(want)), "timestamp", "pseudo_thread_id") {
		if strings.Contains(name, " ") { // a query
			continue
		}
		conn := r.connect(a.Source)
		before := r.id(conn)
		changed := slices.ContainsFunc([]string{"ON", "OFF", "1", "2", "65536", "''", "'latin1'", "'latin1_bin'", "'de_DE'", "'+09:00'", "'MyISAM'"}, func(value string) bool {
			return errOf(conn.ExecContext(background, "SET SESSION "+name+" = "+value)) == nil && variable(conn, name) != want[name]
		})
		conn.Close()
		if !changed {
			continue
		}
		conn = r.connect(b.Source)
		for what, value := range r.leftovers(conn.SQL(), a.database) {
			if value != want[what] {
				t.Errorf("after a change of %s, %s is %s, and on a new socket %s", name, what, value, want[what])
			}
		}
		if r.id(conn) == before {
			moves++
		}
		conn.Close()
	}
	if moves < 100 {
		t.Errorf("only %d variables were put to the test", moves)
	}
}

func variable(q querier, name string) (value string) {
	_ = q.QueryRowContext(background, "SHOW SESSION VARIABLES WHERE Variable_name = '"+name+"'").Scan(&name, &value) // Some settings hide the row.
	return value
}

func TestNoCountOfRowsOutlastsAChangeOfAccount(t *testing.T) {
	r := newRigOnMySQL(t)
	r.limit(2)
	parent := r.source(mysql.Config{Reuse: mysql.ReuseAccounts})
	a, b := r.newTenant(parent, mysql.ReuseAccounts), r.newTenant(parent, mysql.ReuseAccounts)
	first, second := r.connect(a.Source), r.connect(a.Source)
	for _, conn := range []*mysql.Conn{first, second} {
		r.exec(conn, "SELECT 1 FROM information_schema.COLLATIONS LIMIT 77")
		conn.Close()
	}
	for range 2 { // After the second move, pconn has no query of its own to ask.
		r.want(r.connect(b.Source), "SELECT FOUND_ROWS() = 77", "0")
	}
	if moves := r.reg.Info().Stats[r.addr].Moves; moves != 2 {
		t.Errorf("%d moves, want 2", moves)
	}
}

func TestNothingThatASessionHoldsOutlastsAChangeOfAccount(t *testing.T) {
	for _, statement := range []string{
		"HANDLER mine OPEN", "LOCK INSTANCE FOR BACKUP", "FLUSH TABLES mine WITH READ LOCK", "XA START 'left'",
		"SET TRANSACTION READ ONLY", "START TRANSACTION WITH CONSISTENT SNAPSHOT",
	} {
		t.Run(statement, func(t *testing.T) {
			r := newRigOnMySQL(t)
			r.limit(1)
			parent := r.source(mysql.Config{Reuse: mysql.ReuseAccounts})
			a, b := r.newTenant(parent, mysql.ReuseAccounts), r.newTenant(parent, mysql.ReuseAccounts)
			r.admin("GRANT ALL ON *.* TO " + a.user)
			conn := r.connect(a.Source)
			before := r.id(conn)
			r.exec(conn, statement)
			conn.Close()

			conn = r.connect(b.Source)
			r.exec(conn, "INSERT INTO mine VALUES ('b')")
			r.want(r.srv.Admin, "SELECT COUNT(*) FROM "+b.database+".mine", "2")
			r.is(errOf(conn.ExecContext(background, "HANDLER mine READ FIRST")), serverError(1109))
			id := r.id(conn)
			r.want(r.srv.Admin, "SELECT COUNT(*) FROM performance_schema.metadata_locks WHERE OWNER_THREAD_ID = PS_THREAD_ID("+id+") AND LOCK_DURATION = 'EXPLICIT'", "0")
			if id != before && !strings.HasPrefix(statement, "XA") { // which refuses the rollback
				t.Error("the connection did not move")
			}
		})
	}
}

// What the callbacks leave serves every later borrower, so it must not come from one caller.
func TestARenewalShowsTheCallbacksNoCallersValues(t *testing.T) {
	type callerKey struct{}
	r := newRigOnMySQL(t)
	db := r.open(mysql.Config{
		Reuse: mysql.ReuseAccounts, Pool: pool.Options{PingAfter: pool.Never},
		PrepareSession: func(ctx context.Context, conn *sql.Conn) error {
			return errOf(conn.ExecContext(ctx, "SET @caller = ?", ctx.Value(callerKey{})))
		},
	})
	id := r.get(db, "SELECT CONNECTION_ID()")
	r.exec(db, "SET @changed = 1")
	r.ok(db.PingContext(context.WithValue(background, callerKey{}, "alice")))
	r.want(db, "SELECT CONCAT_WS(' ', CONNECTION_ID(), @caller)", id)
}
