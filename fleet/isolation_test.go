package fleet_test

import (
	"context"
	"fmt"
	"sync"
	"testing"
	"time"

	"github.com/pconn/pconn/internal/testing/load"
	"github.com/pconn/pconn/internal/testing/must"
	"github.com/pconn/pconn/pool"
)

func query(ctx context.Context, p *pool.Pool[struct{}], takes time.Duration) error {
	lease, err := p.Acquire(ctx)
	if err != nil {
		return err
	}
	defer lease.Release()
	select {
	case <-time.After(takes):
	case <-ctx.Done():
	}
	return nil
}

// The slow queries reach the members one after the other, so the first take more than their fair shares.
func TestATenantThatIsSlowInEveryMemberShutsNobodyOut(t *testing.T) {
	const (
		members, budget, maxOpen = 60, 240, 4
		calm, onset, slowQuery   = 3 * time.Second, 2 * time.Second, 6 * time.Second
	)
	for _, setting := range []struct {
		name     string
		headroom int
	}{{"with headroom", 0}, {"without", pool.NoHeadroom}} {
		t.Run(setting.name, func(t *testing.T) {
			c := newCluster(t, budget)
			var nodes []*node
			for range members {
				n := c.node().join()
				must.OK(t, n.reg.SetHeadroom(setting.headroom))
				nodes = append(nodes, n)
			}
			ctx, cancel := context.WithCancel(t.Context())
			var wg sync.WaitGroup
			defer wg.Wait()
			defer cancel()
			for i := range members * maxOpen {
				slow := nodes[i/maxOpen].tenant("slow", maxOpen)
				wg.Go(func() {
					time.Sleep(calm + onset*time.Duration(i/maxOpen)/members)
					for ctx.Err() == nil {
						_ = query(ctx, slow, slowQuery) // It fails when the test ends.
					}
				})
			}
			// Only a caller who waits for a slow query misses this deadline, however slow the machine.
			others := load.Plan{PerSecond: 120, For: calm + 2*slowQuery, Deadline: slowQuery / 3, Seed: 1}
			outcomes := others.Run(ctx, func(ctx context.Context, i int) error {
				return query(ctx, nodes[i%members].tenant(fmt.Sprint("t", i%7), maxOpen), 5*time.Millisecond)
			}).Since(calm)

			withinASecond := 0
			for _, o := range outcomes {
				if o.Err == nil && o.Took <= time.Second {
					withinASecond++
				}
			}
			t.Logf("of %d requests, %d were served, and %d within a second", len(outcomes), outcomes.Served(), withinASecond)
			if isolated := outcomes.Served()*100 >= 95*len(outcomes); isolated != (setting.headroom == 0) {
				t.Errorf("want 95%% served with headroom, and fewer without")
			}
		})
	}
}
