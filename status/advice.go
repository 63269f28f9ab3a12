package status

import (
	"fmt"
	"slices"
	"strings"
)

// slowLease is the age, in seconds, from which a lease is not expected back in time for those who wait.
const slowLease = 1

// advice says what to do about a problem. The buttons come with the sentences that name them.
type advice struct {
	forOperator []string // sentences that name the buttons
	forReader   []string // the same sentences, which name the registry's methods instead
	buttons     []button
}

func (a *advice) say(sentence string) {
	a.forOperator, a.forReader = append(a.forOperator, sentence), append(a.forReader, sentence)
}

// offer adds a sentence whose %s stands for a button, or for the method that the button calls.
func (a *advice) offer(sentence, method string, buttons ...button) {
	var labels []string
	for _, b := range buttons {
		labels = append(labels, quote(b.Label))
	}
	a.forOperator = append(a.forOperator, fmt.Sprintf(sentence, strings.Join(labels, " or ")))
	a.forReader = append(a.forReader, fmt.Sprintf(sentence, method))
	a.buttons = append(a.buttons, buttons...)
}

// plainAdvice is for the problems that no button mends.
var plainAdvice = map[kind]string{
	dialsFailing:   "Mend what the error names. Dials resume by themselves.",
	fleetUnhealthy: "Check etcd and the network to it. The process rejoins by itself, unless it has called Leave or closed its etcd client.",
	slowServer:     "Look at the server's load and at the network. More connections would make it slower.",
	nested:         "Inside a transaction or on a connection, use that one and not the pool.",
	onHold:         "Wait for the program that has called Hold to release it. Until Hold returns, it waits for the leases that are out.",
	noPrimary:      "Leave exactly one host writable. Writes resume by themselves.",
}

// isCrowding tells whether callers lack room that all keys share, so that a cap on one would help the others.
func (p problem) isCrowding() bool {
	return len(p.reservers) > 0 || slices.Contains([]kind{serverFull, shareFull, processFull, refusing, overloaded, atHeadroom}, p.Kind)
}

// adviser sees all problems at once, so that the advice on one does not undo that on another.
type adviser struct {
	report
	servers map[string]serverRow
	crowded map[string]bool // by server, with "" for the process
}

func (r report) advise(problems []problem) {
	v := adviser{r, map[string]serverRow{}, map[string]bool{}}
	for _, s := range r.Servers {
		v.servers[s.Server] = s
	}
	for _, p := range problems {
		v.crowded[p.Server] = v.crowded[p.Server] || p.isCrowding()
	}
	for i, p := range problems {
		problems[i].remedy = v.adviceOn(p)
		problems[i].Advice = strings.Join(problems[i].remedy.forReader, " ")
	}
}

func (v adviser) adviceOn(p problem) (a advice) {
	s := v.servers[p.Server]
	switch {
	case p.isCrowding():
		v.adviseOnHolder(&a, p)
		v.adviseOnRoom(&a, p)
	case p.isOwnLimit():
		v.adviseOnOwnLimit(&a, p)
	case p.Kind == slowLogins:
		adviseOnLogins(&a, s)
	case p.Kind == paused:
		v.adviseOnPause(&a, s)
	default:
		a.say(plainAdvice[p.Kind])
	}
	return a
}

// isOwnLimit tells whether the limit is that of some keys or some callers, and not of all.
func (p problem) isOwnLimit() bool {
	return slices.Contains([]kind{poolFull, sharedClientFull, capFull, classFull}, p.Kind)
}

func (v adviser) adviseOnHolder(a *advice, p problem) {
	if len(p.Pools) == 0 {
		return
	}
	top, rivals := p.Pools[0], v.servers[p.Server].pools
	if p.Kind == processFull {
		rivals = v.Pools
	}
	if top.ServesOthers() {
		a.say("The largest holder is a shared client, which is named after whoever held it first. Look at its busiest database before you cap anything.")
		return
	}
	if !top.standsOutAmong(rivals) {
		a.say("No pool holds much more than its share, so a cap would not help.")
		return
	}

	if top.cannotBeToldFrom(rivals) {
		a.say("No match selects the largest holder alone, so a cap would limit its user's other pools too. Give it a tenant or a PersistID.")
		return
	}

	sockets := top.suggestedCap()
	present, isCapped := v.lowestCapOn(top)
	capHasYetToAct := isCapped && present.Limit < top.Sockets
	if capHasYetToAct {
		a.say(fmt.Sprintf("The largest holder is capped at %d already, and its connections close as their leases end.", present.Limit))
	} else {
		a.offer("Limit the largest holder with %s.", "Registry.Cap", capButton(top, sockets))
	}
	if top.SharedClient == nil && top.OldestLease >= slowLease { // A shared client gives sockets up while it is held.
		a.offer("A cap takes no connection back, so if callers cannot wait for its slow work to end, follow the cap with %s.", "Registry.Kill", killButton(top))
	}
}

