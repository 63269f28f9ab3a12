package pool_test

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/pconn/pconn/internal/borrow"
	"github.com/pconn/pconn/keyhash"
	"github.com/pconn/pconn/pool"
)

func TestOneDialServesManyCheckouts(t *testing.T) {
	run(t, pool.Config{}, func(r *rig) {
		f := new(fake)
		for range 1000 {
			r.acquire(r.pool("a", f, pool.Options{})).Release()
		}
		equal(r, "dials", f.dials.Load(), 1)
		equal(r, "pings", f.pings.Load(), 999)
		equal(r, "checkouts", r.stats().Checkouts, 1000)
		equal(r, "a healthy registry's log", r.logged(), "")
	})
}

func TestAPoolIsAKeyAndItsSettings(t *testing.T) {
	run(t, pool.Config{}, func(r *rig) {
		f := new(fake)
		first := r.fill(r.pool("a", f, pool.Options{}), 1)[0]
		for name, tc := range map[string]struct {
			key    string
			opts   pool.Options
			shared bool
		}{
			"defaults spelled out": {"a@DB:1", pool.Options{MaxOpen: 32, PingTimeout: time.Second, LeakAfter: pool.Never, Server: "db:1"}, true},
			"user":                 {"b", pool.Options{}, false},
			"port":                 {"a@db:2", pool.Options{}, false},
			"persist id":           {"a", pool.Options{PersistID: "x"}, false},
			"setting":              {"a", pool.Options{MaxOpen: 8}, false},
		} {
			equal(r, name, r.fill(r.pool(tc.key, f, tc.opts), 1)[0] == first, tc.shared)
		}
	})
}

func TestAPoolForEachRequestIsNoticed(t *testing.T) {
	run(t, pool.Config{}, func(r *rig) {
		for i := range 100 {
			r.pool(fmt.Sprint(i), new(fake), pool.Options{})
		}
		equal(r, "the log for many tenants", r.logged(), "")
		for i := range 30 {
			r.pool("a", new(fake), pool.Options{MaxOpen: 1 + i})
		}
		contains(r, r.logged(), "made once and kept", "fake a@db:1")
	})
}

type intConnector struct{}

func (intConnector) Dial(context.Context) (int, error) { return 1, nil }
func (intConnector) Ping(context.Context, int) error   { return nil }
func (intConnector) Close(int) error                   { return nil }

func TestAKeyHoldsOneType(t *testing.T) {
	run(t, pool.Config{}, func(r *rig) {
		r.pool("a", new(fake), pool.Options{})
		_, err := pool.For(keyOf("a"), intConnector{}, pool.Options{Registry: r.reg})
		is(r, err, nil, "another type")
	})
}

func TestInvalidSettingsAreNamed(t *testing.T) {
	for says, opts := range map[string]pool.Options{
		"MaxOpen":           {MaxOpen: -2},
		"MinIdle is -1":     {MinIdle: -1},
		"MinIdle is 33":     {MinIdle: 33},
		"PingAfter":         {PingAfter: -time.Second},
		"PingTimeout":       {PingTimeout: -2},
		"WaitTimeout":       {WaitTimeout: -2},
		"DialTimeout":       {DialTimeout: -2},
		"IdleTimeout":       {IdleTimeout: -2},
		"MaxLifetime":       {MaxLifetime: -2},
		"LeakAfter":         {LeakAfter: -2},
		"empty":             {Server: " "},
		"connection string": {Server: "app:hunter2@tcp(db:3306)/shop"},
		"NewRegistry":       {Registry: new(pool.Registry)},
	} {
		_, err := pool.For(keyOf("a"), new(fake), opts)
		is(t, err, nil, says)
	}
	for says, cfg := range map[string]pool.Config{
		"MaxConns is": {MaxConns: -2}, "MaxConnsPerServer": {MaxConnsPerServer: -2}, "MaxWaiters": {MaxWaiters: -2},
	} {
		_, err := pool.NewRegistry(cfg)
		is(t, err, nil, says)
	}
	_, err := pool.For[int](keyOf("a"), nil, pool.Options{})
	is(t, err, nil, "nil")
	_, err = pool.For(keyhash.Key{Driver: "x", PersistID: "a"}, intConnector{}, pool.Options{PersistID: "b"})
	is(t, err, nil, "persist id")
	is(t, pool.Default().SetServerLimit("db:1", -2), nil, "limit is -2")
	for _, name := range []string{
		"mysql://app:hunter2@db/shop", "mongodb://db:1", "db:1/shop", "tcp(db:1)", "unix(/tmp/db.sock)",
		"app:hun/ter2@tcp(db:1)/shop", "app:hun,te/r2@db/shop", "host=db password = hunter2", "Server=db;Uid=app;Pwd=hunter2",
	} {
		is(t, pool.Default().SetServerLimit(name, 1), nil, "connection string")
	}
}

