package driverapi

import (
	"context"
	"errors"
	"time"

	"github.com/pconn/pconn/keyhash"
)

// Port is a driver's way into one of its pools. L is that pool's type of lease.
type Port[L any] interface {
	Controls
	// Acquire is Pool.Acquire, with what only a driver can know of the call.
	Acquire(ctx context.Context, call Call) (L, error)
	// Join tells whether a caller of this pool may use a connection that is lent already, by
	// this pool or another of its family. It never waits. The error is ErrRetired, ErrWanted,
	// or the one that Acquire would give at once.
	Join(lease L) error
	// Approach is the first step to a shared client, for a connector that is a [SharedReporter]. It
	// waits while the pool is on hold, heeding the call's Leave and Waited. It reports no failure.
	Approach(ctx context.Context, call Call) (Circle, error)
	// TakeSeat is the last step: it makes the caller a holder of a client that is lent. It never
	// waits. After ErrRetired, begin again with Approach.
	TakeSeat(ctx context.Context, lease L, waited time.Duration) (Seat, error)
	// ForTenant returns the way into a named tenant's own pool, which has this one's key, settings
	// and connector, but no MinIdle. It is cheap, and registers nothing before the first checkout.
	// The connector's Attach is not called, so its own port stays this one.
	ForTenant(tenant Tenant) Port[L]
}

// Controls is the part of a [Port] that does not depend on the type of connection.
type Controls interface {
	// Key and Reset are those of the Pool. Reset reaches the pools of all tenants of its key.
	Key() keyhash.Key
	Reset()
	// Access tells whether an operator keeps the pool's callers out. It takes the registry's
	// lock, so a checkout had better just try.
	Access() Access
	// RetireServer replaces the connections of all keys to a server. Unlike Registry.Retire, it
	// leaves routes alone, so that a failover does not send every tenant to the catalogue.
	RetireServer(name string)
	// Selected tells whether the pool is one that an operator has acted on.
	Selected(Selection) bool
	// ReportFailure counts and traces a failed checkout that Acquire has not reported.
	ReportFailure(ctx context.Context, took time.Duration, err error)
	// SetHosts publishes the state of a list of hosts in the registry's Info. With no hosts,
	// it takes the list out.
	SetHosts(list string, hosts []Host)
}

// Tenant is a customer to whom a router sends calls.
type Tenant struct {
	Name string
	// KeepsSessions says that a connection may have state which is its tenant's. Otherwise, idle
	// connections pass among the tenants of one key at no cost, and with no call of the connector.
	KeepsSessions bool
}

// Selection is a pool.Match in one registry.
type Selection struct {
	// Registry is what that registry's Done returns.
	Registry                                  <-chan struct{}
	Server, User, Database, PersistID, Tenant string
}

// Access says whether a pool lets callers in.
type Access int

const (
	// Open means that it does.
	Open Access = iota
	// Paused means that they wait, because of Registry.Pause.
	Paused
	// Blocked means that they are refused, because of Registry.Block or Registry.Shutdown.
	Blocked
	// Offboarded means that they are refused while Registry.Offboard runs.
	Offboarded
)

// Attacher is a connector that wants a [Port]. pool.For calls Attach before it returns, also
// if the pool exists already and goes on with the connector that it has.
type Attacher[L any] interface {
	Attach(Port[L])
}

// Attachment makes an [Attacher] of the connector that embeds it.
type Attachment[L any] struct{ port Port[L] }

// Attach implements Attacher.
func (a *Attachment[L]) Attach(port Port[L]) { a.port = port }

// Port returns the way into the pool that pool.For returned for the connector.
func (a *Attachment[L]) Port() Port[L] { return a.port }

// Call is what a driver adds to a checkout. The zero value adds nothing.
type Call struct {
	// Tentative says that the driver may try another pool if this one fails. So Acquire leaves
	// it to the driver to report a failure.
	Tentative bool
	// UnlessPaused ends the checkout with ErrPaused if the server is paused, or becomes so.
	UnlessPaused bool
	// Leave, once it is closed, ends the checkout with ErrLeft. The pool does not take that
	// for a caller who gave up.
	Leave <-chan struct{}
	// Waited is how long the caller had waited before it came to this pool. It counts toward
	// WaitTimeout.
	Waited time.Duration
	// HandleLimit returns the SetMaxOpenConns of the caller's *sql.DB. It is called after a
	// timeout at MaxOpen. If it is above MaxOpen, the error and the status page say so.
	HandleLimit func() int
}

// Host is what a driver knows of one host of a list. See pool.HostInfo.
type Host struct {
	Server, Role string
	Lag          time.Duration
	LagUnknown   bool
}

var (
	// ErrLeft means that [Call.Leave] was closed.
	ErrLeft = errors.New("pconn: the caller has left for another pool")
	// ErrPaused is for [Call.UnlessPaused].
	ErrPaused = errors.New("pconn: the server is paused")
	// ErrRetired means that the connection is to get no more holders. Call Acquire.
	ErrRetired = errors.New("pconn: the connection is retired")
	// ErrWanted means that the connection works, but that others have waited a while for
	// its room. They get it if it is given no more holders.
	ErrWanted = errors.New("pconn: others wait for the connection's room")
)
