package main

import (
	"context"
	"database/sql"
	"fmt"
	"log"

	"github.com/pconn/pconn/pool"
	"github.com/pconn/pconn/scope"
)

// migrations are applied to each tenant's database, in this order. Add new ones at the end.
// Each must be safe to repeat, since a crash can come between a migration and its record.
var migrations = []string{
	"CREATE TABLE IF NOT EXISTS orders (id BIGINT AUTO_INCREMENT PRIMARY KEY, cents INT NOT NULL)",
	"CREATE OR REPLACE VIEW large_orders AS SELECT id, cents FROM orders WHERE cents >= 10000",
}

// migrateAll brings the catalog and every tenant up to date. In the batch class it gets only a few
// connections, and only while no request waits, so it may also run beside traffic.
//
// A tenant's failure is only logged, so that it does not keep the service from starting for the others.
func (s *service) migrateAll(ctx context.Context) error {
	ctx = pool.WithClass(ctx, batchClass)
	if err := s.catalog.create(ctx); err != nil {
		return fmt.Errorf("creating the catalog: %w", err)
	}
	tenants, err := s.catalog.all(ctx)
	if err != nil {
		return fmt.Errorf("reading the catalog: %w", err)
	}
	options := scope.Options{MaxTasks: batchMax}
	return options.Run(ctx, func(_ context.Context, tasks *scope.Scope) error {
		for tenant := range tenants {
			tasks.Go(func(ctx context.Context) error {
				if err := migrate(pool.WithTenant(ctx, tenant), s.orders); err != nil {
					log.Printf("%s is not migrated, and its requests may fail: %v", tenant, err)
				}
				return ctx.Err()
			})
		}
		return nil
	})
}

// migrate stands for your migration tool. It takes no lock, so start one process at a time.
func migrate(ctx context.Context, db *sql.DB) error {
	if _, err := db.ExecContext(ctx, "CREATE TABLE IF NOT EXISTS migrations (version INT PRIMARY KEY)"); err != nil {
		return err
	}
	var applied int
	if err := db.QueryRowContext(ctx, "SELECT COUNT(*) FROM migrations").Scan(&applied); err != nil {
		return err
	}
	for version := applied + 1; version <= len(migrations); version++ {
		if _, err := db.ExecContext(ctx, migrations[version-1]); err != nil {
			return fmt.Errorf("migration %d: %w", version, err)
		}
		if _, err := db.ExecContext(ctx, "INSERT INTO migrations (version) VALUES (?)", version); err != nil {
			return fmt.Errorf("recording migration %d: %w", version, err)
		}
	}
	return nil
}
