package pool_test

import (
	"context"
	"errors"
	"flag"
	"log/slog"
	"slices"
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	"pgregory.net/rapid"

	"github.com/pconn/pconn/internal/borrow"
	"github.com/pconn/pconn/internal/driverapi"
	"github.com/pconn/pconn/pool"
)

// TestModel drives a registry with random steps, and after each compares it with the
// world. Pass -rapid.seed and -rapid.checks to search further.
func TestModel(t *testing.T) {
	defaults := map[string]string{"rapid.seed": "1", "rapid.checks": "500", "rapid.steps": "100", "rapid.nofailfile": "true"}
	flag.Visit(func(f *flag.Flag) { delete(defaults, f.Name) })
	for name, value := range defaults {
		if err := flag.Set(name, value); err != nil {
			t.Fatal(err)
		}
	}
	rapid.Check(t, func(t *rapid.T) {
		rapid.SyncTest(t, func(t *rapid.T) {
			m := newModel(t)
			defer m.stop()
			actions := map[string]func(*rapid.T){
				"": m.check, "cancel": m.cancel, "spoil": m.spoil, "limit": m.limit, "reset": m.reset,
				"wait": m.wait, "grow": m.grow, "fail": m.fail, "shutdown": m.shutdown, "control": m.control, "crowd": m.crowd,
				"nest": m.nest, "extend": m.extend, "shrink": m.shrink, "keep": m.keep,
			}
			for i := range 4 {
				n := strconv.Itoa(i)
				actions["acquire"+n], actions["proceed"+n], actions["end"+n] = m.acquire, m.proceed, m.end
			}
			t.Repeat(actions)
			m.checkNobodyStarves(t)
			m.stop()
			m.check(t)
			if len(m.sockets) > 0 || m.reg.Info().Sockets > 0 {
				t.Fatalf("%d sockets were never closed, %d slots never freed", len(m.sockets), m.reg.Info().Sockets)
			}
		})
	})
}

type model struct {
	*world
	reg            *pool.Registry
	shares         map[string]*pool.Share
	waiting        []*caller // in arrival order
	holding        []*caller
	served         uint64
	arrived        int
	stillSince     time.Time
	nestedAt       time.Time
	accountSockets int // at the last check
	gaveUp         []time.Time
}

type caller struct {
	key         *modelKey
	batch       bool
	task        *borrow.Ledger
	parent      *caller // whose lease its scope held when it came, or nil
	arrived     time.Time
	patience    time.Duration
	ctx         context.Context
	cancel      context.CancelFunc
	cancelled   bool
	failedPings int // of its key, when it arrived

	ended  bool
	lease  pool.Lease[*socket]
	socket *socket
	err    error
}

// disturbed callers may have been overtaken while their ping failed.
func (c *caller) disturbed() bool { return c.failedPings != c.key.failedPings }

