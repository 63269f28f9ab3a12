package fleet_test

import (
	"context"
	"maps"
	"slices"
	"testing"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/pconn/pconn/internal/testing/must"
	"github.com/pconn/pconn/internal/testing/proxy"
	"github.com/pconn/pconn/internal/testing/server"
	"github.com/pconn/pconn/pool"
)

// pair returns two busy members with half of a budget of 10 each. The first has
// the given TTL, and reaches etcd through the proxy.
func pair(t *testing.T, ttl time.Duration, strict bool) (link *proxy.Proxy, remote, local *node) {
	c := newCluster(t, 10)
	link = proxy.Start(t, c.etcd)
	remote, local = c.nodeVia(link.Addr()), c.node()
	remote.cfg.TTL, remote.cfg.Strict = ttl, strict
	remote.join().load(20)
	local.join().load(20)
	remote.has(5)
	local.has(5)
	return link, remote, local
}

func TestCrashedMembersShareReturnsWhenItsLeaseExpires(t *testing.T) {
	t.Parallel()
	c := newCluster(t, 10)
	crashed, survivor := c.node(), c.node().join()
	crashed.cfg.TTL = 3 * time.Second
	stop := crashed.join().load(20)
	survivor.load(20)
	crashed.has(5)
	survivor.has(5)

	must.OK(t, crashed.client.Close())
	crashed.logs("close it last")
	stop()
	wantError(t, crashed.member.Leave(t.Context()), "share returns within 3s")
	survivor.await("growth", func(s pool.ServerInfo) bool { return s.Share.Sockets > 5 })
	if records := c.records(); len(records) != 1 {
		t.Errorf("it grew beside %v", records)
	}
	survivor.has(10)
}

func TestCutOffMemberKeepsItsShareAndRejoins(t *testing.T) {
	t.Parallel()
	proxy, remote, local := pair(t, 3*time.Second, false)
	proxy.BlackHoleAll()
	remote.isHealthy(false)
	local.has(10) // This is the price: 15 of 10.
	remote.has(5)
	remote.serves(20)

	proxy.Heal()
	remote.logs("joining its fleet again")
	remote.isHealthy(true)
	local.has(5)
	remote.has(5)
	local.db.resetPeak()
	remote.serves(20)
}

func TestStrictMemberGivesUpItsShareBeforeItsLeaseExpires(t *testing.T) {
	t.Parallel()
	proxy, remote, local := pair(t, 6*time.Second, true)
	proxy.BlackHoleAll()
	remote.has(0)
	local.has(10)
	proxy.Heal()
	remote.has(5)
	local.has(5)
}

func TestWatchResumesAfterCompaction(t *testing.T) {
	t.Parallel()
	// Compaction would disturb the other tests, so this etcd is not shared.
	c := newClusterOn(t, server.Start(t, server.EtcdConfig{}).Addr, 10)
	proxy := proxy.Start(t, c.etcd)
	remote, local := c.nodeVia(proxy.Addr()).join(), c.node().join()
	remote.load(20)
	local.load(20)
	remote.has(5)
	local.has(5)

	proxy.Refuse()
	proxy.ResetExisting()
	must.OK(t, local.member.Leave(t.Context()))
	put, err := c.admin.Put(t.Context(), "/elsewhere", "")
	must.OK(t, err)
	_, err = c.admin.Compact(t.Context(), put.Header.Revision)
	must.OK(t, err)
	proxy.Heal()
	remote.has(10)
}

func TestMembersServeThroughAnOutageLongerThanTheirLeases(t *testing.T) {
	t.Parallel()
	etcd := server.Start(t, server.EtcdConfig{})
	c := newClusterOn(t, etcd.Addr, 10)
	c.cfg.TTL = 4 * time.Second
	a, b := c.node().join(), c.node().join()
	stop := a.load(20)
	b.load(20)
	a.has(5)
	b.has(5)
	b.serves(20)

	etcd.Kill()
	stop()
	a.isHealthy(false)
	b.isHealthy(false)
	b.serves(400) // 4 s
	a.has(5)
	b.has(5)

	must.OK(t, etcd.Start(t.Context()))
	a.isHealthy(true)
	b.await("the idle member's share", func(s pool.ServerInfo) bool { return s.Sockets >= 9 && s.Share.Healthy })
}

