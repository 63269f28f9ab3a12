package mongo_test

import (
	"context"
	"errors"
	"net"
	"net/url"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/event"
	"go.mongodb.org/mongo-driver/v2/mongo/options"
	"golang.org/x/sync/errgroup"

	"github.com/pconn/pconn/internal/testing/cert"
	"github.com/pconn/pconn/internal/testing/must"
	"github.com/pconn/pconn/internal/testing/probe"
	"github.com/pconn/pconn/internal/testing/server"
	"github.com/pconn/pconn/internal/testing/testreg"
	"github.com/pconn/pconn/pool"
)

// repeat calls work on n goroutines until stop is called, and fails the test at an error.
func repeat(t *testing.T, n int, work func() error) (stop func()) {
	var stopped atomic.Bool
	var workers sync.WaitGroup
	for range n {
		workers.Go(func() {
			for !stopped.Load() {
				if err := work(); err != nil {
					t.Error(err)
					return
				}
			}
		})
	}
	stop = func() {
		stopped.Store(true)
		workers.Wait()
	}
	t.Cleanup(stop)
	return stop
}

// slowDown delays the tenant's commands of those names on the server, until the test ends.
func (tn *tenant) slowDown(t *testing.T, delay time.Duration, commands ...string) {
	t.Helper()
	admin := tn.srv.Admin.Database("admin")
	_, err := run(t.Context(), admin, "configureFailPoint", "failCommand", bson.E{Key: "mode", Value: "alwaysOn"},
		bson.E{Key: "data", Value: bson.M{"failCommands": commands, "blockConnection": true, "blockTimeMS": delay.Milliseconds(), "appName": tn.name}})
	must.OK(t, err)
	t.Cleanup(func() {
		_, err := run(context.Background(), admin, "configureFailPoint", "failCommand", bson.E{Key: "mode", Value: "off"})
		must.OK(t, err)
	})
}

func TestSharedClientPaysForSocketsAsItOpensThem(t *testing.T) {
	tn := newTenant(t, standalone.Get(t))
	tn.Pool.MaxOpen = 32 // Otherwise the driver may dial once more for an operation that then gets another socket.
	held := share(t, tn.source(t))
	equal(t, "sockets paid for at first", tn.reg.Info().Sockets, 3)
	tn.openSockets(t, held, 32)
	equal(t, "sockets paid for", tn.reg.Info().Sockets, 34)
	tn.waitForSockets(t, 34)
}

// The holder's writes are not retried, so any harm to a socket or the driver's pool shows.
func TestHeldClientGivesUpSocketsAndFailsNoOperation(t *testing.T) {
	ca := cert.NewCA(t)
	srv := server.Start(t, server.MongoConfig{TLS: ca.Server(t, "127.0.0.1"), Flags: cheapLogins})
	for name, c := range map[string]struct {
		options string
		writers int
	}{"idle": {"", 0}, "busy": {"", 16}, "busy over TLS": {"&tlsCAFile=" + url.QueryEscape(ca.File), 16}} {
		t.Run(name, func(t *testing.T) {
			tn, other := newTenant(t, srv), newTenant(t, srv)
			other.Pool = tn.Pool
			must.OK(t, tn.reg.SetMaxConnsPerServer(13))
			var counter probe.Sockets
			var cleared, pings atomic.Int64
			tn.Dial, other.Dial = counter.Dial, counter.Dial
			tn.URI += c.options
			tn.Driver = options.Client().SetPoolMonitor(&event.PoolMonitor{Event: func(e *event.PoolEvent) {
				if e.Type == event.ConnectionPoolCleared {
					cleared.Add(1)
				}
			}}).SetMonitor(&event.CommandMonitor{Failed: func(context.Context, *event.CommandFailedEvent) { pings.Add(1) }})
			held := share(t, tn.source(t))
			pings.Store(0) // The account may not ask for serverStatus.
			tn.openSockets(t, held, 11)
			stop := repeat(t, c.writers, func() error { return write(t.Context(), held.Database()) })

			src := other.source(t)
			for range 5 {
				connect(t, src)
			}
			tn.waitForSockets(t, 3)
			stop()
			must.OK(t, write(t.Context(), held.Database()))
			equal(t, "most sockets at once", counter.Peak(), 13)
			equal(t, "times that the driver dropped all its sockets", cleared.Load(), 0)
			equal(t, "failures that the user's monitor saw", pings.Load(), 0)
		})
	}
}

