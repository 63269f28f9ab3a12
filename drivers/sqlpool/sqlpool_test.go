package sqlpool_test

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"runtime"
	"strings"
	"testing"
	"testing/synctest"
	"time"
	"weak"

	"github.com/pconn/pconn/drivers/sqlpool"
	"github.com/pconn/pconn/internal/borrow"
	"github.com/pconn/pconn/internal/testing/must"
	"github.com/pconn/pconn/internal/testing/testreg"
	"github.com/pconn/pconn/keyhash"
	"github.com/pconn/pconn/pool"
)

var (
	background = context.Background()
	key        = keyhash.Key{Driver: "fake", Hosts: []string{"h:1"}}
	errFake    = errors.New("the fake's own failure")
	errPanic   = errors.New("the fake panics with this")
)

type rig struct {
	*testing.T
	fake *fakeDB
	reg  *pool.Registry
	src  *sqlpool.Source
	db   *sql.DB
}

// run gives f a pool of one connection, in a bubble.
func run(t *testing.T, fake *fakeDB, hook func(context.Context, driver.Conn) error, f func(*rig)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		r := &rig{T: t, fake: fake}
		r.reg = testreg.New(t, pool.Config{})
		r.src = must.Get(sqlpool.New(sqlpool.Config{Key: key, Connector: fake, ResetSession: hook, Pool: pool.Options{Registry: r.reg, MaxOpen: 1}}))(t)
		r.db = r.src.OpenDB()
		defer r.db.Close()
		f(r)
	})
}

func (r *rig) expect(events string) {
	r.Helper()
	synctest.Wait()
	if got := r.fake.take(); got != events {
		r.Errorf("the driver saw\n     %s\nwant %s", got, events)
	}
}

func errOf[T any](_ T, err error) error { return err }

func TestDriverWithNoOptionalInterface(t *testing.T) {
	run(t, new(fakeDB), nil, func(r *rig) {
		must.Get(r.db.Exec("a?", 1))(r)
		tx := must.Get(r.db.Begin())(r)
		rows := must.Get(tx.Query("b"))(r)
		if c := must.Get(rows.ColumnTypes())(r)[0]; c.ScanType().Name() != "" || c.DatabaseTypeName() != "" || rows.NextResultSet() {
			r.Error("the rows claim what the driver does not have")
		}
		if err := errors.Join(tx.Commit(), r.db.Ping()); err != nil {
			r.Error(err)
		}
		r.expect("prepare a?, exec a?[1], free a?, begin, prepare b, query b, commit, free b")
		if errOf(r.db.BeginTx(background, &sql.TxOptions{ReadOnly: true})) == nil || errOf(r.db.Exec("a?", sql.Named("a", 1))) == nil {
			r.Error("what the driver cannot do was ignored")
		}
	})
}

func TestArgumentsConvertAsWithoutThePool(t *testing.T) {
	for _, modern := range []bool{false, true} {
		plainFake := &fakeDB{modern: modern}
		plain := sql.OpenDB(plainFake)
		defer plain.Close()
		outcome := func(db *sql.DB, fake *fakeDB, query string, args []any) string {
			err := errOf(db.Exec(query, args...))
			_, sent, _ := strings.Cut(fake.take(), "exec ")
			sent, _, _ = strings.Cut(sent, ",")
			return fmt.Sprint(sent, err)
		}
		run(t, &fakeDB{modern: modern}, nil, func(r *rig) {
			for _, c := range []struct {
				query string
				args  []any
			}{
				{"??", []any{int8(1), sql.NullString{String: "a", Valid: true}}},
				{"??", []any{option{}, 1, 2}},
				{"??", []any{1}},
				{"?", []any{1, 2}},
				{"?", []any{[]int{1}}},
				{"?", []any{strings.NewReader("")}},
				{"bool?", []any{"1"}},
				{"bool?", []any{sql.NullInt64{Int64: 1, Valid: true}}},
			} {
				if got, want := outcome(r.db, r.fake, c.query, c.args), outcome(plain, plainFake, c.query, c.args); got != want {
					r.Errorf("%s %v:\n got %s\nwant %s", c.query, c.args, got, want)
				}
			}
		})
	}
}

