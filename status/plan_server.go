package status

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/pconn/pconn/internal/fleetrule"
	"github.com/pconn/pconn/internal/inspect"
)

// These are the arguments of the actions on a server.
type (
	serverArgs struct {
		Server string `json:"server"`
		options
	}
	pauseArgs struct {
		serverArgs
		wait
	}
	serverLimitArgs struct {
		serverArgs
		newLimit
	}
)

// servers is the target of such an action. A list of hosts means several.
type servers struct {
	name string // in its canonical form
	all  []inspect.Server
}

func (s servers) some(has func(inspect.Server) bool) bool { return slices.ContainsFunc(s.all, has) }

func (s servers) rule(kind fleetrule.Kind) *fleetrule.Rule {
	return &fleetrule.Rule{Kind: kind, Match: fleetrule.Match{Server: s.name}}
}

func wasUsed(s inspect.Server) bool       { return s.WasUsed }
func hasOwnPause(s inspect.Server) bool   { return s.OwnPause }
func hasFleetPause(s inspect.Server) bool { return s.FleetPause }
func hasOwnLimit(s inspect.Server) bool   { return s.OwnLimit != 0 }
func hasFleetLimit(s inspect.Server) bool { return s.FleetLimit != 0 }

// aimAtServer notes how many pools a server has, and whether its name may be mistyped.
func (p *plan) aimAtServer(name string) (s servers, err error) {
	if s.name, s.all, err = p.inspector.ServersMeant(name); err != nil {
		return s, err
	}
	p.pools = new(int)
	for _, server := range s.all {
		*p.pools += server.Pools
	}
	if !s.some(wasUsed) {
		p.unmatched = fmt.Sprintf("No pool of this process uses the server %s.", quote(s.name)) + p.listServers()
	} else if strings.Contains(s.name, ",") {
		p.warnOfUnusedHosts(s)
	}
	return s, nil
}

// warnOfUnusedHosts points out a mistyped host in a list whose other hosts are right.
func (p *plan) warnOfUnusedHosts(s servers) {
	isOneServer := s.some(func(server inspect.Server) bool { return server.WasUsed && strings.Contains(server.Name, ",") })
	if isOneServer {
		return
	}
	for host := range strings.SplitSeq(s.name, ",") {
		if _, meant, err := p.inspector.ServersMeant(host); err == nil && !slices.ContainsFunc(meant, wasUsed) {
			p.unmatched = fmt.Sprintf("No pool of this process uses the host %s.", quote(host)) + p.listServers()
		}
	}
}

func (p *plan) listServers() string {
	var names []string
	for name, s := range p.inspector.Facts().Servers {
		if s.WasUsed {
			names = append(names, name)
		}
	}
	if len(names) == 0 {
		return ""
	}
	slices.Sort(names)
	return " The servers in use are " + someOf(names) + "."
}

func planPause(p *plan, a pauseArgs) (err error) {
	if p.wait, err = a.duration(); err != nil {
		return err
	}
	s, err := p.aimAtServer(a.Server)
	if err != nil {
		return err
	}
	if p.Fleet { // The wait also covers the write to etcd, which needs some time.
		p.wait = max(p.wait, fleetPatience)
	}
	p.verb, p.object = verb{"Pause", "Paused"}, quote(s.name)
	if p.DryRun {
		p.remark("All of its callers wait until you press Resume.")
	}
	p.onSuccess = "Its last socket is closed."
	if p.fleet != nil && !p.Fleet {
		p.onSuccess = "Its last socket in this process is closed, but the fleet's other processes may still use it."
		p.hasCaveat = true
	}
	p.lasts, p.rule = true, s.rule(fleetrule.Pause)
	p.apply = func(ctx context.Context) error {
		err := p.reg.Pause(ctx, s.name)
		if errors.Is(err, context.DeadlineExceeded) {
			return reworded{p.describeLatePause(s), err}
		}
		return err
	}
	return nil
}

func (p *plan) describeLatePause(s servers) string {
	_, now, _ := p.inspector.ServersMeant(s.name) // Pause has just accepted the name.
	open := 0
	for _, server := range now {
		open += server.Sockets
	}
	return fmt.Sprintf("%s is paused, but after %v it still has %s open. Do not restart it yet. Wait until its row shows 0 sockets, or Kill its leases, or Resume it",
		quote(s.name), duration(p.wait.Seconds()), count(open, "socket"))
}

