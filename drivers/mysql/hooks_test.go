package mysql_test

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"fmt"
	"net"
	"slices"
	"sync/atomic"
	"testing"

	gomysql "github.com/go-sql-driver/mysql"

	"github.com/pconn/pconn/drivers/mysql"
	"github.com/pconn/pconn/internal/testing/must"
	"github.com/pconn/pconn/internal/testing/server"
	"github.com/pconn/pconn/keyhash"
	"github.com/pconn/pconn/pool"
)

func running(statement string) func(context.Context, *sql.Conn) error {
	return func(ctx context.Context, conn *sql.Conn) error { return errOf(conn.ExecContext(ctx, statement)) }
}

func TestPreparedSessionIsTheCleanState(t *testing.T) {
	r := newRig(t)
	role, secret := r.user+"_role", r.newAccount()
	r.admin("CREATE TABLE " + secret + ".t (id INT)")
	r.admin("CREATE ROLE " + role)
	r.admin("GRANT SELECT ON " + secret + ".* TO " + role)
	r.admin("GRANT " + role + " TO " + r.user)
	query := "SELECT COUNT(*) FROM " + secret + ".t"

	db := r.open(mysql.Config{PrepareSession: running("SET ROLE " + role), Pool: one})
	id := r.id(db)
	r.want(db, query, "0")
	r.want(db, "SELECT CONNECTION_ID()", id)
	r.exec(db, "SET @x = 1")
	r.want(db, query, "0")

	for _, other := range []mysql.Config{{Pool: one}, {PrepareSession: running("DO 1"), Pool: one}} {
		r.is(errOf(r.open(other).Exec(query)), serverError(1142))
	}
}

func TestHookThatTurnsAutocommitOffLeavesNoTransactionBehind(t *testing.T) {
	r := newRig(t)
	r.id(r.open(mysql.Config{})) // What this dial learns of the server must not serve the next.
	db := r.open(mysql.Config{PrepareSession: running("SET autocommit = 0"), Pool: one})
	r.exec(db, "INSERT INTO t VALUES (1, 'pending')")
	r.want(db, "SELECT COUNT(*) FROM t", "0")
}

func TestFailedHookFailsTheDialAndLeavesNoConnection(t *testing.T) {
	for name, hook := range map[string]func(context.Context, *sql.Conn) error{
		"error": running("no SQL"),
		"panic": func(context.Context, *sql.Conn) error { panic("in the hook") },
		"open transaction": func(_ context.Context, conn *sql.Conn) error {
			return errOf(conn.BeginTx(t.Context(), nil))
		},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			if r.open(mysql.Config{PrepareSession: hook}).Ping() == nil {
				t.Error("the dial succeeded")
			}
			r.awaitThreads("TRUE", 0)
			r.expectServerUnblamed()
		})
	}
}

func TestCheckLoginSeesWhatAWarmPoolHides(t *testing.T) {
	r := newRig(t)
	r.ok(r.reg.SetMaxConnsPerServer(2))
	src := r.source(mysql.Config{})
	id := func() string {
		conn := r.connect(src)
		defer conn.Close()
		return r.id(conn)
	}
	before := id()
	r.ok(src.CheckLogin(background))
	r.awaitThreads("TRUE", 1)
	r.admin("ALTER USER " + r.user + " IDENTIFIED BY 'another'")
	r.is(src.CheckLogin(background), serverError(1045))
	if id() != before {
		t.Error("the check cost the pool its connection")
	}
}

func TestConnectorCarriesTheSourcesSettings(t *testing.T) {
	r := newRig(t)
	db := sql.OpenDB(r.source(mysql.Config{PrepareSession: running("SET @x = 7")}).Connector())
	defer db.Close()
	r.want(db, "SELECT @x", "7")
	if total := r.total(); total.InUse != 0 || total.InPool != 1 {
		t.Errorf("the pool has %+v, want one idle connection", total)
	}
}

