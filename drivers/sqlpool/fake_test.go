package sqlpool_test

import (
	"context"
	"database/sql/driver"
	"errors"
	"fmt"
	"io"
	"strings"
	"sync"
)

// fakeDB is a connector that records what reaches it. Its connections have only the
// methods that every driver must have, unless modern is set.
type fakeDB struct {
	modern   bool
	password string

	mu     sync.Mutex
	dials  int
	events []string
	fail   map[string]error // by event, once
}

func (d *fakeDB) Driver() driver.Driver            { return d }
func (d *fakeDB) Open(string) (driver.Conn, error) { return d.Connect(context.Background()) }

func (d *fakeDB) Connect(context.Context) (driver.Conn, error) {
	d.mu.Lock()
	d.dials++
	d.mu.Unlock()
	if d.modern {
		return &modernConn{oldConn{db: d}}, nil
	}
	return &oldConn{db: d}, nil
}

func (d *fakeDB) record(event string) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.events = append(d.events, event)
	defer delete(d.fail, event)
	if errors.Is(d.fail[event], errPanic) {
		panic(errPanic)
	}
	return d.fail[event]
}

// take returns the events since the last call.
func (d *fakeDB) take() string {
	d.mu.Lock()
	defer d.mu.Unlock()
	defer func() { d.events = nil }()
	return strings.Join(d.events, ", ")
}

type oldConn struct {
	db     *fakeDB
	buffer [1]byte // unguarded, so that the race detector sees a second user
}

func (c *oldConn) record(event string) error {
	c.buffer[0] = '!'
	return c.db.record(event)
}

func (c *oldConn) Close() error              { return c.record("close") }
func (c *oldConn) Begin() (driver.Tx, error) { return c, c.record("begin") }
func (c *oldConn) Commit() error             { return c.record("commit") }
func (c *oldConn) Rollback() error           { return c.record("rollback") }

func (c *oldConn) Prepare(query string) (driver.Stmt, error) {
	return &fakeStmt{c, query}, c.record("prepare " + query)
}

type fakeStmt struct {
	conn  *oldConn
	query string
}

func (s *fakeStmt) Close() error  { return s.conn.record("free " + s.query) }
func (s *fakeStmt) NumInput() int { return strings.Count(s.query, "?") }

func (s *fakeStmt) Exec(args []driver.Value) (driver.Result, error) {
	return driver.RowsAffected(1), s.conn.record(fmt.Sprint("exec ", s.query, args))
}

func (s *fakeStmt) Query([]driver.Value) (driver.Rows, error) {
	return fakeRows{s.conn}, s.conn.record("query " + s.query)
}

// ColumnConverter takes the argument of "bool?" for a truth value.
func (s *fakeStmt) ColumnConverter(int) driver.ValueConverter {
	if s.query == "bool?" {
		return driver.Bool
	}
	return driver.DefaultParameterConverter
}

// fakeRows never end, and lend out the connection's buffer.
type fakeRows struct{ conn *oldConn }

func (fakeRows) Columns() []string { return []string{"a"} }
func (fakeRows) Close() error      { return nil }

func (r fakeRows) Next(dest []driver.Value) error {
	r.conn.buffer[0] = 'x'
	dest[0] = r.conn.buffer[:]
	return nil
}

type modernConn struct{ oldConn }

// option is an argument for the driver, which the statement never sees.
type option struct{}

func (c *modernConn) Ping(context.Context) error         { return c.record("ping") }
func (c *modernConn) ResetSession(context.Context) error { return c.record("resume") }
func (c *modernConn) IsValid() bool                      { return c.record("valid") == nil }

func (c *modernConn) BeginTx(context.Context, driver.TxOptions) (driver.Tx, error) { return c.Begin() }

func (*modernConn) CheckNamedValue(v *driver.NamedValue) error {
	switch v.Value.(type) {
	case option:
		return driver.ErrRemoveArgument
	case []int:
		return nil
	case io.Reader:
		return errors.New("no readers")
	}
	return driver.ErrSkip
}