func TestStrictMemberStopsForAnOutageAndResumes(t *testing.T) {
	t.Parallel()
	etcd := server.Start(t, server.EtcdConfig{})
	c := newClusterOn(t, etcd.Addr, 10)
	c.cfg.TTL, c.cfg.Strict = 3*time.Second, true
	n := c.node().join()
	n.load(20)
	n.has(10)
	etcd.Kill()
	n.has(0)
	must.OK(t, etcd.Start(t.Context()))
	n.has(10)
}

func TestFleetStaysWithinBudgetWhenEtcdLosesItsData(t *testing.T) {
	t.Parallel()
	empty := server.Start(t, server.EtcdConfig{})
	c := newCluster(t, 10)
	c.cfg.TTL = 6 * time.Second
	var proxies []*proxy.Proxy
	var nodes []*node
	for range 2 {
		proxy := proxy.Start(t, c.etcd)
		n := c.nodeVia(proxy.Addr()).join()
		n.load(20)
		proxies, nodes = append(proxies, proxy), append(nodes, n)
	}
	for _, n := range nodes {
		n.has(5)
	}
	// One finds the new etcd well before the other.
	for i, n := range nodes {
		proxies[i].SetTarget(empty.Addr)
		proxies[i].ResetExisting()
		n.logs("joining its fleet again")
		n.serves(30)
	}
	must.OK(t, nodes[1].member.Leave(t.Context()))
	nodes[0].has(10)
}

func TestMemberRestoresItsRecord(t *testing.T) {
	t.Parallel()
	c := newCluster(t, 10)
	n := c.node().join()
	n.load(20)
	n.has(10)
	for _, damage := range []func(key string) clientv3.Op{
		func(key string) clientv3.Op { return clientv3.OpPut(key, "{}") },
		func(key string) clientv3.Op { return clientv3.OpDelete(key) },
	} {
		_, err := c.admin.Do(t.Context(), damage(slices.Collect(maps.Keys(c.records()))[0]))
		must.OK(t, err)
		server.Eventually(t, "the record is back", func() bool {
			records := slices.Collect(maps.Values(c.records()))
			return len(records) == 1 && records[0].Held == 10
		})
	}
	must.OK(t, n.member.Leave(t.Context()))
	if records := c.records(); len(records) != 0 {
		t.Errorf("after Leave: %v", records)
	}
}

func TestUnreadableRecordFailsJoinAndStopsGrowth(t *testing.T) {
	t.Parallel()
	for value, text := range map[string]string{`{"version":2,"held":1}`: "format version 2", "hunter2": "not the record of a member"} {
		c := newCluster(t, 10)
		n := c.node().join()
		key := c.cfg.Prefix + "/db.example/stranger"
		_, err := c.admin.Put(t.Context(), key, value)
		must.OK(t, err)
		n.isHealthy(false)
		n.logs(key)

		writes := c.writes.Load()
		err = c.node().tryJoin(time.Minute)
		wantError(t, err, key)
		wantError(t, err, text)
		n.load(20)
		n.serves(10)
		if share := n.info().Share.Sockets; share != 1 || c.writes.Load() != writes {
			t.Errorf("share %d, %d writes", share, c.writes.Load()-writes)
		}

		_, err = c.admin.Delete(t.Context(), key)
		must.OK(t, err)
		n.has(10)
		n.isHealthy(true)
	}
}

func TestStoredRecordOfVersion1IsCounted(t *testing.T) {
	c := newCluster(t, 20)
	_, err := c.admin.Put(t.Context(), c.cfg.Prefix+"/db.example/694d9b0c5e3f7a04",
		`{"version":1,"server":"db.example:3306","budget":500,"held":14,"want":12,"ceiling":30,"weight":6,"step":2,"turn":8041,"process":"web-7/4242"}`)
	must.OK(t, err)
	n := c.node().join()
	n.load(20)
	n.has(6)
	n.serves(30)
	n.has(6)
}

func TestLeaveWithoutEtcdStillClosesTheSockets(t *testing.T) {
	t.Parallel()
	proxy, remote, local := pair(t, 3*time.Second, false)
	proxy.BlackHoleAll()
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	wantError(t, remote.member.Leave(ctx), "without telling etcd")
	remote.has(0)
	local.has(10)
}
