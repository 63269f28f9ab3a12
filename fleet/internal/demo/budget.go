package main

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/pconn/pconn/fleet"
	"github.com/pconn/pconn/internal/testing/server"
	"github.com/pconn/pconn/keyhash"
	"github.com/pconn/pconn/pool"
)

const (
	budgeted = "db.example:3306"
	budget   = 40
	ttl      = 5 * time.Second
)

// showBudget has members divide one budget. Their database only counts its sockets.
func showBudget(ctx context.Context, etcd *server.Etcd) error {
	db := &database{}
	a, b, c, d := &process{name: "a"}, &process{name: "b"}, &process{name: "c"}, &process{name: "d"}
	join := func(p *process, callers int) func() error {
		return func() error { return p.join(ctx, etcd.Addr, db, callers) }
	}

	fmt.Printf("A budget of %d. Each line shows the members' sockets once they have settled.\n\n", budget)
	for _, step := range []struct {
		what string
		do   func() error
		want map[*process]int
	}{
		{"a joins with 100 callers", join(a, 100), map[*process]int{a: 40}},
		{"b joins with 4 callers", join(b, 4), map[*process]int{a: 36, b: 4}},
		{"c joins with 100 callers", join(c, 100), map[*process]int{a: 18, b: 4, c: 18}},
		{"etcd is killed", func() error { etcd.Kill(); return await(ctx, func() bool { return !a.server().Share.Healthy }) }, map[*process]int{a: 18, b: 4, c: 18}},
		{"etcd is back", func() error {
			return errors.Join(etcd.Start(ctx), await(ctx, func() bool { return a.server().Share.Healthy }))
		}, nil},
		{"d joins with 100 callers", join(d, 100), map[*process]int{a: 12, b: 4, c: 12, d: 12}},
		{"a leaves", func() error { return a.member.Leave(ctx) }, map[*process]int{a: 0, b: 4, c: 18, d: 18}},
		{"c crashes, and its lease runs out", func() error { return c.crash(ctx) }, map[*process]int{b: 4, d: 36}},
	} {
		began := time.Now()
		if err := step.do(); err != nil {
			return fmt.Errorf("%s: %w", step.what, err)
		}
		for p, want := range step.want {
			if err := await(ctx, func() bool { return p.server().Sockets == want }); err != nil {
				return fmt.Errorf("%s: %s has %d sockets, not %d: %w", step.what, p.name, p.server().Sockets, want, err)
			}
		}
		var shares []string
		for _, p := range []*process{a, b, c, d} {
			shares = append(shares, fmt.Sprintf("%s %2d", p.name, p.server().Sockets))
		}
		fmt.Printf("%-34s %s   after %.2f s\n", step.what, strings.Join(shares, "   "), time.Since(began).Seconds())
	}

	peak := db.add(0)
	fmt.Printf("\nThe database never had more than %d sockets.\n", peak)
	if peak > budget {
		return errors.New("that is over the budget")
	}
	return errors.Join(b.member.Leave(ctx), d.member.Leave(ctx))
}

// process stands for one instance of a service.
type process struct {
	name   string
	reg    *pool.Registry
	client *clientv3.Client
	member *fleet.Member
}

func (p *process) join(ctx context.Context, etcd string, db *database, callers int) (err error) {
	if p.client, p.reg, err = newProcess(etcd); err != nil {
		return err
	}
	if p.member, err = fleet.Join(ctx, p.client, p.reg, fleet.Config{Server: budgeted, MaxConns: budget, TTL: ttl}); err != nil {
		return err
	}
	key := keyhash.Key{Driver: "demo", Hosts: []string{budgeted}}
	conns, err := pool.For[struct{}](key, db, pool.Options{Registry: p.reg, MaxOpen: callers})
	if err != nil {
		return err
	}
	for range callers {
		go func() {
			for {
				lease, err := conns.Acquire(ctx)
				if err != nil {
					return // The process has left or crashed.
				}
				time.Sleep(20 * time.Millisecond)
				lease.Release()
			}
		}()
	}
	return nil
}

// crash closes the sockets without a word to etcd.
func (p *process) crash(ctx context.Context) error {
	return errors.Join(p.client.Close(), p.reg.Shutdown(ctx))
}

func (p *process) server() pool.ServerInfo {
	if p.reg == nil {
		return pool.ServerInfo{}
	}
	return p.reg.Info().Servers[0]
}

// database is a [pool.Connector] that counts its sockets.
type database struct {
	mu         sync.Mutex
	open, peak int
}

func (d *database) add(sockets int) (peak int) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.open += sockets
	d.peak = max(d.peak, d.open)
	return d.peak
}

func (d *database) Dial(context.Context) (struct{}, error) { d.add(1); return struct{}{}, nil }
func (d *database) Ping(context.Context, struct{}) error   { return nil }
func (d *database) Close(struct{}) error                   { d.add(-1); return nil }