func (v adviser) adviseOnRoom(a *advice, p problem) {
	switch {
	case p.Kind == overloaded:
		a.offer("Shed load, or give the work that matters a higher Priority with %s.", "Registry.SetClass", opens("Set a class", "class", target{}))
	case p.Kind == refusing:
		a.offer("Raise the server's own limit on connections, or lower the budgets of its clients with %s.", "Registry.SetServerLimit", budgetButton(p.Server))
	case p.Kind == processFull:
		a.offer("If the open-file limit has room, you can raise MaxConns with %s.", "Registry.SetMaxConns", opens("Change MaxConns", "max-conns", target{}))
	case v.servers[p.Server].Slow > 0:
		a.say("Leave the budget as it is while the server is slow.")
	case p.Kind == shareFull:
		a.say("If the server has room, you can raise the fleet's MaxConns. A share that is below a fair one grows by itself.")
	default:
		a.offer("If the server has room, you can raise MaxConnsPerServer for it with %s.", "Registry.SetServerLimit", budgetButton(p.Server))
	}
	if len(p.reservers) > 0 {
		a.offer("If other classes reserve more than they need, lower their Reserved with %s.", "Registry.SetClass", classButtons(p.reservers)...)
	}
	if p.Kind == atHeadroom {
		a.say("The last connections are for tenants that hold nothing and whose leases are short.")
	}
}

func (v adviser) adviseOnOwnLimit(a *advice, p problem) {
	switch {
	case v.crowded[p.Server] || v.crowded[""]:
		a.say("Leave this limit as it is for now. A budget that these callers share with others is full too, and they would take more of it.")
	case v.servers[p.Server].Slow > 0:
		a.say("Leave this limit as it is while the server is slow.")
	case p.Kind == sharedClientFull:
		a.say("Raise its MaxOpen (maxPoolSize in the connection string), or give the busiest database a PersistID, and so a client, of its own.")
	case p.Kind == poolFull:
		if limit := p.Pools[0].handleLimit; limit > 0 {
			a.say(fmt.Sprintf("SetMaxOpenConns(%d) cannot raise MaxOpen.", limit))
		}
		a.say("Raise this pool's MaxOpen (pool_max_open in its connection string), or return its connections sooner. If the oldest lease only grows, set LeakAfter to log who has it.")
	case p.Kind == capFull:
		a.offer("The cap keeps room for the others. If these callers should get more, raise it with %s.", "Registry.Cap", v.capButtons(p.Pools)...)
	default:
		a.offer("If that class should get more, raise its Max or lower the others' Reserved with %s.", "Registry.SetClass", classButtons(p.fullClasses)...)
	}
}

func adviseOnLogins(a *advice, s serverRow) {
	if s.MoveHint != "" {
		a.say("Set " + s.MoveHint + ", which would save most logins.")
	}
	if s.Slow > 0 {
		a.say("Allow no more logins or connections while the server is slow.")
		return
	}
	a.offer("More connections stay open if you raise the budget with %s.", "Registry.SetServerLimit", budgetButton(s.Server))
	a.offer("If the server is idle, allow more logins at once with %s.", "Registry.SetMaxDialsPerServer",
		opens("Change MaxDialsPerServer", "max-dials-per-server", target{}))
}

func (v adviser) adviseOnPause(a *advice, s serverRow) {
	if s.facts.OwnPause || !s.facts.FleetPause {
		a.offer("Once it is back, end the pause with %s.", "Registry.Resume", resumeButton("Resume", s.Server, false))
	}
	switch {
	case s.facts.FleetPause && v.Fleet != nil:
		a.offer("Once it is back, end the fleet's pause with %s.", "fleet.Rules", resumeButton("Resume everywhere", s.Server, true))
	case s.facts.FleetPause:
		a.say("The pause is the fleet's, whose rules this process no longer follows.")
	}
}

// capButtons returns one for each cap at which those pools wait.
func (v adviser) capButtons(pools []poolRow) (buttons []button) {
	var seen []capRow
	for _, p := range pools {
		if c, ok := v.lowestCapOn(p); ok && !slices.Contains(seen, c) {
			seen = append(seen, c)
			buttons = append(buttons, changeCapButton("Change the cap on "+p.shortName(), c.match, c.Fleet))
		}
	}
	if len(buttons) == 0 {
		return []button{opens("Change a cap", "cap", target{})}
	}
	return buttons
}

func classButtons(names []string) (buttons []button) {
	for _, name := range names {
		buttons = append(buttons, opens("Change the class "+name, "class", target{Name: name}))
	}
	if len(buttons) == 0 {
		return []button{opens("Set a class", "class", target{})}
	}
	return buttons
}
