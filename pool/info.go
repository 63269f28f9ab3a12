package pool

import (
	"cmp"
	"runtime"
	"slices"
	"time"
)

// Info describes a registry. It holds no secret.
type Info struct {
	// Pools is sorted by server, driver, user, database and persist id. A pool that
	// has been empty for a minute is left out, and so may be one that is empty now.
	Pools []PoolInfo
	// Servers is sorted by name.
	Servers []ServerInfo
	// Sockets is how much of the process's budget is taken, and Limit is that budget, or Unlimited.
	Sockets, Limit int
	// Waiting counts the callers who wait for a connection.
	Waiting int
	// Classes are in the order of their definition. There are none until one has been set.
	Classes []ClassInfo
	// Caps and Blocks are those in force, the oldest first.
	Caps   []CapInfo
	Blocks []Match
	// Clusters are the lists of MySQL hosts that are being watched, sorted by name.
	Clusters []ClusterInfo
	// Stats holds the counters by server, and never loses an entry. Servers past the
	// first 256 are summed under "".
	Stats map[string]Stats
}

// PoolInfo describes a pool. Pools that differ only in a password, an option or a
// setting look alike.
type PoolInfo struct {
	// These name the pool. Server is the name of its budget.
	Driver, Server, User, Database, PersistID string
	// InUse counts the connections that callers hold, and InPool the idle ones.
	InUse, InPool int
	// Dialing and Closing count the connections on their way in and out.
	Dialing, Closing int
	// Waiting counts the callers who wait for a connection, and the operations that wait inside a shared client.
	Waiting int
	// Full is the limit at which they wait.
	Full Limit
	// Sockets is what all of its connections take from the budgets.
	Sockets int
	// MaxOpen is its limit on connections, or Unlimited.
	MaxOpen int
	// MinIdle is its setting.
	MinIdle int
	// HandleLimit is the SetMaxOpenConns of a handle whose caller timed out at a lower MaxOpen, or 0.
	HandleLimit int
	// Nested tells that callers who hold one connection have had to wait for another, so
	// that one of its limits now keeps its last slot for them.
	Nested bool
	// Blocked tells that its callers get ErrBlocked.
	Blocked bool
	// OldestLease is how long the longest-held connection has been out.
	OldestLease time.Duration
	// Backoff is the time until it may dial again.
	Backoff time.Duration
	// LastError is that of its last dial, if that failed.
	LastError string
	// SharedClient is nil unless the pool has lent a shared MongoDB client.
	SharedClient *SharedClientInfo
}

// ServerInfo describes a server's budget.
type ServerInfo struct {
	// Server is its name, as [Registry.SetServerLimit] takes it.
	Server string
	// Sockets is how much of the budget is taken, and Limit is that budget, or Unlimited.
	Sockets, Limit int
	// Waiting counts the callers who wait for a connection.
	Waiting int
	// Backoff is the time until its pools may dial again.
	Backoff time.Duration
	// LastError is what began the back-off, until a dial succeeds.
	LastError string
	// Overloaded tells that callers have lately given up in numbers.
	Overloaded bool
	// LoginTime is how long logins take, while they use most of what callers hold or all
	// of MaxDialsPerServer, and callers wait. Otherwise it is 0.
	LoginTime time.Duration
	// Slow is how long the server has lately taken to answer a late ping, or 0.
	Slow time.Duration
	// MoveHint names the setting that would have saved most of the last 200 dials, if there is one.
	MoveHint string
	// ExtraSockets counts the logins beyond the budget that are open; see [Stats.ExtraDials].
	ExtraSockets int
	// Paused tells that [Registry.Pause] holds.
	Paused bool
	// Share is nil outside a fleet.
	Share *ShareInfo
}

// ShareInfo describes a [Share].
type ShareInfo struct {
	// Sockets is the cap, or Unlimited. Demand is the last [Usage.Demand].
	Sockets, Demand int
	// Healthy tells whether the process is in touch with its fleet.
	Healthy bool
}

// ClassInfo describes a [Class].
type ClassInfo struct {
	Name string
	Class
	// Use has an entry for each server, sorted by name.
	Use []ClassUse
}

// ClassUse is what a class's callers hold of a server, and how many of them wait.
type ClassUse struct {
	Server           string
	Sockets, Waiting int
}

// CapInfo describes a cap, and how much of it is taken.
type CapInfo struct {
	Match          Match
	Sockets, Limit int
}

// ClusterInfo describes a list of hosts, of which one is to take writes.
type ClusterInfo struct {
	Name  string
	Hosts []HostInfo
}

// HostInfo is what is known of one of them.
type HostInfo struct {
	// Server is the name of its budget. Role is a word such as "primary", "replica" or "down".
	Server, Role string
	// Lag is how far a replica is behind. It is 0 if LagUnknown is set, as it is for a host that
	// cannot be read, and for a replica with no GTIDs whose status the account may not see.
	Lag        time.Duration
	LagUnknown bool
}

// infoBatch is how many items Info reads before it lets checkouts have the lock.
const infoBatch = 256

