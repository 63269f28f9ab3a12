package mysql_test

import (
	"context"
	"database/sql"
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"github.com/pconn/pconn/drivers/mysql"
	"github.com/pconn/pconn/internal/testing/load"
	"github.com/pconn/pconn/internal/testing/server"
	"github.com/pconn/pconn/pool"
)

// smallBudget is the least under which a slot is kept for the watcher.
const smallBudget = 8

// flood offers more slow queries than smallBudget can serve, until the test ends.
func (r *clusterRig) flood(ctx context.Context, db *sql.DB, lasts time.Duration) {
	ctx, stop := context.WithCancel(ctx)
	var underWay atomic.Int64
	wait := load.Plan{PerSecond: 50, Deadline: 4 * time.Second}.Start(ctx, func(ctx context.Context, _ int) error {
		underWay.Add(1)
		defer underWay.Add(-1)
		return errOf(db.ExecContext(ctx, fmt.Sprint("DO SLEEP(", lasts.Seconds(), ")")))
	})
	r.Cleanup(func() {
		stop()
		r.ok(r.reg.Block(pool.Match{User: r.user}))
		wait()
	})
	server.Eventually(r, "more queries than two hosts can serve", func() bool { return underWay.Load() > 4*smallBudget })
}

func TestTheWatcherSeesThroughAnyLoad(t *testing.T) {
	urgent := pool.WithClass(background, "urgent")
	for name, c := range map[string]struct {
		ctx    context.Context
		lasts  time.Duration
		capped bool
	}{
		"a class that goes first": {ctx: urgent, lasts: time.Second},
		"slow queries":            {ctx: background, lasts: time.Minute},
		"a cap on its tenant":     {ctx: background, lasts: time.Minute, capped: true},
	} {
		t.Run(name, func(t *testing.T) {
			r := newClusterRig(t)
			r.ok(r.reg.SetMaxConnsPerServer(smallBudget))
			r.ok(r.reg.SetClass("urgent", pool.Class{Priority: 1}))
			if c.capped {
				r.ok(r.reg.Cap(pool.Match{User: r.user}, 2))
			}
			src := r.source(mysql.Config{Pool: pool.Options{MaxOpen: 100}})
			db := r.openSource(src)
			r.host(db)
			r.flood(c.ctx, db, c.lasts)
			r.flood(c.ctx, r.openReplicas(src), c.lasts)

			r.exec(r.Admins[2], "STOP REPLICA")
			r.awaitRolesWithin(3*time.Second, "primary replica stopped")
			r.promote(1)
			r.awaitRolesWithin(3*time.Second, "replica primary replica")
			for _, s := range r.reg.Info().Servers {
				if s.Sockets > smallBudget {
					t.Errorf("%s has %d sockets", s.Server, s.Sockets)
				}
			}
		})
	}
}

func TestAFailoverUnderFullLoadFailsNoLaterWrite(t *testing.T) {
	r := newClusterRig(t)
	r.ok(r.reg.SetMaxConnsPerServer(smallBudget))
	r.ok(r.reg.SetClass("urgent", pool.Class{Priority: 1}))
	r.ok(r.reg.SetClass("writer", pool.Class{Priority: 2}))
	src := r.source(mysql.Config{Pool: pool.Options{MaxOpen: 100}})
	db := r.openSource(src)
	r.ok(write(db))
	for _, flooded := range []*sql.DB{db, r.openReplicas(src)} {
		r.flood(pool.WithClass(background, "urgent"), flooded, 800*time.Millisecond)
	}
	r.promote(1)
	writes := load.Plan{PerSecond: 10, For: 3 * time.Second, Deadline: 3 * time.Second}.Run(pool.WithClass(background, "writer"), writeTo(db))
	t.Logf("%d of %d writes failed", len(writes.Failed()), len(writes))
	if failed := writes.Since(time.Second).Failed(); len(failed) > 0 {
		t.Errorf("%d writes failed a second after the promotion, the first with %v", len(failed), failed[0].Err)
	}
}

func TestTheWatcherKeepsASlotOnlyInABudgetOfEight(t *testing.T) {
	for budget, want := range map[int]int{smallBudget - 1: smallBudget - 1, smallBudget: smallBudget - 1} {
		r := newClusterRig(t)
		r.ok(r.reg.SetMaxConnsPerServer(budget))
		src := r.source(mysql.Config{Pool: pool.Options{MaxOpen: 100}})
		for range want {
			defer r.connect(src).Close()
		}
		r.is(hang(background, func(ctx context.Context) error { return errOf(src.Connect(ctx)) }), pool.ErrTimeout)
	}
}
