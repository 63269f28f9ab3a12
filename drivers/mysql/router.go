package mysql

import (
	"context"
	"database/sql"
	"database/sql/driver"

	"github.com/pconn/pconn/internal/driverapi"
	"github.com/pconn/pconn/internal/routers/routes"
	"github.com/pconn/pconn/internal/sqlconn"
)

// Router sends each statement to the tenant that pool.WithTenant has put into its context. Each
// tenant has a pool of its own, also where several have one Source. A Router holds no connection,
// needs no closing and is safe for concurrent use.
//
// A call with no tenant fails with pool.ErrNoTenant. A Tx or Conn belongs to the tenant who began
// it: there a call with no tenant inherits that one, and a call with another fails with
// pool.ErrWrongTenant.
type Router struct {
	source sqlconn.Source
	routes *routes.Table[*tenantRoute]
}

// NewRouter returns a Router that asks resolve for each tenant's Source. It dials nothing.
//
// resolve runs once for all who wait on a name, and for different names at the same time. Its
// context has the first caller's values, but no tenant or target, and ends after 30 s and not with that
// caller. The answer is remembered until [Router.Forget], until the tenant is retired, off-boarded
// or released from a hold, or until it has gone unused for 10 to 20 minutes. An error or a panic
// reaches the callers as an error, and is not remembered.
func NewRouter(resolve func(ctx context.Context, tenant string) (*Source, error)) *Router {
	resolver := &resolver{resolve: resolve}
	table := routes.New(resolver.route)
	return &Router{
		source: sqlconn.Source{Router: tenantLender{table}, SQLDriver: func() driver.Driver { return sqlDriver{} }},
		routes: table,
	}
}

// OpenDB returns a new *sql.DB for all tenants. The caller closes it, which leaves the
// connections open. Leave its SetMaxOpenConns alone: there all tenants would wait in one queue.
//
// Prepare on it needs no tenant and asks no server, so a mistake in the statement shows when that runs.
func (r *Router) OpenDB() *sql.DB { return r.source.OpenDB() }

// Connect borrows a connection for the tenant of ctx, as [Source.Connect] does.
func (r *Router) Connect(ctx context.Context) (*Conn, error) { return connect(ctx, &r.source) }

// Connector returns the Router as a driver.Connector, as [Source.Connector] does.
func (r *Router) Connector() driver.Connector { return &r.source }

// Forget has the tenant's next call ask for its route again, and routes those who wait anew.
// Leases that are out go on where they are; to wait for them, use pool.Registry.Hold.
func (r *Router) Forget(tenant string) { r.routes.Forget(tenant) }

// tenantLender implements sqlconn.Router.
type tenantLender struct{ routes *routes.Table[*tenantRoute] }

func (t tenantLender) Acquire(ctx context.Context, tenant string, call driverapi.Call) (lease, sqlconn.Lender, error) {
	l, to, err := routes.Borrow(ctx, t.routes, tenant, call, (*tenantRoute).acquire, sqlconn.ReleaseUnused)
	if err != nil {
		return lease{}, nil, err
	}
	return l, to.lender, nil
}

// Screen needs the tenant's route only for a statement that nothing but KeepSessions allows.
func (t tenantLender) Screen(ctx context.Context, tenant, query string) (notable bool, err error) {
	notable, refusal := CleanSessions.screen(query)
	if refusal == nil {
		return notable, nil
	}
	route, err := t.routes.Find(ctx, tenant)
	switch {
	case err != nil:
		return notable, err
	case route.To.kept != nil:
		return notable, nil
	}
	return notable, refusal
}
