package mysql_test

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	gomysql "github.com/go-sql-driver/mysql"

	"github.com/pconn/pconn/drivers/mysql"
	"github.com/pconn/pconn/internal/testing/cert"
	"github.com/pconn/pconn/internal/testing/drill"
	"github.com/pconn/pconn/internal/testing/must"
	"github.com/pconn/pconn/internal/testing/server"
	"github.com/pconn/pconn/pool"
	"github.com/pconn/pconn/scope"
)

func TestThePrimaryIsFoundInEitherFormOfString(t *testing.T) {
	r := newClusterRig(t)
	r.promote(2)
	for _, dsn := range []string{r.dsn(""), fmt.Sprintf("mysql://%s:%s@%s/%[1]s?target=primary", r.user, password, r.addr)} {
		src := r.source(mysql.Config{DSN: dsn})
		r.wantHost(r.connect(src), 2)
		r.ok(src.CheckLogin(background))
		if len(src.Key().Hosts) != 3 {
			t.Errorf("the key is %v", src.Key())
		}
	}
	r.awaitRoles("replica replica primary")
	if n := len(r.reg.Info().Servers); n != 3 {
		t.Errorf("%d budgets, want one for each host", n)
	}
}

func TestADemotionFailsAtMostOneOfFiftyTenants(t *testing.T) {
	for _, options := range []string{"", "reuse=accounts", "rejectReadOnly=true", "pool_ping_after=1h"} {
		t.Run(options, func(t *testing.T) {
			r := newClusterRig(t)
			dbs := r.tenants(50, mysql.Config{DSN: r.dsn(options)})
			for _, db := range dbs {
				r.ok(write(db))
			}
			written := len(dbs)
			for _, next := range []int{1, 0} { // Once, the watcher might be first by chance.
				r.ok(r.Demote(background, r.Primary))
				promoted := r.start(func() error { return r.Promote(background, next) })
				failed := 0
				for _, db := range dbs {
					if err := write(db); err != nil {
						r.is(err, serverError(1290))
						failed++
					}
				}
				r.ok(promoted())
				if failed > 1 {
					t.Errorf("%d writes failed", failed)
				}
				written += len(dbs) - failed
				r.want(r.Admins[next], "SELECT COUNT(*) FROM "+r.user+".ledger", fmt.Sprint(written))
			}
		})
	}
}

func TestADeadPrimaryFailsNoWrite(t *testing.T) {
	r := newClusterRig(t)
	dbs := append(r.tenants(48, mysql.Config{}),
		r.open(mysql.Config{Dial: new(net.Dialer).DialContext}), r.open(mysql.Config{DSN: r.dsn("pool_ping_after=1h")}))
	for _, db := range dbs {
		r.ok(write(db))
	}
	r.replicated()
	r.Members[0].Kill()
	defer func() { r.ok(r.Members[0].Start(background)) }()
	r.proxies[0].Refuse()
	server.Eventually(t, "the proxy to pass the closes on", func() bool { return r.proxies[0].Stats().Open == 0 })
	wait := r.start(func() error {
		errs := make([]error, len(dbs))
		together(len(dbs), func(i int) { errs[i] = write(dbs[i]) })
		return errors.Join(errs...)
	})
	r.awaitRoles("down replica replica")
	r.promote(1)
	r.ok(wait())
	r.want(r.Admins[1], "SELECT COUNT(*) FROM "+r.user+".ledger", "100")
}

// That is how Aurora marks its readers.
func TestAHostWithOnlyInnoDBReadOnlyIsAReplica(t *testing.T) {
	r := newRig(t)
	flags := []string{"--innodb-read-only=OFF"}
	reader := server.Start(t, server.MySQLConfig{Flags: flags})
	r.ok(reader.CreateAccount(background, r.user, password, r.user))
	reader.Stop()
	flags[0] = "--innodb-read-only=ON"
	r.ok(reader.Start(background))

	r.addr = reader.Addr + "," + r.srv.Addr
	r.exec(r.open(mysql.Config{Pool: pool.Options{WaitTimeout: 10 * time.Second}}), "INSERT INTO t VALUES (1, '')")
	r.want(r.open(mysql.Config{Target: mysql.TargetReplica}), "SELECT @@innodb_read_only AND NOT @@read_only", "1")
}

