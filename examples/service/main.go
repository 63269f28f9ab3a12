// Service is a small shop for many tenants, on two MySQL servers and MongoDB. It uses only
// pconn's public API, so you can copy this folder into a module of your own.
//
//	export MYSQL_A='root:secret@tcp(127.0.0.1:3306)/'
//	export MYSQL_B='root:secret@tcp(127.0.0.1:3307)/' # to try it out, the same server will do
//	export MONGO_URI='mongodb://root:secret@127.0.0.1:27017/admin'
//	go run .
//
//	curl -d shard=a 127.0.0.1:8081/tenants/acme           # an operator adds a tenant,
//	curl -d cents=250 127.0.0.1:8080/tenants/acme/orders  # who takes an order
//	curl -d shard=b 127.0.0.1:8081/tenants/acme/move      # and is moved to the other server.
//	curl 127.0.0.1:8080/tenants/acme
//
// The operators' port also has /status, /metrics and /ready. The service creates databases whose
// names begin with shop_, so its accounts need the right to do that.
//
// Read service.go first: it has all of pconn's setup.
package main

import (
	"context"
	"errors"
	"flag"
	"log"
	"net"
	"net/http"
	"os"
	"os/signal"
	"syscall"
	"time"
)

// stopTimeout leaves time for a move that has just begun.
const stopTimeout = actionTimeout + switchTimeout + 5*time.Second

func main() {
	publicAddress := flag.String("listen", "127.0.0.1:8080", "the `address` for tenants")
	adminAddress := flag.String("admin", "127.0.0.1:8081", "the `address` for operators")
	flag.Parse()

	public, err := net.Listen("tcp", *publicAddress)
	if err != nil {
		log.Fatal(err)
	}
	admin, err := net.Listen("tcp", *adminAddress)
	if err != nil {
		log.Fatal(err)
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err = run(ctx, public, admin)
	stop()
	if err != nil {
		log.Fatal(err)
	}
}

// run serves until ctx ends. Then it lets the requests under way finish, and only after them
// closes the connections.
func run(ctx context.Context, public, admin net.Listener) error {
	shardDSNs := map[string]string{"a": os.Getenv("MYSQL_A"), "b": os.Getenv("MYSQL_B")}
	mongoURI := os.Getenv("MONGO_URI")
	if shardDSNs["a"] == "" || shardDSNs["b"] == "" || mongoURI == "" {
		return errors.New("set MYSQL_A, MYSQL_B and MONGO_URI to the connection strings of your servers")
	}
	s, err := newService(shardDSNs, mongoURI)
	if err != nil {
		return err
	}
	publicServer := &http.Server{Handler: s.publicRoutes(), ReadHeaderTimeout: 5 * time.Second}
	adminServer := &http.Server{Handler: s.adminRoutes(), ReadHeaderTimeout: 5 * time.Second}

	if err = s.migrateAll(ctx); err == nil {
		failed := make(chan error, 2)
		go func() { failed <- publicServer.Serve(public) }()
		go func() { failed <- adminServer.Serve(admin) }()
		log.Printf("serving tenants on http://%s and operators on http://%s", public.Addr(), admin.Addr())
		select {
		case err = <-failed:
		case <-ctx.Done():
		}
	}

	stopping, cancel := context.WithTimeout(context.WithoutCancel(ctx), stopTimeout)
	defer cancel()
	return errors.Join(err, publicServer.Shutdown(stopping), adminServer.Shutdown(stopping), s.close(stopping))
}
