package pool

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/pconn/pconn/internal/fleetrule"
)

func init() {
	fleetrule.EnforcerOf = func(r fleetrule.Registry) fleetrule.Enforcer {
		return &r.(*Registry).enforcer
	}
}

// liftFleetRule is the advice for whoever meets a rule of the fleet's.
const liftFleetRule = "change or lift it with fleet.Rules"

// enforcer keeps a fleet's rules in force, apart from the registry's own. It implements
// fleetrule.Enforcer. What each kind of rule does is in fleetrules.go.
type enforcer struct {
	reg *Registry

	// changing orders the changes, since the end of a hold cannot be made under the registry's lock.
	// It guards rules.
	changing sync.Mutex
	rules    map[string]*imposed // by ID

	// The registry's lock guards these.
	fleet     fleetrule.Fleet // or nil
	blocks    []Match
	onServers []*fleetrule.Rule // pauses and limits
}

// imposed is a rule that is in force.
type imposed struct {
	effect
	rule   fleetrule.Rule
	expiry *time.Timer // or nil
}

func (e *enforcer) Attach(f fleetrule.Fleet) error {
	e.reg.lock()
	defer e.reg.unlock()
	switch {
	case e.reg.closed:
		return ErrShutdown
	case e.fleet != nil:
		return errors.New("pconn: this registry follows a fleet's rules already; close those first")
	}
	e.fleet = f
	return nil
}

func (e *enforcer) Detach(f fleetrule.Fleet) {
	e.reg.lock()
	defer e.reg.unlock()
	if e.fleet == f {
		e.fleet = nil
	}
}

func (e *enforcer) Fleet() fleetrule.Fleet {
	e.reg.lock()
	defer e.reg.unlock()
	return e.fleet
}

func (e *enforcer) Clean(r fleetrule.Rule) (fleetrule.Rule, error) { return cleanRule(r) }

func (e *enforcer) Impose(r fleetrule.Rule) (drain func(context.Context) error, err error) {
	if r.Kind.HappensOnce() {
		return nil, e.carryOut(r)
	}
	e.changing.Lock()
	defer e.changing.Unlock()
	old := e.rules[r.ID]
	if old != nil && !sameTarget(old.rule, r) {
		return nil, fmt.Errorf("pconn: it has the ID of %v", old.rule)
	}
	now := &imposed{rule: r}
	if now.effect, err = e.begin(r); err != nil {
		return nil, err
	}
	// The new rule is in force first, so that no caller slips between the two.
	if old != nil {
		old.end()
	}
	e.rules[r.ID] = now
	if !r.Expires.IsZero() {
		now.expiry = time.AfterFunc(time.Until(r.Expires), func() { e.expire(now) })
	}
	return now.drain, nil
}

func sameTarget(a, b fleetrule.Rule) bool {
	return a.Kind == b.Kind && a.Match == b.Match && a.Class == b.Class
}

func (e *enforcer) carryOut(r fleetrule.Rule) error {
	if r.Kind == fleetrule.Kill {
		_, err := e.reg.Kill(Match(r.Match))
		return err
	}
	if err := e.reg.Retire(Match(r.Match)); !errors.Is(err, ErrShutdown) {
		return err
	}
	return nil // Shutdown has retired everything.
}

func (e *enforcer) Lift(id string) {
	e.changing.Lock()
	defer e.changing.Unlock()
	if in := e.rules[id]; in != nil {
		delete(e.rules, id)
		in.end()
	}
}

func (e *enforcer) expire(in *imposed) {
	e.changing.Lock()
	defer e.changing.Unlock()
	if e.rules[in.rule.ID] == in { // Otherwise it has been lifted or replaced.
		delete(e.rules, in.rule.ID)
		in.end()
		e.reg.log.Info("pconn: a rule of the fleet's has expired", "rule", in.rule.String())
	}
}

func (in *imposed) end() {
	if in.expiry != nil {
		in.expiry.Stop()
	}
	in.undo()
}

func (e *enforcer) InForce() []string {
	e.changing.Lock()
	defer e.changing.Unlock()
	return slices.Collect(maps.Keys(e.rules))
}

func (e *enforcer) ForgetRoutes(m fleetrule.Match) { e.reg.forgetRoutes(Match(m)) }

func (e *enforcer) RetireAll() {
	r := e.reg
	r.lock()
	defer r.unlock()
	r.retireLocked(Match{}, r.matchingLocked(Match{}))
}