func TestRawCannotEndALease(t *testing.T) {
	r := newRig(t)
	db := r.open(mysql.Config{})
	conn := must.Get(db.Conn(background))(t)
	defer conn.Close()
	tx := must.Get(conn.BeginTx(background, nil))(t)
	r.exec(tx, "INSERT INTO t VALUES (1, 'a')")
	r.ok(conn.Raw(func(c any) error {
		if !c.(driver.Validator).IsValid() {
			t.Error("the connection is not valid")
		}
		return c.(driver.SessionResetter).ResetSession(background)
	}))
	r.exec(tx, "INSERT INTO t VALUES (2, 'b')")
	r.want(tx, "SELECT COUNT(*) FROM t", "2")
	r.ok(tx.Rollback())
	r.want(db, "SELECT COUNT(*) FROM t", "0")
}

func TestDriversRecipeForAllRowsAffected(t *testing.T) {
	r := newRig(t)
	conn := must.Get(r.open(mysql.Config{DSN: r.dsn("multiStatements=true")}).Conn(background))(t)
	defer conn.Close()
	r.ok(conn.Raw(func(c any) error {
		result := must.Get(c.(driver.Execer).Exec("INSERT INTO t VALUES (1, ''), (2, ''); DELETE FROM t WHERE id = 1", nil))(t) //nolint:staticcheck // The recipe has it.
		if got := result.(gomysql.Result).AllRowsAffected(); !slices.Equal(got, []int64{2, 1}) {
			t.Errorf("rows affected: %v", got)
		}
		return must.Get(c.(driver.Queryer).Query("SELECT 1", nil))(t).Close() //nolint:staticcheck // Likewise.
	}))
}

func TestConnectionThatCannotWriteIsNeverPooledAgain(t *testing.T) {
	old := server.Start(t, server.MySQLConfig{})
	for number, demotion := range map[uint16]string{1290: "read_only", 1792: "transaction_read_only"} {
		if old.MariaDB && number == 1792 {
			demotion = "tx_read_only"
		}
		t.Run(fmt.Sprint(number), func(t *testing.T) {
			r := newRig(t)
			r.ok(old.CreateAccount(background, r.user, password, r.user))
			r.exec(old.Admin, "CREATE TABLE "+r.user+".t (id INT, v TEXT)")
			r.exec(old.Admin, "SET GLOBAL "+demotion+" = 1")
			defer r.exec(old.Admin, "SET GLOBAL "+demotion+" = 0")
			proxy := r.proxy()
			proxy.SetTarget(old.Addr)
			db := r.open(mysql.Config{})
			for range 3 { // The route moves late, well after the pool's one reset.
				r.is(errOf(db.Exec("INSERT INTO t VALUES (?, '')", 1)), serverError(number))
			}
			proxy.SetTarget(r.srv.Addr)
			r.exec(db, "INSERT INTO t VALUES (1, '')")
		})
	}
}

func TestNodeThatIsNotReadyLosesEachConnectionThatSaysSo(t *testing.T) {
	r := newRig(t)
	// A SIGNAL that the scanner saw would cost the connection anyway.
	r.admin("CREATE FUNCTION " + r.user + ".unready() RETURNS INT DETERMINISTIC BEGIN SIGNAL SQLSTATE '08S01' SET MYSQL_ERRNO = 1047; RETURN 0; END")
	db := r.open(mysql.Config{Pool: one})
	for range 3 { // Only the first resets the pool.
		id := r.id(db)
		r.is(db.QueryRow("SELECT unready()").Scan(new(int)), serverError(1047))
		if r.id(db) == id {
			t.Error("the connection was pooled again")
		}
	}
}

func TestWriteInATransactionThatWasMeantToBeReadOnlyCostsNothing(t *testing.T) {
	r := newRig(t)
	db := r.open(mysql.Config{})
	id := r.id(db)
	tx := must.Get(db.BeginTx(background, &sql.TxOptions{ReadOnly: true}))(t)
	r.is(errOf(tx.Exec("INSERT INTO t VALUES (1, '')")), serverError(1792))
	r.ok(tx.Rollback())
	r.want(db, "SELECT CONNECTION_ID()", id)
}

func TestHourlyLimitLeavesTheAccountItsConnections(t *testing.T) {
	r := newRig(t)
	r.admin("ALTER USER " + r.user + " WITH MAX_CONNECTIONS_PER_HOUR 3")
	src := r.source(mysql.Config{})
	r.warm(src, 3)
	r.is(r.open(mysql.Config{DSN: r.dsn("persist=late")}).Ping(), serverError(1226))
	r.warm(src, 3)
}

