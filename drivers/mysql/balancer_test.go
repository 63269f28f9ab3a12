package mysql_test

import (
	"context"
	"database/sql"
	"fmt"
	"strings"
	"testing"

	gomysql "github.com/go-sql-driver/mysql"

	"github.com/pconn/pconn/drivers/mysql"
	"github.com/pconn/pconn/internal/testing/server"
)

// balanced is a rig whose sources reach several servers through HAProxy. Each server has
// the rig's account, and holds the lock on its row.
type balanced struct {
	*rig
	haproxy  *server.HAProxy
	backends []*rig
	unlocks  []func()
}

func newBalanced(t *testing.T, others ...*server.MySQL) *balanced {
	b := &balanced{rig: newRig(t)}
	var addrs []string
	for _, srv := range append(others, b.srv) {
		backend := &rig{T: t, srv: srv, user: b.user, reg: b.reg}
		b.ok(srv.CreateAccount(background, b.user, password, b.user))
		backend.admin("CREATE TABLE IF NOT EXISTS " + b.user + ".t (id INT PRIMARY KEY, v VARCHAR(100))")
		b.backends = append(b.backends, backend)
		b.unlocks = append(b.unlocks, backend.lockRow())
		addrs = append(addrs, srv.Addr)
	}
	b.haproxy = server.StartHAProxy(t, addrs...)
	b.addr = b.haproxy.Addr
	return b
}

func (b *balanced) blockedAnywhere() (n int) {
	for _, backend := range b.backends {
		n += backend.blocked()
	}
	return n
}

// cancelWrites cancels n updates once they all wait, and waits for their kills.
func (b *balanced) cancelWrites(db *sql.DB, n int, beforeCancel func()) {
	ctx, cancel := context.WithCancel(background)
	defer cancel()
	before := b.blockedAnywhere()
	wait := b.start(func() error {
		together(n, func(int) { b.is(errOf(db.ExecContext(ctx, "UPDATE "+b.user+".t SET v = v + 1")), context.Canceled) })
		return nil
	})
	server.Eventually(b, "the updates to block", func() bool { return b.blockedAnywhere() >= before+n })
	beforeCancel()
	cancel()
	b.ok(wait())
	b.awaitNoSockets()
}

// committed frees the rows, and counts the updates that then commit.
func (b *balanced) committed() (n int) {
	for i, backend := range b.backends {
		b.unlocks[i]()
		server.Eventually(b, "the updates to end", func() bool { return backend.blocked() == 0 })
		var v int
		b.ok(backend.srv.Admin.QueryRow("SELECT v FROM " + b.user + ".t").Scan(&v))
		n += v
	}
	return n
}

func (r *rig) killMisses() uint64 { return r.reg.Info().Stats[r.addr].KillMisses }

func TestKillsBehindABalancer(t *testing.T) {
	others := []*server.MySQL{server.Start(t, server.MySQLConfig{}), server.Start(t, server.MySQLConfig{})}
	configs := map[string]mysql.Config{"greeted": {}, "tagged": {Driver: []gomysql.Option{gomysql.TimeTruncate(1)}}}
	for name, cfg := range configs {
		for n := range others {
			t.Run(fmt.Sprintf("%s, %d back ends", name, n+2), func(t *testing.T) {
				b := newBalanced(t, others[:n+1:n+1]...)
				db := b.open(cfg)
				for range 6 {
					b.cancelWrites(db, 1, func() {})
				}
				b.cancelWrites(db, 6, func() { b.haproxy.Reload(t) })
				if committed, misses := b.committed(), b.killMisses(); committed != 0 || misses != 0 {
					t.Errorf("%d of 12 cancelled writes committed, and %d kills count as missed", committed, misses)
				}
			})
		}
		t.Run(name+", the back end is out of reach", func(t *testing.T) {
			b := newBalanced(t, others[0])
			b.haproxy.Route(t, b.srv.Addr)
			b.cancelWrites(b.open(cfg), 3, func() { b.haproxy.Route(t, others[0].Addr) })
			if committed, misses := b.committed(), b.killMisses(); committed != 3 || misses != 3 {
				t.Errorf("%d writes committed and %d kills count as missed, want 3 of each", committed, misses)
			}
			if log := b.settledLog(); strings.Count(log, "could not be killed") != 1 || !strings.Contains(log, "another server") {
				t.Errorf("the log says:\n%s", log)
			}
		})
	}
}
