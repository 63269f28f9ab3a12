package mongo_test

import (
	"context"
	"errors"
	"strings"
	"sync"
	"testing"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/event"
	official "go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"
	"go.uber.org/goleak"
	"golang.org/x/sync/errgroup"

	"github.com/pconn/pconn/drivers/mongo"
	"github.com/pconn/pconn/internal/borrow"
	"github.com/pconn/pconn/internal/testing/must"
	"github.com/pconn/pconn/internal/testing/probe"
	"github.com/pconn/pconn/internal/testing/server"
	"github.com/pconn/pconn/internal/testing/testreg"
	"github.com/pconn/pconn/pool"
)

func TestThousandConnectsUseTwoSockets(t *testing.T) {
	tn := newTenant(t, standalone.Get(t))
	ctx, src := t.Context(), tn.source(t)
	counters := func() (accepted, pings int64) {
		status, err := run(ctx, tn.srv.Admin.Database("admin"), "serverStatus", 1)
		must.OK(t, err)
		return status.Lookup("connections", "totalCreated").AsInt64(), status.Lookup("metrics", "commands", "ping", "total").AsInt64()
	}
	acceptedBefore, pingsBefore := counters()
	for range 1000 {
		conn, err := src.Connect(ctx)
		must.OK(t, err)
		must.OK(t, conn.Close())
	}
	accepted, pings := counters()
	equal(t, "sockets accepted", accepted-acceptedBefore, 2)
	equal(t, "pings", pings-pingsBefore, 1000)
}

func TestConnectByStringReusesAcrossSpellings(t *testing.T) {
	tn := newTenant(t, standalone.Get(t))
	t.Cleanup(newSource(t, mongo.Config{URI: tn.URI}).Reset)
	ids := map[int64]bool{}
	for _, uri := range []string{tn.URI, `"` + tn.URI + "\"\n", strings.TrimPrefix(tn.URI, "mongodb://") + "&authSource=" + tn.name} {
		conn, err := mongo.Connect(t.Context(), uri)
		must.OK(t, err)
		ids[socketID(t, conn)] = true
		equal(t, "database", conn.Database().Name(), tn.name)
		conn.Close()
	}
	equal(t, "sockets", len(ids), 1)
}

func TestEachPartOfTheKeyGetsItsOwnConnection(t *testing.T) {
	tn, other := newTenant(t, standalone.Get(t)), newTenant(t, standalone.Get(t))
	other.Pool = tn.Pool
	change := func(f func(*mongo.Config)) mongo.Config {
		cfg := tn.Config
		f(&cfg)
		return cfg
	}
	viaProxy := *tn
	viaProxy.throughProxy(t)
	seen := map[int64]string{}
	for range 2 {
		for name, cfg := range map[string]mongo.Config{
			"base":       tn.Config,
			"user":       other.Config,
			"port":       viaProxy.Config,
			"socket":     change(func(c *mongo.Config) { c.URI = strings.Replace(c.URI, tn.srv.Addr, tn.srv.Socket+":0", 1) }),
			"persist id": change(func(c *mongo.Config) { c.Pool.PersistID = "reports" }),
			"persist=":   change(func(c *mongo.Config) { c.URI += "&persist=jobs" }),
			"option":     change(func(c *mongo.Config) { c.URI += "&w=majority" }),
		} {
			conn := connect(t, newSource(t, cfg))
			id := socketID(t, conn)
			conn.Close()
			if first, ok := seen[id]; ok && first != name {
				t.Errorf("%s got the connection of %s", name, first)
			}
			seen[id] = name
		}
	}
	equal(t, "connections", len(seen), 7)
}

