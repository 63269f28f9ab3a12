package pool

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/pconn/pconn/internal/fleetrule"
)

// cleanRule checks a fleet's rule as the registry's own methods check their arguments.
func cleanRule(r fleetrule.Rule) (fleetrule.Rule, error) {
	var v validator
	// What the kind has no use for is left out of clean, and so shows as a difference.
	clean := fleetrule.Rule{ID: r.ID, Kind: r.Kind, By: r.By, At: r.At, Expires: r.Expires}
	switch r.Kind {
	case fleetrule.Cap, fleetrule.Block, fleetrule.Hold, fleetrule.Kill, fleetrule.Retire:
		m, err := Match(r.Match).clean()
		if err != nil {
			return r, err
		}
		r.Match = fleetrule.Match(m)
		clean.Match = r.Match
	case fleetrule.Pause, fleetrule.ServerLimit:
		r.Match.Server = v.serverName(r.Match.Server)
		clean.Match.Server = r.Match.Server
	case fleetrule.Class:
		r.Class, r.Max = v.className(r.Class), v.class(classOfRule(r)).Max
		clean.Class, clean.Max, clean.Reserved, clean.Priority = r.Class, r.Max, r.Reserved, r.Priority
	default:
		v.fail("this version knows no rule of the kind %.32q", r.Kind)
	}

	if r.Kind == fleetrule.Cap || r.Kind == fleetrule.ServerLimit {
		clean.Sockets = r.Sockets
	}
	switch {
	case r.Kind == fleetrule.Cap && r.Sockets < 1:
		v.fail("the cap is %d; give at least 1 socket, or block the keys, or lift the cap", r.Sockets)
	case r.Kind == fleetrule.ServerLimit && r.Sockets < 1 && r.Sockets != Unlimited:
		v.fail("the server's limit is %d; give a positive count or pool.Unlimited, or lift the limit", r.Sockets)
	case !r.Expires.IsZero() && (r.Kind == fleetrule.Hold || r.Kind.HappensOnce()):
		v.fail("a %s cannot have an expiry", r.Kind)
	case clean != r:
		v.fail("the rule sets a field that a %.32s has no use for", r.Kind)
	}
	return clean, v.err
}

func classOfRule(r fleetrule.Rule) Class {
	return Class{Max: r.Max, Reserved: r.Reserved, Priority: r.Priority}
}

// effect is what a lasting rule has done to the registry. Its functions take the lock themselves.
type effect struct {
	undo  func()
	drain func(context.Context) error // or nil
}

// begin puts a lasting rule in force.
func (e *enforcer) begin(rule fleetrule.Rule) (effect, error) {
	r, m := e.reg, Match(rule.Match)
	r.lock()
	defer r.unlock()
	switch rule.Kind {
	case fleetrule.Cap:
		c := &capRule{match: m, sockets: min(rule.Sockets, noLimit), ofFleet: true}
		r.addCapLocked(c)
		return effect{undo: r.underLock(func() { r.removeCapLocked(c) })}, nil
	case fleetrule.Block:
		return e.blockLocked(m), nil
	case fleetrule.Hold:
		h := &hold{match: m, ofFleet: true}
		r.addHoldLocked(h)
		return effect{undo: func() { r.release(h) }, drain: func(ctx context.Context) error { return r.drain(ctx, h) }}, nil
	case fleetrule.Class:
		return e.setClassLocked(rule.Class, classOfRule(rule))
	default:
		return e.ruleServersLocked(&rule)
	}
}

func (r *Registry) underLock(doLocked func()) func() {
	return func() {
		r.lock()
		defer r.unlock()
		doLocked()
	}
}

func (e *enforcer) blockLocked(m Match) effect {
	r := e.reg
	e.blocks = append(e.blocks, m)
	shutOutLocked(r.matchingLocked(m))
	return effect{undo: r.underLock(func() {
		i := slices.Index(e.blocks, m)
		e.blocks = slices.Delete(e.blocks, i, i+1)
		r.updateAccessLocked(m)
	})}
}

func (e *enforcer) setClassLocked(name string, c Class) (effect, error) {
	r := e.reg
	classes, err := r.classesWithLocked(name, func(named *namedClass) { named.ofFleet = &c })
	if err != nil {
		return effect{}, err
	}
	undo := r.underLock(func() {
		// The class has its place by now, so this cannot fail.
		r.classes, _ = r.classesWithLocked(name, func(named *namedClass) {
			if notReplaced := named.ofFleet == &c; notReplaced {
				named.ofFleet = nil
			}
		})
		r.configureLocked()
	})
	return effect{undo: undo}, r.changeLimitsLocked(assignment(&r.classes, classes))
}

// serverRules is what a fleet's rules say of one server.
type serverRules struct {
	paused bool
	limit  int // or 0
}

// forServerLocked takes the lowest of the limits that cover the server.
func (e *enforcer) forServerLocked(name string) (ruled serverRules) {
	for _, rule := range e.onServers {
		if !Match(rule.Match).coversServer(name) {
			continue
		}
		if rule.Kind == fleetrule.Pause {
			ruled.paused = true
			continue
		}
		limit := min(rule.Sockets, noLimit)
		if rule.Sockets == Unlimited {
			limit = noLimit
		}
		if ruled.limit == 0 || limit < ruled.limit {
			ruled.limit = limit
		}
	}
	return ruled
}

func (p *keyPool) serverRulesLocked() serverRules {
	return p.reg.enforcer.forServerLocked(p.settings.server)
}

// ruleServersLocked begins a pause or a limit. Unlike the registry's own, these add no server: they
// hold for whichever servers the name covers, now or later.
func (e *enforcer) ruleServersLocked(rule *fleetrule.Rule) (effect, error) {
	r := e.reg
	replace := func(rules []*fleetrule.Rule) swap {
		return func() {
			e.onServers, rules = rules, e.onServers
			e.updateServersLocked()
		}
	}
	others := slices.DeleteFunc(slices.Clone(e.onServers), func(other *fleetrule.Rule) bool { return other.ID == rule.ID })
	if err := r.changeLimitsLocked(replace(append(others, rule))); err != nil {
		return effect{}, err
	}
	begun := effect{undo: r.underLock(func() {
		e.onServers = slices.DeleteFunc(e.onServers, func(other *fleetrule.Rule) bool { return other == rule })
		e.updateServersLocked()
		r.configureLocked()
		r.freedLocked() // The pause may have been draining.
	})}
	if rule.Kind == fleetrule.Pause {
		begun.drain = func(ctx context.Context) error { return e.drainPause(ctx, rule) }
	}
	return begun, nil
}

func (e *enforcer) updateServersLocked() {
	for _, s := range e.reg.servers {
		wasPaused := s.ruled.paused
		if s.ruled = e.forServerLocked(s.name); wasPaused && !s.ruled.paused {
			s.state.EndBackoff()
		}
	}
}

func (e *enforcer) drainPause(ctx context.Context, pause *fleetrule.Rule) error {
	var open int
	var ended bool
	e.reg.await(ctx, func() bool {
		open, ended = 0, !slices.Contains(e.onServers, pause)
		for _, s := range e.reg.servers {
			if Match(pause.Match).coversServer(s.name) {
				open += s.state.Budget().Open()
			}
		}
		return open == 0 || ended
	})
	switch {
	case ended:
		return errors.New("the pause ended before the last socket was closed")
	case open > 0:
		return fmt.Errorf("%d sockets are still open: %w", open, ctx.Err())
	}
	return e.reg.checkNoOtherNameReaches(pause.Match.Server)
}
