package mongo_test

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	official "go.mongodb.org/mongo-driver/v2/mongo"

	"github.com/pconn/pconn/drivers/mongo"
	"github.com/pconn/pconn/internal/testing/must"
	"github.com/pconn/pconn/internal/testing/server"
	"github.com/pconn/pconn/pool"
)

type routedBorrower func(context.Context, *mongo.Router) (handle, error)

var routedBorrowers = map[string]routedBorrower{
	"Connect": func(ctx context.Context, r *mongo.Router) (handle, error) { return r.Connect(ctx) },
	"Share":   func(ctx context.Context, r *mongo.Router) (handle, error) { return r.Share(ctx) },
}

var acme = pool.Match{Tenant: "acme"}

// routerTo has all tenants in one database.
func routerTo(src *mongo.Source) *mongo.Router {
	return mongo.NewRouter(func(context.Context, string) (*mongo.Source, error) { return src, nil })
}

func shareAs(t *testing.T, r *mongo.Router, tenant string) *mongo.Shared {
	t.Helper()
	shared := must.Get(r.Share(pool.WithTenant(t.Context(), tenant)))(t)
	t.Cleanup(func() { _ = shared.Close() })
	return shared
}

func within(t *testing.T, d time.Duration) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), d)
	t.Cleanup(cancel)
	return ctx
}

func wantIs(t *testing.T, err, target error) {
	t.Helper()
	if !errors.Is(err, target) {
		t.Fatalf("got the error %v, want %v", err, target)
	}
}

func statsOf(reg *pool.Registry, tenant string) pool.TenantStats {
	for _, s := range reg.Info().Tenants {
		if s.Tenant == tenant {
			return s
		}
	}
	return pool.TenantStats{}
}

func TestRouterRefusesWhatItCannotRoute(t *testing.T) {
	ctx := pool.WithTenant(t.Context(), "acme")
	for _, borrow := range routedBorrowers {
		_, err := borrow(t.Context(), routerTo(nil))
		wantIs(t, err, pool.ErrNoTenant)
		for _, r := range []*mongo.Router{routerTo(nil), routerTo(new(mongo.Source)), mongo.NewRouter(nil), new(mongo.Router)} {
			r.Forget("acme")
			_, err = borrow(ctx, r)
			wantError(t, err, "New")
		}
	}
}

func TestTenantMovesUnderSixteenWritersAndNoWriteFailsOrStrays(t *testing.T) {
	for name, borrow := range routedBorrowers {
		t.Run(name, func(t *testing.T) {
			homes := [2]*tenant{newTenant(t, standalone.Get(t)), newTenant(t, setOfOne.Get(t).Members[0])}
			reg := homes[0].reg
			homes[1].Pool.Registry = reg
			sources := [2]*mongo.Source{homes[0].source(t), homes[1].source(t)}
			var home, written atomic.Int64
			r := mongo.NewRouter(func(_ context.Context, tenant string) (*mongo.Source, error) {
				if tenant == "acme" {
					return sources[home.Load()], nil
				}
				return sources[0], nil
			})
			count := func(i int64) int64 {
				return must.Get(homes[i].srv.Admin.Database(homes[i].name).Collection("c").CountDocuments(t.Context(), bson.M{}))(t)
			}
			neighbour := shareAs(t, r, "neighbour")
			stop := repeat(t, 16, func() error {
				ctx := pool.WithTenant(t.Context(), "acme")
				h, err := borrow(ctx, r)
				if err != nil {
					return err
				}
				_, err = h.Database().Collection("c").InsertOne(ctx, bson.M{})
				written.Add(1)
				return errors.Join(err, h.Close())
			})
			const moves = 6
			var left int64 // what the server had when the tenant left it
			for range moves {
				from, enough := home.Load(), written.Load()+50
				server.Eventually(t, "the writers write", func() bool { return written.Load() > enough })
				release := must.Get(reg.Hold(within(t, time.Minute), acme))(t)
				equal(t, "documents on the old server", count(1-from), left)
				left = count(from)
				must.OK(t, write(t.Context(), neighbour.Database()))
				home.Store(1 - from)
				release()
			}
			stop()
			equal(t, "documents on the old server", count(1-home.Load()), left)
			equal(t, "documents", count(0)+count(1), written.Load())
			for _, s := range reg.Info().Tenants {
				equal(t, "failures", s.Failures, 0)
			}
			t.Logf("%d moves, %d writes", moves, written.Load())
		})
	}
}