func TestOperationsOutwaitTheConnectTimeoutAtAFullBudget(t *testing.T) {
	tn := newTenant(t, standalone.Get(t))
	must.OK(t, tn.reg.SetMaxConnsPerServer(3))
	tn.URI += "&connectTimeoutMS=1000"
	held := share(t, tn.source(t))
	release := tn.occupySockets(t, held, 1)
	var writers errgroup.Group
	for range 4 {
		writers.Go(func() error { return write(t.Context(), held.Database()) })
	}
	time.Sleep(1200 * time.Millisecond)
	release()
	must.OK(t, writers.Wait())
	equal(t, "the server's sockets", tn.sockets(t), 3)

	// The driver's Disconnect waits for the dials that still have no room.
	must.OK(t, held.Client().Disconnect(t.Context()))
}

func TestExclusiveClientRunsOneOperationAtATime(t *testing.T) {
	tn := newTenant(t, standalone.Get(t))
	conn := connect(t, tn.source(t))
	var writers errgroup.Group
	for range 50 {
		writers.Go(func() error { return write(t.Context(), conn.Database()) })
	}
	must.OK(t, writers.Wait())
	equal(t, "the server's sockets", tn.sockets(t), 2)
}

func TestTwentyBusyTenantsAllGetTheirSharedClient(t *testing.T) {
	srv := standalone.Get(t)
	account := newTenant(t, srv)
	// With 30 sockets, only half of them have room for a client at once.
	for name, budget := range map[string]int{"by default": 0, "with no room for spares": 60, "taking turns": 30} {
		t.Run(name, func(t *testing.T) {
			tn := *account
			tn.Pool.Registry = testreg.New(t, pool.Config{MaxConnsPerServer: budget})
			tn.Pool.WaitTimeout = 0
			var served [20]atomic.Int64
			for i := range served {
				tn.Pool.PersistID = newName()
				src := tn.source(t)
				defer repeat(t, 4, func() error {
					h, err := src.Share(t.Context())
					if err != nil {
						return err
					}
					defer func() { _ = h.Close() }()
					served[i].Add(1)
					time.Sleep(20 * time.Millisecond) // So that the holders always overlap.
					return write(t.Context(), h.Database())
				})()
			}
			for i := range served {
				server.Eventually(t, "each tenant is served", func() bool { return served[i].Load() >= 8 || t.Failed() })
			}
		})
	}
}

func TestShareThatCannotFitStopsNoConnect(t *testing.T) {
	tn := newTenant(t, standalone.Get(t))
	must.OK(t, tn.reg.SetMaxConnsPerServer(5))
	share(t, tn.source(t))
	tn.Pool.PersistID = "stuck"
	stuck, failure := tn.source(t), make(chan error, 1)
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	go func() { failure <- request(ctx, shared, stuck) }()
	server.Eventually(t, "the Share waits", func() bool { return tn.reg.Info().Waiting == 1 })
	for _, tn.Pool.PersistID = range []string{"a", "b", "c"} {
		tn.Pool.WaitTimeout = 20 * time.Second
		must.OK(t, request(t.Context(), exclusive, tn.source(t)))
	}
	cancel()
	wantError(t, <-failure, "canceled")
}

func TestEveryCallerWhoGivesUpOnAShareIsCounted(t *testing.T) {
	tn := newTenant(t, standalone.Get(t))
	must.OK(t, tn.reg.Pause(t.Context(), tn.srv.Addr))
	src := tn.source(t)
	ctx, cancel := context.WithTimeout(t.Context(), 200*time.Millisecond)
	defer cancel()
	var callers errgroup.Group
	for range 16 { // Only one of them is in the pool's queue.
		callers.Go(func() error { return request(ctx, shared, src) })
	}
	equal(t, "a timeout", errors.Is(callers.Wait(), context.DeadlineExceeded), true)
	equal(t, "timeouts counted", stats(tn.reg).Failures["timeout"], 16)
}

