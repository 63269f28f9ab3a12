package mysql_test

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/pconn/pconn/drivers/mysql"
	"github.com/pconn/pconn/internal/testing/load"
	"github.com/pconn/pconn/internal/testing/must"
	"github.com/pconn/pconn/internal/testing/server"
	"github.com/pconn/pconn/pool"
	"github.com/pconn/pconn/scope"
)

var errUnknownTenant = errors.New("no such tenant")

// routed is a Router, a handle on it, and its catalog.
type routed struct {
	*mysql.Router
	db      *sql.DB
	catalog sync.Map // of *mysql.Source, by tenant; "*" is for all others
	asked   atomic.Int64
}

func (r *rig) router() *routed {
	rt := new(routed)
	rt.Router = mysql.NewRouter(func(_ context.Context, tenant string) (*mysql.Source, error) {
		rt.asked.Add(1)
		for _, name := range []string{tenant, "*"} {
			if src, found := rt.catalog.Load(name); found {
				return src.(*mysql.Source), nil
			}
		}
		return nil, errUnknownTenant
	})
	rt.db = rt.OpenDB()
	r.Cleanup(func() { rt.db.Close() })
	return rt
}

// routeAll sends every tenant to one source.
func (r *rig) routeAll(src *mysql.Source) *routed {
	rt := r.router()
	rt.catalog.Store("*", src)
	return rt
}

// routeSchemas gives each tenant a database, whose table t has one row with the tenant's name.
func (r *rig) routeSchemas(cfg mysql.Config, tenants ...string) *routed {
	rt, parent := r.router(), r.source(cfg)
	for _, tenant := range tenants {
		database := r.user + "_" + tenant
		r.ok(r.srv.CreateAccount(background, r.user, password, database))
		r.admin(fmt.Sprintf("CREATE TABLE %s.t SELECT 1 AS id, '%s' AS v", database, tenant))
		rt.catalog.Store(tenant, must.Get(parent.Tenant(mysql.Tenant{Database: database}))(r))
	}
	return rt
}

func as(tenant string) context.Context { return pool.WithTenant(background, tenant) }

// within is a querier whose calls all have one context.
type within struct {
	ctx context.Context
	querier
}

func (w within) ExecContext(_ context.Context, query string, args ...any) (sql.Result, error) {
	return w.querier.ExecContext(w.ctx, query, args...)
}

func (w within) QueryRowContext(_ context.Context, query string, args ...any) *sql.Row {
	return w.querier.QueryRowContext(w.ctx, query, args...)
}

func (rt *routed) as(tenant string) querier { return within{as(tenant), rt.db} }

func (r *rig) tenantInfo(tenant string) (sum pool.PoolInfo) {
	for _, p := range r.reg.Info().Pools {
		if p.Tenant == tenant {
			sum.InUse += p.InUse
			sum.Waiting += p.Waiting
			sum.Sockets += p.Sockets
		}
	}
	return sum
}

func (r *rig) awaitWaiting(tenant string, n int) {
	r.Helper()
	server.Eventually(r, tenant+"'s callers to wait", func() bool { return r.tenantInfo(tenant).Waiting == n })
}

func TestOneHandleAndOneStatementServeEachTenantInItsDatabase(t *testing.T) {
	for _, options := range []string{"", "reuse=databases", "reuse=accounts", "reuse=databases&pool_ping_after=1h"} {
		t.Run(options, func(t *testing.T) {
			r := newRig(t)
			r.ok(r.reg.SetMaxConnsPerServer(3))
			tenants := []string{"a", "b", "c", "d", "e"}
			rt := r.routeSchemas(mysql.Config{DSN: r.dsn(options)}, tenants...)
			stmt := must.Get(rt.db.Prepare("SELECT v FROM t WHERE id = ?"))(t)
			defer stmt.Close()
			together(8, func(caller int) {
				for i := range 15 {
					tenant := tenants[(caller+i)%len(tenants)]
					var prepared, text string
					err := errors.Join(
						stmt.QueryRowContext(as(tenant), 1).Scan(&prepared),
						rt.db.QueryRowContext(as(tenant), "SELECT v FROM t").Scan(&text))
					if err != nil || prepared != tenant || text != tenant {
						t.Errorf("%s has read %q and %q: %v", tenant, prepared, text, err)
					}
				}
			})
			if asked := rt.asked.Load(); asked != int64(len(tenants)) {
				t.Errorf("resolve ran %d times for %d tenants", asked, len(tenants))
			}
			if moves := r.reg.Info().Stats[r.addr].Moves; strings.Contains(options, "databases") && moves == 0 {
				t.Error("no connection moved")
			}
		})
	}
}

