package pool_test

import (
	"context"
	"fmt"
	"log"

	"github.com/pconn/pconn/keyhash"
	"github.com/pconn/pconn/pool"
)

// session stands for a connection to anything.
type session struct{ user string }

type sessions struct{ user string }

func (s sessions) Dial(context.Context) (*session, error) { return &session{s.user}, nil }
func (sessions) Ping(context.Context, *session) error     { return nil }
func (sessions) Close(*session) error                     { return nil }

// Two tenants take turns on a server that allows one connection.
func Example() {
	ctx := context.Background()
	reg, err := pool.NewRegistry(pool.Config{MaxConnsPerServer: 1})
	if err != nil {
		log.Fatal(err)
	}
	for _, user := range []string{"acme", "acme", "globex"} {
		key := keyhash.Key{Driver: "demo", Hosts: []string{"db.example:1"}, User: user}
		p, err := pool.For(key, sessions{user}, pool.Options{Registry: reg})
		if err != nil {
			log.Fatal(err)
		}
		lease, err := p.Acquire(ctx)
		if err != nil {
			log.Fatal(err)
		}
		fmt.Println("logged in as", lease.Conn().user)
		lease.Release()
	}
	fmt.Println("dials:", reg.Info().Stats["db.example:1"].Dials)
	fmt.Println(reg.Shutdown(ctx))
	// Output:
	// logged in as acme
	// logged in as acme
	// logged in as globex
	// dials: 2
	// <nil>
}
