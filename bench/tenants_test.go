package bench

import (
	"context"
	"database/sql"
	"math/rand/v2"
	"sync/atomic"
	"testing"

	"github.com/pconn/pconn/internal/testing/must"
	"github.com/pconn/pconn/internal/testing/testreg"
	"github.com/pconn/pconn/pool"
)

const (
	tenants  = 200
	requests = 6400
)

// serve sends the requests from 400 callers, each to the tenant that next draws, and
// reports how many failed.
func serve(b *testing.B, dbs []*sql.DB, next func() int, around func(op) op) {
	order := make([]int, requests)
	for i := range order {
		order[i] = next()
	}
	var sent, failed atomic.Int64
	b.ResetTimer()
	crowd(b, 400, requests, around(func(ctx context.Context) error {
		if query(dbs[order[sent.Add(1)-1]])(ctx) != nil {
			failed.Add(1)
		}
		return nil
	}))
	b.StopTimer()
	b.ReportMetric(float64(failed.Load()), "errors")
}

func directly(do op) op { return do }

// throttled lets 100 calls run at once.
func throttled(do op) op {
	slots := make(chan struct{}, 100)
	return func(ctx context.Context) error {
		select {
		case slots <- struct{}{}:
			defer func() { <-slots }()
			return do(ctx)
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

func BenchmarkTenants(b *testing.B) {
	srv, _ := startMySQL(b, nil)
	dsns := tenantDSNs(b, srv, tenants)
	for _, spread := range []string{"uniform", "skewed"} {
		with := func(name string, around func(op) op, open func(b *testing.B, reg *pool.Registry, dsn string) *sql.DB) contender {
			return contender{name, func(b *testing.B) {
				reg, dbs := testreg.New(b, pool.Config{MaxConnsPerServer: 100}), make([]*sql.DB, tenants)
				for i, dsn := range dsns {
					dbs[i] = open(b, reg, dsn)
				}
				random := rand.New(rand.NewPCG(1, 1))
				next := func() int { return random.IntN(tenants) }
				if zipf := rand.NewZipf(random, 1.1, 1, tenants-1); spread == "skewed" {
					next = func() int { return int(zipf.Uint64()) }
				}
				awaitQuiet(b, srv)
				before := must.Get(srv.Status(b.Context(), "Connections"))(b)
				serve(b, dbs, next, around)
				b.ReportMetric(float64(must.Get(srv.Status(b.Context(), "Connections"))(b)-before)/requests, "dials/request")
			}}
		}
		versus(b, spread,
			with("plain", directly, func(b *testing.B, _ *pool.Registry, dsn string) *sql.DB { return plainDB(b, dsn, 10) }),
			with("semaphore", throttled, func(b *testing.B, _ *pool.Registry, dsn string) *sql.DB { return plainDB(b, dsn, 0) }),
			with("pconn", directly, func(b *testing.B, reg *pool.Registry, dsn string) *sql.DB {
				return pconnDB(b, dsn, pool.Options{Registry: reg})
			}))
	}
}
