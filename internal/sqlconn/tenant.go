package sqlconn

import (
	"context"
	"fmt"

	"github.com/pconn/pconn/internal/driverapi"
	"github.com/pconn/pconn/pool"
)

// Router takes the place of a Source's Pool and Screen, and finds those of each tenant.
type Router interface {
	// Acquire also returns the lender that the lease came from.
	Acquire(ctx context.Context, tenant string, call driverapi.Call) (pool.Lease[*Real], Lender, error)
	// Screen may be given no tenant, for a statement that is prepared for all.
	Screen(ctx context.Context, tenant, query string) (notable bool, err error)
}

// ReleaseUnused is for a Router, and returns a lease that no borrower has seen.
func ReleaseUnused(lease pool.Lease[*Real]) {
	if r := lease.Conn(); r != nil {
		r.returned()
		r.mu.Lock()
		r.pinged = false // The ping will be old by the next lease.
		r.mu.Unlock()
	}
	lease.Release()
}

// bindTenant gives the turn that begins to the tenant of ctx, if the Source is routed.
func (v *virtual) bindTenant(ctx context.Context) {
	if v.source.Router == nil {
		return
	}
	tenant := pool.TenantOf(ctx)
	v.mu.Lock()
	defer v.mu.Unlock()
	v.tenant = tenant
}

// admit returns the tenant of a call, which is always that of its turn. A call that names none
// inherits it, since Tx.Exec passes no context. A turn that began with none takes the first that
// is named: under SetMaxOpenConns, database/sql opens connections with a context of its own.
func (v *virtual) admit(ctx context.Context) (tenant string, err error) {
	if v.source.Router == nil {
		return "", nil
	}
	named := pool.TenantOf(ctx)
	v.mu.Lock()
	defer v.mu.Unlock()
	if v.tenant == "" {
		v.tenant = named
	}
	if named != "" && named != v.tenant {
		return "", fmt.Errorf("%w: it names %.256q, but this one belongs to %.256q", pool.ErrWrongTenant, named, v.tenant)
	}
	return v.tenant, nil
}

// screen admits a call, and has its statement read.
func (v *virtual) screen(ctx context.Context, query string) (statement Statement, err error) {
	tenant, err := v.admit(ctx)
	statement.Text = query
	switch s := v.source; {
	case err != nil:
	case s.Router != nil:
		statement.Notable, err = s.Router.Screen(ctx, tenant, query)
	case s.Screen != nil:
		statement.Notable, err = s.Screen(query)
	}
	return statement, err
}
