package mysql_test

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	gomysql "github.com/go-sql-driver/mysql"

	"github.com/pconn/pconn/drivers/mysql"
	"github.com/pconn/pconn/internal/testing/must"
	"github.com/pconn/pconn/internal/testing/probe"
	"github.com/pconn/pconn/internal/testing/proxy"
	"github.com/pconn/pconn/internal/testing/server"
	"github.com/pconn/pconn/internal/testing/testreg"
	"github.com/pconn/pconn/pool"
)

// The tests read the server's global counters, so none runs in parallel.
var shared = server.Share(server.MySQLConfig{Flags: []string{"--max-connections=151", "--local-infile=ON"}})

func TestMain(m *testing.M) { os.Exit(server.Run(m)) }

const password = "s3cr3t-Pw"

var (
	background = context.Background()
	names      atomic.Int64
)

// rig is a registry, and an account whose database has the same name and a table t.
type rig struct {
	*testing.T
	srv  *server.MySQL
	reg  *pool.Registry
	user string
	addr string // of the server, or of the proxy before it
	logs probe.Log
}

func newRig(t *testing.T) *rig { return newRigOn(t, shared.Get(t)) }

func newRigOn(t *testing.T, srv *server.MySQL) *rig {
	t.Helper()
	r := &rig{T: t, srv: srv, addr: srv.Addr}
	r.user = r.newAccount()
	r.admin("CREATE TABLE " + r.user + ".t (id INT PRIMARY KEY, v VARCHAR(100)) ENGINE=InnoDB")
	t.Cleanup(func() {
		if strings.Contains(r.logs.String(), password) {
			t.Errorf("the log shows the password:\n%s", r.logs.String())
		}
	})
	r.reg = testreg.New(t, pool.Config{Logger: slog.New(slog.NewTextHandler(&r.logs, nil))})
	return r
}

func (r *rig) newAccount() string {
	name := fmt.Sprintf("u%d", names.Add(1))
	r.ok(r.srv.CreateAccount(background, name, password, name))
	return name
}

// proxy puts a fault proxy before the sources that are made from here on.
func (r *rig) proxy() *proxy.Proxy {
	p := proxy.Start(r.T, r.srv.Addr)
	r.addr = p.Addr()
	return p
}

func (r *rig) dsn(options string) string {
	return strings.TrimSuffix(fmt.Sprintf("%s:%s@tcp(%s)/%[1]s?%[4]s", r.user, password, r.addr, options), "?")
}

// source fills in the rig's DSN and registry. So that a loaded machine cannot fail
// a ping, the timeout is long unless cfg has one.
func (r *rig) source(cfg mysql.Config) *mysql.Source {
	r.Helper()
	if cfg.DSN == "" {
		cfg.DSN = r.dsn("")
	}
	if cfg.Pool.PingTimeout == 0 {
		cfg.Pool.PingTimeout = time.Minute
	}
	cfg.Pool.Registry = r.reg
	return must.Get(mysql.New(cfg))(r)
}

func (r *rig) open(cfg mysql.Config) *sql.DB {
	r.Helper()
	db := r.source(cfg).OpenDB()
	r.Cleanup(func() { db.Close() })
	return db
}

// plain opens the account with the official driver alone.
func (r *rig) plain(options string) *sql.DB {
	db := must.Get(sql.Open("mysql", r.srv.DSN(r.user, password, r.user)+"?"+options))(r)
	r.Cleanup(func() { db.Close() })
	return db
}

func (r *rig) connect(src *mysql.Source) *mysql.Conn {
	r.Helper()
	conn := must.Get(src.Connect(background))(r)
	r.Cleanup(func() { conn.Close() })
	return conn
}

type querier interface {
	ExecContext(context.Context, string, ...any) (sql.Result, error)
	QueryRowContext(context.Context, string, ...any) *sql.Row
}

func (r *rig) exec(q querier, query string, args ...any) {
	r.Helper()
	if _, err := q.ExecContext(background, query, args...); err != nil {
		r.Fatalf("%s: %v", query, err)
	}
}

func (r *rig) admin(query string, args ...any) {
	r.Helper()
	r.exec(r.srv.Admin, query, args...)
}

