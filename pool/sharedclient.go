package pool

import (
	"cmp"
	"maps"
	"slices"

	"github.com/pconn/pconn/internal/driverapi"
)

// SharedClientInfo describes a pool's shared MongoDB client, together with the retired ones that
// are still held. Its sockets all count for the pool of its first holder, whoever uses them.
type SharedClientInfo struct {
	// MaxOpen is how many operations it can run at once on one host.
	MaxOpen int
	// Databases has those that hold it or have operations under way, the busiest first.
	Databases []DatabaseUse
}

// DatabaseUse is what one database has of a shared client.
type DatabaseUse struct {
	Database string
	// Holders counts the open handles of its sources, and Operations the commands that the server has yet to answer.
	Holders, Operations int
}

// sharedConn is a lent connection that Info asks about its inside, once the lock is free.
type sharedConn struct {
	use        func() driverapi.SharedUse
	pool       int // its index in Info.Pools
	class      string
	spareLimit Limit // the limit that would refuse it a spare socket
}

// sharedUse is for a connector that is a driverapi.SharedReporter.
func (a *adapter[C]) sharedUse(r resource) func() driverapi.SharedUse {
	reporter, _ := a.connector.(driverapi.SharedReporter[C])
	t, _ := r.(*typed[C]) // A pool has one type.
	return func() driverapi.SharedUse { return reporter.SharedUse(t.value) }
}

func (p *keyPool) sharedConnsLocked(index int) (shared []sharedConn) {
	if !p.reportsSharedUse {
		return nil
	}
	for _, slot := range p.state.Leases() {
		c := p.reg.conns.at(slot.ID())
		shared = append(shared, sharedConn{p.dialer.sharedUse(c.resource), index, c.borrower.class, publicLimit(slot.SpareObstacle())})
	}
	return shared
}

// addSharedUse counts the operations that wait inside shared connections as callers who wait.
func (info *Info) addSharedUse(shared []sharedConn) {
	for _, c := range shared {
		use, p := c.use(), &info.Pools[c.pool]
		p.SharedClient = cmp.Or(p.SharedClient, &SharedClientInfo{MaxOpen: use.MaxOpen})
		p.SharedClient.add(use.Databases)
		p.Waiting += use.Waiting
		info.Waiting += use.Waiting
		info.addClassWaiting(c.class, p.Server, use.Waiting)
		switch {
		case use.AtMaxOpen:
			p.Full = cmp.Or(p.Full, LimitMaxOpen)
		case use.LacksRoom:
			p.Full = cmp.Or(p.Full, c.spareLimit)
		}
	}
}

func (info *Info) addClassWaiting(class, server string, waiting int) {
	for _, c := range info.Classes {
		for i, use := range c.Use {
			if c.Name == class && use.Server == server {
				c.Use[i].Waiting += waiting
			}
		}
	}
}

func (s *SharedClientInfo) add(databases []driverapi.DatabaseUse) {
	sums := map[string]DatabaseUse{}
	for _, d := range s.Databases {
		sums[d.Database] = d
	}
	for _, d := range databases {
		sum := sums[d.Database]
		sums[d.Database] = DatabaseUse{d.Database, sum.Holders + d.Holders, sum.Operations + d.Operations}
	}
	s.Databases = slices.SortedFunc(maps.Values(sums), func(a, b DatabaseUse) int {
		return cmp.Or(cmp.Compare(b.Operations, a.Operations), cmp.Compare(b.Holders, a.Holders), cmp.Compare(a.Database, b.Database))
	})
}