func TestAPausedPrimaryRestartsWithoutAFailedWrite(t *testing.T) {
	r := newClusterRig(t)
	var dbs []*sql.DB
	for _, r.addr = range []string{r.addr, r.proxies[0].Addr()} {
		dbs = append(dbs, r.open(mysql.Config{Pool: pool.Options{PingAfter: time.Hour, WaitTimeout: time.Minute}}))
	}
	var written atomic.Int64
	ctx, stop := context.WithCancel(background)
	defer stop()
	wait := r.start(func() error {
		errs := make([]error, 4*len(dbs))
		together(len(errs), func(i int) {
			for ; ctx.Err() == nil && errs[i] == nil; time.Sleep(5 * time.Millisecond) {
				errs[i] = write(dbs[i%len(dbs)])
				written.Add(1)
			}
		})
		stop()
		return errors.Join(errs...)
	})
	writeMore := func() {
		goal := written.Load() + 100
		server.Eventually(t, "writes", func() bool { return written.Load() > goal || ctx.Err() != nil })
	}
	writeMore()
	r.ok(r.reg.Pause(background, r.proxies[0].Addr()))
	r.Members[0].Stop()
	r.ok(r.Members[0].Start(background))
	r.promote(0)
	r.ok(r.reg.Resume(r.proxies[0].Addr()))
	writeMore()
	stop()
	r.ok(wait())
	r.want(r.Admins[0], "SELECT COUNT(*) FROM "+r.user+".ledger", fmt.Sprint(written.Load()))
}

func TestASilentlyDroppedHostIsWaitedForOnce(t *testing.T) {
	r := newClusterRig(t)
	// With no timeout to end a wait there, only the router can take callers off that host.
	patient := pool.Options{PingTimeout: time.Second, DialTimeout: pool.Never, WaitTimeout: pool.Never}
	dbs := r.tenants(20, mysql.Config{Pool: patient})
	for _, db := range dbs {
		r.ok(write(db))
	}
	r.proxies[0].BlackHoleAll()
	wait := r.start(func() error { return write(dbs[0]) })
	r.promote(1)
	r.ok(wait())
	pings := r.reg.Info().Stats[r.proxies[0].Addr()].Wait.Count
	for _, db := range dbs {
		r.ok(write(db))
	}
	r.awaitRoles("silent primary replica")
	if stats := r.reg.Info().Stats[r.proxies[0].Addr()]; stats.Wait.Count != pings || stats.PingFailures > 3 {
		t.Errorf("later callers went to the silent host: %+v", stats)
	}
}

func TestASilentHostIsFoundOutWhileStatementsFillItsBudget(t *testing.T) {
	r := newClusterRig(t)
	r.ok(r.reg.SetMaxConnsPerServer(8))
	db := r.open(mysql.Config{Pool: pool.Options{PingTimeout: time.Second, WaitTimeout: pool.Never}})
	for range 7 {
		defer must.Get(db.Begin())(t).Rollback()
	}
	defer r.proxies[0].Heal()
	r.proxies[0].BlackHoleAll()
	wait := r.start(func() error { return write(db) })
	r.promote(1)
	r.ok(wait())
}

func TestAHostThatIsSilentFromTheStartBlocksNobody(t *testing.T) {
	r := newClusterRig(t)
	r.proxies[1].BlackHoleAll()
	db := r.open(mysql.Config{Pool: pool.Options{PingTimeout: time.Second, DialTimeout: pool.Never}})
	r.ok(r.start(func() error { return write(db) })())
}

