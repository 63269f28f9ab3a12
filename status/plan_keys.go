package status

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/pconn/pconn/internal/fleetrule"
	"github.com/pconn/pconn/internal/inspect"
	"github.com/pconn/pconn/pool"
)

// These are the arguments of the actions on the keys that a match selects.
type (
	keysArgs struct {
		match
		options
	}
	capArgs struct {
		match
		Limit int `json:"limit"`
		options
	}
	offboardArgs struct {
		match
		wait
		options
	}
)

// keys is the target of such an action.
type keys struct {
	match // in its canonical form
	reach inspect.Reach
}

// aimAtKeys notes how many pools a match covers. A match also holds for keys to come, so one
// that is mistyped is no error, and would otherwise pass unnoticed.
func (p *plan) aimAtKeys(m match) (keys, error) {
	reach, err := p.inspector.Reach(fleetrule.Match(m))
	if err != nil {
		return keys{}, err
	}
	k := keys{match(reach.Match), reach}
	p.pools = &reach.Pools
	if !reach.WasUsed {
		p.unmatched = fmt.Sprintf("No pool has those names in this process at present: %v.", k.match) + p.hintAtServers(k.Server)
	}
	if mayHaveMoved := reach.WasUsed && reach.Pools == 0 && k.Server != "" && k.Tenant != ""; mayHaveMoved {
		p.warn("The tenant has no pool on that server at present. If it has moved, leave the server out.")
	}
	return k, nil
}

// hintAtServers lists the servers, if the name is not one of them.
func (p *plan) hintAtServers(name string) string {
	if name == "" {
		return ""
	}
	if reach, err := p.inspector.Reach(fleetrule.Match{Server: name}); err != nil || reach.WasUsed {
		return ""
	}
	return p.listServers()
}

// remarkOnWidth points out a match that is wider than it may look.
func (p *plan) remarkOnWidth(k keys) {
	if k.Tenant != "" || k.reach.Pools < 2 {
		return
	}
	var every []string
	if k.User == "" {
		every = append(every, "user")
	}
	if k.Database == "" {
		every = append(every, "database")
	}
	p.remark("That holds for every %s.", strings.Join(append(every, "tenant"), " and every "))
}

func (k keys) rule(kind fleetrule.Kind) *fleetrule.Rule {
	return &fleetrule.Rule{Kind: kind, Match: fleetrule.Match(k.match)}
}

// notePresentCap returns the cap that an action would replace, or 0, and the lowest of the other
// caps on the same pools, or nil.
func (p *plan) notePresentCap(k keys) (sockets int, lowestOther *inspect.Cap) {
	for _, c := range k.reach.Caps {
		isSame := match(c.Match) == k.match && c.OfFleet == p.Fleet
		if isSame {
			sockets = c.Sockets
		} else if lowestOther == nil || c.Sockets < lowestOther.Sockets {
			lowestOther = &c
		}
	}
	p.before = fmt.Sprint(sockets)
	return sockets, lowestOther
}

func (p *plan) warnOfCap(c *inspect.Cap) {
	owner := "This process's"
	if c.OfFleet {
		owner = "The fleet's"
	}
	p.warn("%s cap of %s on %v still holds.", owner, count(c.Sockets, "socket"), match(c.Match))
}

// warnIfTooSmall points out a limit in which not even one connection fits.
func (p *plan) warnIfTooSmall(sockets int, reach inspect.Reach) {
	if sockets < reach.Heaviest {
		p.warn("One of these pools needs %s for a connection, so all of its callers fail.", count(reach.Heaviest, "socket"))
	}
}

func planCap(p *plan, a capArgs) error {
	if a.Limit < 1 {
		return errors.New("a cap needs a limit of at least 1 socket; use block for none, or uncap to lift it")
	}
	k, err := p.aimAtKeys(a.match)
	if err != nil {
		return err
	}
	old, other := p.notePresentCap(k)
	sockets := count(a.Limit, "socket")
	p.object = fmt.Sprintf("the cap on %v from %d to %s", k.match, old, sockets)
	switch {
	case old == 0:
		p.verb, p.object = verb{"Cap", "Capped"}, fmt.Sprintf("%v at %s, from no cap", k.match, sockets)
	case old > a.Limit:
		p.verb = verb{"Lower", "Lowered"}
	case old < a.Limit:
		p.verb = verb{"Raise", "Raised"}
	case p.Fleet:
		p.verb, p.object = verb{"Renew", "Renewed"}, fmt.Sprintf("the cap of %s on %v", sockets, k.match)
	default:
		p.pointless = fmt.Sprintf("The cap on %v is %s already.", k.match, sockets)
	}
	p.remarkOnWidth(k)
	if p.Fleet {
		p.remark("Each process gets the whole number.")
	}
	if k.reach.Leases > a.Limit {
		p.remark("A cap takes no connection back: they close as their leases end.")
	}
	p.warnIfTooSmall(a.Limit, k.reach)
	if other != nil && other.Sockets < a.Limit {
		p.warnOfCap(other)
	}
	p.lasts, p.rule = true, k.rule(fleetrule.Cap)
	p.rule.Sockets = a.Limit
	p.apply = func(context.Context) error { return p.reg.Cap(pool.Match(k.match), a.Limit) }
	return nil
}

func planUncap(p *plan, a keysArgs) error {
	k, err := p.aimAtKeys(a.match)
	if err != nil {
		return err
	}
	old, other := p.notePresentCap(k)
	p.unmatched = ""
	p.verb, p.object = toLift, fmt.Sprintf("the cap on %v, from %s to no cap", k.match, count(old, "socket"))
	if old == 0 {
		p.nothingToLift(fmt.Sprintf("cap on %v", k.match))
	}
	if other != nil {
		p.warnOfCap(other)
	}
	p.lifts, p.rule = true, k.rule(fleetrule.Cap)
	p.apply = func(context.Context) error { return p.reg.Cap(pool.Match(k.match), pool.Unlimited) }
	return nil
}

