package fleet_test

import (
	"slices"
	"strings"
	"testing"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/pconn/pconn/internal/testing/must"
	"github.com/pconn/pconn/internal/testing/server"
	"github.com/pconn/pconn/pool"
)

func TestSharesFollowDemand(t *testing.T) {
	t.Parallel()
	c := newCluster(t, 40)
	first, light, last := c.node().join(), c.node().join(), c.node().join()
	light.hold(4)
	stop := first.load(100)
	first.has(36)
	last.load(100)
	first.has(18)
	last.has(18)
	last.await("its demand to show", func(s pool.ServerInfo) bool {
		return *s.Share == pool.ShareInfo{Sockets: 18, Demand: 100, Healthy: true}
	})
	stop()
	last.await("the idle member's share", func(s pool.ServerInfo) bool { return s.Sockets >= 35 })
	light.has(4)
}

func TestMemberGrowsOnlyIntoClosedSockets(t *testing.T) {
	t.Parallel()
	c := newCluster(t, 10)
	holder := c.node().join()
	releaseSome := holder.hold(3)
	holder.hold(6)
	n := c.node().join()
	n.load(30)
	holder.await("its share to fall", func(s pool.ServerInfo) bool { return s.Share.Sockets == 5 })
	n.has(1)
	n.serves(10)
	n.has(1)
	releaseSome()
	n.has(4)
}

func TestSmallestMaxConnsApplies(t *testing.T) {
	t.Parallel()
	c := newCluster(t, 30)
	old := c.node().join()
	old.load(50)
	old.has(30)
	c.cfg.MaxConns = 10
	n := c.node().join()
	n.load(50)
	n.has(5)
	old.has(5)
	must.OK(t, n.member.Leave(t.Context()))
	old.has(30)
}

func TestLocalLimitCapsAShare(t *testing.T) {
	t.Parallel()
	c := newCluster(t, 30)
	small, large := c.node(), c.node().join()
	must.OK(t, small.reg.SetServerLimit(c.cfg.Server, 4))
	small.join().load(50)
	small.has(4)
	large.load(50)
	large.has(26)
	must.OK(t, small.reg.SetServerLimit(c.cfg.Server, 10))
	small.has(10)
	large.has(20)
}

func TestMembersThatOutnumberConnectionsTakeTurns(t *testing.T) {
	t.Parallel()
	c := newCluster(t, 5)
	var nodes []*node
	for _, weight := range []int{1, 1, 1, 2, 2, 2, 5} {
		n := c.node().join()
		n.loadOn(n.pool("shop", weight, 8), 8)
		nodes = append(nodes, n)
	}
	// Each gets a turn, loses it, and gets another.
	stages, served := make([]int, len(nodes)), make([]int64, len(nodes))
	server.Eventually(t, "each has had two turns", func() bool {
		for i, n := range nodes {
			if wantTurn := stages[i]%2 == 0; wantTurn && n.served.Load() > served[i] || !wantTurn && n.info().Sockets == 0 {
				stages[i], served[i] = stages[i]+1, n.served.Load()
			}
		}
		return slices.Min(stages) >= 3
	})
}

func TestSharesAreWholeConnections(t *testing.T) {
	t.Parallel()
	c := newCluster(t, 15)
	a, b := c.node().join(), c.node().join()
	a.loadOn(a.pool("shop", 2, 30), 30)
	a.has(14)
	b.loadOn(b.pool("shop", 6, 30), 30)
	b.has(6)
	a.has(8)
}

func TestConnectionHeavierThanTheBudgetIsReported(t *testing.T) {
	t.Parallel()
	c := newCluster(t, 4)
	n := c.node().join()
	stop := n.loadOn(n.pool("heavy", 6, 1), 1)
	n.logs("raise the fleet's MaxConns")
	stop()
	n.load(10)
	n.has(4)
}

func TestSteadyFleetSendsOnlyKeepAlives(t *testing.T) {
	t.Parallel()
	c := newCluster(t, 20)
	a, b := c.node().join(), c.node().join()
	a.load(30)
	b.load(30)
	a.has(10)
	b.has(10)
	server.Eventually(t, "both records say so", func() bool {
		settled := true
		for _, r := range c.records() {
			settled = settled && r.Held == 10 && r.Want >= 10
		}
		return settled
	})
	a.serves(50)

	calls := c.calls.Load()
	for i := range 8 {
		stop := a.load(10 * i)
		b.serves(50)
		stop()
	}
	if n := c.calls.Load() - calls; n != 0 {
		t.Errorf("%d requests to etcd while demand jittered", n)
	}
}

func TestRecordHoldsNoCredentials(t *testing.T) {
	c := newCluster(t, 10)
	c.node().join().hold(2)
	got, err := c.admin.Get(t.Context(), c.cfg.Prefix+"/", clientv3.WithPrefix())
	if err != nil || len(got.Kvs) != 1 {
		t.Fatalf("got %v, %v", got, err)
	}
	stored := string(got.Kvs[0].Key) + " " + string(got.Kvs[0].Value)
	if !strings.HasPrefix(stored, c.cfg.Prefix+"/db.example/") || !strings.Contains(stored, `{"version":1,"server":"db.example:3306","budget":10,`) ||
		strings.Contains(stored, "alice") || strings.Contains(stored, "hunter2") {
		t.Errorf("etcd holds %s", stored)
	}
}