func TestACallWithNoTenantNeverRuns(t *testing.T) {
	r := newRig(t)
	rt := r.routeAll(r.source(mysql.Config{}))
	const insert = "INSERT INTO t VALUES (1, '')"
	stmt := must.Get(rt.db.PrepareContext(as("a"), insert))(t)
	defer stmt.Close()
	for _, ctx := range []context.Context{background, as(""), pool.WithTenant(as("a"), "")} {
		r.exec(rt.as("a"), "DO 1") // The handle's only connection has just been a tenant's.
		r.is(errOf(rt.db.ExecContext(ctx, insert)), pool.ErrNoTenant)
		r.is(errOf(stmt.ExecContext(ctx)), pool.ErrNoTenant)
		r.is(errOf(rt.db.BeginTx(ctx, nil)), pool.ErrNoTenant)
		r.is(errOf(rt.Connect(ctx)), pool.ErrNoTenant)
		r.is(rt.db.PingContext(ctx), pool.ErrNoTenant)
	}
	r.want(rt.as("a"), "SELECT COUNT(*) FROM t", "0")
}

func TestATxOrConnBelongsToTheTenantWhoBeganIt(t *testing.T) {
	r := newRig(t)
	rt := r.routeSchemas(mysql.Config{}, "a", "b")
	type owned interface {
		querier
		PrepareContext(context.Context, string) (*sql.Stmt, error)
	}
	check := func(q owned) {
		t.Helper()
		const update = "UPDATE t SET v = 'stray'"
		r.is(errOf(q.ExecContext(as("b"), update)), pool.ErrWrongTenant)
		r.is(errOf(q.PrepareContext(as("b"), update)), pool.ErrWrongTenant)
		stmt := must.Get(q.PrepareContext(background, update))(t)
		defer stmt.Close()
		r.is(errOf(stmt.ExecContext(as("b"))), pool.ErrWrongTenant)
		r.want(q, "SELECT v FROM t", "a")
		r.want(within{as("a"), q}, "SELECT v FROM t", "a")
	}
	for range 2 { // First on a new connection of the handle, then on one that was b's.
		conn := must.Get(rt.db.Conn(as("a")))(t)
		r.ok(conn.Raw(func(c any) error { return c.(interface{ ResetSession(context.Context) error }).ResetSession(as("b")) }))
		check(conn)
		r.ok(conn.Close())
		tx := must.Get(rt.db.BeginTx(as("a"), nil))(t)
		check(tx)
		r.ok(tx.Commit())
		r.want(rt.as("b"), "SELECT v FROM t", "b")
	}
	conn := must.Get(rt.Connect(as("a")))(t)
	check(conn)
	r.ok(conn.Close())
	r.is(errOf(conn.ExecContext(as("a"), "DO 1")), sql.ErrConnDone)
	if !strings.Contains(conn.String(), r.user+"_a") {
		t.Errorf("the connection calls itself %s", conn)
	}
}

// database/sql opens a connection for one who waits with a context of its own.
func TestACallerWhoWaitedInTheHandleGetsItsOwnTenant(t *testing.T) {
	r := newRig(t)
	rt := r.routeSchemas(mysql.Config{}, "a", "b")
	rt.db.SetMaxOpenConns(1)
	first := must.Get(rt.db.Conn(as("a")))(t)
	var tx *sql.Tx
	wait := r.start(func() (err error) { tx, err = rt.db.BeginTx(as("b"), nil); return err })
	server.Eventually(t, "b to wait", func() bool { return rt.db.Stats().WaitCount == 1 })
	r.is(first.Raw(func(any) error { return driver.ErrBadConn }), driver.ErrBadConn)
	r.ok(wait())
	defer tx.Rollback()
	r.is(errOf(tx.ExecContext(as("a"), "DO 1")), pool.ErrWrongTenant)
	r.want(tx, "SELECT v FROM t", "b")
}

