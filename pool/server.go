package pool

import (
	"cmp"

	"github.com/pconn/pconn/internal/hostlist"
	"github.com/pconn/pconn/keyhash"
	"github.com/pconn/pconn/pool/internal/sched"
)

// server is a server's entry in the registry.
type server struct {
	reg      *Registry
	name     string
	state    *sched.Server
	counters *counters // set by the first pool

	pools    int
	alike    map[string]int // how many of them go by each name
	families common[familyID, sched.Family]
	logins   common[keyhash.Digest, sched.Login]

	ownLimit    int // from SetServerLimit, or 0
	driverLimit int
	share       *Share // or nil
	paused      bool
	onlyInList  bool // an operator has named it, but only among other hosts
	ruled       serverRules

	accepts       int // the server's own limit, or 0
	lastMoveError string
	hints         hints
}

// serverLocked returns the server of that name, adding it if need be.
func (r *Registry) serverLocked(name string) *server {
	if s := r.servers[name]; s != nil {
		return s
	}
	// A limit that was set early, and without ports, has been waiting for this server.
	s := r.servers[hostlist.WithoutPorts(name)]
	if s != nil && s.counters == nil {
		delete(r.servers, s.name)
	} else {
		s = &server{
			reg: r, state: r.sched.AddServer(), driverLimit: defaultServerLimit, alike: map[string]int{},
			families: common[familyID, sched.Family]{}, logins: common[keyhash.Digest, sched.Login]{},
		}
	}
	s.name, r.servers[name] = name, s
	s.ruled = r.enforcer.forServerLocked(name)
	return s
}

// addPoolLocked counts a pool in, and returns what it has in common with the others. The first
// one sets the default budget.
func (s *server) addPoolLocked(p *keyPool) sched.Place {
	if s.pools++; s.pools == 1 {
		s.counters, s.driverLimit = s.reg.countersLocked(s.name), p.defaultServerLimit
		s.updateLocked()
	}
	s.countAlikeLocked(p, +1)
	place := sched.Place{Server: s.state}
	if p.routing == routed {
		family := s.families.join(p.tenantsFamily(), func() *sched.Family { return sched.NewFamily(sched.MoveFree, "") })
		place.Families = append(place.Families, family)
	}
	if m := p.moves; m != nil {
		family := s.families.join(m.family, func() *sched.Family { return sched.NewFamily(m.family.cost, m.setting) })
		place.Families = append(place.Families, family)
	}
	if p.hasLogin {
		place.Login = s.logins.join(p.login, func() *sched.Login { return new(sched.Login) })
	}
	return place
}

func (s *server) removePoolLocked(p *keyPool) {
	s.pools--
	s.countAlikeLocked(p, -1)
	if p.routing == routed {
		s.families.leave(p.tenantsFamily())
	}
	if p.moves != nil {
		s.families.leave(p.moves.family)
	}
	if p.hasLogin {
		s.logins.leave(p.login)
	}
	s.forgetIfUnusedLocked()
}

func (s *server) isUnusedLocked() bool {
	hasSettings := s.ownLimit != 0 || s.share != nil || s.paused
	return s.pools == 0 && !hasSettings
}

func (s *server) forgetIfUnusedLocked() {
	if s.isUnusedLocked() && s.reg.servers[s.name] == s {
		delete(s.reg.servers, s.name)
		s.state.Remove()
	}
}

// configuredLocked returns the budget that the settings give the server.
func (s *server) configuredLocked() int {
	return cmp.Or(s.ruled.limit, s.ownLimit, s.reg.serverLimit, s.driverLimit)
}

func (s *server) isPausedLocked() bool { return s.paused || s.ruled.paused }

func (s *server) settingsLocked() sched.ServerSettings {
	settings := sched.ServerSettings{Budget: s.configuredLocked(), Share: noLimit, Paused: s.isPausedLocked()}
	if s.share != nil {
		settings.Share, settings.InFleet = s.share.sockets, true
	}
	return settings
}

// updateLocked tells the scheduler of a change to the server's settings.
func (s *server) updateLocked() {
	s.state.Set(s.settingsLocked())
	s.warnIfTooLargeLocked()
}

// change takes the lock, makes a change to the server, and acts on it.
func (s *server) change(changeLocked func()) {
	s.reg.lock()
	defer s.reg.unlock()
	changeLocked()
	s.updateLocked()
}