func TestASlowPrimaryKeepsItsRoleBesideAnotherWritableHost(t *testing.T) {
	r := newClusterRig(t)
	db := r.open(mysql.Config{Pool: pool.Options{PingTimeout: 500 * time.Millisecond}})
	r.wantHost(db, 0)
	r.makeWritable(1)
	r.awaitRoles("primary writable replica")
	readings := r.counter("Com_show_variables")
	server.Eventually(t, "the primary to be read again", func() bool { return readings() >= 2 })
	r.proxies[0].SetDelay(400 * time.Millisecond)
	for range 2 {
		r.wantHost(db, 0)
	}
}

func TestCallersWaitWhileThereIsNoSinglePrimary(t *testing.T) {
	r := newClusterRig(t)
	r.makeWritable(1)
	db := r.open(mysql.Config{})
	wait := r.start(func() error { return write(db) })
	r.awaitRoles("writable writable replica")
	r.wantNoHost(db, r.proxies[0].Addr()+" is writable", r.proxies[1].Addr()+" is writable", r.proxies[2].Addr()+" is read-only")
	r.ok(r.Demote(background, 1))
	r.ok(wait())

	r.ok(r.Demote(background, 0))
	r.awaitRoles("stopped replica replica")
	r.wantNoHost(db, "a primary", r.proxies[0].Addr()+" is read-only")
	r.is(r.open(mysql.Config{Pool: pool.Options{WaitTimeout: time.Millisecond}}).Ping(), pool.ErrTimeout)

	wait = r.start(db.Ping)
	r.ok(r.reg.Shutdown(background))
	r.is(wait(), pool.ErrShutdown)
}

func TestACallThatWaitsForAPrimaryIsCountedAndTracedOnce(t *testing.T) {
	r := newClusterRig(t)
	events := make(chan pool.Event, 100)
	r.reg.AddTrace(pool.Trace{Checkout: func(_ context.Context, e pool.Event) {
		if e.PersistID != "watch" {
			events <- e
		}
	}})
	db := r.open(mysql.Config{Pool: one})
	tx := must.Get(db.Begin())(t)
	defer tx.Rollback()
	<-events
	wait := r.start(db.Ping)
	server.Eventually(t, "a caller in the old primary's queue", func() bool { return r.total().Waiting == 1 })
	r.ok(r.Demote(background, 0))
	r.awaitRoles("stopped replica replica")
	r.wantNoHost(db, "a primary")
	r.promote(1)
	r.ok(wait())

	for _, want := range []error{pool.ErrTimeout, nil} {
		if e := <-events; !errors.Is(e.Err, want) || !e.Waited || e.Took < 250*time.Millisecond {
			t.Errorf("got %+v, want a long wait that ends with %v", e, want)
		}
	}
	var timeouts, cancelled uint64
	for _, stats := range r.reg.Info().Stats {
		timeouts += stats.Failures["timeout"]
		cancelled += stats.Failures["canceled"]
	}
	if timeouts != 1 || cancelled != 0 {
		t.Errorf("%d timeouts and %d cancellations are counted, want 1 and 0", timeouts, cancelled)
	}
}

