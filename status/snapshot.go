package status

import (
	"slices"
	"strconv"

	"github.com/pconn/pconn/internal/fleetrule"
	"github.com/pconn/pconn/internal/inspect"
	"github.com/pconn/pconn/pool"
)

// snapshot is all that is read of a registry for one request.
type snapshot struct {
	info   pool.Info
	facts  inspect.Facts
	recent recentUse
	lent   map[inspect.PoolInClass]int // nil unless a caller waits at a class's limit
	fleet  *fleetrule.State            // nil unless the process follows a fleet's rules
}

func takeSnapshot(reg *pool.Registry, past *history) snapshot {
	var s snapshot
	// First, since it may take a while, and the figures would age meanwhile.
	if f, state := askFleet(reg); f != nil {
		s.fleet = &state
	}
	inspector := inspect.Of(reg)
	s.info, s.facts, s.recent = reg.Info(), inspector.Facts(), past.lastMinute(inspector)
	if slices.ContainsFunc(s.info.Pools, func(p pool.PoolInfo) bool { return p.Full == pool.LimitClass }) {
		s.lent = inspector.ClassSockets()
	}
	return s
}

// runOf tells one run of a process from another.
func runOf(facts inspect.Facts) string { return strconv.FormatInt(facts.Started.UnixNano(), 36) }
