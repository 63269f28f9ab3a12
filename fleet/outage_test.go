//go:build unix

package fleet_test

import (
	"strings"
	"testing"
	"time"

	"github.com/pconn/pconn/internal/testing/must"
	"github.com/pconn/pconn/internal/testing/server"
)

func TestAPauseOfEtcdThatOnlySomeLeasesSurviveKeepsTheBudget(t *testing.T) {
	t.Parallel()
	etcd := server.Start(t, server.EtcdConfig{})
	c := newClusterOn(t, etcd.Addr, 10)
	survivor, expiring := c.node(), c.node()
	survivor.cfg.TTL, expiring.cfg.TTL = 8*time.Second, 4*time.Second
	survivor.join().load(20)
	expiring.join().load(20)
	survivor.has(5)
	expiring.has(5)

	resume := etcd.Pause()
	time.Sleep(5 * time.Second)
	resume()
	expiring.logs("joining its fleet again")
	expiring.isHealthy(true)
	survivor.serves(50)
	expiring.has(5) // The cluster checks the peak.
}

func TestAMemberWarnsUnlessEtcdCompacts(t *testing.T) {
	t.Parallel()
	c := newClusterOn(t, server.Start(t, server.EtcdConfig{}).Addr, 10)
	write := func() (revision int64) {
		for range 30 {
			put, err := c.admin.Put(t.Context(), "/elsewhere", "")
			must.OK(t, err)
			revision = put.Header.Revision
		}
		return revision
	}
	_, err := c.admin.Compact(t.Context(), write())
	must.OK(t, err)
	n := c.node().join()
	n.member.SetHistoryLimit(20)
	n.load(2)
	n.serves(10)
	if log := n.log.String(); strings.Contains(log, "compact") {
		t.Fatalf("just after a compaction: %s", log)
	}
	write()
	n.load(20) // The member learns of the revision with its next write.
	n.logs("--auto-compaction-mode=revision")
}
