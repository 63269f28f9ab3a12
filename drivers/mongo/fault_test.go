package mongo_test

import (
	"context"
	"errors"
	"fmt"
	"net"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	official "go.mongodb.org/mongo-driver/v2/mongo"

	"github.com/pconn/pconn/drivers/mongo"
	"github.com/pconn/pconn/internal/testing/must"
	"github.com/pconn/pconn/internal/testing/proxy"
	"github.com/pconn/pconn/internal/testing/server"
	"github.com/pconn/pconn/pool"
)

func TestSixteenDeadIdleSocketsFailNoRequest(t *testing.T) {
	faults := map[string]func(*proxy.Proxy){
		"dropped": (*proxy.Proxy).BlackHoleExisting,
		"reset":   (*proxy.Proxy).ResetOnWrite,
	}
	setups := map[string]func(*testing.T, *tenant, *mongo.Source) borrower{
		"Connect": func(t *testing.T, _ *tenant, src *mongo.Source) borrower {
			warm(t, src, 16)
			return exclusive
		},
		"idle Share": func(t *testing.T, tn *tenant, src *mongo.Source) borrower {
			h := share(t, src)
			tn.openSockets(t, h, 16)
			must.OK(t, h.Close())
			return shared
		},
		"held Share": func(t *testing.T, tn *tenant, src *mongo.Source) borrower {
			h := share(t, src)
			tn.openSockets(t, h, 16)
			return func(ctx context.Context, src *mongo.Source) (handle, error) {
				joined, err := src.Share(ctx)
				if err == nil && joined.Client() != h.Client() {
					t.Error("the holder was left with the old client")
				}
				return joined, err
			}
		},
	}
	for fault, inflict := range faults {
		for kind, setUp := range setups {
			for _, deadline := range []time.Duration{2 * time.Second, 700 * time.Millisecond} {
				t.Run(fmt.Sprint(fault, "/", kind, "/", deadline), func(t *testing.T) {
					tn := newTenant(t, standalone.Get(t))
					tn.Pool.PingTimeout = 0
					proxy, src := tn.throughProxy(t), tn.source(t)
					borrow := setUp(t, tn, src)
					inflict(proxy)
					for range 100 {
						ctx, cancel := context.WithTimeout(t.Context(), deadline)
						err := request(ctx, borrow, src)
						cancel()
						must.OK(t, err)
					}
				})
			}
		}
	}
}

func TestCheckoutWorksAfterARestart(t *testing.T) {
	tn := newTenant(t, server.Start(t, server.MongoConfig{}))
	src := tn.source(t)
	warm(t, src, 4)
	must.OK(t, request(t.Context(), shared, src))
	tn.Pool.PersistID = "held"
	heldSrc := tn.source(t)
	held := share(t, heldSrc)

	tn.srv.Kill()
	tn.Pool.PersistID = "new"
	for _, src := range []*mongo.Source{tn.source(t), heldSrc} {
		// Neither waits for the server selection or the dial timeout, which is a minute.
		err := request(t.Context(), shared, src)
		if op, _ := errors.AsType[*net.OpError](err); op == nil || errors.Is(err, context.DeadlineExceeded) {
			t.Fatalf("got %v, want the refused dial", err)
		}
	}
	server.Eventually(t, "the refusals are blamed on the server", func() bool {
		wantError(t, request(t.Context(), exclusive, src), "refused")
		return tn.reg.Info().Servers[0].LastError != ""
	})
	must.OK(t, tn.srv.Start(t.Context()))

	must.OK(t, write(t.Context(), held.Database()))
	for _, borrow := range borrowers {
		must.OK(t, request(t.Context(), borrow, src))
	}
}

