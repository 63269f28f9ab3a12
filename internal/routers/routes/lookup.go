package routes

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"strings"
	"time"

	"github.com/pconn/pconn/internal/borrow"
	"github.com/pconn/pconn/pool"
)

// resolveTimeout bounds a look-up, which no caller's deadline does.
const resolveTimeout = 30 * time.Second

var errResolveTimeout = fmt.Errorf("resolve gave no answer within %v: %w", resolveTimeout, context.DeadlineExceeded)

// lookup is one call of resolve, for all who wait on a name.
type lookup[D Destination] struct {
	cancel context.CancelFunc
	done   chan struct{}
	err    error // set before done is closed. Without one, the waiters look at the table again.
}

// routeOrLookup returns the tenant's route, or else the look-up to wait for.
func (t *Table[D]) routeOrLookup(ctx context.Context, tenant string) (*Route[D], *lookup[D]) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if route := t.routes[tenant]; route != nil {
		return route, nil
	}
	l := t.lookups[tenant]
	if l == nil {
		tenant = strings.Clone(tenant) // It may be a small part of a large request.
		l = &lookup[D]{done: make(chan struct{})}
		ctx, l.cancel = context.WithTimeout(detach(ctx), resolveTimeout)
		t.lookups[tenant] = l
		go t.run(ctx, tenant, l)
	}
	return nil, l
}

// detach keeps the first caller's values, such as its trace, but not its cancellation or its scope.
// It also drops the tenant: a resolve that used the router would otherwise wait for itself.
func detach(ctx context.Context) context.Context {
	return pool.WithTenant(borrow.Without(context.WithoutCancel(ctx)), "")
}

func (t *Table[D]) run(ctx context.Context, tenant string, l *lookup[D]) {
	var none D
	// The waiters are let go in time even if resolve ignores its context.
	stop := context.AfterFunc(ctx, func() { t.finish(tenant, l, none, errResolveTimeout) })
	to, err := none, errors.New("resolve ended its goroutine")
	defer func() {
		if value := recover(); value != nil {
			err = panicError(value)
		}
		stop()
		t.finish(tenant, l, to, err)
	}()
	to, err = t.resolve(ctx, tenant)
}

func panicError(value any) error {
	stack := make([]byte, 4096)
	return fmt.Errorf("resolve panicked: %v\n%s", value, stack[:runtime.Stack(stack, false)])
}

// finish ends a look-up, unless it has been dropped or has timed out.
func (t *Table[D]) finish(tenant string, l *lookup[D], to D, err error) {
	if err != nil { // This runs the user's Error method, so it comes before the lock.
		err = fmt.Errorf("pconn: no route for tenant %q: %w", tenant, err)
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.lookups[tenant] != l {
		return
	}
	if l.err = err; err == nil {
		t.addRouteLocked(tenant, to)
	}
	t.dropLookupLocked(tenant)
}

func (t *Table[D]) dropLookupLocked(tenant string) {
	if l := t.lookups[tenant]; l != nil {
		delete(t.lookups, tenant)
		l.cancel()
		close(l.done)
	}
}
