package pool

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/pconn/pconn/internal/hostlist"
	"github.com/pconn/pconn/pool/internal/health"
	"github.com/pconn/pconn/pool/internal/intrusive"
	"github.com/pconn/pconn/pool/internal/queue"
)

// server is what the pools of one server have in common.
type server struct {
	reg      *Registry
	name     string
	counters *counters      // set by the first pool
	pools    map[string]int // how many go by each name

	budget      room // its limit is the least of configuredLocked, the share and the ceiling
	ownLimit    int  // from SetServerLimit, or 0
	driverLimit int
	share       *Share // or nil
	paused      bool
	accepts     int // the server's own limit, or 0
	warnedSize  bool

	queue      queue.Queue[lane]
	waiting    intrusive.List[keyPool] // those that have waiters
	besideIdle intrusive.List[lane]    // those that wait although their pool has an idle connection
	offered    *lane                   // to the registry, or nil
	place      intrusive.Entry[server] // in Registry.ready

	families  map[familyKey]*family
	retiredAt int64 // the last Reset of any of its keys
	hint      moveHint

	health      health.Server
	alarm       alarm
	changedLink intrusive.Link[server]

	peakDemand int
	heaviest   int
}

// connectionString matches a scheme, credentials, a network or a database.
var connectionString = regexp.MustCompile(`://|^[^/]+@|^\w+\(|^[^/]*:\d+/`)

// serverName returns the canonical form of a name that a user gave.
func (v *validator) serverName(name string) string {
	if len(name) > 64<<10 {
		v.fail("the server's name is longer than 64 KiB")
		return ""
	}
	addresses := hostlist.Canonical(strings.Split(name, ","))
	switch {
	case addresses[0] == "":
		v.fail("the server's name is empty or lists an empty host")
	case slices.ContainsFunc(addresses, connectionString.MatchString):
		v.fail(`the server's name looks like a connection string; give only its address, such as "db.example:3306"`)
	}
	return strings.Join(addresses, ",")
}

// serverMeantLocked returns the server that a user means by name, which may lack ports.
func (r *Registry) serverMeantLocked(name string) (*server, error) {
	var matches []string
	if r.servers[name] == nil && hostlist.WithoutPorts(name) == name {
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
		s = &server{reg: r, driverLimit: defaultServerLimit, pools: map[string]int{}, families: map[familyKey]*family{}}
		s.place.Item, s.changedLink.Item = s, s
		s.budget.init(r)
		s.alarm.init(s.upkeep)
	}
	s.name, r.servers[name] = name, s
	return s
}

// manyAlike pools of one name suggest that each request makes its own.
const manyAlike = 25

// addPoolLocked counts a pool in. The first one sets the default budget.
func (s *server) addPoolLocked(p *keyPool) {
	if len(s.pools) == 0 {
		s.counters, s.driverLimit = s.reg.countersLocked(s.name), p.driverLimit
		s.updateLimitLocked()
	}
	if s.pools[p.name]++; s.pools[p.name] == manyAlike && !p.comparable {
		s.reg.log.Warn("pconn: many pools differ only in a password, option or setting; a Source with Credentials, TLS, Dial or Driver must be made once and kept",
			"pool", p.name, "pools", manyAlike)
	}
}

func (s *server) removePoolLocked(p *keyPool) {
	if s.pools[p.name]--; s.pools[p.name] == 0 {
		delete(s.pools, p.name)
	}
	s.forgetIfUnusedLocked()
}

func (s *server) forgetIfUnusedLocked() {
	if len(s.pools) == 0 && s.ownLimit == 0 && s.share == nil && !s.paused && s.reg.servers[s.name] == s {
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
	if ceiling, until := s.health.Ceiling(s.reg.clock); ceiling > 0 {
		limit = min(limit, ceiling)
		s.alarm.setBy(until, s.reg.clock)
	}
	if s.paused {
		limit = 0
	}
	if limit != s.budget.Limit {
		s.waitersChangedLocked() // Those that are too heavy for the limit stand aside.
	}
	s.budget.Limit = limit
	s.updateClassesLocked()
	s.changedLocked()
}

// waitersChangedLocked has all pools with waiters reviewed, so it is for rare changes only.
func (s *server) waitersChangedLocked() {
	for p := range s.waiting.All {
		p.changedLocked()
	}
}

// noteDemandLocked keeps the peak for a share's manager, who only samples.
func (s *server) noteDemandLocked() {
	if s.share != nil {
		s.peakDemand = max(s.peakDemand, s.queue.Demand())
	}
}

// change takes the lock, makes a change to the server, and acts on it.
func (s *server) change(changeLocked func()) {
	s.reg.lock()
	defer s.reg.unlock()
	changeLocked()
	s.updateLimitLocked()
}

// changeServer does the same for the server that a user means by name.
func (r *Registry) changeServer(name string, changeLocked func(*server) error) error {
	var v validator
	if name = v.serverName(name); v.err != nil {
		return v.err
	}
	r.lock()
	defer r.unlock()
	s, err := r.serverMeantLocked(name)
	if err != nil {
		return err
	}
	defer s.forgetIfUnusedLocked()
	return changeLocked(s)
}
