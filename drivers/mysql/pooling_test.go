package mysql_test

import (
	"context"
	"database/sql"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/pconn/pconn/drivers/mysql"
	"github.com/pconn/pconn/internal/testing/must"
	"github.com/pconn/pconn/internal/testing/probe"
	"github.com/pconn/pconn/internal/testing/server"
	"github.com/pconn/pconn/pool"
)

func TestThousandConnectsDialOnce(t *testing.T) {
	r := newRig(t)
	src := r.source(mysql.Config{})
	dials, pings := r.counter("Connections"), r.counter("Com_admin_commands")
	for range 1000 {
		r.ok(must.Get(src.Connect(background))(t).Close())
	}
	if dials() != 1 || pings() != 999 {
		t.Errorf("%d dials and %d pings, want 1 and 999", dials(), pings())
	}
	if log := r.settledLog(); log != "" {
		t.Errorf("a healthy pool logged:\n%s", log)
	}
}

func TestShortWaysShareOnePool(t *testing.T) {
	r := newRig(t)
	defer must.Get(mysql.New(mysql.Config{DSN: r.dsn("")}))(t).Reset()
	conn := must.Get(mysql.Connect(background, r.dsn("")))(t)
	id := r.id(conn)
	conn.Close()

	url := fmt.Sprintf("mysql://%s:%s@%s/%[1]s", r.user, password, r.addr)
	for _, db := range []*sql.DB{must.Get(mysql.Open(r.dsn("")))(t), must.Get(sql.Open("pconn-mysql", url))(t)} {
		r.want(db, "SELECT CONNECTION_ID()", id)
		db.Close()
	}
}

func TestEachPartOfTheKeyKeepsConnectionsApart(t *testing.T) {
	r := newRig(t)
	other := r.newAccount()
	r.admin("GRANT ALL ON " + other + ".* TO " + r.user)
	r.admin("GRANT ALL ON " + r.user + ".* TO " + other)
	base := r.dsn("")
	r.proxy()
	seen := map[string]string{}
	for name, cfg := range map[string]mysql.Config{
		"base":           {DSN: base},
		"host":           {DSN: strings.Replace(base, "tcp("+r.srv.Addr, "unix("+r.srv.Socket, 1)},
		"port":           {DSN: r.dsn("")},
		"user":           {DSN: base, User: other},
		"database":       {DSN: base, Database: other},
		"persist in DSN": {DSN: base + "?persist=a"},
		"PersistID":      {DSN: base + "?persist=a", Pool: pool.Options{PersistID: "b"}},
		"variable":       {DSN: base + "?time_zone=%27%2B01:00%27"},
		"kept sessions":  {DSN: base, Sessions: mysql.KeepSessions},
	} {
		id := r.id(r.open(cfg))
		if seen[id] != "" {
			t.Errorf("%s shares a connection with %s", name, seen[id])
		}
		seen[id] = name
		r.want(r.open(cfg), "SELECT CONNECTION_ID()", id)
	}
	r.is(errOf(r.source(mysql.Config{DSN: base, Password: "wrong"}).Connect(background)), serverError(1045))
}

func TestCheckoutReplacesDeadConnections(t *testing.T) {
	r := newRig(t)
	for _, pingAfter := range []time.Duration{0, pool.Never} { // Without a ping, the driver's peek sees the close.
		db := r.open(mysql.Config{Pool: pool.Options{PingAfter: pingAfter}})
		id := r.id(db)
		r.admin("KILL " + id)
		r.awaitThreads("ID = "+id, 0)
		if r.id(db) == id {
			t.Error("the killed connection answered")
		}
	}
	r.awaitLog("the MySQL driver reports")
}

