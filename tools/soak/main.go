// Soak runs 50 tenants on MySQL and MongoDB under random faults and surges of load.
// Connections move among them in each way that there is. About half of the tenants go
// through a router, and are held and released at random.
//
//	go run ./tools/soak -for 10m
//
// It passes if every acknowledged write is there exactly once, nobody saw another
// borrower's identity or session, the budgets and classes held, no held tenant got a
// connection, and heap, goroutines and descriptors are flat.
//
// For a fifth of that time again, it then changes a MySQL cluster's primary, while
// surges, classes and an operator's actions go on. There pconn must also serve about
// as many requests as the plain driver does beside it.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"log/slog"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/pconn/pconn/pool"
)

const (
	tenants = 50
	// Each budget is too small for all tenants, so connections keep moving between them.
	budget = 40
	// workers is the number of concurrent callers on each database.
	workers = 24
	// commonAccount is that of the tenants who have only a database of their own.
	commonAccount = "common"
)

func main() {
	duration := flag.Duration("for", 10*time.Minute, "how long to keep up the load")
	flag.Parse()
	log.SetFlags(log.Ltime)
	if *duration <= 0 || flag.NArg() > 0 {
		log.Fatal("soak: give a positive duration, as in -for 20s")
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	log.Printf("soak: %d tenants for %v", tenants, *duration)
	if err := soak(ctx, *duration); err != nil {
		log.Fatalf("soak: FAILED: %v", err)
	}
	if err := soakFailover(ctx, *duration/5); err != nil {
		log.Fatalf("soak: FAILED: failover: %v", err)
	}
	log.Print("soak: passed")
}

func soak(ctx context.Context, duration time.Duration) error {
	reg, err := pool.NewRegistry(pool.Config{MaxConnsPerServer: budget, Logger: slog.New(slog.DiscardHandler)})
	if err != nil {
		return err
	}
	if err := setClasses(reg); err != nil {
		return err
	}
	var targets []*target
	for _, db := range []database{new(mysqlDB), new(mongoDB)} {
		t, err := startTarget(ctx, db, reg)
		if err != nil {
			return err
		}
		defer t.close()
		targets = append(targets, t)
	}

	rounds := min(max(duration/(5*time.Second), 2), 10)
	var baseline usage
	for round := range int(rounds) {
		if err := runRound(ctx, targets, duration/rounds); err != nil {
			return err
		}
		now, err := rest(ctx, reg, targets)
		if round == 0 { // Caches are warm by now.
			baseline = now
		} else if err == nil {
			now, err = settle(ctx, baseline, targets)
		}
		if err != nil {
			return err
		}
		log.Printf("round %d of %d, at rest: %v", round+1, int(rounds), now)
	}

	shutdownCtx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	errs := []error{reg.Shutdown(shutdownCtx)}
	for _, t := range targets {
		errs = append(errs, t.verify(ctx, reg.Info().Stats[t.proxy.Addr()]))
	}
	return errors.Join(errs...)
}

func tenantName(tenant int) string { return fmt.Sprintf("tenant%02d", tenant) }
