package status

import (
	"fmt"
	"slices"

	"github.com/pconn/pconn/internal/fleetrule"
)

// ruleRow is a rule that is in force, as the page lists it.
type ruleRow struct {
	Key, Target, Effect string
	Buttons             []button
}

// ownRules returns what holds in this process alone: holds, pauses, caps, blocks and budgets.
// Caps and blocks come the newest first.
func (r report) ownRules() (rules []ruleRow) {
	add := func(kind string, m match, effect string, buttons ...button) {
		for i, b := range buttons {
			buttons[i] = b.of(kind + " on " + m.String())
		}
		rules = append(rules, ruleRow{keyOf(kind, m.identity()), m.String(), effect, buttons})
	}
	own := func(m match) target { return target{match: m, Fleet: new(false)} }
	// A fleet's rules stay in force after the process has stopped following them.
	fleetIsListed := r.Fleet != nil

	for _, h := range r.Holds {
		switch {
		case h.Fleet && fleetIsListed:
		case h.Drained:
			add("hold", h.match, "on hold, until its program releases it")
		default:
			add("hold", h.match, "on hold, and waiting for its leases to end")
		}
	}
	for _, s := range r.Servers {
		if s.facts.OwnPause {
			add("pause", match{Server: s.Server}, "paused", resumeButton("Resume", s.Server, false))
		}
	}
	for _, c := range slices.Backward(r.Caps) {
		effect := fmt.Sprintf("capped: %d of %d sockets", c.Sockets, c.Limit)
		if !c.Fleet {
			add("cap", c.match, effect, changeCapButton("Change", c.match, false), asks("Lift", "uncap", own(c.match)))
		} else if !fleetIsListed {
			add("fleet's cap", c.match, effect+", by a fleet that this process no longer follows")
		}
	}
	for _, m := range slices.Backward(r.Blocks) {
		add("block", m, "blocked", asks("Unblock", "unblock", own(m)))
	}
	for _, s := range r.Servers {
		if hasOwnLimit(s.facts) {
			m := match{Server: s.Server}
			toDefault := own(m)
			toDefault.Limit = limitInWords(0)
			add("budget", m, "budget "+limitInWords(s.facts.OwnLimit), opens("Change", "server-limit", own(m)), asks("Lift", "server-limit", toDefault))
		}
	}
	return rules
}

// Buttons are those of the rule's row.
func (r fleetRule) Buttons() (buttons []button) {
	t := target{match: r.match, Fleet: new(true)}
	if r.Class != nil {
		t.Name = r.Class.Name
	}
	name := fmt.Sprintf("the fleet's %s on %s", r.Kind, r.Target())
	if slices.Contains([]fleetrule.Kind{fleetrule.Cap, fleetrule.ServerLimit, fleetrule.Class}, r.Kind) {
		buttons = append(buttons, opens("Change", string(r.Kind), t).of(name)) // These kinds are named as their actions are.
	}
	return append(buttons, asks("Lift", "lift", target{ID: r.ID, Fleet: new(true)}).of(name))
}
