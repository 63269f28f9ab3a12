package bench

import (
	"cmp"
	"context"
	"database/sql"
	"fmt"
	"math/rand/v2"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	gomysql "github.com/go-sql-driver/mysql"

	"github.com/pconn/pconn/drivers/mysql"
	"github.com/pconn/pconn/internal/testing/cert"
	"github.com/pconn/pconn/internal/testing/must"
	"github.com/pconn/pconn/internal/testing/server"
	"github.com/pconn/pconn/internal/testing/testreg"
	"github.com/pconn/pconn/pool"
)

const (
	moveTenants = 2000
	moveBudget  = 100
	moveCallers = 32
	moveTurn    = 300 * time.Millisecond
)

// tenantOp is one request of a tenant, whose account and database have its name.
type tenantOp func(ctx context.Context, tenant string) error

// moveRig is a way to a server that has the tenants.
type moveRig struct {
	b    *testing.B
	ca   *cert.CA
	addr string
}

func startMoveRig(b *testing.B) (moveRig, *server.MySQL) {
	ca := cert.NewCA(b)
	// Both contenders keep their connections, and the server keeps every table open.
	srv, _ := startMySQL(b, ca.Server(b), "--max-connections=500", "--innodb-file-per-table=OFF",
		"--schema-definition-cache=4000", "--table-definition-cache=4000", "--table-open-cache=20000", "--table-open-cache-instances=2",
		"--innodb-flush-log-at-trx-commit=0")
	must.Get(srv.Admin.Exec("GRANT SELECT ON `t%`.* TO app"))(b)
	for i := range moveTenants {
		name := fmt.Sprint("t", i)
		must.Get(srv.Admin.Exec("CREATE DATABASE " + name))(b)
		must.Get(srv.Admin.Exec(fmt.Sprintf("CREATE TABLE %s.items (id INT PRIMARY KEY) SELECT 1 AS id, '%[1]s' AS name", name)))(b)
	}
	return moveRig{b, ca, srv.Addr}, srv
}

// addAccounts gives each tenant an account of its own, which takes longer than all else.
func (r moveRig) addAccounts(srv *server.MySQL) {
	var accounts []string
	for i := range moveTenants {
		accounts = append(accounts, fmt.Sprint("t", i, " IDENTIFIED BY 'secret'"))
	}
	must.Get(srv.Admin.Exec("CREATE USER " + strings.Join(accounts, ", ")))(r.b)
	for i := range moveTenants {
		must.Get(srv.Admin.Exec(fmt.Sprintf("GRANT SELECT ON t%d.* TO t%[1]d", i)))(r.b)
	}
	// The first login of an account is a slow one, and is no contender's fault.
	var next atomic.Int64
	dial := r.dialing("")
	crowd(r.b, 4, moveTenants, func(ctx context.Context) error { return dial(ctx, fmt.Sprint("t", next.Add(1)-1)) })
}

func readOwnItem(ctx context.Context, conn *sql.Conn, tenant string) error {
	var name string
	if err := conn.QueryRowContext(ctx, pointQuery).Scan(&name); err != nil || name == tenant {
		return err
	}
	return fmt.Errorf("%s has read the item of %s", tenant, name)
}

func (r moveRig) plain(user, database string) *sql.DB {
	cfg := gomysql.NewConfig()
	cfg.User, cfg.Passwd, cfg.Addr, cfg.DBName, cfg.TLS = user, "secret", r.addr, database, r.ca.ClientConfig()
	return sql.OpenDB(must.Get(gomysql.NewConnector(cfg))(r.b))
}

// using is what people write by hand for a schema per tenant.
func (r moveRig) using() tenantOp {
	db := sized(r.b, r.plain("app", ""), moveBudget)
	return func(ctx context.Context, tenant string) error {
		conn, err := db.Conn(ctx)
		if err != nil {
			return err
		}
		defer conn.Close()
		if _, err := conn.ExecContext(ctx, "USE "+tenant); err != nil {
			return err
		}
		return readOwnItem(ctx, conn, tenant)
	}
}

// dialing logs in for each request. An empty user is the tenant's own.
func (r moveRig) dialing(user string) tenantOp {
	return func(ctx context.Context, tenant string) error {
		db := r.plain(cmp.Or(user, tenant), tenant)
		defer db.Close()
		conn, err := db.Conn(ctx)
		if err != nil {
			return err
		}
		defer conn.Close()
		return readOwnItem(ctx, conn, tenant)
	}
}

// moving asks the parent for the tenant's source in each request. An empty user is the tenant's own.
func (r moveRig) moving(reuse mysql.Reuse, user string, first ...string) tenantOp {
	parent := must.Get(mysql.New(mysql.Config{
		DSN: "tcp(" + r.addr + ")/", Password: "secret", TLS: r.ca.ClientConfig(), Reuse: reuse,
		Pool: pool.Options{Registry: testreg.New(r.b, pool.Config{MaxConnsPerServer: moveBudget})},
	}))(r.b)
	return func(ctx context.Context, tenant string) error {
		src, err := parent.Tenant(mysql.Tenant{User: cmp.Or(user, tenant), Database: tenant})
		if err != nil {
			return err
		}
		conn, err := src.Connect(ctx)
		if err != nil {
			return err
		}
		defer conn.Close()
		for _, statement := range first {
			if _, err := conn.ExecContext(ctx, statement); err != nil {
				return err
			}
		}
		return readOwnItem(ctx, conn.SQL(), tenant)
	}
}

