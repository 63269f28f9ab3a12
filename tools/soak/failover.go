package main

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"log"
	"log/slog"
	"math/rand/v2"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	official "github.com/go-sql-driver/mysql"

	"github.com/pconn/pconn/drivers/mysql"
	"github.com/pconn/pconn/internal/testing/drill"
	"github.com/pconn/pconn/internal/testing/proxy"
	"github.com/pconn/pconn/internal/testing/server"
	"github.com/pconn/pconn/pool"
)

const (
	// leastServed is the part of the plain driver's writes that pconn must get acknowledged.
	leastServed = 0.95
	// failoverTenants fit in the budget, as the plain driver's one account does. With more,
	// each write would cost pconn a login, and the comparison would measure that.
	failoverTenants = 8
)

// failoverSoak is three MySQL servers, each behind a fault proxy.
type failoverSoak struct {
	*server.MySQLCluster
	proxies []*proxy.Proxy

	reg      *pool.Registry
	dbs      []*sql.DB // by tenant
	replicas *sql.DB

	// The plain driver has the best that it could: a name that moves at each promotion, and
	// cuts its old connections.
	primaryName *proxy.Proxy
	plain       *sql.DB

	actions, readsAfter atomic.Int64
}

// soakFailover changes the primary again and again under load, in each way at least once.
func soakFailover(ctx context.Context, duration time.Duration) error {
	s := new(failoverSoak)
	defer s.close()
	if err := s.startServers(ctx); err != nil {
		return err
	}
	if err := s.open(); err != nil {
		return err
	}

	load, control := drill.Start(s.dbs), drill.Start([]*sql.DB{s.plain})
	stopOthers := s.startOthers(ctx)
	changes, err := s.changeUntil(ctx, load, time.Now().Add(duration))
	err = errors.Join(err, stopOthers())
	var stops sync.WaitGroup // Together, so that both are judged over the same time.
	stops.Go(load.Stop)
	stops.Go(control.Stop)
	stops.Wait()

	shutdownCtx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	_, auditErr := load.Audit(ctx, s.Admins[s.Primary])
	log.Printf("mysql failover: %d changes of primary, %d actions of an operator, %d reads of own writes", changes, s.actions.Load(), s.readsAfter.Load())
	return errors.Join(err, auditErr, compareServed(load, control), s.reg.Shutdown(shutdownCtx))
}

func compareServed(load, control *drill.Load) error {
	served, sent := load.Served()
	plainServed, plainSent := control.Served()
	log.Printf("mysql failover: pconn served %d of %d writes, and the plain driver %d of %d", served, sent, plainServed, plainSent)
	if plainServed == 0 {
		return errors.New("the plain driver served nothing, so there is nothing to compare with")
	}
	if ratio := float64(served) / float64(sent) / (float64(plainServed) / float64(plainSent)); ratio < leastServed {
		return fmt.Errorf("%w: pconn served %.2f of what the plain driver did", errBroken, ratio)
	}
	return nil
}

func (s *failoverSoak) startServers(ctx context.Context) (err error) {
	if s.MySQLCluster, err = (server.MySQLClusterConfig{SemiSync: true}).Start(ctx); err != nil {
		return err
	}
	for _, statement := range []string{
		"CREATE DATABASE plain", "CREATE TABLE plain.ledger (id BIGINT)", "CREATE TABLE plain.notes (id BIGINT PRIMARY KEY)",
		"CREATE USER " + drill.User(0) + " IDENTIFIED BY '" + drill.Password + "'", "GRANT ALL ON plain.* TO " + drill.User(0),
	} {
		if _, err := s.Admins[s.Primary].ExecContext(ctx, statement); err != nil {
			return err
		}
	}
	if err := drill.Prepare(ctx, &s.Replication); err != nil {
		return err
	}
	for _, addr := range s.Addrs {
		p, err := proxy.New(addr)
		if err != nil {
			return err
		}
		s.proxies = append(s.proxies, p)
	}
	s.primaryName, err = proxy.New(s.proxies[s.Primary].Addr())
	return err
}

