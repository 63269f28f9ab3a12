package status

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/pconn/pconn/internal/fleetrule"
	"github.com/pconn/pconn/pool"
)

// fleetPatience is how long the page waits for etcd to list the processes.
const fleetPatience = time.Second

// askFleet returns the fleet whose rules a registry follows, or nil.
func askFleet(reg *pool.Registry) (fleetrule.Fleet, fleetrule.State) {
	f := fleetrule.EnforcerOf(reg).Fleet()
	if f == nil {
		return nil, fleetrule.State{}
	}
	ctx, cancel := context.WithTimeout(context.Background(), fleetPatience)
	defer cancel()
	return f, f.State(ctx)
}

// hasRule tells whether one of the rules has that kind and target.
func hasRule(rules []fleetrule.Rule, like fleetrule.Rule) bool {
	return slices.ContainsFunc(rules, func(r fleetrule.Rule) bool {
		return r.Kind == like.Kind && r.Match == like.Match && r.Class == like.Class
	})
}

// fleetReport is the JSON of a fleet's rules, and of the processes that follow them.
type fleetReport struct {
	Rules     []fleetRule    `json:"rules"`
	Processes []fleetProcess `json:"processes"`
	Error     string         `json:"error,omitempty"`
}

type fleetRule struct {
	ID   string         `json:"id"`
	Kind fleetrule.Kind `json:"kind"`
	match
	Limit   int            `json:"limit,omitempty"`
	Class   *classSettings `json:"class,omitempty"`
	By      string         `json:"by"`
	At      time.Time      `json:"at,omitzero"`
	Expires time.Time      `json:"expires,omitzero"`
	Problem string         `json:"problem,omitempty"`

	class pool.Class
}

type fleetProcess struct {
	Name string `json:"name"`
	Lag  string `json:"lag"`
}

func newFleetReport(state *fleetrule.State) *fleetReport {
	if state == nil {
		return nil
	}
	r := &fleetReport{Rules: []fleetRule{}, Processes: []fleetProcess{}}
	for _, rule := range state.Rules {
		r.Rules = append(r.Rules, newFleetRule(rule))
	}
	for _, p := range state.Processes {
		r.Processes = append(r.Processes, fleetProcess{p.Name, requote(p.Lag)})
	}
	if state.Err != nil {
		r.Error = inPlainWords(state.Err)
	}
	return r
}

func newFleetRule(r fleetrule.Rule) fleetRule {
	row := fleetRule{ID: r.ID, Kind: r.Kind, match: match(r.Match), Limit: r.Sockets, By: r.By, At: r.At, Expires: r.Expires, Problem: requote(r.Problem)}
	if r.Kind == fleetrule.Class {
		row.class = pool.Class{Max: r.Max, Reserved: r.Reserved, Priority: r.Priority}
		row.Class = new(newClassSettings(r.Class, row.class))
	}
	return row
}

// Target words what the rule is for.
func (r fleetRule) Target() string {
	switch {
	case r.Class != nil:
		return "class " + quote(r.Class.Name)
	case r.match == match{}:
		return "rule " + quote(r.ID)
	}
	return r.String()
}

// Effect words what the rule does.
func (r fleetRule) Effect() string {
	switch r.Kind {
	case fleetrule.Cap:
		return "capped at " + count(r.Limit, "socket")
	case fleetrule.Block:
		return "blocked"
	case fleetrule.Pause:
		return "paused"
	case fleetrule.Hold:
		return "on hold"
	case fleetrule.ServerLimit:
		return "budget " + limitInWords(r.Limit)
	case fleetrule.Class:
		return describeClass(r.class, r.class)
	}
	return "unknown to this process"
}

// Age words how long ago the rule was set.
func (r fleetRule) Age() string {
	if r.At.IsZero() {
		return ""
	}
	return wholeSeconds(time.Since(r.At)) + " ago"
}

// Remaining words how long the rule lasts.
func (r fleetRule) Remaining() string {
	if r.Expires.IsZero() {
		return "when lifted"
	}
	return "in " + wholeSeconds(time.Until(r.Expires))
}

func wholeSeconds(d time.Duration) string { return duration(max(0, d).Round(time.Second).Seconds()) }

// Lagging returns the first few processes that have not applied everything.
func (f *fleetReport) Lagging() list[fleetProcess] {
	lagging := slices.DeleteFunc(slices.Clone(f.Processes), func(p fleetProcess) bool { return p.Lag == "" })
	return list[fleetProcess]{Items: first(lagging, maxRules), Total: len(lagging)}
}

// Summary words how many processes follow the rules.
func (f *fleetReport) Summary() string {
	if f.Error != "" {
		return "as this process last knew them"
	}
	return fmt.Sprintf("followed by %s, with %d lagging", count(len(f.Processes), "process"), f.Lagging().Total)
}