func TestOneAccountsTroubleSaysNothingAboutAHost(t *testing.T) {
	r := newClusterRig(t)
	errTunnel := &net.OpError{Op: "dial", Err: errors.New("the tenant's own tunnel")}
	wrong := r.open(mysql.Config{Password: "wrong"})
	r.is(wrong.Ping(), serverError(1045)) // It is the first, so the watch begins with it.
	db := r.open(mysql.Config{})
	r.ok(write(db))
	r.is(wrong.Ping(), serverError(1045))
	r.is(r.open(mysql.Config{Dial: func(context.Context, string, string) (net.Conn, error) { return nil, errTunnel }}).Ping(), errTunnel)

	tx := must.Get(db.BeginTx(background, &sql.TxOptions{ReadOnly: true}))(t)
	r.is(errOf(tx.Exec("INSERT INTO ledger VALUES (0)")), serverError(1792))
	r.ok(tx.Rollback())
	id := r.id(db)
	r.admin("CREATE FUNCTION " + r.user + ".refuse() RETURNS INT DETERMINISTIC BEGIN SIGNAL SQLSTATE '25006' SET MYSQL_ERRNO = 1792; RETURN 0; END")
	r.is(r.open(mysql.Config{DSN: r.dsn("persist=other")}).QueryRow("SELECT refuse()").Scan(new(int)), serverError(1792))
	r.awaitRoles("primary replica replica")
	r.want(db, "SELECT CONNECTION_ID()", id)
}

func TestTheWatchOutlivesTheAccountThatBeganIt(t *testing.T) {
	r := newClusterRig(t)
	dbs := r.tenants(2, mysql.Config{})
	r.ok(write(dbs[0]))
	r.admin("DROP USER " + r.user + "_0")
	r.replicated()
	for _, p := range r.proxies {
		p.ResetExisting()
	}
	r.promote(2)
	server.Eventually(t, "a write", func() bool { return write(dbs[1]) == nil })
}

func TestTheWatchLetsGoOfAnOffboardedAccount(t *testing.T) {
	for name, others := range map[string]int{"beside another tenant": 1, "alone": 0} {
		t.Run(name, func(t *testing.T) {
			r := newClusterRig(t)
			dbs := r.tenants(2, mysql.Config{})
			for _, db := range dbs[:1+others] {
				r.ok(write(db))
			}
			gone := r.user + "_0"
			r.ok(r.reg.Offboard(background, pool.Match{User: gone}))
			if others == 0 {
				r.awaitRoles("unknown unknown unknown")
			}
			r.promote(1)
			server.Eventually(t, "a write", func() bool { return write(dbs[1]) == nil })
			r.awaitRoles("replica primary replica")
			for _, p := range r.reg.Info().Pools {
				if p.User == gone {
					t.Errorf("the account has a pool again: %+v", p)
				}
			}
		})
	}
}

func TestATransactionNeverChangesHosts(t *testing.T) {
	r := newClusterRig(t)
	db, kept := r.open(mysql.Config{}), r.open(mysql.Config{Sessions: mysql.KeepSessions, Pool: one})
	tx := must.Get(db.Begin())(t)
	r.exec(kept, "BEGIN")
	r.promote(1)
	r.awaitRoles("replica primary replica")
	r.wantHost(tx, 0)
	r.is(errOf(tx.Exec("INSERT INTO ledger VALUES (0)")), serverError(1290))
	r.ok(tx.Rollback())
	r.is(write(kept), mysql.ErrSessionLost)
	r.want(kept, "SELECT COUNT(*) FROM ledger", "0")

	r.promote(0)
	r.awaitRoles("primary replica replica")
	r.ok(write(kept)) // The loss is told once.
}

