package status

import (
	"cmp"
	"fmt"
	"math"
	"slices"

	"github.com/pconn/pconn/pool"
)

// maxNamed is how many pools a problem names.
const maxNamed = 3

type kind string

const (
	poolFull       kind = "pool_full"
	serverFull     kind = "server_budget_full"
	shareFull      kind = "fleet_share_full"
	processFull    kind = "process_budget_full"
	refusing       kind = "server_full"
	dialsFailing   kind = "dials_failing"
	fleetUnhealthy kind = "fleet_unhealthy"
)

var kindOf = map[pool.Limit]kind{
	pool.LimitMaxOpen:       poolFull,
	pool.LimitServerBudget:  serverFull,
	pool.LimitServer:        refusing,
	pool.LimitShare:         shareFull,
	pool.LimitProcessBudget: processFull,
}

var advice = map[kind]string{
	poolFull:       "Raise this pool's MaxOpen, or return its connections sooner. If the oldest lease only grows, set LeakAfter to log who has it.",
	serverFull:     "Lower the MaxOpen of the pool that holds the most, or raise MaxConnsPerServer (while running: SetServerLimit) if the server has room.",
	shareFull:      "Lower the MaxOpen of the pool that holds the most, or raise the fleet's MaxConns if the server has room. A share that is below a fair one grows by itself.",
	processFull:    "Lower the MaxOpen of the pool that holds the most, or raise MaxConns (while running: SetMaxConns) if the open-file limit has room.",
	refusing:       "Raise the server's own limit on connections, or lower MaxConnsPerServer in the processes that use it.",
	dialsFailing:   "Mend what the error names. Dials resume by themselves.",
	fleetUnhealthy: "Check etcd and the network to it. The process rejoins by itself, unless it has called Leave or closed its etcd client.",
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
		for _, p := range s.pools {
			switch {
			case p.full == poolFull:
				problems = append(problems, newProblem(poolFull, s.Server, p.Waiting, []poolRow{p},
					"Pool %s is full: %d of %d connections", p.Name(), p.connections(), *p.MaxOpen))
			case p.full != "":
				waiting[p.full] += p.Waiting
			case p.LastError != "" || s.LastError != "":
				waiting[dialsFailing] += p.Waiting
			}
		}
		problems = append(problems, s.problems(waiting)...)
		waitingForProcess += waiting[processFull]
	}
	// Info reads a pool and its budget at different moments, between which a limit can be lifted.
	if waitingForProcess > 0 && r.Process.Limit != nil {
		problems = append(problems, newProblem(processFull, "", waitingForProcess, holders(r.Pools),
			"The budget of the process is full: %d of %d sockets", r.Process.Sockets, *r.Process.Limit))
	}
	slices.SortStableFunc(problems, func(a, b problem) int { return cmp.Compare(b.Waiting, a.Waiting) })
	return problems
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
