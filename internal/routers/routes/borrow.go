package routes

import (
	"context"
	"errors"
	"time"

	"github.com/pconn/pconn/internal/driverapi"
)

// Borrow takes a lease where the tenant is now. It calls acquire with the call's Leave and Waited
// set. If the route is forgotten meanwhile, the caller is routed anew, and a lease that came too
// late goes to giveBack unused.
func Borrow[D Destination, L any](
	ctx context.Context, t *Table[D], tenant string, call driverapi.Call,
	acquire func(to D, ctx context.Context, call driverapi.Call) (L, error), giveBack func(L),
) (lease L, to D, err error) {
	var noLease L
	for {
		route, err := t.Find(ctx, tenant)
		if err != nil {
			return noLease, to, err
		}
		began := time.Now()
		call.Leave = route.forgotten
		lease, err := acquire(route.To, ctx, call)
		// Any error of a forgotten route may be the old server's, which is no longer the tenant's.
		switch {
		case !route.IsForgotten():
			return lease, route.To, err
		case err == nil:
			giveBack(lease)
		case ctx.Err() != nil && !errors.Is(err, driverapi.ErrLeft):
			return noLease, route.To, err
		}
		call.Waited += time.Since(began)
	}
}