func TestPrepareOnARoutedHandleMeetsNoTenantsTrouble(t *testing.T) {
	r := newRig(t)
	rt := r.routeSchemas(mysql.Config{}, "a", "b")
	r.ok(r.reg.Block(pool.Match{Tenant: "a"}))
	stmt := must.Get(rt.db.PrepareContext(as("a"), "SELECT v FROM t"))(t)
	defer stmt.Close()
	r.is(errOf(stmt.ExecContext(as("a"))), pool.ErrBlocked)
	r.ok(errOf(stmt.ExecContext(as("b"))))

	tx := must.Get(rt.db.BeginTx(as("b"), nil))(t)
	defer tx.Rollback()
	r.is(errOf(tx.Prepare("SELEKT")), serverError(1064))
}

func TestWhatResolveCannotAnswerIsAnError(t *testing.T) {
	r := newRig(t)
	rt := r.router()
	r.is(rt.db.PingContext(as("a")), errUnknownTenant)
	for _, src := range []*mysql.Source{nil, {}} {
		rt.catalog.Store("a", src)
		if err := rt.db.PingContext(as("a")); err == nil || !strings.Contains(err.Error(), `tenant "a"`) {
			t.Errorf("got %v", err)
		}
	}
	if _, err := mysql.NewRouter(nil).Connect(as("a")); err == nil {
		t.Error("a router with no function has connected")
	}
	rt.catalog.Store("a", r.source(mysql.Config{}))
	r.ok(rt.db.PingContext(as("a")))
}

func TestACallerWhoQueuedBeforeForgetIsRoutedAnew(t *testing.T) {
	r := newRig(t)
	rt := r.routeSchemas(mysql.Config{Pool: one}, "old", "new")
	moveTo := func(name string) {
		src, _ := rt.catalog.Load(name)
		rt.catalog.Store("a", src)
	}
	moveTo("old")
	defer must.Get(rt.Connect(as("a")))(t).Close()
	var got string
	wait := r.start(func() error { return rt.db.QueryRowContext(as("a"), "SELECT v FROM t").Scan(&got) })
	r.awaitWaiting("a", 1)
	moveTo("new")
	rt.Forget("a")
	if r.ok(wait()); got != "new" {
		t.Errorf("the caller ran in the %s database", got)
	}
	for reason, n := range r.reg.Info().Stats[r.addr].Failures {
		if n > 0 {
			t.Errorf("%d checkouts count as failed for the reason %s", n, reason)
		}
	}
}

func TestRetiringOrOffboardingATenantForgetsOnlyItsRoute(t *testing.T) {
	r := newRig(t)
	rt := r.routeAll(r.source(mysql.Config{}))
	for i, act := range []func(pool.Match) error{
		func(pool.Match) error { return nil },
		r.reg.Retire,
		func(m pool.Match) error { return r.reg.Offboard(background, m) },
	} {
		r.ok(act(pool.Match{Tenant: "a"}))
		r.exec(rt.as("a"), "DO 1")
		r.exec(rt.as("b"), "DO 1")
		if asked := rt.asked.Load(); asked != int64(2+i) {
			t.Errorf("after step %d resolve has run %d times", i, asked)
		}
	}
}

func TestTenantsOfOneDatabasePassAConnectionOnAtNoCost(t *testing.T) {
	for _, options := range []string{"", "reuse=databases", "reuse=accounts"} {
		t.Run(options, func(t *testing.T) {
			r := newRig(t)
			rt := r.routeAll(r.source(mysql.Config{DSN: r.dsn(options), Pool: pool.Options{PingAfter: time.Hour}}))
			stmt := must.Get(rt.db.Prepare("DO ?"))(t)
			defer stmt.Close()
			r.ok(errOf(stmt.ExecContext(as("first"), 1)))
			costs := map[string]func() int64{}
			for _, name := range []string{"Connections", "Com_stmt_prepare", "Com_admin_commands", "Com_change_db", "Com_set_option"} {
				costs[name] = r.counter(name)
			}
			for i := range 50 {
				r.ok(errOf(stmt.ExecContext(as(fmt.Sprint("t", i)), 1)))
			}
			for name, cost := range costs {
				if n := cost(); n != 0 {
					t.Errorf("%s has gone up by %d", name, n)
				}
			}
		})
	}
}