func newModel(t *rapid.T) *model {
	w := &world{
		maxConns: rapid.IntRange(2, 9).Draw(t, "MaxConns"), accountCap: 100, batchMax: 3,
		serverLimit: map[string]int{}, share: map[string]int{}, paused: map[string]bool{},
	}
	perServer := rapid.IntRange(2, 6).Draw(t, "MaxConnsPerServer")
	m := &model{world: w, shares: map[string]*pool.Share{}}
	var err error
	m.reg, err = pool.NewRegistry(pool.Config{MaxConns: w.maxConns, MaxConnsPerServer: perServer, Logger: slog.New(slog.DiscardHandler)})
	noError(t, err)
	noError(t, m.reg.SetClass("batch", pool.Class{Max: w.batchMax, Priority: -1}))
	cost := driverapi.MoveCost(rapid.IntRange(0, int(driverapi.MoveLogin)).Draw(t, "cost of a move"))
	for i, account := range []string{"0@x:1", "0@x:1", "2@x:1", "3@y:1"} {
		key := keyOf(account)
		key.Database = strconv.Itoa(i)
		k := &modelKey{world: w, name: key.Database, user: key.User, server: key.Hosts[0]}
		k.weight, k.maxOpen = rapid.SampledFrom([]int{1, 1, 1, 2, 3}).Draw(t, "weight"), rapid.IntRange(1, 5).Draw(t, "MaxOpen")
		if k.weight == 1 {
			k.cost = cost
		}
		k.opts = pool.Options{
			Registry: m.reg, MaxOpen: k.maxOpen, WaitThroughBackoff: rapid.Bool().Draw(t, "WaitThroughBackoff"),
			MinIdle:   rapid.SampledFrom([]int{0, 0, 0, 1}).Draw(t, "MinIdle"),
			PingAfter: rapid.SampledFrom([]time.Duration{0, 0, time.Second}).Draw(t, "PingAfter"),
		}
		k.opts.IdleTimeout, k.opts.MaxLifetime = 40*time.Second, 2*time.Minute
		var connector pool.Connector[*socket] = cleanedKey{k}
		if k.mayKeep = pick(t, []bool{true, true, false}); k.mayKeep {
			connector = k
		}
		k.pool, err = pool.For(key, connector, k.opts)
		noError(t, err)
		w.keys = append(w.keys, k)
		if m.shares[k.server] == nil {
			w.serverLimit[k.server], w.share[k.server] = perServer, 100
			m.shares[k.server], err = m.reg.NewShare(k.server)
			noError(t, err)
		}
	}
	return m
}

func noError(t *rapid.T, err error) {
	if err != nil {
		t.Fatal(err)
	}
}

// pick draws one of the items, or skips the step if there are none.
func pick[T any](t *rapid.T, items []T) T {
	if len(items) == 0 {
		t.Skip("nothing to pick")
	}
	return items[rapid.IntRange(0, len(items)-1).Draw(t, "index")]
}

// locked runs f under the world's lock.
func (w *world) locked(f func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	f()
}

func (m *model) acquire(t *rapid.T) {
	m.arrive(&caller{
		key: pick(t, m.keys), batch: pick(t, []bool{false, false, true}),
		patience: pick(t, []time.Duration{time.Hour, time.Hour, 250 * ms, 3 * time.Second}),
	})
}

// nest has a task of a scope ask for a connection, while its parent holds one.
func (m *model) nest(t *rapid.T) {
	m.arrive(&caller{key: pick(t, m.keys), parent: pick(t, m.holding), patience: pick(t, []time.Duration{time.Hour, 3 * time.Second})})
	m.nestedAt = time.Now()
}

func (m *model) extend(t *rapid.T) {
	s := pick(t, m.holding).socket
	if s.killed || s.key.cost != driverapi.MoveOff {
		t.Skip("it stays as it is")
	}
	m.locked(func() {
		spare := new(spareSocket)
		var ok bool
		if spare.release, ok = pool.SlotOf(s.dialCtx).Extend(func() { m.locked(func() { spare.recalledAt = time.Now() }) }); !ok {
			return
		}
		if limit := s.key.excess(anySocket, 1, -100); limit != "" {
			m.problem("a spare socket of %s passes the limit of its %s", s.key.name, limit)
		}
		s.weight++
		s.spares = append(s.spares, spare)
	})
}

func (m *model) shrink(t *rapid.T) {
	s := pick(t, slices.DeleteFunc(slices.Clone(m.sockets), func(s *socket) bool { return len(s.spares) == 0 }))
	m.releaseSpare(s, pick(t, s.spares))
}

func (m *model) releaseSpare(s *socket, spare *spareSocket) {
	m.locked(func() {
		s.weight--
		s.spares = without(s.spares, spare)
	})
	spare.release()
}

// keep has a borrower put something at stake in its session, or take it out.
func (m *model) keep(t *rapid.T) {
	s := pick(t, m.holding).socket
	s.kept.Store(!s.kept.Load() && s.weight-len(s.spares) < 3 && s.key.mayKeep)
}

