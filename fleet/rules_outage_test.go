package fleet_test

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/pconn/pconn/fleet"
	"github.com/pconn/pconn/fleet/internal/rulebook"
	"github.com/pconn/pconn/internal/testing/must"
	"github.com/pconn/pconn/internal/testing/proxy"
	"github.com/pconn/pconn/internal/testing/server"
	"github.com/pconn/pconn/pool"
)

func TestACallNamesAProcessThatStopsAnsweringWhichCatchesUpLater(t *testing.T) {
	t.Parallel()
	c, ctx := newFollowers(t), t.Context()
	job := c.node().follow("job")
	remote, link := c.remote("remote")
	cut(link)
	wantLagging(t, job.rules.Block(ctx, acme, 0), `"remote" (it stopped answering during the call)`, `"job"`)
	job.admits("acme", 0)
	remote.admits("acme", callers)

	link.Heal()
	job.knows("job", "remote")
	remote.admits("acme", 0)
}

func TestAProcessThatWasCutOffSkipsAnOldKillButNotARetire(t *testing.T) {
	t.Parallel()
	c, ctx := newFollowers(t), t.Context()
	job := c.node().follow("job")
	remote, link := c.remote("remote")
	remote.borrow("acme")
	remote.borrow("bolt").Release()
	cut(link)
	killed := time.Now()
	wantLagging(t, job.rules.Kill(ctx, acme), `"remote"`, `"job"`)
	must.OK(t, job.rules.Retire(ctx, pool.Match{Tenant: "bolt"}))
	time.Sleep(time.Until(killed.Add(12 * time.Second))) // etcd and its clients need the real clock.

	link.Heal()
	remote.logs("it was skipped")
	server.Eventually(t, "only bolt's connection is closed", func() bool { return remote.info().Sockets == 1 })
	if p := remote.reg.Info().Pools[0]; p.Tenant != "acme" || p.InUse != 1 {
		t.Errorf("acme's lease was ended: %+v", p)
	}
}

func TestAProcessThatMissedARetireAltogetherRetiresEverything(t *testing.T) {
	t.Parallel()
	c, ctx := newFollowers(t), t.Context()
	job := c.node().follow("job")
	remote, link := c.remote("remote")
	remote.borrow("acme").Release()
	cut(link)
	job.knows("job")
	must.OK(t, job.rules.Retire(ctx, acme))
	must.Get(c.admin.Delete(ctx, c.ruleKey(rulebook.Once), clientv3.WithPrefix()))(t) // As etcd does after a minute.

	link.Heal()
	server.Eventually(t, "the connection is closed", func() bool { return remote.info().Sockets == 0 })
}

func TestWithoutEtcdRulesStayAndExpireAndCallsSaySo(t *testing.T) {
	t.Parallel()
	etcd, ctx := server.Start(t, server.EtcdConfig{}), t.Context()
	c := newClusterOn(t, etcd.Addr, 100)
	c.cfg.TTL = 4 * time.Second
	n := c.node().follow("web")
	must.OK(t, n.rules.Cap(ctx, acme, 2, 0))
	must.OK(t, n.rules.Block(ctx, pool.Match{Tenant: "bolt"}, 5*time.Second))
	etcd.Kill()

	n.logs("out of touch")
	server.Eventually(t, "the block expires", func() bool { return n.admitted(ctx, "bolt") == callers })
	n.admits("acme", 2)
	err := n.rules.Uncap(soon(t), acme)
	if wantError(t, err, "etcd did not answer"); errors.Is(err, fleet.ErrLagging) {
		t.Errorf("%v says that the change is stored", err)
	}
	release, err := n.rules.Hold(soon(t), acme)
	wantError(t, err, "was not stored")
	late := c.node()
	_, err = fleet.Follow(soon(t), late.client, late.reg, fleet.FollowConfig{Prefix: c.cfg.Prefix})
	wantError(t, err, "etcd did not answer")

	must.OK(t, etcd.Start(ctx))
	n.logs("follows its fleet's rules again")
	must.OK(t, release(ctx))
	late.follow("late").admits("acme", 2)
	must.OK(t, late.rules.Uncap(ctx, acme))
	server.Eventually(t, "the cap is lifted", func() bool { return n.admitted(ctx, "acme") == callers })
}

