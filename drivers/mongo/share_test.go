package mongo_test

import (
	"context"
	"errors"
	"net"
	"sync"
	"testing"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/event"
	official "go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"
	"golang.org/x/sync/errgroup"

	"github.com/pconn/pconn/internal/testing/must"
	"github.com/pconn/pconn/internal/testing/proxy"
	"github.com/pconn/pconn/internal/testing/server"
	"github.com/pconn/pconn/pool"
)

// openSockets makes a client open n sockets for operations, and leaves them idle.
func (tn *tenant) openSockets(t *testing.T, h handle, n int) {
	t.Helper()
	release := tn.occupySockets(t, h, n)
	release()
}

// occupySockets keeps n operations waiting on the server until release is called.
func (tn *tenant) occupySockets(t *testing.T, h handle, n int) (release func()) {
	t.Helper()
	name := newName()
	must.OK(t, tn.srv.Admin.Database(tn.name).CreateCollection(t.Context(), name, options.CreateCollection().SetCapped(true).SetSizeInBytes(4096)))
	capped := tn.srv.Admin.Database(tn.name).Collection(name)
	_, err := capped.InsertOne(t.Context(), bson.M{})
	must.OK(t, err)
	var readers errgroup.Group
	for range n {
		readers.Go(func() error {
			tail := options.Find().SetCursorType(options.TailableAwait).SetMaxAwaitTime(time.Hour)
			cursor, err := h.Database().Collection(name).Find(t.Context(), bson.M{}, tail)
			if err != nil {
				return err
			}
			cursor.Next(t.Context())
			cursor.Next(t.Context())
			return errors.Join(cursor.Err(), cursor.Close(t.Context()))
		})
	}
	server.Eventually(t, "the readers wait on the server", func() bool {
		return currentOps(t, tn.srv, bson.M{"op": "getmore", "ns": tn.name + "." + name}) == n
	})
	return func() {
		t.Helper()
		_, err := capped.InsertOne(t.Context(), bson.M{})
		must.OK(t, errors.Join(err, readers.Wait()))
	}
}

func TestEqualSourcesShareOneClientWithinItsWeight(t *testing.T) {
	tn := newTenant(t, standalone.Get(t))
	tn.Pool.MaxOpen = 4
	proxy := tn.throughProxy(t)
	var clients sync.Map
	var callers errgroup.Group
	for range 50 {
		src := tn.source(t)
		callers.Go(func() error {
			for range 10 {
				h, err := src.Share(t.Context())
				if err != nil {
					return err
				}
				clients.Store(h.Client(), true)
				if err := errors.Join(write(t.Context(), h.Database()), h.Close()); err != nil {
					return err
				}
			}
			return nil
		})
	}
	must.OK(t, callers.Wait())
	distinct := 0
	for range clients.Range {
		distinct++
	}
	equal(t, "clients", distinct, 1)
	equal(t, "in use", inUse(tn.reg), 0)

	held := share(t, tn.source(t))
	tn.openSockets(t, held, 4)
	equal(t, "weight", tn.reg.Info().Sockets, 6)
	tn.waitForSockets(t, 6)
	equal(t, "sockets ever opened", proxy.Stats().Accepted, 6)
	if connect(t, tn.source(t)).Client() == held.Client() {
		t.Error("an exclusive connection is the shared client")
	}
}

func TestEachSharePingsUnlessPingAfter(t *testing.T) {
	for pingAfter, want := range map[time.Duration]int64{0: 10, time.Hour: 0, pool.Never: 0} {
		tn := newTenant(t, standalone.Get(t))
		tn.Pool.PingAfter = pingAfter
		src := tn.source(t)
		pings := func() int64 {
			status, err := run(t.Context(), tn.srv.Admin.Database("admin"), "serverStatus", 1)
			must.OK(t, err)
			return status.Lookup("metrics", "commands", "ping", "total").AsInt64()
		}
		share(t, src)
		before := pings()
		for range 10 {
			share(t, src)
		}
		equal(t, "pings with PingAfter "+pingAfter.String(), pings()-before, want)
	}
}

func TestSharedClientIsReclaimedOnlyOnceNobodyHoldsIt(t *testing.T) {
	tn, other := newTenant(t, standalone.Get(t)), newTenant(t, standalone.Get(t))
	must.OK(t, tn.reg.SetMaxConnsPerServer(2))
	_, err := tn.source(t).Share(t.Context())
	if !errors.Is(err, pool.ErrTooHeavy) {
		t.Fatalf("3 sockets in a budget of 2: got %v, want ErrTooHeavy", err)
	}
	must.OK(t, tn.reg.SetMaxConnsPerServer(3))
	other.Pool = tn.Pool
	a, b := share(t, tn.source(t)), share(t, tn.source(t))
	src, served := other.source(t), make(chan error)
	go func() { served <- request(t.Context(), exclusive, src) }()
	server.Eventually(t, "the other key waits", func() bool { return tn.reg.Info().Waiting == 1 })
	must.OK(t, a.Close())
	must.OK(t, write(t.Context(), b.Database()))
	equal(t, "waiting", tn.reg.Info().Waiting, 1)
	must.OK(t, b.Close())
	must.OK(t, <-served)
	tn.waitForSockets(t, 0)
}

