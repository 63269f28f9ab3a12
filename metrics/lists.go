package metrics

import (
	"slices"

	"github.com/pconn/pconn/pool"
)

// list is a group of gauges for something that only some registries have.
type list struct {
	gauges []definition[*usage, float64]
	by     []label
	read   func(info pool.Info, add func(labels, *usage))
}

var lists = []list{
	{classGauges, byClass, func(info pool.Info, add func(labels, *usage)) {
		for _, c := range info.Classes {
			most := c.Max
			if most == 0 {
				most = pool.Unlimited
			}
			for _, use := range c.Use {
				add(labels{serverLabel: use.Server, classLabel: c.Name},
					&usage{sockets: float64(use.Sockets), waiting: float64(use.Waiting), limit: limit(most), reserved: float64(c.Reserved)})
			}
		}
	}},
	{capGauges, byMatch, capsThat(namesNoTenant)},
	{blockGauges, byMatch, blocksThat(namesNoTenant)},
	{tenantCapGauges, byTenantMatch, capsThat(namesTenant)},
	{tenantBlockGauges, byTenantMatch, blocksThat(namesTenant)},
	{hostListGauges, byHostList, func(info pool.Info, add func(labels, *usage)) {
		for _, c := range info.Clusters {
			hasPrimary := slices.ContainsFunc(c.Hosts, func(h pool.HostInfo) bool { return h.Role == "primary" })
			isKnown := slices.ContainsFunc(c.Hosts, func(h pool.HostInfo) bool { return h.Role != "unknown" })
			add(labels{hostListLabel: c.Name}, &usage{count: oneIf(isKnown && !hasPrimary)})
		}
	}},
	{roleGauges, byRole, func(info pool.Info, add func(labels, *usage)) {
		for _, c := range info.Clusters {
			for _, h := range c.Hosts {
				add(labels{hostListLabel: c.Name, serverLabel: h.Server, roleLabel: h.Role}, &usage{count: 1})
			}
		}
	}},
	{lagGauges, byHost, func(info pool.Info, add func(labels, *usage)) {
		for _, c := range info.Clusters {
			for _, h := range c.Hosts {
				add(labels{hostListLabel: c.Name, serverLabel: h.Server}, &usage{lag: h.Lag.Seconds(), lagUnknown: oneIf(h.LagUnknown)})
			}
		}
	}},
}

func namesTenant(m pool.Match) bool   { return m.Tenant != "" }
func namesNoTenant(m pool.Match) bool { return m.Tenant == "" }

func capsThat(belongs func(pool.Match) bool) func(pool.Info, func(labels, *usage)) {
	return func(info pool.Info, add func(labels, *usage)) {
		for _, c := range info.Caps {
			if belongs(c.Match) {
				add(labelsOfMatch(c.Match), &usage{sockets: float64(c.Sockets), limit: limit(c.Limit)})
			}
		}
	}
}

func blocksThat(belongs func(pool.Match) bool) func(pool.Info, func(labels, *usage)) {
	return func(info pool.Info, add func(labels, *usage)) {
		for _, m := range info.Blocks {
			if belongs(m) {
				add(labelsOfMatch(m), &usage{count: 1})
			}
		}
	}
}

func labelsOfMatch(m pool.Match) labels {
	return labels{serverLabel: m.Server, userLabel: m.User, databaseLabel: m.Database, persistIDLabel: m.PersistID, tenantLabel: m.Tenant}
}

func (c *collector) listUsage(l list, info pool.Info) usages {
	all := usages{}
	l.read(info, func(key labels, u *usage) { all.add(c.visible(key), u) })
	most := maxListed
	if c.maxPools == pool.Unlimited {
		most = pool.Unlimited
	}
	var rest labels
	for _, i := range l.by {
		rest[i] = other
	}
	return all.capped(most, func(labels) labels { return c.visible(rest) })
}