func TestHugeSettingsDoNotOverflow(t *testing.T) {
	const long, many = time.Duration(1<<63 - 1), int(^uint(0) >> 1)
	run(t, pool.Config{MaxConns: many, MaxConnsPerServer: many, MaxWaiters: many}, func(r *rig) {
		f := new(fake)
		p := r.pool("a", f, pool.Options{
			MaxOpen: many, PingTimeout: long, WaitTimeout: long, DialTimeout: long, IdleTimeout: long, MaxLifetime: long, LeakAfter: long,
		})
		for range 3 {
			pass(24 * time.Hour)
			r.acquire(p).Release()
		}
		equal(r, "dials", f.dials.Load(), 1)
	})
}

func TestAStaleLeaseCannotTouchTheNextBorrower(t *testing.T) {
	run(t, pool.Config{}, func(r *rig) {
		p := r.pool("a", new(fake), pool.Options{MaxOpen: 1})
		stale := r.acquire(p)
		stale.Release()
		current, next := r.acquire(p), start(r.Context(), p)
		for _, l := range []fakeLease{stale, {}} {
			l.Release()
			l.Discard()
			equal(r, "an ended lease's connection", l.Conn(), nil)
		}
		equal(r, "the next caller waits", next.waiting(), true)
		equal(r, "closed", current.Conn().closed.Load(), false)
	})
}

func TestDiscardedAndDirtyConnectionsAreClosed(t *testing.T) {
	run(t, pool.Config{}, func(r *rig) {
		f := new(fake)
		leases := r.hold(r.pool("a", f, pool.Options{}), 3)
		leases[0].Discard()
		leases[1].Conn().dirty.Store(true)
		leases[1].Release()
		leases[2].Release()
		equal(r, "discarded", r.stats().Closes["discarded"], 1)
		equal(r, "dirty", r.stats().Closes["dirty"], 1)
		equal(r, "open", f.open.Load(), 1)
	})
}

type cleaner struct {
	fake
	result chan error
}

func (c *cleaner) Clean(context.Context, *fakeConn) error { return <-c.result }

func TestACallerWaitsForACleaningConnectionInsteadOfDialing(t *testing.T) {
	run(t, pool.Config{}, func(r *rig) {
		f := &cleaner{result: make(chan error)}
		p := r.pool("a", f, pool.Options{})
		r.acquire(p).Release()
		next := start(r.Context(), p)
		equal(r, "served before the cleaning ended", next.served(), false)
		f.result <- nil
		equal(r, "served by the first connection", next.served() && next.lease.Conn().id == 1, true)

		next.lease.Release()
		next = start(r.Context(), p)
		f.result <- errGone
		equal(r, "served by a new one after a failure", next.served() && next.lease.Conn().id == 2, true)
	})
}

func TestAConnectionThatMustCloseIsNotCleanedFirst(t *testing.T) {
	run(t, pool.Config{}, func(r *rig) {
		f := &cleaner{result: make(chan error)}
		defer close(f.result)
		p := r.pool("a", f, pool.Options{})
		lease := r.acquire(p)
		p.Reset()
		lease.Release()
		equal(r, "closes", r.stats().Closes["reset"], 1)
	})
}

func TestResetRetiresAllOfAKeysConnections(t *testing.T) {
	run(t, pool.Config{}, func(r *rig) {
		f, slow, other := new(fake), new(fake), new(fake)
		slow.onDial = func(context.Context) error { time.Sleep(time.Second); return nil }
		p := r.pool("a", f, pool.Options{})
		held := r.acquire(p)
		r.fill(p, 2)
		r.fill(r.pool("b", other, pool.Options{}), 1)
		dialing := start(r.Context(), r.pool("a", slow, pool.Options{MaxOpen: 1}))

		p.Reset()
		pass(2 * time.Second)
		equal(r, "open while one is held", f.open.Load(), 1)
		equal(r, "served by a dial begun after the reset", dialing.served() && dialing.lease.Conn().id == 2, true)
		held.Release()
		equal(r, "closes", r.stats().Closes["reset"], 4)
		equal(r, "another key's", other.open.Load(), 1)
	})
}

