package pool

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/pconn/pconn/internal/hostlist"
)

// server is what the pools of one server have in common.
type server struct {
	reg      *Registry
	name     string
	counters *counters // set by the first pool
	pools    int

	budget      budget // its limit is the least of configuredLocked, the share and the ceiling
	ownLimit    int    // from SetServerLimit, or 0
	driverLimit int
	share       *Share  // or nil
	ceiling     int     // the sockets held when the server last said it was full, or 0
	ceilingAt   instant // when it said so
	accepts     int     // the server's own limit, or 0
	warnedSize  bool

	needy    line[keyPool] // pools that could dial if the server allowed
	place    place[server] // in Registry.ready
	dialing  int
	backoff  backoff
	accounts map[string]int // connections by user

	busy       int // sockets that are neither idle nor on their way out
	peakDemand int
	heaviest   int
}

// server returns the canonical form of a server's name.
func (v *validator) server(name string) string {
	addresses := hostlist.Canonical(strings.Split(name, ","))
	switch {
	case len(name) > 64<<10:
		v.fail("the server's name is longer than 64 KiB")
	case addresses[0] == "":
		v.fail("the server's name is empty or lists an empty host")
	case slices.ContainsFunc(addresses, looksLikeConnectionString):
		v.fail(`the server's name looks like a connection string; give only its address, such as "db.example:3306"`)
	}
	return strings.Join(addresses, ",")
}

func looksLikeConnectionString(address string) bool {
	return strings.IndexByte(address, '@') > 0 && address[0] != '/' || strings.Contains(address, "tcp(")
}

// serverMeantLocked returns the server that a user means by name, which may lack ports.
func (r *Registry) serverMeantLocked(name string) (*server, error) {
	var matches []string
	if r.servers[name] == nil {
		for other := range r.servers {
			if hostlist.WithoutPorts(other) == name {
				matches = append(matches, other)
			}
		}
	}
	switch len(matches) {
	case 0:
		return r.serverLocked(name), nil
	case 1:
		return r.servers[matches[0]], nil
	}
	slices.Sort(matches)
	return nil, fmt.Errorf("pconn: %q could be any of the servers %q; add the port", name, matches)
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
		s = &server{reg: r, driverLimit: defaultServerLimit, accounts: map[string]int{}}
		s.place.item = s
	}
	s.name, r.servers[name] = name, s
	return s
}

// addPoolLocked counts a pool in. The first one sets the default budget.
func (s *server) addPoolLocked(p *keyPool) {
	if s.pools == 0 {
		s.counters, s.driverLimit = s.reg.countersLocked(s.name), p.driverLimit
		s.updateLimitLocked()
	}
	s.pools++
}

func (s *server) forgetIfUnusedLocked() {
	if s.pools == 0 && s.ownLimit == 0 && s.share == nil {
		delete(s.reg.servers, s.name)
	}
}

// configuredLocked returns the budget that the settings give the server.
func (s *server) configuredLocked() int {
	return cmp.Or(s.ownLimit, s.reg.serverLimit, s.driverLimit)
}

func (s *server) updateLimitLocked() {
	limit := s.configuredLocked()
	if s.share != nil {
		limit = min(limit, s.share.sockets)
	}
	if s.accepts > 0 && limit > s.accepts && !s.warnedSize {
		s.warnedSize = true
		s.reg.log.Warn("pconn: the server's budget exceeds what the server accepts; lower MaxConnsPerServer",
			"server", s.name, "budget", publicCount(limit), "server_limit", s.accepts)
	}
	s.budget.limit = min(limit, cmp.Or(s.ceiling, noLimit))
}

// change takes the lock, makes a change to the server, and acts on it.
func (s *server) change(changeLocked func()) {
	now := s.reg.lock()
	defer s.reg.mu.Unlock()
	changeLocked()
	s.updateLimitLocked()
	s.settleLocked(now)
}
