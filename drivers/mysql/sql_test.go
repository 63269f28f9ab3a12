package mysql_test

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"fmt"
	"io"
	"math"
	"net"
	"strings"
	"sync/atomic"
	"testing"

	gomysql "github.com/go-sql-driver/mysql"

	"github.com/pconn/pconn/drivers/mysql"
	"github.com/pconn/pconn/internal/testing/must"
)

// dump returns all that a query gives, over every result set.
func dump(db *sql.DB, query string, args ...any) string {
	rows, err := db.Query(query, args...)
	if err != nil {
		return fmt.Sprintf("%T %[1]v", err)
	}
	defer rows.Close()
	var out strings.Builder
	for more := true; more; more = rows.NextResultSet() {
		types, _ := rows.ColumnTypes()
		row := make([]any, len(types))
		for i, c := range types {
			row[i] = new(any)
			fmt.Fprintln(&out, c.Name(), c.DatabaseTypeName(), c.ScanType(), fmt.Sprint(c.Length()), fmt.Sprint(c.Nullable()), fmt.Sprint(c.DecimalSize()))
		}
		for rows.Next() {
			fmt.Fprint(&out, rows.Scan(row...))
			for _, v := range row {
				fmt.Fprintf(&out, " %T %[1]v", *v.(*any))
			}
		}
	}
	return fmt.Sprint(out.String(), rows.Err())
}

func TestQueriesMatchThePlainDriver(t *testing.T) {
	for _, options := range []string{"multiStatements=true&parseTime=true", "interpolateParams=true&compress=true&columnsWithAlias=true"} {
		r := newRig(t)
		ours, plain := r.open(mysql.Config{DSN: r.dsn(options)}), r.plain(options)
		r.exec(ours, "CREATE TABLE kinds (u BIGINT UNSIGNED NOT NULL, d DECIMAL(8,3), at DATETIME(3), b BLOB, e VARCHAR(9))")
		r.exec(ours, "INSERT INTO kinds VALUES (?, 1.5, '2020-01-02 03:04:05.678', ?, ''), (1, NULL, NULL, NULL, 'é')", uint64(math.MaxUint64), []byte{0, 255})
		r.exec(ours, "CREATE PROCEDURE two() BEGIN SELECT 1 AS a; SELECT 'b', 2.5; END")
		r.want(ours, "SELECT MAX(u) FROM kinds", fmt.Sprint(uint64(math.MaxUint64)))
		for _, c := range []struct {
			query string
			args  []any
		}{
			{"SELECT * FROM kinds", nil},
			{"SELECT * FROM kinds k WHERE u <= ?", []any{uint64(math.MaxUint64)}},
			{"SELECT ?, ?, ?", []any{sql.NullString{}, sql.Null[int]{V: 3, Valid: true}, new(float32)}},
			{"CALL two()", nil},
			{"SELECT 1; SELECT * FROM missing", nil},
			{"SELECT * FROM missing WHERE id = ?", []any{1}},
			{"SELECT ?, ?", []any{1}},
			{"SELECT ?", []any{struct{}{}}},
			{"SELECT ?", []any{sql.Named("a", 1)}},
			{"SELECT ?", []any{sql.Named("a", []int{1})}},
		} {
			if got, want := dump(ours, c.query, c.args...), dump(plain, c.query, c.args...); got != want {
				t.Errorf("%s with %s:\n got %s\nwant %s", c.query, options, got, want)
			}
		}
	}
}

func TestTransactionsKeepOneConnectionAndTheirOptions(t *testing.T) {
	r := newRig(t)
	db := r.open(mysql.Config{})
	writer := must.Get(db.Begin())(t)
	defer writer.Rollback()
	r.exec(writer, "INSERT INTO t VALUES (1, 'a')")
	for level, want := range map[sql.IsolationLevel]string{sql.LevelReadUncommitted: "1", sql.LevelDefault: "0"} {
		tx := must.Get(db.BeginTx(background, &sql.TxOptions{Isolation: level, ReadOnly: true}))(t)
		r.want(tx, "SELECT COUNT(*) FROM t", want)
		r.is(errOf(tx.Exec("INSERT INTO t VALUES (2, 'b')")), serverError(1792))
		r.ok(tx.Commit())
	}

	conn := must.Get(db.Conn(background))(t)
	defer conn.Close()
	for _, q := range []querier{writer, conn} {
		id := r.id(q)
		r.admin("KILL " + id)
		r.awaitThreads("ID = "+id, 0)
		for range 3 {
			if sessionState(q, "SELECT 1") != "error" {
				t.Errorf("a %T moved to another connection", q)
			}
		}
	}
}