func TestReadsSpreadByLoadOverHealthyReplicas(t *testing.T) {
	r := newClusterRig(t)
	src := r.source(mysql.Config{DSN: r.dsn("maxLag=1s")})
	db, replicas, only := src.OpenDB(), src.OpenReplicas(), r.open(mysql.Config{Target: mysql.TargetReplica, MaxLag: time.Second})
	defer db.Close()
	defer replicas.Close()
	wantSeen := func(db *sql.DB, want string) {
		t.Helper()
		if got := r.hostsSeen(db); got != want {
			t.Errorf("hosts %s answered, want %s; the roles are %s", got, want, r.roles())
		}
	}
	r.host(replicas)
	r.awaitRoles("primary replica replica")
	wantSeen(replicas, "[1 2]")
	busy := must.Get(replicas.Begin())(t)
	wantSeen(replicas, fmt.Sprintf("[%d]", 3-r.host(busy)))
	r.ok(busy.Rollback())

	r.ok(r.Delay(background, 1, 3600))
	r.ok(write(db))
	r.awaitRoles("primary lagging replica")
	wantSeen(replicas, "[2]")
	if lag := r.reg.Info().Clusters[0].Hosts[1].Lag; lag < time.Second {
		t.Errorf("Info shows a lag of %v", lag)
	}

	r.exec(r.Admins[2], "STOP REPLICA")
	r.awaitRoles("primary lagging stopped")
	wantSeen(replicas, "[0]")
	r.wantNoHost(only, "a replica", "behind", "does not replicate")
	wantSeen(r.open(mysql.Config{Target: mysql.TargetReplica, MaxLag: pool.Never}), "[1]")

	r.ok(r.Delay(background, 1, 0))
	r.exec(r.Admins[2], "START REPLICA")
	r.awaitRoles("primary replica replica")
	wantSeen(only, "[1 2]")

	r.proxies[1].Refuse()
	r.proxies[1].ResetExisting()
	wantSeen(only, "[2]")
}

func TestReplicaWhoseLagMayNotBeReadIsUsedWithAWarning(t *testing.T) {
	r := newClusterRig(t)
	blind := r.tenants(1, mysql.Config{Target: mysql.TargetReplica})[0]
	r.exec(r.Admins[1], "STOP REPLICA")
	r.host(blind)
	r.awaitRoles("primary replica replica")
	r.awaitLog(r.lagPrivilege())

	r.host(r.open(mysql.Config{Target: mysql.TargetReplica})) // What this account reads holds for all.
	r.awaitRoles("primary stopped replica")
	if got := r.hostsSeen(blind); got != "[2]" {
		t.Errorf("hosts %s answered", got)
	}
}

func TestAReaderWhoFollowsAWriterMeetsNoStoppedReplica(t *testing.T) {
	r := newClusterRig(t)
	writer := r.tenants(1, mysql.Config{})[0] // It may not read the lag.
	r.exec(r.Admins[1], "STOP REPLICA")
	r.ok(write(writer))
	if got := r.hostsSeen(r.open(mysql.Config{Target: mysql.TargetReplica})); got != "[2]" {
		t.Errorf("hosts %s answered", got)
	}
}

func TestTargetAnySendsAllTenantsToOneHost(t *testing.T) {
	r := newClusterRig(t)
	dbs := r.tenants(10, mysql.Config{DSN: r.dsn("target=any")})
	r.makeWritable(1)
	r.makeWritable(2)
	wantAll := func(host int) {
		for _, db := range dbs {
			r.wantHost(db, host)
		}
	}
	wantAll(0)
	r.awaitRoles("primary writable writable")
	r.proxies[0].Refuse()
	r.proxies[0].ResetExisting()
	wantAll(1)
	r.proxies[0].Heal()
	r.awaitRoles("writable primary writable")
	wantAll(1)
}

func TestWatchingCostsTheSameForManyTenantsAndEndsWhenIdle(t *testing.T) {
	r := newClusterRig(t)
	parent := r.source(mysql.Config{Pool: pool.Options{IdleTimeout: 2 * time.Second}})
	readings := func() int64 { return must.Get(r.Members[2].Status(background, "Com_show_variables"))(t) }
	before, began := readings(), time.Now()
	for i := range 2000 {
		conn := r.connect(r.source(mysql.Config{Pool: pool.Options{PersistID: fmt.Sprint(i), IdleTimeout: 2 * time.Second}}))
		conn.Close()
	}
	r.ok(r.connect(parent).Close())
	if n, most := readings()-before, 3+int64(time.Since(began)/(100*time.Millisecond)); n > most {
		t.Errorf("a replica was read %d times, want at most %d", n, most)
	}
	if peak := r.proxies[2].Stats().Peak; peak != 1 {
		t.Errorf("%d sockets to a replica that only the watcher uses", peak)
	}
	r.awaitNoSockets()
	r.awaitRoles("")

	r.promote(1)
	r.wantHost(r.connect(parent), 1)
}

