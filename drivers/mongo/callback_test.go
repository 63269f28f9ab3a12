package mongo_test

import (
	"context"
	"errors"
	"net"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/event"
	"go.mongodb.org/mongo-driver/v2/mongo/options"
	"go.uber.org/goleak"

	"github.com/pconn/pconn/internal/testing/must"
	"github.com/pconn/pconn/internal/testing/server"
	"github.com/pconn/pconn/pool"
)

func TestMonitorThatPanicsLeaksNoClient(t *testing.T) {
	tn := newTenant(t, standalone.Get(t))
	defer goleak.VerifyNone(t, append(adminGoroutines, goleak.IgnoreCurrent())...)
	tn.Driver = options.Client().SetMonitor(&event.CommandMonitor{
		Started: func(_ context.Context, e *event.CommandStartedEvent) { _ = e.Command.Lookup("find").StringValue() },
	})
	wantError(t, request(t.Context(), exclusive, tn.source(t)), "panicked")
	must.OK(t, tn.reg.Shutdown(t.Context()))
}

func TestBrokenDialerPausesNoOtherKeysRedials(t *testing.T) {
	tn := newTenant(t, standalone.Get(t))
	proxy := tn.throughProxy(t)
	tn.URI += "&heartbeatFrequencyMS=500"
	healthy := tn.source(t)
	share(t, healthy)
	var refusals atomic.Int64
	var broken atomic.Bool
	tn.Dial = func(ctx context.Context, network, address string) (net.Conn, error) {
		if broken.Load() {
			refusals.Add(1)
			return nil, errors.New("another key's tunnel is down")
		}
		return new(net.Dialer).DialContext(ctx, network, address)
	}
	share(t, tn.source(t))
	broken.Store(true)
	for range 2 {
		proxy.ResetExisting()
		must.OK(t, request(t.Context(), shared, healthy))
		seen := refusals.Load()
		server.Eventually(t, "the broken key redials", func() bool { return refusals.Load() > seen })
	}
	proxy.ResetExisting()
	must.OK(t, request(t.Context(), shared, healthy))
}

func TestFaultyCallbackCostsOnlyItsOwnKey(t *testing.T) {
	errOwn := errors.New("the callback's own error")
	for fault, inflict := range map[string]func(released <-chan struct{}) error{
		"error": func(<-chan struct{}) error { return &net.OpError{Op: "dial", Err: errOwn} },
		"panic": func(<-chan struct{}) error { panic(errOwn) },
		"hang":  func(released <-chan struct{}) error { <-released; return errOwn },
	} {
		for _, callback := range []string{"Credentials", "Dial"} {
			t.Run(fault+"/"+callback, func(t *testing.T) {
				tn := newTenant(t, standalone.Get(t))
				healthy, released := tn.source(t), make(chan struct{})
				if callback == "Dial" {
					tn.Dial = func(context.Context, string, string) (net.Conn, error) { return nil, inflict(released) }
				} else {
					tn.Credentials = func(context.Context) (string, string, error) { return "", "", inflict(released) }
				}
				want := errOwn.Error()
				if fault == "hang" {
					tn.Pool.DialTimeout, want = 100*time.Millisecond, "deadline"
				}
				err := request(t.Context(), exclusive, tn.source(t))
				close(released)
				wantError(t, err, want)
				if fault == "error" && !errors.Is(err, errOwn) {
					t.Errorf("%v does not wrap the callback's error", err)
				}
				if fault != "hang" { // Within so short a timeout, the server may really not have answered.
					equal(t, "the server's last error", tn.reg.Info().Servers[0].LastError, "")
				}
				server.Eventually(t, "the slot is back", func() bool {
					info := tn.reg.Info()
					return info.Sockets == 0 && info.Servers[0].Backoff == 0
				})
				must.OK(t, request(t.Context(), exclusive, healthy))
			})
		}
	}
}

