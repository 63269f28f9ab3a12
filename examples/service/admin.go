package main

import (
	"context"
	"net"
	"net/http"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/pconn/pconn/metrics"
	"github.com/pconn/pconn/status"
)

const (
	probeTimeout  = 2 * time.Second
	actionTimeout = time.Minute
)

// adminRoutes name all tenants and servers, so they belong on a port that only operators reach.
func (s *service) adminRoutes() http.Handler {
	collectors := prometheus.NewRegistry()
	collectors.MustRegister(metrics.NewCollector(s.registry, metrics.Options{}))

	mux := http.NewServeMux()
	mux.Handle("GET /metrics", promhttp.HandlerFor(collectors, promhttp.HandlerOpts{}))
	mux.Handle("/status", status.NewAdminHandler(s.registry, operator))
	mux.Handle("GET /{$}", http.RedirectHandler("/status", http.StatusFound))
	mux.HandleFunc("GET /ready", s.ready)
	mux.Handle("GET /tenants", asJSON(s.listTenants))
	mux.Handle("POST /tenants/{tenant}", s.placement(s.addTenant))
	mux.Handle("POST /tenants/{tenant}/move", s.placement(s.moveTenant))
	return http.NewCrossOriginProtection().Handler(mux)
}

// operator lets anybody on this machine act. Put your own login here, above all behind a proxy,
// whose requests all come from this machine.
func operator(r *http.Request) (name string, ok bool) {
	// The check of the host keeps out a web page whose own name resolves to this machine.
	return r.RemoteAddr, isLoopback(r.RemoteAddr) && isLoopback(r.Host)
}

func isLoopback(hostAndPort string) bool {
	host, _, _ := net.SplitHostPort(hostAndPort)
	return host == "localhost" || net.ParseIP(host).IsLoopback()
}

// ready pings only the catalog, since any other server that is down fails only a part of the
// requests. Its class has a connection in reserve, so a busy service still counts as ready.
func (s *service) ready(w http.ResponseWriter, r *http.Request) {
	ctx, cancel := context.WithTimeout(r.Context(), probeTimeout)
	defer cancel()
	if err := s.probe.PingContext(ctx); err != nil {
		http.Error(w, err.Error(), http.StatusServiceUnavailable)
	}
}

func (s *service) listTenants(r *http.Request) (map[string]string, error) {
	return s.catalog.all(r.Context())
}

// placement is the handler of an action that puts a tenant on a shard.
func (s *service) placement(place func(ctx context.Context, tenant, shard string) error) http.Handler {
	return asJSON(func(r *http.Request) (map[string]string, error) {
		if _, ok := operator(r); !ok {
			return nil, errNotAnOperator
		}
		s.placing.Lock()
		defer s.placing.Unlock()
		ctx, cancel := context.WithTimeout(r.Context(), actionTimeout)
		defer cancel()
		tenant, shard := r.PathValue("tenant"), r.FormValue("shard")
		return map[string]string{tenant: shard}, place(ctx, tenant, shard)
	})
}
