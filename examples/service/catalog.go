package main

import (
	"context"
	"database/sql"
	"errors"
	"regexp"
)

// tenantName allows only what is safe in the name of a database.
var tenantName = regexp.MustCompile(`^[a-z][a-z0-9]{0,31}$`)

// The catalog is a table that says which shard each tenant is on.
type catalog struct{ db *sql.DB }

func (c catalog) create(ctx context.Context) error {
	if _, err := c.db.ExecContext(ctx, "CREATE DATABASE IF NOT EXISTS shop_catalog"); err != nil {
		return err
	}
	_, err := c.db.ExecContext(ctx, `CREATE TABLE IF NOT EXISTS shop_catalog.tenants (
		name VARCHAR(32) PRIMARY KEY, shard VARCHAR(16) NOT NULL)`)
	return err
}

func (c catalog) shardOf(ctx context.Context, tenant string) (shard string, err error) {
	if !tenantName.MatchString(tenant) {
		return "", errUnknownTenant
	}
	err = c.db.QueryRowContext(ctx, "SELECT shard FROM shop_catalog.tenants WHERE name = ?", tenant).Scan(&shard)
	if errors.Is(err, sql.ErrNoRows) {
		return "", errUnknownTenant
	}
	return shard, err
}

// all returns each tenant's shard.
func (c catalog) all(ctx context.Context) (map[string]string, error) {
	rows, err := c.db.QueryContext(ctx, "SELECT name, shard FROM shop_catalog.tenants")
	if err != nil {
		return nil, err
	}
	defer rows.Close()
	shards := map[string]string{}
	for rows.Next() {
		var tenant, shard string
		if err := rows.Scan(&tenant, &shard); err != nil {
			return nil, err
		}
		shards[tenant] = shard
	}
	return shards, rows.Err()
}

func (c catalog) add(ctx context.Context, tenant, shard string) error {
	_, err := c.db.ExecContext(ctx, "INSERT INTO shop_catalog.tenants (name, shard) VALUES (?, ?)", tenant, shard)
	return err
}

func (c catalog) setShard(ctx context.Context, tenant, shard string) error {
	_, err := c.db.ExecContext(ctx, "UPDATE shop_catalog.tenants SET shard = ? WHERE name = ?", shard, tenant)
	return err
}
