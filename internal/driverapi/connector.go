// Package driverapi is what package pool offers pconn's own drivers beyond its public
// API. A connector takes part by implementing the interfaces here.
package driverapi

import (
	"context"

	"github.com/pconn/pconn/keyhash"
)

// Keeper is a connector whose idle connections can hold something that their owner
// would miss, such as an open transaction.
type Keeper[C any] interface {
	// Keeps is called by Lease.Release, after Reusable, and must not block. While it is
	// true, c is not moved, not closed for another key or a lowered limit, and outlives
	// IdleTimeout and MaxLifetime. A failed ping, Reset and Shutdown still close it.
	Keeps(c C) bool
}

// Interruptible is a connector whose connections outlive work that their borrower gave up.
// Under overload, that is how the pool learns that it serves callers too late.
type Interruptible[C any] interface {
	// Interrupted is called by Lease.Release, after Reusable, and must not block. It tells
	// whether a command was cut off since it was last called.
	Interrupted(c C) bool
}

// Aborter is a connector that can stop a borrower's work.
type Aborter[C any] interface {
	// Abort is called just before Close, when an operator ends the lease of c. The
	// borrower may be using c on another goroutine. Its calls must fail from now on,
	// and Close must kill what it left running on the server.
	Abort(c C)
}

// Mover is a connector that can take over an idle connection from another key of its
// family. That is called a move.
type Mover[C any] interface {
	// Family is called once, by pool.For.
	Family() Family
	// Movable is called after each Dial, Adopt and Release, and must not block. While it
	// is false, c stays with its key.
	Movable(c C) bool
	// Adopt makes c, which another connector of the family dialed or adopted, this
	// connector's own. From the moment of the call, this connector gets all later calls
	// for c. After an error or a panic that is Close, and the caller is served by a dial,
	// which meets the server's refusal if there is one; but see PasswordError. It must not
	// keep the context.
	Adopt(ctx context.Context, c C) error
}

// Watcher is the connector of a pool that watches its server on behalf of all the others. Its
// callers are under no class or cap, go before all others, and count in the budgets. Where
// those are large enough, one slot is kept back for the pool, from its first checkout until
// it is Reset or has long been unused.
type Watcher interface {
	WatchesHost()
}

// MissingError is for a Dial that was refused for want of a database, or of the right to use
// it. A program may be about to create that, so no later caller gets this error without a
// dial of its own.
type MissingError struct{ Err error }

func (e MissingError) Error() string { return e.Err.Error() }
func (e MissingError) Unwrap() error { return e.Err }

// PasswordError is for a Dial whose password was refused, and for an Adopt or a Ping that
// logged in again with that result. The pool takes it for a failed dial, and does not repeat
// it for the same caller: servers count wrong passwords, and lock the account.
type PasswordError struct{ Err error }

func (e PasswordError) Error() string { return e.Err.Error() }
func (e PasswordError) Unwrap() error { return e.Err }

// Family names the keys among which connections may move. The pool also requires the
// same server, persist id and type of connection.
type Family struct {
	// ID is what the keys agree in. The zero value is no family.
	ID keyhash.Secret
	// Cost is the same for all keys of one ID.
	Cost MoveCost
	// Setting is for a Cost of MoveOff: what the user would set to allow moves, as in
	// "reuse=databases". It is named when most dials could have been moves.
	Setting string
}

// MoveCost is what Adopt takes.
type MoveCost int

const (
	// MoveOff means that the user has not opted in. Adopt is never called.
	MoveOff MoveCost = iota
	// MoveLocal does no I/O. It runs on the caller's goroutine and is preferred to a dial.
	// The checkout ping follows, subject to PingAfter.
	MoveLocal
	// MoveRoundTrip stands in for the checkout ping, and runs as one does: on the caller's
	// goroutine, with the ping's context. It is preferred to a dial.
	MoveRoundTrip
	// MoveLogin runs in the same way, but only where a connection would otherwise be
	// closed to make room.
	MoveLogin
)

// ListMember is a connector whose server is one of a list of hosts, each with a budget of its own.
type ListMember interface {
	// HostList is called once, by pool.For. It returns the list's name, as in Controls.SetHosts, or "".
	HostList() string
}

// SessionAdviser is a connector that closes the sessions which their borrowers have changed.
type SessionAdviser interface {
	// SessionAdvice is called once, by pool.For. It says what would save those closes, or is "".
	SessionAdvice() string
}
