package fleet_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/pconn/pconn/fleet"
	"github.com/pconn/pconn/internal/fleetrule"
	"github.com/pconn/pconn/internal/testing/must"
	"github.com/pconn/pconn/internal/testing/proxy"
	"github.com/pconn/pconn/internal/testing/server"
	"github.com/pconn/pconn/keyhash"
	"github.com/pconn/pconn/pool"
)

// This file is the rig for the tests of rules.

var acme = pool.Match{Tenant: "acme"}

// newFollowers returns a cluster that has no budget.
func newFollowers(t *testing.T) *cluster { return newCluster(t, 1_000_000) }

func (n *node) follow(name string) *node {
	n.t.Helper()
	ctx, cancel := context.WithTimeout(n.t.Context(), 2*time.Minute)
	defer cancel()
	var err error
	n.rules, err = fleet.Follow(ctx, n.client, n.reg, fleet.FollowConfig{Name: name, TTL: n.cfg.TTL, Prefix: n.cfg.Prefix})
	must.OK(n.t, err)
	return n
}

// remote returns a follower that reaches etcd through the proxy, and whose lease soon ends without it.
func (c *cluster) remote(name string) (*node, *proxy.Proxy) {
	link := proxy.Start(c.t, c.etcd)
	n := c.nodeVia(link.Addr())
	n.cfg.TTL = 4 * time.Second
	return n.follow(name), link
}

func cut(link *proxy.Proxy) {
	link.Refuse()
	link.ResetExisting()
}

// state is what the node's status page would show.
func (n *node) state() fleetrule.State {
	ctx, cancel := context.WithTimeout(n.t.Context(), 30*time.Second)
	defer cancel()
	return fleetrule.EnforcerOf(n.reg).Fleet().State(ctx)
}

// knows waits until the node takes just these processes to be alive, and none of them lags.
func (n *node) knows(names ...string) {
	n.t.Helper()
	var want []fleetrule.Process
	for _, name := range slices.Sorted(slices.Values(names)) {
		want = append(want, fleetrule.Process{Name: name})
	}
	server.Eventually(n.t, fmt.Sprint("the processes are ", names), func() bool { return slices.Equal(n.state().Processes, want) })
}

func (n *node) tenant(name string, maxOpen int) *pool.Pool[struct{}] {
	key := keyhash.Key{Driver: "fake", Hosts: []string{n.address}, User: "alice", Password: keyhash.NewSecret("hunter2"), Tenant: name}
	return must.Get(pool.For[struct{}](key, connector{n, 1}, pool.Options{
		Registry: n.reg, MaxOpen: maxOpen, WaitTimeout: pool.Never, DialTimeout: time.Hour, PingTimeout: time.Hour,
	}))(n.t)
}

func (n *node) borrow(tenant string) pool.Lease[struct{}] {
	ctx, cancel := context.WithTimeout(n.t.Context(), 2*time.Minute)
	defer cancel()
	lease := must.Get(n.tenant(tenant, callers).Acquire(ctx))(n.t)
	n.t.Cleanup(lease.Release)
	return lease
}

// callers is how many ask at once in [node.admits].
const callers = 6

// admits checks how many of a tenant's callers get a connection at once.
func (n *node) admits(tenant string, want int) {
	n.t.Helper()
	if got := n.admitted(n.t.Context(), tenant); got != want {
		n.t.Fatalf("%d of %d callers of %s got a connection, want %d\n%s", got, callers, tenant, want, n.log.String())
	}
}

func (n *node) admitted(ctx context.Context, tenant string) (served int) {
	n.t.Helper()
	ctx, cancel := context.WithCancel(ctx)
	var wg sync.WaitGroup
	defer wg.Wait()
	defer cancel()
	p, blocked := n.tenant(tenant, callers), make(chan struct{}, callers)
	for range callers {
		wg.Go(func() {
			lease, err := p.Acquire(ctx)
			if errors.Is(err, pool.ErrBlocked) {
				blocked <- struct{}{}
			}
			if err == nil {
				<-ctx.Done()
				lease.Release()
			}
		})
	}
	server.Eventually(n.t, "every caller has an answer or waits at a limit", func() bool {
		var waiting, changing int
		served = 0
		for _, p := range n.reg.Info().Pools {
			if changing += p.Dialing + p.Closing; p.Tenant == tenant {
				served, waiting = p.InUse, p.Waiting
			}
		}
		return changing == 0 && served+waiting+len(blocked) == callers
	})
	return served
}

// soon returns a context for a call that is not expected to finish.
func soon(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Second)
	t.Cleanup(cancel)
	return ctx
}

func wantLagging(t *testing.T, err error, lagging, notLagging string) {
	t.Helper()
	wantError(t, err, lagging)
	if !errors.Is(err, fleet.ErrLagging) || strings.Contains(err.Error(), notLagging) {
		t.Fatalf("got %v, want ErrLagging that does not name %s", err, notLagging)
	}
}
