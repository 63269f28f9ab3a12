package fleetrule

import "context"

// Enforcer is a registry's side of the rules. It keeps them apart from the registry's own caps,
// blocks, pauses, classes and limits.
type Enforcer interface {
	// Attach makes f the registry's fleet. It fails if there is one already.
	Attach(f Fleet) error
	// Detach undoes Attach. The rules stay in force.
	Detach(f Fleet)
	// Fleet returns the attached fleet, or nil.
	Fleet() Fleet

	// Clean returns the rule in its canonical form, or says what is wrong with it.
	Clean(r Rule) (Rule, error)
	// Impose puts a clean rule in force, in place of the one with the same ID, or carries out an
	// action. A rule is lifted when it expires. After an error, nothing has changed.
	//
	// For a Pause and a Hold, it returns a function that waits until the work under way has ended.
	// That function must be called once. Whatever it returns, the rule stays in force.
	Impose(r Rule) (drain func(context.Context) error, err error)
	// Lift ends the rule with that ID, if it is in force.
	Lift(id string)
	// InForce returns the IDs of the rules.
	InForce() []string

	// ForgetRoutes has the routers ask again for the tenants that match. An empty match means all.
	ForgetRoutes(m Match)
	// RetireAll replaces every connection.
	RetireAll()
}

// Registry stands for *pool.Registry, which this package cannot import.
type Registry interface{ Done() <-chan struct{} }

// EnforcerOf returns a registry's enforcer. Package pool sets it, and so exports nothing for it.
var EnforcerOf func(Registry) Enforcer