func TestTenantsOfOneDatabaseHaveALimitEach(t *testing.T) {
	r := newRig(t)
	rt := r.routeAll(r.source(mysql.Config{Pool: one}))
	const name = `a"<b>`
	defer must.Get(rt.Connect(as(name)))(t).Close()
	r.exec(rt.as("b"), "DO 1")
	err := hang(as(name), rt.db.PingContext)
	if r.is(err, pool.ErrTimeout); !strings.Contains(err.Error(), "<b>") {
		t.Errorf("the error does not name the tenant: %v", err)
	}
}

func TestAKeptSessionAndItsLossAreItsTenantsAlone(t *testing.T) {
	r := newRig(t)
	kept := mysql.Config{Sessions: mysql.KeepSessions, Pool: one}
	rt := r.routeAll(r.source(kept))
	a, b := rt.as("a"), rt.as("b")
	if r.id(a) == r.id(b) {
		t.Error("a kept session has passed to another tenant")
	}
	r.exec(a, "BEGIN")
	r.exec(b, "SET @mine = 'b'")
	r.want(a, "SELECT @mine", "NULL")

	r.ok(r.reg.Offboard(background, pool.Match{Tenant: "a"}))
	r.want(b, "SELECT @mine", "b")
	r.is(errOf(a.ExecContext(background, "DO 1")), mysql.ErrSessionLost)

	r.exec(a, "BEGIN")
	rt.Forget("a")
	left := r.id(a) // The same route again loses nothing.
	kept.DSN = r.dsn("parseTime=true")
	rt.catalog.Store("a", r.source(kept))
	rt.Forget("a")
	r.is(errOf(a.ExecContext(background, "COMMIT")), mysql.ErrSessionLost)
	r.awaitThreads("ID = "+left, 0)
	r.want(b, "SELECT @mine", "b")

	rt.catalog.Store("clean", r.source(mysql.Config{}))
	r.is(errOf(rt.db.ExecContext(as("clean"), "BEGIN")), mysql.ErrNeedsConn)
}

func TestAWrongPasswordOnACommonAccountIsTriedForAllTenantsTogether(t *testing.T) {
	r := newRig(t)
	parent := r.source(mysql.Config{Password: "wrong"})
	rt := r.router()
	refused := r.counter("Aborted_connects")
	const requests = 200
	for i := range requests {
		tenant := fmt.Sprint("t", i)
		rt.catalog.Store(tenant, must.Get(parent.Tenant(mysql.Tenant{Database: tenant}))(t))
		r.is(rt.db.PingContext(as(tenant)), serverError(1045))
	}
	n := refused()
	if t.Logf("%d refused logins in %d requests", n, requests); n > requests/10 {
		t.Fail()
	}
}

func TestResetReachesRoutedPoolsAndMinIdleDoesNot(t *testing.T) {
	r := newRig(t)
	src := r.source(mysql.Config{Pool: pool.Options{MinIdle: 3}})
	rt := r.routeAll(src)
	before := r.id(rt.as("a"))
	for i := range 20 {
		r.exec(rt.as(fmt.Sprint("t", i)), "DO 1")
	}
	if dials := r.reg.Info().Stats[r.addr].Dials; dials > 3 {
		t.Errorf("%d dials with a MinIdle of 3", dials)
	}
	src.Reset()
	r.awaitThreads("ID = "+before, 0)
}