// Info describes the registry. With many pools it takes the lock several times, so
// each entry is exact, but they may not all be of the same moment.
func (r *Registry) Info() Info {
	info, counted, shared := r.collect()
	info.addSharedUse(shared)
	info.Stats = make(map[string]Stats, len(counted))
	for name, c := range counted {
		info.Stats[name] = c.public()
	}
	slices.SortFunc(info.Servers, func(a, b ServerInfo) int { return cmp.Compare(a.Server, b.Server) })
	slices.SortFunc(info.Pools, func(a, b PoolInfo) int {
		return slices.Compare(
			[]string{a.Server, a.Driver, a.User, a.Database, a.PersistID},
			[]string{b.Server, b.Driver, b.User, b.Database, b.PersistID})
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
	now, read := r.lock(), 0
	defer r.unlock()
	// pause also grows the slices, since that can mean helping the garbage collector.
	pause := func(items int) {
		if read += items; read >= infoBatch {
			r.unlock()
			info.Pools, info.Servers = slices.Grow(info.Pools, infoBatch), slices.Grow(info.Servers, infoBatch)
			runtime.Gosched()
			now, read = r.lock(), 0
		}
	}
	for p := range r.allPools {
		if p.server != nil {
			shared = append(shared, p.sharedConnsLocked(len(info.Pools), now)...)
			info.Pools = append(info.Pools, p.infoLocked(now))
			pause(1 + p.conns.Len())
		}
	}
	for _, s := range r.servers {
		info.Servers = append(info.Servers, s.infoLocked(now))
		pause(1)
	}
	for name, c := range r.counters {
		counted[name] = *c
	}
	info.Sockets, info.Limit, info.Waiting = r.budget.Used, publicCount(r.budget.Limit), r.waiting
	info.Classes, info.Blocks = r.classInfoLocked(), slices.Clone(r.blocks)
	for _, b := range r.caps {
		info.Caps = append(info.Caps, CapInfo{*b.match, b.Used, b.Limit})
	}
	for name, hosts := range r.clusters {
		info.Clusters = append(info.Clusters, ClusterInfo{name, slices.Clone(hosts)})
	}
	return info, counted, shared
}

func (r *Registry) classInfoLocked() (classes []ClassInfo) {
	if len(r.classes) == 1 && r.classes[0].Class == (Class{}) {
		return nil
	}
	for i, c := range r.classes {
		info := ClassInfo{Name: c.name, Class: c.Class}
		for _, s := range r.servers {
			if i < len(s.queue.Classes) {
				info.Use = append(info.Use, ClassUse{s.name, s.queue.Classes[i].Held, s.queue.Classes[i].Waiting})
			}
		}
		classes = append(classes, info)
	}
	return classes
}

func (p *keyPool) infoLocked(now instant) PoolInfo {
	info := PoolInfo{
		Driver: p.key.Driver, Server: p.server.name, User: p.key.User, Database: p.key.Database, PersistID: p.key.PersistID,
		InUse: p.count[inUse] + p.count[checking], InPool: p.count[idle] + p.count[cleaning],
		Dialing: p.count[dialing], Closing: p.count[closing] + p.count[hung],
		Waiting: p.waiters.Len(), Sockets: p.sockets, MaxOpen: publicCount(p.maxOpen), MinIdle: p.settings.minIdle,
		Backoff: max(0, p.health.Until-now, p.server.health.Until-now), LastError: p.lastError,
		OldestLease: p.oldestLeaseLocked(now), Nested: p.nestedLocked(now), Blocked: p.blockedLocked(),
	}
	if p.handleLimit > p.maxOpen {
		info.HandleLimit = p.handleLimit
	}
	for _, l := range p.lanes {
		if l.line.Len() > 0 {
			info.Full = cmp.Or(info.Full, l.limitLocked(now))
		}
	}
	return info
}

func (p *keyPool) oldestLeaseLocked(now instant) (age time.Duration) {
	for c := range p.conns.All {
		if c.state == inUse {
			age = max(age, now-c.since)
		}
	}
	return age
}

func (s *server) infoLocked(now instant) ServerInfo {
	info := ServerInfo{Server: s.name, Sockets: s.budget.Used, Limit: publicCount(s.configuredLocked()), Backoff: max(0, s.health.Until-now)}
	info.Slow, info.MoveHint, info.Paused = s.health.Slow(now), s.hint.setting, s.paused
	info.Overloaded = slices.ContainsFunc(s.queue.Classes, func(c *class) bool { return c.Patience.Overloaded(c.Waiting, now) })
	if !s.queue.Empty() && s.busyLoggingInLocked(now) {
		info.LoginTime = s.health.LoginTime
	}
	if s.counters != nil {
		info.ExtraSockets = s.counters.extra
	}
	if s.health.Err != nil {
		info.LastError = s.health.Err.Error()
	}
	if sh := s.share; sh != nil {
		info.Share = &ShareInfo{Sockets: publicCount(sh.sockets), Demand: sh.demand, Healthy: sh.healthy}
	}
	return info
}
