package status

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/pconn/pconn/pool"
)

// maxNamed is how many pools a problem names.
const maxNamed = 3

// slowLease is the age, in seconds, from which a lease is not expected back in time for those who wait.
const slowLease = 1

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

var advice = map[kind]string{
	sharedClientFull: "Raise its MaxOpen (maxPoolSize in the connection string), or give the busiest database a PersistID, and so a client, of its own.",
	poolFull:         "Raise this pool's MaxOpen (pool_max_open in its connection string), or return its connections sooner. If the oldest lease only grows, set LeakAfter to log who has it.",
	serverFull:       "Cap the pool that holds the most (Registry.Cap), or raise MaxConnsPerServer (while running: SetServerLimit) if the server has room.",
	shareFull:        "Cap the pool that holds the most (Registry.Cap), or raise the fleet's MaxConns if the server has room. A share that is below a fair one grows by itself.",
	processFull:      "Cap the pool that holds the most (Registry.Cap), or raise MaxConns (while running: SetMaxConns) if the open-file limit has room.",
	refusing:         "Raise the server's own limit on connections, or lower MaxConnsPerServer in the processes that use it.",
	dialsFailing:     "Mend what the error names. Dials resume by themselves.",
	fleetUnhealthy:   "Check etcd and the network to it. The process rejoins by itself, unless it has called Leave or closed its etcd client.",
	classFull:        "If that class should get more, raise its Max or lower the others' Reserved (Registry.SetClass).",
	capFull:          "If they should get more, raise or lift the cap (Registry.Cap).",
	paused:           "Resume it once it is back (Registry.Resume).",
	slowLogins:       "Raise the budget so that more connections stay open, or MaxDialsPerServer if the server is idle.",
	slowServer:       "Look at the server's load and at the network. More connections would make it slower.",
	nested:           "Inside a transaction or on a connection, use that one and not the pool. Until that is mended, raise the limit that is full.",
	overloaded:       "Shed load, or give the work that matters a class with a higher Priority (Registry.SetClass).",
	atHeadroom:       "The last connections are for tenants that hold nothing and whose leases are short. Cap the pool that holds the most (Registry.Cap), or raise the budget if the server has room.",
	onHold:           "Call the release that Registry.Hold has returned. Until Hold returns, it waits for the leases that are out.",
	noPrimary:        "Leave exactly one host writable. Writes resume by themselves.",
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
}

func newProblem(k kind, server string, waiting int, pools []poolRow, format string, args ...any) problem {
	p := problem{k, server, waiting, fmt.Sprintf(format, args...), advice[k], first(pools, maxNamed)}
	if !p.Cappable() || len(pools) == 0 {
		return p
	}
	switch top := pools[0]; {
	case top.ServesOthers():
		p.Advice = "The largest holder is a shared client, which is named after whoever held it first. Look at its busiest database before you cap anything. " + p.Advice
	case top.SharedClient == nil && top.OldestLease >= slowLease: // A shared client gives sockets up while it is held.
		p.Advice += fmt.Sprintf(" The largest holder has had a connection out for %v. A cap takes none back, so if callers cannot wait for its work to end, cap it and then kill its leases (Registry.Kill).", duration(top.OldestLease))
	}
	return p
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
	return slices.Insert(problems, 0, r.missingPrimaries()...)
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
	full := newProblem(poolFull, p.Server, p.Waiting, []poolRow{p}, "Pool %s is full: %d of %d connections", p.Name(), p.connections(), *p.MaxOpen)
	if p.handleLimit > 0 {
		full.Advice = fmt.Sprintf("SetMaxOpenConns(%d) cannot raise MaxOpen. %s", p.handleLimit, full.Advice)
	}
	return full
}

func (r report) classProblems(s serverRow, waiting int) []problem {
	if waiting == 0 {
		return nil
	}
	var held []string
	for _, c := range r.Classes {
		if i := slices.IndexFunc(c.Servers, func(u classUse) bool { return u.Server == s.Server && u.Waiting > 0 }); i >= 0 {
			held = append(held, fmt.Sprintf("%s holds %d sockets", c.Name, c.Servers[i].Sockets))
		}
	}
	return []problem{newProblem(classFull, s.Server, waiting, holders(s.pools), "A class has all that it may have of %s: %s", s.Server, strings.Join(held, ", "))}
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
	if len(problems) > 0 && s.MoveHint != "" {
		problems[0].Advice = "Set " + s.MoveHint + ", which would save most logins. Otherwise: " + problems[0].Advice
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
		add(atHeadroom, holders(s.pools), "Tenants of %s have all of its budget but the headroom: %d sockets", s.Server, s.Sockets)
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
		return p.LastError == "" || p.Backoff == 0 && p.Waiting == 0 && p.InUse+p.InPool > 0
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