func TestRoutedCallsKeepTheirClassAndScope(t *testing.T) {
	r := newRig(t)
	r.ok(r.reg.SetClass("batch", pool.Class{Max: 1}))
	rt := r.routeAll(r.source(mysql.Config{}))
	r.ok(scope.Run(pool.WithClass(background, "batch"), func(ctx context.Context, _ *scope.Scope) error {
		must.Get(rt.Connect(pool.WithTenant(ctx, "a")))(t) // It is left to the scope.
		r.is(hang(pool.WithClass(as("b"), "batch"), rt.db.PingContext), pool.ErrTimeout)
		return rt.db.PingContext(as("b"))
	}))
	if n := r.total().InUse; n != 0 {
		t.Errorf("%d leases outlive the scope", n)
	}
}

func TestARoutedTenantOnAListOfHostsFollowsTargetsAndThePrimary(t *testing.T) {
	r := newClusterRig(t)
	rt := r.routeAll(r.source(mysql.Config{}))
	r.wantHost(within{as("a"), rt.db}, 0) // The watcher now logs in on behalf of a.
	r.awaitRoles("primary replica replica")
	onReplica := mysql.WithTarget(as("b"), mysql.TargetReplica)
	if r.hostFor(onReplica, rt.db) == 0 {
		t.Error("the primary has served TargetReplica")
	}
	for i := range 5 {
		r.exec(rt.as("b"), "INSERT INTO ledger VALUES (1)")
		read := mysql.ReadAfter(mysql.WithTarget(as("b"), mysql.TargetPreferReplica), time.Now())
		r.want(within{read, rt.db}, "SELECT COUNT(*) FROM ledger", fmt.Sprint(i+1))
	}

	// Neither tenant's hold keeps the watcher from noticing a new primary.
	releaseA := must.Get(r.reg.Hold(background, pool.Match{Tenant: "a"}))(t)
	releaseB := must.Get(r.reg.Hold(background, pool.Match{Tenant: "b"}))(t)
	defer releaseB()
	var got string
	wait := r.start(func() error { return rt.db.QueryRowContext(as("a"), "SELECT DATABASE()").Scan(&got) })
	r.awaitWaiting("a", 1)
	r.promote(1)
	r.awaitRoles("replica primary replica")
	r.wantHost(rt.as("c"), 1)

	rt.catalog.Store("a", r.source(mysql.Config{Database: "information_schema"}))
	releaseA()
	if r.ok(wait()); got != "information_schema" {
		t.Errorf("the held caller ran in %s", got)
	}
	if slices.ContainsFunc(r.reg.Info().Pools, func(p pool.PoolInfo) bool { return p.Tenant != "" && p.PersistID != "" }) {
		t.Errorf("a watcher has a tenant: %+v", r.reg.Info().Pools)
	}
}

func TestThreeSlowTenantsFailNoOtherTenantsRequest(t *testing.T) {
	r := newRig(t)
	const budget, slowTenants, slowQueries = 20, 3, 32
	r.ok(r.reg.SetMaxConnsPerServer(budget))
	rt := r.routeAll(r.source(mysql.Config{Pool: pool.Options{WaitTimeout: time.Minute}}))
	slow, stop := context.WithCancel(background)
	defer stop()
	wait := r.start(func() error {
		together(slowTenants*slowQueries, func(i int) {
			ctx := pool.WithTenant(slow, fmt.Sprint("slow", i%slowTenants))
			r.is(errOf(rt.db.ExecContext(ctx, "DO SLEEP(60)")), context.Canceled)
		})
		return nil
	})
	server.Eventually(t, "the slow tenants to have all that they can get", func() bool {
		total := r.total()
		return total.InUse >= budget-1 && total.InUse+total.Waiting == slowTenants*slowQueries
	})

	outcomes := load.Plan{PerSecond: 100, For: 1500 * time.Millisecond, Deadline: 10 * time.Second}.Run(background, func(ctx context.Context, i int) error {
		return errOf(rt.db.ExecContext(pool.WithTenant(ctx, fmt.Sprint("t", i%40)), "DO 1"))
	})
	t.Logf("%d served; the slowest took %v", outcomes.Served(), outcomes.Took(1))
	if failed := outcomes.Failed(); len(failed) > 0 {
		t.Errorf("%d requests failed, the first with %v", len(failed), failed[0].Err)
	}
	stop()
	r.ok(wait())
}
