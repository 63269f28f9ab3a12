package compat

import (
	"database/sql"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/pconn/pconn/drivers/mysql"
	"github.com/pconn/pconn/internal/testing/must"
	"github.com/pconn/pconn/internal/testing/server"
	"github.com/pconn/pconn/internal/testing/testreg"
	"github.com/pconn/pconn/pool"
)

var mysqld = server.Share(server.MySQLConfig{})

func TestMain(m *testing.M) { os.Exit(server.Run(m)) }

var databases atomic.Int64

// newDatabase returns the DSN of an empty database.
func newDatabase(t *testing.T, options string) string {
	srv := mysqld.Get(t)
	name := fmt.Sprint("shop", databases.Add(1))
	must.OK(t, srv.CreateAccount(t.Context(), name, "pw", name))
	return srv.DSN(name, "pw", name) + "?parseTime=true&" + options
}

// A run is one pass of a workload, and what it saw.
type run struct {
	db    *sql.DB
	notes []string
}

// expect notes a result, which must print as want.
func (r *run) expect(t *testing.T, what string, got any, want string) {
	t.Helper()
	if text := fmt.Sprint(got); text != want {
		t.Errorf("%s: got %s, want %s", what, text, want)
	}
	r.notes = append(r.notes, fmt.Sprint(what, ": ", got))
}

// compare runs work on the plain driver and on pconn, each in an empty database.
// Both must note the same and leave the same tables, and pconn no lease.
func compare(t *testing.T, cfg mysql.Config, options string, work func(*testing.T, *run)) {
	mysqld.Get(t)
	pass := func(t *testing.T, dsn string, db *sql.DB) []string {
		defer db.Close()
		r := &run{db: db}
		work(t, r)
		return append(r.notes, dump(t, dsn)...)
	}
	var want, got []string
	t.Run("plain", func(t *testing.T) {
		dsn := newDatabase(t, options)
		want = pass(t, dsn, must.Get(sql.Open("mysql", dsn))(t))
	})
	t.Run("pconn", func(t *testing.T) {
		reg := testreg.New(t, pool.Config{MaxConnsPerServer: 3})
		cfg.DSN, cfg.Pool.Registry = newDatabase(t, options), reg
		got = pass(t, cfg.DSN, must.Get(mysql.New(cfg))(t).OpenDB())
		server.Eventually(t, "every lease has ended", func() bool {
			return !slices.ContainsFunc(reg.Info().Pools, func(p pool.PoolInfo) bool { return p.InUse > 0 })
		})
	})
	if want != nil && got != nil && !slices.Equal(got, want) {
		t.Errorf("with pconn:\n%s\n\nwith the plain driver:\n%s", strings.Join(got, "\n"), strings.Join(want, "\n"))
	}
}

// dump returns each table's definition and rows, read with the plain driver.
func dump(t *testing.T, dsn string) (lines []string) {
	db := must.Get(sql.Open("mysql", dsn))(t)
	defer db.Close()
	for _, name := range table(t, db, "SHOW TABLES") {
		lines = append(lines, tableRows(t, db, name)...)
	}
	return lines
}

func tableRows(t *testing.T, db *sql.DB, name string) []string {
	columns := "*"
	if name == "goose_db_version" {
		columns = "id, version_id, is_applied" // the fourth is the time of day
	}
	return append(table(t, db, "SHOW CREATE TABLE "+name), table(t, db, "SELECT "+columns+" FROM "+name+" ORDER BY 1, 2")...)
}

// table returns a query's rows, each as its values with spaces between them.
func table(t *testing.T, db *sql.DB, query string, args ...any) (lines []string) {
	t.Helper()
	rows := must.Get(db.QueryContext(t.Context(), query, args...))(t)
	defer rows.Close()
	for rows.Next() {
		values := make([]any, len(must.Get(rows.Columns())(t)))
		for i := range values {
			values[i] = new(sql.Null[string])
		}
		must.OK(t, rows.Scan(values...))
		var texts []string
		for _, value := range values {
			if v := value.(*sql.Null[string]); v.Valid {
				texts = append(texts, v.V)
			} else {
				texts = append(texts, "NULL")
			}
		}
		lines = append(lines, strings.Join(texts, " "))
	}
	must.OK(t, rows.Err())
	return lines
}
