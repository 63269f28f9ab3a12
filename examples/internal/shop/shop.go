// Package shop is the example service. Each tenant has an account and a database
// of its own on MySQL (orders) and on MongoDB (visits), and all of them share one
// budget per server.
package shop

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/pconn/pconn/drivers/mongo"
	"github.com/pconn/pconn/drivers/mysql"
	"github.com/pconn/pconn/metrics"
	"github.com/pconn/pconn/pool"
	"github.com/pconn/pconn/scope"
	"github.com/pconn/pconn/status"
)

const (
	// Tenants is how many tenants there are.
	Tenants = 12
	// Budget is how many sockets they may have on each server, all together.
	Budget = 48
)

// Tenant returns the name of tenant i, which is also that of its accounts and
// databases.
func Tenant(i int) string { return fmt.Sprintf("shop%02d", i+1) }

// Config says where the servers are.
type Config struct {
	// MySQLDSN and MongoURI log in as administrators, who create the tenants.
	MySQLDSN, MongoURI string
	// Password is that of every tenant's accounts.
	Password string
}

// Shop is the service, as an [http.Handler].
type Shop struct {
	http.Handler
	// Registry owns every connection of the service.
	Registry *pool.Registry

	tenants map[string]*tenant
}

// tenant holds no connection, so an idle one costs next to nothing.
type tenant struct {
	orders  *sql.DB       // as code written for database/sql has it
	reports *mysql.Source // the same account, in a pool of its own
	visits  *mongo.Source
}

// New creates the tenants where they are missing, and returns the service.
func New(ctx context.Context, cfg Config, logger *slog.Logger) (*Shop, error) {
	if err := createTenants(ctx, cfg); err != nil {
		return nil, err
	}
	reg, err := pool.NewRegistry(pool.Config{MaxConnsPerServer: Budget, Logger: logger})
	if err != nil {
		return nil, err
	}
	s := &Shop{Registry: reg, tenants: map[string]*tenant{}}
	for i := range Tenants {
		if s.tenants[Tenant(i)], err = newTenant(reg, cfg, Tenant(i)); err != nil {
			return nil, errors.Join(err, s.Close(ctx))
		}
	}

	collectors := prometheus.NewRegistry()
	collectors.MustRegister(metrics.NewCollector(reg, metrics.Options{}))

	mux := http.NewServeMux()
	mux.Handle("GET /tenants/{tenant}", s.route((*tenant).summary))
	mux.Handle("POST /tenants/{tenant}/orders", s.route((*tenant).order))
	mux.Handle("GET /tenants/{tenant}/report", s.route((*tenant).report))
	// A real service keeps these on a port that only operators reach.
	mux.Handle("GET /metrics", promhttp.HandlerFor(collectors, promhttp.HandlerOpts{}))
	mux.Handle("GET /status", status.NewHandler(reg))
	mux.Handle("GET /{$}", http.RedirectHandler("/status", http.StatusFound))
	// Whatever a request borrows goes back when it ends, even after a panic.
	s.Handler = scope.Middleware(mux)
	return s, nil
}

func newTenant(reg *pool.Registry, cfg Config, name string) (*tenant, error) {
	opts := pool.Options{Registry: reg, MaxOpen: 4, LeakAfter: time.Minute}
	// The fields override the string, so one string serves every tenant.
	account := mysql.Config{DSN: cfg.MySQLDSN, User: name, Password: cfg.Password, Database: name, Pool: opts}
	orders, err := mysql.New(account)
	if err != nil {
		return nil, err
	}
	// Too generous on purpose: one tenant's reports can fill the budget, which gives
	// the status page something to show.
	account.Pool.PersistID, account.Pool.MaxOpen = "reports", 2*Budget
	reports, err := mysql.New(account)
	if err != nil {
		return nil, err
	}
	visits, err := mongo.New(mongo.Config{URI: cfg.MongoURI, User: name, Password: cfg.Password, Database: name, Pool: opts})
	if err != nil {
		return nil, err
	}
	return &tenant{orders.OpenDB(), reports, visits}, nil
}

// Close closes every connection, waiting for those in use until ctx ends.
func (s *Shop) Close(ctx context.Context) error {
	for _, t := range s.tenants {
		if t != nil {
			t.orders.Close()
		}
	}
	return s.Registry.Shutdown(ctx)
}
