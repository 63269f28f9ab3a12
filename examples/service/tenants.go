package main

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"time"

	"github.com/pconn/pconn/pool"
)

// switchTimeout bounds the change of the catalog at the end of a move.
const switchTimeout = 10 * time.Second

// addTenant writes to the catalog last, so that no request finds a tenant without tables.
func (s *service) addTenant(ctx context.Context, tenant, shard string) error {
	if !tenantName.MatchString(tenant) {
		return errBadName
	}
	_, err := s.catalog.shardOf(ctx, tenant)
	if err == nil {
		return errTenantExists
	}
	if !errors.Is(err, errUnknownTenant) {
		return err
	}
	if err := s.createDatabase(ctx, tenant, shard); err != nil {
		return err
	}
	return s.catalog.add(ctx, tenant, shard)
}

// moveTenant takes a tenant's orders to another shard, and leaves the old database for you to drop.
// The tenant's requests wait during the copy, and fail only if that outlasts waitTimeout. So copy
// a large tenant ahead, and only the last changes under the hold.
//
// Registry.Hold holds only this process. With several, use Rules.Hold of the package fleet.
func (s *service) moveTenant(ctx context.Context, tenant, to string) error {
	from, err := s.catalog.shardOf(ctx, tenant)
	if err != nil {
		return err
	}
	if from == to {
		return errAlreadyThere
	}
	if err := s.createDatabase(ctx, tenant, to); err != nil {
		return err
	}

	release, err := s.registry.Hold(ctx, pool.Match{Tenant: tenant})
	if err != nil {
		return err
	}
	defer release() // The routers ask the catalog again, and the requests go on.
	if err := s.copyOrders(ctx, tenant, from, to); err != nil {
		return fmt.Errorf("copying the orders: %w", err)
	}
	// An operator who hangs up now must not leave it in doubt where the tenant is.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), switchTimeout)
	defer cancel()
	return s.catalog.setShard(ctx, tenant, to)
}

// createDatabase takes only a name that tenantName matches.
func (s *service) createDatabase(ctx context.Context, tenant, shard string) error {
	db, err := s.openDirectly(tenant, shard)
	if err != nil {
		return err
	}
	defer db.Close()
	server := s.shards[shard].server
	if _, err := server.ExecContext(ctx, "CREATE DATABASE IF NOT EXISTS "+ordersDatabase(shard, tenant)); err != nil {
		return err
	}
	return migrate(ctx, db)
}

// openDirectly goes around the router, and so around the catalog and a hold on the tenant.
func (s *service) openDirectly(tenant, shard string) (*sql.DB, error) {
	source, err := s.ordersOn(shard, tenant)
	if err != nil {
		return nil, err
	}
	return source.OpenDB(), nil
}

func (s *service) copyOrders(ctx context.Context, tenant, from, to string) error {
	origin, err := s.openDirectly(tenant, from)
	if err != nil {
		return err
	}
	defer origin.Close()
	target, err := s.openDirectly(tenant, to)
	if err != nil {
		return err
	}
	defer target.Close()

	tx, err := target.BeginTx(ctx, nil)
	if err != nil {
		return err
	}
	defer tx.Rollback()
	// The tenant may have been on this shard before.
	if _, err := tx.ExecContext(ctx, "DELETE FROM orders"); err != nil {
		return err
	}
	insert, err := tx.PrepareContext(ctx, "INSERT INTO orders (id, cents) VALUES (?, ?)")
	if err != nil {
		return err
	}
	rows, err := origin.QueryContext(ctx, "SELECT id, cents FROM orders")
	if err != nil {
		return err
	}
	defer rows.Close()
	for rows.Next() {
		var id, cents int64
		if err := rows.Scan(&id, &cents); err != nil {
			return err
		}
		if _, err := insert.ExecContext(ctx, id, cents); err != nil {
			return err
		}
	}
	if err := rows.Err(); err != nil {
		return err
	}
	return tx.Commit()
}