func TestWrongPasswordIsRefusedBesideAWarmPoolAndBacksOffAlone(t *testing.T) {
	tn := newTenant(t, standalone.Get(t))
	proxy := tn.throughProxy(t)
	right := tn.source(t)
	warm(t, right, 1)
	tn.Password = "wrong-" + password
	wrong := tn.source(t)
	start := time.Now()
	for range 200 {
		_, err := wrong.Connect(t.Context())
		if refusal, _ := errors.AsType[official.CommandError](err); refusal.Code != 18 {
			t.Fatalf("got %v, want the server's code 18", err)
		}
		wantError(t, err, "(AuthenticationFailed)")
	}
	if dials, most := stats(tn.reg).DialErrors, 10+uint64(2*time.Since(start).Seconds()); dials > most {
		t.Errorf("200 requests made %d dials (%d sockets), want at most %d", dials, proxy.Stats().Accepted, most)
	}
	equal(t, "the server's last error", tn.reg.Info().Servers[0].LastError, "")
	warm(t, right, 3)
}

func TestFourAddressesGiveThreeKeysWithoutDialing(t *testing.T) {
	reg := testreg.New(t, pool.Config{})
	keys := map[any]bool{}
	for _, address := range []string{"example.net", "example.net:27017", "localhost:27017", "/tmp/mongodb-27017.sock"} {
		keys[newSource(t, mongo.Config{URI: "mongodb://" + address, Pool: pool.Options{Registry: reg}}).Key().Digest()] = true
	}
	equal(t, "keys", len(keys), 3)
	equal(t, "sockets", reg.Info().Sockets, 0)
}

func TestConfigOverridesTheURIButNotAuthSource(t *testing.T) {
	tn := newTenant(t, standalone.Get(t))
	user, odd := "a:b@c/"+tn.name, " p@ss:/?#%+&= "
	must.OK(t, tn.srv.CreateUser(t.Context(), user, odd, tn.name))
	tn.URI = "mongodb://<username>:<db_password>@" + tn.srv.Addr + "/" + tn.name
	tn.User, tn.Password, tn.Database = user, odd, "other"
	conn := connect(t, tn.source(t))
	who, err := whoAmI(t.Context(), conn)
	must.OK(t, err)
	equal(t, "user", who, user+"@"+tn.name)
	equal(t, "database", conn.Database().Name(), "other")

	key := tn.source(t).Key()
	tn.URI = "mongodb://" + tn.srv.Addr + "/admin"
	if tn.source(t).Key().Digest() == key.Digest() {
		t.Error("users of two authSources have one key")
	}
}

func TestDriverSettingsAreUsedAndLeftUnchanged(t *testing.T) {
	tn := newTenant(t, standalone.Get(t))
	var seen sync.Map
	tn.URI = tn.srv.URI("", "", tn.name)
	tn.Driver = options.Client().SetAuth(options.Credential{Username: tn.name, Password: password}).
		SetMonitor(&event.CommandMonitor{
			Started:   func(_ context.Context, e *event.CommandStartedEvent) { seen.Store("started "+e.CommandName, true) },
			Succeeded: func(_ context.Context, e *event.CommandSucceededEvent) { seen.Store("succeeded "+e.CommandName, true) },
			Failed:    func(_ context.Context, e *event.CommandFailedEvent) { seen.Store("failed "+e.CommandName, true) },
		}).
		SetServerMonitor(&event.ServerMonitor{
			ServerHeartbeatSucceeded: func(*event.ServerHeartbeatSucceededEvent) { seen.Store("heartbeat", true) },
		}).
		SetServerAPIOptions(options.ServerAPI(options.ServerAPIVersion1).SetStrict(true))
	before := *tn.Driver
	src := tn.source(t)
	for range 2 {
		must.OK(t, request(t.Context(), exclusive, src))
	}
	for _, name := range []string{"started update", "succeeded update", "failed serverStatus", "heartbeat"} {
		if _, ok := seen.Load(name); !ok {
			t.Errorf("the user's monitor missed %q", name)
		}
	}
	if d := tn.Driver; d.Monitor != before.Monitor || d.Dialer != nil || d.MaxPoolSize != nil || d.Auth.AuthSource != "" {
		t.Error("Config.Driver was changed")
	}
	equal(t, "user in the key", src.Key().User, tn.name)
	equal(t, "dials", stats(tn.reg).Dials, 1)
}