func TestFailuresThatLeaveAConnectionInDoubtCloseIt(t *testing.T) {
	exec := func(db *sql.DB) { _, _ = db.Exec("a") }
	for event, c := range map[string]struct {
		err error
		do  func(*sql.DB)
	}{
		"ping":     {errFake, exec},
		"resume":   {driver.ErrBadConn, exec},
		"valid":    {errFake, exec},
		"exec a[]": {driver.ErrBadConn, exec},
		"free a":   {errFake, exec},
		"commit":   {errFake, func(db *sql.DB) { _ = must.Get(db.Begin())(t).Commit() }},
		"rollback": {errFake, func(db *sql.DB) { must.Get(db.Begin())(t).Rollback() }},
		"begin":    {errFake, func(db *sql.DB) { _, _ = db.BeginTx(background, &sql.TxOptions{Isolation: sql.LevelSerializable}) }},
	} {
		for _, fails := range []bool{false, true} {
			if event == "begin" && !fails {
				continue // It would leave a transaction open.
			}
			run(t, &fakeDB{modern: true}, nil, func(r *rig) {
				exec(r.db)
				if fails {
					r.fake.fail = map[string]error{event: c.err}
				}
				c.do(r.db)
				must.Get(r.db.Exec("b"))(r)
				if replaced := r.fake.dials > 1; replaced != fails {
					r.Errorf("%s failing: %v, replaced: %v", event, fails, replaced)
				}
			})
		}
	}
}

func TestResetSessionRunsBetweenLeasesAndBreaksNoStatement(t *testing.T) {
	hook := func(_ context.Context, c driver.Conn) error { return c.(*oldConn).record("reset") }
	run(t, new(fakeDB), hook, func(r *rig) {
		stmt := must.Get(r.db.Prepare("a"))(r)
		r.expect("prepare a, free a, reset")
		must.Get(stmt.Exec())(r)
		r.expect("prepare a, exec a[], free a, reset")
		r.fake.fail = map[string]error{"reset": errFake}
		must.Get(stmt.Exec())(r)
		r.expect("prepare a, exec a[], free a, reset, close")

		lax := must.Get(sqlpool.New(sqlpool.Config{Key: key, Connector: r.fake, Pool: pool.Options{Registry: r.reg, MaxOpen: 1}}))(r)
		if lax.Key().Digest() == r.src.Key().Digest() {
			r.Error("a source without the hook shares the pool")
		}
	})
}

func TestStatementsStayPreparedUntilClosedOrFailed(t *testing.T) {
	run(t, new(fakeDB), nil, func(r *rig) {
		stmt := must.Get(r.db.Prepare("a"))(r)
		must.Get(stmt.Exec())(r)
		r.expect("prepare a, exec a[]")
		r.fake.fail = map[string]error{"exec a[]": errFake}
		if err := errOf(stmt.Exec()); !errors.Is(err, errFake) {
			r.Errorf("got %v", err)
		}
		must.Get(stmt.Exec())(r)
		r.expect("exec a[], free a, prepare a, exec a[]")
		stmt.Close()
		r.expect("") // It runs under database/sql's lock.

		conn := must.Get(r.db.Conn(background))(r)
		defer conn.Close()
		must.Get(conn.ExecContext(background, "b"))(r)
		must.Get(conn.ExecContext(background, "c"))(r)
		r.expect("free a, prepare b, exec b[], free b, prepare c, exec c[]")
	})
}

func TestRowInHandSurvivesTheEndOfItsLease(t *testing.T) {
	run(t, new(fakeDB), nil, func(r *rig) {
		var ledger borrow.Ledger
		rows := must.Get(r.db.QueryContext(borrow.With(background, &ledger), "a"))(r)
		rows.Next()
		ledger.Close()
		r.expect("prepare a, query a, close")
		var got string
		if err := rows.Scan(&got); err != nil || got != "x" {
			r.Errorf("got %q, %v", got, err)
		}
		if rows.Next() || !errors.Is(rows.Err(), sql.ErrConnDone) {
			r.Errorf("the rows went on, with the error %v", rows.Err())
		}
	})
}