func TestHoldWaitsForItsTenantsHandlesAndNoOthers(t *testing.T) {
	for _, order := range [][2]string{{"acme", "other"}, {"other", "acme"}} {
		t.Run(order[0]+" first", func(t *testing.T) {
			tn := newTenant(t, standalone.Get(t))
			r, handles := routerTo(tn.source(t)), map[string]*mongo.Shared{}
			request := pool.WithTenant(t.Context(), "acme")
			for _, tenant := range order {
				handles[tenant] = shareAs(t, r, tenant)
			}
			equal(t, "the client", handles["acme"].Client(), handles["other"].Client())
			_, err := tn.reg.Hold(within(t, 50*time.Millisecond), acme)
			wantError(t, err, `of tenant "acme" has 1 handles`)

			outer := must.Get(r.Share(request))(t)
			must.OK(t, handles["acme"].Close())
			held := make(chan func())
			go func() {
				release, err := tn.reg.Hold(within(t, 20*time.Second), acme)
				if err != nil {
					t.Error(err)
				}
				held <- release
			}()
			server.Eventually(t, "new callers wait", func() bool {
				h, err := r.Share(pool.WithTenant(within(t, 20*time.Millisecond), "acme"))
				if err == nil {
					must.OK(t, h.Close())
				}
				return errors.Is(err, pool.ErrTimeout)
			})
			must.OK(t, must.Get(r.Share(request))(t).Close()) // The hold waits for this request, which may finish.
			must.OK(t, outer.Close())
			release := <-held

			_, err = r.Share(pool.WithTenant(within(t, 20*time.Millisecond), "acme"))
			wantError(t, err, "on hold")
			equal(t, "the other's client", shareAs(t, r, "other").Client(), handles["other"].Client())
			served := make(chan error)
			go func() {
				h, err := r.Share(request)
				if err == nil {
					err = h.Close()
				}
				served <- err
			}()
			server.Eventually(t, "the caller shows as waiting", func() bool { return tn.reg.Info().Waiting == 1 })
			release()
			must.OK(t, <-served)
			equal(t, "dials", stats(tn.reg).Dials, 1)
		})
	}
}

func TestBlockRefusesAShareThatWaitsAtAHold(t *testing.T) {
	tn := newTenant(t, standalone.Get(t))
	r, refused := routerTo(tn.source(t)), make(chan error)
	defer must.Get(tn.reg.Hold(t.Context(), acme))(t)()
	go func() {
		_, err := r.Share(pool.WithTenant(within(t, 10*time.Second), "acme"))
		refused <- err
	}()
	server.Eventually(t, "the caller waits", func() bool { return tn.reg.Info().Waiting == 1 })
	must.OK(t, tn.reg.Block(acme))
	wantIs(t, <-refused, pool.ErrBlocked)
}

func TestHoldWaitsUntilTheTenantsCancelledWriteIsDead(t *testing.T) {
	for _, name := range []string{"Connect", "Share", "Share, in its own session"} {
		t.Run(name, func(t *testing.T) {
			tn := newTenant(t, setOfOne.Get(t).Members[0])
			tn.Pool.PingAfter = pool.Never // A ping would wait for the kill.
			rows, r := tn.fill(t), routerTo(tn.source(t))
			tn.slowDown(t, 300*time.Millisecond, "killSessions")
			borrow := routedBorrowers["Connect"]
			if name != "Connect" {
				borrow = routedBorrowers["Share"]
				shareAs(t, r, "other")
			}
			ctx, cancel := context.WithCancel(pool.WithTenant(t.Context(), "acme"))
			defer cancel()
			h := must.Get(borrow(ctx, r))(t)
			if name == "Share, in its own session" {
				session := must.Get(h.Client().StartSession())(t)
				defer session.EndSession(t.Context())
				ctx = official.NewSessionContext(ctx, session)
			}
			lock, failure := lockRow(t, rows), make(chan error)
			go func() { failure <- blockedUpdate(ctx, h.Database().Collection("c")) }()
			server.Eventually(t, "the write waits for the lock", func() bool {
				return currentOps(t, tn.srv, bson.M{"appName": tn.name, "command.comment": "blocked"}) > 0
			})
			cancel()
			wantIs(t, <-failure, context.Canceled)
			must.OK(t, h.Close())
			next := must.Get(borrow(pool.WithTenant(t.Context(), "other"), r))(t) // It takes the client over.
			defer func() { _ = next.Close() }()

			must.Get(tn.reg.Hold(within(t, time.Minute), acme))(t)()
			commit(t, lock)
			server.Eventually(t, "the write has ended", func() bool {
				return currentOps(t, tn.srv, bson.M{"appName": tn.name, "command.comment": "blocked"}) == 0
			})
			equal(t, "the row, which only the lock's holder incremented", valueOf(t, rows), 1)
		})
	}
}

