// Package fakefleet stands in for etcd in the tests of the status page.
package fakefleet

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/pconn/pconn/internal/fleetrule"
	"github.com/pconn/pconn/internal/testing/must"
	"github.com/pconn/pconn/pool"
)

// Fleet imposes its rules on real registries. It implements fleetrule.Fleet.
type Fleet struct {
	enforcers []fleetrule.Enforcer

	mu      sync.Mutex
	rules   []fleetrule.Rule
	laggard string // or ""
	isDown  bool
}

// Join makes a fleet of the registries.
func Join(t testing.TB, registries ...*pool.Registry) *Fleet {
	f := new(Fleet)
	for _, reg := range registries {
		f.enforcers = append(f.enforcers, fleetrule.EnforcerOf(reg))
		must.OK(t, fleetrule.EnforcerOf(reg).Attach(f))
	}
	return f
}

// AddLaggard adds a process that applies nothing.
func (f *Fleet) AddLaggard(name string) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.laggard = name
}

// LoseEtcd makes all later calls fail. State then hangs until its context ends.
func (f *Fleet) LoseEtcd() {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.isDown = true
}

// Rules returns the lasting rules.
func (f *Fleet) Rules() []fleetrule.Rule {
	f.mu.Lock()
	defer f.mu.Unlock()
	return slices.Clone(f.rules)
}

func idOf(r fleetrule.Rule) string { return fmt.Sprint(r.Kind, "/", r.Match, "/", r.Class) }

// Set imposes a rule on every registry.
func (f *Fleet) Set(ctx context.Context, r fleetrule.Rule) (processes int, err error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.isDown {
		return 0, fleetrule.ErrUnreachable
	}
	r.ID, r.At = idOf(r), time.Now()
	if !r.Kind.HappensOnce() {
		f.rules = append(slices.DeleteFunc(f.rules, func(old fleetrule.Rule) bool { return old.ID == r.ID }), r)
	}
	for _, e := range f.enforcers {
		drain, err := e.Impose(r)
		if err == nil && drain != nil {
			err = drain(ctx)
		}
		if err != nil {
			return 0, fmt.Errorf("%w: %w", fleetrule.ErrLagging, err)
		}
	}
	return f.outcomeLocked()
}

// Lift ends a rule in every registry.
func (f *Fleet) Lift(_ context.Context, r fleetrule.Rule) (processes int, err error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.isDown {
		return 0, fleetrule.ErrUnreachable
	}
	if r.ID == "" {
		r.ID = idOf(r)
	}
	i := slices.IndexFunc(f.rules, func(old fleetrule.Rule) bool { return old.ID == r.ID })
	if i < 0 {
		return 0, fleetrule.ErrNoRule
	}
	f.rules = slices.Delete(f.rules, i, i+1)
	for _, e := range f.enforcers {
		e.Lift(r.ID)
	}
	return f.outcomeLocked()
}

func (f *Fleet) outcomeLocked() (processes int, err error) {
	if f.laggard != "" {
		err = fmt.Errorf("%w: %s has not answered", fleetrule.ErrLagging, f.laggard)
	}
	return len(f.enforcers), err
}

// State lists the rules and the processes.
func (f *Fleet) State(ctx context.Context) fleetrule.State {
	f.mu.Lock()
	state, laggard, isDown := fleetrule.State{Rules: slices.Clone(f.rules)}, f.laggard, f.isDown
	f.mu.Unlock()
	if isDown {
		<-ctx.Done()
		state.Err = fleetrule.ErrUnreachable
		return state
	}
	for i := range f.enforcers {
		state.Processes = append(state.Processes, fleetrule.Process{Name: fmt.Sprint("process-", i)})
	}
	if laggard != "" {
		state.Processes = append(state.Processes, fleetrule.Process{Name: laggard, Lag: "it has not answered"})
	}
	return state
}
