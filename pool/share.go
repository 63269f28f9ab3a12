package pool

import (
	"fmt"

	"github.com/pconn/pconn/internal/hostlist"
)

// Share is this process's part of a budget that many processes have in common: a
// further cap on one server, set from outside. Package fleet manages one.
type Share struct {
	server  *server
	sockets int
	demand  int
	healthy bool
	vacant  bool   // a later share may take its place
	before  *Share // the vacant one whose place this took
}

// Usage is what a [Share]'s manager needs to know, in sockets.
type Usage struct {
	// Sockets counts those in any state, and the headroom that is left above a lowered cap. No
	// other process may have them yet.
	Sockets int
	// Demand is the most that callers held and waited for at once, since the last
	// call, as far as the process's own limits would allow.
	Demand int
	// Weight is that of the heaviest connection that callers have asked for.
	Weight int
	// Limit is the lower of the server's budget and the process's, or Unlimited.
	Limit int
}

// NewShare puts a server, spelled as for [Registry.SetServerLimit], under a share. It
// caps nothing until it is set, unless it follows a vacated one. A server can have only one,
// and a list of MySQL hosts needs one for each host.
func (r *Registry) NewShare(server string) (*Share, error) {
	var v validator
	name := v.serverName(server)
	if v.err != nil {
		return nil, v.err
	}
	r.lock()
	defer r.unlock()
	if r.closed {
		return nil, ErrShutdown
	}
	if r.isHostListLocked(name) {
		return nil, fmt.Errorf("pconn: %q is a list of MySQL hosts, which each have a budget of their own; join a fleet for each host", name)
	}
	s, err := r.serverMeantLocked(name)
	if err != nil {
		return nil, err
	}
	sh := &Share{server: s, sockets: noLimit, before: s.share}
	if s.share != nil && s.share.vacant {
		sh.sockets = 0
	} else if s.share != nil {
		return nil, fmt.Errorf("pconn: server %q already has a fleet share in this registry", s.name)
	}
	s.share = sh
	s.state.TakeDemand() // The share's first period begins.
	s.updateLocked()
	return s.share, nil
}

// Server returns the server's canonical name. If it was given without ports, it gains
// them when the server is first used.
func (sh *Share) Server() string {
	sh.server.reg.mu.Lock()
	defer sh.server.reg.unlock()
	return sh.server.name
}

// Set changes the cap. Once it returns, no dial starts above it. At 0 or below, callers wait.
//
// With named tenants, a lower cap leaves the headroom in use until the leases that fill the cap
// have ended. [Usage.Sockets] counts that.
func (sh *Share) Set(sockets int) {
	sh.server.change(func() { sh.sockets = min(max(sockets, 0), noLimit) })
}

// SetHealthy records, for [Registry.Info], whether the manager is in touch with the fleet.
func (sh *Share) SetHealthy(healthy bool) {
	sh.server.change(func() { sh.healthy = healthy })
}

// Vacate ends the share but leaves the server capped at 0, until a new one is set.
func (sh *Share) Vacate() {
	sh.server.change(func() {
		if s := sh.server; s.share == sh {
			s.share = &Share{server: s, vacant: true}
		}
	})
}

// Remove ends the share, and leaves the server as it was before [Registry.NewShare].
func (sh *Share) Remove() {
	sh.server.change(func() {
		if s := sh.server; s.share == sh {
			s.share = sh.before
			s.forgetIfUnusedLocked()
		}
	})
}

// Usage returns the server's use, and starts a new period for Demand. It is cheap.
func (sh *Share) Usage() Usage {
	s := sh.server
	s.reg.lock()
	defer s.reg.unlock()
	limit := min(s.configuredLocked(), s.reg.maxConns)
	demand, weight := s.state.TakeDemand()
	sh.demand = min(demand, limit)
	return Usage{Sockets: s.state.SettleShare(), Demand: sh.demand, Weight: weight, Limit: publicCount(limit)}
}

// warnOfSharedListLocked is told of a list of hosts that has come into use. A share under the
// list's name limits none of them.
func (r *Registry) warnOfSharedListLocked(list string) {
	for _, name := range []string{list, hostlist.WithoutPorts(list)} {
		if s := r.servers[name]; s != nil && s.share != nil && r.isHostListLocked(name) {
			r.log.Warn("pconn: a fleet was joined for a list of MySQL hosts, and limits none of them; join for each host", "list", list)
		}
	}
}
