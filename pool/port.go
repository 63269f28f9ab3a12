package pool

import (
	"cmp"
	"context"
	"time"

	"github.com/pconn/pconn/internal/driverapi"
)

// port is a pool as pconn's own drivers see it. It implements driverapi.Port.
type port[C any] struct{ *Pool[C] }

func (p port[C]) Acquire(ctx context.Context, call driverapi.Call) (Lease[C], error) {
	return p.acquire(ctx, &call)
}

func (p port[C]) Join(lease Lease[C]) error { return p.join(lease.conn) }

func (p port[C]) Approach(ctx context.Context, call driverapi.Call) (driverapi.Circle, error) {
	return p.approach(ctx, call)
}

func (p port[C]) TakeSeat(ctx context.Context, lease Lease[C], waited time.Duration) (driverapi.Seat, error) {
	return p.takeSeat(ctx, lease.conn, waited)
}

func (p port[C]) ForTenant(tenant driverapi.Tenant) driverapi.Port[Lease[C]] {
	routing := routed
	if tenant.KeepsSessions {
		routing = routedApart
	}
	return port[C]{&Pool[C]{newHandle(newKeyPool(p.source, tenant.Name, routing))}}
}

func (p port[C]) RetireServer(name string) {
	// It fails only after Shutdown.
	_ = p.reg.act(Match{Server: name}, func(m Match) error {
		pools := p.reg.matchingLocked(m)
		p.reg.retireLocked(m, pools)
		return nil
	})
}

func (p port[C]) Selected(s driverapi.Selection) bool {
	m := Match{Server: s.Server, User: s.User, Database: s.Database, PersistID: s.PersistID, Tenant: s.Tenant}
	return s.Registry == p.reg.Done() && m.selects(p.source, p.tenant)
}

func (p port[C]) Access() driverapi.Access {
	p.reg.lock()
	defer p.reg.unlock()
	switch kp, err := p.findLocked(); {
	case err != nil || kp.blocked:
		return driverapi.Blocked
	case kp.leaving > 0:
		return driverapi.Offboarded
	case kp.server.isPausedLocked():
		return driverapi.Paused
	}
	return driverapi.Open
}

func (p port[C]) ReportFailure(ctx context.Context, took time.Duration, err error) {
	p.countFailure(err)
	p.countUnserved(took, true)
	e := p.source.event(p.tenant, cmp.Or(classOf(ctx), p.source.settings.class))
	e.Err, e.Waited, e.Took = err, true, took
	p.reg.emitCheckout(ctx, e)
}

func (p port[C]) SetHosts(list string, hosts []driverapi.Host) {
	r := p.reg
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.clusters, list)
	for _, h := range hosts {
		r.clusters[list] = append(r.clusters[list], HostInfo(h))
	}
}
