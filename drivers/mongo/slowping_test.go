package mongo_test

import (
	"context"
	"sync"
	"testing"
	"time"

	"github.com/pconn/pconn/internal/testing/load"
	"github.com/pconn/pconn/internal/testing/must"
)

// A caller who leaves during the checkout ping must not cost the client, whose replacement
// would take a monitor's socket and a login from a server that is slow already.
func TestImpatientCallersOfASlowServerCauseFewNewSockets(t *testing.T) {
	const callers, mostSockets = 16, 64
	const deadline = 200 * time.Millisecond
	for name, open := range map[string]func(*testing.T, *tenant) load.Request{
		"plain": func(t *testing.T, tn *tenant) load.Request {
			db := plainClient(t, tn.URI).Database(tn.name)
			must.OK(t, write(t.Context(), db))
			return func(ctx context.Context, _ int) error { return db.Collection("c").FindOne(ctx, row).Err() }
		},
		"Connect": func(t *testing.T, tn *tenant) load.Request {
			tn.Pool.PingTimeout = 0
			src := tn.source(t)
			warm(t, src, 1)
			return func(ctx context.Context, _ int) error {
				conn, err := src.Connect(ctx)
				if err != nil {
					return err
				}
				defer conn.Close()
				return conn.Database().Collection("c").FindOne(ctx, row).Err()
			}
		},
	} {
		t.Run(name, func(t *testing.T) {
			tn := newTenant(t, standalone.Get(t))
			link := tn.throughProxy(t)
			find := open(t, tn)
			tn.slowDown(t, 300*time.Millisecond, "ping", "find")
			before := link.Stats().Accepted
			// Each caller begins again at its deadline. A load that caught up after a stall of the
			// machine would have more than that many at once.
			var all sync.WaitGroup
			for i := range callers {
				all.Go(func() {
					time.Sleep(deadline * time.Duration(i) / callers)
					for range 5 * time.Second / deadline {
						ctx, cancel := context.WithTimeout(t.Context(), deadline)
						_ = find(ctx, i) // No answer comes in time.
						<-ctx.Done()
						cancel()
					}
				})
			}
			all.Wait()
			sockets := link.Stats().Accepted - before
			t.Logf("%d new sockets", sockets)
			if name != "plain" && sockets > mostSockets {
				t.Errorf("got %d new sockets, want at most %d", sockets, mostSockets)
			}
		})
	}
}