func TestKillByTenantOnlyRetiresAClientThatOthersHold(t *testing.T) {
	tn := newTenant(t, standalone.Get(t))
	r := routerTo(tn.source(t))
	own, other := shareAs(t, r, "acme"), shareAs(t, r, "other")
	equal(t, "leases ended", must.Get(tn.reg.Kill(acme))(t), 0)
	must.OK(t, write(t.Context(), other.Database()))
	equal(t, "the next Share gets the old client", shareAs(t, r, "other").Client() == other.Client(), false)

	must.OK(t, other.Close())
	equal(t, "leases ended once it is alone", must.Get(tn.reg.Kill(acme))(t), 1)
	server.Eventually(t, "its operations fail", func() bool { return write(t.Context(), own.Database()) != nil })
}

func TestBlockOffboardAndCountersGoByTenant(t *testing.T) {
	for name, borrow := range routedBorrowers {
		t.Run(name, func(t *testing.T) {
			tn := newTenant(t, standalone.Get(t))
			r, ctx := routerTo(tn.source(t)), pool.WithTenant(t.Context(), "acme")
			own, other := must.Get(borrow(ctx, r))(t), shareAs(t, r, "other")
			must.OK(t, tn.reg.Block(acme))
			_, err := borrow(ctx, r)
			wantIs(t, err, pool.ErrBlocked)
			equal(t, "the other's client", shareAs(t, r, "other").Client(), other.Client())
			wantIs(t, tn.reg.Offboard(within(t, 20*time.Millisecond), acme), context.DeadlineExceeded)
			must.OK(t, own.Close())
			must.OK(t, tn.reg.Offboard(within(t, time.Minute), acme))
			must.OK(t, write(t.Context(), other.Database()))

			got := statsOf(tn.reg, "acme")
			if got.Checkouts != 1 || got.Failures != 1 || got.HeldSeconds < 0.02 || got.WaitedSeconds <= 0 {
				t.Errorf("the counters are %+v, want one checkout that waited for a dial and lasted 20 ms, and one failure", got)
			}
			equal(t, "the other's checkouts", statsOf(tn.reg, "other").Checkouts, 2)
		})
	}
}

func TestCappedHoldersGetAClientOfTheirOwnAndRetireNobodys(t *testing.T) {
	for _, match := range []pool.Match{acme, {Database: "acme"}} {
		t.Run(match.String(), func(t *testing.T) {
			tn := newTenant(t, standalone.Get(t))
			parent := tn.source(t)
			r := mongo.NewRouter(func(_ context.Context, tenant string) (*mongo.Source, error) {
				return parent.Tenant(mongo.Tenant{Database: tenant})
			})
			must.OK(t, tn.reg.Cap(match, 40))
			for i := range 10 {
				shareAs(t, r, "acme")
				shareAs(t, r, fmt.Sprint("other", i))
			}
			equal(t, "clients dialed", stats(tn.reg).Dials, 2)
			equal(t, "sockets under the cap", tn.reg.Info().Caps[0].Sockets, 3)
			equal(t, "checkouts", statsOf(tn.reg, "acme").Checkouts, 10)
		})
	}
}
