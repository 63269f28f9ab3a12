package pool

import (
	"slices"

	"github.com/pconn/pconn/keyhash"
	"github.com/pconn/pconn/pool/internal/sched"
)

// keyPool is a pool's entry in the registry.
type keyPool struct {
	*source
	server *server // nil while the registry has forgotten the pool
	state  sched.Pool

	tenant  string
	routing routing
	name    string
	id      sched.ID

	blocked         bool
	leaving         int // calls of Offboard that wait for it
	extraLogins     int // that kill its cancelled work
	missedKillUntil instant
	lastError       string
	handleLimit     int
	tally           *tally // nil without a tenant, and while the pool is forgotten
	claims          int
	seating         seating
}

// routing says how a pool came by its tenant's name.
type routing uint8

const (
	// unrouted pools have the name, if any, from their key.
	unrouted routing = iota
	// routed pools have it from a router. Their connections pass freely among the source's tenants.
	routed
	// routedApart pools keep their connections to themselves.
	routedApart
)

// poolID finds the pools that differ only in their settings.
type poolID struct {
	digest       keyhash.Digest
	routedTenant string
}

func newKeyPool(s *source, tenant string, routing routing) *keyPool {
	p := &keyPool{source: s, tenant: tenant, routing: routing, name: s.keyOf(tenant).String()}
	p.state.Init(s.reg.sched, sched.PoolConfig{
		PingAfter: s.settings.pingAfter, PingTimeout: s.settings.pingTimeout, WaitTimeout: s.settings.waitTimeout,
		IdleTimeout: s.settings.idleTimeout, MaxLifetime: s.settings.maxLifetime,
		MaxOpen: s.settings.maxOpen, MinIdle: p.minIdle(), Weight: s.weight,
		WaitThroughBackoff: s.settings.waitThroughBackoff,
		Cleans:             s.cleans, Named: tenant != "", Watcher: s.watches, Account: s.key.User,
	})
	return p
}

// minIdle leaves routed pools out, since the setting would be multiplied by the tenants.
func (p *keyPool) minIdle() int {
	if p.routing != unrouted {
		return 0
	}
	return p.settings.minIdle
}

func (p *keyPool) poolID() poolID {
	if p.routing == unrouted {
		return poolID{digest: p.digest}
	}
	return poolID{p.digest, p.tenant}
}

// tenantsFamily is that of the pools which differ only in the name that a router gave them.
func (p *keyPool) tenantsFamily() familyID { return familyID{digest: p.digest, cost: sched.MoveFree} }

func (p *keyPool) registerLocked() {
	r := p.reg
	r.pools[p.poolID()] = append(r.pools[p.poolID()], p)
	if p.routing != unrouted {
		if r.routed[p.digest] == nil {
			r.routed[p.digest] = map[*keyPool]bool{}
		}
		r.routed[p.digest][p] = true
	}
	if p.hostList != "" {
		if r.hostLists[p.hostList]++; r.hostLists[p.hostList] == 1 {
			r.warnOfSharedListLocked(p.hostList)
		}
	}
	p.id, p.server = r.poolsByID.add(p), r.serverLocked(p.settings.server)
	if p.tenant != "" {
		p.tally = r.joinTallyLocked(p.settings.server, p.tenant)
	}
	place := p.server.addPoolLocked(p)
	place.ID, place.Caps = p.id, p.capsLocked()
	p.state.Join(place)
	p.joinHoldsLocked()
	p.updateAccessLocked()
	r.carryOutLocked() // Other pools may have been forgotten to make room for this one.
}

// forgottenLocked takes a pool out of the registry, once the scheduler has let it go.
func (p *keyPool) forgottenLocked() {
	r, id := p.reg, p.poolID()
	// A copy, since Info may be part way through the slice.
	r.pools[id] = slices.DeleteFunc(slices.Clone(r.pools[id]), func(other *keyPool) bool { return other == p })
	if len(r.pools[id]) == 0 {
		delete(r.pools, id)
	}
	if delete(r.routed[p.digest], p); len(r.routed[p.digest]) == 0 {
		delete(r.routed, p.digest)
	}
	if p.hostList != "" {
		if r.hostLists[p.hostList]--; r.hostLists[p.hostList] == 0 {
			delete(r.hostLists, p.hostList)
		}
	}
	if p.tally != nil {
		r.tallies.leave(p.tally, r.now)
		p.tally = nil
	}
	r.poolsByID.remove(p.id)
	p.server.removePoolLocked(p)
	p.server = nil
}

// updateAccessLocked tells the scheduler whether the registry's rules let the pool's callers in.
func (p *keyPool) updateAccessLocked() {
	_, byOwn := p.firstOf(p.reg.blocks)
	_, byFleet := p.firstOf(p.reg.enforcer.blocks)
	p.blocked = byOwn || byFleet
	access := sched.Open
	if p.refusesLocked() {
		access = sched.Refused
	} else if p.isHeldLocked() && !p.reportsSharedUse { // Holders of a shared client wait for their seats.
		access = sched.Held
	}
	p.state.SetAccess(access)
	p.seating.wake()
}

func (p *keyPool) refusesLocked() bool { return p.blocked || p.leaving > 0 }
