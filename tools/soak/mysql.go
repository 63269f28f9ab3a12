package main

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"slices"

	official "github.com/go-sql-driver/mysql"

	"github.com/pconn/pconn/drivers/mysql"
	"github.com/pconn/pconn/internal/testing/server"
	"github.com/pconn/pconn/pool"
)

type mysqlDB struct {
	server  *server.MySQL
	parents map[mysqlFamily]*mysql.Source
	sources [tenants]*mysql.Source
	dbs     [tenants]*sql.DB // The routed tenants all have routedDB.

	router   *mysql.Router
	routedDB *sql.DB
}

// mysqlFamily is what the tenants of one parent have in common.
type mysqlFamily struct {
	reuse mysql.Reuse
	opts  pool.Options
}

func reuseOf(tenant int) mysql.Reuse {
	return []mysql.Reuse{mysql.ReuseAccounts, mysql.ReuseDatabases, mysql.ReuseAccounts, mysql.ReuseDatabases, mysql.ReuseNone}[tenant%5]
}

func mysqlUser(tenant int) string {
	if reuseOf(tenant) == mysql.ReuseDatabases {
		return commonAccount
	}
	return tenantName(tenant)
}

func (*mysqlDB) sockets() (each, forKills int) { return 1, 4 }

func (*mysqlDB) String() string { return "mysql" }

func (m *mysqlDB) start(ctx context.Context) (_ process, addr string, err error) {
	if m.server, err = (server.MySQLConfig{}).Start(ctx); err != nil {
		return nil, "", err
	}
	m.parents = make(map[mysqlFamily]*mysql.Source)
	m.router = mysql.NewRouter(resolveAmong(&m.sources))
	m.routedDB = m.router.OpenDB()
	return m.server, m.server.Addr, nil
}

func (m *mysqlDB) open(ctx context.Context, tenant int, addr string, dial dialFunc, opts pool.Options) (err error) {
	name, user := tenantName(tenant), mysqlUser(tenant)
	if err := m.server.CreateAccount(ctx, user, user, name); err != nil {
		return err
	}
	// No key, so that a replayed statement leaves a second row.
	if _, err := m.server.Admin.ExecContext(ctx, "CREATE TABLE "+name+".writes (id BIGINT)"); err != nil {
		return err
	}
	// It leaves a trace that pconn cannot see, and returns the last one.
	if _, err := m.server.Admin.ExecContext(ctx, "CREATE FUNCTION "+name+".autograph(who TEXT) RETURNS TEXT DETERMINISTIC "+
		"BEGIN DECLARE last TEXT DEFAULT COALESCE(@signed, who); SET @signed = who; RETURN last; END"); err != nil {
		return err
	}
	family := mysqlFamily{reuseOf(tenant), opts}
	if m.parents[family] == nil {
		if m.parents[family], err = mysql.New(mysql.Config{DSN: "tcp(" + addr + ")/", Reuse: family.reuse, Dial: dial, Pool: opts}); err != nil {
			return err
		}
	}
	m.sources[tenant], err = m.parents[family].Tenant(mysql.Tenant{User: user, Password: user, Database: name})
	if err != nil {
		return err
	}
	if isRouted(tenant) {
		m.dbs[tenant] = m.routedDB
	} else {
		m.dbs[tenant] = m.sources[tenant].OpenDB()
	}
	return nil
}

func (m *mysqlDB) reset(tenant int) { m.sources[tenant].Reset() }

func (m *mysqlDB) hold(ctx context.Context, tenant int) (io.Closer, error) {
	return m.connect(ctx, tenant)
}

func (m *mysqlDB) connect(ctx context.Context, tenant int) (*mysql.Conn, error) {
	if isRouted(tenant) {
		return m.router.Connect(ctx)
	}
	return m.sources[tenant].Connect(ctx)
}

type querier interface {
	ExecContext(context.Context, string, ...any) (sql.Result, error)
	QueryRowContext(context.Context, string, ...any) *sql.Row
	BeginTx(context.Context, *sql.TxOptions) (*sql.Tx, error)
}

const insert = "INSERT INTO writes VALUES (?)"

func (m *mysqlDB) request(ctx context.Context, tenant, id int) (outcome, error) {
	if rand.IntN(2) == 0 {
		return writeSQL(ctx, m.dbs[tenant], tenant, id)
	}
	conn, err := m.connect(ctx, tenant)
	if err != nil {
		return absent, err
	}
	if rand.IntN(4) > 0 { // Otherwise it is left to the scope.
		defer conn.Close()
	}
	if rand.IntN(5) > 0 {
		return writeSQL(ctx, conn, tenant, id)
	}
	// What no later borrower may find. One who inherited the transaction would lose
	// an acknowledged write, or commit this one.
	spoil := [][]string{
		{"SET @owner = 'someone'"},
		{"USE information_schema"},
		{"SET autocommit = 0"},
		{"CREATE TEMPORARY TABLE writes (id BIGINT)"},
		{"BEGIN", fmt.Sprintf("INSERT INTO writes VALUES (%d)", id)},
	}
	for _, statement := range spoil[rand.IntN(len(spoil))] {
		if _, err := conn.ExecContext(ctx, statement); err != nil {
			return absent, err
		}
	}
	return absent, nil
}

// elsewhere are the errors of a function call with no database, in a wrong one, and as a wrong account.
var elsewhere = []uint16{1046, 1305, 1370}

func writeSQL(ctx context.Context, q querier, tenant, id int) (outcome, error) {
	var session string
	err := q.QueryRowContext(ctx, "SELECT CONCAT_WS(' ', CURRENT_USER(), DATABASE(), autograph(CURRENT_USER()), @@autocommit + 0, @owner)").Scan(&session)
	if refusal, ok := errors.AsType[*official.MySQLError](err); ok && slices.Contains(elsewhere, refusal.Number) {
		return absent, fmt.Errorf("%w: a MySQL borrower is not where it should be: %w", errBroken, err)
	}
	if err != nil {
		return absent, err
	}
	if want := fmt.Sprintf("%s@%% %s %[1]s@%% 1", mysqlUser(tenant), tenantName(tenant)); session != want {
		return absent, fmt.Errorf("%w: a MySQL borrower got the session %q, want %q", errBroken, session, want)
	}

	if rand.IntN(2) == 0 {
		_, err := q.ExecContext(ctx, insert, id)
		return outcomeOf(err)
	}
	tx, err := q.BeginTx(ctx, nil)
	if err != nil {
		return absent, err
	}
	if _, err := tx.ExecContext(ctx, insert, id); err != nil || rand.IntN(10) == 0 {
		return absent, err // The Tx is forgotten.
	}
	return outcomeOf(tx.Commit())
}

func (m *mysqlDB) stored(ctx context.Context, tenant int, found func(int)) error {
	rows, err := m.server.Admin.QueryContext(ctx, "SELECT id FROM "+tenantName(tenant)+".writes")
	if err != nil {
		return err
	}
	defer rows.Close()
	for rows.Next() {
		var id int
		if err := rows.Scan(&id); err != nil {
			return err
		}
		found(id)
	}
	return rows.Err()
}
