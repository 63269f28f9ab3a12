package scope_test

import (
	"context"
	"crypto/rand"
	"database/sql"
	"runtime"
	"runtime/pprof"
	"slices"
	"testing"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	official "go.mongodb.org/mongo-driver/v2/mongo"
	"go.uber.org/goleak"

	"github.com/pconn/pconn/drivers/mongo"
	"github.com/pconn/pconn/drivers/mysql"
	"github.com/pconn/pconn/internal/testing/must"
	"github.com/pconn/pconn/internal/testing/server"
	"github.com/pconn/pconn/internal/testing/testreg"
	"github.com/pconn/pconn/pool"
	"github.com/pconn/pconn/scope"
)

var (
	mysqld = server.Share(server.MySQLConfig{})
	// Transactions need a replica set.
	mongod = server.Share(server.ReplicaSetConfig{Members: 1})
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(withServers{m}) }

type withServers struct{ m *testing.M }

func (w withServers) Run() int { return server.Run(w.m) }

// mysqlSource has an account and a database of its own, both called name.
func mysqlSource(t testing.TB, opts pool.Options) (src *mysql.Source, name string) {
	server, name := mysqld.Get(t), rand.Text()
	must.OK(t, server.CreateAccount(t.Context(), name, "pw", name))
	_, err := server.Admin.ExecContext(t.Context(), "CREATE TABLE "+name+".t (id INT PRIMARY KEY)")
	must.OK(t, err)
	src, err = mysql.New(mysql.Config{DSN: server.DSN(name, "pw", name), Pool: opts})
	must.OK(t, err)
	return src, name
}

func mongoSource(t testing.TB, opts pool.Options) (src *mongo.Source, name string) {
	set, name := mongod.Get(t), rand.Text()
	must.OK(t, set.CreateUser(t.Context(), name, "pw", name))
	must.OK(t, set.Members[0].Admin.Database(name).CreateCollection(t.Context(), "t"))
	src, err := mongo.New(mongo.Config{URI: set.URI(name, "pw", name), Pool: opts})
	must.OK(t, err)
	return src, name
}

// leaveBehind ends a task in every way, each time after forget has left something
// open. Nothing may be in use then, and settled must come to hold.
func leaveBehind(t *testing.T, reg *pool.Registry, forget func(context.Context) error, settled func() bool) {
	run := func(name string, o scope.Options, end func(context.Context) error) {
		t.Run(name, func(t *testing.T) {
			_ = runTasks(t.Context(), o, func(ctx context.Context) error {
				// On a loaded machine the timeout may strike early, which is a case too.
				if err := forget(ctx); ctx.Err() == nil && (err != nil || inUse(reg) != 1 && o.TaskTimeout == 0) {
					t.Errorf("the task got %v, and holds %d connections", err, inUse(reg))
				}
				return end(ctx)
			})
			if n := inUse(reg); n != 0 {
				t.Errorf("%d connections are in use after Run", n)
			}
			server.Eventually(t, "nothing is left on the server", settled)
		})
	}
	for _, ending := range endings {
		run(ending.name, scope.Options{}, func(context.Context) error { return ending.end() })
	}
	run("timeout", scope.Options{TaskTimeout: 200 * time.Millisecond}, failAfter(time.Hour, nil))
}

type querier interface {
	BeginTx(context.Context, *sql.TxOptions) (*sql.Tx, error)
	QueryContext(context.Context, string, ...any) (*sql.Rows, error)
}

func TestMySQLForgottenRowsAndTransactionsLeaveNothing(t *testing.T) {
	reg := testreg.New(t, pool.Config{})
	src, name := mysqlSource(t, pool.Options{Registry: reg})
	db := src.OpenDB()
	defer db.Close()
	settled := func() bool {
		tx, err := mysqld.Get(t).Admin.BeginTx(t.Context(), &sql.TxOptions{Isolation: sql.LevelReadUncommitted})
		must.OK(t, err)
		defer tx.Rollback()
		var rows int
		must.OK(t, tx.QueryRow("SELECT COUNT(*) FROM "+name+".t").Scan(&rows))
		return rows == 0
	}

	const insert = "INSERT INTO t VALUES (1)"
	for handle, get := range map[string]func(context.Context) (querier, error){
		"Conn":     func(ctx context.Context) (querier, error) { return src.Connect(ctx) },
		"sql.DB":   func(context.Context) (querier, error) { return db, nil },
		"sql.Conn": func(ctx context.Context) (querier, error) { return db.Conn(ctx) },
	} {
		for left, forget := range map[string]func(context.Context, querier) error{
			"Rows": func(ctx context.Context, q querier) error {
				_, err := q.QueryContext(ctx, "SELECT 1 UNION SELECT 2")
				return err
			},
			"Tx": func(ctx context.Context, q querier) error {
				tx, err := q.BeginTx(ctx, nil)
				if err == nil {
					_, err = tx.ExecContext(ctx, insert)
				}
				return err
			},
			"Tx and Rows": func(ctx context.Context, q querier) error {
				tx, err := q.BeginTx(ctx, nil)
				if err == nil {
					_, err = tx.Exec(insert)
				}
				if err == nil {
					_, err = tx.Query("SELECT id FROM t")
				}
				return err
			},
		} {
			t.Run(handle+"/"+left, func(t *testing.T) {
				leaveBehind(t, reg, func(ctx context.Context) error {
					q, err := get(ctx)
					if err != nil {
						return err
					}
					return forget(ctx, q)
				}, settled)
			})
		}
	}
	t.Run("Conn/raw BEGIN", func(t *testing.T) {
		leaveBehind(t, reg, func(ctx context.Context) error {
			conn, err := src.Connect(ctx)
			for _, statement := range []string{"BEGIN", insert} {
				if err == nil {
					_, err = conn.ExecContext(ctx, statement)
				}
			}
			return err
		}, settled)
	})
}

