package bench

import (
	"context"
	"fmt"
	"math/rand/v2"
	"runtime"
	"sync/atomic"
	"testing"

	"github.com/pconn/pconn/drivers/mysql"
	"github.com/pconn/pconn/internal/testing/must"
	"github.com/pconn/pconn/internal/testing/testreg"
	"github.com/pconn/pconn/pool"
)

// shuffledTenants returns the names of n tenants, in random order.
func shuffledTenants(n int) []string {
	names := make([]string, n)
	for i, tenant := range rand.New(rand.NewPCG(1, 1)).Perm(n) {
		names[i] = fmt.Sprint("t", tenant)
	}
	return names
}

// eachTenant gives each request to the next of the tenants.
func eachTenant(names []string, do tenantOp) op {
	var sent atomic.Int64
	return func(ctx context.Context) error { return do(ctx, names[int(sent.Add(1))%len(names)]) }
}

// asTenant names the tenant in the context of each request, as middleware does.
func asTenant(do op) tenantOp {
	return func(ctx context.Context, tenant string) error { return do(pool.WithTenant(ctx, tenant)) }
}

// oneSourceRouter sends all tenants to the same database.
func oneSourceRouter(src *mysql.Source) *mysql.Router {
	return mysql.NewRouter(func(context.Context, string) (*mysql.Source, error) { return src, nil })
}

// BenchmarkRoutedKeys has one caller borrow and return a connection for each tenant of one
// database in turn. It also weighs the tenants, once each has been served and is idle.
func BenchmarkRoutedKeys(b *testing.B) {
	const few, many = 1000, 100_000
	_, dsn := startMySQL(b, nil)
	checkouts := func(tenants int) op {
		opts := skipPings
		opts.Registry = testreg.New(b, pool.Config{})
		router := oneSourceRouter(must.Get(mysql.New(mysql.Config{DSN: dsn, Pool: opts}))(b))
		return eachTenant(shuffledTenants(tenants), asTenant(connecting(router.Connect)))
	}
	amongFew, amongMany := checkouts(few), checkouts(many)
	crowd(b, 1, few, amongFew)

	crowd(b, 1, 1, amongMany) // The connection is no tenant's cost.
	bytesBefore, goroutinesBefore := liveBytes(), runtime.NumGoroutine()
	crowd(b, 1, many, amongMany)
	bytes, goroutines := liveBytes()-bytesBefore, runtime.NumGoroutine()-goroutinesBefore

	versus(b, "100,000", fixed("few", 1, amongFew), fixed("many", 1, amongMany))
	b.Run("case=100,000/impl=idle", func(b *testing.B) {
		b.ReportMetric(bytes/many, "B/tenant")
		b.ReportMetric(float64(goroutines), "goroutines")
	})
}
