package main

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/pconn/pconn/drivers/mongo"
	"github.com/pconn/pconn/drivers/mysql"
	"github.com/pconn/pconn/pool"
)

const (
	serverBudget  = 20 // sockets on each server, for all tenants together
	headroom      = 4  // of those, the ones that slow tenants cannot take
	tenantMaxOpen = 8  // connections for any one tenant
	waitTimeout   = 5 * time.Second

	batchClass  = "batch"
	healthClass = "health"
	batchMax    = 4

	catalogShard = "a"
)

// A service keeps each tenant's orders in a database of its own on one of the MySQL servers, which
// are called shards, and its visits in a database of its own on MongoDB.
type service struct {
	registry *pool.Registry   // owns every connection
	shards   map[string]shard // by name
	mongo    *mongo.Source
	catalog  catalog
	probe    *sql.DB // for the readiness probe

	orders *sql.DB       // one handle for all tenants
	visits *mongo.Router // likewise

	// placing lets operators add or move one tenant at a time.
	placing sync.Mutex
}

type shard struct {
	tenants *mysql.Source // from which the tenants' sources are derived
	server  *sql.DB       // has no database selected
}

func newShard(dsn string, options pool.Options) (shard, error) {
	// With ReuseDatabases, a tenant takes over another's idle connection instead of dialing.
	tenants, err := mysql.New(mysql.Config{DSN: dsn, Reuse: mysql.ReuseDatabases, Pool: options})
	if err != nil {
		return shard{}, err
	}
	server, err := mysql.New(mysql.Config{DSN: dsn, Pool: options})
	if err != nil {
		return shard{}, err
	}
	return shard{tenants: tenants, server: server.OpenDB()}, nil
}

// newService dials nothing.
func newService(shardDSNs map[string]string, mongoURI string) (*service, error) {
	registry, err := pool.NewRegistry(pool.Config{MaxConnsPerServer: serverBudget, Headroom: headroom})
	if err != nil {
		return nil, err
	}
	err = errors.Join(
		registry.SetClass(batchClass, pool.Class{Max: batchMax, Priority: -1}), // goes after requests
		registry.SetClass(healthClass, pool.Class{Reserved: 1}),                // never waits for them
	)
	if err != nil {
		return nil, err
	}

	s := &service{registry: registry, shards: map[string]shard{}}
	options := pool.Options{Registry: registry, MaxOpen: tenantMaxOpen, WaitTimeout: waitTimeout}
	for name, dsn := range shardDSNs {
		if s.shards[name], err = newShard(dsn, options); err != nil {
			return nil, fmt.Errorf("shard %s: %w", name, err)
		}
	}
	if s.mongo, err = mongo.New(mongo.Config{URI: mongoURI, Pool: options}); err != nil {
		return nil, err
	}
	// A pool of its own keeps the probe from waiting behind look-ups in the catalog.
	probeOptions := pool.Options{Registry: registry, PersistID: "probe", Class: healthClass}
	probe, err := mysql.New(mysql.Config{DSN: shardDSNs[catalogShard], Pool: probeOptions})
	if err != nil {
		return nil, err
	}
	s.probe = probe.OpenDB()
	s.catalog = catalog{s.shards[catalogShard].server}
	s.orders = mysql.NewRouter(s.findOrders).OpenDB()
	s.visits = mongo.NewRouter(s.findVisits)
	return s, nil
}

// findOrders tells the router where a tenant is. The router remembers the answer.
func (s *service) findOrders(ctx context.Context, tenant string) (*mysql.Source, error) {
	shard, err := s.catalog.shardOf(ctx, tenant)
	if err != nil {
		return nil, err
	}
	return s.ordersOn(shard, tenant)
}

func (s *service) ordersOn(shard, tenant string) (*mysql.Source, error) {
	found, ok := s.shards[shard]
	if !ok {
		return nil, errUnknownShard
	}
	return found.tenants.Tenant(mysql.Tenant{Database: ordersDatabase(shard, tenant)})
}

// ordersDatabase has the shard in its name, so that two shards can be on one server.
func ordersDatabase(shard, tenant string) string { return "shop_" + shard + "_" + tenant }

func (s *service) findVisits(ctx context.Context, tenant string) (*mongo.Source, error) {
	if _, err := s.catalog.shardOf(ctx, tenant); err != nil {
		return nil, err
	}
	return s.mongo.Tenant(mongo.Tenant{Database: "shop_" + tenant})
}

// close closes every connection, and waits for those in use until ctx ends.
func (s *service) close(ctx context.Context) error {
	err := errors.Join(s.orders.Close(), s.probe.Close())
	for _, shard := range s.shards {
		err = errors.Join(err, shard.server.Close())
	}
	return errors.Join(err, s.registry.Shutdown(ctx))
}
