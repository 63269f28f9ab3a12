package status

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/pconn/pconn/internal/inspect"
	"github.com/pconn/pconn/pool"
)

// maxNamed is how many pools a problem names.
const maxNamed = 3

type kind string

const (
	poolFull         kind = "pool_full"
	sharedClientFull kind = "shared_client_full"
	serverFull       kind = "server_budget_full"
	shareFull        kind = "fleet_share_full"
	processFull      kind = "process_budget_full"
	refusing         kind = "server_full"
	dialsFailing     kind = "dials_failing"
	fleetUnhealthy   kind = "fleet_unhealthy"
	classFull        kind = "class_full"
	capFull          kind = "cap_full"
	paused           kind = "paused"
	slowLogins       kind = "logins"
	slowServer       kind = "server_slow"
	nested           kind = "nested_checkouts"
	overloaded       kind = "overloaded"
	noPrimary        kind = "no_primary"
	atHeadroom       kind = "headroom"
	onHold           kind = "on_hold"
)

var kindOf = map[pool.Limit]kind{
	pool.LimitMaxOpen:       poolFull,
	pool.LimitServerBudget:  serverFull,
	pool.LimitServer:        refusing,
	pool.LimitShare:         shareFull,
	pool.LimitProcessBudget: processFull,
	pool.LimitLogins:        slowLogins,
	pool.LimitClass:         classFull,
	pool.LimitCap:           capFull,
	pool.LimitPause:         paused,
	pool.LimitHeadroom:      atHeadroom,
	pool.LimitHold:          onHold,
}

// problem is something that keeps callers from their connections. A full limit at
// which nobody waits is none: idle connections fill it, and make way when needed.
type problem struct {
	Kind    kind      `json:"kind"`
	Server  string    `json:"server"`
	Waiting int       `json:"waiting"`
	Summary string    `json:"summary"`
	Advice  string    `json:"advice"`
	Pools   []poolRow `json:"pools"` // those that hold the limit, or that fail

	fullClasses []string
	// reservers is set if the full classes have no Max, and lack only what these classes reserve.
	reservers []string
	remedy    advice
}

// newProblem leaves the advice out, since that depends on the other problems.
func newProblem(k kind, server string, waiting int, pools []poolRow, format string, args ...any) problem {
	return problem{Kind: k, Server: server, Waiting: waiting, Summary: fmt.Sprintf(format, args...), Pools: first(pools, maxNamed)}
}

// diagnose returns the problems, the one with the most callers waiting first.
func (r report) diagnose() []problem {
	problems := []problem{}
	waitingForProcess := 0
	for _, s := range r.Servers {
		var found []problem
		waiting := map[kind]int{}
		for _, p := range s.pools {
			switch {
			case p.full == poolFull && p.SharedClient != nil:
				found = append(found, p.sharedClientProblem())
			case p.full == poolFull:
				found = append(found, p.fullProblem())
			case p.full != "":
				waiting[p.full] += p.Waiting
			case p.LastError != "" || s.LastError != "":
				waiting[dialsFailing] += p.Waiting
			}
		}
		found = slices.Concat(found, s.problems(waiting), r.classProblems(s, waiting[classFull]), s.causes(waiting))
		if s.Overloaded && len(found) == 0 && waiting[processFull] == 0 { // The queue comes and goes.
			found = append(found, newProblem(overloaded, s.Server, s.Waiting, holders(s.pools), "Callers of %s have lately given up in numbers", s.Server))
		}
		problems = append(problems, found...)
		waitingForProcess += waiting[processFull]
	}
	// Info reads a pool and its budget at different moments, between which a limit can be lifted.
	if waitingForProcess > 0 && r.Process.Limit != nil {
		problems = append(problems, newProblem(processFull, "", waitingForProcess, holders(r.Pools),
			"The budget of the process is full: %d of %d sockets", r.Process.Sockets, *r.Process.Limit))
	}
	slices.SortStableFunc(problems, func(a, b problem) int { return cmp.Compare(b.Waiting, a.Waiting) })
	// Callers who wait for a primary are in no pool's queue yet, and nothing matters more.
	problems = slices.Insert(problems, 0, r.missingPrimaries()...)
	r.advise(problems)
	return problems
}

func (r report) missingPrimaries() (problems []problem) {
	for _, list := range r.HostLists {
		hasPrimary := slices.ContainsFunc(list.Hosts, func(h hostRow) bool { return h.Role == "primary" })
		isKnown := slices.ContainsFunc(list.Hosts, func(h hostRow) bool { return h.Role != "unknown" })
		if hasPrimary || !isKnown {
			continue
		}
		var states []string
		for _, h := range list.Hosts {
			states = append(states, h.Server+" is "+h.Role)
		}
		problems = append(problems, newProblem(noPrimary, list.Name, 0, nil, "There is no primary: %s", strings.Join(states, ", ")))
	}
	return problems
}

func (p poolRow) fullProblem() problem {
	return newProblem(poolFull, p.Server, p.Waiting, []poolRow{p}, "Pool %s is full: %d of %d connections", p.Name(), p.connections(), *p.MaxOpen)
}

