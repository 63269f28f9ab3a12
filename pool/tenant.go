package pool

import (
	"context"
	"sync/atomic"
)

type tenantKey struct{}

// tenantCall is what one call of WithTenant has put into a context. It stands for one request.
type tenantCall struct {
	name   string
	leases atomic.Int32 // that the request has out
}

// WithTenant returns a context whose calls a router sends to that tenant. The name is
// case-sensitive text of at most 256 bytes, with no white space around it. A router refuses any other.
//
// Call it once for each request. [Registry.Hold] takes calls with the same context for the same
// request, and lets one finish that has a connection already.
func WithTenant(ctx context.Context, name string) context.Context {
	return context.WithValue(ctx, tenantKey{}, &tenantCall{name: name})
}

// TenantOf returns the name that [WithTenant] has put into ctx, or "".
func TenantOf(ctx context.Context) string {
	if call := tenantCallOf(ctx); call != nil {
		return call.name
	}
	return ""
}

func tenantCallOf(ctx context.Context) *tenantCall {
	call, _ := ctx.Value(tenantKey{}).(*tenantCall)
	return call
}

// countLeases notes that the request has taken or returned leases. The call may be nil.
func (t *tenantCall) countLeases(n int32) {
	if t != nil {
		t.leases.Add(n)
	}
}

func (t *tenantCall) holdsLeases() bool { return t != nil && t.leases.Load() > 0 }