func TestMongoForgottenTransactionLeavesNothing(t *testing.T) {
	reg := testreg.New(t, pool.Config{})
	src, name := mongoSource(t, pool.Options{Registry: reg})
	admin := mongod.Get(t).Members[0].Admin
	// The server's own reaper must not be what ends the transaction.
	must.OK(t, admin.Database("admin").RunCommand(t.Context(),
		bson.D{{Key: "setParameter", Value: 1}, {Key: "transactionLifetimeLimitSeconds", Value: 3600}}).Err())
	leaveBehind(t, reg, func(ctx context.Context) error {
		conn, err := src.Connect(ctx)
		if err != nil {
			return err
		}
		session, err := conn.Client().StartSession()
		if err != nil {
			return err
		}
		if err := session.StartTransaction(); err != nil {
			return err
		}
		_, err = conn.Database().Collection("t").InsertOne(official.NewSessionContext(ctx, session), bson.M{"_id": 1})
		return err
	}, func() bool {
		var status struct {
			Transactions struct {
				Open int `bson:"currentOpen"`
			}
		}
		must.OK(t, admin.Database("admin").RunCommand(t.Context(), bson.M{"serverStatus": 1}).Decode(&status))
		rows, err := admin.Database(name).Collection("t").CountDocuments(t.Context(), bson.M{})
		must.OK(t, err)
		return status.Transactions.Open == 0 && rows == 0
	})
}

func TestForgottenCleanConnectionsAreReused(t *testing.T) {
	reg := testreg.New(t, pool.Config{})
	opts := pool.Options{Registry: reg, MaxOpen: 1, PingTimeout: time.Minute}
	sqlSrc, _ := mysqlSource(t, opts)
	docSrc, _ := mongoSource(t, opts)
	for range 20 {
		must.OK(t, runTasks(t.Context(), scope.Options{},
			func(ctx context.Context) error { return sleepInMySQL(ctx, sqlSrc, 0) },
			func(ctx context.Context) error { _, err := docSrc.Connect(ctx); return err },
			func(ctx context.Context) error { _, err := docSrc.Share(ctx); return err }))
		if n := inUse(reg); n != 0 {
			t.Fatalf("%d connections are in use after Run", n)
		}
	}
	var dials uint64
	for _, stats := range reg.Info().Stats {
		dials += stats.Dials
	}
	if dials != 3 {
		t.Errorf("%d dials, want one for each task of the first scope", dials)
	}
}

func Test10000MySQLTasksOn8ConnectionsTakeFewThreads(t *testing.T) {
	src, _ := mysqlSource(t, pool.Options{Registry: testreg.New(t, pool.Config{}), MaxOpen: 8, PingTimeout: time.Minute, WaitTimeout: 5 * time.Minute})
	threads := pprof.Lookup("threadcreate")
	before := threads.Count()
	ids, err := scope.Map(t.Context(), scope.Options{}, make([]int, 10_000), func(ctx context.Context, _ int) (id int, err error) {
		conn, err := src.Connect(ctx)
		if err == nil {
			err = conn.QueryRowContext(ctx, "SELECT CONNECTION_ID()").Scan(&id)
		}
		return id, err
	})
	must.OK(t, err)
	slices.Sort(ids)
	if ids = slices.Compact(ids); len(ids) > 8 || ids[0] == 0 {
		t.Errorf("the tasks ran on the server's connections %v", ids)
	}
	made := threads.Count() - before
	t.Logf("%d more threads", made)
	if made > runtime.GOMAXPROCS(0)+32 {
		t.Errorf("the tasks took %d more threads", made)
	}
}

func sleepInMySQL(ctx context.Context, src *mysql.Source, d time.Duration) error {
	conn, err := src.Connect(ctx)
	if err == nil {
		_, err = conn.ExecContext(ctx, "DO SLEEP(?)", d.Seconds())
	}
	return err
}

// BenchmarkFanOut reports a scope's time as a multiple of its slowest query's.
func BenchmarkFanOut(b *testing.B) {
	const slowest = 1200 * time.Millisecond
	opts := pool.Options{Registry: testreg.New(b, pool.Config{})}
	sqlSrc, _ := mysqlSource(b, opts)
	docSrc, _ := mongoSource(b, opts)
	for b.Loop() {
		must.OK(b, runTasks(b.Context(), scope.Options{},
			func(ctx context.Context) error { return sleepInMySQL(ctx, sqlSrc, 400*time.Millisecond) },
			func(ctx context.Context) error { return sleepInMySQL(ctx, sqlSrc, slowest) },
			func(ctx context.Context) error {
				conn, err := docSrc.Connect(ctx)
				if err != nil {
					return err
				}
				sleep := bson.D{{Key: "sleep", Value: 1}, {Key: "millis", Value: 600}, {Key: "lock", Value: "none"}}
				return conn.Client().Database("admin").RunCommand(ctx, sleep).Err()
			}))
	}
	b.ReportMetric(float64(b.Elapsed())/float64(b.N)/float64(slowest), "x-slowest")
}