// crowd overloads a key with impatient callers.
func (m *model) crowd(t *rapid.T) {
	k := pick(t, m.keys)
	for range 8 {
		m.arrive(&caller{key: k, patience: 200 * ms})
		m.check(t)
	}
}

func (m *model) arrive(c *caller) {
	k := c.key
	m.arrived++
	c.arrived, c.failedPings = time.Now(), k.failedPings
	c.patience += time.Duration(m.arrived) // So that nothing else happens at the same instant.
	c.ctx, c.cancel = context.WithTimeout(context.Background(), c.patience)
	ctx := c.ctx
	if c.task = new(borrow.Ledger); c.parent != nil {
		ctx = borrow.With(ctx, c.parent.task)
	}
	ctx = borrow.With(ctx, c.task)
	if c.batch {
		ctx = pool.WithClass(ctx, "batch")
	}
	m.waiting = append(m.waiting, c)
	go func() {
		lease, err := k.pool.Acquire(ctx)
		m.locked(func() {
			c.ended, c.lease, c.socket, c.err = true, lease, lease.Conn(), err
			if err != nil {
				m.checkError(c)
				return
			}
			s := c.socket
			if !s.idle() || s.key != k || k.blocked {
				m.problem("a caller of %s got a connection that is taken, closed, blocked or another key's", k.name)
			}
			if s.number <= k.retiredAt || k.opts.PingAfter == 0 && (s.dead.Load() || s.silent.Load()) {
				m.problem("a caller of %s got a connection that is retired or dead", k.name)
			}
			s.loaned = true
		})
	}()
}

func (m *model) cancel(t *rapid.T) {
	c := pick(t, m.waiting)
	m.locked(func() { c.cancelled = true })
	c.cancel()
}

func (m *model) control(t *rapid.T) {
	k, n := pick(t, m.keys), rapid.IntRange(1, 6).Draw(t, "limit")
	if m.shutDown {
		t.Skip("shut down")
	}
	match := pool.Match{Database: k.name}
	switch action := pick(t, []string{"cap", "class", "kill", "block", "pause"}); {
	case action == "cap":
		m.locked(func() { m.accountCap = n })
		noError(t, m.reg.Cap(pool.Match{User: "0"}, n))
	case action == "class":
		m.locked(func() { m.batchMax = n })
		noError(t, m.reg.SetClass("batch", pool.Class{Max: n, Priority: -1}))
	case action == "kill":
		m.locked(func() {
			for _, s := range m.sockets {
				s.killed = s.killed || s.key == k && (s.loaned || s.kept.Load() && s.idle())
			}
		})
		_, err := m.reg.Kill(match)
		noError(t, err)
	case k.blocked:
		m.locked(func() { k.blocked = false })
		noError(t, m.reg.Unblock(match))
	case m.paused[k.server]:
		m.locked(func() { m.paused[k.server] = false })
		noError(t, m.reg.Resume(k.server))
	case action == "block":
		m.locked(func() { k.blocked = true; k.retire() })
		noError(t, m.reg.Block(match))
	default:
		m.locked(func() { m.paused[k.server] = true })
		ctx, cancel := context.WithCancel(context.Background())
		cancel()
		if err := m.reg.Pause(ctx, k.server); err != nil && !errors.Is(err, context.Canceled) {
			t.Fatal(err)
		}
	}
}

func (k *modelKey) retire() { k.retiredAt, k.weight = k.dials, min(k.weight, 3) }

func (m *model) proceed(t *rapid.T) { pick(t, m.gates).result <- nil }

func (m *model) fail(t *rapid.T) {
	pick(t, m.gates).result <- pick(t, []error{errRefused, errDenied, errFull, errAccount})
}

func (m *model) end(t *rapid.T) {
	m.giveBack(pick(t, m.holding), rapid.IntRange(0, 4).Draw(t, "how") == 4)
}