// timed is a contender whose turns have a fixed length, since one is many times as fast as the other.
func timed(b *testing.B, name string, order []string, do tenantOp) contender {
	var sent atomic.Int64
	turn := func(b *testing.B) {
		before, start := sent.Load(), time.Now()
		var callers sync.WaitGroup
		for range moveCallers {
			callers.Go(func() {
				ctx, cancel := context.WithCancel(context.Background())
				defer cancel()
				for time.Since(start) < moveTurn {
					if err := do(ctx, order[int(sent.Add(1))%len(order)]); err != nil {
						b.Error(err)
						return
					}
				}
			})
		}
		callers.Wait()
		b.ReportMetric(float64(time.Since(start))/float64(sent.Load()-before), "ns/op")
	}
	turn(b) // The pool fills, and the tenants' sources are made.
	turn(b)
	return contender{name, turn}
}

// BenchmarkMoves has 32 callers serve 2,000 tenants over TLS, with a budget of 100 and pings on.
func BenchmarkMoves(b *testing.B) {
	near, srv := startMoveRig(b)
	near.addAccounts(srv)
	link, _ := proxied(b, srv.Addr, "")
	link.SetDelay(500 * time.Microsecond)

	random := rand.New(rand.NewPCG(1, 1))
	zipf := rand.NewZipf(random, 1.1, 1, moveTenants-1)
	var uniform, skewed []string
	for range 1 << 16 {
		uniform = append(uniform, fmt.Sprint("t", random.IntN(moveTenants)))
		skewed = append(skewed, fmt.Sprint("t", zipf.Uint64()))
	}
	// A handshake is most of a dial, so the kind of the server's key matters.
	rsa, ecdsa := near.ca.RSAServer(b), near.ca.Server(b)
	type traffic struct {
		name, addr string
		order      []string
		cert       *cert.Cert
	}
	even, zipfian := traffic{"uniform", srv.Addr, uniform, rsa}, traffic{"skewed", srv.Addr, skewed, rsa}
	distant, cheapHandshake := traffic{"1 ms away", link.Addr(), uniform, rsa}, traffic{"ECDSA", srv.Addr, uniform, ecdsa}
	const change = "SET time_zone = '+01:00'"
	for _, layout := range []struct {
		name       string
		peer, ours func(moveRig) tenantOp
		loads      []traffic
	}{
		{
			"Schemas against USE",
			moveRig.using,
			func(r moveRig) tenantOp { return r.moving(mysql.ReuseDatabases, "app") },
			[]traffic{even, zipfian, distant},
		},
		{
			"Accounts against a dial",
			func(r moveRig) tenantOp { return r.dialing("") },
			func(r moveRig) tenantOp { return r.moving(mysql.ReuseAccounts, "") },
			[]traffic{even, distant, cheapHandshake},
		},
		{
			"Changed sessions against a dial",
			func(r moveRig) tenantOp { return r.moving(mysql.ReuseNone, "", change) },
			func(r moveRig) tenantOp { return r.moving(mysql.ReuseAccounts, "", change) },
			[]traffic{even},
		},
	} {
		for _, load := range layout.loads {
			b.Run("case="+layout.name+", "+load.name, func(b *testing.B) { // Its end closes the pools.
				must.Get(srv.Admin.Exec("SET GLOBAL ssl_cert = ?, GLOBAL ssl_key = ?", load.cert.CertFile, load.cert.KeyFile))(b)
				must.Get(srv.Admin.Exec("ALTER INSTANCE RELOAD TLS"))(b)
				r := moveRig{b, near.ca, load.addr}
				contenders := []contender{timed(b, "plain", load.order, layout.peer(r)), timed(b, "pconn", load.order, layout.ours(r))}
				for range *rounds {
					for _, c := range contenders {
						b.Run("impl="+c.name, c.run)
					}
				}
			})
		}
	}
}

// BenchmarkTenantCount has the same callers serve more and more schemas.
func BenchmarkTenantCount(b *testing.B) {
	r, _ := startMoveRig(b)
	random := rand.New(rand.NewPCG(1, 1))
	for _, tenants := range []int{10, 50, 200, 2000} {
		order := make([]string, 1<<14)
		for i := range order {
			order[i] = fmt.Sprint("t", random.IntN(tenants))
		}
		b.Run(fmt.Sprint("case=", tenants), func(b *testing.B) { // Its end closes the pools.
			r.b = b
			contenders := []contender{
				timed(b, "USE", order, r.using()), timed(b, "dial", order, r.dialing("app")),
				timed(b, "pconn", order, r.moving(mysql.ReuseNone, "app")), timed(b, "reuse", order, r.moving(mysql.ReuseDatabases, "app")),
			}
			for range *rounds {
				for _, c := range contenders {
					b.Run("impl="+c.name, c.run)
				}
			}
		})
	}
}
