package route

import (
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/pconn/pconn/drivers/mysql/internal/route/roles"
)

// Cluster is what the sources of one registry know about a list of hosts.
type Cluster struct {
	name     string
	registry Registry
	hosts    []*host // in the order of the table

	mu       sync.Mutex // taken before the registry's lock
	table    *roles.Table
	refusals refusals
	calls    map[*call]struct{} // the checkouts in progress
	changed  chan struct{}      // closed and replaced at each update
	watch    *watch             // nil while the hosts are not being read
	warned   map[string]bool    // by topic
}

// Host is one name of a list.
type Host struct {
	Name  string
	Pulse *Pulse
}

type host struct {
	Host
	load   atomic.Int64 // routed callers who hold a connection here, or wait for one
	unload func()
}

// Name returns the name under which a list is shown, whatever its order.
func Name(addresses []string) string {
	return strings.Join(slices.Sorted(slices.Values(addresses)), ",")
}

// New returns a cluster of at most 32 hosts. They are read only while it has callers.
func New(registry Registry, hosts []Host) *Cluster {
	c := &Cluster{
		registry: registry,
		refusals: newRefusals(),
		calls:    make(map[*call]struct{}),
		changed:  make(chan struct{}),
		warned:   make(map[string]bool),
	}
	for _, given := range hosts {
		h := &host{Host: given}
		h.unload = func() { h.load.Add(-1) }
		c.hosts = append(c.hosts, h)
	}
	c.name, c.table = Name(c.Hosts()), roles.NewTable(c.Hosts())
	return c
}

// Hosts returns the names, in the order of their indexes.
func (c *Cluster) Hosts() []string {
	names := make([]string, len(c.hosts))
	for i, h := range c.hosts {
		names[i] = h.Name
	}
	return names
}

// enter begins a checkout, and the watch if there is none.
func (c *Cluster) enter(k *call) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.calls[k] = struct{}{}
	if c.watch == nil {
		c.watch = startWatchLocked(c, k)
	}
	c.watch.welcomeLocked(k)
}

func (c *Cluster) leave(k *call) {
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.calls, k)
	if c.watch != nil {
		c.watch.lastCall = time.Now()
	}
}

// updateLocked draws the consequences of whatever has become known, during a watch.
func (c *Cluster) updateLocked(now time.Time) {
	for i, h := range c.hosts {
		c.table.Unanswered(i, h.Pulse.silence(now), c.watch.pingTimeout)
		if c.table.Demoted(i, h.Pulse.Demoted.Get()) {
			c.watch.redialAllLocked()
		}
	}
	before := c.table.Primary()
	c.table.Decide(now)
	if before != roles.None && before != c.table.Primary() {
		c.registry.Logger().Warn("pconn: a cluster's primary has lost its role", "cluster", c.name, "hosts", c.table.Describe(now))
		if c.table.Silent(before) {
			c.watch.controls.RetireServer(c.hosts[before].Name) // Its dials and idle connections would hang.
		}
	}
	for k := range c.calls {
		k.reconsiderLocked(now)
	}
	close(c.changed)
	c.changed = make(chan struct{})
	c.watch.publishLocked(now)
}

// inDoubtLocked reports whether there is a new sign that a host which passes for writable is
// not. Callers then wait for another reading, instead of failing in turn.
func (c *Cluster) inDoubtLocked(host int, now time.Time) bool {
	doubted := c.hosts[host].Pulse.Doubted.Get()
	isNew := doubted.After(c.table.Tried(host)) && now.Sub(doubted) < c.watch.pingTimeout
	return isNew && c.table.Writable(host)
}

func (c *Cluster) warnOnceLocked(topic, message string, attrs ...any) {
	if !c.warned[topic] {
		c.warned[topic] = true
		c.registry.Logger().Warn(message, append([]any{"cluster", c.name}, attrs...)...)
	}
}

func isClosed(ch <-chan struct{}) bool {
	select {
	case <-ch:
		return true
	default:
		return false
	}
}
