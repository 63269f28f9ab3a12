// Package killqueue ends the work that callers have left running on a server.
//
// A kill needs a login of its own, beyond the budget. A login for each kill would double
// the connections just when the server is full, so a server has one [Queue], and a few
// killers that each take many orders of one account.
package killqueue

import (
	"errors"

	"github.com/pconn/pconn/keyhash"
)

// Order asks for one kill. T is how the driver names the work, such as a thread or a session.
type Order[T any] struct {
	Target T
	// Account is equal for orders that one login can carry out. Without a special right, an
	// account can end only its own work.
	Account keyhash.Digest
	// LogIn makes a killer of that account, within a timeout of its own.
	LogIn func() (Killer[T], error)
	// Missed is told why the work may still be running, before the order counts as over.
	Missed func(reason error)
	// Shutdown, once it is closed, ends a killer's wait for more orders.
	Shutdown <-chan struct{}
}

// Killer is a login that ends its account's work.
type Killer[T any] interface {
	// Kill returns an outcome for each target, within a timeout of its own. Work that had
	// ended already is a success. After any error, the killer is logged out.
	Kill(targets []T) []error
	LogOut()
}

// These errors of LogIn and Kill steer the queue. Any other is a miss at once.

// ErrOtherServer means that the killer has reached another server than the one that runs
// the work, as happens behind a balancer. The order is tried with further logins.
var ErrOtherServer = errors.New("the logins for the kill reached another server, as behind a balancer, or the server has restarted")

// FullError means that the server has no room for a killer. The order is tried again shortly.
type FullError struct{ Err error }

func (e FullError) Error() string { return e.Err.Error() }
func (e FullError) Unwrap() error { return e.Err }

// DownError means that no account can reach the server. The orders that wait are given up
// too, since each would only wait for the same timeout.
type DownError struct{ Err error }

func (e DownError) Error() string { return e.Err.Error() }
func (e DownError) Unwrap() error { return e.Err }

var (
	errNoTurn = errors.New("the kills of other accounts took all the time")
	errPanic  = errors.New("a callback panicked")
)
