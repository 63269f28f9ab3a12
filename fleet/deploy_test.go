//go:build unix

package fleet_test

import (
	"flag"
	"fmt"
	"slices"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/pconn/pconn/internal/testing/must"
	"github.com/pconn/pconn/internal/testing/server"
	"github.com/pconn/pconn/pool"
)

// These tests log the figures of docs/design/fleet.md. They assert counts, never times.

var deployed = flag.Int("members", 32, "how many members TestARollingDeploy has")

func processorTime(t *testing.T) time.Duration {
	var usage syscall.Rusage
	must.OK(t, syscall.Getrusage(syscall.RUSAGE_SELF, &usage))
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}

// Each member keeps 10 callers waiting, so that all want more than their share.
func TestARollingDeploy(t *testing.T) {
	const batch, wanted = 8, 10
	size := *deployed
	budget := size * 2000 / 512
	c := newClusterOn(t, server.Start(t, server.EtcdConfig{}).Addr, budget)
	c.cfg.TTL = 0 // The default, so that renewals are part of the figures.
	if raceDetector() {
		c.cfg.TTL = time.Minute
	}
	var nodes []*node
	var rest sync.RWMutex
	add := func(members int) (took time.Duration, writes int64) {
		began, before := time.Now(), c.writes.Load()
		for range members {
			n := c.node().join()
			n.occupy(wanted, &rest)
			nodes = append(nodes, n)
		}
		for _, n := range nodes[len(nodes)-members:] {
			n.await("its share", func(s pool.ServerInfo) bool { return s.Sockets >= min(wanted, budget/len(nodes)) })
		}
		return time.Since(began).Round(10 * time.Millisecond), c.writes.Load() - before
	}

	began := time.Now()
	for len(nodes) < size {
		add(min(batch, size-len(nodes)))
	}
	settle := func() {
		server.Eventually(t, "the shares are fair", func() bool { return inUse(nodes, budget) && final(c, len(nodes)) })
	}
	settle()
	t.Logf("%d members joined, %d at a time, in %v with %d writes", size, batch, time.Since(began).Round(time.Second), c.writes.Load())

	const idle = 5 * time.Second
	rest.Lock()
	writes, used := c.writes.Load(), processorTime(t)
	time.Sleep(idle)
	writes, used = c.writes.Load()-writes, processorTime(t)-used
	rest.Unlock()
	t.Logf("while nothing changed, each used %.3f%% of a core", 100*used.Seconds()/idle.Seconds()/float64(size))
	if writes != 0 {
		t.Errorf("%d writes while nothing changed", writes)
	}
	for range 3 {
		took, writes := add(1)
		t.Logf("one more had its share open in %v, with %d writes", took, writes)
		settle()
	}
	_, peak := c.db.counts()
	t.Logf("at most %d sockets of %d", peak, budget)
}

func TestOneCallReachesSixtyProcesses(t *testing.T) {
	c, ctx := newFollowers(t), t.Context()
	var nodes []*node
	for i := range 60 {
		nodes = append(nodes, c.node().follow(fmt.Sprint("web-", i)))
	}
	var took []time.Duration
	for sockets := 1; sockets <= 21; sockets++ {
		began := time.Now()
		must.OK(t, nodes[0].rules.Cap(ctx, acme, sockets, time.Hour))
		took = append(took, time.Since(began).Round(time.Millisecond))
		for _, n := range slices.Backward(nodes) {
			if caps := n.reg.Info().Caps; len(caps) != 1 || caps[0].Limit != sockets {
				t.Fatalf("the call for %d sockets has returned, and a process has %+v", sockets, caps)
			}
		}
	}
	slices.Sort(took)
	t.Logf("of %d calls, the median took %v and the slowest %v", len(took), took[len(took)/2], slices.Max(took))
}

// occupy has callers take turns of 200 ms. While rest is locked, they keep what they hold.
func (n *node) occupy(callers int, rest *sync.RWMutex) {
	p, ctx := n.pool("shop", 1, callers), n.t.Context()
	var wg sync.WaitGroup
	n.t.Cleanup(wg.Wait)
	for range callers {
		wg.Go(func() {
			for {
				lease, err := p.Acquire(ctx)
				if err != nil {
					return // The test has ended.
				}
				time.Sleep(200 * time.Millisecond)
				rest.RLock()
				lease.Release()
				rest.RUnlock()
			}
		})
	}
}
