package pool

import (
	"context"
	"testing/synctest"
	"time"

	"github.com/pconn/pconn/internal/driverapi"
)

// Port returns what For gives to a connector that asks for it.
func (p *Pool[C]) Port() driverapi.Port[Lease[C]] { return port[C]{p} }

// SlotOf returns what a driverapi.SlotDialer gets beside that context.
func SlotOf(dialCtx context.Context) driverapi.Slot { return dialCtx.Value(slotKey{}).(slot) }

// Lagging runs f while the registry's clock reads d too early, as it does for a
// goroutine that is descheduled between reading it and getting the lock.
func (r *Registry) Lagging(d time.Duration, f func()) {
	r.moveEpoch(r.epoch.Add(d))
	f()
	r.moveEpoch(r.epoch.Add(-d))
}

// moveEpoch writes while all other goroutines are blocked. The race detector cannot see
// that this also puts it before the timers that fire later.
//
//go:norace
func (r *Registry) moveEpoch(to time.Time) {
	synctest.Wait()
	r.epoch = to
}

// ForTenant returns the pool that a router would use.
func (p *Pool[C]) ForTenant(tenant driverapi.Tenant) *Pool[C] {
	return p.Port().ForTenant(tenant).(port[C]).Pool
}