func TestIdleDBHoldsNoConnection(t *testing.T) {
	r := newRig(t)
	db := r.open(mysql.Config{Pool: one})
	db.SetMaxIdleConns(100)
	conn := must.Get(db.Conn(background))(t)
	defer conn.Close()
	together(20, func(int) {
		if _, err := db.Exec("DO ?", 1); err != nil {
			t.Error(err)
		}
	})
	if got := r.total(); got.InUse != 0 || r.threads("TRUE") != 1 {
		t.Errorf("%d in use and %d threads, want 0 and 1", got.InUse, r.threads("TRUE"))
	}
	pings := r.counter("Com_admin_commands")
	r.ok(db.Ping())
	r.ok(conn.PingContext(background))
	r.ok(conn.PingContext(background))
	if pings() != 3 {
		t.Errorf("three Pings sent %d", pings())
	}
}

func TestRawAndLoadData(t *testing.T) {
	r := newRig(t)
	conn := r.connect(r.source(mysql.Config{DSN: r.dsn("multiStatements=true")}))
	gomysql.RegisterReaderHandler(r.user, func() io.Reader { return strings.NewReader("1\ta\n2\tb\n") })
	r.exec(conn, "LOAD DATA LOCAL INFILE 'Reader::"+r.user+"' INTO TABLE t")
	r.ok(conn.Raw(func(c any) error {
		result, err := c.(driver.ExecerContext).ExecContext(background, "UPDATE t SET v = 'c'; DELETE FROM t WHERE id = 1", nil)
		if err == nil && fmt.Sprint(result.(gomysql.Result).AllRowsAffected()) != "[2 1]" {
			t.Errorf("got %v rows, want [2 1]", result.(gomysql.Result).AllRowsAffected())
		}
		return err
	}))
}

type panicker struct{}

func (panicker) Read([]byte) (int, error) { panic("in the middle of the protocol") }

func TestPanicInsideTheDriverClosesTheConnection(t *testing.T) {
	r := newRig(t)
	db := r.open(mysql.Config{Pool: one})
	id := r.id(db)
	gomysql.RegisterReaderHandler(r.user, func() io.Reader { return panicker{} })
	func() {
		defer func() { _ = recover() }()
		r.exec(db, "LOAD DATA LOCAL INFILE 'Reader::"+r.user+"' INTO TABLE t")
	}()
	if r.total().InPool != 0 || r.id(db) == id {
		t.Error("the connection was pooled")
	}
}

func TestRegisteredDialersAreUsed(t *testing.T) {
	r := newRig(t)
	var dials atomic.Int32
	for _, network := range []string{"tcp", "tunnel"} {
		gomysql.RegisterDialContext(network, func(ctx context.Context, _ string) (net.Conn, error) {
			dials.Add(1)
			return new(net.Dialer).DialContext(ctx, "tcp", r.srv.Addr)
		})
		defer gomysql.DeregisterDialContext(network)
		r.id(r.open(mysql.Config{DSN: strings.Replace(r.dsn(""), "@tcp(", "@"+network+"(", 1)}))
	}
	if dials.Load() != 2 {
		t.Errorf("%d of 2 dials went through the registered dialer", dials.Load())
	}
}

func TestPreparedStatementsAreKeptAndBounded(t *testing.T) {
	r := newRig(t)
	db := r.open(mysql.Config{Pool: one})
	status := func(name string) (n int) {
		r.ok(db.QueryRow("SHOW SESSION STATUS LIKE '"+name+"'").Scan(new(string), &n))
		return n
	}
	expect := func(when string, wantPrepares, wantOpen int) {
		t.Helper()
		prepares := status("Com_stmt_prepare")
		if open := prepares - status("Com_stmt_close"); prepares != wantPrepares || open != wantOpen {
			t.Errorf("%s: %d prepares and %d open, want %d and %d", when, prepares, open, wantPrepares, wantOpen)
		}
	}
	for range 3 {
		r.get(db, "SELECT ?", "a") // For a number the server would count a prepare of its own.
	}
	expect("there is no implicit cache", 3, 0)

	stmt := must.Get(db.Prepare("SELECT ?"))(t)
	for range 10 {
		must.Get(stmt.Exec("a"))(t)
	}
	tx := must.Get(db.Begin())(t)
	must.Get(tx.Stmt(stmt).Exec("a"))(t)
	r.ok(tx.Commit())
	expect("one statement, often used", 4, 1)
	stmt.Close()
	expect("after Close", 4, 0)

	stmts := make([]*sql.Stmt, 500)
	for i := range stmts {
		stmts[i] = must.Get(db.Prepare(fmt.Sprint("SELECT ", i)))(t)
	}
	expect("many statements", 504, 500)
	for i, stmt := range stmts {
		var got int
		if r.ok(stmt.QueryRow().Scan(&got)); got != i {
			t.Errorf("statement %d gave %d", i, got)
		}
	}
	expect("after using them", 504, 500)
	r.is(errOf(db.Prepare("SELECT * FROM missing")), serverError(1146))
}

