package sched

import (
	"slices"

	"github.com/pconn/pconn/pool/internal/health"
	"github.com/pconn/pconn/pool/internal/intrusive"
)

// Server is what the pools of one server have in common.
type Server struct {
	sched   *Scheduler
	budget  Limit    // the least of its settings, and of what the server itself has accepted
	budgets []*Limit // that one, and the process's
	logins  Limit    // turns to dial
	failing Limit    // dials of keys that are slow to fail

	settings  ServerSettings
	lingering lingering
	classes   []*class
	watchers  *class
	reserved  int // the sum of the classes' reserves, as far as the budget has room for them

	pools, namedPools int
	watcherPools      []*Pool
	waiting           intrusive.List[Pool] // those that have waiters
	retiredAt         int64                // the last reset of any of its keys

	health          health.Server
	moves           [moveCosts]health.Moves
	replaced        replaced
	quickLeases     quickLeases
	peakDemand      int
	heaviest        int
	overloadedUntil Time

	alarm alarm
	link  intrusive.Link[Server]
}

// ServerSettings fold into the one number of a server's budget.
type ServerSettings struct {
	// Budget is the number that the program has set. A heavier connection is refused.
	Budget int
	// Share is this process's part of a fleet's budget, or Unlimited. InFleet tells that there is one.
	Share   int
	InFleet bool
	Paused  bool
}

// failingPart is the part of a budget that keys which are slow to fail have between them.
const failingPart = 10

// AddServer returns a server that needs a call of Set.
func (s *Scheduler) AddServer() *Server {
	server := &Server{sched: s}
	server.link.Item = server
	server.alarm.init(s, server)
	server.budget.init(s, ServerBudget, 0)
	server.budgets = []*Limit{&server.budget, &s.budget}

	server.initPart(&server.logins, Logins, func(need) int { return server.freeTurns() - server.logins.plans.Len() })
	server.initPart(&server.failing, FailingKeys, func(n need) int {
		return max(server.budget.max/failingPart/n.sockets, 1) - server.failing.held
	})
	server.logins.countsConns, server.failing.countsConns = true, true
	server.watchers = server.newClass(Class{Max: Unlimited})
	server.updateClasses()
	s.servers.PushBack(&server.link)
	return server
}

// initPart prepares a limit that has no number, but only a bound within the server's budget.
func (s *Server) initPart(l *Limit, kind Kind, bound func(need) int) {
	l.init(s.sched, kind, Unlimited)
	l.whole, l.bound = &s.budget, bound
}

// Remove takes out a server that has no pools.
func (s *Server) Remove() {
	s.sched.servers.Remove(&s.link)
	s.alarm.stop()
}

// Budget returns the server's budget as it is in force.
func (s *Server) Budget() *Limit { return &s.budget }

// Set changes the server's settings.
func (s *Server) Set(settings ServerSettings) {
	before := s.settings
	s.settings = settings
	s.followShare(before.Share)
	s.updateBudget()
	if settings.Budget != before.Budget || settings.Paused != before.Paused {
		s.reviewWaiters()
	}
}

// EndBackoff lets the server's pools dial again.
func (s *Server) EndBackoff() {
	s.health.Backoff = health.Backoff{}
	s.logins.changed()
}

// NoteReset is for a reset that may be of a key which is not in the scheduler now.
func (s *Server) NoteReset() { s.retiredAt = s.sched.nextNumber() }

func (s *Server) reconfigure() {
	s.updateClasses()
	s.updateBudget()
	s.logins.changed()
	s.reviewWaiters()
}

func (s *Server) updateBudget() {
	budget := min(s.settings.Budget, s.settings.Share+s.lingering.sockets)
	if ceiling, until := s.health.Ceiling(s.sched.now); ceiling > 0 {
		budget = min(budget, ceiling)
		s.alarm.setBy(until)
	}
	if s.settings.Paused {
		budget = 0
	}
	if budget != s.budget.max {
		for _, p := range s.watcherPools {
			p.changed()
		}
		s.failing.changed()
	}
	s.budget.setMax(budget)
	s.updateReserves()
}

// reviewWaiters looks at all pools that have waiters, so it is for rare changes only.
func (s *Server) reviewWaiters() {
	for p := range s.waiting.All {
		p.changed()
	}
	for _, p := range s.watcherPools {
		p.changed()
	}
}

// ring acts on the end of a back-off or a ceiling, and on an extra turn to dial.
func (s *Server) ring() {
	s.updateBudget()
	s.logins.changed()
}

// freeTurns returns how many more dials may begin.
func (s *Server) freeTurns() int {
	free, next := s.health.Turns(s.sched.config.MaxDials, s.sched.now)
	if free <= s.logins.plans.Len() && next > s.sched.now {
		s.alarm.setBy(next)
	}
	return free
}

func (s *Server) countPool(p *Pool, sign int) {
	s.pools += sign
	if p.config.Named {
		hadAny := s.namedPools > 0
		if s.namedPools += sign; hadAny != (s.namedPools > 0) {
			s.updateParts()
		}
	}
	if p.config.Watcher {
		s.watcherPools = slices.DeleteFunc(s.watcherPools, func(other *Pool) bool { return other == p })
		if sign > 0 {
			s.watcherPools = append(s.watcherPools, p)
		}
	}
}
