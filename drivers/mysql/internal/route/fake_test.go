package route_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/pconn/pconn/drivers/mysql/internal/route"
	"github.com/pconn/pconn/drivers/mysql/internal/route/gtid"
	"github.com/pconn/pconn/drivers/mysql/internal/route/roles"
	"github.com/pconn/pconn/internal/driverapi"
	"github.com/pconn/pconn/internal/testing/probe"
	"github.com/pconn/pconn/keyhash"
	"github.com/pconn/pconn/pool"
)

const (
	ms        = time.Millisecond
	roundTrip = ms
	// deadline is that of each call.
	deadline = 800 * ms
)

var (
	errPassword = errors.New("wrong password")
	errMissing  = errors.New("unknown database")
	errDown     = errors.New("connection refused")
)

// world is three servers on the fake clock, with a name for each. The first is the primary.
// It is also their registry.
type world struct {
	*testing.T
	cluster *route.Cluster
	done    chan struct{}
	logs    probe.Log

	mu        sync.Mutex
	servers   [3]*fakeServer
	names     [3]*fakeName
	commits   []time.Time
	published []driverapi.Host
	probes    int // that are open
}

type fakeServer struct {
	id                     int
	writable, down, silent bool
	stopped, noGTIDs       bool
	behind                 time.Duration // which it does not admit
	readings, dials        int           // by watchers
}

type fakeName struct {
	route.Pulse
	leadsTo         *fakeServer
	paused, blocked bool
	starved         bool // the watcher gets no connection
}

func run(t *testing.T, test func(w *world)) {
	synctest.Test(t, func(t *testing.T) {
		w := &world{T: t, done: make(chan struct{})}
		var hosts []route.Host
		for i := range w.servers {
			w.servers[i] = &fakeServer{id: i, writable: i == 0}
			w.names[i] = &fakeName{leadsTo: w.servers[i]}
			hosts = append(hosts, route.Host{Name: string(rune('a' + i)), Pulse: &w.names[i].Pulse})
		}
		w.cluster = route.New(w, hosts)
		defer func() {
			close(w.done)
			time.Sleep(time.Minute)
			if open := get(w, &w.probes); open != 0 {
				t.Errorf("%d probes were left open", open)
			}
		}()
		test(w)
	})
}

func (w *world) Done() <-chan struct{} { return w.done }
func (w *world) Logger() *slog.Logger  { return slog.New(slog.NewTextHandler(&w.logs, nil)) }

func set[T any](w *world, field *T, value T) {
	w.mu.Lock()
	defer w.mu.Unlock()
	*field = value
}

func get[T any](w *world, field *T) T {
	w.mu.Lock()
	defer w.mu.Unlock()
	return *field
}

// commit writes on the primary, and returns a time after that.
func (w *world) commit() time.Time {
	set(w, &w.commits, append(get(w, &w.commits), time.Now()))
	time.Sleep(roundTrip)
	return time.Now()
}

// appliedLocked counts the commits that a server has.
func (w *world) appliedLocked(s *fakeServer) int {
	if s.writable {
		return len(w.commits)
	}
	n, _ := slices.BinarySearchFunc(w.commits, time.Now().Add(-s.behind), time.Time.Compare)
	return n
}

func (w *world) roles() string {
	var roles []string
	for _, h := range get(w, &w.published) {
		roles = append(roles, h.Role)
	}
	return strings.Join(roles, " ")
}

// ask is a ping or a login.
func (w *world) ask(ctx context.Context, host int, s *fakeServer, takes time.Duration, leave <-chan struct{}) error {
	w.names[host].Asking()
	answer := time.After(takes)
	if get(w, &s.silent) {
		answer = nil
	}
	select {
	case <-answer:
	case <-leave:
		return driverapi.ErrLeft
	case <-ctx.Done():
		return ctx.Err()
	}
	if get(w, &s.down) {
		return errDown
	}
	w.names[host].Heard()
	return nil
}

// tenant is a source. Its fields are guarded by the world's mutex.
type tenant struct {
	*world
	user, password      string // only "right" gets in
	rotates             bool
	loginTime           time.Duration
	refusedBy           [3]error // by server
	noGrant, offboarded bool
	watchAccount        route.Account

	idle                 [3]*fakeConn // by host
	failedLogins, probed int
	reported             int // failed calls
}

func (w *world) tenant(user string) *tenant {
	return &tenant{world: w, user: user, password: "right", loginTime: 3 * roundTrip}
}

