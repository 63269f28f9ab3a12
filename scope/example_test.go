package scope_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"time"

	"github.com/pconn/pconn/keyhash"
	"github.com/pconn/pconn/pool"
	"github.com/pconn/pconn/scope"
)

// Two tasks borrow a connection each, and neither gives it back by hand. A MySQL
// or MongoDB connection goes back in the same way.
func Example() {
	reg, _ := pool.NewRegistry(pool.Config{})
	defer func() { _ = reg.Shutdown(context.Background()) }()
	key := keyhash.Key{Driver: "fake", Hosts: []string{"db:1"}}
	p, _ := pool.For[*fakeConn](key, fakeConnector{}, pool.Options{Registry: reg})

	err := scope.Run(context.Background(), func(_ context.Context, s *scope.Scope) error {
		for range 2 {
			s.Go(func(ctx context.Context) error {
				_, err := p.Acquire(ctx)
				return err
			})
		}
		return nil
	})
	fmt.Println("error:", err)
	fmt.Println("in use:", reg.Info().Pools[0].InUse)
	// Output:
	// error: <nil>
	// in use: 0
}

func ExampleOptions_Run() {
	opts := scope.Options{MaxTasks: 2, TaskTimeout: 10 * time.Millisecond, JoinErrors: true}
	err := opts.Run(context.Background(), func(_ context.Context, s *scope.Scope) error {
		s.Go(func(ctx context.Context) error {
			<-ctx.Done()
			return fmt.Errorf("orders: %w", ctx.Err())
		})
		s.Go(func(context.Context) error { return errors.New("profile: not found") })
		return nil
	})
	fmt.Println(err)
	// Output:
	// orders: context deadline exceeded
	// profile: not found
}

func ExampleMap() {
	tenants := []string{"acme", "globex", "initech"}
	names, err := scope.Map(context.Background(), scope.Options{MaxTasks: 2}, tenants,
		func(_ context.Context, tenant string) (string, error) {
			return strings.ToUpper(tenant), nil
		})
	fmt.Println(names, err)
	// Output: [ACME GLOBEX INITECH] <nil>
}

func ExampleMiddleware() {
	reg, _ := pool.NewRegistry(pool.Config{})
	defer func() { _ = reg.Shutdown(context.Background()) }()
	key := keyhash.Key{Driver: "fake", Hosts: []string{"db:1"}}
	p, _ := pool.For[*fakeConn](key, fakeConnector{}, pool.Options{Registry: reg})

	handler := scope.Middleware(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if _, err := p.Acquire(r.Context()); err != nil {
			http.Error(w, "busy", http.StatusServiceUnavailable)
			return
		}
		fmt.Println("in use during the request:", reg.Info().Pools[0].InUse)
	}))
	handler.ServeHTTP(httptest.NewRecorder(), httptest.NewRequest(http.MethodGet, "/", nil))
	fmt.Println("in use after it:", reg.Info().Pools[0].InUse)
	// Output:
	// in use during the request: 1
	// in use after it: 0
}
