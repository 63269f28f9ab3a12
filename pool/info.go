package pool

import "time"

// Info describes a registry. It holds no secret.
type Info struct {
	// Pools is sorted by server, driver, user, database, persist id and tenant. A pool that
	// has been empty for a minute is left out, and so may be one that is empty now.
	Pools []PoolInfo
	// Servers is sorted by name.
	Servers []ServerInfo
	// Sockets is how much of the process's budget is taken, and Limit is that budget, or Unlimited.
	Sockets, Limit int
	// Waiting counts the callers who wait for a connection.
	Waiting int
	// Classes are in the order of their definition. There are none until one has been set.
	Classes []ClassInfo
	// Caps and Blocks are those in force, the oldest first. Blocks leaves a fleet's out.
	Caps   []CapInfo
	Blocks []Match
	// Clusters are the lists of MySQL hosts that are being watched, sorted by name.
	Clusters []ClusterInfo
	// Stats holds the counters by server, and never loses an entry. Servers past the
	// first 256 are summed under "".
	Stats map[string]Stats
	// Tenants holds the counters by server and tenant, sorted so. It has the tenants with a pool,
	// and the last 4,096 that had one. The others are summed for each server, so totals are exact.
	Tenants []TenantStats
}

// PoolInfo describes a pool. Pools that differ only in a password, an option or a
// setting look alike.
type PoolInfo struct {
	// These name the pool. Server is the name of its budget.
	Driver, Server, User, Database, PersistID string
	// Tenant is the name that a router has given it, or is empty.
	Tenant string
	// InUse counts the connections that callers hold, and InPool the idle ones.
	InUse, InPool int
	// Dialing and Closing count the connections on their way in and out.
	Dialing, Closing int
	// Waiting counts the callers who wait for a connection, and the operations that wait inside a shared client.
	Waiting int
	// Full is the limit at which they wait.
	Full Limit
	// Sockets is what all of its connections take from the budgets.
	Sockets int
	// MaxOpen is its limit on connections, or Unlimited.
	MaxOpen int
	// MinIdle is its setting.
	MinIdle int
	// HandleLimit is the SetMaxOpenConns of a handle whose caller timed out at a lower MaxOpen, or 0.
	HandleLimit int
	// Nested tells that callers who hold one connection have had to wait for another, so
	// that one of its limits now keeps its last slot for them.
	Nested bool
	// Blocked tells that its callers get ErrBlocked.
	Blocked bool
	// OldestLease is how long the longest-held connection has been out.
	OldestLease time.Duration
	// Backoff is the time until it may dial again.
	Backoff time.Duration
	// LastError is that of its last dial, if that failed.
	LastError string
	// SharedClient is nil unless the pool has lent a shared MongoDB client.
	SharedClient *SharedClientInfo
}

// ServerInfo describes a server's budget.
type ServerInfo struct {
	// Server is its name, as [Registry.SetServerLimit] takes it.
	Server string
	// Sockets is how much of the budget is taken, and Limit is that budget, or Unlimited.
	Sockets, Limit int
	// Waiting counts the callers who wait for a connection.
	Waiting int
	// Backoff is the time until its pools may dial again.
	Backoff time.Duration
	// LastError is what began the back-off, until a dial succeeds.
	LastError string
	// Overloaded tells that callers have lately given up in numbers.
	Overloaded bool
	// LoginTime is how long logins take, while they use most of what callers hold or all
	// of MaxDialsPerServer, and callers wait. Otherwise it is 0.
	LoginTime time.Duration
	// Slow is how long the server has lately taken to answer a late ping, or 0.
	Slow time.Duration
	// MoveHint names the setting that would have saved most of the last 200 dials, if there is one.
	MoveHint string
	// SessionHint says what would help, if most of the last 200 closes were of changed sessions.
	SessionHint string
	// ExtraSockets counts the logins beyond the budget that are open; see [Stats.ExtraDials].
	ExtraSockets int
	// Paused tells that [Registry.Pause] holds, or a fleet's pause.
	Paused bool
	// Share is nil outside a fleet.
	Share *ShareInfo
}

// ShareInfo describes a [Share].
type ShareInfo struct {
	// Sockets is the cap, or Unlimited. Demand is the last [Usage.Demand].
	Sockets, Demand int
	// Healthy tells whether the process is in touch with its fleet. It is false also if the
	// server's name has turned out to be a list of MySQL hosts, which the share does not limit.
	Healthy bool
}

// ClassInfo describes a [Class].
type ClassInfo struct {
	Name string
	Class
	// Use has an entry for each server, sorted by name.
	Use []ClassUse
}

// ClassUse is what a class's callers hold of a server, and how many of them wait.
type ClassUse struct {
	Server           string
	Sockets, Waiting int
}

// CapInfo describes a cap, and how much of it is taken.
type CapInfo struct {
	Match          Match
	Sockets, Limit int
	// Fleet tells that it is a rule of the fleet's, which [Registry.Cap] cannot change.
	Fleet bool
}

// ClusterInfo describes a list of hosts, of which one is to take writes.
type ClusterInfo struct {
	Name  string
	Hosts []HostInfo
}

// HostInfo is what is known of one of them.
type HostInfo struct {
	// Server is the name of its budget. Role is a word such as "primary", "replica" or "down".
	Server, Role string
	// Lag is how far a replica is behind. It is 0 if LagUnknown is set, as it is for a host that
	// cannot be read, and for a replica with no GTIDs whose status the account may not see.
	Lag        time.Duration
	LagUnknown bool
}
