package fleet_test

import (
	"context"
	"log"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/pconn/pconn/drivers/mysql"
	"github.com/pconn/pconn/fleet"
	"github.com/pconn/pconn/pool"
)

func Example() {
	ctx := context.Background()
	etcd, err := clientv3.New(clientv3.Config{Endpoints: []string{"localhost:2379"}})
	if err != nil {
		log.Fatal(err)
	}
	member, err := fleet.Join(ctx, etcd, pool.Default(), fleet.Config{Server: "localhost:3306", MaxConns: 500})
	if err != nil {
		log.Fatal(err)
	}

	// This and every other member's connections to the server add up to 500 at most.
	conn, err := mysql.Connect(ctx, "app:secret@tcp(localhost:3306)/shop")
	if err != nil {
		log.Fatal(err)
	}
	conn.Close()

	if err := member.Leave(ctx); err != nil {
		log.Print(err)
	}
}

func ExampleFollow() {
	ctx := context.Background()
	etcd, err := clientv3.New(clientv3.Config{Endpoints: []string{"localhost:2379"}})
	if err != nil {
		log.Fatal(err)
	}
	rules, err := fleet.Follow(ctx, etcd, pool.Default(), fleet.FollowConfig{})
	if err != nil {
		log.Fatal(err)
	}

	// For an hour, acme has two sockets in each process, also in those that start later.
	if err := rules.Cap(ctx, pool.Match{Tenant: "acme"}, 2, time.Hour); err != nil {
		log.Print(err)
	}

	if err := rules.Close(ctx); err != nil {
		log.Print(err)
	}
}