func TestAFollowerCatchesUpAfterACompaction(t *testing.T) {
	t.Parallel()
	c, ctx := newClusterOn(t, server.Start(t, server.EtcdConfig{}).Addr, 100), t.Context()
	link := proxy.Start(t, c.etcd)
	job, remote := c.node().follow("job"), c.nodeVia(link.Addr()).follow("remote")
	must.OK(t, job.rules.Block(ctx, acme, 0))
	cut(link)
	wantLagging(t, job.rules.Unblock(soon(t), acme), `"remote" (it has not answered)`, `"job"`)
	put := must.Get(c.admin.Put(ctx, "/elsewhere", ""))(t)
	must.Get(c.admin.Compact(ctx, put.Header.Revision))(t)

	link.Heal()
	job.knows("job", "remote")
	remote.admits("acme", callers)
}

// A backup has the leases, so no renewal fails. But its revision is one that the watches have passed.
func TestMembersAndFollowersCatchUpAfterEtcdIsRestoredFromABackup(t *testing.T) {
	t.Parallel()
	data, backup, ctx := filepath.Join(t.TempDir(), "data"), filepath.Join(t.TempDir(), "backup"), t.Context()
	c := newClusterOn(t, server.Start(t, server.EtcdConfig{Flags: []string{"--data-dir=" + data}}).Addr, 10)
	c.cfg.TTL = 15 * time.Second
	var tr traffic
	link := proxy.Start(t, c.etcd)
	web := c.nodeVia(link.Addr())
	web.client = tr.client(t, link.Addr(), "", "")
	web.join().follow("web").load(20)
	web.has(10)
	tr.renews(t, 2)
	must.OK(t, os.CopyFS(backup, os.DirFS(data)))
	for range 200 {
		must.Get(c.admin.Put(ctx, "/elsewhere", ""))(t)
	}
	must.OK(t, web.rules.Block(ctx, pool.Match{Tenant: "bolt"}, 0))
	web.logs("applies a rule")
	must.OK(t, c.node().join().member.Leave(ctx))

	restored := server.Start(t, server.EtcdConfig{Flags: []string{"--data-dir=" + backup}})
	link.SetTarget(restored.Addr)
	link.ResetExisting()
	job := c.nodeVia(restored.Addr).join().follow("job")
	job.load(20)
	web.has(5)
	server.Eventually(t, "the process has read the restored rules", func() bool { return len(web.state().Rules) == 0 })
	must.OK(t, job.rules.Block(ctx, acme, 0))
	web.admits("acme", 0)
}

func TestAFollowerRestoresItsKey(t *testing.T) {
	t.Parallel()
	c := newFollowers(t)
	web := c.node().follow("web")
	must.Get(c.admin.Delete(t.Context(), c.cfg.Prefix+"/", clientv3.WithPrefix()))(t)
	web.knows("web")
}

func TestAUserWhomEtcdRefusesIsToldAtOnce(t *testing.T) {
	t.Parallel()
	n, ctx := privateNode(t), t.Context()
	must.Get(n.admin.UserAdd(ctx, "guest", "hunter2"))(t)
	n.admitOnlyRoot()
	var tr traffic
	_, err := fleet.Follow(ctx, tr.client(t, n.etcd, "guest", "hunter2"), n.reg, fleet.FollowConfig{})
	if wantError(t, err, "permission denied"); strings.Contains(err.Error(), "did not answer") {
		t.Errorf("it waited: %v", err)
	}
}

func TestAnIdleFollowerOnlyRenewsItsLease(t *testing.T) {
	t.Parallel()
	var tr traffic
	n := newFollowers(t).node()
	n.client, n.cfg.TTL = tr.client(t, n.etcd, "", ""), 3*time.Second
	must.OK(t, n.follow("web").rules.Cap(t.Context(), acme, 2, 0))
	tr.onlyRenews(t)
}