// get returns a query's one value, or "NULL".
func (r *rig) get(q querier, query string, args ...any) string {
	r.Helper()
	var v sql.NullString
	if err := q.QueryRowContext(background, query, args...).Scan(&v); err != nil {
		r.Fatalf("%s: %v", query, err)
	}
	if !v.Valid {
		return "NULL"
	}
	return v.String
}

func (r *rig) want(q querier, query, want string) {
	r.Helper()
	if got := r.get(q, query); got != want {
		r.Errorf("%s = %s, want %s", query, got, want)
	}
}

func (r *rig) id(q querier) string {
	r.Helper()
	return r.get(q, "SELECT CONNECTION_ID()")
}

// counter returns a function that tells how far a server counter has moved since.
func (r *rig) counter(name string) func() int64 {
	start := must.Get(r.srv.Status(background, name))(r)
	return func() int64 { return must.Get(r.srv.Status(background, name))(r) - start }
}

// threads counts the account's threads on the server that meet an SQL condition.
func (r *rig) threads(condition string) (n int) {
	r.Helper()
	query := "SELECT COUNT(*) FROM information_schema.PROCESSLIST WHERE USER = ? AND " + condition
	r.ok(r.srv.Admin.QueryRow(query, r.user).Scan(&n))
	return n
}

func (r *rig) awaitThreads(condition string, n int) {
	r.Helper()
	server.Eventually(r, fmt.Sprintf("%d threads where %s", n, condition), func() bool { return r.threads(condition) == n })
}

func (r *rig) awaitLog(text string) {
	r.Helper()
	server.Eventually(r, "the log to say "+text, func() bool { return strings.Contains(r.logs.String(), text) })
}

// settledLog shuts the registry down and returns all that it logged.
func (r *rig) settledLog() string {
	r.ok(r.reg.Shutdown(background))
	last := "end of the log"
	r.reg.Logger().Warn(last)
	r.awaitLog(last)
	log := strings.TrimSpace(r.logs.String())
	return log[:strings.LastIndex(log, "\n")+1]
}

// total sums the registry's pools.
func (r *rig) total() (sum pool.PoolInfo) {
	for _, p := range r.reg.Info().Pools {
		sum.InUse += p.InUse
		sum.InPool += p.InPool
		sum.Waiting += p.Waiting
		sum.Sockets += p.Sockets
	}
	return sum
}

// warm leaves n idle connections.
func (r *rig) warm(src *mysql.Source, n int) {
	r.Helper()
	for range n {
		defer r.connect(src).Close()
	}
}

func (r *rig) ok(err error) {
	r.Helper()
	must.OK(r, err)
}

func (r *rig) is(err, target error) {
	r.Helper()
	if !errors.Is(err, target) {
		r.Errorf("got the error %v, want %v", err, target)
	}
}

func serverError(number uint16) error { return &gomysql.MySQLError{Number: number} }

func errOf[T any](_ T, err error) error { return err }

// together runs f on n goroutines.
func together(n int, f func(i int)) {
	var wg sync.WaitGroup
	for i := range n {
		wg.Go(func() { f(i) })
	}
	wg.Wait()
}

// start runs f on a goroutine. The result waits for it, and fails the test if it hangs.
func (r *rig) start(f func() error) (wait func() error) {
	done := make(chan error, 1)
	go func() { done <- f() }()
	return func() error {
		r.Helper()
		select {
		case err := <-done:
			return err
		case <-time.After(30 * time.Second):
			r.Fatal("the call hangs")
			return nil
		}
	}
}

// tapping returns a dialer whose sockets send what tap makes of each write.
func tapping(tap func(socket net.Conn, sent []byte) []byte) func(context.Context, string, string) (net.Conn, error) {
	return func(ctx context.Context, network, address string) (net.Conn, error) {
		conn, err := new(net.Dialer).DialContext(ctx, network, address)
		return tappedSocket{conn, tap}, err
	}
}

type tappedSocket struct {
	net.Conn
	tap func(net.Conn, []byte) []byte
}

func (s tappedSocket) Write(p []byte) (int, error) { return s.Conn.Write(s.tap(s.Conn, p)) }