func TestScopeThatEndsDuringTheWaitLosesNoSlot(t *testing.T) {
	run(t, new(fakeDB), nil, func(r *rig) {
		holder := must.Get(r.db.Begin())(r)
		var ledger borrow.Ledger
		var err error
		go func() { err = errOf(r.db.ExecContext(borrow.With(background, &ledger), "a")) }()
		synctest.Wait()
		ledger.Close()
		holder.Rollback()
		r.expect("begin, rollback")
		if p := r.reg.Info().Pools[0]; !errors.Is(err, sql.ErrConnDone) || p.InPool != 1 {
			r.Errorf("got %v, with %d in the pool", err, p.InPool)
		}
	})
}

func TestRawReachesTheDriversConnection(t *testing.T) {
	run(t, new(fakeDB), nil, func(r *rig) {
		use := func(c driver.Conn) error { return c.(*oldConn).record("raw") }
		conn := must.Get(r.db.Conn(background))(r)
		defer conn.Close()
		if err := sqlpool.Raw(background, conn, use); err != nil {
			r.Error(err)
		}
		r.expect("raw")

		plain := sql.OpenDB(r.fake)
		defer plain.Close()
		if sqlpool.Raw(background, must.Get(plain.Conn(background))(r), use) == nil {
			r.Error("a foreign sql.Conn was accepted")
		}
	})
}

type panicker struct{}

func (panicker) Value() (driver.Value, error) { panic(errFake) }

func TestPanicLosesNoSlot(t *testing.T) {
	for name, f := range map[string]func(*rig){
		"query":     func(r *rig) { _, _ = r.db.Query("a?", panicker{}) },
		"statement": func(r *rig) { _, _ = must.Get(r.db.Prepare("a?"))(r).Exec(panicker{}) },
		"resume": func(r *rig) {
			must.Get(r.db.Exec("a"))(r)
			r.fake.fail = map[string]error{"resume": errPanic}
			_, _ = r.db.Exec("a")
		},
	} {
		run(t, &fakeDB{modern: true}, nil, func(r *rig) {
			func() {
				defer func() {
					if recover() == nil {
						r.Errorf("%s: the panic did not reach the caller", name)
					}
				}()
				f(r)
			}()
			if err := errOf(r.db.Exec("b")); err != nil {
				r.Errorf("%s: %v", name, err)
			}
		})
	}
}

func TestIdleDBKeepsNoClosedConnectionInMemory(t *testing.T) {
	run(t, new(fakeDB), nil, func(r *rig) {
		var seen weak.Pointer[oldConn]
		conn := must.Get(r.db.Conn(background))(r)
		err := sqlpool.Raw(background, conn, func(c driver.Conn) error {
			seen = weak.Make(c.(*oldConn))
			return nil
		})
		r.src.Reset()
		must.OK(r, errors.Join(err, conn.Close()))
		r.expect("close")
		time.Sleep(time.Minute) // A stopped timer holds its function until it is due.
		if runtime.GC(); seen.Value() != nil {
			r.Error("it is still reachable")
		}
	})
}

func TestResetClosesIdleConnections(t *testing.T) {
	run(t, new(fakeDB), nil, func(r *rig) {
		must.Get(r.db.Begin())(r).Rollback()
		r.db.Close()
		r.expect("begin, rollback")
		r.src.Reset()
		r.expect("close")
	})
}

func TestBadConfigIsRefused(t *testing.T) {
	for cause, cfg := range map[string]sqlpool.Config{
		"Connector": {Key: key},
		"Key":       {Connector: new(fakeDB)},
		"MaxOpen":   {Key: key, Connector: new(fakeDB), Pool: pool.Options{MaxOpen: -2}},
	} {
		if err := errOf(sqlpool.New(cfg)); !strings.Contains(fmt.Sprint(err), cause) {
			t.Errorf("got %v, want an error about %s", err, cause)
		}
	}
}

func TestConnectorsPasswordNeverShows(t *testing.T) {
	run(t, &fakeDB{password: "hunter2"}, nil, func(r *rig) {
		for _, v := range []any{sqlpool.Config{Key: key, Connector: r.fake}, r.src, *r.src} {
			var out strings.Builder
			for _, verb := range strings.Fields("%v %+v %#v %s %d") {
				fmt.Fprintf(&out, verb, v)
			}
			out.Write(must.Get(json.Marshal(v))(r))
			slog.New(slog.NewTextHandler(&out, nil)).Info("", "v", v)
			if strings.Contains(out.String(), r.fake.password) {
				r.Errorf("a %T shows it: %s", v, out.String())
			}
		}
	})
}
