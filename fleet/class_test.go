package fleet_test

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/pconn/pconn/internal/testing/must"
	"github.com/pconn/pconn/pool"
)

func TestAMemberAsksForNoMoreThanAClassMayUse(t *testing.T) {
	t.Parallel()
	c := newCluster(t, 20)
	limited, other := c.node(), c.node()
	must.OK(t, limited.reg.SetClass("default", pool.Class{Max: 3}))
	limited.join().load(50)
	other.join().load(50)
	other.has(17)
	limited.has(3)
	limited.serves(10)
}

func TestAReserveHoldsWithinAShare(t *testing.T) {
	t.Parallel()
	c := newCluster(t, 20)
	n, other := c.node(), c.node()
	must.OK(t, n.reg.SetClass("health", pool.Class{Reserved: 2}))
	other.join().load(50)
	n.join().hold(8)
	p := n.pool("shop", 1, pool.Unlimited)
	acquire := func(class string, patience time.Duration) error {
		ctx, cancel := context.WithTimeout(pool.WithClass(t.Context(), class), patience)
		defer cancel()
		lease, err := p.Acquire(ctx)
		if err == nil {
			t.Cleanup(lease.Release)
		}
		return err
	}
	n.load(50) // Its callers find the share full, but for the reserve.
	n.await("half of the budget", func(s pool.ServerInfo) bool { return s.Share.Sockets == 10 })
	if err := acquire("default", 200*time.Millisecond); !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("another class asked for the reserve, and got the error %v", err)
	}
	must.OK(t, acquire("health", time.Minute))
	must.OK(t, acquire("health", time.Minute))
	n.has(10)
	other.has(10)
}

func TestAReserveStarvesNobodyInASmallShare(t *testing.T) {
	t.Parallel()
	c := newCluster(t, 20)
	n := c.node()
	must.OK(t, n.reg.SetClass("health", pool.Class{Reserved: 4}))
	c.node().join().load(50)
	n.join().hold(3)
}