func (r report) classProblems(s serverRow, waiting int) []problem {
	if waiting == 0 {
		return nil
	}
	var names, held, reservers []string
	hasMax := false
	for _, c := range r.Classes {
		if i := slices.IndexFunc(c.Servers, func(u classUse) bool { return u.Server == s.Server && u.Waiting > 0 }); i >= 0 {
			names = append(names, c.Name)
			held = append(held, fmt.Sprintf("%s holds %s", c.Name, count(c.Servers[i].Sockets, "socket")))
			hasMax = hasMax || c.Max != nil
		} else if c.Reserved > 0 {
			reservers = append(reservers, c.Name)
		}
	}
	full := newProblem(classFull, s.Server, waiting, r.holdersIn(names, s), "A class has all that it may have of %s: %s", s.Server, strings.Join(held, ", "))
	full.fullClasses = names
	if !hasMax && len(reservers) > 0 {
		full.reservers = reservers
		full.Summary = fmt.Sprintf("The budget of %s is full, but for the reserve of %s: %s", s.Server, strings.Join(reservers, " and "), strings.Join(held, ", "))
	}
	return []problem{full}
}

// holdersIn returns the server's pools that have lent sockets to those classes, the largest lender first.
func (r report) holdersIn(classes []string, s serverRow) (pools []poolRow) {
	for _, p := range s.pools {
		for _, class := range classes {
			p.inClass += r.lent[inspect.PoolInClass{
				Class: class, Driver: p.Driver, Server: p.Server, User: p.User, Database: p.Database, PersistID: p.PersistID, Tenant: p.Tenant,
			}]
		}
		if p.inClass > 0 {
			pools = append(pools, p)
		}
	}
	slices.SortStableFunc(pools, func(a, b poolRow) int { return cmp.Compare(b.inClass, a.inClass) })
	return pools
}

// causes returns what fills the server's limits, where that is more than plain demand.
func (s serverRow) causes(waiting map[kind]int) (problems []problem) {
	if s.Waiting == 0 && !s.Overloaded {
		return nil
	}
	add := func(k kind, pools []poolRow, format string, args ...any) {
		problems = append(problems, newProblem(k, s.Server, s.Waiting, pools, format, args...))
	}
	switch {
	case s.LoginTime > 0:
		add(slowLogins, nil, "Callers of %s wait for logins, which take about %v each", s.Server, duration(s.LoginTime))
	case waiting[slowLogins] > 0:
		add(slowLogins, nil, "Callers of %s wait for a turn to log in", s.Server)
	}
	if s.Slow > 0 {
		add(slowServer, nil, "Server %s is slow, and took %v to answer a ping", s.Server, duration(s.Slow))
	}
	if pools := s.poolsWith(func(p poolRow) bool { return p.nested }); len(pools) > 0 {
		add(nested, holders(pools), "Callers who hold a connection to %s wait for a second one", s.Server)
	}
	return problems
}

func (s serverRow) poolsWith(has func(poolRow) bool) []poolRow {
	return slices.DeleteFunc(slices.Clone(s.pools), func(p poolRow) bool { return !has(p) })
}

// problems takes the server's callers by what they wait for.
func (s serverRow) problems(waiting map[kind]int) (problems []problem) {
	add := func(k kind, pools []poolRow, format string, args ...any) {
		problems = append(problems, newProblem(k, s.Server, waiting[k], pools, format, args...))
	}
	if waiting[serverFull] > 0 && s.Limit != nil {
		add(serverFull, holders(s.pools), "The budget of %s is full: %d of %d sockets", s.Server, s.Sockets, *s.Limit)
	}
	if waiting[shareFull] > 0 && s.Fleet != nil && s.Fleet.Share != nil {
		add(shareFull, holders(s.pools), "The fleet share of %s is full: %d of %d sockets", s.Server, s.Sockets, *s.Fleet.Share)
	}
	if waiting[refusing] > 0 {
		add(refusing, holders(s.pools), "Server %s is full, with %d sockets of this process", s.Server, s.Sockets)
	}
	if waiting[capFull] > 0 {
		add(capFull, holders(s.poolsWith(func(p poolRow) bool { return p.full == capFull })), "Callers of %s wait at a cap", s.Server)
	}
	if waiting[atHeadroom] > 0 {
		add(atHeadroom, holders(s.pools), "Tenants of %s have all of its budget but the headroom", s.Server)
	}
	if waiting[onHold] > 0 {
		held := s.poolsWith(func(p poolRow) bool { return p.full == onHold })
		add(onHold, held, "Callers of %s wait for a hold to be released", s.Server)
	}
	if s.Paused {
		add(paused, holders(s.pools), "Server %s is paused, with %d sockets still open", s.Server, s.Sockets)
	}
	// An error stays until the next dial, which a pool that gets by may not need for long.
	failing := slices.DeleteFunc(slices.Clone(s.pools), func(p poolRow) bool {
		getsBy := p.Backoff == 0 && p.Waiting == 0 && p.InUse+p.InPool > 0
		return p.LastError == "" || getsBy
	})
	if len(failing) > 0 || waiting[dialsFailing] > 0 || s.Backoff > 0 {
		if s.LastError != "" {
			add(dialsFailing, failing, "Dials to %s fail", s.Server)
		} else {
			add(dialsFailing, failing, "Dials to %s fail for %d of its %d pools", s.Server, len(failing), len(s.pools))
		}
	}
	if s.Fleet != nil && !s.Fleet.Healthy {
		add(fleetUnhealthy, nil, "This process is out of touch with the fleet of %s", s.Server)
	}
	return problems
}

func room(limit *int, used int) int {
	if limit == nil {
		return math.MaxInt
	}
	return *limit - used
}
