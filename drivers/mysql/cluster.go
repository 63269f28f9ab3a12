package mysql

import (
	"cmp"
	"context"
	"math"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/pconn/pconn/drivers/mysql/internal/roles"
	"github.com/pconn/pconn/internal/driverapi"
	"github.com/pconn/pconn/internal/perregistry"
	"github.com/pconn/pconn/pool"
)

// cluster is what the sources of one registry know about a list of hosts. It lasts while
// one of them refers to it.
type cluster struct {
	name     string
	registry *pool.Registry
	hosts    []*host // in the order of the table

	mu      sync.Mutex
	table   roles.Table
	calls   map[*call]struct{} // the checkouts in progress
	changed chan struct{}      // closed and replaced at each update

	// Of the current watch.
	controls               driverapi.Controls
	stop                   context.CancelFunc // nil while there is none
	lastCall               roles.Instant
	pingTimeout, idleAfter time.Duration
	wantsPrimary, wantsAny bool
	maxLag                 time.Duration // the strictest of the callers'
	published              []driverapi.Host
}

// host is the part of a cluster's host that the table has no use for.
type host struct {
	server *server
	nudge  chan struct{} // asks its watcher for a reading
	load   atomic.Int64  // routed callers who hold a connection here, or wait for one
	unload func()

	// The accounts with which it can be watched. Guarded by cluster.mu.
	watcher *member
	spare   *member // for when that is refused
	reader  *member // of a caller who wants replicas, for when that may not read the lag
}

var clusters perregistry.Map[cluster]

func clusterOf(registry *pool.Registry, addresses []string) *cluster {
	name := strings.Join(slices.Sorted(slices.Values(addresses)), ",")
	return clusters.Get(registry, name, func() *cluster {
		c := &cluster{name: name, registry: registry, table: roles.NewTable(addresses), calls: make(map[*call]struct{}), changed: make(chan struct{})}
		for _, address := range addresses {
			h := &host{server: serverOf(registry, address), nudge: make(chan struct{}, 1)}
			h.unload = func() { h.load.Add(-1) }
			c.hosts = append(c.hosts, h)
		}
		return c
	})
}

// enter begins a checkout, and the watch if there is none.
func (c *cluster) enter(k *call) {
	r := k.router
	c.mu.Lock()
	defer c.mu.Unlock()
	c.calls[k] = struct{}{}
	if c.stop == nil {
		c.startWatchLocked(r)
	}
	switch r.want.Target {
	case roles.Primary:
		c.wantsPrimary = true
	case roles.Any:
		c.wantsAny = true
	default:
		if c.maxLag == noReaders {
			c.welcomeReaderLocked(r)
		}
		c.maxLag = min(c.maxLag, r.want.MaxLag)
	}
}

func (c *cluster) leave(k *call) {
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.calls, k)
	c.lastCall = now()
}

// updateLocked draws the consequences of whatever has become known.
func (c *cluster) updateLocked() {
	for i, h := range c.hosts {
		known := &c.table.Hosts[i]
		// A host that has just been slow gets more time, or callers would be chased to and fro.
		known.Silent = h.server.pulse.silence()-2*known.Took > c.pingTimeout
		if demoted := roles.Instant(h.server.pulse.demoted.Load()); known.State == roles.Up && known.Writable && demoted > known.At {
			c.table.Answered(i, roles.Reading{At: demoted, Run: known.Run, Replication: roles.Stopped})
		}
	}
	before := c.table.Primary
	c.table.Decide()
	if before != roles.None && before != c.table.Primary {
		c.registry.Logger().Warn("pconn: a cluster's primary has lost its role", "cluster", c.name, "hosts", c.describeLocked())
		if c.table.Hosts[before].Silent {
			c.retire(before) // Its dials and idle connections would hang.
		}
	}
	for k := range c.calls {
		if k.host != roles.None && !c.table.Serves(k.host, k.router.want) {
			k.divert()
		}
	}
	close(c.changed)
	c.changed = make(chan struct{})
	c.publishLocked()
}

func (c *cluster) retire(host int) {
	_ = c.registry.Retire(pool.Match{Server: c.hosts[host].server.name}) // It fails only after Shutdown.
}

// publishLocked shows the hosts' roles in the registry's Info.
func (c *cluster) publishLocked() {
	writer := c.table.Primary
	if c.wantsAny && !c.wantsPrimary {
		writer = c.table.Any
	}
	maxLag := c.maxLag
	if maxLag == noReaders {
		maxLag = defaultMaxLag
	}
	hosts := make([]driverapi.Host, len(c.hosts))
	for i, h := range c.table.Hosts {
		hosts[i] = driverapi.Host{Server: h.Name, Role: c.table.Role(i, writer, maxLag)}
		if h.State == roles.Up {
			hosts[i].Lag = h.Lag.Truncate(time.Second)
		}
	}
	if !slices.Equal(hosts, c.published) {
		c.published = hosts
		c.controls.SetHosts(c.name, hosts)
	}
}

func (c *cluster) describeLocked() string {
	states := make([]string, len(c.hosts))
	for i := range states {
		states[i] = c.table.Hosts[i].String()
	}
	return strings.Join(states, ", ")
}

const (
	// endless stands for pool.Never, and can be added to.
	endless   time.Duration = math.MaxInt64 / 4
	noReaders               = endless + 1
)

// setting resolves a duration of the user's.
func setting(d, byDefault time.Duration) time.Duration {
	if d == pool.Never {
		return endless
	}
	return min(cmp.Or(d, byDefault), endless)
}
