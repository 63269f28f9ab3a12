package sqlconn_test

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"fmt"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/pconn/pconn/internal/sqlconn"
	"github.com/pconn/pconn/internal/testing/must"
	"github.com/pconn/pconn/internal/testing/testreg"
	"github.com/pconn/pconn/keyhash"
	"github.com/pconn/pconn/pool"
)

var (
	background = context.Background()
	errRefused = errors.New("refused")
	errUseless = errors.New("this connection is useless")
)

// rig is a pool of one connection. It is also that connection's connector, driver and
// Session, and records what reaches them.
type rig struct {
	sqlconn.Connector
	*testing.T
	sqlconn.Attachment
	reg    *pool.Registry
	source *sqlconn.Source
	db     *sql.DB
	real   *sqlconn.Real
	keep   int           // prepared statements
	hang   chan struct{} // if set, a commit waits for Interrupt

	mu     sync.Mutex
	events []string
}

func run(t *testing.T, f func(*rig)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		r := &rig{T: t, keep: 100}
		r.reg = testreg.New(t, pool.Config{})
		must.Get(pool.For[*sqlconn.Real](keyhash.Key{Driver: "fake"}, r, pool.Options{Registry: r.reg, MaxOpen: 1, PingAfter: pool.Never}))(r)
		r.source = &sqlconn.Source{Pool: r.Port(), Screen: func(query string) (bool, error) {
			if query == "refused" {
				return false, errRefused
			}
			return query == "notable", nil
		}}
		r.db = r.source.OpenDB()
		defer r.db.Close()
		f(r)
	})
}

func (r *rig) record(parts ...any) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.events = append(r.events, strings.TrimSpace(fmt.Sprintln(parts...)))
}

func (r *rig) expect(events string) {
	r.Helper()
	synctest.Wait()
	if got := strings.Join(r.events, ", "); got != events {
		r.Errorf("saw  %s\nwant %s", got, events)
	}
	r.events = nil
}

func (r *rig) is(err, target error) {
	r.Helper()
	if !errors.Is(err, target) {
		r.Errorf("got the error %v, want %v", err, target)
	}
}

func (r *rig) exec(query string) error {
	_, err := r.db.Exec(query)
	return err
}

func (r *rig) Dial(context.Context) (*sqlconn.Real, error) {
	r.record("dial")
	r.real = sqlconn.NewReal(conn{r}, session{r})
	return r.real, nil
}

type conn struct{ r *rig }

func (c conn) Prepare(query string) (driver.Stmt, error) {
	c.r.record("prepare", query)
	return stmt{r: c.r}, nil
}

func (c conn) ExecContext(_ context.Context, query string, _ []driver.NamedValue) (driver.Result, error) {
	if query == "useless" {
		return nil, errUseless
	}
	return driver.ResultNoRows, nil
}

func (c conn) BeginTx(context.Context, driver.TxOptions) (driver.Tx, error) { return c, nil }
func (c conn) Begin() (driver.Tx, error)                                    { return c, nil }
func (conn) Rollback() error                                                { return nil }
func (conn) Close() error                                                   { return nil }

func (c conn) Commit() error {
	if c.r.hang == nil {
		return nil
	}
	<-c.r.hang
	return errRefused
}

type stmt struct {
	driver.Stmt
	r *rig
}

func (stmt) NumInput() int                              { return -1 }
func (stmt) Exec([]driver.Value) (driver.Result, error) { return driver.ResultNoRows, nil }

func (s stmt) Close() error {
	s.r.record("free")
	return nil
}

type session struct{ r *rig }

func (session) Ping(context.Context) error         { return nil }
func (session) Resume(context.Context, bool) error { return nil }
func (session) Failed(err error, _ bool) bool      { return errors.Is(err, errUseless) }
func (session) StatementsFull(error) bool          { return false }
func (s session) AllowStatements(int) int          { return s.r.keep }

func (session) Watch(ctx context.Context) (context.Context, context.CancelFunc) {
	return ctx, func() {}
}

func (s session) Sending(statement sqlconn.Statement, tx sqlconn.TxState) error {
	text := statement.Text
	if statement.Notable {
		text += "!"
	}
	s.r.record([]string{"send", "send in tx", "send read-only"}[tx], text)
	return nil
}

func (s session) Return(v sqlconn.Verdict) sqlconn.Verdict {
	s.r.record([]string{"return", "return dirty", "return broken"}[v])
	return v
}

func (s session) Interrupt() {
	s.r.record("interrupt")
	if s.r.hang != nil {
		close(s.r.hang)
	}
}

func (s session) Close() error {
	s.r.record("close")
	return nil
}

func TestALeaseLastsFromTheFirstStatementUntilDatabaseSQLIsDone(t *testing.T) {
	run(t, func(r *rig) {
		c := must.Get(r.db.Conn(background))(r)
		r.expect("")
		must.Get(c.ExecContext(background, "a"))(r)
		tx := must.Get(c.BeginTx(background, &sql.TxOptions{ReadOnly: true}))(r)
		must.Get(tx.Exec("notable"))(r)
		r.is(tx.Commit(), nil)
		r.expect("dial, send a, send read-only, send read-only notable!")
		r.is(c.Close(), nil)
		r.is(r.exec("b"), nil)
		r.expect("return, send b, return")
	})
}