func planResume(p *plan, a serverArgs) error {
	s, err := p.aimAtServer(a.Server)
	if err != nil {
		return err
	}
	p.verb, p.object = verb{"Resume", "Resumed"}, "the paused server "+quote(s.name)
	p.lifts, p.rule = true, s.rule(fleetrule.Pause)
	exists, existsElsewhere := s.some(hasOwnPause), s.some(hasFleetPause)
	if p.Fleet {
		exists, existsElsewhere = p.aimAtFleetRule(s), exists
	}
	p.before, p.unmatched = fmt.Sprint(exists), ""
	if !exists {
		p.nothingToLift("pause of " + quote(s.name))
	}
	if existsElsewhere {
		p.warn("%s pause of it still holds.", p.otherOwner())
	}
	p.apply = func(context.Context) error { return p.reg.Resume(s.name) }
	return nil
}

// aimAtFleetRule tells whether the fleet has the plan's rule. The rule may spell the server
// otherwise, as without its port, and is then lifted under that spelling.
func (p *plan) aimAtFleetRule(s servers) bool {
	if p.fleetHas(*p.rule) {
		return true
	}
	for _, rule := range p.fleetState.Rules {
		if rule.Kind != p.rule.Kind {
			continue
		}
		_, meant, _ := p.inspector.ServersMeant(rule.Match.Server) // After an error it means none.
		hasSameName := func(a, b inspect.Server) bool { return a.Name == b.Name }
		if len(meant) > 0 && slices.EqualFunc(meant, s.all, hasSameName) {
			p.rule.Match = rule.Match
			return true
		}
	}
	return false
}

func planServerLimit(p *plan, a serverLimitArgs) error {
	limit, err := a.value()
	if err != nil {
		return err
	}
	s, err := p.aimAtServer(a.Server)
	if err != nil {
		return err
	}
	p.rule = s.rule(fleetrule.ServerLimit)
	p.rule.Sockets = limit
	p.before = p.presentBudget(s)
	p.verb, p.object = toChange, fmt.Sprintf("the budget of %s from %s to %s", quote(s.name), p.before, limitInWords(limit))
	p.lasts = true
	differs := func(server inspect.Server) bool { return server.OwnLimit != limit }
	switch {
	case p.Fleet && limit == 0:
		p.object = fmt.Sprintf("the budget of %s from %s to what each process has set", quote(s.name), p.before)
		p.lasts, p.lifts, p.unmatched = false, true, ""
		p.Expires = nil // The page's form has one, whatever is typed as the budget.
		if !p.aimAtFleetRule(s) {
			p.nothingToLift("budget for " + quote(s.name))
		}
	case p.Fleet:
		p.aimAtFleetRule(s)
		p.remark("Each process gets the whole number.")
	case limit == 0 && s.some(hasOwnLimit): // This is how a mistyped server is removed.
		p.unmatched = ""
	case limit == 0, p.unmatched == "" && !s.some(differs):
		p.pointless = fmt.Sprintf("The budget of %s is %s already.", quote(s.name), p.before)
	}
	if limit > 0 {
		p.warnOfUselessBudget(s, limit)
	}
	if !p.Fleet && s.some(hasFleetLimit) {
		p.warn("It has no effect yet: the fleet's budget for this server holds until that is lifted.")
	}
	p.apply = func(context.Context) error { return p.reg.SetServerLimit(s.name, limit) }
	return nil
}

// warnOfUselessBudget points out a budget that would shut callers out for good.
func (p *plan) warnOfUselessBudget(s servers, limit int) {
	reach, _ := p.inspector.Reach(fleetrule.Match{Server: s.name}) // The registry has just accepted the name.
	p.warnIfTooSmall(limit, reach)
	reserved := 0
	for _, c := range p.reg.Info().Classes {
		reserved += c.Reserved
	}
	if reserved > 0 && limit-reserved < max(reach.Heaviest, 1) {
		p.warn("The classes reserve %s of it, so callers without a reserve get no connection.", count(reserved, "socket"))
	}
}

// presentBudget words the value that an action would replace.
func (p *plan) presentBudget(s servers) string {
	var values []string
	for _, server := range s.all {
		value := "default"
		switch {
		case p.Fleet:
			value = limitInWords(server.Limit)
		case hasOwnLimit(server):
			value = limitInWords(server.OwnLimit)
		case !hasFleetLimit(server):
			value = fmt.Sprintf("default (%s)", limitInWords(server.Limit))
		}
		if !slices.Contains(values, value) {
			values = append(values, value)
		}
	}
	if len(values) == 0 {
		return "default"
	}
	return strings.Join(values, " or ")
}