func TestPreparedStatementsMakeWayAtTheServersLimit(t *testing.T) {
	r := newRig(t)
	db := r.open(mysql.Config{Pool: one})
	first := must.Get(db.Prepare("SELECT 1"))(t)
	limit := r.get(r.srv.Admin, "SELECT @@max_prepared_stmt_count")
	r.admin("SET GLOBAL max_prepared_stmt_count = ?", must.Get(r.srv.Status(background, "Prepared_stmt_count"))(t))
	defer r.admin("SET GLOBAL max_prepared_stmt_count = " + limit)
	r.get(db, "SELECT ?", 2)
	must.Get(first.Exec())(t)
}

func TestPreparedStatementsInheritNoTypes(t *testing.T) {
	r := newRig(t)
	src := r.source(mysql.Config{Pool: one})
	var stmts []*sql.Stmt
	for range 2 {
		db := src.OpenDB()
		defer db.Close()
		stmts = append(stmts, must.Get(db.Prepare("INSERT INTO t VALUES (?, ?)"))(t))
	}
	must.Get(stmts[0].Exec(1, 7))(t)
	must.Get(stmts[1].Exec(2, nil))(t)
	must.Get(stmts[1].Exec(3, "01"))(t)
	r.want(r.connect(src), "SELECT v FROM t WHERE id = 3", "01")
}

func TestStatementThatHadMixedTypesIsNotInherited(t *testing.T) {
	r := newRig(t)
	db := r.open(mysql.Config{Pool: one})
	const insert = "INSERT INTO t VALUES (?, ?)"
	next := must.Get(db.Prepare(insert))(t)
	conn := must.Get(db.Conn(background))(t)
	mixed := must.Get(conn.PrepareContext(background, insert))(t)
	must.Get(mixed.Exec(1, "a"))(t)
	must.Get(mixed.Exec(2, 7))(t)
	r.ok(conn.Close())
	must.Get(next.Exec(3, "01"))(t)
	r.want(db, "SELECT v FROM t WHERE id = 3", "01")
}

func TestPreparedStatementsKeepTheirSchema(t *testing.T) {
	r := newRig(t)
	other := r.newAccount()
	r.admin("GRANT ALL ON " + other + ".* TO " + r.user)
	r.admin("CREATE TABLE " + other + ".t (id INT, v TEXT)")
	conn := r.connect(r.source(mysql.Config{}))
	const insert = "INSERT INTO t VALUES (1, ?)"
	before := must.Get(conn.PrepareContext(background, insert))(t)
	r.exec(conn, "USE "+other)
	after := must.Get(conn.PrepareContext(background, insert))(t)
	must.Get(before.Exec("before"))(t)
	must.Get(after.Exec("after"))(t)
	r.want(conn, "SELECT GROUP_CONCAT(v) FROM "+r.user+".t", "before")
	r.exec(conn, "DELETE FROM "+r.user+".t")
	must.Get(before.Exec(7))(t) // also when the type of an argument changes
	r.want(conn, "SELECT GROUP_CONCAT(v) FROM "+r.user+".t", "7")
	r.want(conn, "SELECT GROUP_CONCAT(v) FROM t", "after")
}

func TestClosingAStatementSparesItsOpenRows(t *testing.T) {
	r := newRig(t)
	conn := r.connect(r.source(mysql.Config{}))
	stmt := must.Get(conn.PrepareContext(background, "SELECT 1 UNION SELECT 2"))(t)
	rows := must.Get(stmt.Query())(t)
	r.ok(stmt.Close())
	n := 0
	for rows.Next() {
		n++
	}
	if r.ok(rows.Err()); n != 2 {
		t.Errorf("%d rows, want 2", n)
	}
	r.want(conn, "SELECT 3", "3")
}
