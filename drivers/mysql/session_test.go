package mysql_test

import (
	"bytes"
	"database/sql"
	"fmt"
	"net"
	"strings"
	"testing"

	"github.com/pconn/pconn/drivers/mysql"
	"github.com/pconn/pconn/internal/testing/must"
	"github.com/pconn/pconn/pool"
)

var one = pool.Options{MaxOpen: 1}

// sessionState returns a query's value, or its error, which shows a session just as well.
func sessionState(q querier, query string) string {
	var v sql.NullString
	if err := q.QueryRowContext(background, query).Scan(&v); err != nil {
		return "error"
	}
	return fmt.Sprint(v)
}

func TestNoBorrowerInheritsASession(t *testing.T) {
	r := newRig(t)
	role := r.user + "_role"
	r.admin("CREATE ROLE " + role)
	r.admin("GRANT " + role + " TO " + r.user)
	db := r.plain("")
	r.exec(db, "CREATE TABLE other (id INT)")
	r.exec(db, "INSERT INTO t VALUES (1, 'a')")
	r.exec(db, "CREATE PROCEDURE p() SET @x = 1")
	const rows = "SELECT COUNT(*) FROM t"
	src := r.source(mysql.Config{DSN: r.dsn("multiStatements=true"), Pool: one})

	for _, c := range []struct{ change, shownBy string }{
		{"SET @x = 1", "SELECT @x"},
		{"sEt@x=1", "SELECT @x"},
		{"/* c */ -- d\n # e\n SET @`x` = 1", "SELECT @x"},
		{"/*!40101 SET @x = 1 */", "SELECT @x"},
		{"DO 'a;b'; SET @x = 1", "SELECT @x"},
		{"SELECT @x := 1", "SELECT @x"},
		{"SELECT 1 INTO@x", "SELECT @x"},
		{"UPDATE t SET v = (@x:='a')", "SELECT @x"},
		{"SET @x = ?", "SELECT @x"},
		{"CALL p()", "SELECT @x"},
		{"SET SESSION sql_mode = 'ANSI'", "SELECT @@sql_mode"},
		{"SET @@time_zone = '+05:00'", "SELECT @@time_zone"},
		{"SET NAMES latin1", "SELECT @@character_set_client"},
		{"SET autocommit = 0", "SELECT @@autocommit"},
		{"SET SESSION TRANSACTION READ ONLY", "SELECT COUNT(*) FROM t FOR UPDATE"},
		{"SET TRANSACTION READ ONLY", "SELECT COUNT(*) FROM t FOR UPDATE"},
		{"SET ROLE " + role, "SELECT CURRENT_ROLE()"},
		{"USE`information_schema`", "SELECT DATABASE()"},
		{"CREATE TEMPORARY TABLE t (id INT)", rows},
		{"create/**/temporary table t(id int)", rows},
		{"LOCK TABLES other READ", rows},
		{"DO GET_LOCK('" + r.user + "', 0)", "SELECT IS_FREE_LOCK('" + r.user + "')"},
		{"BEGIN; INSERT INTO t VALUES (2, 'b')", rows},
		{"start transaction; insert into t values (2, 'b')", rows},
		{"COMMIT AND CHAIN; INSERT INTO t VALUES (2, 'b')", rows},
		{"XA START '" + r.user + "'; INSERT INTO t VALUES (2, 'b')", rows},
		{"PREPARE s FROM 'SELECT 1'", "EXECUTE s"},
		{"HANDLER other OPEN AS h; HANDLER t OPEN", "HANDLER t READ FIRST WHERE 0"},
	} {
		args := []any{1}[:strings.Count(c.change, "?")]
		look := sessionState
		if strings.HasPrefix(c.change, "HANDLER") { // It has no row of one column to show.
			look = func(q querier, query string) string {
				return fmt.Sprint(errOf(q.ExecContext(background, query)) == nil)
			}
		}
		first := r.connect(src)
		before := look(first, c.shownBy)
		first.Close()

		borrower := r.connect(src)
		r.exec(borrower, c.change, args...)
		if look(borrower, c.shownBy) == before {
			t.Errorf("%q: its borrower does not see it", c.change)
		}
		borrower.Close()

		next := r.connect(src)
		if got := look(next, c.shownBy); got != before {
			t.Errorf("%q: the next borrower sees %s, want %s", c.change, got, before)
		}
		next.Close()
	}
}

