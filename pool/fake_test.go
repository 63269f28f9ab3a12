package pool_test

import (
	"bytes"
	"context"
	"errors"
	"log/slog"
	"net"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/goleak"

	"github.com/pconn/pconn/internal/driverapi"
	"github.com/pconn/pconn/internal/testing/must"
	"github.com/pconn/pconn/keyhash"
	"github.com/pconn/pconn/pool"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

var (
	errRefused = &net.OpError{Op: "dial", Net: "tcp", Err: errors.New("connection refused")}
	errDenied  = errors.New("access denied")
	errFull    = errors.New("too many connections")
	errAccount = errors.New("too many connections for this account")
	errGone    = errors.New("gone away")
)

type fakeConn struct {
	id                          int
	dialCtx                     context.Context // For Grow.
	owner                       string          // For moves.
	dead, silent, dirty, closed atomic.Bool
	pinned, kept                atomic.Bool
}

// fake is a connector whose hooks, if set, run before the plain behaviour.
type fake struct {
	weight  int
	limits  pool.ServerLimits
	onDial  func(context.Context) error
	onPing  func(*fakeConn)
	onClose func(*fakeConn)

	dials, pings, open atomic.Int64
}

func (f *fake) Dial(ctx context.Context) (*fakeConn, error) {
	id := f.dials.Add(1)
	if f.onDial != nil {
		if err := f.onDial(ctx); err != nil {
			return nil, err
		}
	}
	f.open.Add(1)
	return &fakeConn{id: int(id), dialCtx: ctx}, nil
}

func (f *fake) Ping(ctx context.Context, c *fakeConn) error {
	f.pings.Add(1)
	if f.onPing != nil {
		f.onPing(c)
	}
	return c.ping(ctx)
}

func (c *fakeConn) ping(ctx context.Context) error {
	switch {
	case c.silent.Load():
		<-ctx.Done()
		return ctx.Err()
	case c.dead.Load():
		return errGone
	}
	return nil
}

func (f *fake) Close(c *fakeConn) error {
	if f.onClose != nil {
		f.onClose(c)
	}
	c.closed.Store(true)
	f.open.Add(-1)
	return nil
}

func (f *fake) Weight() int                              { return max(f.weight, 1) }
func (*fake) Reusable(c *fakeConn) bool                  { return !c.dirty.Load() }
func (f *fake) ServerLimits(*fakeConn) pool.ServerLimits { return f.limits }
func (*fake) Classify(err error) pool.Fault              { return classify(err) }

func classify(err error) pool.Fault {
	switch {
	case errors.Is(err, errFull):
		return pool.FaultServerFull
	case errors.Is(err, errAccount):
		return pool.FaultAccountFull
	case errors.Is(err, errDenied):
		return pool.FaultKey
	}
	return pool.FaultServer
}

type (
	fakePool  = pool.Pool[*fakeConn]
	fakeLease = pool.Lease[*fakeConn]
)

// keyOf turns "user" or "user@host" into a key.
func keyOf(name string) keyhash.Key {
	user, host, ok := strings.Cut(name, "@")
	if !ok {
		host = "db:1"
	}
	return keyhash.Key{Driver: "fake", Hosts: []string{host}, User: user, Password: keyhash.NewSecret("hunter2")}
}

// rig is a registry on a fake clock.
type rig struct {
	*testing.T
	reg *pool.Registry

	mu  sync.Mutex
	log bytes.Buffer
}

func run(t *testing.T, cfg pool.Config, test func(r *rig)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		r := &rig{T: t}
		if cfg.Logger == nil {
			cfg.Logger = slog.New(slog.NewTextHandler(r, nil))
		}
		var err error
		r.reg, err = pool.NewRegistry(cfg)
		must.OK(r, err)
		defer func() {
			ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
			defer cancel()
			_ = r.reg.Shutdown(ctx) // Most tests leave leases out.
			if n := r.reg.Info().Sockets; n != 0 {
				t.Errorf("%d slots were lost", n)
			}
		}()
		test(r)
	})
}

func (r *rig) Write(p []byte) (int, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.log.Write(p)
}

func (r *rig) logged() string {
	synctest.Wait()
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.log.String()
}

func (r *rig) pool(name string, c pool.Connector[*fakeConn], opts pool.Options) *fakePool {
	r.Helper()
	return r.poolOf(keyOf(name), c, opts)
}

func (r *rig) poolOf(key keyhash.Key, c pool.Connector[*fakeConn], opts pool.Options) *fakePool {
	r.Helper()
	opts.Registry = r.reg
	p, err := pool.For(key, c, opts)
	must.OK(r, err)
	return p
}

// port returns the pool as a driver sees it.
func (*rig) port(p *fakePool) driverapi.Port[fakeLease] { return p.Port() }

func (r *rig) acquire(p *fakePool) fakeLease {
	r.Helper()
	lease, err := p.Acquire(r.Context())
	must.OK(r, err)
	return lease
}

// hold checks out n connections.
func (r *rig) hold(p *fakePool, n int) []fakeLease {
	r.Helper()
	leases := make([]fakeLease, n)
	for i := range leases {
		leases[i] = r.acquire(p)
	}
	return leases
}

// fill leaves n idle connections, and returns them longest idle first.
func (r *rig) fill(p *fakePool, n int) (conns []*fakeConn) {
	r.Helper()
	for _, lease := range r.hold(p, n) {
		conns = append(conns, lease.Conn())
		lease.Release()
	}
	return conns
}

// call is an Acquire on a goroutine of its own.
type call struct {
	ended atomic.Bool
	lease fakeLease
	err   error
}

// start calls Acquire and lets it get as far as it can.
func start(ctx context.Context, p *fakePool) *call {
	c := new(call)
	go func() {
		c.lease, c.err = p.Acquire(ctx)
		c.ended.Store(true)
	}()
	synctest.Wait()
	return c
}

func (c *call) waiting() bool { synctest.Wait(); return !c.ended.Load() }
func (c *call) served() bool  { return !c.waiting() && c.err == nil }

func (r *rig) info() pool.Info   { synctest.Wait(); return r.reg.Info() }
func (r *rig) stats() pool.Stats { return r.info().Stats["db:1"] }

func (r *rig) within(d time.Duration) context.Context {
	ctx, cancel := context.WithTimeout(r.Context(), d)
	r.Cleanup(cancel)
	return ctx
}

func pass(d time.Duration) { time.Sleep(d); synctest.Wait() }

func equal[T comparable](tb testing.TB, what string, got, want T) {
	tb.Helper()
	if got != want {
		tb.Errorf("%s: got %v, want %v", what, got, want)
	}
}

func is(tb testing.TB, err, want error, says ...string) {
	tb.Helper()
	if err == nil || want != nil && !errors.Is(err, want) {
		tb.Fatalf("got error %v, want %v", err, want)
	}
	contains(tb, err.Error(), says...)
}

func contains(tb testing.TB, text string, parts ...string) {
	tb.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			tb.Errorf("%q lacks %q", text, part)
		}
	}
	if strings.Contains(text, "hunter2") {
		tb.Errorf("%q shows the password", text)
	}
}
