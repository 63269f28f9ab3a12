package driverapi

// SharedReporter is a connector whose connections each serve many holders under one lease.
// Their operations wait inside the connection, where the pool cannot see them.
type SharedReporter[C any] interface {
	// SharedUse is called by Registry.Info, under no lock, for each connection that is lent.
	// It must not block. The connection may have been returned or closed meanwhile.
	SharedUse(c C) SharedUse
}

// SharedUse is what goes on inside one shared connection.
type SharedUse struct {
	// MaxOpen is how many operations it can run at once on one host.
	MaxOpen int
	// Waiting counts the operations that wait for a socket.
	Waiting int
	// AtMaxOpen tells that operations wait because of MaxOpen, and LacksRoom that they wait
	// because Slot.Extend has refused. With neither, they wait for dials that are under way.
	AtMaxOpen, LacksRoom bool
	// Databases has those with a holder or an operation, in any order.
	Databases []DatabaseUse
}

// DatabaseUse is one database's part in that. See pool.DatabaseUse.
type DatabaseUse struct {
	Database            string
	Holders, Operations int
}

// Circle says with whom a pool's callers can have one shared client. Pools under different caps
// cannot, since a client counts against the caps of the pool that lent it.
type Circle struct {
	// Caps is equal for pools that are under the same caps.
	Caps string
	// IsTenantsOwn tells that one of those names the pool's tenant.
	IsTenantsOwn bool
}

// Seat is one holder's place at a shared client. Registry.Hold and Offboard wait for it.
type Seat interface {
	// Linger is like that of [Slot], for the holder's pool. Call it before Leave.
	Linger() (release func())
	// Leave is called once. The last holder calls it after it has ended the lease.
	Leave()
}
