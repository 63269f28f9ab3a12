package main

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/pconn/pconn/fleet"
	"github.com/pconn/pconn/internal/testing/server"
	"github.com/pconn/pconn/pool"
)

const user, password = "app", "demo"

var acme = pool.Match{Tenant: "acme"}

// showRules has a program with no pools cap a tenant and move it, while the shop writes.
func showRules(ctx context.Context, etcd string) error {
	first, err := startMySQL(ctx)
	if err != nil {
		return err
	}
	defer first.Close()
	second, err := startMySQL(ctx)
	if err != nil {
		return err
	}
	defer second.Close()
	job, err := follow(ctx, etcd, "job")
	if err != nil {
		return err
	}
	s := &shop{etcd: etcd}
	s.home.Store(first)

	fmt.Printf("Rules. Each line shows the processes' sockets to the server on which acme lives.\n\n")
	err = s.play(ctx, []scene{
		{"three start, with 6 writers each", writers, func() error {
			return errors.Join(s.deploy(ctx, "a"), s.deploy(ctx, "b"), s.deploy(ctx, "c"))
		}},
		{"one call caps acme at 2", 2, func() error { return job.rules.Cap(ctx, acme, 2, time.Hour) }},
		{"d starts, and obeys", 2, func() error { return s.deploy(ctx, "d") }},
		{"acme moves to the second server", 2, func() error { return s.move(ctx, job.rules, second) }},
		{"one call lifts the cap", writers, func() error { return job.rules.Uncap(ctx, acme) }},
	})
	if err := errors.Join(err, s.stop(ctx), job.rules.Close(ctx)); err != nil {
		return err
	}

	var orders int64
	if err := second.Admin.QueryRowContext(ctx, "SELECT COUNT(*) FROM acme.orders").Scan(&orders); err != nil {
		return err
	}
	fmt.Printf("\n%d writes succeeded and %d failed. The second server has %d orders.\n", s.written.Load(), s.failed.Load(), orders)
	if s.failed.Load() > 0 || orders != s.written.Load() {
		return errors.New("the move has failed or lost writes")
	}
	return nil
}

func startMySQL(ctx context.Context) (*server.MySQL, error) {
	db, err := server.MySQLConfig{}.Start(ctx)
	if err != nil {
		return nil, err
	}
	if err = db.CreateAccount(ctx, user, password, acme.Tenant); err == nil {
		_, err = db.Admin.ExecContext(ctx, "CREATE TABLE acme.orders (id SERIAL, items INT)")
	}
	if err != nil {
		db.Close()
		return nil, err
	}
	return db, nil
}

// scene is something that happens, and the sockets that each process should then come to have.
type scene struct {
	what    string
	sockets int
	happen  func() error
}

func (s *shop) play(ctx context.Context, scenes []scene) error {
	for _, scene := range scenes {
		began := time.Now()
		if err := scene.happen(); err != nil {
			return fmt.Errorf("%s: %w", scene.what, err)
		}
		took, goal := time.Since(began), s.written.Load()+200
		if err := await(ctx, func() bool { return s.written.Load() >= goal }); err != nil {
			return fmt.Errorf("%s: the writes have stopped: %w", scene.what, err)
		}
		var counts []string
		for _, w := range s.webs {
			var sockets int
			if err := await(ctx, func() bool { sockets = w.socketsTo(s.home.Load()); return sockets == scene.sockets }); err != nil {
				return fmt.Errorf("%s: %s has %d sockets, not %d: %w", scene.what, w.name, sockets, scene.sockets, err)
			}
			counts = append(counts, fmt.Sprintf("%s %2d", w.name, sockets))
		}
		fmt.Printf("%-34s %-25s   took %.2f s\n", scene.what, strings.Join(counts, "   "), took.Seconds())
	}
	return nil
}

func (s *shop) move(ctx context.Context, rules *fleet.Rules, to *server.MySQL) error {
	release, err := rules.Hold(ctx, acme)
	if err != nil {
		return errors.Join(err, release(ctx))
	}
	// This stops a process that was cut off from etcd, and so knows of no hold.
	from := s.home.Load()
	if _, err := from.Admin.ExecContext(ctx, "ALTER DATABASE acme READ ONLY = 1"); err != nil {
		return errors.Join(err, release(ctx))
	}
	if err := copyOrders(ctx, from, to); err != nil {
		return err // The hold stays, until somebody has looked.
	}
	s.home.Store(to)
	return release(ctx)
}

func copyOrders(ctx context.Context, from, to *server.MySQL) error {
	var orders string
	if err := from.Admin.QueryRowContext(ctx, "SELECT JSON_ARRAYAGG(JSON_ARRAY(id, items)) FROM acme.orders").Scan(&orders); err != nil {
		return err
	}
	_, err := to.Admin.ExecContext(ctx,
		"INSERT INTO acme.orders SELECT * FROM JSON_TABLE(?, '$[*]' COLUMNS (id BIGINT PATH '$[0]', items INT PATH '$[1]')) AS copied", orders)
	return err
}
