package pool

import (
	"cmp"
	"slices"
	"time"

	"github.com/pconn/pconn/pool/internal/intrusive"
)

// TenantStats counts what one tenant has done on one server.
type TenantStats struct {
	// Server is as in [Info.Stats]. An empty Tenant is the sum of those that the registry has let go.
	Server, Tenant string
	// Since is when these counts began. While it stays the same, no figure goes down.
	Since time.Time
	// Checkouts counts the connections and MongoDB Share handles that its callers got, and
	// Failures the callers who got none.
	Checkouts, Failures uint64
	// HeldSeconds is how long it had those that have come back. WaitedSeconds is how long its
	// callers waited, those who failed too.
	HeldSeconds, WaitedSeconds float64
}

// maxAbsentTenants bounds the tallies that outlast their tenants' pools.
const maxAbsentTenants = 4096

type tallyID struct{ server, tenant string }

// tally is TenantStats in a form that is cheap to update.
type tally struct {
	id                  tallyID
	since               instant
	checkouts, failures uint64
	held, waited        float64 // in nanoseconds; a Duration would overflow within months

	pools    int // that point to it
	inAbsent intrusive.Link[tally]
}

func (t *tally) countCheckout(waited time.Duration) {
	t.checkouts++
	t.waited += float64(waited)
}

func (t *tally) countReturn(held time.Duration) { t.held += float64(held) }

// talliesLeases is false for a pool of shared clients, whose seats are counted instead.
func (p *keyPool) talliesLeases() bool { return p.tally != nil && !p.reportsSharedUse }

// tallies has the counts of a registry's tenants.
type tallies struct {
	all map[tallyID]*tally
	// absent has the tenants with no pool, the longest gone first.
	absent intrusive.List[tally]
}

func (ts *tallies) find(id tallyID, now instant) *tally {
	t := ts.all[id]
	if t == nil {
		if ts.all == nil {
			ts.all = map[tallyID]*tally{}
		}
		t = &tally{id: id, since: now}
		t.inAbsent.Item = t
		ts.all[id] = t
	}
	return t
}

// join returns a tenant's tally, which stays until leave is called.
func (ts *tallies) join(id tallyID, now instant) *tally {
	t := ts.find(id, now)
	t.pools++
	ts.absent.Remove(&t.inAbsent)
	return t
}

func (ts *tallies) leave(t *tally, now instant) {
	if t.pools--; t.pools > 0 {
		return
	}
	ts.absent.PushBack(&t.inAbsent)
	if ts.absent.Len() > maxAbsentTenants {
		ts.letGo(ts.absent.Front(), now)
	}
}

// letGo adds a tenant's counts to its server's sum, so that the totals stay exact.
func (ts *tallies) letGo(t *tally, now instant) {
	ts.absent.Remove(&t.inAbsent)
	delete(ts.all, t.id)
	sum := ts.find(tallyID{server: t.id.server}, now)
	sum.checkouts += t.checkouts
	sum.failures += t.failures
	sum.held += t.held
	sum.waited += t.waited
}

// joinTallyLocked names the server as its own counters do, which bounds the servers.
func (r *Registry) joinTallyLocked(server, tenant string) *tally {
	if r.countersLocked(server); r.counters[server] == nil {
		server = ""
	}
	return r.tallies.join(tallyID{server, tenant}, r.now)
}

// countUnserved counts the wait of a caller who got no connection here. The registry may not know the pool.
func (h *handle) countUnserved(waited time.Duration, hasFailed bool) {
	if h.tenant == "" {
		return
	}
	r := h.reg
	r.lock()
	defer r.unlock()
	t := r.joinTallyLocked(h.source.settings.server, h.tenant)
	t.waited += float64(waited)
	if hasFailed {
		t.failures++
	}
	r.tallies.leave(t, r.now)
}

// tenantStats reads all tallies at one moment, or one that is let go meanwhile would count twice.
func (r *Registry) tenantStats() []TenantStats {
	r.mu.Lock()
	count := len(r.tallies.all)
	r.mu.Unlock()
	if count == 0 {
		return nil
	}
	stats := make([]TenantStats, 0, count+infoBatch) // Not under the lock, since it may be large.

	r.mu.Lock()
	for _, t := range r.tallies.all {
		stats = append(stats, TenantStats{
			Server: t.id.server, Tenant: t.id.tenant, Since: r.epoch.Add(t.since), Checkouts: t.checkouts, Failures: t.failures,
			HeldSeconds: t.held / float64(time.Second), WaitedSeconds: t.waited / float64(time.Second),
		})
	}
	r.mu.Unlock()

	slices.SortFunc(stats, func(a, b TenantStats) int {
		return cmp.Or(cmp.Compare(a.Server, b.Server), cmp.Compare(a.Tenant, b.Tenant))
	})
	return stats
}
