package mysql_test

import (
	"context"
	"database/sql"
	"fmt"
	"math/rand/v2"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/pconn/pconn/drivers/mysql"
	"github.com/pconn/pconn/internal/testing/load"
	"github.com/pconn/pconn/internal/testing/must"
	"github.com/pconn/pconn/internal/testing/server"
	"github.com/pconn/pconn/pool"
)

var onReplica = mysql.WithTarget(background, mysql.TargetPreferReplica)

// hostFor is host for a call with that context.
func (r *rig) hostFor(ctx context.Context, q querier) (i int) {
	r.Helper()
	r.ok(q.QueryRowContext(ctx, "SELECT @@server_id - 1").Scan(&i))
	return i
}

func TestMaxLagBoundsAReplicaWhoseLinkIsSilentWithNoGrant(t *testing.T) {
	const maxLag = 2 * time.Second
	r := newClusterRig(t)
	db := r.tenants(1, mysql.Config{MaxLag: maxLag})[0]
	link := r.linkOf(1)
	r.host(db)
	r.awaitRoles("primary replica replica")
	link.BlackHoleAll()
	r.ok(write(db))
	wrote := time.Now()

	var oldest time.Duration
	for time.Since(wrote) < maxLag+time.Second {
		age := time.Since(wrote)
		if r.hostFor(onReplica, db) == 1 {
			oldest = age
		}
		time.Sleep(10 * time.Millisecond)
	}
	t.Logf("the oldest read was %v behind", oldest.Round(time.Millisecond))
	if oldest > maxLag {
		t.Errorf("a read was %v behind", oldest)
	}
	r.awaitRoles("primary lagging replica")
	if h := r.hostInfo(1); h.Lag < maxLag || h.LagUnknown {
		t.Errorf("Info shows %+v", h)
	}
}

func TestNoReadAfterAWriteIsStale(t *testing.T) {
	const requests = 1000
	r := newClusterRig(t)
	link := r.linkOf(1)
	r.addr = r.proxies[0].Addr() + "," + r.proxies[1].Addr()
	db := r.open(mysql.Config{Pool: pool.Options{MaxOpen: 8}})
	server.Eventually(t, "a read from the replica", func() bool { return r.hostFor(onReplica, db) == 1 })

	var stale, staleWithout, byReplica atomic.Int64
	read := func(ctx context.Context, id int, stale *atomic.Int64) (host int, err error) {
		var found int
		err = db.QueryRowContext(ctx, fmt.Sprint("SELECT COUNT(*), @@server_id - 1 FROM t WHERE id = ", id)).Scan(&found, &host)
		stale.Add(int64(1 - found))
		return host, err
	}
	outcomes := load.Plan{PerSecond: 200, For: requests * time.Second / 200}.Run(background, func(_ context.Context, id int) error {
		if id%50 == 0 {
			link.SetDelay(rand.N(600 * time.Millisecond))
		}
		if _, err := db.Exec(fmt.Sprintf("INSERT INTO t VALUES (%d, '')", id)); err != nil {
			return err
		}
		after := mysql.ReadAfter(onReplica, time.UnixMicro(time.Now().UnixMicro()+1)) // as from a cookie
		if _, err := read(after, id, &stale); err != nil {
			return err
		}
		if _, err := read(onReplica, id, &staleWithout); err != nil {
			return err
		}
		time.Sleep(rand.N(1500 * time.Millisecond)) // The next page is asked for while the replica catches up.
		host, err := read(after, id, &stale)
		byReplica.Add(int64(host))
		return err
	})
	if failed := outcomes.Failed(); len(failed) > 0 {
		t.Fatal(failed[0].Err)
	}
	t.Logf("of %d reads straight after a write, %d were stale without ReadAfter; the replica served %d later ones", len(outcomes), staleWithout.Load(), byReplica.Load())
	if stale.Load() > 0 || staleWithout.Load() == 0 {
		t.Errorf("%d reads were stale with ReadAfter, and %d without", stale.Load(), staleWithout.Load())
	}
}

func TestReadAfterReturnsToAReplicaAndAddsNoQuery(t *testing.T) {
	for _, options := range []string{"", "kill=false"} {
		r := newClusterRig(t)
		r.addr = r.proxies[0].Addr() + "," + r.proxies[1].Addr()
		db := r.open(mysql.Config{DSN: r.dsn(options), Pool: one})
		r.ok(write(db))
		wrote := time.Now()
		after := mysql.ReadAfter(onReplica, wrote)
		server.Eventually(t, "a read from the replica", func() bool { return r.hostFor(after, db) == 1 })
		t.Logf("reads were back on the replica after %v", time.Since(wrote).Round(time.Millisecond))

		strict := mysql.WithTarget(after, mysql.TargetReplica)
		questions := func() (n int) {
			r.ok(db.QueryRowContext(strict, "SHOW SESSION STATUS LIKE 'Questions'").Scan(new(string), &n))
			return n
		}
		if before := questions(); questions() != before+1 {
			t.Error("the connection was asked more than the caller's query")
		}
		if host := r.hostFor(mysql.ReadAfter(after, time.Now().Add(time.Hour)), db); host != 0 {
			t.Errorf("host %d has the future", host)
		}
	}
}

