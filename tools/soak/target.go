package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"math/rand/v2"
	"net"
	"os"
	"runtime/pprof"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/pconn/pconn/internal/testing/probe"
	"github.com/pconn/pconn/internal/testing/proxy"
	"github.com/pconn/pconn/internal/testing/server"
	"github.com/pconn/pconn/pool"
	"github.com/pconn/pconn/scope"
)

// errBroken marks a broken promise. Any other error of a request is the faults' doing.
var errBroken = errors.New("broken promise")

// database is what differs between MySQL and MongoDB.
type database interface {
	fmt.Stringer
	// start starts the server.
	start(ctx context.Context) (s process, addr string, err error)
	// open makes a tenant's account, database and source.
	open(ctx context.Context, tenant int, addr string, dial dialFunc, opts pool.Options) error
	reset(tenant int)
	// request and hold need a context from withTenant.
	//
	// request checks whose connection it got, and tries to store id.
	request(ctx context.Context, tenant, id int) (outcome, error)
	// hold borrows a connection and nothing more.
	hold(ctx context.Context, tenant int) (io.Closer, error)
	// sockets returns those of a connection, and how many more may be open to kill statements.
	sockets() (each, forKills int)
	// stored calls found for each copy of each write, asking the server directly.
	stored(ctx context.Context, tenant int, found func(id int)) error
}

type process interface {
	Kill()
	Start(context.Context) error
	Close()
}

type dialFunc = func(ctx context.Context, network, address string) (net.Conn, error)

// target is a database behind a fault proxy, with the record of what it was sent.
type target struct {
	db      database
	reg     *pool.Registry
	server  process
	proxy   *proxy.Proxy
	faults  deck
	sockets probe.Sockets
	journal journal
	batch   probe.Sockets // held in the class batch
	shed    atomic.Int64  // holders of a surge who gave up

	holdsTried, holdsWon atomic.Int64 // calls of Registry.Hold, and those that succeeded
}

func startTarget(ctx context.Context, db database, reg *pool.Registry) (*target, error) {
	server, addr, err := db.start(ctx)
	if err != nil {
		return nil, err
	}
	t := &target{db: db, reg: reg, server: server}
	if t.proxy, err = proxy.New(addr); err != nil {
		server.Close()
		return nil, err
	}
	for tenant := range tenants {
		opts := pool.Options{Registry: reg, MaxOpen: 4, MaxLifetime: 20 * time.Second, WaitThroughBackoff: tenant%2 == 0}
		if err := db.open(ctx, tenant, t.proxy.Addr(), t.sockets.Dial, opts); err != nil {
			t.close()
			return nil, err
		}
	}
	return t, nil
}

func (t *target) close() {
	t.proxy.Close()
	t.server.Close()
}

// runRound keeps up load and faults for d. Then every tenant must be served again.
func runRound(ctx context.Context, targets []*target, d time.Duration) error {
	// A request that ignores its context would hold up the round for good.
	defer time.AfterFunc(d+5*time.Minute, func() {
		_ = pprof.Lookup("goroutine").WriteTo(os.Stderr, 1)
		log.Fatal("soak: FAILED: the round hangs")
	}).Stop()

	end := time.Now().Add(d)
	group, groupCtx := errgroup.WithContext(ctx)
	for _, t := range targets {
		group.Go(func() error { return t.breakUntil(groupCtx, end) })
		group.Go(func() error { return t.surgeUntil(groupCtx, end) })
		group.Go(func() error { return t.holdUntil(groupCtx, end) })
		for range workers {
			group.Go(func() error { return t.loadUntil(groupCtx, end) })
		}
	}
	if err := group.Wait(); err != nil {
		return err
	}
	for _, t := range targets {
		if err := t.serveEveryTenant(ctx); err != nil {
			return err
		}
		if err := t.useReserve(ctx); err != nil {
			return err
		}
	}
	return nil
}

func (t *target) loadUntil(ctx context.Context, end time.Time) error {
	for time.Now().Before(end) && ctx.Err() == nil {
		tenant := rand.IntN(1 + rand.IntN(tenants)) // The first tenants are the busiest.
		timeout := 2 * time.Second
		if rand.IntN(10) == 0 { // Ends at any step of the request.
			timeout = rand.N(50 * time.Millisecond)
		}
		if err := t.request(pool.WithClass(ctx, anyClass()), tenant, timeout); errors.Is(err, errBroken) {
			return err
		} else if err != nil {
			time.Sleep(rand.N(50 * time.Millisecond))
		}
	}
	return ctx.Err()
}

func (t *target) serveEveryTenant(ctx context.Context) error {
	for tenant := range tenants {
		var last error
		err := server.Poll(ctx, func(ctx context.Context) error {
			if last = t.request(ctx, tenant, 10*time.Second); errors.Is(last, errBroken) {
				return nil
			}
			return last
		})
		if err != nil || last != nil {
			return fmt.Errorf("%v: serving %s after the faults: %w", t.db, tenantName(tenant), last)
		}
	}
	return nil
}

// request runs in a scope, because some requests forget their connection.
func (t *target) request(ctx context.Context, tenant int, timeout time.Duration) error {
	due := time.Now().Add(timeout)
	ctx, cancel := context.WithDeadline(withTenant(ctx, tenant), due)
	defer cancel()
	id := t.journal.begin(tenant)
	var result outcome
	err := scope.Run(ctx, func(ctx context.Context, _ *scope.Scope) (err error) {
		result, err = t.db.request(ctx, tenant, id)
		return err
	})
	t.journal.end(id, result, time.Since(due))
	return err
}

// verify is the final check, once nothing is writing.
func (t *target) verify(ctx context.Context, stats pool.Stats) error {
	summary, err := t.journal.audit(func(tenant int, found func(int)) error { return t.db.stored(ctx, tenant, found) })
	peak := t.sockets.Peak()
	log.Printf("%v: %d faults, %d dials, %d moves, %d callers shed in surges, %d of %d holds succeeded, at most %d sockets with a budget of %d; %s",
		t.db, t.faults.dealt, t.proxy.Stats().Accepted, stats.Moves, t.shed.Load(), t.holdsWon.Load(), t.holdsTried.Load(), peak, budget, summary)
	if _, forKills := t.db.sockets(); peak > budget+forKills {
		err = errors.Join(err, fmt.Errorf("%d sockets were open at once, with a budget of %d and %d more for kills", peak, budget, forKills))
	}
	if held := t.batch.Peak(); held > batchMax {
		err = errors.Join(err, fmt.Errorf("the class batch held %d sockets, with a Max of %d", held, batchMax))
	}
	if t.holdsTried.Load() == 0 {
		err = errors.Join(err, errors.New("no hold was tried"))
	}
	if stats.Moves == 0 {
		err = errors.Join(err, errors.New("no connection moved"))
	}
	if err != nil {
		return fmt.Errorf("%v: %w", t.db, err)
	}
	return nil
}
