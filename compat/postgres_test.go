package compat

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"fmt"
	"log/slog"
	"net/url"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/stdlib"

	"github.com/pconn/pconn/drivers/sqlpool"
	"github.com/pconn/pconn/internal/testing/must"
	"github.com/pconn/pconn/internal/testing/server"
	"github.com/pconn/pconn/internal/testing/testreg"
	"github.com/pconn/pconn/keyhash"
	"github.com/pconn/pconn/pool"
)

var postgres = server.Share(server.PostgresConfig{})

// discardAll is the hook for pgx. DeallocateAll makes pgx forget the statements that
// it has cached, which DISCARD ALL removes from the server.
func discardAll(ctx context.Context, conn driver.Conn) error {
	c := conn.(*stdlib.Conn).Conn()
	if _, err := c.Exec(ctx, "DISCARD ALL"); err != nil {
		return err
	}
	return c.DeallocateAll(ctx)
}

// openPostgres fills in cfg's key and connector.
func openPostgres(t *testing.T, srv *server.Postgres, user string, cfg sqlpool.Config) *sql.DB {
	cfg.Key = keyhash.Key{Driver: "postgres", Hosts: []string{srv.Addr}, User: user, Database: "postgres"}
	cfg.Connector = stdlib.GetConnector(*must.Get(pgx.ParseConfig(srv.URL(user, "postgres")))(t))
	if cfg.Pool.Registry == nil {
		cfg.Pool.Registry = testreg.New(t, pool.Config{})
	}
	db := must.Get(sqlpool.New(cfg))(t).OpenDB()
	t.Cleanup(func() { must.OK(t, db.Close()) })
	return db
}

func plainPostgres(t *testing.T, srv *server.Postgres) *sql.DB {
	db := must.Get(sql.Open("pgx", srv.URL("postgres", "postgres")))(t)
	t.Cleanup(func() { must.OK(t, db.Close()) })
	return db
}

func TestPgxpoolsOptionInTheDSNIsAnsweredWithTheFieldToSet(t *testing.T) {
	dsn := must.Get(url.Parse(postgres.Get(t).URL("postgres", "postgres")))(t)
	dsn.RawQuery = "sslmode=disable&pool_max_conns=4"
	db := must.Get(sqlpool.New(sqlpool.Config{DriverName: "pgx", DSN: dsn.String(), Pool: pool.Options{Registry: testreg.New(t, pool.Config{})}}))(t).OpenDB()
	defer db.Close()
	if err := db.PingContext(t.Context()); !strings.Contains(fmt.Sprint(err), "set Config.Pool.MaxOpen") {
		t.Errorf("got %v", err)
	}
}

func TestPostgresTenantsShareOneBudget(t *testing.T) {
	const tenants, budget = 12, 3
	srv := postgres.Get(t)
	admin, reg := plainPostgres(t, srv), testreg.New(t, pool.Config{MaxConnsPerServer: budget})
	var dbs []*sql.DB
	prefix := fmt.Sprint("tenant", databases.Add(1), "_")
	for i := range tenants {
		must.Get(admin.Exec(fmt.Sprint("CREATE ROLE ", prefix, i, " LOGIN")))(t)
		dbs = append(dbs, openPostgres(t, srv, fmt.Sprint(prefix, i), sqlpool.Config{Pool: pool.Options{Registry: reg}}))
	}

	// The server counts those that wait for this lock.
	gate := must.Get(admin.Begin())(t)
	var workers sync.WaitGroup
	defer workers.Wait()
	defer gate.Rollback()
	must.Get(gate.Exec("SELECT pg_advisory_xact_lock(1)"))(t)
	for i, db := range dbs {
		workers.Go(func() {
			for range 3 {
				var user string
				err := db.QueryRow("SELECT current_user FROM pg_advisory_xact_lock_shared(1)").Scan(&user)
				if err != nil || user != fmt.Sprint(prefix, i) {
					t.Errorf("tenant %d ran as %q: %v", i, user, err)
				}
			}
		})
	}
	const backends = "SELECT count(*), count(*) FILTER (WHERE wait_event = 'advisory') FROM pg_stat_activity WHERE starts_with(usename, $1)"
	var open, blocked int
	server.Eventually(t, "every tenant is blocked on the server or waits for the budget", func() bool {
		must.OK(t, admin.QueryRow(backends, prefix).Scan(&open, &blocked))
		return blocked >= budget && blocked+reg.Info().Waiting == tenants
	})
	if open != budget {
		t.Errorf("the server has %d connections for a budget of %d", open, budget)
	}
	must.OK(t, gate.Commit())
}

