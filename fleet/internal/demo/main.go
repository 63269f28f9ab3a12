// Demo shows a fleet on a real etcd and two MySQL servers, which it takes from PATH. Each
// "process" of the fleet is a registry with its own etcd client, inside this program.
package main

import (
	"context"
	"fmt"
	"log"
	"log/slog"
	"os"
	"os/signal"
	"syscall"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"

	"github.com/pconn/pconn/internal/testing/server"
	"github.com/pconn/pconn/pool"
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := run(ctx)
	stop()
	if err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context) error {
	etcd, err := server.EtcdConfig{}.Start(ctx)
	if err != nil {
		return err
	}
	defer etcd.Close()
	if err := showBudget(ctx, etcd); err != nil {
		return err
	}
	fmt.Println()
	return showRules(ctx, etcd.Addr)
}

func newProcess(etcd string) (*clientv3.Client, *pool.Registry, error) {
	client, err := clientv3.New(clientv3.Config{Endpoints: []string{etcd}, Logger: zap.NewNop()})
	if err != nil {
		return nil, nil, err
	}
	reg, err := pool.NewRegistry(pool.Config{Logger: slog.New(slog.DiscardHandler)})
	return client, reg, err
}

func await(ctx context.Context, cond func() bool) error {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	for ctx.Err() == nil && !cond() {
		time.Sleep(10 * time.Millisecond)
	}
	return ctx.Err()
}
