package mysql_test

import (
	"context"
	"database/sql"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/pconn/pconn/drivers/mysql"
	"github.com/pconn/pconn/internal/testing/load"
	"github.com/pconn/pconn/internal/testing/must"
	"github.com/pconn/pconn/internal/testing/proxy"
	"github.com/pconn/pconn/internal/testing/server"
	"github.com/pconn/pconn/pool"
)

var sharedCluster = server.Share(server.MySQLClusterConfig{})

// listRig is a rig on three servers, each behind a proxy. Their server_ids are 1, 2 and 3,
// and the first takes writes.
type listRig struct {
	*rig
	proxies []*proxy.Proxy
}

func newListRig(t *testing.T, servers []*server.MySQL) *listRig {
	r := new(listRig)
	var addrs []string
	for _, m := range servers {
		r.proxies = append(r.proxies, proxy.Start(t, m.Addr))
		addrs = append(addrs, r.proxies[len(addrs)].Addr())
	}
	r.rig = newRigOn(t, servers[0])
	r.addr = strings.Join(addrs, ",")
	return r
}

// clusterRig is a listRig on plain replication.
type clusterRig struct {
	*listRig
	*server.MySQLCluster
}

func newClusterRig(t *testing.T) *clusterRig {
	cluster := sharedCluster.Get(t)
	t.Cleanup(func() {
		if err := cluster.Promote(background, 0); err != nil {
			t.Error(err)
		}
	})
	return newClusterRigOn(t, cluster)
}

func newClusterRigOn(t *testing.T, cluster *server.MySQLCluster) *clusterRig {
	r := &clusterRig{newListRig(t, cluster.Members), cluster}
	r.admin("CREATE TABLE " + r.user + ".ledger (id BIGINT)") // No key, so that a replay leaves a second row.
	r.admin("GRANT " + r.lagPrivilege() + " ON *.* TO " + r.user)
	r.replicated()
	return r
}

func (r *clusterRig) lagPrivilege() string {
	if r.srv.MariaDB {
		return "REPLICA MONITOR"
	}
	return "REPLICATION CLIENT"
}

func (r *clusterRig) replicated() {
	for i := range r.Members {
		r.ok(r.Await(background, i, r.Primary))
	}
}

// tenants returns n handles with an account each, on the rig's database.
func (r *clusterRig) tenants(n int, cfg mysql.Config) (dbs []*sql.DB) {
	parent := r.source(cfg)
	for i := range n {
		user := fmt.Sprint(r.user, "_", i)
		r.ok(r.srv.CreateAccount(background, user, password, r.user))
		db := must.Get(parent.Tenant(mysql.Tenant{User: user}))(r).OpenDB()
		r.Cleanup(func() { db.Close() })
		dbs = append(dbs, db)
	}
	r.replicated()
	return dbs
}

// host returns the index of the server that answers.
func (r *listRig) host(q querier) int {
	r.Helper()
	return r.hostFor(background, q)
}

func (r *listRig) wantHost(q querier, want int) {
	r.Helper()
	if got := r.host(q); got != want {
		r.Errorf("host %d answered, want %d; the roles are %s", got, want, r.roles())
	}
}

// hostsSeen returns those that serve 60 queries, as in "[1 2]".
func (r *listRig) hostsSeen(db *sql.DB) string {
	var seen []int
	for range 60 {
		seen = append(seen, r.host(db))
	}
	slices.Sort(seen)
	return fmt.Sprint(slices.Compact(seen))
}

// hostInfo is empty for a host that is not being watched.
func (r *listRig) hostInfo(i int) pool.HostInfo {
	for _, c := range r.reg.Info().Clusters {
		if at := slices.IndexFunc(c.Hosts, func(h pool.HostInfo) bool { return h.Server == r.proxies[i].Addr() }); at >= 0 {
			return c.Hosts[at]
		}
	}
	return pool.HostInfo{}
}

func (r *listRig) roles() string {
	var roles []string
	for i := range r.proxies {
		roles = append(roles, r.hostInfo(i).Role)
	}
	return strings.TrimSpace(strings.Join(roles, " "))
}

func (r *listRig) awaitRoles(want string) {
	r.Helper()
	r.awaitRolesWithin(25*time.Second, want) // The watch ends after 30.
}

func (r *listRig) awaitRolesWithin(limit time.Duration, want string) {
	r.Helper()
	ctx, cancel := context.WithTimeout(background, limit)
	defer cancel()
	r.ok(server.Poll(ctx, func(context.Context) error {
		if got := r.roles(); got != want {
			return fmt.Errorf("the roles to be %q, not %q", want, got)
		}
		return nil
	}))
}

func (r *clusterRig) promote(i int) {
	r.Helper()
	r.ok(r.Promote(background, i))
}

func (r *clusterRig) makeWritable(i int) { r.exec(r.Admins[i], "SET GLOBAL read_only = 0") }

func write(db *sql.DB) error { return errOf(db.Exec("INSERT INTO ledger VALUES (0)")) }

// wantNoHost expects a timeout whose text has all the phrases.
func (r *listRig) wantNoHost(db *sql.DB, phrases ...string) {
	r.Helper()
	err := hang(background, db.PingContext)
	r.is(err, pool.ErrTimeout)
	r.is(err, context.DeadlineExceeded)
	for _, phrase := range phrases {
		if !strings.Contains(fmt.Sprint(err), phrase) {
			r.Errorf("the error lacks %q: %v", phrase, err)
		}
	}
}

func writeTo(db *sql.DB) load.Request {
	return func(ctx context.Context, _ int) error {
		return errOf(db.ExecContext(ctx, "INSERT INTO ledger VALUES (0)"))
	}
}

func (r *rig) openSource(src *mysql.Source) *sql.DB {
	db := src.OpenDB()
	r.Cleanup(func() { db.Close() })
	return db
}

func (r *rig) openReplicas(src *mysql.Source) *sql.DB {
	db := src.OpenReplicas()
	r.Cleanup(func() { db.Close() })
	return db
}

// dials returns a function that counts the connections to those hosts since.
func (r *listRig) dials(hosts ...int) func() int {
	total := func() (n int) {
		for _, i := range hosts {
			n += r.proxies[i].Stats().Accepted
		}
		return n
	}
	before := total()
	return func() int { return total() - before }
}

// linkOf puts a fault proxy between replica i and the first server.
func (r *clusterRig) linkOf(i int) *proxy.Proxy {
	direct := r.Addrs[0]
	link := proxy.Start(r.T, direct)
	r.Addrs[0] = link.Addr()
	err := r.Follow(background, i, 0)
	r.Addrs[0] = direct
	r.ok(err)
	r.admin("INSERT INTO " + r.user + ".t VALUES (-1, '')")
	r.replicated()
	return link
}