// The primary's GTIDs are empty here, so any replica would seem to have them all.
func TestWithoutGTIDsOnlyThePrimaryHasAWrite(t *testing.T) {
	c := newClusterRig(t)
	primaries := []*server.MySQL{shared.Get(t)} // It has no binary log.
	if !c.srv.MariaDB {
		primaries = append(primaries, server.Start(t, server.MySQLConfig{Flags: []string{"--log-bin=binlog", "--gtid-mode=OFF"}}))
	}
	for _, primary := range primaries {
		r := newRigOn(t, primary)
		r.user, r.addr = c.user, primary.Addr+","+c.Addrs[2]
		r.ok(primary.CreateAccount(background, r.user, password, r.user))
		db := r.open(mysql.Config{})
		r.ok(db.Ping())
		after := mysql.ReadAfter(onReplica, time.Now().Add(-time.Hour))
		server.Eventually(t, "a read from the replica", func() bool { return r.hostFor(onReplica, db) == 2 })
		if r.hostFor(after, db) == 2 {
			t.Error("the replica has served")
		}
		if err := hang(mysql.WithTarget(after, mysql.TargetReplica), db.PingContext); !strings.Contains(fmt.Sprint(err), "ReadAfter") {
			t.Errorf("the error is %v", err)
		}
	}
}

func TestReadAfterTrustsOnlyTheServerThatWasRead(t *testing.T) {
	r := newClusterRig(t)
	r.testNameOfTwoReplicas(r.proxies[1].Addr(), func() { r.proxies[1].SetTarget(r.Addrs[2]) })
}

// testNameOfTwoReplicas takes a name that leads to the second server, and after widen also to the third.
func (r *clusterRig) testNameOfTwoReplicas(name string, widen func()) {
	r.addr = r.proxies[0].Addr() + "," + name
	db := r.open(mysql.Config{})
	r.host(db)
	r.exec(r.Admins[2], "STOP REPLICA")
	widen()
	r.ok(write(db))
	after := mysql.ReadAfter(onReplica, time.Now())
	r.ok(r.Await(background, 1, 0))
	var met atomic.Bool
	outcomes := load.Plan{PerSecond: 50, For: 2 * time.Second}.Run(background, func(context.Context, int) error {
		var rows, host int
		const query = "SELECT COUNT(*) + SLEEP(0.05), @@server_id - 1 FROM ledger"
		if err := db.QueryRowContext(onReplica, query).Scan(&rows, &host); err == nil && host == 2 {
			met.Store(true)
		}
		if err := db.QueryRowContext(after, query).Scan(&rows, &host); err != nil || rows == 0 {
			return fmt.Errorf("host %d has %d rows (%v)", host, rows, err)
		}
		return nil
	})
	if failed := outcomes.Failed(); len(failed) > 0 || !met.Load() {
		r.Errorf("ordinary reads met the stopped replica: %t; those with ReadAfter that failed: %v", met.Load(), failed)
	}
}

func TestWithTargetChoosesForOneCallOrTransaction(t *testing.T) {
	r := newClusterRig(t)
	src := r.source(mysql.Config{})
	db, strict := r.openSource(src), mysql.WithTarget(background, mysql.TargetReplica)
	stmt := must.Get(db.Prepare("SELECT @@server_id - 1"))(t)
	defer stmt.Close()
	for ctx, onPrimary := range map[context.Context]bool{background: true, strict: false, mysql.WithTarget(strict, 0): true} {
		var byStmt int
		r.ok(stmt.QueryRowContext(ctx).Scan(&byStmt))
		tx, conn := must.Get(db.BeginTx(ctx, &sql.TxOptions{ReadOnly: true}))(t), must.Get(src.Connect(ctx))(t)
		hosts := []int{byStmt, r.hostFor(ctx, db)}
		for _, later := range []context.Context{background, strict, mysql.ReadAfter(strict, time.Now().Add(time.Hour))} {
			hosts = append(hosts, r.hostFor(later, tx), r.hostFor(later, conn))
		}
		r.ok(tx.Rollback())
		r.ok(conn.Close())
		for _, host := range hosts {
			if (host == 0) != onPrimary {
				t.Errorf("with %v, the hosts were %v", ctx, hosts)
				break
			}
		}
	}
	r.ok(errOf(r.openReplicas(src).ExecContext(mysql.WithTarget(background, mysql.TargetPrimary), "INSERT INTO ledger VALUES (0)")))
	if err := db.PingContext(mysql.WithTarget(background, 9)); !strings.Contains(fmt.Sprint(err), "WithTarget") {
		t.Errorf("a wrong target gives %v", err)
	}

	r.addr = r.proxies[0].Addr()
	if host := r.hostFor(mysql.ReadAfter(strict, time.Now().Add(time.Hour)), r.open(mysql.Config{})); host != 0 {
		t.Errorf("host %d answered for a single one", host)
	}
}

func TestAReadElsewhereLeavesAKeptSessionAlone(t *testing.T) {
	r := newClusterRig(t)
	db := r.open(mysql.Config{Sessions: mysql.KeepSessions, Pool: one})
	r.exec(db, "SET @mine = 1")
	r.hostFor(mysql.WithTarget(background, mysql.TargetReplica), db)
	r.want(db, "SELECT @mine", "1")
}
