package main

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"
	"time"

	"github.com/pconn/pconn/pool"
)

const (
	// holdPatience outlasts a surge's leases, but not every fault.
	holdPatience = time.Second
	// holdLength is the longest that a tenant stays held.
	holdLength = 200 * time.Millisecond
)

// isRouted picks about half of the tenants. It takes them in pairs, so that each kind of
// account, of reuse and of pool options is among them, and among the others.
func isRouted(tenant int) bool { return tenant%4 < 2 }

func anyRoutedTenant() int {
	for {
		if tenant := rand.IntN(tenants); isRouted(tenant) {
			return tenant
		}
	}
}

// withTenant names a routed tenant in ctx. It is called once for each request.
func withTenant(ctx context.Context, tenant int) context.Context {
	if !isRouted(tenant) {
		return ctx
	}
	return pool.WithTenant(ctx, tenantName(tenant))
}

// resolveAmong returns a router's resolve function, which finds a tenant's source by its name.
func resolveAmong[S any](sources *[tenants]*S) func(context.Context, string) (*S, error) {
	return func(_ context.Context, name string) (*S, error) {
		for tenant, source := range sources {
			if tenantName(tenant) == name {
				return source, nil
			}
		}
		return nil, fmt.Errorf("%w: a router asked for the unknown tenant %q", errBroken, name)
	}
}

// holdUntil holds and releases one routed tenant after another, whatever the faults are doing.
func (t *target) holdUntil(ctx context.Context, end time.Time) error {
	for time.Now().Before(end) && ctx.Err() == nil {
		time.Sleep(rand.N(500 * time.Millisecond))
		if err := t.holdTenant(ctx, anyRoutedTenant()); err != nil {
			return fmt.Errorf("%v: %w", t.db, err)
		}
	}
	return ctx.Err()
}

// holdTenant allows a hold to time out or to report a missed kill, since a fault can cause
// either. While a hold lasts, its tenant must get no connection.
func (t *target) holdTenant(ctx context.Context, tenant int) error {
	name := tenantName(tenant)
	draining, cancel := context.WithTimeout(ctx, holdPatience)
	defer cancel()
	t.holdsTried.Add(1)
	release, err := t.reg.Hold(draining, pool.Match{Server: t.proxy.Addr(), Tenant: name})
	if err != nil {
		// A missed kill has no error value of its own.
		if errors.Is(err, context.DeadlineExceeded) || strings.Contains(err.Error(), "could not be killed") {
			return nil
		}
		return fmt.Errorf("holding %s: %w", name, err)
	}
	defer release()
	t.holdsWon.Add(1)

	held, cancel := context.WithTimeout(withTenant(ctx, tenant), rand.N(holdLength))
	defer cancel()
	if conn, err := t.db.hold(held, tenant); err == nil {
		return errors.Join(fmt.Errorf("%w: %s got a connection while it was held", errBroken, name), conn.Close())
	}
	return nil
}