func TestChangesThroughADBAreNotInherited(t *testing.T) {
	r := newRig(t)
	db := r.open(mysql.Config{Pool: one})
	stmt := must.Get(db.Prepare("SET @x = 1"))(t)
	for name, change := range map[string]func(){
		"Exec":  func() { r.exec(db, "SET @x = 1") },
		"Query": func() { r.get(db, "SELECT @x := ?", 1) },
		"Stmt":  func() { must.Get(stmt.Exec())(t) },
		"Tx": func() {
			tx := must.Get(db.Begin())(t)
			r.exec(tx, "SET @x = 1")
			r.want(tx, "SELECT @x", "1")
			r.ok(tx.Commit())
		},
		"Conn": func() {
			conn := must.Get(db.Conn(background))(t)
			r.exec(conn, "SET @x = 1")
			r.want(conn, "SELECT @x", "1")
			conn.Close()
		},
	} {
		change()
		if r.get(db, "SELECT @x") != "NULL" {
			t.Errorf("a variable set through %s was inherited", name)
		}
	}
}

func TestOrdinaryStatementsCostNoDial(t *testing.T) {
	r := newRig(t)
	db := r.open(mysql.Config{})
	r.id(db)
	dials := r.counter("Connections")
	for _, query := range []string{
		"INSERT INTO t SET id = 1, v = 'SET @x = 1; USE mysql'",
		"UPDATE t SET v = 'it\\'s; LOCK TABLES t READ' -- ; BEGIN",
		"SELECT /* GET_LOCK('a', 0) */ @@time_zone, @x, v AS `@y := 1` FROM t FOR UPDATE",
		"CREATE TABLE `temporary` (id INT)",
		"SHOW TABLES",
	} {
		r.exec(db, query)
	}
	r.is(errOf(db.Exec("INSERT INTO t VALUES (?, ?)", 1, "twice")), serverError(1062))
	tx := must.Get(db.BeginTx(background, &sql.TxOptions{Isolation: sql.LevelSerializable}))(t)
	r.exec(tx, "SAVEPOINT a")
	r.exec(tx, "ROLLBACK TO SAVEPOINT a")
	r.ok(tx.Commit())
	r.ok(must.Get(db.Begin())(t).Rollback())
	r.id(db)
	if dials() != 0 {
		t.Errorf("%d dials, want none", dials())
	}
}

func TestLocksAreFreeWhenCloseReturns(t *testing.T) {
	r := newRig(t)
	src := r.source(mysql.Config{})
	other := r.plain("")
	r.exec(other, "INSERT INTO t VALUES (1, 'a')")
	for range 100 {
		conn := r.connect(src)
		r.want(conn, "SELECT GET_LOCK(DATABASE(), 0)", "1")
		r.exec(must.Get(conn.BeginTx(background, nil))(t), "UPDATE t SET v = 'lost'")
		conn.Close()
		r.want(other, "SELECT CONCAT(IS_FREE_LOCK(DATABASE()), v) FROM t FOR UPDATE NOWAIT", "1a")
	}
}

func TestUnlockingTablesCommitsNothing(t *testing.T) {
	r := newRig(t)
	src := r.source(mysql.Config{Pool: one})
	conn := r.connect(src)
	for _, query := range []string{"SET autocommit = 0", "LOCK TABLES t WRITE", "INSERT INTO t VALUES (1, 'lost')"} {
		r.exec(conn, query)
	}
	conn.Close()
	r.want(r.connect(src), "SELECT COUNT(*) FROM t", "0")
}

func TestLoneStatementsAreRefusedOnlyThroughADB(t *testing.T) {
	r := newRig(t)
	src := r.source(mysql.Config{DSN: r.dsn("multiStatements=true")})
	db := src.OpenDB()
	defer db.Close()
	kept := r.open(mysql.Config{Sessions: mysql.KeepSessions, Pool: one})
	statements := []string{"BEGIN", " start transaction;", "USE " + r.user, "SET autocommit=0", "LOCK TABLES t READ", "SELECT GET_LOCK(?, 0)"}
	argsOf := func(query string) []any { return []any{r.user}[:strings.Count(query, "?")] }

	dials := r.counter("Connections")
	for _, query := range statements {
		_, err := db.Exec(query, argsOf(query)...)
		if r.is(err, mysql.ErrNeedsConn); !strings.Contains(fmt.Sprint(err), "db.Conn") {
			t.Errorf("%v names no alternative", err)
		}
		r.is(errOf(db.QueryContext(background, query, argsOf(query)...)), mysql.ErrNeedsConn)
		r.is(db.QueryRow(query, argsOf(query)...).Err(), mysql.ErrNeedsConn)
	}
	if dials() != 0 {
		t.Error("a refused statement took a connection")
	}

	for _, query := range statements {
		sqlConn, conn := must.Get(db.Conn(background))(t), r.connect(src)
		tx := must.Get(db.Begin())(t)
		for _, q := range []querier{sqlConn, conn, tx, kept} {
			r.exec(q, query, argsOf(query)...)
		}
		sqlConn.Close()
		conn.Close()
		r.ok(tx.Rollback())
	}
	r.exec(kept, "UNLOCK TABLES")
	must.Get(must.Get(db.Prepare("SELECT GET_LOCK('prepared', 0)"))(t).Exec())(t)
	r.exec(db, "BEGIN; INSERT INTO t VALUES (1, 'a'); COMMIT")
	r.want(db, "SELECT v FROM t", "a")
}

