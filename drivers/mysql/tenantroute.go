package mysql

import (
	"context"
	"errors"
	"slices"
	"sync"

	"github.com/pconn/pconn/drivers/mysql/internal/route/roles"
	"github.com/pconn/pconn/internal/driverapi"
	"github.com/pconn/pconn/internal/sqlconn"
)

// tenantRoute is a tenant's own pools on a Source. It implements routes.Destination.
type tenantRoute struct {
	lender  sqlconn.Lender
	members []*member   // one for each host
	kept    *keptPlaces // nil except under KeepSessions
}

// resolver makes a Router's routes.
type resolver struct {
	resolve func(ctx context.Context, tenant string) (*Source, error)

	// kept outlasts the routes, so that a tenant who has moved is told of the session left behind.
	mu   sync.Mutex
	kept map[string]*keptPlaces
}

func (r *resolver) route(ctx context.Context, tenant string) (*tenantRoute, error) {
	if r.resolve == nil {
		return nil, errors.New("NewRouter was given a nil function")
	}
	// The answer serves later callers too, so a catalogue must not be read from a replica on the
	// first one's account. It might name the server that the tenant has just left.
	src, err := r.resolve(WithTarget(ctx, 0), tenant)
	if err != nil {
		return nil, err
	}
	if src == nil || len(src.members) == 0 {
		return nil, errors.New("resolve returned neither an error nor a Source from mysql.New or Source.Tenant")
	}

	to := new(tenantRoute)
	if src.members[0].connector.sessions == KeepSessions {
		to.kept = r.keptPlacesOf(tenant)
	}
	for _, m := range src.members {
		own := *m
		own.pool = m.pool.ForTenant(driverapi.Tenant{Name: tenant, KeepsSessions: to.kept != nil})
		to.members = append(to.members, &own)
	}
	to.lender = to.members[0].pool
	if c, isList := src.source.Pool.(*chooser); isList {
		own := *c.listed
		own.members, own.kept = to.members, to.kept
		to.lender = &chooser{listed: &own, target: c.target}
	}
	return to, nil
}

func (r *resolver) keptPlacesOf(tenant string) *keptPlaces {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.kept == nil {
		r.kept = map[string]*keptPlaces{}
	}
	if r.kept[tenant] == nil {
		r.kept[tenant] = &keptPlaces{tenant: tenant}
	}
	return r.kept[tenant]
}

// Selected implements routes.Destination.
func (t *tenantRoute) Selected(selection driverapi.Selection) bool {
	return slices.ContainsFunc(t.members, func(m *member) bool { return m.pool.Selected(selection) })
}

func (t *tenantRoute) acquire(ctx context.Context, call driverapi.Call) (lease, error) {
	l, err := t.lender.Acquire(ctx, call)
	if err == nil && t.kept != nil {
		t.noteKept(l)
	}
	return l, err
}

// noteKept tells a kept session whose it is, and follows where the tenant's sessions are.
func (t *tenantRoute) noteKept(l lease) {
	conn := l.Conn()
	if conn == nil { // An operator has ended the lease already.
		return
	}
	s := sessionOf(conn)
	if s.tenant == "" { // Only once, since an operator may be closing a session that has had a lease.
		s.tenant = t.kept.tenant
	}
	if _, followsItself := t.lender.(*chooser); !followsItself {
		t.kept.follow(roles.Primary, &keptPlace{pool: t.members[0].pool, connector: s.connector})
	}
}
