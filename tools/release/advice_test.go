package release

import (
	"context"
	"database/sql"
	"errors"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/pconn/pconn/drivers/mongo"
	"github.com/pconn/pconn/drivers/mysql"
	"github.com/pconn/pconn/internal/testing/must"
	"github.com/pconn/pconn/internal/testing/server"
	"github.com/pconn/pconn/internal/testing/testreg"
	"github.com/pconn/pconn/pool"
)

// These tests hold the manual's warnings and advice to what pconn really does.

// newSource gives the source a registry of its own, with that budget.
func newSource(t *testing.T, cfg mysql.Config, budget int) (*mysql.Source, *pool.Registry) {
	reg := testreg.New(t, pool.Config{MaxConnsPerServer: budget})
	cfg.Pool.Registry = reg
	return must.Get(mysql.New(cfg))(t), reg
}

func openDB(t *testing.T, src *mysql.Source) *sql.DB {
	db := src.OpenDB()
	t.Cleanup(func() { must.OK(t, db.Close()) })
	return db
}

func TestTheManualsAdviceOnMySQL(t *testing.T) {
	mysqld := server.Start(t, server.MySQLConfig{})
	must.OK(t, mysqld.CreateAccount(t.Context(), "app", "pw", "acme"))
	for name, test := range map[string]func(*testing.T, *server.MySQL){
		"Stats counts callers":                      testStatsCountsCallers,
		"a reopened handle keeps its login":         testAReopenedHandleKeepsItsLogin,
		"a deadline in a wait is wrapped":           testADeadlineInAWaitIsWrapped,
		"a caller's values do not reach the dialer": testValuesDoNotReachTheDialer,
		"common and own accounts mix":               testCommonAndOwnAccountsMix,
		"a tool with no context gets a class":       testAToolWithNoContextGetsAClass,
	} {
		t.Run(name, func(t *testing.T) { test(t, mysqld) })
	}
}

func testStatsCountsCallers(t *testing.T, mysqld *server.MySQL) {
	src, reg := newSource(t, mysql.Config{DSN: mysqld.DSN("app", "pw", "acme")}, 2)
	db := openDB(t, src)
	ctx, hangUp := context.WithCancel(t.Context())
	var callers sync.WaitGroup
	defer callers.Wait()
	defer hangUp()
	for range 10 {
		callers.Go(func() { _, _ = db.ExecContext(ctx, "DO SLEEP(600)") }) // It ends with the hang-up.
	}
	server.Eventually(t, "eight callers wait in pconn", func() bool { return reg.Info().Waiting == 8 })
	if stats := db.Stats(); stats.InUse != 10 || stats.WaitCount != 0 {
		t.Errorf("Stats has %d in use and %d waits, want 10 and 0", stats.InUse, stats.WaitCount)
	}
}

func testAReopenedHandleKeepsItsLogin(t *testing.T, mysqld *server.MySQL) {
	must.OK(t, mysqld.CreateAccount(t.Context(), "leaver", "pw", "acme"))
	src, _ := newSource(t, mysql.Config{DSN: mysqld.DSN("leaver", "pw", "acme")}, 1)
	first := src.OpenDB()
	must.OK(t, first.PingContext(t.Context()))
	must.OK(t, first.Close())
	must.Get(mysqld.Admin.ExecContext(t.Context(), "ALTER USER leaver IDENTIFIED BY 'another'"))(t)

	reopened := openDB(t, src)
	must.OK(t, reopened.PingContext(t.Context()))
	src.Reset()
	if reopened.PingContext(t.Context()) == nil {
		t.Error("the old password still works after Reset")
	}
}

func testADeadlineInAWaitIsWrapped(t *testing.T, mysqld *server.MySQL) {
	src, _ := newSource(t, mysql.Config{DSN: mysqld.DSN("app", "pw", "acme")}, 1)
	defer must.Get(src.Connect(t.Context()))(t).Close()
	db := openDB(t, src)
	// On a busy machine the deadline can pass before the wait begins.
	var err error
	server.Eventually(t, "a caller times out in the queue", func() bool {
		ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
		defer cancel()
		err = db.PingContext(ctx)
		return errors.Is(err, pool.ErrTimeout)
	})
	if !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("%v does not match context.DeadlineExceeded", err)
	}
}