func TestCallerWhoGivesUpOnShareTakesNobodyAlong(t *testing.T) {
	tn := newTenant(t, standalone.Get(t))
	tn.Pool.MaxOpen = 1
	must.OK(t, tn.reg.SetMaxConnsPerServer(3))
	src := tn.source(t)
	conn := connect(t, src)

	ctx, cancel := context.WithCancel(t.Context())
	first, second := make(chan error), make(chan error)
	go func() { first <- request(ctx, shared, src) }()
	server.Eventually(t, "the first caller waits", func() bool { return tn.reg.Info().Waiting == 1 })
	go func() { second <- request(t.Context(), shared, src) }()
	hurried, stop := context.WithTimeout(t.Context(), 100*time.Millisecond)
	defer stop()
	if err := request(hurried, shared, src); !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("got %v, want the deadline", err)
	}
	cancel()
	if err := <-first; !errors.Is(err, context.Canceled) {
		t.Errorf("got %v, want the cancellation", err)
	}
	conn.Close()
	must.OK(t, <-second)
}

func TestResetLeavesHoldersTheirClient(t *testing.T) {
	tn := newTenant(t, standalone.Get(t))
	old := share(t, tn.source(t))
	tn.source(t).Reset()
	next := share(t, tn.source(t))
	if next.Client() == old.Client() {
		t.Fatal("Share returned the retired client")
	}
	must.OK(t, write(t.Context(), old.Database()))
	must.OK(t, old.Close())
	tn.waitForSockets(t, 3)
	equal(t, "the client after the old one has gone", share(t, tn.source(t)).Client(), next.Client())
}

func TestShareReplacesAClientThatAHolderDisconnected(t *testing.T) {
	tn := newTenant(t, standalone.Get(t))
	must.OK(t, tn.reg.SetMaxConnsPerServer(3))
	src := tn.source(t)
	must.OK(t, share(t, src).Client().Disconnect(t.Context()))
	must.OK(t, request(t.Context(), shared, src))
}

func TestShareReplacesAClientThatHasNoMembersLeft(t *testing.T) {
	member := setOfOne.Get(t).Members[0]
	tn, proxy := newTenant(t, member), proxy.Start(t, member.Addr)
	tn.URI += "&replicaSet=rs0&heartbeatFrequencyMS=500"
	tn.Pool.PingTimeout, tn.Pool.DialTimeout = 0, 0
	tn.Dial = func(ctx context.Context, network, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, network, proxy.Addr())
	}
	struckOut := make(chan struct{})
	once := sync.OnceFunc(func() { close(struckOut) })
	tn.Driver = options.Client().SetServerMonitor(&event.ServerMonitor{ServerClosed: func(*event.ServerClosedEvent) { once() }})
	src := tn.source(t)
	share(t, src)

	// For maintenance, a member is restarted as a standalone.
	proxy.SetTarget(standalone.Get(t).Addr)
	proxy.ResetExisting()
	<-struckOut
	proxy.SetTarget(member.Addr)
	must.OK(t, request(t.Context(), shared, src))
}

func TestShareJoinsAClientWhoseSocketsAreAllBusy(t *testing.T) {
	tn := newTenant(t, standalone.Get(t))
	tn.Pool.MaxOpen, tn.Pool.PingTimeout = 2, 50*time.Millisecond
	src := tn.source(t)
	held := share(t, src)
	release := tn.occupySockets(t, held, 2)
	equal(t, "client", share(t, src).Client(), held.Client())
	release()
}

func TestPingStaysOutOfTheCallersTransaction(t *testing.T) {
	tn := newTenant(t, setOfOne.Get(t).Members[0])
	rows, src := tn.fill(t), tn.source(t)
	warm(t, src, 1)
	session := lockRow(t, share(t, src).Database().Collection("c"))
	ctx := official.NewSessionContext(t.Context(), session)
	for _, borrow := range borrowers {
		h, err := borrow(ctx, src)
		must.OK(t, err)
		must.OK(t, h.Close())
	}
	must.OK(t, session.CommitTransaction(ctx))
	session.EndSession(ctx)
	equal(t, "the row", valueOf(t, rows), 1)
	equal(t, "dials", stats(tn.reg).Dials, 2)
}
