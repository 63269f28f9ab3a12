package status

import (
	"errors"
	"fmt"
	"slices"

	"github.com/pconn/pconn/internal/fleetrule"
)

type liftArgs struct {
	ID string `json:"id"`
	options
}

// planLift lifts any of the fleet's rules by its ID, which is the only way for a hold, and for a
// rule that this process cannot read.
func planLift(p *plan, a liftArgs) error {
	if !p.Fleet || a.ID == "" {
		return errors.New("lift takes the id of one of the fleet's rules, and “fleet”: true")
	}
	p.verb, p.object = toLift, "the rule "+quote(a.ID)
	p.lifts, p.rule = true, &fleetrule.Rule{ID: a.ID}
	i := slices.IndexFunc(p.fleetState.Rules, func(r fleetrule.Rule) bool { return r.ID == a.ID })
	if i < 0 {
		p.nothingToLift("such rule. It may have expired, or been lifted")
		return nil
	}
	rule := p.fleetState.Rules[i]
	row := newFleetRule(rule)
	p.rule, p.object = &rule, fmt.Sprintf("the fleet's rule on %s (%s)", row.Target(), row.Effect())
	p.before = fmt.Sprint(p.object, rule.At.UnixNano())
	if reach, err := p.inspector.Reach(rule.Match); err == nil { // A class has no match.
		p.pools = &reach.Pools
	}
	if rule.Kind == fleetrule.Hold {
		p.warn("A hold means that %s may be moving this data. If that move is still under way, writes can go to the old place and be lost.", quote(rule.By))
	}
	p.review = func() { p.warnOfOwnRule(rule) }
	return nil
}

// warnOfOwnRule points out a rule of this process that has the effect of the one that was lifted.
func (p *plan) warnOfOwnRule(lifted fleetrule.Rule) {
	switch lifted.Kind {
	case fleetrule.Block:
		p.warnOfOtherBlocks(lifted.Match)
	case fleetrule.Pause:
		if _, meant, err := p.inspector.ServersMeant(lifted.Match.Server); err == nil && slices.ContainsFunc(meant, hasOwnPause) {
			p.warn("This process's own pause of it still holds.")
		}
	}
}
