package bench

import (
	"context"
	"database/sql"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/pconn/pconn/drivers/mysql"
	"github.com/pconn/pconn/internal/testing/load"
	"github.com/pconn/pconn/internal/testing/must"
	"github.com/pconn/pconn/internal/testing/server"
	"github.com/pconn/pconn/internal/testing/testreg"
	"github.com/pconn/pconn/pool"
)

const (
	movingTenant = "acme"
	copyTime     = 300 * time.Millisecond
)

// A relocation is one way to take a tenant from the first of two servers to the second.
type relocation struct {
	exec func(ctx context.Context, statement string) error
	move func(copyRows func())
}

// swapping copies while the writes go on, and then uses the other handle.
func swapping(b *testing.B, dsns [2]string) relocation {
	var current atomic.Pointer[sql.DB]
	current.Store(plainDB(b, dsns[0], sharedBudget))
	target := plainDB(b, dsns[1], sharedBudget)
	return relocation{
		exec: func(ctx context.Context, statement string) error {
			_, err := current.Load().ExecContext(ctx, statement)
			return err
		},
		move: func(copyRows func()) {
			copyRows()
			current.Store(target)
		},
	}
}

// locking is swapping, with a lock that every statement must take.
func locking(b *testing.B, dsns [2]string) relocation {
	var gate sync.RWMutex
	unlocked := swapping(b, dsns)
	return relocation{
		exec: func(ctx context.Context, statement string) error {
			gate.RLock()
			defer gate.RUnlock()
			return unlocked.exec(ctx, statement)
		},
		move: func(copyRows func()) {
			gate.Lock()
			defer gate.Unlock()
			unlocked.move(copyRows)
		},
	}
}

func holding(b *testing.B, dsns [2]string) relocation {
	reg := testreg.New(b, pool.Config{MaxConnsPerServer: sharedBudget})
	var shard atomic.Int32
	db := routedDB(b, mysql.NewRouter(func(context.Context, string) (*mysql.Source, error) {
		return mysql.New(mysql.Config{DSN: dsns[shard.Load()], Pool: pool.Options{Registry: reg}})
	}))
	return relocation{
		exec: func(ctx context.Context, statement string) error {
			_, err := db.ExecContext(pool.WithTenant(ctx, movingTenant), statement)
			return err
		},
		move: func(copyRows func()) {
			release := must.Get(reg.Hold(b.Context(), pool.Match{Tenant: movingTenant}))(b)
			defer release()
			copyRows()
			shard.Store(1)
		},
	}
}

func orderIDs(b *testing.B, srv *server.MySQL) map[int]bool {
	rows := must.Get(srv.Admin.Query("SELECT id FROM shop.orders"))(b)
	defer rows.Close()
	ids := map[int]bool{}
	for rows.Next() {
		var id int
		must.OK(b, rows.Scan(&id))
		ids[id] = true
	}
	must.OK(b, rows.Err())
	return ids
}

// copyOrders takes copyTime, as a larger table would.
func copyOrders(b *testing.B, from, to *server.MySQL) {
	done := time.After(copyTime)
	var values []string
	for id := range orderIDs(b, from) {
		values = append(values, fmt.Sprintf("(%d)", id))
	}
	must.Get(to.Admin.Exec("INSERT INTO shop.orders VALUES " + strings.Join(values, ",")))(b)
	<-done
}

// BenchmarkRelocation takes a tenant to another server while it writes. A write is lost if it
// was acknowledged and the new server does not have it.
func BenchmarkRelocation(b *testing.B) {
	origin, originDSN := startMySQL(b, nil)
	target, targetDSN := startMySQL(b, nil)
	writes := load.Plan{PerSecond: 200, For: 2 * time.Second, Deadline: time.Second}

	for _, way := range []struct {
		name  string
		setUp func(*testing.B, [2]string) relocation
	}{
		{"Plain driver, swapping handles", swapping},
		{"Plain driver, a lock around each statement", locking},
		{"Router and Hold", holding},
	} {
		b.Run("case="+way.name, func(b *testing.B) {
			for _, srv := range []*server.MySQL{origin, target} {
				must.Get(srv.Admin.Exec("DROP TABLE IF EXISTS shop.orders"))(b)
				must.Get(srv.Admin.Exec("CREATE TABLE shop.orders (id INT PRIMARY KEY)"))(b)
			}
			tenant := way.setUp(b, [2]string{originDSN, targetDSN})
			awaitWrites := writes.Start(b.Context(), func(ctx context.Context, id int) error {
				return tenant.exec(ctx, fmt.Sprintf("INSERT INTO orders VALUES (%d)", id))
			})
			time.Sleep(writes.For / 3)
			tenant.move(func() { copyOrders(b, origin, target) })
			outcomes := awaitWrites()

			arrived, lost := orderIDs(b, target), 0
			for _, write := range outcomes {
				if write.Err == nil && !arrived[write.Index] {
					lost++
				}
			}
			b.ReportMetric(float64(len(outcomes.Failed())), "failed")
			b.ReportMetric(float64(lost), "lost")
			b.ReportMetric(milliseconds(outcomes.Took(1)), "slowest-ms")
		})
	}
}