func TestRotationUnderLoadFailsNoRequest(t *testing.T) {
	tn := newTenant(t, standalone.Get(t))
	var user atomic.Pointer[string]
	user.Store(&tn.name)
	tn.URI = tn.srv.URI("", "", tn.name)
	tn.Credentials = func(context.Context) (string, string, error) { return *user.Load(), password, nil }
	src := tn.source(t)
	ctx, stop := context.WithCancel(t.Context())
	var callers sync.WaitGroup
	defer callers.Wait()
	defer stop()
	for _, borrow := range []borrower{exclusive, exclusive, exclusive, shared, shared} {
		callers.Go(func() {
			for ctx.Err() == nil {
				if err := request(t.Context(), borrow, src); err != nil {
					t.Error(err)
					return
				}
			}
		})
	}
	for range 3 {
		next := newName()
		must.OK(t, tn.srv.CreateUser(ctx, next, password, tn.name))
		user.Store(&next)
		src.Reset()
		for _, h := range []handle{connect(t, src), share(t, src)} {
			who, err := whoAmI(ctx, h)
			must.OK(t, errors.Join(err, h.Close()))
			equal(t, "user", who, next+"@"+tn.name)
		}
	}
	equal(t, "pools, an exclusive and a shared one", len(tn.reg.Info().Pools), 2)
}

func TestHeldClientLogsInWithTheNewPasswordButKeepsItsUser(t *testing.T) {
	tn := newTenant(t, standalone.Get(t))
	var current atomic.Pointer[[2]string]
	current.Store(&[2]string{tn.name, password})
	tn.Credentials = func(context.Context) (string, string, error) { return current.Load()[0], current.Load()[1], nil }
	src := tn.source(t)
	held := share(t, src)

	// The new password has only the older mechanism, which must be found too.
	_, err := run(t.Context(), tn.srv.Admin.Database(tn.name), "updateUser", tn.name,
		bson.E{Key: "pwd", Value: "second"}, bson.E{Key: "mechanisms", Value: bson.A{"SCRAM-SHA-1"}})
	must.OK(t, err)
	current.Store(&[2]string{tn.name, "second"})
	tn.openSockets(t, held, 3)
	equal(t, "client after a new password", share(t, src).Client(), held.Client())

	next := newName()
	must.OK(t, tn.srv.CreateUser(t.Context(), next, password, tn.name))
	current.Store(&[2]string{next, password})
	tn.openSockets(t, held, 6) // A cursor fails on another user's socket.
	who, err := whoAmI(t.Context(), share(t, src))
	must.OK(t, err)
	equal(t, "the next holder's user", who, next+"@"+tn.name)
}

func TestOnlyTheCallersTraceReachesDialAndCredentials(t *testing.T) {
	type trace struct{}
	type private struct{}
	for name, borrow := range borrowers {
		tn := newTenant(t, standalone.Get(t))
		tn.reg.AddTrace(pool.Trace{DialStart: func(dial, caller context.Context) context.Context {
			return context.WithValue(dial, trace{}, caller.Value(trace{}))
		}})
		var dialed, loggedIn atomic.Bool
		look := func(ctx context.Context, traced *atomic.Bool) {
			if ctx.Value(private{}) != nil {
				t.Errorf("%s: a callback sees the caller's own values", name)
			}
			if ctx.Value(trace{}) != nil {
				traced.Store(true)
			}
		}
		tn.Credentials = func(ctx context.Context) (string, string, error) { look(ctx, &loggedIn); return "", password, nil }
		tn.Dial = func(ctx context.Context, network, address string) (net.Conn, error) {
			look(ctx, &dialed)
			return new(net.Dialer).DialContext(ctx, network, address)
		}
		h, err := borrow(context.WithValue(context.WithValue(t.Context(), trace{}, 1), private{}, 1), tn.source(t))
		must.OK(t, err)
		must.OK(t, h.Close())
		equal(t, name+": Dial and Credentials had the trace", dialed.Load() && loggedIn.Load(), true)
	}
}
