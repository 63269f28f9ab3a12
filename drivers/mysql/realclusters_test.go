package mysql_test

import (
	"context"
	"database/sql"
	"errors"
	"flag"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/pconn/pconn/drivers/mysql"
	"github.com/pconn/pconn/internal/testing/load"
	"github.com/pconn/pconn/internal/testing/must"
	"github.com/pconn/pconn/internal/testing/server"
	"github.com/pconn/pconn/internal/testing/testreg"
	"github.com/pconn/pconn/pool"
)

var realClusters = flag.Bool("clusters", false, "run the tests on Galera, on Group Replication and behind HAProxy")

func skipUnlessClusters(t *testing.T) {
	if !*realClusters {
		t.Skip("make test-clusters runs it")
	}
}

// awaitAccount waits until every server lets the rig's account see its table.
func (r *listRig) awaitAccount(servers []*server.MySQL) {
	for _, s := range servers {
		server.Eventually(r, "the account to arrive", func() bool { return errOf(s.Admin.Exec("SELECT * FROM "+r.user+".t")) == nil })
	}
}

func (r *listRig) awaitHost(db *sql.DB, want int) {
	r.Helper()
	server.Eventually(r, fmt.Sprint("host ", want, " to answer"), func() bool {
		var got int
		return db.QueryRow("SELECT @@server_id - 1").Scan(&got) == nil && got == want
	})
}

// galeraRig has the nodes' indexes in the order of their names.
type galeraRig struct {
	*listRig
	*server.Galera
	first, second int
}

func newGaleraRig(t *testing.T, g *server.Galera) *galeraRig {
	r := &galeraRig{listRig: newListRig(t, g.Nodes), Galera: g}
	r.awaitAccount(g.Nodes)
	addrs := strings.Split(r.addr, ",")
	sorted := slices.Sorted(slices.Values(addrs))
	r.first, r.second = slices.Index(addrs, sorted[0]), slices.Index(addrs, sorted[1])
	return r
}

// process opens the list as another process would, which has written it in another order.
func (r *galeraRig) process() *mysql.Source {
	addrs := strings.Split(r.addr, ",")
	r.addr = strings.Join(append(addrs[1:], addrs[0]), ",")
	return must.Get(mysql.New(mysql.Config{DSN: r.dsn("target=any"), Pool: pool.Options{Registry: testreg.New(r, pool.Config{}), PingTimeout: time.Minute}}))(r)
}

func TestGalera(t *testing.T) {
	skipUnlessClusters(t)
	g := server.Start(t, server.GaleraConfig{})

	t.Run("the error names target=any, under which OpenReplicas works", func(t *testing.T) {
		r := newGaleraRig(t, g)
		db := r.open(mysql.Config{})
		server.Eventually(t, "the advice", func() bool { return strings.Contains(fmt.Sprint(hang(background, db.PingContext)), "set target=any") })
		replicas := r.openReplicas(r.source(mysql.Config{Target: mysql.TargetAny, Pool: pool.Options{WaitTimeout: 10 * time.Second}}))
		r.awaitHost(replicas, r.first)
	})

	for name, c := range map[string]struct{ begin, end string }{
		"a desynced node":             {"SET GLOBAL wsrep_desync = ON", "SET GLOBAL wsrep_desync = OFF"},
		"a node under a read lock":    {"FLUSH TABLES WITH READ LOCK", "UNLOCK TABLES"},
		"a node that refuses queries": {"SET GLOBAL wsrep_reject_queries = 'ALL'", "SET GLOBAL wsrep_reject_queries = 'NONE'"},
	} {
		t.Run(name+" is left", func(t *testing.T) {
			r := newGaleraRig(t, g)
			db := r.open(mysql.Config{Target: mysql.TargetAny})
			r.awaitHost(db, r.first)
			admin := must.Get(g.Nodes[r.first].Admin.Conn(background))(t)
			defer admin.Close()
			r.exec(admin, c.begin)
			r.awaitHost(db, r.second)
			r.exec(db, "INSERT INTO t VALUES (1, '')")
			r.exec(admin, c.end)
			r.ok(g.AwaitSynced(background))
		})
	}

	t.Run("processes agree after a restart", func(t *testing.T) {
		r := newGaleraRig(t, g)
		old := r.openSource(r.process())
		r.exec(old, "INSERT INTO t VALUES (1, '0')")
		r.awaitHost(old, r.first)
		g.Nodes[r.first].Stop()
		r.awaitHost(old, r.second)
		r.ok(g.Nodes[r.first].Start(background))
		r.ok(g.AwaitSynced(background))
		dbs := []*sql.DB{old, r.openSource(r.process()), r.openSource(r.process())}
		if r.host(old) == r.first {
			t.Error("the node is back in use as soon as it is synced")
		}
		for _, db := range dbs {
			r.awaitHost(db, r.first)
		}

		var plain []*sql.DB // as when a restart has split them
		for _, i := range []int{r.first, r.second} {
			plain = append(plain, must.Get(sql.Open("mysql", g.Nodes[i].DSN(r.user, password, r.user)))(t))
			defer plain[len(plain)-1].Close()
		}
		agreed, split := updateOneRow(dbs), updateOneRow(plain)
		t.Logf("%d of %d transactions conflicted; on two nodes with the plain driver, %d", len(agreed.Failed()), len(agreed), len(split.Failed()))
		if len(agreed.Failed()) > 0 || len(split.Failed()) == 0 {
			t.Errorf("these failed: %v", agreed.Failed())
		}
	})
}

