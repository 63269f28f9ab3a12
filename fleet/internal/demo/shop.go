package main

import (
	"context"
	"database/sql"
	"errors"
	"sync"
	"sync/atomic"

	"github.com/pconn/pconn/drivers/mysql"
	"github.com/pconn/pconn/fleet"
	"github.com/pconn/pconn/internal/testing/server"
	"github.com/pconn/pconn/pool"
)

// writers is how many callers each process has.
const writers = 6

// shop is a service of several processes, whose callers all write orders for the tenant acme.
type shop struct {
	etcd string
	home atomic.Pointer[server.MySQL] // stands for a catalog of tenants
	webs []*web

	written, failed atomic.Int64
	stopping        atomic.Bool
	callers         sync.WaitGroup
}

// web is one process of the shop.
type web struct {
	name  string
	reg   *pool.Registry
	rules *fleet.Rules
}

func follow(ctx context.Context, etcd, name string) (*web, error) {
	client, reg, err := newProcess(etcd)
	if err != nil {
		return nil, err
	}
	rules, err := fleet.Follow(ctx, client, reg, fleet.FollowConfig{Name: name})
	return &web{name, reg, rules}, err
}

func (s *shop) deploy(ctx context.Context, name string) error {
	w, err := follow(ctx, s.etcd, name)
	if err != nil {
		return err
	}
	s.webs = append(s.webs, w)
	db := mysql.NewRouter(func(_ context.Context, tenant string) (*mysql.Source, error) {
		return mysql.New(mysql.Config{DSN: s.home.Load().DSN(user, password, tenant), Pool: pool.Options{Registry: w.reg}})
	}).OpenDB()
	for range writers {
		s.callers.Go(func() { s.write(pool.WithTenant(ctx, acme.Tenant), db) })
	}
	return nil
}

func (s *shop) write(ctx context.Context, db *sql.DB) {
	for !s.stopping.Load() {
		if _, err := db.ExecContext(ctx, "INSERT INTO orders VALUES (NULL, SLEEP(0.02))"); err != nil {
			s.failed.Add(1)
		} else {
			s.written.Add(1)
		}
	}
}

func (s *shop) stop(ctx context.Context) (err error) {
	s.stopping.Store(true)
	s.callers.Wait()
	for _, w := range s.webs {
		err = errors.Join(err, w.reg.Shutdown(ctx), w.rules.Close(ctx))
	}
	return err
}

// socketsTo counts the process's sockets to a server.
func (w *web) socketsTo(db *server.MySQL) int {
	for _, s := range w.reg.Info().Servers {
		if s.Server == db.Addr {
			return s.Sockets
		}
	}
	return 0
}