// notePresentBlocks tells whether the block that an action is about exists, and whether the other
// of the process and the fleet has the same one.
func (p *plan) notePresentBlocks(k keys) (exists, existsElsewhere bool) {
	exists, existsElsewhere = k.reach.HasOwnBlock, p.fleetHas(*k.rule(fleetrule.Block))
	if p.Fleet {
		exists, existsElsewhere = existsElsewhere, exists
	}
	p.before = fmt.Sprint(exists)
	return exists, existsElsewhere
}

func planBlock(p *plan, a keysArgs) error {
	k, err := p.aimAtKeys(a.match)
	if err != nil {
		return err
	}
	p.verb, p.object = verb{"Block", "Blocked"}, k.String()
	switch exists, _ := p.notePresentBlocks(k); {
	case exists && p.Fleet:
		p.verb, p.object = verb{"Renew", "Renewed"}, fmt.Sprintf("the block on %v", k.match)
	case exists:
		p.pointless = fmt.Sprintf("There is a block on %v already.", k.match)
	default:
		p.remarkOnWidth(k)
		p.remark("New callers are refused, and the leases that are out go on.")
	}
	p.lasts, p.rule = true, k.rule(fleetrule.Block)
	p.apply = func(context.Context) error { return p.reg.Block(pool.Match(k.match)) }
	return nil
}

func planUnblock(p *plan, a keysArgs) error {
	k, err := p.aimAtKeys(a.match)
	if err != nil {
		return err
	}
	p.unmatched = ""
	p.verb, p.object = verb{"Unblock", "Unblocked"}, k.String()
	exists, existsElsewhere := p.notePresentBlocks(k)
	if !exists {
		p.nothingToLift(fmt.Sprintf("block on %v", k.match))
	}
	if existsElsewhere {
		p.warn("%s block on it still holds.", p.otherOwner())
	}
	p.lifts, p.rule = true, k.rule(fleetrule.Block)
	p.apply = func(context.Context) error { return p.reg.Unblock(pool.Match(k.match)) }
	if !existsElsewhere {
		p.review = func() { p.warnOfOtherBlocks(k.reach.Match) }
	}
	return nil
}

// warnOfOtherBlocks follows the lifting of a block.
func (p *plan) warnOfOtherBlocks(m fleetrule.Match) {
	if reach, err := p.inspector.Reach(m); err == nil && reach.Blocked > 0 {
		p.warn("Another block still holds for %s.", count(reach.Blocked, "pool"))
	}
}

// aimOnce is aimAtKeys for an action that leaves nothing behind for keys to come.
func (p *plan) aimOnce(m match) (keys, error) {
	k, err := p.aimAtKeys(m)
	if !p.Fleet { // Another process may have such pools.
		p.pointless = p.unmatched
	}
	if k.reach.Pools == 0 && p.unmatched == "" {
		p.warn("It has no connection in this process at present.")
	}
	p.remarkOnWidth(k)
	return k, err
}

func planRetire(p *plan, a keysArgs) error {
	k, err := p.aimOnce(a.match)
	if err != nil {
		return err
	}
	p.verb, p.object = verb{"Retire", "Retired"}, fmt.Sprintf("the connections of %v", k.match)
	p.rule = k.rule(fleetrule.Retire)
	p.apply = func(context.Context) error { return p.reg.Retire(pool.Match(k.match)) }
	return nil
}

func planKill(p *plan, a keysArgs) error {
	k, err := p.aimOnce(a.match)
	if err != nil {
		return err
	}
	p.verb, p.object = verb{"Kill", "Killed"}, fmt.Sprintf("the leases of %v", k.match)
	if p.DryRun && p.pointless == "" {
		p.remark("Their work is cut off, and this process has %s out.", count(k.reach.Leases, "lease"))
	}
	p.rule = k.rule(fleetrule.Kill)
	p.apply = func(context.Context) error {
		leases, err := p.reg.Kill(pool.Match(k.match))
		p.object = fmt.Sprintf("%s of %v", count(leases, "lease"), k.match)
		if leases == 0 && p.pointless == "" {
			p.pointless = fmt.Sprintf("There was no lease of %v to kill.", k.match)
		}
		return err
	}
	return nil
}

func planOffboard(p *plan, a offboardArgs) (err error) {
	if p.wait, err = a.duration(); err != nil {
		return err
	}
	k, err := p.aimOnce(a.match)
	if err != nil {
		return err
	}
	p.verb, p.object = verb{"Off-board", "Off-boarded"}, k.String()
	if p.DryRun && p.pointless == "" {
		p.remark("Leases that are still out after %v are killed.", duration(p.wait.Seconds()))
	}
	hasBlock := k.reach.HasOwnBlock || p.fleetHas(*k.rule(fleetrule.Block))
	areAllBlocked := k.reach.Pools > 0 && k.reach.Blocked == k.reach.Pools
	comesBack := !hasBlock && !areAllBlocked && p.pointless == ""
	const caveat = "It comes back with its next request, unless you Block it"
	if comesBack {
		p.warn(caveat + ".")
	}
	p.apply = func(ctx context.Context) error {
		err := p.reg.Offboard(ctx, pool.Match(k.match))
		if !errors.Is(err, context.DeadlineExceeded) {
			return err
		}
		what, _, _ := strings.Cut(inPlainWords(err), "\n")
		text := fmt.Sprintf("it is off-boarded, but after %v, %s", duration(p.wait.Seconds()), what)
		if comesBack {
			text += ". " + caveat
		}
		return reworded{text, err}
	}
	return nil
}
