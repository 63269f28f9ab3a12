// Package pool shares connections of any kind under three limits: one for each
// key, a budget for each server, and a budget for the process.
//
// Programs that use the MySQL or MongoDB driver come here only for settings:
//
//	reg, err := pool.NewRegistry(pool.Config{MaxConnsPerServer: 60})
//	opts := pool.Options{Registry: reg, MaxOpen: 8}
//
// Any other resource needs a [Connector] and a key:
//
//	p, err := pool.For(key, connector, opts)
//	lease, err := p.Acquire(ctx)
//	defer lease.Release()
//	use(lease.Conn())
//
// Everything here is safe for concurrent use.
package pool
