package fleet_test

import (
	"context"
	"sync"
	"testing"
	"time"

	"github.com/pconn/pconn/drivers/mongo"
	"github.com/pconn/pconn/internal/testing/must"
	"github.com/pconn/pconn/internal/testing/probe"
	"github.com/pconn/pconn/internal/testing/server"
	"github.com/pconn/pconn/pool"
)

func TestMongoDBMembersGetUsableShares(t *testing.T) {
	t.Parallel()
	server := server.Start(t, server.MongoConfig{})
	must.OK(t, server.CreateUser(t.Context(), "app", "hunter2", "shop"))
	// An even split would give each member less than the two sockets of a connection.
	c := newCluster(t, 5)
	c.cfg.Server = server.Addr
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	defer cancel()
	var nodes []*node
	var wg sync.WaitGroup
	defer wg.Wait()
	for range 3 {
		n := c.node().join()
		src, err := mongo.New(mongo.Config{
			URI:  server.URI("app", "hunter2", "shop"),
			Pool: pool.Options{Registry: n.reg, WaitTimeout: pool.Never},
			Dial: probe.Dialer(func() { c.db.add(1) }, func() { c.db.add(-1) }),
		})
		must.OK(t, err)
		nodes = append(nodes, n)
		wg.Go(func() {
			for ctx.Err() == nil {
				conn, err := src.Connect(ctx)
				if err == nil {
					err = conn.Client().Ping(ctx, nil)
					conn.Close()
				}
				if err != nil && ctx.Err() == nil {
					t.Error(err)
					return
				}
				n.served.Add(1)
				time.Sleep(20 * time.Millisecond)
			}
		})
	}
	for _, n := range append(nodes, nodes...) {
		n.serves(30)
	}
	cancel()
}