func TestHeldClientOutlastsAServerThatTurnsSlow(t *testing.T) {
	tn := newTenant(t, standalone.Get(t))
	tn.Pool.PingTimeout = 100 * time.Millisecond
	src := tn.source(t)
	held := share(t, src)
	tn.openSockets(t, held, 4)
	before := tn.socketIDs(t)
	tn.slowDown(t, 400*time.Millisecond, "ping", "update")
	for range 2 {
		must.OK(t, request(t.Context(), shared, src))
	}
	equal(t, "sockets that are left", currentOps(t, tn.srv, bson.M{"connectionId": bson.M{"$in": before}}), len(before))
}

func (tn *tenant) socketIDs(t *testing.T) (ids []int64) {
	for _, op := range listOps(t, tn.srv, bson.M{"appName": tn.name, "connectionId": bson.M{"$exists": true}, "type": "op"}) {
		ids = append(ids, op.Lookup("connectionId").AsInt64())
	}
	return ids
}

// A load balancer is a TCP proxy that announces the client with one line, on a port of its own.
func testLoadBalanced(t *testing.T, tn *tenant, address string) {
	tn.URI = strings.Replace(tn.URI, tn.srv.Addr, address, 1) + "&loadBalanced=true"
	tn.Dial = func(ctx context.Context, network, address string) (net.Conn, error) {
		conn, err := new(net.Dialer).DialContext(ctx, network, address)
		if err == nil {
			_, err = conn.Write([]byte("PROXY TCP4 127.0.0.1 127.0.0.1 1000 2000\r\n"))
		}
		return conn, err
	}
	docs := make([]bson.M, 200)
	for i := range docs {
		docs[i] = bson.M{"_id": i}
	}
	_, err := tn.srv.Admin.Database(tn.name).Collection("c").InsertMany(t.Context(), docs)
	must.OK(t, err)
	ctx, cancel := context.WithTimeout(t.Context(), 30*time.Second)
	defer cancel()
	// One cursor and an operation need no more than the client's weight. Each further one takes a spare.
	for cursors, budget := range map[int]int{1: 2, 3: 4} {
		tn.Pool.Registry = testreg.New(t, pool.Config{MaxConnsPerServer: budget})
		conn := connect(t, tn.source(t))
		rows := conn.Database().Collection("c")
		var open []interface{ Close(context.Context) error }
		for range cursors - 1 {
			outer, err := rows.Find(ctx, bson.M{})
			must.OK(t, err)
			open = append(open, outer)
		}
		cursor, err := rows.Find(ctx, bson.M{})
		must.OK(t, err)
		found := 0
		for ; cursor.Next(ctx); found++ {
			must.OK(t, rows.FindOne(ctx, bson.M{"_id": cursor.Current.Lookup("_id")}).Err())
		}
		must.OK(t, errors.Join(cursor.Err(), cursor.Close(ctx)))
		equal(t, "documents", found, 200)
		equal(t, "sockets", tn.Pool.Registry.Info().Sockets, budget)
		for _, outer := range open {
			must.OK(t, outer.Close(ctx))
		}
		lockRow(t, rows)
		conn.Close()
		_, err = tn.srv.Admin.Database(tn.name).Collection("c").UpdateOne(ctx, row, increment)
		must.OK(t, err)
	}
}

// testSpareOnASecondary recalls sockets to members that an ordinary ping never reaches.
func testSpareOnASecondary(t *testing.T, set *server.ReplicaSet) {
	tn, other := newSetTenant(t, set), newSetTenant(t, set)
	other.Pool = tn.Pool
	must.OK(t, tn.reg.SetMaxConnsPerServer(9+6))
	tn.URI += "&readPreference=secondary"
	held := share(t, tn.source(t))
	stop := repeat(t, 16, func() error {
		_, err := held.Database().Collection("c").CountDocuments(t.Context(), bson.M{})
		return err
	})
	server.Eventually(t, "the readers fill the budget", func() bool { return tn.reg.Info().Sockets == 15 })
	stop()
	connect(t, other.source(t))
}
