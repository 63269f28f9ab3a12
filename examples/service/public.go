package main

import (
	"context"
	"net/http"
	"strconv"
	"time"

	"github.com/pconn/pconn/pool"
)

const requestTimeout = 10 * time.Second

func (s *service) publicRoutes() http.Handler {
	mux := http.NewServeMux()
	mux.Handle("GET /tenants/{tenant}", withTenant(asJSON(s.summary)))
	mux.Handle("POST /tenants/{tenant}/orders", withTenant(asJSON(s.order)))
	mux.Handle("GET /tenants/{tenant}/report", withTenant(asJSON(s.report)))
	return mux
}

// withTenant puts the tenant and a deadline into the request's context. This example believes the
// path. Take your tenant from the caller's login.
func withTenant(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		tenant := r.PathValue("tenant")
		if !tenantName.MatchString(tenant) {
			writeError(w, r, errUnknownTenant)
			return
		}
		ctx, cancel := context.WithTimeout(r.Context(), requestTimeout)
		defer cancel()
		next.ServeHTTP(w, r.WithContext(pool.WithTenant(ctx, tenant)))
	})
}

type figures map[string]int64

func (s *service) summary(r *http.Request) (figures, error) {
	orders, err := queries{s.orders}.countOrders(r.Context())
	if err != nil {
		return nil, err
	}
	// A handle for each request, since a move waits for the tenant's open handles.
	client, err := s.visits.Share(r.Context())
	if err != nil {
		return nil, err
	}
	defer client.Close()
	visits, err := countVisit(r.Context(), client.Database())
	return figures{"orders": orders, "visits": visits}, err
}

func (s *service) order(r *http.Request) (figures, error) {
	cents, err := strconv.Atoi(r.FormValue("cents"))
	inRange := 1 <= cents && cents <= 1_000_000
	if err != nil || !inRange {
		return nil, errBadAmount
	}
	id, err := queries{s.orders}.createOrder(r.Context(), cents)
	return figures{"order": id}, err
}

func (s *service) report(r *http.Request) (figures, error) {
	cents, err := queries{s.orders}.revenue(r.Context())
	return figures{"cents": cents}, err
}
