package main

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/pconn/pconn/drivers/mysql"
	"github.com/pconn/pconn/internal/testing/drill"
	"github.com/pconn/pconn/pool"
)

// actionLength is how long an operator's action lasts. A write outlasts it.
const actionLength = drill.Deadline / 6

// startOthers begins what goes on while the primary changes.
func (s *failoverSoak) startOthers(ctx context.Context) (stop func() error) {
	ctx, cancel := context.WithCancel(ctx)
	group, ctx := errgroup.WithContext(ctx)
	never := time.Now().Add(24 * 365 * time.Hour)
	group.Go(func() error {
		_ = surgeUntil(ctx, never, 1, func() { s.dawdle(ctx) }) // It returns only the end of ctx.
		return nil
	})
	group.Go(func() error { return s.operate(ctx) })
	group.Go(func() error { return s.readOwnWrites(ctx) })
	return func() error {
		cancel()
		return group.Wait()
	}
}

// dawdle holds a connection to the primary for a while, through pconn and through the plain driver.
func (s *failoverSoak) dawdle(ctx context.Context) {
	ctx, cancel := context.WithTimeout(pool.WithClass(ctx, anyClass()), surgePatience)
	defer cancel()
	var both errgroup.Group
	for _, db := range []*sql.DB{s.dbs[rand.IntN(len(s.dbs))], s.plain} {
		both.Go(func() error {
			conn, err := db.Conn(ctx)
			if err != nil {
				return err
			}
			defer conn.Close()
			if err := conn.PingContext(ctx); err != nil {
				return err
			}
			time.Sleep(surgeHold)
			return nil
		})
	}
	_ = both.Wait() // Being shed is what a surge is for.
}

// action begins something on a server, and returns what ends it.
type action func(ctx context.Context, reg *pool.Registry, server string) (undo func() error, err error)

// actions only delay a write, so pconn must serve as many as the plain driver, which has none.
var actions = []action{
	func(ctx context.Context, reg *pool.Registry, server string) (func() error, error) {
		ctx, cancel := context.WithTimeout(ctx, actionLength)
		defer cancel()
		err := reg.Pause(ctx, server)
		if ctx.Err() != nil { // Leases on a host that is silently dropped outlast it.
			err = nil
		}
		return func() error { return reg.Resume(server) }, err
	},
	func(_ context.Context, reg *pool.Registry, _ string) (func() error, error) {
		tenant := pool.Match{User: drill.User(rand.IntN(2))} // The watch begins with the first.
		return func() error { return reg.Cap(tenant, pool.Unlimited) }, reg.Cap(tenant, 1)
	},
	func(_ context.Context, reg *pool.Registry, _ string) (func() error, error) {
		return func() error { return reg.SetMaxConnsPerServer(budget) }, reg.SetMaxConnsPerServer(budget / 2)
	},
	func(_ context.Context, reg *pool.Registry, server string) (func() error, error) {
		return func() error { return nil }, reg.Retire(pool.Match{Server: server})
	},
}

// operate takes each action in turn, on a random host.
func (s *failoverSoak) operate(ctx context.Context) error {
	for pause(); ctx.Err() == nil; pause() {
		act := actions[int(s.actions.Add(1)-1)%len(actions)]
		undo, err := act(ctx, s.reg, s.proxies[rand.IntN(len(s.proxies))].Addr())
		if err != nil {
			return err
		}
		time.Sleep(actionLength)
		if err := undo(); err != nil {
			return err
		}
	}
	return nil
}

// readOwnWrites writes and reads through one handle. A request may fail, but no read may be stale.
func (s *failoverSoak) readOwnWrites(ctx context.Context) error {
	request := func(id int) error {
		ctx, cancel := context.WithTimeout(ctx, drill.Deadline)
		defer cancel()
		if _, err := s.dbs[0].ExecContext(ctx, "INSERT INTO plain.notes VALUES (?)", id); err != nil {
			return err
		}
		ctx = mysql.ReadAfter(mysql.WithTarget(ctx, mysql.TargetPreferReplica), time.Now())
		time.Sleep(time.Duration(id%3) * 300 * time.Millisecond) // so that replicas serve some
		return s.dbs[0].QueryRowContext(ctx, "SELECT id FROM plain.notes WHERE id = ?", id).Scan(new(int))
	}
	for id := 0; ctx.Err() == nil; id++ {
		switch err := request(id); {
		case errors.Is(err, sql.ErrNoRows):
			return fmt.Errorf("%w: a read with ReadAfter lacks write %d", errBroken, id)
		case err == nil:
			s.readsAfter.Add(1)
		default:
			time.Sleep(drill.Interval)
		}
	}
	return nil
}