func TestAScreenedStatementTakesNoLease(t *testing.T) {
	run(t, func(r *rig) {
		r.is(r.exec("refused"), errRefused)
		r.expect("")
	})
}

func TestIsValidThroughRawEndsNoLease(t *testing.T) {
	run(t, func(r *rig) {
		c := must.Get(r.db.Conn(background))(r)
		defer c.Close()
		must.Get(c.ExecContext(background, "a"))(r)
		r.is(c.Raw(func(raw any) error {
			if !raw.(driver.Validator).IsValid() {
				return errRefused
			}
			return raw.(driver.SessionResetter).ResetSession(background)
		}), nil)
		r.expect("dial, send a")
	})
}

func TestAForgottenTransactionIsDirtyAndADiscardIsNot(t *testing.T) {
	run(t, func(r *rig) {
		var forgetful, discarding sqlconn.Pinned
		r.is(forgetful.Open(background, r.source), nil)
		must.Get(forgetful.BeginTx(background, nil))(r)
		forgetful.Close()
		r.expect("dial, send in tx, return dirty, close")
		r.is(discarding.Open(background, r.source), nil)
		discarding.Discard()
		r.expect("dial, return broken, close")
		if closes := r.reg.Info().Stats["fake"].Closes; closes["dirty"] != 1 || closes["discarded"] != 1 {
			r.Errorf("closes are %v, want one of each", closes)
		}
	})
}

func TestAHookWithinALeaseDoesNotEndItForTheLender(t *testing.T) {
	run(t, func(r *rig) {
		c := must.Get(r.db.Conn(background))(r)
		must.Get(c.ExecContext(background, "a"))(r)
		r.real.OnReturn(func() { r.record("lender told") })
		r.is(r.real.Prepare(func(*sql.Conn) error { return nil }), nil)
		r.expect("dial, send a, return")
		r.is(c.Close(), nil)
		r.expect("lender told, return")
	})
}

func TestASessionCanResetItsPool(t *testing.T) {
	run(t, func(r *rig) {
		r.is(r.exec("useless"), errUseless)
		r.expect("dial, send useless, return, close")
	})
}

func TestAnIdleConnectionKeepsTheStatementsThatItsSessionAllows(t *testing.T) {
	run(t, func(r *rig) {
		a := must.Get(r.db.Prepare("a"))(r)
		must.Get(a.Exec())(r)
		r.expect("dial, prepare a, return, send a, return")
		r.keep = 0
		must.Get(a.Exec())(r)
		must.Get(a.Exec())(r)
		r.expect("send a, free, return, prepare a, send a, free, return")
	})
}

func TestAStatementClosedAmongManyIsFreedInTime(t *testing.T) {
	run(t, func(r *rig) {
		var stmts []*sql.Stmt
		for i := range 50 {
			stmts = append(stmts, must.Get(r.db.Prepare(fmt.Sprint(i)))(r))
		}
		r.is(stmts[7].Close(), nil)
		for range stmts {
			must.Get(stmts[0].Exec())(r)
		}
		if freed := strings.Count(strings.Join(r.events, ","), "free"); freed != 1 {
			r.Errorf("%d statements were freed, want 1", freed)
		}
	})
}

func TestACommitIsInterruptedOneGraceAfterItsContext(t *testing.T) {
	run(t, func(r *rig) {
		ctx, cancel := context.WithTimeout(background, time.Second)
		defer cancel()
		began := time.Now()
		r.is(must.Get(r.db.BeginTx(ctx, nil))(r).Commit(), nil)
		time.Sleep(100 * time.Millisecond) // The watch has lapsed, and must start again.
		r.events = nil
		r.hang = make(chan struct{})
		r.is(must.Get(r.db.BeginTx(ctx, nil))(r).Commit(), context.DeadlineExceeded)
		if took := time.Since(began); (took - time.Second - sqlconn.Grace).Abs() > sqlconn.Grace/10 {
			r.Errorf("the commit took %v", took)
		}
		r.expect("send in tx, interrupt, return broken, close")
	})
}

func TestAnAbortedLeaseSendsNothingMore(t *testing.T) {
	run(t, func(r *rig) {
		tx := must.Get(r.db.Begin())(r)
		r.Abort(r.real)
		_, err := tx.Exec("a")
		r.is(err, sql.ErrConnDone)
		r.is(tx.Commit(), sql.ErrConnDone)
		r.expect("dial, send in tx, interrupt, return dirty, close")
	})
}

func TestATimeoutAtMaxOpenNamesTheHandlesHigherLimit(t *testing.T) {
	run(t, func(r *rig) {
		r.db.SetMaxOpenConns(77)
		defer must.Get(r.db.Begin())(r).Rollback()
		err := r.exec("a")
		if r.is(err, pool.ErrTimeout); !strings.Contains(err.Error(), "77") {
			r.Errorf("the error does not name SetMaxOpenConns: %v", err)
		}
	})
}
