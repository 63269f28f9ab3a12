package fleet_test

import (
	"context"
	"errors"
	"strings"
	"testing"
	"time"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/pconn/pconn/fleet"
	"github.com/pconn/pconn/internal/testing/must"
	"github.com/pconn/pconn/internal/testing/proxy"
	"github.com/pconn/pconn/internal/testing/server"
	"github.com/pconn/pconn/pool"
)

func TestJoinRefusesBadSettings(t *testing.T) {
	c := newCluster(t, 10)
	n := c.node()
	for cfg, text := range map[fleet.Config]string{
		{MaxConns: 10}: "name is empty",
		{Server: "app:hunter2@tcp(db:3306)/shop", MaxConns: 10}: "connection string",
		{Server: "db:1"}: "MaxConns is 0",
		{Server: "db:1", MaxConns: pool.Unlimited}:                  "MaxConns is -1",
		{Server: "db:1", MaxConns: 1_000_001}:                       "to 1000000",
		{Server: "db:1", MaxConns: 1, TTL: 10}:                      "TTL is 10ns",
		{Server: "db:1", MaxConns: 1, TTL: 2500 * time.Millisecond}: "whole seconds",
		{Server: "db:1", MaxConns: 1, TTL: 2 * time.Hour}:           "TTL is 2h",
	} {
		n.cfg = cfg
		wantError(t, n.tryJoin(time.Minute), text)
	}
	for _, client := range []*clientv3.Client{nil, {}} {
		_, err := fleet.Join(t.Context(), client, n.reg, c.cfg)
		wantError(t, err, "needs an etcd client")
	}
	if calls, servers := c.calls.Load(), n.reg.Info().Servers; calls != 0 || len(servers) != 0 {
		t.Errorf("%d requests to etcd, servers %+v", calls, servers)
	}

	n.cfg = c.cfg
	n.join()
	wantError(t, n.tryJoin(time.Minute), "already has a fleet share")
	n.isHealthy(true)
}

func TestJoinFailsWithinItsContextAndChangesNothing(t *testing.T) {
	c := newCluster(t, 10)
	for _, fault := range []func(*proxy.Proxy){(*proxy.Proxy).BlackHoleAll, (*proxy.Proxy).Refuse} {
		proxy := proxy.Start(t, c.etcd)
		fault(proxy)
		n := c.nodeVia(proxy.Addr())
		n.hold(2)()
		err := n.tryJoin(200 * time.Millisecond)
		wantError(t, err, "etcd did not answer")
		if info := n.info(); !errors.Is(err, context.DeadlineExceeded) || info.Share != nil || info.Sockets != 2 {
			t.Errorf("after %v: %+v", err, info)
		}
		must.OK(t, n.client.Close())
		wantError(t, n.tryJoin(time.Minute), "client is closed")
	}
}

func TestJoinReportsThatEtcdRefusesIt(t *testing.T) {
	t.Parallel()
	n := privateNode(t)
	n.admitOnlyRoot()
	if err := n.tryJoin(time.Minute); !errors.Is(err, rpctypes.ErrUserEmpty) {
		t.Errorf("got %v, want etcd's own error", err)
	}
}

func TestJoinerKeepsOpenConnectionsThatFit(t *testing.T) {
	c := newCluster(t, 20)
	n := c.node()
	n.hold(8)()
	n.join().hold(8)
	if dials := n.dials.Load(); dials != 8 {
		t.Errorf("%d dials for 8 connections", dials)
	}
}

func TestJoinWaitsUntilOpenConnectionsFit(t *testing.T) {
	t.Parallel()
	c := newCluster(t, 10)
	old := c.node().join()
	old.load(30)
	old.has(10)
	n := c.node()
	release := n.hold(12)

	// While they are in use, Join can only fail.
	server.Eventually(t, "Join says why it failed", func() bool {
		err := n.tryJoin(time.Second)
		if !errors.Is(err, context.DeadlineExceeded) {
			t.Fatalf("Join with 12 of 10 sockets in use: %v", err)
		}
		return strings.Contains(err.Error(), "12 sockets are still in use")
	})
	server.Eventually(t, "the failed Join has left no record", func() bool { return len(c.records()) == 1 })
	old.has(10)

	joined := make(chan error)
	go func() { joined <- n.tryJoin(2 * time.Minute) }()
	old.await("room being made", func(s pool.ServerInfo) bool { return s.Sockets <= 5 })
	n.load(30)
	release()
	must.OK(t, <-joined)
	c.db.resetPeak()
	n.has(5)
	old.has(5)
}

