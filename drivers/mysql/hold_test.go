package mysql_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/pconn/pconn/drivers/mysql"
	"github.com/pconn/pconn/internal/testing/must"
	"github.com/pconn/pconn/internal/testing/server"
	"github.com/pconn/pconn/pool"
)

var acme = pool.Match{Tenant: "acme"}

// ledgerAt is a tenant's table on one server.
type ledgerAt struct {
	*rig
	src *mysql.Source
}

func (l ledgerAt) count(condition string) string {
	return l.get(l.srv.Admin, "SELECT COUNT(*) FROM "+l.user+".t WHERE "+condition)
}

// handOver moves the rows to another server.
func (l ledgerAt) handOver(to ledgerAt) {
	rows := must.Get(l.srv.Admin.Query("SELECT CONCAT('(', id, ',', QUOTE(v), ')') FROM " + l.user + ".t"))(l)
	defer rows.Close()
	var values []string
	for rows.Next() {
		var value string
		l.ok(rows.Scan(&value))
		values = append(values, value)
	}
	l.ok(rows.Err())
	to.admin("INSERT INTO " + to.user + ".t VALUES " + strings.Join(values, ","))
	l.admin("DELETE FROM " + l.user + ".t")
}

func TestMovingATenantUnderSixteenWritersFailsNoWriteAndLeavesNoneBehind(t *testing.T) {
	r, other := newRig(t), newRigOn(t, server.Start(t, server.MySQLConfig{}))
	other.reg = r.reg
	here, there := ledgerAt{r, r.source(mysql.Config{})}, ledgerAt{other, other.source(mysql.Config{})}
	rt := r.routeAll(here.src)

	var ids, written, cancelled atomic.Int64
	write := func(ctx context.Context) error {
		id := ids.Add(1)
		if id%2 == 0 {
			return errOf(rt.db.ExecContext(ctx, "INSERT INTO t VALUES (?, 'sure')", id))
		}
		tx, err := rt.db.BeginTx(ctx, nil)
		if err != nil {
			return err
		}
		return errors.Join(errOf(tx.Exec("INSERT INTO t VALUES (?, 'sure')", id)), tx.Commit())
	}
	// Unless it is killed, this write lands well after its caller has left.
	const lateBy = 200 * time.Millisecond
	giveUp := func(ctx context.Context) {
		ctx, cancel := context.WithTimeout(ctx, 20*time.Millisecond)
		defer cancel()
		query := fmt.Sprintf("INSERT INTO t VALUES (%d, SLEEP(%f))", ids.Add(1), lateBy.Seconds())
		if errors.Is(errOf(rt.db.ExecContext(ctx, query)), context.DeadlineExceeded) {
			cancelled.Add(1)
		}
	}
	var writers sync.WaitGroup
	writing, stop := context.WithCancel(background)
	finish := func() { stop(); writers.Wait() }
	defer finish()
	for i := range 18 {
		writers.Go(func() {
			for ; writing.Err() == nil; time.Sleep(10 * time.Millisecond) {
				if i >= 16 {
					giveUp(as("acme"))
				} else if err := write(as("acme")); err != nil {
					t.Errorf("a write failed: %v", err)
				} else {
					written.Add(1)
				}
			}
		})
	}

	const moves = 6
	for move := 0; ; move++ {
		since, before := time.Now(), written.Load()
		server.Eventually(t, "more writes", func() bool { return written.Load() > before+50 && time.Since(since) > lateBy })
		if n := there.count("TRUE"); n != "0" {
			t.Fatalf("after move %d, %s writes have reached the old server", move, n)
		}
		if move == moves {
			break
		}
		release := must.Get(r.reg.Hold(t.Context(), acme))(t)
		here.handOver(there)
		here, there = there, here
		rt.catalog.Store("*", here.src)
		release()
	}
	finish()
	t.Logf("%d moves, %d writes, %d cancelled", moves, written.Load(), cancelled.Load())
	if stored := here.count("v = 'sure'"); stored != fmt.Sprint(written.Load()) || cancelled.Load() == 0 {
		t.Errorf("%s writes are stored", stored)
	}
}

// cancelBlockedWrite leaves acme with a write that waits for a lock, and whose kill waits for the
// outcome of its login.
func (r *rig) cancelBlockedWrite() (killersLogin chan<- error) {
	var logins atomic.Int32
	outcome := make(chan error, 1)
	r.Cleanup(func() { close(outcome) })
	rt := r.routeAll(r.source(mysql.Config{Credentials: func(context.Context) (_, _ string, err error) {
		if logins.Add(1) > 1 {
			err = <-outcome
		}
		return "", password, err
	}}))
	ctx, cancel := context.WithCancel(as("acme"))
	defer cancel()
	wait := r.start(func() error { return errOf(rt.db.ExecContext(ctx, "UPDATE "+r.user+".t SET v = v + 1")) })
	server.Eventually(r, "the update to block", func() bool { return r.blocked() == 1 })
	cancel()
	r.is(wait(), context.Canceled)
	return outcome
}

// startHold returns once acme is being held.
func (r *rig) startHold() (wait func() error) {
	ctx := &doneWatcher{Context: background, asked: make(chan struct{})}
	wait = r.start(func() error {
		release, err := r.reg.Hold(ctx, acme)
		release()
		return err
	})
	select {
	case <-ctx.asked:
	case <-time.After(30 * time.Second):
		r.Fatal("Hold has not waited")
	}
	return wait
}

// doneWatcher tells when somebody begins to wait on it.
type doneWatcher struct {
	context.Context
	once  sync.Once
	asked chan struct{}
}

func (d *doneWatcher) Done() <-chan struct{} {
	d.once.Do(func() { close(d.asked) })
	return d.Context.Done()
}

func TestHoldWaitsForTheKillOfACancelledWrite(t *testing.T) {
	r := newRig(t)
	unlock := r.lockRow()
	killersLogin := r.cancelBlockedWrite()
	r.is(hang(background, func(ctx context.Context) error { return errOf(r.reg.Hold(ctx, acme)) }), context.DeadlineExceeded)
	held := r.startHold()
	killersLogin <- nil
	r.ok(held())
	r.wantNoCommit(unlock)
}

func TestHoldReportsAKillThatMissed(t *testing.T) {
	r := newRig(t)
	unlock := r.lockRow()
	killersLogin := r.cancelBlockedWrite()
	held := r.startHold()
	killersLogin <- errors.New("the vault is sealed")
	if err := held(); err == nil || !strings.Contains(err.Error(), "could not be killed") {
		t.Errorf("Hold returned %v", err)
	}
	unlock()
	r.awaitThreads("TRUE", 0)
}

func TestHoldLetsARequestFinishThatNestsASecondLease(t *testing.T) {
	r := newRig(t)
	rt := r.routeAll(r.source(mysql.Config{}))
	request := as("acme")
	tx := must.Get(rt.db.BeginTx(request, nil))(t)
	defer tx.Rollback()
	held := r.startHold()
	r.is(hang(as("acme"), rt.db.PingContext), context.DeadlineExceeded)
	r.exec(rt.as("bystander"), "DO 1")
	r.ok(rt.db.PingContext(request))
	r.ok(tx.Commit())
	r.ok(held())
}
