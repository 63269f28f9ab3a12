package mysql_test

import (
	"database/sql"
	"database/sql/driver"
	"slices"
	"testing"
	"time"

	gomysql "github.com/go-sql-driver/mysql"

	"github.com/pconn/pconn/drivers/mysql"
	"github.com/pconn/pconn/internal/testing/must"
	"github.com/pconn/pconn/pool"
)

// against reports the time of ours as a multiple of plain's. They take short turns
// and the median counts, so that other load on the machine matters little.
func against(b *testing.B, plain, ours func() error) {
	const turn = 5
	var spent [2][]time.Duration
	for b.Loop() {
		for i, f := range [2]func() error{plain, ours} {
			start := time.Now()
			for range turn {
				if err := f(); err != nil {
					b.Fatal(err)
				}
			}
			spent[i] = append(spent[i], time.Since(start)/turn)
		}
	}
	slices.Sort(spent[0])
	slices.Sort(spent[1])
	median := len(spent[0]) / 2
	b.ReportMetric(float64(spent[1][median]), "ns/op")
	b.ReportMetric(float64(spent[1][median])/float64(spent[0][median]), "x-plain")
}

func benchDSN(b *testing.B) string {
	srv := shared.Get(b)
	if err := srv.CreateAccount(background, "bench", password, "bench"); err != nil {
		b.Fatal(err)
	}
	must.Get(srv.Admin.Exec("CREATE TABLE IF NOT EXISTS bench.t (id INT PRIMARY KEY, v TEXT) " +
		"WITH RECURSIVE n (id) AS (SELECT 1 UNION ALL SELECT id + 1 FROM n WHERE id < 1000) SELECT id, REPEAT('x', 30) v FROM n"))(b)
	return srv.DSN("bench", password, "bench")
}

func BenchmarkConnectAgainstBarePing(b *testing.B) {
	dsn := benchDSN(b)
	bare := must.Get(gomysql.MySQLDriver{}.Open(dsn))(b)
	b.Cleanup(func() { _ = bare.Close() })
	against(b, func() error { return bare.(driver.Pinger).Ping(background) }, func() error {
		conn, err := mysql.Connect(background, dsn)
		if err != nil {
			return err
		}
		return conn.Close()
	})
}

func BenchmarkQueries(b *testing.B) {
	dsn := benchDSN(b)
	plain := must.Get(sql.Open("mysql", dsn))(b)
	defer plain.Close()
	var v string
	point := func(q querier) error {
		return q.QueryRowContext(background, "SELECT v FROM t WHERE id = ?", 7).Scan(&v)
	}
	scan := func(db *sql.DB) error {
		rows, err := db.Query("SELECT v, v, v FROM t")
		for err == nil && rows.Next() {
			err = rows.Scan(&v, &v, &v)
		}
		return err
	}
	lazy := must.Get(mysql.New(mysql.Config{DSN: dsn, Pool: pool.Options{PingAfter: time.Second}}))(b)
	pinging, trusting := must.Get(mysql.Open(dsn))(b), lazy.OpenDB()
	defer pinging.Close()
	defer trusting.Close()

	for name, db := range map[string]*sql.DB{"point, pinging": pinging, "point, PingAfter": trusting} {
		b.Run(name, func(b *testing.B) {
			against(b, func() error { return point(plain) }, func() error { return point(db) })
		})
	}
	b.Run("point, Connect with PingAfter", func(b *testing.B) {
		against(b, func() error { return point(plain) }, func() error {
			conn := must.Get(lazy.Connect(background))(b)
			defer conn.Close()
			return point(conn)
		})
	})
	b.Run("1000 rows, PingAfter", func(b *testing.B) {
		against(b, func() error { return scan(plain) }, func() error { return scan(trusting) })
	})
}

func BenchmarkDial(b *testing.B) {
	dsn := benchDSN(b)
	src := must.Get(mysql.New(mysql.Config{DSN: dsn, Sessions: mysql.FreshSessions}))(b)
	against(b, func() error { return must.Get(gomysql.MySQLDriver{}.Open(dsn))(b).Close() },
		func() error { return must.Get(src.Connect(background))(b).Close() })
}