func TestSpellingsOfOneServerAreOneFleet(t *testing.T) {
	t.Parallel()
	c := newCluster(t, 12)
	var nodes []*node
	for i, server := range []string{"db.example:3306", " DB.example:3306 ", "db.example"} {
		n := c.node()
		n.cfg.Server = server
		n.cfg.Prefix += strings.Repeat("/", i%2)
		n.join().load(30)
		nodes = append(nodes, n)
	}
	for _, n := range nodes {
		n.has(4)
	}

	// Another port is another server.
	other := newCluster(t, 3)
	other.cfg.Server, other.cfg.Prefix = "db.example:3307", c.cfg.Prefix
	n := other.node().join()
	n.load(30)
	n.has(3)
	for _, n := range nodes {
		n.has(4)
	}
}

func TestDefaults(t *testing.T) {
	c := newCluster(t, 10)
	member, err := fleet.Join(context.Background(), c.admin, nil, fleet.Config{Server: "/run/default.sock", MaxConns: 10})
	must.OK(t, err)
	got, err := c.admin.Get(t.Context(), "/pconn/fleet/%2Frun%2Fdefault.sock/", clientv3.WithPrefix())
	if err != nil || len(got.Kvs) != 1 {
		t.Fatalf("got %v, %v", got, err)
	}
	lease, err := c.admin.TimeToLive(t.Context(), clientv3.LeaseID(got.Kvs[0].Lease))
	if err != nil || lease.GrantedTTL != 10 {
		t.Errorf("lease %+v, %v", lease, err)
	}
	if servers := pool.Default().Info().Servers; len(servers) != 1 || !servers[0].Share.Healthy {
		t.Errorf("the default registry has %+v", servers)
	}
	must.OK(t, member.Leave(t.Context()))
}

func TestLeaverReturnsItsShareAsSocketsCloseAndDialsNoMore(t *testing.T) {
	t.Parallel()
	c := newCluster(t, 10)
	leaver, other := c.node().join(), c.node().join()
	releaseFirst, releaseLast := leaver.hold(3), leaver.hold(2)
	other.load(30)
	other.has(5)

	ended, cancel := context.WithCancel(t.Context())
	cancel()
	wantError(t, leaver.member.Leave(ended), "5 sockets open")
	dials := leaver.dials.Load()
	leaver.load(4)
	releaseFirst()
	other.has(8)
	releaseLast()
	must.OK(t, leaver.member.Leave(t.Context()))
	if records := c.records(); len(records) != 1 {
		t.Errorf("after Leave: %v", records)
	}
	other.has(10)
	must.OK(t, leaver.member.Leave(ended))
	if leaver.dials.Load() != dials || leaver.served.Load() != 0 {
		t.Errorf("after Leave: %d dials, %d checkouts", leaver.dials.Load()-dials, leaver.served.Load())
	}

	// A failed Join leaves the cap at 0, and a good one lifts it.
	former := leaver.member
	wantError(t, leaver.tryJoin(0), "etcd did not answer")
	leaver.has(0)
	leaver.join()
	must.OK(t, former.Leave(t.Context()))
	leaver.has(4)
	other.has(6)
}

func TestHealthyMemberLogsNothing(t *testing.T) {
	t.Parallel()
	n := newCluster(t, 10).node().join()
	n.hold(3)()
	must.OK(t, n.member.Leave(t.Context()))
	must.OK(t, n.reg.Shutdown(t.Context())) // It flushes the log.
	if text := n.log.String(); strings.Contains(text, "fleet") {
		t.Errorf("it logged %s", text)
	}
}

func TestShutdownLeavesTheFleet(t *testing.T) {
	t.Parallel()
	c := newCluster(t, 10)
	ending, other := c.node(), c.node().join()
	ending.cfg.MaxConns = 8
	release := ending.join().hold(2)
	other.load(30)
	other.has(6)
	done := make(chan error)
	go func() { done <- ending.reg.Shutdown(t.Context()) }()
	other.serves(30)
	other.has(6)
	release()
	must.OK(t, <-done)
	other.has(10)
	must.OK(t, ending.member.Leave(t.Context()))
}

// JSON cannot hold such a name, and a record that reads back changed would be written for ever.
func TestServerNameNeedNotBeUTF8(t *testing.T) {
	t.Parallel()
	c := newCluster(t, 10)
	c.cfg.Server = "/run/caf\xe9.sock"
	n := c.node()
	n.join().load(20)
	n.has(10)
}