func updateOneRow(dbs []*sql.DB) load.Outcomes {
	return load.Plan{PerSecond: 100, For: 2 * time.Second, Seed: 1}.Run(background, func(ctx context.Context, i int) error {
		tx, err := dbs[i%len(dbs)].BeginTx(ctx, nil)
		if err != nil {
			return err
		}
		defer tx.Rollback()
		if _, err := tx.Exec("UPDATE t SET v = v + 1 + SLEEP(0.003) WHERE id = 1"); err != nil {
			return err
		}
		return tx.Commit()
	})
}

func TestGroupReplication(t *testing.T) {
	skipUnlessClusters(t)
	g := server.Start(t, server.GroupConfig{})
	const grant = "SELECT ON performance_schema.replication_group_members"
	newGroupRig := func(t *testing.T) *listRig {
		r := newListRig(t, g.Members)
		r.admin("GRANT " + grant + " TO " + r.user)
		r.admin("ALTER TABLE " + r.user + ".t ADD granted INT")
		for _, m := range g.Members {
			server.Eventually(t, "the grant", func() bool { return errOf(m.Admin.Exec("SELECT granted FROM "+r.user+".t")) == nil })
		}
		return r
	}

	t.Run("the missing grant is named once", func(t *testing.T) {
		r := newListRig(t, g.Members)
		r.awaitAccount(g.Members)
		r.hostsSeen(r.open(mysql.Config{Target: mysql.TargetReplica}))
		r.awaitLog("grant it " + grant)
		if log := r.settledLog(); strings.Count(log, "grant it") != 1 {
			t.Errorf("the log is:\n%s", log)
		}
	})

	t.Run("writes follow an election, and reads their writes", func(t *testing.T) {
		r := newGroupRig(t)
		db := r.open(mysql.Config{})
		for id, primary := range []int{1, 0} {
			r.ok(g.Promote(background, primary))
			r.awaitHost(db, primary)
			r.exec(db, "INSERT INTO t (id) VALUES (?)", id)
			after := mysql.WithTarget(mysql.ReadAfter(background, time.Now()), mysql.TargetReplica)
			r.ok(db.QueryRowContext(after, "SELECT id FROM t WHERE id = ?", id).Scan(new(int)))
		}
	})

	t.Run("a member that has left is no replica", func(t *testing.T) {
		r := newGroupRig(t)
		db := r.open(mysql.Config{Target: mysql.TargetReplica})
		r.host(db)
		r.awaitRoles("primary replica replica")
		r.ok(g.Leave(background, 1))
		r.awaitRoles("primary stopped replica")
		if got := r.hostsSeen(db); got != "[2]" {
			t.Errorf("hosts %s answered", got)
		}
	})

	t.Run("a primary in a minority is no primary", func(t *testing.T) {
		r := newListRig(t, g.Members)
		r.admin("GRANT " + grant + " TO " + r.user)
		db := r.open(mysql.Config{})
		r.wantHost(db, 0)
		g.Members[1].Kill()
		g.Members[2].Kill() // The one that is left is half of its group.
		server.Eventually(t, "the primary to lose its role", func() bool { return r.hostInfo(0).Role == "down" })
		r.wantNoHost(db, "in a minority of its group")
		r.want(g.Members[0].Admin, "SELECT @@read_only", "0")
	})
}

func TestHAProxyBeforeAList(t *testing.T) {
	skipUnlessClusters(t)

	t.Run("a writer's port and a reader's swap", func(t *testing.T) {
		r := newClusterRig(t)
		writer, reader := server.StartHAProxy(t, r.Addrs...), server.StartHAProxy(t, r.Addrs...)
		lead := func(writerTo, readerTo string) {
			writer.Route(t, writerTo)
			reader.Route(t, readerTo)
		}
		lead(r.Addrs[0], r.Addrs[1])
		r.testSwapOfNames(writer.Addr, reader.Addr, lead)
	})

	t.Run("ReadAfter meets a port with two replicas", func(t *testing.T) {
		r := newClusterRig(t)
		reader := server.StartHAProxy(t, r.Addrs...)
		reader.Route(t, r.Addrs[1])
		r.testNameOfTwoReplicas(reader.Addr, func() { reader.Route(t, r.Addrs[1:]...) })
	})

	t.Run("a reload of two ports of one primary fails no write", func(t *testing.T) {
		r := newClusterRig(t)
		one, other := server.StartHAProxy(t, r.Addrs[0]), server.StartHAProxy(t, r.Addrs[0])
		r.addr = one.Addr + "," + other.Addr
		ctx, stop := context.WithCancel(background)
		defer stop()
		wait := load.Plan{PerSecond: 100, Deadline: 10 * time.Second}.Start(ctx, writeTo(r.open(mysql.Config{})))
		one.Reload(t)
		other.Reload(t)
		stop()
		var errs []error
		for _, failed := range wait().Failed() {
			errs = append(errs, failed.Err)
		}
		r.ok(errors.Join(errs...))
	})
}