func (s *failoverSoak) open() (err error) {
	if s.reg, err = pool.NewRegistry(pool.Config{MaxConnsPerServer: budget, Logger: slog.New(slog.DiscardHandler)}); err != nil {
		return err
	}
	var addrs []string
	for _, p := range s.proxies {
		addrs = append(addrs, p.Addr())
	}
	for tenant := range failoverTenants {
		src, err := mysql.New(mysql.Config{
			DSN: "tcp(" + strings.Join(addrs, ",") + ")/" + drill.Database, User: drill.User(tenant), Password: drill.Password,
			Reuse: []mysql.Reuse{mysql.ReuseNone, mysql.ReuseAccounts}[tenant%2], Pool: pool.Options{Registry: s.reg},
		})
		if err != nil {
			return err
		}
		s.dbs = append(s.dbs, src.OpenDB())
		if tenant == 0 {
			s.replicas = src.OpenReplicas()
		}
	}

	cfg := official.NewConfig()
	cfg.User, cfg.Passwd, cfg.DBName = drill.User(0), drill.Password, "plain"
	cfg.Net, cfg.Addr, cfg.Logger = "tcp", s.primaryName.Addr(), new(official.NopLogger)
	connector, err := official.NewConnector(cfg)
	if err != nil {
		return err
	}
	s.plain = sql.OpenDB(connector)
	s.plain.SetMaxOpenConns(budget)
	s.plain.SetMaxIdleConns(budget)
	return setClasses(s.reg)
}

func (s *failoverSoak) close() {
	for _, db := range append(s.dbs, s.replicas, s.plain) {
		if db != nil {
			db.Close()
		}
	}
	for _, p := range append(s.proxies, s.primaryName) {
		if p != nil {
			p.Close()
		}
	}
	if s.MySQLCluster != nil {
		s.Close()
	}
}

func (s *failoverSoak) changeUntil(ctx context.Context, load *drill.Load, end time.Time) (changes int, _ error) {
	faults := []func(primary int){
		func(int) {}, // a planned switchover
		func(primary int) { s.proxies[primary].BlackHoleAll() },
		func(primary int) { s.Members[primary].Kill() },
	}
	for ; changes < len(faults) || time.Now().Before(end); changes++ {
		old := s.Primary
		faults[changes%len(faults)](old)
		if err := s.Promote(ctx, (old+1+rand.IntN(2))%len(s.Members)); err != nil {
			return changes, err
		}
		s.primaryName.SetTarget(s.proxies[s.Primary].Addr())
		s.primaryName.ResetExisting()
		if err := errors.Join(s.awaitService(ctx, load), s.mend(ctx, load, old)); err != nil {
			return changes, err
		}
	}
	return changes, nil
}

// awaitService waits until every tenant writes again, and a replica answers. The surges go on meanwhile.
func (s *failoverSoak) awaitService(ctx context.Context, load *drill.Load) error {
	return server.Poll(ctx, func(ctx context.Context) error {
		o, err := load.During(ctx, 2*drill.Tenants*drill.Interval, func() error { return nil })
		if err != nil || o.Failed > 0 {
			return errors.Join(err, fmt.Errorf("%d of %d writes failed", o.Failed, o.Writes))
		}
		var readOnly bool
		if err := s.replicas.QueryRowContext(ctx, "SELECT @@read_only").Scan(&readOnly); err != nil || readOnly {
			return err
		}
		return errors.New("the primary answered for the replicas")
	})
}

// mend brings the old primary back. One that was killed is writable for a while, and
// whatever went there meanwhile would be missing from the primary.
func (s *failoverSoak) mend(ctx context.Context, load *drill.Load, old int) error {
	s.proxies[old].Heal()
	s.proxies[old].ResetExisting()
	admin := s.Admins[old]
	if admin.PingContext(ctx) == nil {
		return nil
	}
	if err := s.Members[old].Start(ctx); err != nil {
		return err
	}
	var before, after int
	const count = "SELECT COUNT(*) FROM drill.ledger"
	err := admin.QueryRowContext(ctx, count).Scan(&before)
	_, loadErr := load.During(ctx, 2*time.Second, func() error {
		_, err := admin.ExecContext(ctx, "SET GLOBAL read_only = 0")
		return err
	})
	if err := errors.Join(err, loadErr, s.Demote(ctx, old), admin.QueryRowContext(ctx, count).Scan(&after)); err != nil {
		return err
	}
	if after != before {
		return fmt.Errorf("%w: %d writes went to the old primary", errBroken, after-before)
	}
	return s.Follow(ctx, old, s.Primary)
}