func TestLeaseThatOnlyChangesItsSessionWarnsOncePerPool(t *testing.T) {
	r := newRig(t)
	conn := r.connect(r.source(mysql.Config{DSN: r.dsn("persist=works")}))
	r.exec(conn, "SET @x = 1")
	r.id(conn)
	conn.Close()
	for range 3 {
		r.exec(r.open(mysql.Config{}), "SET @x = '"+password+"'")
		r.exec(r.open(mysql.Config{DSN: r.dsn("persist=second")}), "SET NAMES latin1")
		r.exec(r.open(mysql.Config{Sessions: mysql.KeepSessions}), "SET @x = 1")
	}
	if log := r.settledLog(); strings.Count(log, "only changed its session") != 2 {
		t.Errorf("want two warnings, got:\n%s", log)
	}
}

func TestKeepSessions(t *testing.T) {
	r := newRig(t)
	src := r.source(mysql.Config{Sessions: mysql.KeepSessions, Pool: one})
	db := src.OpenDB()
	defer db.Close()
	r.exec(db, "SET @x = 1")
	r.exec(db, "BEGIN")
	r.exec(db, "INSERT INTO t VALUES (1, 'a')")
	r.exec(db, "ROLLBACK")
	r.want(db, "SELECT COUNT(*) + @x FROM t", "1")

	// A forgotten Tx is no part of what was asked to be kept.
	conn := r.connect(src)
	r.exec(must.Get(conn.BeginTx(background, nil))(t), "INSERT INTO t VALUES (1, 'a')")
	conn.Close()
	r.want(db, "SELECT COUNT(*) FROM t", "0")
}

func TestFreshSessionsHideWhatFunctionsDo(t *testing.T) {
	r := newRig(t)
	r.exec(r.plain(""), "CREATE FUNCTION f() RETURNS INT BEGIN SET @x = 1; RETURN 0; END")
	for sessions, want := range map[mysql.Sessions]string{mysql.CleanSessions: "1", mysql.FreshSessions: "NULL"} {
		db := r.open(mysql.Config{Sessions: sessions, Pool: one})
		r.get(db, "SELECT f()")
		r.want(db, "SELECT @x", want)
	}
}

func TestTransactionsThatNoStatementShowsAreNotInherited(t *testing.T) {
	for _, option := range []string{"autocommit=0", "completion_type=1"} {
		r := newRig(t)
		src := r.source(mysql.Config{DSN: r.dsn(option), Pool: one})
		conn := r.connect(src)
		id := r.id(conn)
		tx := must.Get(conn.BeginTx(background, nil))(t)
		r.exec(tx, "INSERT INTO t VALUES (1, 'committed')")
		r.ok(tx.Commit())
		r.exec(conn, "INSERT INTO t VALUES (2, 'pending')")
		conn.Close()

		conn = r.connect(src)
		r.want(conn, "SELECT GROUP_CONCAT(v) FROM t", "committed")
		r.want(conn, "SELECT CONNECTION_ID()", id)
		r.awaitLog("uncommitted is rolled back")
	}
}

func TestTransactionIsNotInheritedOnAServerThatLacksAFunction(t *testing.T) {
	r := newRig(t)
	db := r.open(mysql.Config{DSN: r.dsn("autocommit=0"), Pool: one, Dial: tapping(func(_ net.Conn, sent []byte) []byte {
		return bytes.ReplaceAll(sent, []byte("UUID_SHORT"), []byte("NO_SUCH_FN"))
	})})
	r.exec(db, "INSERT INTO t VALUES (1, 'pending')")
	r.want(db, "SELECT COUNT(*) FROM t", "0")
	r.awaitLog("would not describe itself")
}

func TestDroppingTheDatabaseIsNotInherited(t *testing.T) {
	r := newRig(t)
	src := r.source(mysql.Config{Pool: one})
	conn := r.connect(src)
	r.exec(conn, "DROP DATABASE "+r.user)
	r.exec(conn, "CREATE DATABASE "+r.user)
	conn.Close()
	r.want(r.connect(src), "SELECT DATABASE()", r.user)
}

func TestLastInsertIDSurvivesAReturn(t *testing.T) {
	r := newRig(t)
	db := r.open(mysql.Config{})
	r.exec(db, "CREATE TABLE a (id INT AUTO_INCREMENT PRIMARY KEY) AUTO_INCREMENT = 7")
	r.exec(db, "INSERT INTO a VALUES ()")
	r.want(db, "SELECT LAST_INSERT_ID()", "7")
}