func TestALedgerTakesLeasesBack(t *testing.T) {
	run(t, pool.Config{}, func(r *rig) {
		p := r.pool("a", new(fake), pool.Options{})
		var ledger borrow.Ledger
		ctx := borrow.With(r.Context(), &ledger)
		start(ctx, p).lease.Release()
		start(ctx, p)
		start(borrow.Without(ctx), p)
		ledger.Close()
		equal(r, "in use", r.info().Pools[0].InUse, 1)
	})
}

func TestInfoDescribesPoolsAndServers(t *testing.T) {
	run(t, pool.Config{MaxConns: 50, MaxConnsPerServer: pool.Unlimited}, func(r *rig) {
		p := r.pool("b", &fake{weight: 2}, pool.Options{MaxOpen: 2, PersistID: "x"})
		r.hold(p, 2)
		start(r.Context(), p)
		r.fill(r.pool("a", new(fake), pool.Options{}), 3)
		pass(2 * time.Second)

		info := r.info()
		equal(r, "first", info.Pools[0], pool.PoolInfo{Driver: "fake", Server: "db:1", User: "a", InPool: 3, Sockets: 3, MaxOpen: 32})
		equal(r, "second", info.Pools[1], pool.PoolInfo{
			Driver: "fake", Server: "db:1", User: "b", PersistID: "x", InUse: 2, Sockets: 4, MaxOpen: 2, OldestLease: 2 * time.Second,
			Waiting: 1, Full: pool.LimitMaxOpen,
		})
		equal(r, "server", info.Servers[0], pool.ServerInfo{Server: "db:1", Sockets: 7, Limit: pool.Unlimited, Waiting: 1})
		equal(r, "process", [3]int{info.Sockets, info.Limit, info.Waiting}, [3]int{7, 50, 1})
		contains(r, fmt.Sprintf("%+v %+v %#v", info, p, p))
	})
}

func TestHistogramsRecordWaitHoldAndDial(t *testing.T) {
	run(t, pool.Config{}, func(r *rig) {
		f := &fake{onDial: func(context.Context) error { time.Sleep(5 * time.Millisecond); return nil }}
		lease := r.acquire(r.pool("a", f, pool.Options{}))
		pass(time.Minute)
		lease.Release()
		s := r.stats()
		equal(r, "seconds", [3]float64{s.Wait.Seconds, s.Hold.Seconds, s.Dial.Seconds}, [3]float64{0.005, 60, 0.005})
		equal(r, "below", s.Dial.Buckets[1], pool.Bucket{UpTo: time.Millisecond})
		equal(r, "at", s.Dial.Buckets[2], pool.Bucket{UpTo: 5 * time.Millisecond, Count: 1})
		equal(r, "above all", [2]uint64{s.Hold.Buckets[8].Count, s.Hold.Count}, [2]uint64{0, 1})
	})
}

func TestAWarmCheckoutAllocatesNothing(t *testing.T) {
	for _, pingAfter := range []time.Duration{0, time.Second} {
		run(t, pool.Config{}, func(r *rig) {
			p, ctx := r.pool("a", new(fake), pool.Options{PingAfter: pingAfter}), r.within(time.Hour)
			r.fill(p, 1)
			equal(r, "allocations", testing.AllocsPerRun(1000, func() {
				lease, err := p.Acquire(ctx)
				if err != nil {
					r.Fatal(err)
				}
				lease.Release()
			}), 0)
		})
	}
}

func TestTheSumOfHoldsDoesNotOverflow(t *testing.T) {
	const century = 100 * 365 * 24 * time.Hour
	run(t, pool.Config{}, func(r *rig) {
		leases := r.hold(r.pool("a", new(fake), pool.Options{}), 4)
		pass(century)
		for _, lease := range leases {
			lease.Release()
		}
		equal(r, "seconds", r.stats().Hold.Seconds, 4*century.Seconds())
	})
}
