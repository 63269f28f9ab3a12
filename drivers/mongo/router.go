package mongo

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/pconn/pconn/internal/driverapi"
	"github.com/pconn/pconn/internal/routers/routes"
	"github.com/pconn/pconn/pool"
)

// Router sends each call to the tenant that [pool.WithTenant] has put into its context. Each
// tenant has pools, counters and controls of its own. A Router needs no closing, and is safe for
// concurrent use.
type Router struct {
	routes *routes.Table[*destination]
}

// NewRouter returns a Router that asks resolve where a tenant is. Several tenants may have the
// same Source; pconn does not separate their documents.
//
// resolve runs once for all who wait on a name. Its answer is remembered until [Router.Forget],
// until a hold on the tenant is released, until the tenant is retired or off-boarded, or until it
// has long been unused. Its error or panic reaches the callers, and is not remembered.
func NewRouter(resolve func(ctx context.Context, tenant string) (*Source, error)) *Router {
	return &Router{routes.New(func(ctx context.Context, tenant string) (*destination, error) {
		if resolve == nil {
			return nil, errors.New("NewRouter was given no resolve function")
		}
		source, err := resolve(ctx, tenant)
		if err != nil {
			return nil, err
		}
		if source == nil || source.port == nil {
			return nil, errors.New("resolve returned neither an error nor a Source from New or Source.Tenant")
		}
		return newDestination(source, tenant), nil
	})}
}

// Connect is [Source.Connect] for the context's tenant. Without one, the error is [pool.ErrNoTenant].
func (r *Router) Connect(ctx context.Context) (*Conn, error) {
	return borrowRouted(ctx, r, (*destination).connect, func(c *Conn) { c.lease.Release() })
}

// Share is [Source.Share] for the context's tenant. Without one, the error is [pool.ErrNoTenant].
// Tenants of one account get the same client.
//
// The handle stays on its server, and [pool.Registry.Hold] waits for it. So if the tenant may be
// moved, take one for each request.
func (r *Router) Share(ctx context.Context) (*Shared, error) {
	return borrowRouted(ctx, r, (*destination).share, (*Shared).close)
}

// Forget makes the tenant's next call ask resolve again, and routes anew its callers who wait.
// Handles that are open stay where they are.
func (r *Router) Forget(tenant string) {
	if r.routes != nil {
		r.routes.Forget(tenant)
	}
}

func borrowRouted[H any](ctx context.Context, r *Router, get func(*destination, context.Context, driverapi.Call) (*H, error), giveBack func(*H)) (*H, error) {
	if r.routes == nil {
		return nil, errors.New("pconn: the Router was not made by NewRouter")
	}
	handle, _, err := routes.Borrow(ctx, r.routes, pool.TenantOf(ctx), driverapi.Call{}, get, giveBack)
	return handle, err
}

// destination is the way to one tenant's pools.
type destination struct {
	tenant, database string
	exclusive        port
	lender           func() (*lender, error) // made on first use
}

func newDestination(source *Source, tenant string) *destination {
	return &destination{
		tenant:    tenant,
		database:  source.database,
		exclusive: source.port.ForTenant(driverapi.Tenant{Name: tenant}),
		lender: sync.OnceValues(func() (*lender, error) {
			common, err := source.lender()
			if err != nil {
				return nil, err
			}
			return common.forTenant(tenant), nil
		}),
	}
}

// Selected answers for the pool of shared clients too, which has the same names.
func (d *destination) Selected(s driverapi.Selection) bool { return d.exclusive.Selected(s) }

func (d *destination) connect(ctx context.Context, call driverapi.Call) (*Conn, error) {
	lease, err := d.exclusive.Acquire(ctx, call)
	if err != nil {
		return nil, err
	}
	return &Conn{lease, d.database}, nil
}

func (d *destination) share(ctx context.Context, call driverapi.Call) (*Shared, error) {
	lender, err := d.lender()
	if err != nil {
		return nil, err
	}
	shared, err := lender.share(ctx, call, holder{d.tenant, d.database})
	if err != nil { // It may name only the pool that lends the client to all tenants.
		return nil, fmt.Errorf("%w (for tenant %q)", err, d.tenant)
	}
	return shared, nil
}
