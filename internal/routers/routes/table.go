// Package routes remembers where each tenant of a router is. It knows no database.
package routes

import (
	"context"
	"fmt"
	"maps"
	"sync"
	"sync/atomic"
	"time"

	"github.com/pconn/pconn/internal/driverapi"
	"github.com/pconn/pconn/internal/routers"
)

// sweepEvery is how long a route stays unused, at least, before it is forgotten. After twice
// that time it is gone.
const sweepEvery = 10 * time.Minute

// Destination is a driver's way to one tenant's pools.
type Destination interface {
	// Selected tells whether an operator has acted on one of those pools. It must not block.
	Selected(driverapi.Selection) bool
}

// Route is one answer to where a tenant is.
type Route[D Destination] struct {
	To        D
	forgotten chan struct{}
	used      atomic.Bool // since the last sweep
}

// Forgotten is closed once the route is to get no more callers. It suits driverapi.Call.Leave.
func (r *Route[D]) Forgotten() <-chan struct{} { return r.forgotten }

// IsForgotten tells whether [Route.Forgotten] is closed.
func (r *Route[D]) IsForgotten() bool {
	select {
	case <-r.forgotten:
		return true
	default:
		return false
	}
}

// Table has a router's routes. It needs no closing.
type Table[D Destination] struct {
	resolve  func(ctx context.Context, tenant string) (D, error)
	listener routers.Listener

	mu       sync.RWMutex
	routes   map[string]*Route[D]
	lookups  map[string]*lookup[D] // under way, for names that have no route
	sweeping bool                  // a sweep is scheduled
}

// New returns a table that asks resolve for the routes that it lacks, and that hears of every
// registry's Hold, Retire and Offboard.
func New[D Destination](resolve func(ctx context.Context, tenant string) (D, error)) *Table[D] {
	t := &Table[D]{resolve: resolve, routes: map[string]*Route[D]{}, lookups: map[string]*lookup[D]{}}
	t.listener.Forget = t.forgetSelected
	routers.Add(&t.listener)
	return t
}

// Find returns the tenant's route. For an empty name the error is pool.ErrNoTenant.
func (t *Table[D]) Find(ctx context.Context, tenant string) (*Route[D], error) {
	t.mu.RLock()
	route := t.routes[tenant]
	t.mu.RUnlock()
	if route == nil {
		return t.await(ctx, tenant)
	}
	if !route.used.Load() { // Most calls then write nothing that other processors read.
		route.used.Store(true)
	}
	return route, nil
}

// await waits for a look-up whose answer counts.
func (t *Table[D]) await(ctx context.Context, tenant string) (*Route[D], error) {
	if err := checkName(tenant); err != nil {
		return nil, err
	}
	for ctx.Err() == nil {
		route, l := t.routeOrLookup(ctx, tenant)
		if route != nil {
			return route, nil
		}
		select {
		case <-l.done:
			if l.err != nil {
				return nil, l.err
			}
		case <-ctx.Done():
		}
	}
	return nil, fmt.Errorf("pconn: gave up waiting for the route of tenant %q: %w", tenant, ctx.Err())
}

// Forget drops the tenant's route, and the answer of a look-up that is under way.
func (t *Table[D]) Forget(tenant string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.dropRouteLocked(tenant)
	t.dropLookupLocked(tenant)
}

func (t *Table[D]) forgetSelected(selection driverapi.Selection) {
	t.mu.Lock()
	defer t.mu.Unlock()
	dropIfSelected := func(tenant string) {
		if route := t.routes[tenant]; route != nil && route.To.Selected(selection) {
			t.dropRouteLocked(tenant)
		}
	}
	if selection.Tenant != "" {
		dropIfSelected(selection.Tenant)
		t.dropLookupLocked(selection.Tenant)
		return
	}
	for tenant := range t.routes {
		dropIfSelected(tenant)
	}
	for tenant := range t.lookups { // Nobody knows yet where these lead.
		t.dropLookupLocked(tenant)
	}
}

func (t *Table[D]) addRouteLocked(tenant string, to D) {
	route := &Route[D]{To: to, forgotten: make(chan struct{})}
	route.used.Store(true)
	t.routes[tenant] = route
	t.scheduleSweepLocked()
}

func (t *Table[D]) dropRouteLocked(tenant string) {
	if route := t.routes[tenant]; route != nil {
		close(route.forgotten)
		delete(t.routes, tenant)
	}
}

// scheduleSweepLocked sets no timer for an empty table, which can therefore be collected.
func (t *Table[D]) scheduleSweepLocked() {
	if !t.sweeping && len(t.routes) > 0 {
		t.sweeping = true
		time.AfterFunc(sweepEvery, t.sweep)
	}
}

// sweep forgets the routes that nobody has used since the last sweep.
func (t *Table[D]) sweep() {
	t.mu.Lock()
	defer t.mu.Unlock()
	before := len(t.routes)
	for tenant, route := range t.routes {
		if wasUsed := route.used.Swap(false); !wasUsed {
			t.dropRouteLocked(tenant)
		}
	}
	if len(t.routes) < before/2 { // A map never gives memory back.
		t.routes = maps.Collect(maps.All(t.routes))
	}
	t.sweeping = false
	t.scheduleSweepLocked()
}