func (m *model) giveBack(c *caller, discard bool) {
	m.holding = without(m.holding, c)
	m.locked(func() {
		c.socket.loaned = false
		if c.ctx.Err() != nil { // The pool may take it to have given up in mid-query.
			m.gaveUp = append(m.gaveUp, time.Now())
		}
	})
	if discard {
		c.socket.dirty.Store(true)
		c.lease.Discard()
	}
	c.lease.Release()
	synctest.Wait()
	c.lease.Release() // By now the connection may be someone else's.
}

func (m *model) spoil(t *rapid.T) {
	s := pick(t, slices.DeleteFunc(slices.Clone(m.sockets), func(s *socket) bool { return !s.ready || s.pinging }))
	pick(t, []func(bool){s.dead.Store, s.silent.Store, s.dirty.Store})(true)
}

func (m *model) limit(t *rapid.T) {
	k, n := pick(t, m.keys), rapid.IntRange(1, 8).Draw(t, "limit")
	if m.shutDown {
		t.Skip("shut down")
	}
	switch pick(t, []string{"MaxOpen", "server", "share", "process"}) {
	case "MaxOpen":
		m.locked(func() { k.maxOpen = n })
		noError(t, k.pool.SetMaxOpen(n))
	case "server":
		m.locked(func() { m.serverLimit[k.server] = n })
		noError(t, m.reg.SetServerLimit(k.server, n))
	case "share":
		m.locked(func() { m.share[k.server] = n - 1 })
		m.shares[k.server].Set(n - 1)
	default:
		m.locked(func() { m.maxConns = n })
		noError(t, m.reg.SetMaxConns(n))
	}
}

func (m *model) reset(t *rapid.T) {
	k := pick(t, m.keys)
	m.locked(k.retire)
	k.pool.Reset()
}

func (m *model) wait(t *rapid.T) {
	d := pick(t, []time.Duration{time.Millisecond, 60 * time.Millisecond, 300 * time.Millisecond, 2100 * time.Millisecond, 11 * time.Second, 70 * time.Second})
	m.locked(func() {}) // Steps read the world while all is at rest. This orders that before the timers.
	time.Sleep(d)
	synctest.Wait()
	for _, k := range m.keys {
		if !slices.ContainsFunc(m.reg.Info().Pools, func(p pool.PoolInfo) bool { return p.Database == k.name }) {
			m.locked(func() { k.weight = min(k.weight, 3) }) // A forgotten pool forgets that it has grown.
		}
	}
}

func (m *model) grow(t *rapid.T) {
	s := pick(t, m.sockets)
	if s.closing || s.weight != 3 || len(s.spares) > 0 {
		t.Skip("it stays as it is")
	}
	// The lock keeps the dials that this starts from running before the world knows.
	m.locked(func() {
		s.key.weight = 4
		if pool.Grow(s.dialCtx, 4) != nil {
			return
		}
		if limit := s.key.excess(anySocket, 1, -100); limit != "" {
			m.problem("a connection of %s grew past the limit of its %s", s.key.name, limit)
		}
		s.weight = 4
	})
}

func (m *model) shutdown(t *rapid.T) {
	if rapid.IntRange(0, 50).Draw(t, "chance") != 37 {
		t.Skip("rarely")
	}
	m.locked(func() { m.shutDown = true })
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	if err := m.reg.Shutdown(ctx); err == nil && m.reg.Info().Sockets > 0 {
		t.Fatalf("Shutdown returned %v with %d sockets left", err, m.reg.Info().Sockets)
	}
	time.Sleep(time.Second) // For pings that hang.
}

func (m *model) openGates() {
	m.locked(func() {
		m.open = true
		for _, g := range m.gates {
			select {
			case g.result <- nil:
			default:
			}
		}
	})
	synctest.Wait()
}

// stop ends every goroutine, also after a failure.
func (m *model) stop() {
	synctest.Wait()
	m.locked(func() { m.shutDown = true })
	m.openGates()
	for _, c := range m.waiting {
		m.locked(func() { c.cancelled = true })
		c.cancel()
	}
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	_ = m.reg.Shutdown(ctx) // Leases are still out.
}
