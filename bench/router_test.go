package bench

import (
	"context"
	"database/sql"
	"fmt"
	"testing"

	"github.com/pconn/pconn/drivers/mysql"
	"github.com/pconn/pconn/internal/testing/must"
	"github.com/pconn/pconn/internal/testing/testreg"
	"github.com/pconn/pconn/pool"
)

func routedDB(b *testing.B, router *mysql.Router) *sql.DB {
	db := router.OpenDB()
	b.Cleanup(func() { must.OK(b, db.Close()) })
	return db
}

// source has the account app, and a registry of its own.
func (r moveRig) source(database string, reuse mysql.Reuse, opts pool.Options) *mysql.Source {
	opts.Registry = testreg.New(r.b, pool.Config{MaxConnsPerServer: moveBudget})
	return must.Get(mysql.New(mysql.Config{
		DSN: "app@tcp(" + r.addr + ")/" + database, Password: "secret", TLS: r.ca.ClientConfig(), Reuse: reuse, Pool: opts,
	}))(r.b)
}

// routingSchemas reads each tenant's own schema through one *sql.DB.
func (r moveRig) routingSchemas() tenantOp {
	parent := r.source("", mysql.ReuseDatabases, pool.Options{})
	db := routedDB(r.b, mysql.NewRouter(func(_ context.Context, tenant string) (*mysql.Source, error) {
		return parent.Tenant(mysql.Tenant{User: "app", Database: tenant})
	}))
	return func(ctx context.Context, tenant string) error {
		var name string
		if err := db.QueryRowContext(pool.WithTenant(ctx, tenant), pointQuery).Scan(&name); err != nil || name == tenant {
			return err
		}
		return fmt.Errorf("%s has read the item of %s", tenant, name)
	}
}

// BenchmarkRouter has 32 callers serve 2,000 tenants over TLS, with a budget of 100.
func BenchmarkRouter(b *testing.B) {
	rig, _ := startMoveRig(b)
	names := shuffledTenants(moveTenants)
	compare := func(name string, setUp func(r moveRig) (peer, ours op)) {
		b.Run("case="+name, func(b *testing.B) { // Its end closes the pools.
			peer, ours := setUp(moveRig{b, rig.ca, rig.addr})
			// The pools fill, the routes are resolved and the server opens its tables.
			crowd(b, moveCallers, 4*moveTenants, peer)
			crowd(b, moveCallers, 4*moveTenants, ours)
			for range *rounds {
				b.Run("impl=plain", fixed("plain", moveCallers, peer).run)
				b.Run("impl=pconn", fixed("pconn", moveCallers, ours).run)
			}
		})
	}
	oneDatabase := func(load func(*testing.B, *sql.DB) op) func(moveRig) (peer, ours op) {
		return func(r moveRig) (peer, ours op) {
			plain := sized(r.b, r.plain("app", "shop"), moveBudget)
			routed := routedDB(r.b, oneSourceRouter(r.source("shop", mysql.ReuseNone, skipPings)))
			return load(r.b, plain), eachTenant(names, asTenant(load(r.b, routed)))
		}
	}

	compare("A schema each", func(r moveRig) (peer, ours op) {
		return eachTenant(names, r.using()), eachTenant(names, r.routingSchemas())
	})
	compare("One database, text", oneDatabase(func(_ *testing.B, db *sql.DB) op { return query(db) }))
	compare("One database, prepared", oneDatabase(func(b *testing.B, db *sql.DB) op {
		stmt := must.Get(db.Prepare("SELECT name FROM items WHERE id = ?"))(b)
		return func(ctx context.Context) error {
			var name string
			return stmt.QueryRowContext(ctx, 1).Scan(&name)
		}
	}))
}
