package mysql

import (
	"cmp"
	"context"
	"database/sql/driver"
	"errors"
	"fmt"
	"io"
	"strconv"
	"strings"
	"time"

	gomysql "github.com/go-sql-driver/mysql"

	"github.com/pconn/pconn/pool"
)

// Neither query has "@@" in it, at which ProxySQL would stop multiplexing the connection.
const (
	// threadQuery is asked at each dial. LIMIT overrides sql_select_limit.
	threadQuery = "SELECT CONNECTION_ID(), " + serverRun + " LIMIT 1"
	// settingsQuery is asked once for many dials.
	settingsQuery = "SHOW SESSION VARIABLES WHERE Variable_name IN " +
		"('autocommit', 'completion_type', 'init_connect', 'max_connections', 'max_prepared_stmt_count', 'wait_timeout', " +
		"'read_only', 'innodb_read_only')"
)

// settings are what a server says about itself and about a new session.
type settings struct {
	asked         time.Time
	run           string // the value of serverRun; empty where nothing is killed
	limits        pool.ServerLimits
	maxStatements int
	readOnly      bool
	manualCommit  bool // autocommit is off, or commits chain
}

func (s settings) expired() bool { return time.Since(s.asked) > settingsLife }

// inspect learns about a new connection's thread, its server and its session.
func (s *session) inspect(ctx context.Context) error {
	c := s.connector
	known, recent := c.server.recall(c.shape)
	knownUnkillable := recent && known.run == ""
	if !c.noKill && !knownUnkillable {
		if err := s.identify(ctx); err != nil {
			return err
		}
	}
	if err := s.noteRun(ctx); err != nil {
		return err
	}
	return s.learnSettings(ctx)
}

// learnSettings follows each login.
func (s *session) learnSettings(ctx context.Context) error {
	s.loggedInAt = time.Now()
	c := s.connector
	if known, recent := c.server.recall(c.shape); recent && known.run == s.thread.run {
		s.settings = known
		return nil
	}

	rows, refusal, err := s.ask(ctx, settingsQuery)
	if err != nil {
		return err
	}
	values := make(map[string]string)
	for _, row := range rows {
		values[row[0]] = row[1]
	}
	s.settings = settings{
		asked:         time.Now(),
		run:           s.thread.run,
		limits:        pool.ServerLimits{MaxConns: int(number(values["max_connections"])), IdleTimeout: time.Duration(number(values["wait_timeout"])) * time.Second},
		maxStatements: int(number(values["max_prepared_stmt_count"])),
		readOnly:      isReadOnly(values),
		manualCommit:  isManual(values["autocommit"], values["completion_type"], s.setsCommit),
	}
	// init_connect runs for some accounts only, and a refusal may be this account's.
	if refusal == nil && values["init_connect"] == "" {
		c.server.remember(c.shape, s.settings)
	}
	return nil
}

// isManual reports whether statements do not commit by themselves. If the server has not
// said, as under sql_select_limit=0, it goes by whether the DSN sets either variable.
func isManual(autocommit, completionType string, dsnSetsEither bool) bool {
	off := autocommit == "0" || strings.EqualFold(autocommit, "OFF")
	chains := completionType != "" && completionType != "0" && !strings.EqualFold(completionType, "NO_CHAIN")
	serverIsSilent := autocommit == "" || completionType == ""
	presumed := serverIsSilent && dsnSetsEither
	return off || chains || presumed
}

// identify sets s.thread, unless killing that thread could hit somebody else.
func (s *session) identify(ctx context.Context) error {
	rows, refusal, err := s.ask(ctx, threadQuery)
	if err != nil {
		return err
	}
	if len(rows) == 0 {
		// TiDB and Vitess lack a function. An account whose password has expired may only change it.
		s.noteNoKills(fmt.Sprint("the server would not describe itself: ", refusal))
		return nil
	}
	t := thread{id: number(rows[0][0]), run: rows[0][1], tag: s.tag}
	if t.tag == "" && !s.greetedAs(t.id) {
		s.noteNoKills("a proxy stands in between, and may lend a connection's thread to other clients")
		return nil
	}
	s.thread = t
	return nil
}

// greetedAs reports whether the greeting came from that thread. A proxy that runs
// statements on threads of its choice greets with an id of its own.
func (s *session) greetedAs(thread int64) bool {
	if s.socket == nil {
		return false
	}
	id, ok := s.socket.greetingID()
	return ok && id == uint32(thread)
}

func (s *session) noteNoKills(reason string) {
	c := s.connector
	if c.server.isFirst("no kills") {
		c.log.Info("pconn: cancelled statements are not killed on this server", "server", c.server.name, "reason", reason)
	}
}

// ask runs a query of pconn's own, whose first two columns it returns as text. A refusal
// is the server's, and leaves the connection usable.
func (s *session) ask(ctx context.Context, query string) (rows [][2]string, refusal, err error) {
	err = s.eachRow(ctx, query, func(_ []string, row []driver.Value) {
		if len(row) >= 2 {
			rows = append(rows, [2]string{text(row[0]), text(row[1])})
		}
	})
	switch {
	case !s.conn.IsValid():
		return nil, nil, cmp.Or(err, ctx.Err(), gomysql.ErrInvalidConn)
	case errorNumber(err) != 0:
		return nil, err, nil
	}
	return rows, nil, err
}

// errNoRow means that the server has answered a query of pconn's with nothing.
var errNoRow = errors.New("the server has given an empty answer")

// askOne is ask for a query with one row.
func (s *session) askOne(ctx context.Context, query string) ([2]string, error) {
	rows, refusal, err := s.ask(ctx, query)
	if len(rows) == 0 {
		return [2]string{}, cmp.Or(err, refusal, errNoRow)
	}
	return rows[0], nil
}

func (s *session) eachRow(ctx context.Context, query string, visit func(columns []string, row []driver.Value)) error {
	rows, err := s.conn.QueryContext(ctx, query, nil)
	if err != nil {
		return err
	}
	row := make([]driver.Value, len(rows.Columns()))
	for err = rows.Next(row); err == nil; err = rows.Next(row) {
		visit(rows.Columns(), row)
	}
	if errors.Is(err, io.EOF) {
		err = nil
	}
	return cmp.Or(err, rows.Close())
}

// text returns "" for NULL.
func text(v driver.Value) string {
	switch v := v.(type) {
	case nil:
		return ""
	case []byte:
		return string(v)
	}
	return fmt.Sprint(v)
}

// number returns 0, which stands for unknown, unless s is a number.
func number(s string) int64 {
	n, _ := strconv.ParseInt(s, 10, 64)
	return n
}
