package status

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/pconn/pconn/internal/fleetrule"
	"github.com/pconn/pconn/internal/inspect"
	"github.com/pconn/pconn/pool"
)

// setting is a limit of the whole process.
type setting struct {
	name string
	get  func(inspect.Facts) int
	set  func(*pool.Registry, int) error
}

var (
	maxConns          = setting{"MaxConns", func(f inspect.Facts) int { return f.MaxConns }, (*pool.Registry).SetMaxConns}
	maxConnsPerServer = setting{"MaxConnsPerServer", func(f inspect.Facts) int { return f.MaxConnsPerServer }, (*pool.Registry).SetMaxConnsPerServer}
	maxDialsPerServer = setting{"MaxDialsPerServer", func(f inspect.Facts) int { return f.MaxDialsPerServer }, (*pool.Registry).SetMaxDialsPerServer}
	maxWaiters        = setting{"MaxWaiters", func(f inspect.Facts) int { return f.MaxWaiters }, (*pool.Registry).SetMaxWaiters}
)

type settingArgs struct {
	newLimit
	options
}

func (s setting) plan(p *plan, a settingArgs) error {
	limit, err := a.value()
	if err != nil {
		return err
	}
	facts := p.inspector.Facts()
	old := s.get(facts)
	p.before, p.lasts = limitInWords(old), true
	p.verb, p.object = toChange, fmt.Sprintf("%s from %s to %s", s.name, p.before, limitInWords(limit))
	already := fmt.Sprintf("%s is %s already.", s.name, p.before)
	if limit == old {
		p.pointless = already
	}
	if limit == 0 {
		p.remark("The default is pconn's own, not the value that the program has set.")
	}
	if s.name == maxConnsPerServer.name {
		p.warnOfOwnBudgets(facts)
	}
	p.apply = func(context.Context) error { return s.set(p.reg, limit) }
	p.review = func() { // Only the registry knows what the default comes to.
		if s.get(p.inspector.Facts()) == old {
			p.pointless = already
		}
	}
	return nil
}

func (p *plan) warnOfOwnBudgets(facts inspect.Facts) {
	var names []string
	for name, s := range facts.Servers {
		if s.WasUsed && (hasOwnLimit(s) || hasFleetLimit(s)) {
			names = append(names, name)
		}
	}
	if slices.Sort(names); len(names) > 0 {
		p.warn("It has no effect on the servers with a budget of their own: %s.", someOf(names))
	}
}

type classArgs struct {
	Name        string `json:"name"`
	Max         *int   `json:"max"`
	Reserved    *int   `json:"reserved"`
	Priority    *int   `json:"priority"`
	KeepOmitted bool   `json:"keep_omitted"`
	options
}

// appliedTo returns the class as the arguments would leave it.
func (a classArgs) appliedTo(old pool.Class) (c pool.Class) {
	if a.KeepOmitted {
		c = old
	}
	if a.Max != nil {
		c.Max = *a.Max
	}
	if c.Max == pool.Unlimited {
		c.Max = 0
	}
	if a.Reserved != nil {
		c.Reserved = *a.Reserved
	}
	if a.Priority != nil {
		c.Priority = *a.Priority
	}
	return c
}

// classesOf returns the process's own classes, and those in force.
func classesOf(facts inspect.Facts, info pool.Info) (own, inForce map[string]pool.Class) {
	own = map[string]pool.Class{}
	for name, c := range facts.OwnClasses {
		own[name] = pool.Class(c)
	}
	inForce = maps.Clone(own)
	for _, c := range info.Classes {
		inForce[c.Name] = c.Class
	}
	return own, inForce
}

func planClass(p *plan, a classArgs) error {
	name := strings.TrimSpace(a.Name)
	if name == "" {
		return errors.New("the class's name is missing")
	}
	own, inForce := classesOf(p.inspector.Facts(), p.reg.Info())
	_, exists := inForce[name]
	old, isSet := own[name]
	if p.Fleet {
		old = inForce[name]
	}
	c := a.appliedTo(old)
	p.before, p.lasts = fmt.Sprint(exists, old), true
	p.rule = &fleetrule.Rule{Kind: fleetrule.Class, Class: name, Max: c.Max, Reserved: c.Reserved, Priority: c.Priority}
	if c.Max < 0 {
		return fmt.Errorf("the class's Max cannot be %d; give a count, or 0 for no limit", c.Max)
	}
	if _, err := fleetrule.EnforcerOf(p.reg).Clean(*p.rule); err != nil { // It checks a class as SetClass does.
		return err
	}
	p.verb, p.object = toChange, fmt.Sprintf("the class %s: %s", quote(name), describeClass(old, c))
	switch {
	case !exists:
		p.verb, p.object = verb{"Create", "Created"}, fmt.Sprintf("the class %s: %s", quote(name), describeClass(c, c))
		p.unmatched = fmt.Sprintf("No class has the name %s in this process, only %s.", quote(name), someOf(slices.Sorted(maps.Keys(inForce))))
		p.remark("A class cannot be removed until the process restarts.")
	case c == old && isSet && !p.Fleet:
		p.pointless = fmt.Sprintf("The class %s has those values already: %s.", quote(name), describeClass(c, c))
	}
	if !p.Fleet && p.fleetHas(*p.rule) {
		p.warn("It has no effect yet: the fleet's rule for this class holds until that is lifted.")
	}
	p.apply = func(context.Context) error { return p.reg.SetClass(name, c) }
	return nil
}

// describeClass words a class, with the old value of each field that differs.
func describeClass(old, c pool.Class) string {
	field := func(name, from, to string) string {
		if from == to {
			return name + " " + to
		}
		return fmt.Sprintf("%s from %s to %s", name, from, to)
	}
	return strings.Join([]string{
		field("Max", maxInWords(old), maxInWords(c)),
		field("Reserved", fmt.Sprint(old.Reserved), fmt.Sprint(c.Reserved)),
		field("Priority", fmt.Sprint(old.Priority), fmt.Sprint(c.Priority)),
	}, ", ")
}

func maxInWords(c pool.Class) string { return limitInWords(cmp.Or(c.Max, pool.Unlimited)) }