func TestFailoverWithinABudgetOfOneWithClassesCredentialsAndScopes(t *testing.T) {
	r := newClusterRig(t)
	r.ok(r.reg.SetMaxConnsPerServer(1))
	r.ok(r.reg.SetClass("batch", pool.Class{Max: 1, Priority: -1}))
	src := r.source(mysql.Config{
		DSN:         "tcp(" + r.addr + ")/" + r.user,
		Credentials: func(context.Context) (string, string, error) { return r.user, password, nil },
	})
	for _, primary := range []int{0, 2} {
		r.promote(primary)
		server.Eventually(t, "the new primary", func() (found bool) {
			r.ok(scope.Run(pool.WithClass(background, "batch"), func(ctx context.Context, _ *scope.Scope) error {
				conn, err := src.Connect(ctx) // The scope takes it back.
				found = err == nil && r.host(conn) == primary
				return err
			}))
			return found
		})
	}
	if _, err := src.Connect(pool.WithClass(background, "unheard-of")); !strings.Contains(fmt.Sprint(err), "unheard-of") {
		t.Errorf("an unknown class gives %v", err)
	}
	for i, p := range r.proxies {
		if peak := p.Stats().Peak; peak > 2 { // The proxy sees a close a moment late.
			t.Errorf("host %d had %d sockets", i, peak)
		}
	}
}

func TestThePoolSeesNestedCheckoutsThroughTheRouter(t *testing.T) {
	r := newClusterRig(t)
	db := r.open(mysql.Config{Pool: pool.Options{MaxOpen: 2}})
	ctx, cancel := context.WithCancel(background)
	defer cancel()
	defer must.Get(db.BeginTx(ctx, nil))(t).Rollback()
	defer must.Get(db.BeginTx(ctx, nil))(t).Rollback()
	wait := r.start(func() error { return db.PingContext(ctx) })
	server.Eventually(t, "the pool to see that its waiter holds a connection", func() bool {
		r.is(hang(background, db.PingContext), pool.ErrTimeout) // It looks when somebody gives up.
		return slices.ContainsFunc(r.reg.Info().Pools, func(p pool.PoolInfo) bool { return p.Nested })
	})
	cancel()
	_ = wait() // The transactions' connections may reach it first.
}

func TestEachHostIsVerifiedByItsOwnName(t *testing.T) {
	ca := cert.NewCA(t)
	srv := server.Start(t, server.MySQLConfig{TLS: ca.Server(t, "b.example")})
	r := newRigOn(t, srv)
	// Both names lead to the one server, so the one that it can prove is the only writable host.
	dial := func(ctx context.Context, network, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, network, srv.Addr)
	}
	r.addr = "a.example,b.example"
	for _, cfg := range []mysql.Config{{DSN: r.dsn("ssl-ca=" + ca.File), Dial: dial}, {TLS: ca.ClientConfig(), Dial: dial}} {
		r.id(r.open(cfg))
	}
	if hosts := r.reg.Info().Clusters[0].Hosts; hosts[0].Role != "unknown" || hosts[1].Role != "primary" {
		t.Errorf("the hosts are %+v", hosts)
	}
}

