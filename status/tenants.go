package status

import (
	"cmp"
	"maps"
	"slices"
)

// tenantRow is a named tenant, summed over its servers.
type tenantRow struct {
	Tenant     string    `json:"tenant"`
	Servers    []string  `json:"servers"`
	InUse      int       `json:"in_use"`
	Sockets    int       `json:"sockets"`
	Waiting    int       `json:"waiting"`
	Blocked    bool      `json:"blocked"`
	LastMinute tenantUse `json:"last_minute"`
}

type tenantUse struct {
	Seconds   float64 `json:"seconds"`
	Checkouts uint64  `json:"checkouts"`
	Failures  uint64  `json:"failures"`
	Held      float64 `json:"held_seconds"`
	Waited    float64 `json:"waited_seconds"`
}

// newTenantRows returns the tenants that have a pool or have lately done anything, sorted by name.
func newTenantRows(pools []poolRow, recent recentUse) (rows []tenantRow) {
	byName := map[string]*tenantRow{}
	rowOf := func(tenant, server string) *tenantRow {
		if byName[tenant] == nil {
			byName[tenant] = &tenantRow{Tenant: tenant, Servers: []string{}, LastMinute: tenantUse{Seconds: recent.span.Seconds()}}
		}
		row := byName[tenant]
		if server != "" && !slices.Contains(row.Servers, server) {
			row.Servers = append(row.Servers, server)
		}
		return row
	}
	for _, p := range pools {
		if p.Tenant == "" {
			continue
		}
		row := rowOf(p.Tenant, p.Server)
		row.InUse += p.InUse
		row.Sockets += p.Sockets
		row.Waiting += p.Waiting
		row.Blocked = row.Blocked || p.Blocked
	}
	for id, use := range recent.use {
		hasWorked := use.Checkouts > 0 || use.Failures > 0 || use.HeldSeconds > 0
		if !hasWorked {
			continue
		}
		sum := &rowOf(id.Tenant, id.Server).LastMinute
		sum.Checkouts += use.Checkouts
		sum.Failures += use.Failures
		sum.Held += use.HeldSeconds
		sum.Waited += use.WaitedSeconds
	}
	for _, name := range slices.Sorted(maps.Keys(byName)) {
		slices.Sort(byName[name].Servers)
		rows = append(rows, *byName[name])
	}
	return rows
}

// Match selects the tenant on all servers.
func (t tenantRow) Match() match { return match{Tenant: t.Tenant} }

func busierTenantFirst(a, b tenantRow) int {
	return cmp.Or(cmp.Compare(b.LastMinute.Held, a.LastMinute.Held), cmp.Compare(b.InUse+b.Waiting, a.InUse+a.Waiting))
}
