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
		switch {
		case err == nil && route.IsForgotten():
			giveBack(lease)
		case !errors.Is(err, driverapi.ErrLeft):
			return lease, route.To, err
		}
		call.Waited += time.Since(began)
	}
}