func testValuesDoNotReachTheDialer(t *testing.T, mysqld *server.MySQL) {
	type callersKey struct{}
	var dialed, sawValue atomic.Bool
	dial := func(ctx context.Context, network, address string) (net.Conn, error) {
		dialed.Store(true)
		sawValue.Store(ctx.Value(callersKey{}) != nil)
		return new(net.Dialer).DialContext(ctx, network, address)
	}
	src, _ := newSource(t, mysql.Config{DSN: mysqld.DSN("app", "pw", "acme"), Dial: dial}, 1)
	must.OK(t, openDB(t, src).PingContext(context.WithValue(t.Context(), callersKey{}, true)))
	if !dialed.Load() || sawValue.Load() {
		t.Errorf("dialed: %t, with the caller's value: %t", dialed.Load(), sawValue.Load())
	}
}

func testCommonAndOwnAccountsMix(t *testing.T, mysqld *server.MySQL) {
	if mysqld.MariaDB {
		t.Skip("pconn never changes accounts on MariaDB")
	}
	must.OK(t, mysqld.CreateAccount(t.Context(), "globex", "own", "globex"))
	parent, _ := newSource(t, mysql.Config{DSN: mysqld.DSN("app", "pw", "") + "?reuse=accounts"}, 1)
	threads := map[int]bool{}
	for want, tenant := range map[string]mysql.Tenant{
		"app@% in acme":      {Database: "acme"},
		"globex@% in globex": {Database: "globex", User: "globex", Password: "own"},
	} {
		var got string
		var thread int
		db := openDB(t, must.Get(parent.Tenant(tenant))(t))
		must.OK(t, db.QueryRowContext(t.Context(), "SELECT CONCAT(CURRENT_USER(), ' in ', DATABASE()), CONNECTION_ID()").Scan(&got, &thread))
		if got != want {
			t.Errorf("ran as %s, want %s", got, want)
		}
		threads[thread] = true
	}
	if len(threads) != 1 {
		t.Errorf("the tenants used the connections %v, want one for both", threads)
	}
}

func testAToolWithNoContextGetsAClass(t *testing.T, mysqld *server.MySQL) {
	parent, reg := newSource(t, mysql.Config{DSN: mysqld.DSN("app", "pw", "") + "?pool_class=batch"}, 10)
	must.OK(t, reg.SetClass("batch", pool.Class{Max: 1}))
	db := openDB(t, must.Get(parent.Tenant(mysql.Tenant{Database: "acme"}))(t))
	tx := must.Get(db.Begin())(t)
	second := make(chan error)
	go func() { second <- db.Ping() }()
	server.Eventually(t, "the second call waits at the class's Max", func() bool {
		return slices.ContainsFunc(reg.Info().Pools, func(p pool.PoolInfo) bool { return p.Full == pool.LimitClass })
	})
	must.OK(t, tx.Rollback())
	must.OK(t, <-second)
}

func TestTheManualsAdviceOnShare(t *testing.T) {
	mongod := server.Start(t, server.MongoConfig{})
	must.OK(t, mongod.CreateUser(t.Context(), "app", "pw", "shop"))
	reg := must.Get(pool.NewRegistry(pool.Config{}))(t)
	src := must.Get(mongo.New(mongo.Config{URI: mongod.URI("app", "pw", "shop"), Pool: pool.Options{Registry: reg}}))(t)

	first := must.Get(src.Share(t.Context()))(t)
	defer first.Close()
	src.Reset()
	second := must.Get(src.Share(t.Context()))(t)
	if first.Client() == second.Client() {
		t.Error("a Share after Reset has the old client")
	}
	must.OK(t, second.Close())

	ctx, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
	defer cancel()
	if err := reg.Shutdown(ctx); !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("Shutdown under a held Share returned %v, want it to wait until its deadline", err)
	}
}