func TestSettingsThatContradictAListAreRefused(t *testing.T) {
	for want, cfg := range map[string]mysql.Config{
		"Pool.Server": {Pool: pool.Options{Server: "a"}},
		"Target is":   {Target: 9},
		"WatchUser":   {WatchPassword: password},
		"MaxLag is":   {MaxLag: -time.Second},
		"in Driver":   {Driver: []gomysql.Option{func(c *gomysql.Config) error { c.Addr = "c:3306"; return nil }}},
	} {
		cfg.DSN = "tcp(a.example,b.example)/"
		if _, err := mysql.New(cfg); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestConfirmedDemotionOfASingleHostRetiresAllTenants(t *testing.T) {
	r := newClusterRig(t)
	r.addr = r.proxies[0].Addr()
	dbs := r.tenants(50, mysql.Config{})
	for _, db := range dbs {
		r.ok(write(db))
	}
	id := r.id(dbs[1])
	r.is(errOf(dbs[0].Exec("SIGNAL SQLSTATE 'HY000' SET MYSQL_ERRNO = 1290, MESSAGE_TEXT = 'read-only'")), serverError(1290))
	r.want(dbs[1], "SELECT CONNECTION_ID()", id) // The server has not confirmed that one.

	r.promote(1)
	r.proxies[0].SetTarget(r.Members[1].Addr)
	r.is(write(dbs[2]), serverError(1290))
	for _, db := range dbs {
		r.ok(write(db))
	}

	r.addr = r.proxies[2].Addr() // A deliberate replica has not been demoted.
	reader, writer := r.open(mysql.Config{}), r.open(mysql.Config{DSN: r.dsn("persist=writer")})
	id = r.id(reader)
	r.is(write(writer), serverError(1290))
	r.want(reader, "SELECT CONNECTION_ID()", id)
}

func TestEveryAcknowledgedWriteSurvivesEachKindOfFailoverOnce(t *testing.T) {
	if shared.Get(t).MariaDB {
		t.Skip("the rig's replication is semi-synchronous on MySQL only")
	}
	r := newClusterRigOn(t, server.Start(t, server.MySQLClusterConfig{SemiSync: true}))
	r.ok(drill.Prepare(background, &r.Replication))
	var dbs []*sql.DB
	for tenant := range drill.Tenants {
		dbs = append(dbs, r.open(mysql.Config{User: drill.User(tenant), Password: drill.Password, Database: drill.Database, Pool: pool.Options{PingTimeout: time.Second}}))
	}
	load := drill.Start(dbs)
	defer load.Stop()
	resumes := func(roles string) {
		t.Helper()
		r.awaitRoles(roles)
		server.Eventually(t, "all tenants to write", func() bool {
			return must.Get(load.During(background, 500*time.Millisecond, func() error { return nil }))(t).Failed == 0
		})
	}
	resumes("primary replica replica")

	// failOver logs what a change of primary costs.
	failOver := func(name string, next int, fail func()) {
		o := must.Get(load.During(background, 1500*time.Millisecond, func() error {
			fail()
			return r.Promote(background, next)
		}))(t)
		t.Logf("%s: %d of %d writes failed, and they resumed %v after the promotion", name, o.Failed, o.Writes, o.Gap.Round(time.Millisecond))
	}

	reads := r.open(mysql.Config{Target: mysql.TargetReplica, MaxLag: time.Second})
	r.host(reads)
	r.ok(r.Delay(background, 2, 3600))
	resumes("primary replica lagging")
	if got := r.hostsSeen(reads); got != "[1]" {
		t.Errorf("hosts %s answered while the last one lagged", got)
	}
	r.ok(r.Delay(background, 2, 0))
	resumes("primary replica replica")

	failOver("planned switchover", 1, func() {})
	resumes("replica primary replica")

	failOver("black hole", 2, r.proxies[1].BlackHoleAll)
	server.Eventually(t, "the next primary", func() bool { return strings.HasSuffix(r.roles(), "primary") })
	r.proxies[1].Heal()
	r.proxies[1].ResetExisting()
	resumes("replica replica primary")

	failOver("kill -9", 0, r.Members[2].Kill)
	resumes("primary replica down")

	r.ok(r.Members[2].Start(background))
	r.makeWritable(2)
	resumes("primary replica writable")
	load.Stop()
	t.Logf("%d writes were acknowledged", must.Get(load.Audit(background, r.Admins[0]))(t))
}