func TestIdleConnectionsLeaveOtherClientsSomePreparedStatements(t *testing.T) {
	r := newRig(t)
	limit := r.get(r.srv.Admin, "SELECT @@max_prepared_stmt_count")
	r.admin("SET GLOBAL max_prepared_stmt_count = 400")
	defer r.admin("SET GLOBAL max_prepared_stmt_count = " + limit)
	db := r.open(mysql.Config{Pool: one})
	var stmts []*sql.Stmt
	for i := range 500 {
		stmts = append(stmts, must.Get(db.Prepare(fmt.Sprint("SELECT ", i)))(t))
	}
	for _, stmt := range stmts {
		must.Get(stmt.Exec())(t)
	}
	var prepares, closes int
	r.ok(db.QueryRow("SHOW SESSION STATUS LIKE 'Com_stmt_prepare'").Scan(new(string), &prepares))
	r.ok(db.QueryRow("SHOW SESSION STATUS LIKE 'Com_stmt_close'").Scan(new(string), &closes))
	if prepares-closes != 300 {
		t.Errorf("%d statements are kept, want three quarters of 400", prepares-closes)
	}
}

func TestPoolOptionsOfTheDSNReachThePool(t *testing.T) {
	r := newRig(t)
	db := r.open(mysql.Config{DSN: r.dsn("pool_ping_after=1h&pool_max_open=1&pool_wait_timeout=2s")})
	r.id(db)
	pings := r.counter("Com_admin_commands")
	tx := must.Get(db.Begin())(t)
	defer tx.Rollback()
	if err := db.Ping(); !errors.Is(err, pool.ErrTimeout) || pings() != 0 {
		t.Errorf("got %v after %d pings, want a timeout and none", err, pings())
	}
}

func TestPingSucceedsRightAfterTheDatabaseIsCreated(t *testing.T) {
	r := newRig(t)
	r.admin("GRANT ALL ON *.* TO " + r.user)
	for i := range 20 {
		name := fmt.Sprint(r.user, "_", i)
		db := r.open(mysql.Config{Database: name})
		r.is(db.Ping(), serverError(1049))
		r.admin("CREATE DATABASE " + name)
		r.ok(db.Ping())
	}
}

func TestAFieldOverridesTheDSNEvenWithTheDefault(t *testing.T) {
	r := newClusterRig(t)
	r.wantHost(r.open(mysql.Config{DSN: r.dsn("target=replica"), Target: mysql.TargetPrimary}), 0)

	key := func(options string, reuse mysql.Reuse) keyhash.Digest {
		return r.source(mysql.Config{DSN: r.dsn(options), Reuse: reuse}).Key().Digest()
	}
	if off := key("", 0); key("reuse=accounts", mysql.ReuseNone) != off || key("reuse=none", 0) != off || key("reuse=accounts", 0) == off {
		t.Error("ReuseNone does not turn the DSN's reuse off, or a zero Reuse does")
	}
}

func TestOnlyTheCallersTraceReachesDialAndCredentials(t *testing.T) {
	type trace struct{}
	type private struct{}
	r := newClusterRig(t)
	r.reg.AddTrace(pool.Trace{DialStart: func(dial, caller context.Context) context.Context {
		return context.WithValue(dial, trace{}, caller.Value(trace{}))
	}})
	for _, r.addr = range []string{r.addr, r.srv.Addr} {
		var traced atomic.Int32
		look := func(ctx context.Context) {
			if ctx.Value(private{}) != nil {
				t.Error("a callback sees the caller's own values")
			}
			if ctx.Value(trace{}) != nil {
				traced.Add(1)
			}
		}
		db := r.open(mysql.Config{
			Credentials: func(ctx context.Context) (string, string, error) { look(ctx); return "", password, nil },
			Dial: func(ctx context.Context, network, address string) (net.Conn, error) {
				look(ctx)
				return new(net.Dialer).DialContext(ctx, network, address)
			},
		})
		r.ok(db.PingContext(context.WithValue(context.WithValue(background, trace{}, 1), private{}, 1)))
		if traced.Load() != 2 {
			t.Errorf("%s: %d calls had the trace, want one of each callback", r.addr, traced.Load())
		}
	}
}
