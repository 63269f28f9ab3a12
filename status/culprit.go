package status

import (
	"cmp"
	"slices"

	"github.com/pconn/pconn/internal/hostlist"
)

// standsOutAmong tells whether the pool holds so much of what it shares with the others, itself
// among them, that a cap on it would relieve them.
func (p poolRow) standsOutAmong(all []poolRow) bool {
	total, active := 0, 0
	for _, other := range all {
		total += other.held()
		// An idle connection counts, or the advice would change between a quiet pool's requests.
		if other.Sockets > 0 || other.Waiting > 0 {
			active++
		}
	}
	connections := p.held() / p.weight()
	holdsMost := connections >= 2 && 2*p.held() > total
	holdsMany := connections >= 4 && 10*p.held() >= total
	isAboveEvenShare := p.held()*active > total
	if holdsMost {
		return true
	}
	return holdsMany && isAboveEvenShare
}

// suggestedCap leaves a pool half of what it holds, and at least one connection.
func (p poolRow) suggestedCap() int { return max(p.weight(), p.Sockets/2) }

// owner selects whoever is behind the pool, on its server.
func (p poolRow) owner() match {
	if p.Tenant != "" {
		return match{Server: p.Server, Tenant: p.Tenant}
	}
	return p.Match()
}

// cannotBeToldFrom tells whether an action on the pool's owner would reach somebody else. That is
// so if it lacks a name that another has, since a match takes an empty name to mean any.
func (p poolRow) cannotBeToldFrom(others []poolRow) bool {
	return slices.ContainsFunc(others, func(other poolRow) bool {
		return p.owner().covers(other) && other.owner() != p.owner()
	})
}

// shortName tells the pool from its neighbours on a button.
func (p poolRow) shortName() string { return cmp.Or(p.Tenant, p.Database, p.User, p.Server) }

func (r report) lowestCapOn(p poolRow) (lowest capRow, ok bool) {
	for _, c := range r.Caps {
		isLower := !ok || c.Limit < lowest.Limit
		if isLower && c.covers(p) {
			lowest, ok = c, true
		}
	}
	return lowest, ok
}

// covers judges by the names that the page shows. It serves only to choose advice: the question
// before an action asks the registry, which also knows a server's aliases.
func (m match) covers(p poolRow) bool {
	is := func(want, have string) bool { return want == "" || want == have }
	hasNames := is(m.Tenant, p.Tenant) && is(m.User, p.User) && is(m.Database, p.Database) && is(m.PersistID, p.PersistID)
	hasServer := m.Server == "" || hostlist.Covers(m.Server, p.Server)
	return hasNames && hasServer
}