func TestPostgresPingReplacesATerminatedConnection(t *testing.T) {
	srv := postgres.Get(t)
	admin, reg := plainPostgres(t, srv), testreg.New(t, pool.Config{})
	db := openPostgres(t, srv, "postgres", sqlpool.Config{Pool: pool.Options{Registry: reg}})
	const rounds = 3
	pid := table(t, db, "SELECT pg_backend_pid()")[0]
	for range rounds {
		if again := table(t, db, "SELECT pg_backend_pid()")[0]; again != pid {
			t.Fatalf("backend %s was not reused", pid)
		}
		must.Get(admin.Exec("SELECT pg_terminate_backend(" + pid + ", 60000)"))(t)
		// database/sql retries nothing on a Conn, so only the ping can save this.
		conn := must.Get(db.Conn(t.Context()))(t)
		must.OK(t, errors.Join(conn.QueryRowContext(t.Context(), "SELECT pg_backend_pid()").Scan(&pid), conn.Close()))
	}
	if got := reg.Info().Stats[srv.Addr].PingFailures; got != rounds {
		t.Errorf("%d pings failed, want %d", got, rounds)
	}
}

func TestPostgresDiscardAllLeavesNothingAndBreaksNoStatement(t *testing.T) {
	db := openPostgres(t, postgres.Get(t), "postgres", sqlpool.Config{ResetSession: discardAll, Pool: pool.Options{MaxOpen: 1}})
	const state = `SELECT pg_backend_pid(), current_setting('application_name'), to_regclass('pg_temp.scratch') IS NOT NULL,
		(SELECT count(*) FROM pg_locks WHERE locktype = 'advisory' AND objid = $1), (SELECT count(*) FROM pg_listening_channels())`
	fresh := table(t, db, state, 2)
	stmt := must.Get(db.Prepare("SELECT $1::int + 1"))(t)
	defer stmt.Close()

	for i := range 3 {
		conn := must.Get(db.Conn(t.Context()))(t)
		must.Get(conn.ExecContext(t.Context(), "SET application_name = 'left'; CREATE TEMP TABLE scratch (a int); SELECT pg_advisory_lock(2); LISTEN news"))(t)
		var seen [4]string
		err := conn.QueryRowContext(t.Context(), state, 2).Scan(new(int), &seen[0], &seen[1], &seen[2], &seen[3])
		must.OK(t, errors.Join(err, conn.Close()))
		if seen != [4]string{"left", "true", "1", "1"} {
			t.Errorf("the borrower sees %v", seen)
		}
		// pgx caches this query by itself, and the other one is the caller's.
		if got := table(t, db, state, 2); !slices.Equal(got, fresh) {
			t.Errorf("the next borrower sees %v, want %v", got, fresh)
		}
		var n int
		if err := stmt.QueryRow(i).Scan(&n); n != i+1 {
			t.Errorf("the prepared statement gave %d, %v", n, err)
		}
	}

	// DISCARD ALL fails inside a transaction, which closes the connection.
	must.Get(db.Exec("BEGIN; CREATE TABLE uncommitted (a int)"))(t)
	if got := table(t, db, "SELECT to_regclass('uncommitted')"); got[0] != "NULL" {
		t.Error("the next borrower is inside the transaction")
	}
}