func TestFiftyTenantsStayWithinFortySockets(t *testing.T) {
	srv := standalone.Get(t)
	reg := testreg.New(t, pool.Config{MaxConnsPerServer: 40})
	var counter probe.Sockets
	var tenants []*tenant
	var sources []*mongo.Source
	for range 50 {
		tn := newTenant(t, srv)
		tn.Pool.Registry, tn.Dial = reg, counter.Dial
		tenants, sources = append(tenants, tn), append(sources, tn.source(t))
	}
	base, _, err := srv.Connections(t.Context())
	must.OK(t, err)
	// Under load some slot is always dialing or closing, so only this is sure to fill the budget.
	for _, src := range sources[:20] {
		warm(t, src, 1)
	}
	var callers errgroup.Group
	for caller := range 64 {
		callers.Go(func() error {
			for i := range 5 {
				n := (caller*5 + i) % 50
				conn, err := sources[n].Connect(t.Context())
				if err != nil {
					return err
				}
				who, err := whoAmI(t.Context(), conn)
				conn.Close()
				if name := tenants[n].name; err != nil || who != name+"@"+name {
					return errors.Join(err, errors.New(name+" ran as "+who))
				}
			}
			return nil
		})
	}
	must.OK(t, callers.Wait())
	equal(t, "most sockets at once", counter.Peak(), 40)
	// The server notices a close a moment late, so its count is exact only at rest.
	server.Eventually(t, "the server counts what the registry does", func() bool {
		open, _, err := srv.Connections(t.Context())
		return err == nil && int(open-base) <= reg.Info().Sockets && reg.Info().Sockets <= 40
	})
}

func TestInfoMatchesTheServerAndShutdownLeavesNothing(t *testing.T) {
	tn := newTenant(t, standalone.Get(t))
	defer goleak.VerifyNone(t, goleak.IgnoreCurrent(), adminGoroutines[0], adminGoroutines[1])
	src := tn.source(t)
	warm(t, src, 5)
	a, b := connect(t, src), connect(t, src)
	info := tn.reg.Info().Pools[0]
	equal(t, "pool", info, pool.PoolInfo{
		Driver: "mongodb", Server: tn.srv.Addr, User: tn.name, Database: tn.name,
		InUse: 2, InPool: 3, Sockets: 10, MaxOpen: 32, OldestLease: info.OldestLease,
	})
	equal(t, "the server's sockets", tn.sockets(t), 10)
	equal(t, "default budget", tn.reg.Info().Servers[0].Limit, 500)

	must.OK(t, a.Discard())
	tn.waitForSockets(t, 8)
	b.Close()
	must.OK(t, request(t.Context(), shared, src))
	must.OK(t, tn.reg.Shutdown(t.Context()))
	tn.waitForSockets(t, 0)
}

func TestShutdownClosesClientsUnderTheirBorrowers(t *testing.T) {
	tn := newTenant(t, standalone.Get(t))
	src := tn.source(t)
	conn, held := connect(t, src), share(t, src)
	ctx, cancel := context.WithCancel(t.Context())
	done := make(chan error)
	go func() { done <- tn.reg.Shutdown(ctx) }()
	server.Eventually(t, "Share is refused while the held client drains", func() bool {
		return errors.Is(request(t.Context(), shared, src), pool.ErrShutdown)
	})
	must.OK(t, write(t.Context(), conn.Database()))
	must.OK(t, write(t.Context(), held.Database()))
	cancel()
	wantError(t, <-done, "still in use")
	tn.waitForSockets(t, 0)
	for _, h := range []handle{conn, held} {
		if write(t.Context(), h.Database()) == nil {
			t.Error("a write succeeded after Shutdown")
		}
	}
}

