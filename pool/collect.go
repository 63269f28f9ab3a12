package pool

import (
	"cmp"
	"runtime"
	"slices"
)

// infoBatch is how many items Info reads before it lets checkouts have the lock.
const infoBatch = 256

// Info describes the registry. With many pools it takes the lock several times, so
// each entry is exact, but they may not all be of the same moment.
func (r *Registry) Info() Info {
	tenants := r.tenantStats() // First, so that Stats has each of their servers.
	info, counted, shared := r.collect()
	info.addSharedUse(shared)
	info.Tenants = tenants
	info.Stats = make(map[string]Stats, len(counted))
	for name, c := range counted {
		info.Stats[name] = c.public()
	}
	slices.SortFunc(info.Servers, func(a, b ServerInfo) int { return cmp.Compare(a.Server, b.Server) })
	slices.SortFunc(info.Pools, func(a, b PoolInfo) int {
		return slices.Compare(
			[]string{a.Server, a.Driver, a.User, a.Database, a.PersistID, a.Tenant},
			[]string{b.Server, b.Driver, b.User, b.Database, b.PersistID, b.Tenant})
	})
	slices.SortFunc(info.Clusters, func(a, b ClusterInfo) int { return cmp.Compare(a.Name, b.Name) })
	for _, c := range info.Classes {
		slices.SortFunc(c.Use, func(a, b ClassUse) int { return cmp.Compare(a.Server, b.Server) })
	}
	waiting := map[string]int{}
	for _, p := range info.Pools {
		waiting[p.Server] += p.Waiting
	}
	for i := range info.Servers {
		info.Servers[i].Waiting = waiting[info.Servers[i].Server]
	}
	// A server that was forgotten and came back between two batches is listed twice.
	info.Servers = slices.CompactFunc(info.Servers, func(a, b ServerInfo) bool { return a.Server == b.Server })
	return info
}

func (r *Registry) collect() (info Info, counted map[string]counters, shared []sharedConn) {
	counted = map[string]counters{}
	r.lock()
	defer r.unlock()
	read := 0
	// pause also grows the slices, since that can mean helping the garbage collector.
	pause := func(items int) {
		if read += items; read >= infoBatch {
			r.unlock()
			info.Pools, info.Servers = slices.Grow(info.Pools, infoBatch), slices.Grow(info.Servers, infoBatch)
			runtime.Gosched()
			r.lock()
			read = 0
		}
	}
	for p := range r.allPools {
		if p.server != nil {
			shared = append(shared, p.sharedConnsLocked(len(info.Pools))...)
			info.Pools = append(info.Pools, p.infoLocked())
			info.Waiting += p.seating.waiting
			pause(1 + p.state.Conns())
		}
	}
	for _, s := range r.servers {
		if !s.isPhantomLocked() {
			info.Servers = append(info.Servers, s.infoLocked())
		}
		pause(1)
	}
	for name, c := range r.counters {
		counted[name] = *c
	}
	info.Sockets, info.Limit = r.sched.Budget().Open(), publicCount(r.maxConns)
	info.Waiting += r.sched.Waiting()
	info.Classes, info.Blocks = r.classInfoLocked(), slices.Clone(r.blocks)
	for _, c := range r.caps {
		info.Caps = append(info.Caps, c.info())
	}
	for name, hosts := range r.clusters {
		info.Clusters = append(info.Clusters, ClusterInfo{name, slices.Clone(hosts)})
	}
	return info, counted, shared
}

func (r *Registry) classInfoLocked() (classes []ClassInfo) {
	for i, c := range r.classes {
		if !c.isDefined() {
			continue
		}
		info := ClassInfo{Name: c.name, Class: c.Class}
		for _, s := range r.servers {
			if !s.isPhantomLocked() {
				sockets, waiting := s.state.ClassUse(i)
				info.Use = append(info.Use, ClassUse{s.name, sockets, waiting})
			}
		}
		classes = append(classes, info)
	}
	if noneWasSet := len(classes) == 1 && classes[0].Class == (Class{}); noneWasSet {
		return nil
	}
	return classes
}

func (p *keyPool) infoLocked() PoolInfo {
	state := p.state.State()
	info := PoolInfo{
		Driver: p.key.Driver, Server: p.server.name, User: p.key.User, Database: p.key.Database, PersistID: p.key.PersistID, Tenant: p.tenant,
		InUse: state.InUse, InPool: state.Idle, Dialing: state.Dialing, Closing: state.Closing,
		Waiting: state.Waiting, Full: publicLimit(state.Obstacle), Sockets: state.Sockets,
		MaxOpen: publicCount(state.MaxOpen), MinIdle: p.minIdle(), Nested: state.Nested, Blocked: p.refusesLocked(),
		OldestLease: state.OldestLease, Backoff: state.Backoff, LastError: p.lastError,
	}
	if p.seating.waiting > 0 {
		info.Waiting += p.seating.waiting
		info.Full = LimitHold
	}
	if p.handleLimit > state.MaxOpen {
		info.HandleLimit = p.handleLimit
	}
	return info
}

func (s *server) infoLocked() ServerInfo {
	state := s.state.State()
	info := ServerInfo{
		Server: s.name, Sockets: s.state.Budget().Open(), Limit: publicCount(s.configuredLocked()),
		Backoff: state.Backoff, Overloaded: state.Overloaded, Slow: state.Slow, Paused: s.isPausedLocked(),
		MoveHint: state.MoveHint, SessionHint: s.hints.forSessions,
	}
	if state.Contested {
		info.LoginTime = state.LoginTime
	}
	if s.counters != nil {
		info.ExtraSockets = s.counters.extra
	}
	if state.LastFailure != nil {
		info.LastError = state.LastFailure.Error()
	}
	if sh := s.share; sh != nil {
		info.Share = &ShareInfo{Sockets: publicCount(sh.sockets), Demand: sh.demand, Healthy: sh.healthy && !s.reg.isHostListLocked(s.name)}
	}
	return info
}