func (t *tenant) login(ctx context.Context, host int, leave <-chan struct{}) (*fakeServer, error) {
	s := get(t.world, &t.names[host].leadsTo)
	if err := t.ask(ctx, host, s, t.loginTime, leave); err != nil {
		return nil, err
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	err := t.refusedBy[s.id]
	if t.password != "right" {
		err = errPassword
	}
	if errors.Is(err, errPassword) {
		t.failedLogins++
	}
	return s, err
}

func (t *tenant) barred(host int) error {
	switch name := t.names[host]; {
	case get(t.world, &name.blocked):
		return pool.ErrBlocked
	case get(t.world, &name.paused):
		return driverapi.ErrPaused
	}
	return nil
}

func digest(parts ...string) keyhash.Digest {
	return keyhash.Key{User: strings.Join(parts, ":")}.Digest()
}

func (t *tenant) Identity() route.Identity {
	return route.Identity{Login: digest(t.user), Rotates: t.rotates}
}

func (t *tenant) Password(context.Context) (keyhash.Digest, error) {
	return digest(t.user, get(t.world, &t.password)), nil
}

func (*tenant) Blocked() bool { return false }

func (*tenant) Diagnose(err error) route.Diagnosis {
	faults := map[error]route.Fault{errPassword: route.WrongPassword, errMissing: route.NotHere, errDown: route.Outage}
	return route.Diagnosis{Fault: faults[err], Trouble: err.Error()}
}

func (t *tenant) Settings() route.Settings {
	return route.Settings{PingTimeout: time.Second, IdleTimeout: time.Hour, WaitTimeout: 30 * time.Second, WatchAccount: t.watchAccount}
}

func (t *tenant) Controls(int) driverapi.Controls { return controls{tenant: t} }

type controls struct {
	driverapi.Controls
	tenant *tenant
}

func (controls) RetireServer(string) {}

func (c controls) SetHosts(_ string, hosts []driverapi.Host) {
	set(c.tenant.world, &c.tenant.published, hosts)
}

func (c controls) ReportFailure(context.Context, time.Duration, error) {
	c.tenant.mu.Lock()
	defer c.tenant.mu.Unlock()
	c.tenant.reported++
}

type fakeConn struct {
	roles.Connection
	server *fakeServer
	home   **fakeConn
	world  *world
}

func (c *fakeConn) Release() { set(c.world, c.home, c) }
func (*fakeConn) Discard()   {}

func (t *tenant) Borrow(ctx context.Context, host int, call driverapi.Call) (*fakeConn, roles.Connection, error) {
	if err := t.barred(host); err != nil {
		return nil, roles.Connection{}, err
	}
	t.mu.Lock()
	c := t.idle[host]
	t.idle[host] = nil
	t.mu.Unlock()
	if c != nil {
		return c, c.Connection, t.ask(ctx, host, c.server, roundTrip, call.Leave)
	}
	s, err := t.login(ctx, host, call.Leave)
	if err != nil {
		return nil, roles.Connection{}, err
	}
	c = &fakeConn{server: s, home: &t.idle[host], world: t.world}
	c.Connection = roles.Connection{Run: fmt.Sprint(s.id), LoggedInAt: time.Now(), ReadOnly: !get(t.world, &s.writable)}
	return c, c.Connection, nil
}

type fakeProbe struct {
	*tenant
	host   int
	server *fakeServer // nil while it has no connection
}

func (t *tenant) Probe(host int) (route.Probe, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.probes++
	t.probed++
	return &fakeProbe{tenant: t, host: host}, nil
}

func (p *fakeProbe) Paused() bool { return get(p.world, &p.names[p.host].paused) }

func (p *fakeProbe) Close() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.probes--
}

func (p *fakeProbe) Read(ctx context.Context, redial bool) (roles.Reading, error) {
	if p.server != nil && get(p.world, &p.offboarded) {
		return roles.Reading{}, route.ErrOffboarded
	}
	if err := p.barred(p.host); err != nil {
		return roles.Reading{}, err
	}
	if get(p.world, &p.names[p.host].starved) {
		<-ctx.Done()
		return roles.Reading{}, ctx.Err()
	}
	if redial || p.server == nil {
		s, err := p.login(ctx, p.host, nil)
		if p.server = nil; err != nil {
			return roles.Reading{}, err
		}
		p.server = s
		set(p.world, &s.dials, get(p.world, &s.dials)+1)
	}
	s, r := p.server, roles.Reading{At: time.Now(), RoundTrip: roundTrip, Replication: roles.Running}
	if err := p.ask(ctx, p.host, s, roundTrip, nil); err != nil {
		p.server = nil
		return roles.Reading{}, err
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	s.readings++
	r.Run, r.Writable = fmt.Sprint(s.id), s.writable
	switch {
	case s.writable:
	case p.noGrant:
		r.Replication, r.MissingGrant = roles.Unknown, roles.Grant{Privilege: "REPLICATION CLIENT"}
	case s.stopped:
		r.Replication = roles.Stopped
	}
	if !s.noGTIDs {
		r.Position = gtid.ParseMySQL(fmt.Sprint("origin:1-", 1+p.appliedLocked(s)))
	}
	return r, nil
}

var (
	write  = roles.Want{Target: roles.Primary}
	read   = roles.Want{Target: roles.PreferReplica, MaxLag: 2 * time.Second}
	strict = roles.Want{Target: roles.Replica, MaxLag: 2 * time.Second}
)

// result is how a call ended. Its server is -1 after an error.
type result struct {
	server int
	took   time.Duration
	err    error
}

func (t *tenant) call(want roles.Want) result { return t.callWithin(deadline, want) }

func (t *tenant) callWithin(limit time.Duration, want roles.Want) result {
	ctx, cancel := context.WithTimeout(context.Background(), limit)
	defer cancel()
	began := time.Now()
	conn, grant, err := route.Borrow[*fakeConn](ctx, t.cluster, t, route.Request{Want: want}, driverapi.Call{})
	if err != nil {
		return result{-1, time.Since(began), err}
	}
	grant.Returned()
	conn.Release()
	return result{conn.server.id, time.Since(began), nil}
}

// expect makes a call, which one of those servers must serve in time.
func (t *tenant) expect(want roles.Want, within time.Duration, servers ...int) {
	t.Helper()
	if r := t.callWithin(max(within, deadline), want); !slices.Contains(servers, r.server) || r.took > within {
		t.Fatalf("got %+v, want one of %v within %v; the roles are %s", r, servers, within, t.roles())
	}
}

// keepExpecting repeats that ten times a second.
func (t *tenant) keepExpecting(lasts time.Duration, want roles.Want, within time.Duration, servers ...int) {
	t.Helper()
	for end := time.Now().Add(lasts); time.Now().Before(end); time.Sleep(100 * ms) {
		t.expect(want, within, servers...)
	}
}

func (t *tenant) expectError(want roles.Want, target error) {
	t.Helper()
	if r := t.call(want); !errors.Is(r.err, target) {
		t.Fatalf("got %+v, want the error %v", r, target)
	}
}
