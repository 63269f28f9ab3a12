package metrics

import (
	"cmp"
	"slices"

	"github.com/pconn/pconn/pool"
)

// earlier stands for what tenants had counted under their names, when they lost their series. In
// "(other)", that would look like a burst of new use.
const earlier = "(earlier)"

const (
	// In a tenant's load, a checkout and a failure count as so many seconds.
	checkoutLoad, failureLoad = 0.001, 0.1
	// fade is what each scrape leaves of a tenant's recent load. It halves in 34 scrapes.
	fade = 0.98
	// A tenant takes another's place with this many times its load. With less, they would take turns.
	lead = 2
	// A tenant has turned busy with this many times the usual load.
	surge = 10
	// fewTenants are too few to tell what is usual.
	fewTenants = 5
)

// use is what tenants have counted, in all or since the last scrape.
type use struct{ checkouts, failures, held, waited float64 }

func useOf(s pool.TenantStats) use {
	return use{float64(s.Checkouts), float64(s.Failures), s.HeldSeconds, s.WaitedSeconds}
}

func (u use) plus(v use) use {
	return use{u.checkouts + v.checkouts, u.failures + v.failures, u.held + v.held, u.waited + v.waited}
}

func (u use) minus(v use) use {
	return use{u.checkouts - v.checkouts, u.failures - v.failures, u.held - v.held, u.waited - v.waited}
}

func (u use) atLeast(v use) use {
	return use{max(u.checkouts, v.checkouts), max(u.failures, v.failures), max(u.held, v.held), max(u.waited, v.waited)}
}

func (u use) load() float64 {
	return u.held + u.waited + u.checkouts*checkoutLoad + u.failures*failureLoad
}

// tenant is one tenant on one server, as a scrape finds it.
type tenant struct {
	labels
	group  labels // the "(other)" in which it counts while it has no name
	added  use    // since the last scrape
	recent float64
}

type tenantID struct{ server, name string }

// tenantSeries decides which tenants have counters of their own, and keeps those from falling. A
// tenant's series counts from the scrape before it was named.
type tenantSeries struct {
	most int

	last   map[tenantID]pool.TenantStats
	recent map[labels]float64 // loads
	named  map[labels]*namedTenant
	// These go by group.
	earlier, others map[labels]use
}

type namedTenant struct {
	group labels
	use   use
}

func newTenantSeries(most int) *tenantSeries {
	return &tenantSeries{most: most, named: map[labels]*namedTenant{}, earlier: map[labels]use{}, others: map[labels]use{}}
}

// scrape returns the value of each series. labelsOf gives a tenant's own labels, and its group.
func (ts *tenantSeries) scrape(stats []pool.TenantStats, labelsOf func(pool.TenantStats) (own, group labels)) map[labels]use {
	tenants, rest := ts.read(stats, labelsOf)
	ts.name(tenants)

	series := map[labels]use{}
	for l, n := range ts.named {
		n.use = n.use.plus(tenants[l].added)
		series[l] = n.use
		rest[n.group] = rest[n.group].minus(n.use)
	}
	for group, total := range rest {
		// Only rounding could make it fall.
		ts.others[group] = total.minus(ts.earlier[group]).atLeast(ts.others[group])
		series[group] = ts.others[group]
	}
	for group, u := range ts.earlier {
		group[tenantLabel] = earlier
		series[group] = u
	}
	return series
}

// read returns the tenants that have a name or could get one, and each group's total.
func (ts *tenantSeries) read(stats []pool.TenantStats, labelsOf func(pool.TenantStats) (own, group labels)) (map[labels]*tenant, map[labels]use) {
	tenants, totals := make(map[labels]*tenant, len(stats)), map[labels]use{}
	last := ts.last
	ts.last = make(map[tenantID]pool.TenantStats, len(stats))
	for l, n := range ts.named { // The registry may have let them go.
		tenants[l] = &tenant{labels: l, group: n.group}
	}
	for _, s := range stats {
		own, group := labelsOf(s)
		totals[group] = totals[group].plus(useOf(s))
		if isReserved := s.Tenant == "" || s.Tenant == other || s.Tenant == earlier; isReserved {
			continue
		}
		id, added := tenantID{s.Server, s.Tenant}, useOf(s)
		if before, ok := last[id]; ok && before.Since.Equal(s.Since) {
			added = added.minus(useOf(before))
		}
		ts.last[id] = s
		if tenants[own] == nil {
			tenants[own] = &tenant{labels: own, group: group}
		}
		tenants[own].added = tenants[own].added.plus(added)
	}
	recent := make(map[labels]float64, len(tenants))
	for l, t := range tenants {
		t.recent = ts.recent[l]*fade + t.added.load()
		recent[l] = t.recent
	}
	ts.recent = recent
	return tenants, totals
}

// name gives the free places to the busiest tenants at work. After that, a place changes hands
// only for a tenant that is clearly busier than the quietest one with a name.
func (ts *tenantSeries) name(tenants map[labels]*tenant) {
	var holders, rivals []*tenant
	for _, t := range tenants {
		if ts.named[t.labels] != nil {
			holders = append(holders, t)
		} else if t.added.load() > 0 {
			rivals = append(rivals, t)
		}
	}
	byName := func(a, b *tenant) int { return slices.Compare(a.labels[:], b.labels[:]) }
	slices.SortFunc(holders, func(a, b *tenant) int { return cmp.Or(cmp.Compare(a.recent, b.recent), byName(a, b)) })
	slices.SortFunc(rivals, func(a, b *tenant) int { return cmp.Or(cmp.Compare(b.added.load(), a.added.load()), byName(a, b)) })

	usual := usualLoad(tenants)
	for _, rival := range rivals {
		if isFull := ts.most != pool.Unlimited && len(ts.named) >= ts.most; isFull {
			if len(holders) == 0 || !rival.outdoes(holders[0], usual) {
				continue
			}
			// With no past, it would be the next to go.
			ts.recent[rival.labels] = rival.recent + holders[len(holders)/2].recent
			ts.unname(holders[0].labels)
			holders = holders[1:]
		}
		ts.named[rival.labels] = &namedTenant{group: rival.group}
	}
}

func (ts *tenantSeries) unname(l labels) {
	n := ts.named[l]
	ts.earlier[n.group] = ts.earlier[n.group].plus(n.use)
	delete(ts.named, l)
}

func (t *tenant) outdoes(holder *tenant, usual float64) bool {
	isBusierOfLate := t.recent > lead*holder.recent+surge*usual
	isBusierNow := t.added.load() > lead*holder.added.load()
	hasTurnedBusy := t.added.load() > surge*usual
	return isBusierOfLate || (isBusierNow && hasTurnedBusy)
}

// usualLoad is the median of the tenants that have done anything since the last scrape. So few
// that they could all be busy say nothing of what is usual.
func usualLoad(tenants map[labels]*tenant) float64 {
	var loads []float64
	for _, t := range tenants {
		if load := t.added.load(); load > 0 {
			loads = append(loads, load)
		}
	}
	if len(loads) <= fewTenants {
		return checkoutLoad
	}
	slices.Sort(loads)
	return loads[len(loads)/2]
}

// labelsOfTenant groups tenants by server as the servers' own counters are, which never changes.
func (c *collector) labelsOfTenant(s pool.TenantStats) (own, group labels) {
	own = c.visible(labels{serverLabel: cmp.Or(s.Server, other), tenantLabel: s.Tenant})
	group = c.server(s.Server)
	if !c.counted[group] {
		group = c.server(other)
	}
	group[tenantLabel] = other
	return own, group
}
