package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/pconn/pconn/internal/testing/server"
	"github.com/pconn/pconn/pool"
)

const (
	batchMax = 8
	// reserve is enough for a connection to either database.
	reserve = 2

	// In a surge, slow callers arrive at a fixed rate of twice what the budget can serve.
	surgeLength   = time.Second
	surgeHold     = 200 * time.Millisecond
	surgePatience = 500 * time.Millisecond
)

func setClasses(reg *pool.Registry) error {
	return errors.Join(
		reg.SetClass("batch", pool.Class{Max: batchMax, Priority: -1}),
		reg.SetClass("urgent", pool.Class{Priority: 1}),
		reg.SetClass("health", pool.Class{Reserved: reserve}))
}

func anyClass() string { return []string{"default", "default", "batch", "urgent"}[rand.IntN(4)] }

// surgeUntil alternates surges with calm. They overlap with the faults as it happens.
func (t *target) surgeUntil(ctx context.Context, end time.Time) error {
	each, _ := t.db.sockets()
	return surgeUntil(ctx, end, each, func() { t.dawdle(ctx) })
}

// surgeUntil starts callers who each hold so many sockets for surgeHold.
func surgeUntil(ctx context.Context, end time.Time, sockets int, caller func()) error {
	interval := surgeHold * time.Duration(sockets) / (2 * budget)
	var callers sync.WaitGroup
	for pause(); time.Now().Before(end) && ctx.Err() == nil; pause() {
		start := time.Now()
		for due := start; due.Sub(start) < surgeLength; due = due.Add(interval) {
			time.Sleep(time.Until(due))
			callers.Go(caller)
		}
		callers.Wait()
		pause()
	}
	return ctx.Err()
}

// dawdle holds a connection for a while, unless it has to wait too long.
func (t *target) dawdle(ctx context.Context) {
	class := anyClass()
	ctx, cancel := context.WithTimeout(pool.WithClass(ctx, class), surgePatience)
	defer cancel()
	tenant := rand.IntN(tenants)
	conn, err := t.db.hold(withTenant(ctx, tenant), tenant)
	if err != nil {
		t.shed.Add(1)
		return
	}
	defer func() { _ = conn.Close() }()
	if each, _ := t.db.sockets(); class == "batch" {
		t.batch.Add(each)
		defer t.batch.Add(-each)
	}
	time.Sleep(surgeHold)
}

// useReserve fills the budget. The reserve must then serve its class, and no other.
func (t *target) useReserve(ctx context.Context) error {
	var held []io.Closer
	defer func() {
		for _, conn := range held {
			_ = conn.Close()
		}
	}()
	take := func(class string, patience time.Duration) error {
		ctx, cancel := context.WithTimeout(pool.WithClass(ctx, class), patience)
		defer cancel()
		conn, err := t.db.hold(withTenant(ctx, len(held)), len(held))
		if err == nil {
			held = append(held, conn)
		}
		return err
	}
	// A socket that a fault has left behind may take a ping's timeout to go.
	takeSurely := func(class string) error {
		return server.Poll(ctx, func(context.Context) error { return take(class, 10*time.Second) })
	}

	each, _ := t.db.sockets()
	for range (budget - reserve) / each {
		if err := takeSurely("default"); err != nil {
			return fmt.Errorf("%v: after %d connections, the budget serves no more: %w", t.db, len(held), err)
		}
	}
	if take("urgent", 100*time.Millisecond) == nil {
		return fmt.Errorf("%v: %w: another class has taken the reserve", t.db, errBroken)
	}
	if err := takeSurely("health"); err != nil {
		return fmt.Errorf("%v: the reserve does not serve its class: %w", t.db, err)
	}
	return nil
}
