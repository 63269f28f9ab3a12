package mysql_test

import (
	"context"
	"strings"
	"testing"
	"time"

	"github.com/pconn/pconn/drivers/mysql"
	"github.com/pconn/pconn/internal/testing/load"
	"github.com/pconn/pconn/internal/testing/proxy"
	"github.com/pconn/pconn/internal/testing/server"
	"github.com/pconn/pconn/pool"
)

func TestTheWatcherObeysPauseAndBlock(t *testing.T) {
	r := newClusterRig(t)
	db := r.open(mysql.Config{})
	r.ok(write(db))
	r.ok(r.reg.Pause(background, r.proxies[1].Addr()))
	r.ok(r.reg.Block(pool.Match{Server: r.proxies[2].Addr()}))
	r.awaitRoles("primary paused unknown")
	server.Eventually(t, "the sockets to close", func() bool { return r.proxies[1].Stats().Open+r.proxies[2].Stats().Open == 0 })
	dials := r.dials(1, 2)
	load.Plan{PerSecond: 20, For: 1500 * time.Millisecond}.Run(background, writeTo(db))
	if n := dials(); n != 0 {
		t.Errorf("%d dials", n)
	}
}

func TestOneWrongPasswordIsTriedOnceOnEachHost(t *testing.T) {
	r := newClusterRig(t)
	dials := r.dials(0, 1, 2)
	db := r.open(mysql.Config{Password: "not-yet"})
	r.is(db.Ping(), serverError(1045))
	r.ok(db.Close())
	time.Sleep(2500 * time.Millisecond) // Nothing is to happen.
	if n := dials(); n != len(r.proxies) {
		t.Errorf("%d logins, want one on each host", n)
	}

	r.admin("ALTER USER " + r.user + " IDENTIFIED BY 'not-yet'")
	r.replicated()
	r.ok(write(r.open(mysql.Config{Password: "not-yet"})))
	r.awaitRoles("primary replica replica")
}

func TestATenantWhoseLoginHangsHoldsUpNoOther(t *testing.T) {
	r := newClusterRig(t)
	asked, release := make(chan struct{}, 100), make(chan struct{})
	slow := r.open(mysql.Config{Pool: pool.Options{DialTimeout: pool.Never}, Credentials: func(context.Context) (string, string, error) {
		asked <- struct{}{}
		<-release
		return r.user, password, nil
	}})
	wait := r.start(slow.Ping)
	<-asked
	ctx, cancel := context.WithTimeout(background, 1900*time.Millisecond)
	defer cancel()
	err := r.open(mysql.Config{}).PingContext(ctx)
	close(release)
	r.ok(err)
	r.ok(wait())
}

func TestAWatchAccountIsTheOnlyOneThatNeedsAGrant(t *testing.T) {
	r := newClusterRig(t)
	db := r.tenants(1, mysql.Config{DSN: r.dsn("target=replica&watchUser=" + r.user + "&watchPassword=" + password)})[0]
	r.exec(r.Admins[1], "STOP REPLICA")
	if got := r.hostsSeen(db); got != "[2]" {
		t.Errorf("hosts %s answered", got)
	}
	for _, p := range r.reg.Info().Pools {
		if p.PersistID == "watch" && p.User != r.user {
			t.Errorf("a tenant's account watches: %+v", p)
		}
	}
	if log := r.settledLog(); strings.Contains(log, "grant") {
		t.Errorf("the log asks for a grant:\n%s", log)
	}
}

func TestOfflineModeIsSeenOnAnAdministratorsAccount(t *testing.T) {
	r := newClusterRig(t)
	if r.srv.MariaDB {
		t.Skip("MariaDB has no offline_mode")
	}
	r.admin("GRANT CONNECTION_ADMIN ON *.* TO " + r.user)
	tenant := r.tenants(1, mysql.Config{Target: mysql.TargetReplica})[0]
	r.host(r.open(mysql.Config{Target: mysql.TargetReplica}))
	r.exec(r.Admins[1], "SET GLOBAL offline_mode = ON")
	defer r.exec(r.Admins[1], "SET GLOBAL offline_mode = OFF")
	r.awaitRoles("primary down replica")
	if got := r.hostsSeen(tenant); got != "[2]" {
		t.Errorf("hosts %s answered", got)
	}
}