func TestIdleConnectionsGoBeforeWaitTimeout(t *testing.T) {
	r := newRig(t)
	db := r.open(mysql.Config{DSN: r.dsn("wait_timeout=1")})
	r.id(db)
	server.Eventually(t, "the pool to close it", func() bool { return r.total().Sockets == 0 })
	r.want(db, "SELECT 1", "1")

	// A timeout that the dial could not know of is left to the ping.
	db = r.open(mysql.Config{Sessions: mysql.KeepSessions})
	id := r.id(db)
	r.exec(db, "SET wait_timeout = 1")
	r.awaitThreads("ID = "+id, 0)
	r.want(db, "SELECT 1", "1")
}

func TestBudgetAboveMaxConnectionsWarns(t *testing.T) {
	r := newRig(t)
	r.ok(r.reg.SetMaxConnsPerServer(152))
	r.id(r.open(mysql.Config{}))
	r.awaitLog("151")
}

func TestTwoHundredTenantsStayWithinBudget(t *testing.T) {
	r := newRig(t)
	const tenants, callers, queries, budget = 200, 400, 3200, 100
	dbs := make([]*sql.DB, tenants)
	name := func(i int) string { return fmt.Sprintf("%s_%d", r.user, i) }
	var sockets probe.Sockets
	for i := range dbs {
		r.ok(r.srv.CreateAccount(background, name(i), password, ""))
		dbs[i] = r.open(mysql.Config{
			DSN: r.srv.DSN(name(i), password, ""), Dial: sockets.Dial,
			Pool: pool.Options{WaitTimeout: 5 * time.Minute, DialTimeout: time.Minute},
		})
		dbs[i].SetMaxIdleConns(50)
	}
	// Under load some slot is always dialing or closing, so only this is sure to fill the budget.
	for _, db := range dbs[:budget] {
		r.want(db, "SELECT 1", "1")
	}
	r.admin("FLUSH STATUS")
	refused := r.counter("Connection_errors_max_connections") // MariaDB has just reset it.
	together(callers, func(int) {
		for range queries / callers {
			tenant := rand.IntN(tenants)
			var user string
			if err := dbs[tenant].QueryRow("SELECT CURRENT_USER()").Scan(&user); err != nil || user != name(tenant)+"@%" {
				t.Errorf("tenant %s got %q, %v", name(tenant), user, err)
				return
			}
		}
	})
	if sockets.Peak() != budget || refused() != 0 {
		t.Errorf("%d sockets at the peak and %d refused, want %d and 0", sockets.Peak(), refused(), budget)
	}
	// A thread still counts for a moment after it has closed its socket. With no wait for its EOF, this is near 120.
	counted := must.Get(r.srv.Status(background, "Max_used_connections"))(t) - 1 // One is Admin's.
	t.Logf("the server counted at most %d connections", counted)
	if counted > budget+8 {
		t.Errorf("that is well over the budget of %d", budget)
	}
}

func TestWaitersAreServedInArrivalOrder(t *testing.T) {
	r := newRig(t)
	src := r.source(mysql.Config{Pool: pool.Options{MaxOpen: 4, WaitTimeout: 5 * time.Minute}})
	held := []*mysql.Conn{r.connect(src), r.connect(src), r.connect(src), r.connect(src)}
	r.exec(held[0], "CREATE TABLE served (turn INT AUTO_INCREMENT PRIMARY KEY, caller INT)")
	db := src.OpenDB()
	defer db.Close()
	var wg sync.WaitGroup
	for i := range 400 {
		wg.Go(func() {
			if _, err := db.Exec("INSERT INTO served (caller) VALUES (?)", i); err != nil {
				t.Error(err)
			}
		})
		for r.total().Waiting <= i && !t.Failed() {
			time.Sleep(50 * time.Microsecond)
		}
	}
	held[0].Close() // With one connection moving, the server sees the order of the grants.
	wg.Wait()
	r.want(db, "SELECT COUNT(*) FROM served WHERE turn = caller + 1", "400")
}

