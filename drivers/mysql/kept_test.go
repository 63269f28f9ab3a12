package mysql_test

import (
	"context"
	"testing"
	"time"

	"github.com/pconn/pconn/drivers/mysql"
	"github.com/pconn/pconn/internal/testing/must"
	"github.com/pconn/pconn/pool"
)

func TestKeptSessionIsReclaimedOnlyWithNothingToLose(t *testing.T) {
	r := newRig(t)
	r.ok(r.reg.SetMaxConnsPerServer(2))
	db := r.open(mysql.Config{Sessions: mysql.KeepSessions, Pool: one})
	r.exec(db, "BEGIN")
	r.exec(db, "INSERT INTO t VALUES (1, 'A')")
	for _, other := range []string{"b", "c", "d"} {
		r.id(r.open(mysql.Config{DSN: r.dsn("persist=" + other)}))
	}
	r.exec(db, "INSERT INTO t VALUES (2, 'B')")
	r.exec(db, "COMMIT")
	r.want(db, "SELECT GROUP_CONCAT(v ORDER BY id) FROM t", "A,B")

	r.warm(r.source(mysql.Config{}), 2) // That takes the whole budget.
	r.want(db, "SELECT 1", "1")
}

func TestKeptSessionOutlivesThePoolsTimeouts(t *testing.T) {
	r := newRig(t)
	brief := pool.Options{MaxOpen: 1, IdleTimeout: 200 * time.Millisecond, MaxLifetime: 200 * time.Millisecond}
	db := r.open(mysql.Config{Sessions: mysql.KeepSessions, Pool: brief})
	r.exec(db, "SET @x = 1")
	r.awaitThreads("ID = "+r.id(r.open(mysql.Config{Pool: brief})), 0) // A younger connection has gone.
	r.want(db, "SELECT @x", "1")
}

func TestLossOfAKeptSessionFailsTheNextStatement(t *testing.T) {
	losses := map[string]func(r *rig, src *mysql.Source, id string){
		"killed": func(r *rig, _ *mysql.Source, id string) {
			r.admin("KILL " + id)
			r.awaitThreads("ID = "+id, 0)
		},
		"reset": func(_ *rig, src *mysql.Source, _ string) { src.Reset() },
		"killed by an operator": func(r *rig, _ *mysql.Source, _ string) {
			must.Get(r.reg.Kill(pool.Match{User: r.user}))(r)
		},
		"off-boarded": func(r *rig, _ *mysql.Source, _ string) {
			r.ok(r.reg.Offboard(background, pool.Match{User: r.user}))
		},
		"cancelled": func(r *rig, src *mysql.Source, _ string) {
			conn := r.connect(src)
			defer conn.Close()
			r.is(hang(background, func(ctx context.Context) error { return errOf(conn.ExecContext(ctx, "DO SLEEP(60)")) }), context.DeadlineExceeded)
		},
	}
	for name, lose := range losses {
		for _, stake := range []string{"BEGIN", "SET foreign_key_checks = 0", "DO GET_LOCK(DATABASE(), 0)", "DO 'nothing'"} {
			t.Run(name+" after "+stake, func(t *testing.T) {
				r := newRig(t)
				src := r.source(mysql.Config{Sessions: mysql.KeepSessions, Pool: one})
				db := src.OpenDB()
				defer db.Close()
				r.exec(db, stake)
				lose(r, src, r.id(db))
				if stake != "DO 'nothing'" {
					r.is(errOf(db.Exec("INSERT INTO t VALUES (?, 'stray')", 1)), mysql.ErrSessionLost)
				}
				r.want(db, "SELECT COUNT(*) FROM t", "0")
			})
		}
	}
}

func TestCallsAmongManyKeptSessionsWithholdNoConnection(t *testing.T) {
	r := newRig(t)
	r.ok(r.reg.SetMaxConnsPerServer(1))
	db := r.open(mysql.Config{Sessions: mysql.KeepSessions})
	r.exec(db, "CREATE PROCEDURE p() DO 1")
	r.exec(db, "CALL p()")
	r.id(r.open(mysql.Config{}))
	r.exec(db, "CALL p()")
}