func TestWritesFollowAWritersNameThatMoves(t *testing.T) {
	r := newClusterRig(t)
	r.testSwapOfNames(r.proxies[0].Addr(), r.proxies[1].Addr(), func(writer, reader string) {
		r.proxies[0].SetTarget(writer)
		r.proxies[1].SetTarget(reader)
	})
}

// testSwapOfNames takes a writer's name and a reader's, which lead to the first two servers.
func (r *clusterRig) testSwapOfNames(writer, reader string, lead func(writerTo, readerTo string)) {
	r.addr = writer + "," + reader
	src := r.source(mysql.Config{})
	db, replicas := r.openSource(src), r.openReplicas(src)
	r.ok(write(db))
	server.Eventually(r, "a read from the replica", func() bool { return r.host(replicas) == 1 })

	r.promote(1)
	lead(r.Addrs[1], r.Addrs[0])
	// Several at once need new connections, which follow the names.
	writes := load.Plan{PerSecond: 50, For: 3 * time.Second, Deadline: 2 * time.Second}.Run(background, func(ctx context.Context, _ int) error {
		return errOf(db.ExecContext(ctx, "INSERT INTO ledger SELECT SLEEP(0.05)"))
	})
	r.Logf("%d of %d writes failed, and the slowest took %v", len(writes.Failed()), len(writes), writes.Took(1))
	if failed := writes.Since(2 * time.Second).Failed(); len(failed) > 0 {
		r.Errorf("%d writes failed after two seconds, the first with %v", len(failed), failed[0].Err)
	}
	server.Eventually(r, "a read from the new replica", func() bool { return r.host(replicas) == 0 })
}

func TestTwoNamesOfOneServerAreOnePrimaryWithTwoBudgets(t *testing.T) {
	r := newRig(t)
	r.addr = proxy.Start(t, r.srv.Addr).Addr() + "," + proxy.Start(t, r.srv.Addr).Addr()
	r.exec(r.open(mysql.Config{Pool: pool.Options{WaitTimeout: 10 * time.Second}}), "INSERT INTO t VALUES (1, '')")
	if n := len(r.reg.Info().Servers); n != 2 {
		t.Errorf("%d budgets, want one for each name", n)
	}
}

func TestAMissingGrantIsNamedOnceInTheServersOwnWords(t *testing.T) {
	r := newClusterRig(t)
	for _, db := range r.tenants(3, mysql.Config{Target: mysql.TargetReplica}) {
		r.hostsSeen(db)
	}
	r.awaitLog("grant it " + r.lagPrivilege())
	if log := r.settledLog(); strings.Count(log, "grant it") != 1 {
		t.Errorf("the log is:\n%s", log)
	}
}

func TestANamedReplicationConnectionCounts(t *testing.T) {
	r := newClusterRig(t)
	if !r.srv.MariaDB {
		t.Skip("MySQL lists all channels anyway")
	}
	_, port, _ := strings.Cut(r.Addrs[0], ":")
	for _, statement := range []string{
		"STOP REPLICA", "RESET REPLICA ALL", "SET GLOBAL gtid_slave_pos = @@gtid_binlog_pos",
		"CHANGE MASTER 'named' TO MASTER_HOST = '127.0.0.1', MASTER_PORT = " + port + ", MASTER_USER = 'replicator', MASTER_PASSWORD = 'replicator', MASTER_USE_GTID = slave_pos",
		"START REPLICA 'named'",
	} {
		r.exec(r.Admins[1], statement)
	}
	defer r.exec(r.Admins[1], "RESET REPLICA 'named' ALL")
	defer r.exec(r.Admins[1], "STOP REPLICA 'named'")
	r.host(r.open(mysql.Config{Target: mysql.TargetReplica}))
	r.awaitRoles("primary replica replica")
}
