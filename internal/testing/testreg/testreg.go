// Package testreg makes the registries of tests.
package testreg

import (
	"context"
	"errors"
	"log/slog"
	"testing"
	"time"

	"github.com/pconn/pconn/internal/driverapi"
	"github.com/pconn/pconn/internal/testing/must"
	"github.com/pconn/pconn/keyhash"
	"github.com/pconn/pconn/pool"
)

// New returns a registry that is shut down when the test ends. The test fails if a lease is
// still out by then. Unless cfg has a Logger, nothing is logged.
func New(t testing.TB, cfg pool.Config) *pool.Registry {
	t.Helper()
	if cfg.Logger == nil {
		cfg.Logger = slog.New(slog.DiscardHandler)
	}
	reg := must.Get(pool.NewRegistry(cfg))(t)
	t.Cleanup(func() {
		ctx, cancel := context.WithTimeout(context.Background(), 30*time.Second)
		defer cancel()
		if err := reg.Shutdown(ctx); err != nil {
			t.Error(err)
		}
	})
	return reg
}

// SetHosts publishes a list of hosts as a driver does, through a pool of the server "db:1".
// That pool is gone when it returns, but the server keeps its counters.
func SetHosts(t testing.TB, reg *pool.Registry, list string, hosts ...driverapi.Host) {
	t.Helper()
	const name = "publisher"
	c := new(publisher)
	must.Get(pool.For[struct{}](keyhash.Key{Driver: name}, c, pool.Options{Registry: reg, Server: "db:1", PersistID: name}))(t)
	c.Port().SetHosts(list, hosts)
	must.OK(t, reg.Offboard(t.Context(), pool.Match{PersistID: name}))
}

// FailTenant has one checkout of a tenant fail, with no dial, so that the tenant has counters on that server.
func FailTenant(t testing.TB, reg *pool.Registry, server, tenant string) {
	t.Helper()
	p := must.Get(pool.For[struct{}](keyhash.Key{Driver: "publisher", Tenant: tenant}, new(publisher), pool.Options{Registry: reg, Server: server}))(t)
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if _, err := p.Acquire(ctx); !errors.Is(err, context.Canceled) {
		t.Fatalf("got %v, want a cancelled checkout", err)
	}
}

// publisher is a connector that is good only for its port.
type publisher struct {
	driverapi.Attachment[pool.Lease[struct{}]]
}

func (*publisher) Dial(context.Context) (struct{}, error) { return struct{}{}, errors.ErrUnsupported }
func (*publisher) Ping(context.Context, struct{}) error   { return errors.ErrUnsupported }
func (*publisher) Close(struct{}) error                   { return errors.ErrUnsupported }
