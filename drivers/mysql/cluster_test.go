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
	"github.com/pconn/pconn/internal/testing/must"
	"github.com/pconn/pconn/internal/testing/proxy"
	"github.com/pconn/pconn/internal/testing/server"
	"github.com/pconn/pconn/pool"
)

var sharedCluster = server.Share(server.MySQLClusterConfig{})

// clusterRig is a rig on three servers, each behind a proxy. Their server_ids are 1, 2
// and 3, and the first is the primary.
type clusterRig struct {
	*rig
	*server.MySQLCluster
	proxies []*proxy.Proxy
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
	r := &clusterRig{MySQLCluster: cluster}
	var addrs []string
	for _, m := range cluster.Members {
		r.proxies = append(r.proxies, proxy.Start(t, m.Addr))
		addrs = append(addrs, r.proxies[len(addrs)].Addr())
	}
	r.rig = newRigOn(t, cluster.Members[0])
	r.addr = strings.Join(addrs, ",")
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
func (r *clusterRig) host(q querier) (i int) {
	r.Helper()
	r.ok(q.QueryRowContext(background, "SELECT @@server_id - 1").Scan(&i))
	return i
}

func (r *clusterRig) wantHost(q querier, want int) {
	r.Helper()
	if got := r.host(q); got != want {
		r.Errorf("host %d answered, want %d; the roles are %s", got, want, r.roles())
	}
}

// hostsSeen returns those that serve 60 queries, as in "[1 2]".
func (r *clusterRig) hostsSeen(db *sql.DB) string {
	var seen []int
	for range 60 {
		seen = append(seen, r.host(db))
	}
	slices.Sort(seen)
	return fmt.Sprint(slices.Compact(seen))
}

func (r *clusterRig) roles() string {
	var roles []string
	for _, c := range r.reg.Info().Clusters {
		for _, p := range r.proxies {
			roles = append(roles, c.Hosts[slices.IndexFunc(c.Hosts, func(h pool.HostInfo) bool { return h.Server == p.Addr() })].Role)
		}
	}
	return strings.Join(roles, " ")
}

func (r *clusterRig) awaitRoles(want string) {
	r.Helper()
	ctx, cancel := context.WithTimeout(background, 25*time.Second) // The watch ends after 30.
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
func (r *clusterRig) wantNoHost(db *sql.DB, phrases ...string) {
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
