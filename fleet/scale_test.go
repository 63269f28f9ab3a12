package fleet_test

import (
	"cmp"
	"fmt"
	"maps"
	"runtime/debug"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/pconn/pconn/internal/testing/must"
	"github.com/pconn/pconn/internal/testing/server"
)

// TestManyMembers has more callers than connections in every member. It asserts counts, and only logs times.
func TestManyMembers(t *testing.T) {
	const budget, pools = 500, 10
	const patience = 10 * time.Minute // One process does the work of a whole fleet.
	for _, size := range []int{16, 128} {
		t.Run(fmt.Sprint(size), func(t *testing.T) {
			callers := 30
			if raceDetector() {
				callers = 4 // It takes minutes over 38,400 goroutines.
			}
			c := newCluster(t, budget)
			start := func(n *node) {
				if err := n.tryJoin(patience); err != nil {
					t.Error(err)
					return
				}
				for i := range pools {
					n.loadOn(n.pool(fmt.Sprint(i), 1, callers), callers)
				}
			}
			var nodes []*node
			measure := func(what string, maxWrites int, change func()) {
				began, before := time.Now(), c.writes.Load()
				change()
				for !inUse(nodes, budget) || !final(c, len(nodes)) {
					if time.Sleep(10 * time.Millisecond); time.Since(began) > patience {
						t.Fatalf("%s: no fair shares in %v", what, c.records())
					}
				}
				took, writes := time.Since(began), int(c.writes.Load()-before)
				t.Logf("%d members, %s: settled in %v with %d writes", size, what, took.Round(10*time.Millisecond), writes)
				if writes > maxWrites {
					t.Errorf("%s: over %d writes", what, maxWrites)
				}
			}

			for range size - 1 {
				nodes = append(nodes, c.node())
			}
			measure("all but one start at once", 2*budget+40*size, func() {
				var wg sync.WaitGroup
				for _, n := range nodes {
					wg.Go(func() { start(n) })
				}
				wg.Wait()
			})
			// A socket that moves costs a write on each side, and moves twice more if
			// a member is so slow that the others divide the budget without it.
			perChange := 6*(budget/size+1) + 16
			last := c.node()
			nodes = append(nodes, last)
			measure("the last joins", perChange, func() { start(last) })
			measure("nothing changes", 0, func() {
				for _, n := range nodes {
					server.Eventually(t, "as many checkouts as callers", func() bool { return n.served.Load() >= int64(pools*callers) })
				}
			})
			nodes = nodes[:size-1]
			measure("one leaves", perChange, func() { must.OK(t, last.member.Leave(t.Context())) })
		})
	}
}

func raceDetector() bool {
	info, ok := debug.ReadBuildInfo()
	return ok && slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"})
}

func inUse(nodes []*node, budget int) bool {
	total, fair := 0, budget/len(nodes)
	for _, n := range nodes {
		s := n.info()
		if s.Share == nil || s.Sockets != s.Share.Sockets || s.Sockets < fair || s.Sockets > fair+1 {
			return false
		}
		total += s.Sockets
	}
	return total == budget
}

// final tells whether the records leave no member a reason to write.
func final(c *cluster, size int) bool {
	records := c.records()
	queue := slices.SortedFunc(maps.Keys(records), func(a, b string) int {
		return cmp.Or(cmp.Compare(records[a].Turn, records[b].Turn), cmp.Compare(a, b))
	})
	for i, key := range queue {
		if r := records[key]; r.Held != (r.Budget+size-1-i)/size || r.Want <= r.Held {
			return false
		}
	}
	return len(queue) == size
}
