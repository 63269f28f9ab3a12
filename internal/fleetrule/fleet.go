package fleetrule

import (
	"context"
	"errors"
)

// Fleet is the way to all processes that follow the same rules. Package fleet implements it.
type Fleet interface {
	// Set stores a rule or an action, and waits until every live process has applied it. It fills in
	// ID and At, and adds this process's name to By. It returns the number of those processes.
	// After [ErrLagging] the rule stands.
	Set(ctx context.Context, r Rule) (processes int, err error)
	// Lift removes the rule with r's ID, or without one, the rule of r's kind and target. It waits
	// as Set does.
	Lift(ctx context.Context, r Rule) (processes int, err error)
	// State returns the rules as this process knows them, and asks etcd for the processes.
	State(ctx context.Context) State
}

// State describes a fleet.
type State struct {
	// Rules are the lasting ones, the oldest first.
	Rules []Rule
	// Processes are sorted by name.
	Processes []Process
	// Err says why etcd could not be asked. Rules may then be out of date, and Processes is empty.
	Err error
}

// Process is one that follows the rules.
type Process struct {
	Name string
	// Lag says what it has not applied, and why. It is empty if it has applied everything.
	Lag string
}

var (
	// ErrLagging means that the change is stored, but that some processes have not applied it.
	ErrLagging = errors.New("not every process has applied it")
	// ErrNoRule means that there was no such rule to lift.
	ErrNoRule = errors.New("the fleet has no such rule")
	// ErrUnreachable means that etcd did not answer, so the change may or may not be stored.
	ErrUnreachable = errors.New("etcd did not answer")
)
