package metrics

import (
	"cmp"
	"maps"
	"slices"

	"github.com/pconn/pconn/pool"
)

func (c *collector) serverUsage(servers []pool.ServerInfo) usages {
	all := usages{}
	for _, s := range servers {
		all.add(c.server(s.Server), usageOfServer(s))
	}
	return all.capped(c.maxServers, func(labels) labels { return c.server(other) })
}

// poolUsage keeps the overflow of each of servers apart, so that a sum by server
// stays exact too.
func (c *collector) poolUsage(pools []pool.PoolInfo, servers usages) usages {
	all := usages{}
	for _, p := range pools {
		all.add(c.visible(labels{p.Driver, p.Server, p.User, p.Database, p.PersistID}), usageOfPool(p))
	}
	return c.poolSeries.scrape(all, func(l labels) labels {
		server := l[serverLabel]
		if servers[c.server(server)] == nil {
			server = other
		}
		return c.visible(labels{other, server, other, other, other})
	})
}

// claims are the ways in which a series earns its own labels.
var claims = []func(*usage) float64{
	func(u *usage) float64 { return u.sockets },
	func(u *usage) float64 { return u.inUse },
	func(u *usage) float64 { return u.waiting },
	func(u *usage) float64 { return oneIf(u.paused || u.overloaded) },
	func(u *usage) float64 { return u.count + u.lag + u.lagUnknown },
}

// capped keeps n series and sums the rest under the labels that overflow gives
// them.
func (us usages) capped(n int, overflow func(labels) labels) usages {
	leaders, series := us.leaders(n), usages{}
	for l, u := range us {
		if leaders[l] == nil {
			l = overflow(l)
		}
		series.add(l, u)
	}
	return series
}

// leaders returns n of the series. The claims take turns to pick, so that neither a crowd
// of idle pools nor a crowd of waiting ones can hide the leaders of the others.
func (us usages) leaders(n int) usages {
	if n == pool.Unlimited || len(us) <= n {
		return us
	}
	type entry struct {
		labels
		*usage
		rank int // its best place in any claim
	}
	entries := make([]*entry, 0, len(us))
	for l, u := range us {
		entries = append(entries, &entry{l, u, len(us)})
	}
	// Ties go by name, so that a steady registry keeps the same series.
	slices.SortFunc(entries, func(a, b *entry) int { return slices.Compare(a.labels[:], b.labels[:]) })
	for _, claim := range claims {
		claimants := slices.DeleteFunc(slices.Clone(entries), func(e *entry) bool { return claim(e.usage) == 0 })
		slices.SortStableFunc(claimants, func(a, b *entry) int { return cmp.Compare(claim(b.usage), claim(a.usage)) })
		for place, e := range claimants {
			e.rank = min(e.rank, place)
		}
	}
	slices.SortStableFunc(entries, func(a, b *entry) int {
		return cmp.Or(cmp.Compare(a.rank, b.rank), cmp.Compare(b.sockets, a.sockets))
	})

	leaders := usages{}
	for _, e := range entries[:n] {
		leaders[e.labels] = e.usage
	}
	return leaders
}

// serverStats groups stats by series. A server never changes series, since the one
// that it left would go down, which Prometheus takes for a restart.
func (c *collector) serverStats(stats map[string]pool.Stats) map[labels][]pool.Stats {
	names := slices.Sorted(maps.Keys(stats))
	busiest := slices.Clone(names)
	slices.SortStableFunc(busiest, func(a, b string) int { return cmp.Compare(stats[b].Checkouts, stats[a].Checkouts) })

	for _, name := range busiest {
		// The name "" is the registry's own overflow.
		if name != "" && (c.maxServers == pool.Unlimited || len(c.counted) < c.maxServers) {
			c.counted[c.server(name)] = true
		}
	}
	// In order of name: floats added in another order may round to a smaller sum.
	groups := map[labels][]pool.Stats{}
	for _, name := range names {
		l := c.server(name)
		if !c.counted[l] {
			l = c.server(other)
		}
		groups[l] = append(groups[l], stats[name])
	}
	return groups
}
