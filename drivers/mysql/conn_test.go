package mysql_test

import (
	"context"
	"database/sql"
	"errors"
	"strings"
	"testing"

	"go.uber.org/goleak"

	"github.com/pconn/pconn/drivers/mysql"
	"github.com/pconn/pconn/internal/borrow"
	"github.com/pconn/pconn/internal/testing/must"
)

const twoRows = "SELECT 'aaaaaaaa' UNION SELECT 'bbbbbbbb'"

func TestCloseNeverWaitsForTheBorrower(t *testing.T) {
	r := newRig(t)
	src := r.source(mysql.Config{Pool: one})
	for name, forget := range map[string]func(*mysql.Conn){
		"Rows": func(c *mysql.Conn) { must.Get(c.SQL().QueryContext(background, twoRows))(t) },
		"RawBytes": func(c *mysql.Conn) {
			rows := must.Get(c.QueryContext(background, twoRows))(t)
			rows.Next()
			r.ok(rows.Scan(new(sql.RawBytes)))
		},
		"Tx with Rows": func(c *mysql.Conn) {
			tx := must.Get(c.BeginTx(background, nil))(t)
			r.exec(tx, "INSERT INTO t VALUES (1, 'lost')")
			must.Get(tx.Query(twoRows))(t)
		},
		"a running statement": func(c *mysql.Conn) {
			r.start(func() error { return errOf(c.ExecContext(background, "DO SLEEP(1000)")) })
			r.awaitThreads("INFO LIKE 'DO SLEEP%'", 1)
		},
	} {
		others := goleak.IgnoreCurrent()
		conn := r.connect(src)
		id := r.id(conn)
		forget(conn)
		r.ok(r.start(conn.Close)())
		if r.total().InUse != 0 {
			t.Errorf("%s: still in use after Close", name)
		}
		r.awaitThreads("ID = "+id, 0)
		next := r.connect(src)
		r.want(next, "SELECT COUNT(*) FROM t", "0")
		r.ok(next.Discard())
		goleak.VerifyNone(t, others)
	}
}

func TestClosedConnCannotDisturbTheNextBorrower(t *testing.T) {
	r := newRig(t)
	src := r.source(mysql.Config{Pool: one})
	unused := r.connect(src)
	unused.Close()
	old := r.connect(src)
	id := r.id(old)
	stmt := must.Get(old.PrepareContext(background, "SET @x = 1"))(t)
	r.ok(old.Close())

	next := r.connect(src)
	for _, c := range []*mysql.Conn{old, unused} {
		r.is(errOf(c.ExecContext(background, "SET @x = 1")), sql.ErrConnDone)
		r.is(c.QueryRowContext(background, "SELECT @x := 1").Err(), sql.ErrConnDone)
		r.is(errOf(c.BeginTx(background, nil)), sql.ErrConnDone)
		r.is(c.SQL().PingContext(background), sql.ErrConnDone)
		r.ok(c.Close())
		r.ok(c.Discard())
	}
	r.is(errOf(stmt.Exec()), sql.ErrConnDone)
	old.SQL().Close()
	r.want(next, "SELECT CONCAT(CONNECTION_ID(), IFNULL(@x, ''))", id)
	if r.total().InUse != 1 {
		t.Error("the next borrower lost its lease")
	}

	next.SQL().Close()
	if r.total().InPool != 1 {
		t.Error("closing the sql.Conn did not return the connection")
	}
}

func TestRowsCutShortByCloseSaySo(t *testing.T) {
	r := newRig(t)
	src := r.source(mysql.Config{})
	for i := range 100 {
		conn := r.connect(src)
		wait := r.start(func() error {
			for {
				rows, err := conn.QueryContext(background, twoRows)
				if err != nil {
					return err
				}
				var all, value string
				for rows.Next() && rows.Scan(&value) == nil {
					all += value
				}
				if err := rows.Err(); err != nil {
					return err
				}
				if all != strings.Repeat("a", 8)+strings.Repeat("b", 8) {
					t.Errorf("read %q and no error", all)
				}
			}
		})
		for range i % 5 {
			r.id(r.srv.Admin) // so that Close lands at different points
		}
		conn.Close()
		if wait() == nil {
			t.Error("a closed Conn reported no error")
		}
	}
}

// task runs f as package scope runs a task.
func task(f func(context.Context)) {
	var ledger borrow.Ledger
	defer ledger.Close()
	ctx, cancel := context.WithCancel(borrow.With(background, &ledger))
	defer cancel()
	f(ctx)
}

func TestScopeTakesBackWhatWasForgotten(t *testing.T) {
	r := newRig(t)
	src := r.source(mysql.Config{Pool: one})
	db := src.OpenDB()
	defer db.Close()
	const insert = "INSERT INTO t VALUES (1, 'lost')"
	for _, c := range []struct {
		name   string
		pooled bool
		forget func(context.Context) querier
	}{
		{"Conn", true, func(ctx context.Context) querier { return must.Get(src.Connect(ctx))(t) }},
		{"sql.Conn", true, func(ctx context.Context) querier {
			conn := must.Get(db.Conn(ctx))(t)
			r.id(conn)
			return conn
		}},
		{"unused sql.Conn", true, func(ctx context.Context) querier { return must.Get(db.Conn(ctx))(t) }},
		{"Tx", false, func(ctx context.Context) querier {
			tx := must.Get(db.BeginTx(ctx, nil))(t)
			r.exec(tx, insert)
			return tx
		}},
		{"Tx of a Conn", false, func(ctx context.Context) querier {
			tx := must.Get(must.Get(src.Connect(ctx))(t).BeginTx(background, nil))(t)
			r.exec(tx, insert)
			return tx
		}},
		{"Rows", false, func(ctx context.Context) querier {
			must.Get(db.QueryContext(ctx, twoRows))(t)
			return nil
		}},
	} {
		for range 10 {
			id := r.id(db)
			var handle querier
			task(func(ctx context.Context) { handle = c.forget(ctx) })
			if r.total().InUse != 0 {
				t.Fatalf("%s: still in use", c.name)
			}
			r.want(r.srv.Admin, "SELECT COUNT(*) FROM "+r.user+".t FOR UPDATE", "0")
			if handle != nil {
				if _, err := handle.ExecContext(background, insert); !errors.Is(err, sql.ErrConnDone) && !errors.Is(err, sql.ErrTxDone) {
					t.Fatalf("%s: use after the scope gave %v", c.name, err)
				}
			}
			if c.pooled && r.id(db) != id {
				t.Fatalf("%s: a clean connection was closed", c.name)
			}
		}
	}
}

func TestScopeOwnsOnlyWhatItOpened(t *testing.T) {
	r := newRig(t)
	db := r.open(mysql.Config{})
	task(func(ctx context.Context) { must.Get(db.ExecContext(ctx, "DO 1"))(t) })

	var reused *sql.Conn
	task(func(ctx context.Context) {
		must.Get(db.ExecContext(ctx, "DO 1"))(t)
		reused = must.Get(db.Conn(background))(t) // the virtual connection that the task just had
	})
	defer reused.Close()
	tx := must.Get(db.Begin())(t)
	defer tx.Rollback()
	for _, q := range []querier{reused, tx} {
		task(func(ctx context.Context) { must.Get(q.ExecContext(ctx, "SET @x = 1"))(t) })
		r.want(q, "SELECT @x", "1")
	}
}
