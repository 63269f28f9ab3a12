// Package inspect is what the status page reads of a registry beyond pool.Info. Package pool
// implements it, and so exports nothing for it.
package inspect

import (
	"time"

	"github.com/pconn/pconn/internal/fleetrule"
)

// Of returns a registry's inspector. Package pool sets it.
var Of func(fleetrule.Registry) Inspector

// Inspector reads a registry, and changes nothing. In all that it returns, a limit of -1 is no limit.
type Inspector interface {
	Facts() Facts
	// ClassSockets returns what each pool has lent to the callers of each class.
	ClassSockets() map[PoolInClass]int
	// Use returns each tenant's counters.
	Use() map[TenantID]Use
	// Reach says what a match covers at present, or what is wrong with it.
	Reach(fleetrule.Match) (Reach, error)
	// ServersMeant returns the canonical form of a name, and the servers that a pause or a budget
	// under that name would change. It leaves out those that the registry would have to add.
	ServersMeant(name string) (canonical string, servers []Server, err error)
}

// Facts describe a registry.
type Facts struct {
	// Started is when it was made.
	Started time.Time
	// MaxConnsPerServer is 0 while each driver's default holds.
	MaxConns, MaxConnsPerServer, MaxDialsPerServer, MaxWaiters int
	// OwnClasses are as the process has set them, whatever its fleet says.
	OwnClasses map[string]Class
	Servers    map[string]Server
	// Holds are the oldest first.
	Holds []Hold
}

// Class has the fields of a pool.Class.
type Class struct{ Max, Reserved, Priority int }

// Server describes a server.
type Server struct {
	Name           string
	Pools, Sockets int
	// WasUsed tells that it has had a pool, or has a fleet's share. A mistyped name has neither.
	WasUsed  bool
	Headroom int
	// Limit is the budget in force. OwnLimit and FleetLimit are 0 unless they have been set.
	Limit, OwnLimit, FleetLimit int
	// OwnPause and FleetPause tell who has paused it.
	OwnPause, FleetPause bool
}

// Hold is a hold that is in force.
type Hold struct {
	Match            fleetrule.Match
	Drained, OfFleet bool
}

// PoolInClass names a class, and a pool as pool.PoolInfo does.
type PoolInClass struct {
	Class                                             string
	Driver, Server, User, Database, PersistID, Tenant string
}

// TenantID names a tenant on a server.
type TenantID struct{ Server, Tenant string }

// Use is like a pool.TenantStats, but HeldSeconds also counts the leases that are still out.
// The handles of a shared client count only once they are closed.
type Use struct {
	Since                      time.Duration // after the registry was made
	Checkouts, Failures        uint64
	HeldSeconds, WaitedSeconds float64
}

// Reach is what a match covers.
type Reach struct {
	// Match is the canonical form.
	Match fleetrule.Match
	// Pools counts all that it covers, and Blocked those among them that some block covers.
	Pools, Blocked int
	Leases         int
	// Heaviest is the most sockets with which a connection of those pools starts.
	Heaviest int
	// WasUsed tells that it has pools, or names only a server or a tenant that has had some.
	WasUsed bool
	// HasOwnBlock tells that the process has a block with this very match.
	HasOwnBlock bool
	// Caps are those with this very match, and those that cover one of its pools.
	Caps []Cap
}

// Cap is a cap that is in force.
type Cap struct {
	Match   fleetrule.Match
	Sockets int
	OfFleet bool
}
