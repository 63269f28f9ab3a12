package pool

import (
	"runtime"
	"slices"
	"time"

	"github.com/pconn/pconn/internal/fleetrule"
	"github.com/pconn/pconn/internal/hostlist"
	"github.com/pconn/pconn/internal/inspect"
)

func init() {
	inspect.Of = func(r fleetrule.Registry) inspect.Inspector { return inspector{r.(*Registry)} }
}

// inspector tells the status page what Info leaves out. It implements inspect.Inspector.
type inspector struct{ reg *Registry }

func (in inspector) Facts() inspect.Facts {
	r := in.reg
	r.lock()
	defer r.unlock()
	facts := inspect.Facts{
		Started:  r.epoch,
		MaxConns: publicCount(r.maxConns), MaxConnsPerServer: publicCount(r.serverLimit),
		MaxDialsPerServer: publicCount(r.maxDials), MaxWaiters: publicCount(r.maxWaiters),
		OwnClasses: map[string]inspect.Class{defaultClass: {}},
		Servers:    map[string]inspect.Server{},
	}
	for _, c := range r.classes {
		if c.own != nil {
			facts.OwnClasses[c.name] = inspect.Class(*c.own)
		}
	}
	for name, s := range r.servers {
		if !s.isPhantomLocked() {
			facts.Servers[name] = s.inspectLocked()
		}
	}
	for _, h := range r.holds {
		facts.Holds = append(facts.Holds, inspect.Hold{Match: fleetrule.Match(h.match), Drained: h.drained, OfFleet: h.ofFleet})
	}
	return facts
}

func (s *server) inspectLocked() inspect.Server {
	return inspect.Server{
		Name: s.name, Pools: s.pools, Sockets: s.state.Budget().Open(),
		WasUsed:  s.counters != nil || s.share != nil || s.reg.counters[s.name] != nil,
		Headroom: s.state.State().Headroom,
		Limit:    publicCount(s.configuredLocked()), OwnLimit: publicCount(s.ownLimit), FleetLimit: publicCount(s.ruled.limit),
		OwnPause: s.paused, FleetPause: s.ruled.paused,
	}
}

func (in inspector) ClassSockets() map[inspect.PoolInClass]int {
	r := in.reg
	sockets := map[inspect.PoolInClass]int{}
	r.lock()
	defer r.unlock()
	read := 0
	for p := range r.allPools {
		if p.server == nil { // It was forgotten between two batches.
			continue
		}
		for i, c := range r.classes {
			if lent := p.state.ClassUse(i); lent > 0 {
				sockets[inspect.PoolInClass{
					Class: c.name, Driver: p.key.Driver, Server: p.server.name,
					User: p.key.User, Database: p.key.Database, PersistID: p.key.PersistID, Tenant: p.tenant,
				}] += lent
			}
		}
		if read += 1 + p.state.Conns(); read >= infoBatch {
			r.unlock()
			runtime.Gosched()
			r.lock()
			read = 0
		}
	}
	return sockets
}

func (in inspector) Use() map[inspect.TenantID]inspect.Use {
	tallies, stillOut := in.readTallies()
	use := make(map[inspect.TenantID]inspect.Use, len(tallies))
	for _, t := range tallies {
		use[inspect.TenantID{Server: t.id.server, Tenant: t.id.tenant}] = inspect.Use{
			Since: t.since, Checkouts: t.checkouts, Failures: t.failures,
			HeldSeconds: t.held/float64(time.Second) + stillOut[t.id].Seconds(), WaitedSeconds: t.waited / float64(time.Second),
		}
	}
	return use
}

// readTallies copies the named tenants' tallies, and sums the ages of their leases. It reads both
// at one moment, or a lease that ends meanwhile would count twice.
func (in inspector) readTallies() (tallies []tally, stillOut map[tallyID]time.Duration) {
	r := in.reg
	r.lock()
	count := len(r.tallies.all)
	r.unlock()
	if count == 0 {
		return nil, nil
	}
	tallies = make([]tally, 0, count+infoBatch) // Not under the lock, since it may be large.
	stillOut = map[tallyID]time.Duration{}

	r.lock()
	defer r.unlock()
	for id, t := range r.tallies.all {
		if id.tenant != "" {
			tallies = append(tallies, *t)
		}
	}
	for p := range r.allPools {
		if !p.talliesLeases() {
			continue
		}
		for _, slot := range p.state.Leases() {
			if c := r.conns.at(slot.ID()); c.lent {
				stillOut[p.tally.id] += r.now - c.lentAt
			}
		}
	}
	return tallies, stillOut
}

func (in inspector) Reach(given fleetrule.Match) (inspect.Reach, error) {
	m, err := Match(given).clean()
	if err != nil {
		return inspect.Reach{}, err
	}
	r := in.reg
	r.lock()
	defer r.unlock()
	pools := r.matchingLocked(m)
	reach := inspect.Reach{
		Match: fleetrule.Match(m), Pools: len(pools),
		WasUsed: len(pools) > 0 || r.hasCountedLocked(m), HasOwnBlock: slices.Contains(r.blocks, m),
	}
	for _, p := range pools {
		reach.Leases += len(p.state.Leases()) + p.seating.count()
		reach.Heaviest = max(reach.Heaviest, p.weight)
		if p.blocked {
			reach.Blocked++
		}
	}
	for _, c := range r.caps {
		if c.match == m || slices.ContainsFunc(pools, c.match.covers) {
			reach.Caps = append(reach.Caps, inspect.Cap{Match: fleetrule.Match(c.match), Sockets: c.sockets, OfFleet: c.ofFleet})
		}
	}
	return reach, nil
}

// hasCountedLocked tells whether the counters, which outlast the pools, know a match's names. They
// know only servers and tenants.
func (r *Registry) hasCountedLocked(m Match) bool {
	if m != (Match{Server: m.Server, Tenant: m.Tenant}) {
		return false
	}
	if m.Tenant == "" {
		for name := range r.counters {
			if m.coversServer(name) {
				return true
			}
		}
		return false
	}
	for id := range r.tallies.all {
		if id.tenant == m.Tenant && m.coversServer(id.server) {
			return true
		}
	}
	return false
}

func (in inspector) ServersMeant(name string) (string, []inspect.Server, error) {
	var v validator
	if name = v.serverName(name); v.err != nil {
		return "", nil, v.err
	}
	r := in.reg
	r.lock()
	defer r.unlock()
	var servers []inspect.Server
	for _, spelling := range append([]string{name}, hostsOf(name)...) {
		if !r.knowsServerLocked(spelling) {
			continue
		}
		s, err := r.serverMeantLocked(spelling)
		listIsInUse := len(servers) > 0 && servers[0].Pools > 0 && hostsOf(servers[0].Name) != nil
		if err == nil {
			servers = append(servers, s.inspectLocked())
		} else if !listIsInUse {
			return "", nil, err
		}
	}
	return name, servers, nil
}

// knowsServerLocked tells whether serverMeantLocked would answer without adding a server.
func (r *Registry) knowsServerLocked(name string) bool {
	if r.servers[name] != nil {
		return true
	}
	for other := range r.servers {
		if hostlist.WithoutPorts(other) == name {
			return true
		}
	}
	return false
}
