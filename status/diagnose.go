package status

import (
	"cmp"
	"fmt"
	"math"
	"slices"
)

// maxNamed is how many pools a problem names.
const maxNamed = 3

type kind string

const (
	poolFull       kind = "pool_full"
	serverFull     kind = "server_budget_full"
	shareFull      kind = "fleet_share_full"
	processFull    kind = "process_budget_full"
	stalled        kind = "dials_stalled"
	dialsFailing   kind = "dials_failing"
	fleetUnhealthy kind = "fleet_unhealthy"
)

var advice = map[kind]string{
	poolFull:       "Raise this pool's MaxOpen, or return its connections sooner. If the oldest lease only grows, set LeakAfter to log who has it.",
	serverFull:     "Lower the MaxOpen of the pool that holds the most, or raise MaxConnsPerServer (while running: SetServerLimit) if the server has room.",
	shareFull:      "Lower the MaxOpen of the pool that holds the most, or raise the fleet's MaxConns if the server has room. A share that is below a fair one grows by itself.",
	processFull:    "Lower the MaxOpen of the pool that holds the most, or raise MaxConns (while running: SetMaxConns) if the open-file limit has room.",
	stalled:        "If the server has refused connections (see the log), raise its own limit or lower MaxConnsPerServer. If not, a connection needs more sockets than are free: raise the budget.",
	dialsFailing:   "Mend what the error names. Dials resume by themselves.",
	fleetUnhealthy: "Check etcd and the network to it. The process rejoins by itself.",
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
	return problem{k, server, waiting, fmt.Sprintf(format, args...), advice[k], first(pools, maxNamed)}
}

// diagnose returns the problems, the one with the most callers waiting first.
func (r report) diagnose() []problem {
	problems := []problem{}
	waitingForProcess := 0
	for _, s := range r.Servers {
		waiting := map[kind]int{}
		shared := r.obstacle(s)
		for _, p := range s.pools {
			switch {
			case p.Waiting <= p.Dialing && p.LastError == "": // Each caller has a dial under way.
			case p.Waiting > 0 && p.connections() > p.Dialing && room(p.MaxOpen, p.connections()) <= 0:
				problems = append(problems, newProblem(poolFull, s.Server, p.Waiting, []poolRow{p},
					"Pool %s is full: %d of %d connections", p.Name(), p.connections(), *p.MaxOpen))
			case (shared == "" || shared == stalled) && (p.LastError != "" || s.LastError != ""):
				waiting[dialsFailing] += p.Waiting
			default:
				waiting[shared] += p.Waiting
			}
		}
		problems = append(problems, s.problems(waiting)...)
		waitingForProcess += waiting[processFull]
	}
	if waitingForProcess > 0 {
		problems = append(problems, newProblem(processFull, "", waitingForProcess, holders(r.Pools),
			"The budget of the process is full: %d of %d sockets", r.Process.Sockets, *r.Process.Limit))
	}
	slices.SortStableFunc(problems, func(a, b problem) int { return cmp.Compare(b.Waiting, a.Waiting) })
	return problems
}

// obstacle tells what keeps the pools of s from dialing, or "" if nothing does.
func (r report) obstacle(s serverRow) kind {
	tightest, least := serverFull, room(s.Limit, s.Sockets)
	if s.Fleet != nil && room(s.Fleet.Share, s.Sockets) < least {
		tightest, least = shareFull, room(s.Fleet.Share, s.Sockets)
	}
	if free := room(r.Process.Limit, r.Process.Sockets); free < least {
		tightest, least = processFull, free
	}
	// A pool that has no connection does not show its weight, so go by its neighbours'.
	heaviest, dialing := 1, false
	for _, p := range s.pools {
		heaviest, dialing = max(heaviest, p.weight()), dialing || p.Dialing > 0
	}
	switch {
	case least <= 0:
		return tightest
	case dialing:
		return ""
	case least < heaviest:
		return tightest
	}
	return stalled
}

// problems takes the server's callers by what they wait for.
func (s serverRow) problems(waiting map[kind]int) (problems []problem) {
	add := func(k kind, pools []poolRow, format string, args ...any) {
		problems = append(problems, newProblem(k, s.Server, waiting[k], pools, format, args...))
	}
	if waiting[serverFull] > 0 {
		add(serverFull, holders(s.pools), "The budget of %s is full: %d of %d sockets", s.Server, s.Sockets, *s.Limit)
	}
	if waiting[shareFull] > 0 {
		add(shareFull, holders(s.pools), "The fleet share of %s is full: %d of %d sockets", s.Server, s.Sockets, *s.Fleet.Share)
	}
	if waiting[stalled] > 0 {
		add(stalled, holders(s.pools), "Dials to %s have stopped at %d sockets, below the budget", s.Server, s.Sockets)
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