func TestBusyKeyCannotStarveQuietOne(t *testing.T) {
	r := newRig(t)
	r.ok(r.reg.SetMaxConnsPerServer(4))
	busy, quiet := r.open(mysql.Config{}), r.open(mysql.Config{DSN: r.dsn("persist=quiet")})
	var done atomic.Bool
	wait := r.start(func() error {
		together(32, func(int) {
			for !done.Load() {
				if _, err := busy.Exec("DO SLEEP(0.001)"); err != nil {
					t.Error(err)
				}
			}
		})
		return nil
	})
	defer func() { done.Store(true); r.ok(wait()) }()
	for range 10 {
		server.Eventually(t, "a queue", func() bool { return r.total().Waiting > 8 })
		r.want(quiet, "SELECT 1", "1")
	}
}

func TestInfoMatchesServerAndShutdownLeavesNothing(t *testing.T) {
	r := newRig(t)
	others := goleak.IgnoreCurrent()
	src := r.source(mysql.Config{})
	r.warm(src, 5)
	held := []*mysql.Conn{r.connect(src), r.connect(src)}
	r.id(held[0])
	if got := r.total(); got.InUse != 2 || got.InPool != 3 || r.threads("TRUE") != 5 {
		t.Errorf("%d in use, %d in pool, %d threads; want 2, 3 and 5", got.InUse, got.InPool, r.threads("TRUE"))
	}
	held[0].Close()
	r.ok(held[1].Discard())
	r.awaitThreads("TRUE", 4)
	r.ok(r.reg.Shutdown(background))
	r.awaitThreads("TRUE", 0)
	goleak.VerifyNone(t, others)
}

func TestShutdownClosesLeasesAtItsDeadline(t *testing.T) {
	r := newRig(t)
	others := goleak.IgnoreCurrent()
	src := r.source(mysql.Config{Pool: pool.Options{MaxOpen: 3}})
	db := src.OpenDB()
	rows := must.Get(db.Query("SELECT 1 UNION SELECT 2"))(t)
	tx := must.Get(db.Begin())(t)
	r.exec(tx, "INSERT INTO t VALUES (1, 'lost')")
	sleeper := r.start(func() error { return errOf(db.Exec("DO SLEEP(1000)")) })
	r.awaitThreads("INFO LIKE 'DO SLEEP%'", 1)
	waiter := r.start(func() error { return errOf(src.Connect(background)) })
	server.Eventually(t, "a waiter", func() bool { return r.total().Waiting == 1 })

	ended, cancel := context.WithCancel(background)
	cancel()
	r.is(r.reg.Shutdown(ended), context.Canceled)
	r.is(waiter(), pool.ErrShutdown)
	if sleeper() == nil {
		t.Error("the interrupted statement reported success")
	}
	r.awaitThreads("TRUE", 0)
	rows.Next()
	r.is(rows.Err(), pool.ErrShutdown)
	r.is(tx.Commit(), pool.ErrShutdown)
	r.want(r.srv.Admin, "SELECT COUNT(*) FROM "+r.user+".t", "0")
	db.Close()
	goleak.VerifyNone(t, others)
}

func TestResetRetiresConnections(t *testing.T) {
	r := newRig(t)
	src := r.source(mysql.Config{})
	r.warm(src, 3)
	held := r.connect(src)
	src.Reset()
	r.awaitThreads("TRUE", 1)
	r.want(held, "SELECT 1", "1")
	held.Close()
	r.awaitThreads("TRUE", 0)
}

func TestConnectionLimitInDSNIsMaxOpenUnlessThatIsSet(t *testing.T) {
	r := newRig(t)
	r.warm(r.source(mysql.Config{DSN: r.dsn("connection_limit=5")}), 1)
	r.warm(r.source(mysql.Config{DSN: r.dsn("connection_limit=5"), Pool: pool.Options{MaxOpen: 7}}), 1)
	var limits []int
	for _, p := range r.reg.Info().Pools {
		limits = append(limits, p.MaxOpen)
	}
	if slices.Sort(limits); !slices.Equal(limits, []int{5, 7}) {
		t.Errorf("MaxOpen is %v, want 5 and 7", limits)
	}
}
