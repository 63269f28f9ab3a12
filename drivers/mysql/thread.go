package mysql

import (
	"cmp"
	"context"
	"database/sql/driver"
	"fmt"
	"strconv"
	"time"

	gomysql "github.com/go-sql-driver/mysql"

	"github.com/pconn/pconn/pool"
)

// serverRun is SQL for a value that tells one run of one server from all others, and
// needs no privilege. UUID_SHORT begins with the server's id and the second it started;
// UUID ends with a number drawn for this run, and with the machine's hardware address.
const serverRun = "CAST(CONCAT_WS(' ', @@hostname, @@port, UUID_SHORT() >> 24, RIGHT(UUID(), 17)) AS BINARY)"

// inspection is the one query of a dial. LIMIT overrides sql_select_limit.
const inspection = "SELECT CONNECTION_ID(), " + serverRun +
	", @@max_connections, @@wait_timeout, @@autocommit = 0 OR @@completion_type <> 'NO_CHAIN' LIMIT 1"

// leastInspection asks only what keeps a transaction from reaching the next borrower.
const leastInspection = "SELECT 0, '', 0, 0, @@autocommit = 0 LIMIT 1"

// killTimeout bounds how long a slot is held for a server that cannot be reached.
const killTimeout = 3 * time.Second

// thread names the server's end of a connection. The id alone does not: after a
// restart, or behind a balancer, it is someone else's.
type thread struct {
	id  int64
	run string // the value of serverRun; empty if the server would not say
}

// inspect asks a new connection about its thread, its server and its session.
func (s *session) inspect(ctx context.Context) error {
	refusal, err := s.ask(ctx, inspection)
	if refusal != nil {
		// A proxy or a look-alike may lack a function, and an account whose password has
		// expired may only change it. Both work with the plain driver.
		s.connector.log.Warn("pconn: the server would not describe itself, so cancelled statements cannot be killed", "pool", s.connector.name, "error", refusal.Error())
		_, err = s.ask(ctx, leastInspection)
	}
	return err
}

// ask runs an inspection. A refusal is the server's, and leaves the connection usable.
func (s *session) ask(ctx context.Context, query string) (refusal, err error) {
	rows, err := s.conn.QueryContext(ctx, query, nil)
	if err == nil {
		row := make([]driver.Value, len(rows.Columns()))
		if err = rows.Next(row); err == nil {
			s.thread = thread{number(row[0]), text(row[1])}
			s.limits = pool.ServerLimits{MaxConns: int(number(row[2])), IdleTimeout: time.Duration(number(row[3])) * time.Second}
			s.manualCommit = number(row[4]) != 0
		}
		err = cmp.Or(err, rows.Close())
	}
	if !s.conn.IsValid() {
		return nil, cmp.Or(err, ctx.Err(), gomysql.ErrInvalidConn)
	}
	if errorNumber(err) != 0 {
		return err, nil
	}
	return nil, err
}

func text(v driver.Value) string {
	if b, ok := v.([]byte); ok {
		return string(b)
	}
	return fmt.Sprint(v)
}

// number returns 0, which stands for unknown, unless v is a number.
func number(v driver.Value) int64 {
	n, _ := strconv.ParseInt(text(v), 10, 64)
	return n
}

// kill ends a thread from a new connection. Proof and kill are one statement, so that
// no proxy can send them to different servers. No thread has the id 0.
func (c *connector) kill(t thread) {
	if t.run == "" {
		return
	}
	ctx, cancel := context.WithTimeout(context.Background(), killTimeout)
	defer cancel()
	s, err := c.login(ctx)
	if err == nil {
		_, err = s.conn.ExecContext(ctx, fmt.Sprintf("KILL IF(%s = X'%x', %d, 0)", serverRun, t.run, t.id), nil)
		s.logOut()
	}
	if err != nil && errorNumber(err) != errNoSuchThread {
		c.log.Warn("pconn: a cancelled statement could not be killed and may still run", "pool", c.name, "thread", t.id, "error", err.Error())
	}
}