func TestPostgresResultsAreThoseOfThePlainDriver(t *testing.T) {
	srv := postgres.Get(t)
	for name, db := range map[string]*sql.DB{
		"plain": plainPostgres(t, srv),
		"pconn": openPostgres(t, srv, "postgres", sqlpool.Config{}),
		"reset": openPostgres(t, srv, "postgres", sqlpool.Config{ResetSession: discardAll}),
	} {
		t.Run(name, func(t *testing.T) {
			r := &run{db: db}
			must.Get(db.Exec("CREATE TABLE notes (id int PRIMARY KEY, tags text[], body jsonb)"))(t)
			defer func() { must.Get(db.Exec("DROP TABLE notes"))(t) }()

			// None of these arguments would pass database/sql's own converter.
			must.Get(db.Exec("INSERT INTO notes VALUES ($1, $2, $3)", 1, []string{"a", "b"}, map[string]int{"n": 1}))(t)
			r.expect(t, "named arguments", table(t, db, "SELECT * FROM notes WHERE id = @id", pgx.NamedArgs{"id": 1}), `[1 {a,b} {"n": 1}]`)
			r.expect(t, "a query mode", table(t, db, "SELECT $1::text", pgx.QueryExecModeSimpleProtocol, "x"), "[x]")

			tx := must.Get(db.BeginTx(t.Context(), &sql.TxOptions{Isolation: sql.LevelSerializable, ReadOnly: true}))(t)
			var level string
			must.OK(t, tx.QueryRow("SHOW transaction_isolation").Scan(&level))
			_, err := tx.Exec("DELETE FROM notes")
			pgErr, ok := errors.AsType[*pgconn.PgError](err)
			r.expect(t, "read-only", []any{level, ok && pgErr.Code == "25006", tx.Rollback()}, "[serializable true <nil>]")

			// Two statements with one text share a name on the server.
			first, second := must.Get(db.Prepare("SELECT id FROM notes"))(t), must.Get(db.Prepare("SELECT id FROM notes"))(t)
			defer second.Close()
			var a, b int
			r.expect(t, "twins", errors.Join(first.QueryRow().Scan(&a), first.Close(), db.Ping(), second.QueryRow().Scan(&b)), "<nil>")
			r.expect(t, "their results", a+b, "2")
		})
	}
}

func TestPostgresCopyThroughRaw(t *testing.T) {
	db := openPostgres(t, postgres.Get(t), "postgres", sqlpool.Config{})
	conn := must.Get(db.Conn(t.Context()))(t)
	defer conn.Close()
	must.Get(conn.ExecContext(t.Context(), "CREATE TEMP TABLE copied (n int)"))(t)
	must.OK(t, sqlpool.Raw(t.Context(), conn, func(c driver.Conn) error {
		_, err := c.(*stdlib.Conn).Conn().CopyFrom(t.Context(), pgx.Identifier{"copied"}, []string{"n"}, pgx.CopyFromRows([][]any{{1}, {2}}))
		return err
	}))
	var sum int
	if err := conn.QueryRowContext(t.Context(), "SELECT sum(n) FROM copied").Scan(&sum); sum != 3 {
		t.Errorf("got %d, %v", sum, err)
	}
}

func TestPostgresTenantsThatDifferOnlyInSearchPathStayApart(t *testing.T) {
	srv, reg := postgres.Get(t), testreg.New(t, pool.Config{})
	admin := plainPostgres(t, srv)
	for _, tenant := range []string{"acme", "bolt"} {
		must.Get(admin.Exec(fmt.Sprintf("CREATE SCHEMA %s; CREATE TABLE %[1]s.owner AS SELECT '%[1]s' AS name", tenant)))(t)
		defer func() { must.Get(admin.Exec("DROP SCHEMA " + tenant + " CASCADE"))(t) }()
	}
	for _, tenant := range []string{"acme", "bolt", "acme"} {
		dsn := srv.URL("postgres", "postgres") + "&search_path=" + tenant
		db := must.Get(sqlpool.New(sqlpool.Config{DriverName: "pgx", DSN: dsn, Pool: pool.Options{Registry: reg}}))(t).OpenDB()
		if got := table(t, db, "SELECT name FROM owner")[0]; got != tenant {
			t.Errorf("%s reads the data of %s", tenant, got)
		}
		must.OK(t, db.Close())
	}
	if dials := reg.Info().Stats[srv.Addr].Dials; dials != 2 {
		t.Errorf("%d dials under the server's budget, want 2", dials)
	}
}

func TestPostgresCallersQueueAtAFullServer(t *testing.T) {
	srv := server.Start(t, server.PostgresConfig{Flags: []string{"--max_connections=8"}})
	reg := testreg.New(t, pool.Config{Logger: slog.New(slog.DiscardHandler)})
	var workers sync.WaitGroup
	for tenant := range 12 {
		dsn := fmt.Sprint(srv.URL("postgres", "postgres"), "&application_name=", tenant)
		db := must.Get(sqlpool.New(sqlpool.Config{DriverName: "pgx", DSN: dsn, Pool: pool.Options{Registry: reg}}))(t).OpenDB()
		defer db.Close()
		for range 3 {
			workers.Go(func() {
				for range 3 {
					if _, err := db.Exec("SELECT pg_sleep(0.01)"); err != nil {
						t.Error(err)
					}
				}
			})
		}
	}
	workers.Wait()
	if reg.Info().Stats[srv.Addr].DialErrors == 0 {
		t.Error("the server was never full")
	}
}