func TestOutageCostsFewDialsAndCallersFailFast(t *testing.T) {
	tn := newTenant(t, standalone.Get(t))
	proxy, src := tn.throughProxy(t), tn.source(t)
	// These borrowers' reads wait in the driver, which redials for each of them.
	var stuck []*mongo.Conn
	for range 32 {
		stuck = append(stuck, connect(t, src))
	}

	proxy.Refuse()
	proxy.ResetExisting()
	before, start := proxy.Stats().Accepted, time.Now()
	var callers sync.WaitGroup
	var refused atomic.Int64
	for _, conn := range stuck {
		callers.Go(func() {
			defer conn.Close()
			if err := conn.Database().Collection("c").FindOne(t.Context(), row).Err(); !errors.Is(err, official.ErrNoDocuments) {
				t.Errorf("a read that waited for the server: %v", err)
			}
		})
	}
	tn.Pool.PersistID = "other"
	other := tn.source(t)
	for range 200 {
		callers.Go(func() {
			for request(t.Context(), exclusive, other) != nil && t.Context().Err() == nil {
				refused.Add(1)
				time.Sleep(50 * time.Millisecond)
			}
		})
	}
	tn.Pool.WaitThroughBackoff = true
	patient := tn.source(t)
	callers.Go(func() {
		if err := request(t.Context(), exclusive, patient); err != nil {
			t.Errorf("with WaitThroughBackoff: %v", err)
		}
	})
	time.Sleep(3 * time.Second)
	dials, outage := proxy.Stats().Accepted-before, time.Since(start)
	proxy.Heal()
	healed := time.Now()
	callers.Wait()
	t.Logf("%d dials and %d refusals in %v; all were served %v later", dials, refused.Load(), outage, time.Since(healed))
	if most := int(50 * outage.Seconds() / 3); dials > most {
		t.Errorf("%d dials, want at most %d", dials, most)
	}
	if refused.Load() < 200 {
		t.Errorf("only %d requests failed, so callers waited", refused.Load())
	}
}

func TestSilentServerCostsOnlyItsOwnCallersTheDialTimeout(t *testing.T) {
	tn, other := newTenant(t, standalone.Get(t)), newTenant(t, standalone.Get(t))
	other.Pool = tn.Pool
	proxy := tn.throughProxy(t)
	proxy.BlackHoleAll()
	stuck, failure := tn.source(t), make(chan error)
	ctx, cancel := context.WithCancel(t.Context())
	go func() { failure <- request(ctx, exclusive, stuck) }()
	server.Eventually(t, "the dial hangs", func() bool { return proxy.Stats().Accepted == 1 })
	must.OK(t, request(t.Context(), exclusive, other.source(t)))
	cancel()
	wantError(t, <-failure, "canceled")

	tn.Pool.DialTimeout = 200 * time.Millisecond
	for name, borrow := range borrowers {
		if err := request(t.Context(), borrow, tn.source(t)); !errors.Is(err, context.DeadlineExceeded) || errors.Is(err, pool.ErrTimeout) {
			t.Errorf("%s: got %v, want the dial's timeout", name, err)
		}
	}
}

func TestDeadNetworkNeverKeepsACallerOrASlot(t *testing.T) {
	for name, call := range map[string]func(context.Context, *mongo.Conn, *official.Session) error{
		"query":  func(ctx context.Context, c *mongo.Conn, _ *official.Session) error { return write(ctx, c.Database()) },
		"commit": func(ctx context.Context, _ *mongo.Conn, s *official.Session) error { return s.CommitTransaction(ctx) },
		"abort": func(ctx context.Context, _ *mongo.Conn, s *official.Session) error {
			_ = s.AbortTransaction(ctx) // The driver hides its errors.
			return ctx.Err()
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			tn := newTenant(t, setOfOne.Get(t).Members[0])
			tn.fill(t)
			proxy, src := tn.throughProxy(t), tn.source(t)
			conn, idle := connect(t, src), connect(t, src)
			session := lockRow(t, conn.Database().Collection("c"))
			proxy.BlackHoleAll()
			ctx, cancel := context.WithCancel(t.Context())
			time.AfterFunc(50*time.Millisecond, cancel)
			wantError(t, call(ctx, conn, session), "canceled")
			conn.Close()
			must.OK(t, idle.Discard())
			server.Eventually(t, "the slots are free", func() bool { return tn.reg.Info().Sockets == 0 })
		})
	}
}

func TestWrongReplicaSetFailsAtOnce(t *testing.T) {
	tn := newTenant(t, standalone.Get(t))
	tn.URI += "&replicaSet=rs9"
	wantError(t, request(t.Context(), exclusive, tn.source(t)), "check replicaSet")
	equal(t, "the server's last error", tn.reg.Info().Servers[0].LastError, "")
}