func TestUseAfterCloseCannotDisturbTheNextBorrower(t *testing.T) {
	for name, borrow := range borrowers {
		t.Run(name, func(t *testing.T) {
			tn := newTenant(t, standalone.Get(t))
			ctx, src := t.Context(), tn.source(t)
			stale, err := borrow(ctx, src)
			must.OK(t, err)
			id := socketID(t, stale)
			must.OK(t, stale.Close())
			next, err := borrow(ctx, src)
			must.OK(t, err)
			defer func() { must.OK(t, next.Close()) }()

			must.OK(t, stale.Close())
			if conn, ok := stale.(*mongo.Conn); ok {
				must.OK(t, conn.Discard())
			}
			for _, err := range []error{write(ctx, stale.Database()), stale.Client().Ping(ctx, nil), stale.Client().Disconnect(ctx)} {
				if !errors.Is(err, official.ErrClientDisconnected) {
					t.Errorf("got %v, want ErrClientDisconnected", err)
				}
			}
			equal(t, "the next borrower's socket", socketID(t, next), id)
			equal(t, "in use", inUse(tn.reg), 1)
		})
	}
}

func TestEndOfATaskReturnsWhatItHolds(t *testing.T) {
	tn := newTenant(t, standalone.Get(t))
	src := tn.source(t)
	var first, second borrow.Ledger
	conn, err := src.Connect(borrow.With(t.Context(), &first))
	must.OK(t, err)
	began, err := src.Share(borrow.With(t.Context(), &first))
	must.OK(t, err)
	joined, err := src.Share(borrow.With(t.Context(), &second))
	must.OK(t, err)

	first.Close()
	for _, h := range []handle{conn, began} {
		if err := write(t.Context(), h.Database()); !errors.Is(err, official.ErrClientDisconnected) {
			t.Errorf("got %v, want ErrClientDisconnected", err)
		}
		must.OK(t, h.Close())
	}
	equal(t, "in use while another task shares", inUse(tn.reg), 1)
	must.OK(t, write(t.Context(), joined.Database()))
	second.Close()
	equal(t, "in use", inUse(tn.reg), 0)
	equal(t, "closed", stats(tn.reg).Closes["dirty"], 0)
}

func TestResetRetiresIdleNowAndHeldOnReturn(t *testing.T) {
	tn := newTenant(t, standalone.Get(t))
	src := tn.source(t)
	warm(t, src, 3)
	conn := connect(t, src)
	tn.source(t).Reset()
	tn.waitForSockets(t, 2)
	must.OK(t, write(t.Context(), conn.Database()))
	conn.Close()
	tn.waitForSockets(t, 0)
}

func TestPingTimeoutNeverStillPings(t *testing.T) {
	tn := newTenant(t, standalone.Get(t))
	tn.Pool.PingTimeout, tn.Pool.DialTimeout = pool.Never, pool.Never
	src := tn.source(t)
	warm(t, src, 1)
	warm(t, src, 1)
	share(t, src)
	share(t, src)
	equal(t, "dials", stats(tn.reg).Dials, 2)
}

func TestBudgetAboveTheServersOwnLimitWarnsWhereItCanBeRead(t *testing.T) {
	srv := server.Start(t, server.MongoConfig{Flags: []string{"--maxConns=20"}})
	for role, warnings := range map[string]int{"clusterMonitor": 1, "read": 0} {
		must.OK(t, srv.CreateUser(t.Context(), role, password, "admin", role))
		var log probe.Log
		reg := testreg.New(t, pool.Config{Logger: log.Logger()})
		warm(t, newSource(t, mongo.Config{URI: srv.URI(role, password, ""), Pool: pool.Options{Registry: reg}}), 2)
		must.OK(t, reg.Shutdown(t.Context()))
		equal(t, role+": warnings in "+log.String(), strings.Count(log.String(), "server_limit=20"), warnings)
	}

	t.Run("callers queue when that server is full", func(t *testing.T) {
		tn := newTenant(t, srv)
		src := tn.source(t)
		warm(t, src, 1)
		var callers errgroup.Group
		for range 30 {
			callers.Go(func() error {
				conn, err := src.Connect(t.Context())
				if err != nil {
					return err
				}
				defer conn.Close()
				for stats(tn.reg).DialErrors == 0 {
					time.Sleep(time.Millisecond)
				}
				_, err = conn.Database().Collection("c").InsertOne(t.Context(), bson.M{})
				return err
			})
		}
		must.OK(t, callers.Wait())
	})
}
