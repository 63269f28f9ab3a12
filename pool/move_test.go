package pool_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/pconn/pconn/internal/driverapi"
	"github.com/pconn/pconn/internal/testing/must"
	"github.com/pconn/pconn/keyhash"
	"github.com/pconn/pconn/pool"
)

// tenant is a connector of a family. Its connections know whose they are.
type tenant struct {
	*fake
	name    string
	family  string
	cost    driverapi.MoveCost
	onAdopt func(context.Context) error
	adopts  atomic.Int64
}

func (t *tenant) Family() driverapi.Family {
	return driverapi.Family{ID: keyhash.NewSecret(t.family), Cost: t.cost, Setting: "reuse=databases"}
}

func (*tenant) Movable(c *fakeConn) bool { return !c.pinned.Load() }

func (t *tenant) Dial(ctx context.Context) (*fakeConn, error) {
	c, err := t.fake.Dial(ctx)
	if err == nil {
		c.owner = t.name
	}
	return c, err
}

func (t *tenant) Adopt(ctx context.Context, c *fakeConn) error {
	t.adopts.Add(1)
	if t.onAdopt != nil {
		if err := t.onAdopt(ctx); err != nil {
			return err
		}
	}
	c.owner = t.name
	return c.ping(ctx)
}

// family makes tenants whose connections may move.
type family struct {
	*rig
	fake *fake
	cost driverapi.MoveCost
}

func (f family) tenant(name string, opts pool.Options) (*fakePool, *tenant) {
	t := &tenant{fake: f.fake, name: name, family: "one", cost: f.cost}
	return f.pool(name, t, opts), t
}

func (f family) member(name string) *fakePool {
	p, _ := f.tenant(name, pool.Options{})
	return p
}

func eachCost(t *testing.T, budget int, test func(r family)) {
	t.Helper()
	for name, cost := range map[string]driverapi.MoveCost{"local": driverapi.MoveLocal, "round trip": driverapi.MoveRoundTrip, "login": driverapi.MoveLogin} {
		t.Run(name, func(t *testing.T) {
			run(t, pool.Config{MaxConnsPerServer: budget}, func(r *rig) { test(family{r, new(fake), cost}) })
		})
	}
}

func TestManyTenantsShareTheSameSockets(t *testing.T) {
	eachCost(t, 100, func(r family) {
		pools := make([]*fakePool, 2000)
		for i := range pools {
			pools[i] = r.member(fmt.Sprint(i))
		}
		all := offer(50_000, 200*ms, func(i int) error {
			n := i * 7919 % len(pools)
			lease, err := pools[n].Acquire(r.Context())
			if err != nil {
				return err
			}
			defer lease.Release()
			time.Sleep(5 * ms)
			if owner := lease.Conn().owner; owner != fmt.Sprint(n) {
				return errors.New("it got the connection of " + owner)
			}
			return nil
		})()
		r.allServed("requests", all)
		equal(r, "dials", r.stats().Dials, 100)
		atLeast(r.rig, "moves", r.stats().Moves, uint64(len(all)/3))
	})
}

func TestOnlyCheapMovesArePreferredToADial(t *testing.T) {
	eachCost(t, 2, func(r family) {
		first := r.fill(r.member("a"), 1)[0]
		equal(r, "moved with room to spare", r.acquire(r.member("b")).Conn() == first, r.cost != driverapi.MoveLogin)
		equal(r, "pinged as well", r.fake.pings.Load() == 1, r.cost == driverapi.MoveLocal)
	})
}

func TestTheLongestIdleConnectionMovesAndIsCountedForItsNewKey(t *testing.T) {
	eachCost(t, 2, func(r family) {
		conns := r.fill(r.member("a"), 2)
		equal(r, "the connection", r.acquire(r.member("b")).Conn(), conns[0])
		pools := r.info().Pools
		equal(r, "idle and in use", [4]int{pools[0].InPool, pools[0].InUse, pools[1].InPool, pools[1].InUse}, [4]int{1, 0, 0, 1})
	})
}

func TestAMoveSparesMinIdleWhileThereIsRoom(t *testing.T) {
	run(t, pool.Config{MaxConnsPerServer: 3}, func(rig *rig) {
		r := family{rig, new(fake), driverapi.MoveRoundTrip}
		warm, _ := r.tenant("warm", pool.Options{MinIdle: 2, MaxOpen: 2})
		r.fill(warm, 2)
		r.acquire(r.member("b"))
		equal(r, "moves with room", r.stats().Moves, 0)
		r.acquire(r.member("c"))
		equal(r, "moves without", r.stats().Moves, 1)
	})
}

func TestWhatMustNotMoveIsClosedInstead(t *testing.T) {
	for name, taker := range map[string]func(r family, idle *fakePool) *fakePool{
		"another persist id": func(r family, _ *fakePool) *fakePool { p, _ := r.tenant("b", pool.Options{PersistID: "x"}); return p },
		"another family": func(r family, _ *fakePool) *fakePool {
			return r.pool("b", &tenant{fake: r.fake, family: "two", cost: r.cost}, pool.Options{})
		},
		"a key that has not opted in": func(r family, _ *fakePool) *fakePool {
			return r.pool("b", &tenant{fake: r.fake, family: "one"}, pool.Options{})
		},
		"another host under one budget": func(r family, _ *fakePool) *fakePool {
			p, _ := r.tenant("b@alias:1", pool.Options{Server: "db:1"})
			return p
		},
		"a key that has been reset": func(r family, _ *fakePool) *fakePool { p := r.member("b"); p.Reset(); return p },
		"a key that was reset while forgotten": func(r family, _ *fakePool) *fakePool {
			p := r.member("b")
			pass(2 * time.Minute)
			p.Reset()
			return p
		},
		"a key that was retired before its first use": func(r family, _ *fakePool) *fakePool {
			must.OK(r, r.reg.Retire(pool.Match{User: "b"}))
			return r.member("b")
		},
		"a connection that its connector pins": func(r family, idle *fakePool) *fakePool {
			lease := r.acquire(idle)
			lease.Conn().pinned.Store(true)
			lease.Release()
			return r.member("b")
		},
	} {
		t.Run(name, func(t *testing.T) {
			eachCost(t, 1, func(r family) {
				a := r.member("a")
				old := r.fill(a, 1)[0]
				r.acquire(taker(r, a))
				equal(r, "closed", old.closed.Load(), true)
			})
		})
	}
}

func TestARefusedTenantCostsOneWarmSocketABackoff(t *testing.T) {
	eachCost(t, 20, func(r family) {
		r.fill(r.member("good"), 20)
		denied := func(ctx context.Context) error { return errors.Join(sleep(ctx, ms), errDenied) }
		bad := r.pool("bad", &tenant{fake: &fake{onDial: denied}, family: "one", cost: r.cost, onAdopt: denied}, pool.Options{})
		for _, o := range offer(5000, 3*time.Second, func(int) error { return query(r.Context(), bad, 0) })() {
			is(r, o.Err, errDenied, "dial db:1")
		}
		equal(r, "warm sockets left", r.info().Pools[1].InPool, 19)
		equal(r, "failed moves", r.stats().MoveErrors, 1)
	})
}

func TestAWrongPasswordIsTriedOnce(t *testing.T) {
	eachCost(t, 1, func(r family) {
		r.fill(r.member("good"), 1)
		bad, connector := r.tenant("bad", pool.Options{})
		connector.onAdopt = func(context.Context) error { return driverapi.PasswordError{Err: errDenied} }
		is(r, query(r.Context(), bad, 0), errDenied)
		pass(time.Minute)
		equal(r, "its moves, and all dials", [2]int64{connector.adopts.Load(), r.fake.dials.Load()}, [2]int64{1, 1})
	})
}

func TestMovesDoubleForATenantThatWorks(t *testing.T) {
	eachCost(t, 16, func(r family) {
		r.fill(r.member("a"), 16)
		b, connector := r.tenant("b", pool.Options{})
		connector.onAdopt = func(ctx context.Context) error { return sleep(ctx, ms) }
		for range 16 {
			start(r.Context(), b)
		}
		for _, want := range []int64{1, 2, 4, 8, 16} {
			equal(r, "moves begun", connector.adopts.Load(), want)
			pass(ms)
		}
		equal(r, "dials", r.stats().Dials, 16)
	})
}

func TestAMoveThatFailsNeverReachesTheCaller(t *testing.T) {
	for how, adopt := range map[string]func(context.Context) error{
		"fails":  func(context.Context) error { return errGone },
		"panics": func(context.Context) error { panic("boom") },
		"hangs":  func(ctx context.Context) error { return sleep(ctx, time.Hour) },
	} {
		t.Run(how, func(t *testing.T) {
			eachCost(t, 1, func(r family) {
				old := r.fill(r.member("a"), 1)[0]
				b, connector := r.tenant("b", pool.Options{})
				connector.onAdopt = adopt
				equal(r, "owner", r.acquire(b).Conn().owner, "b")
				equal(r, "the old one is closed", old.closed.Load(), true)
			})
		})
	}
}

func TestAMoveWhoseCallerLeavesIsFinishedByTheNext(t *testing.T) {
	eachCost(t, 1, func(r family) {
		a := r.member("a")
		b, _ := r.tenant("b", pool.Options{PingAfter: pool.Never})
		for range 200 {
			lease := r.acquire(a)
			equal(r, "owner", lease.Conn().owner, "a")
			ctx, cancel := context.WithCancel(r.Context())
			leaving := start(ctx, b)
			cancel()
			lease.Release() // This may reach the cancelled caller first.
			if leaving.served() {
				leaving.lease.Release()
			}
			lease = r.acquire(b)
			equal(r, "owner", lease.Conn().owner, "b")
			lease.Release()
		}
		equal(r, "dials", r.stats().Dials, 1)
	})
}

func TestAMoveKeepsToTheTakersLimits(t *testing.T) {
	eachCost(t, 4, func(r family) {
		r.fill(r.member("a"), 4)
		must.OK(r, r.reg.Cap(pool.Match{User: "capped"}, 1))
		small, _ := r.tenant("small", pool.Options{MaxOpen: 1})
		for _, p := range []*fakePool{small, r.member("capped")} {
			r.acquire(p)
			equal(r, "a second caller waits", start(r.Context(), p).waiting(), true)
		}
		equal(r, "moves", r.stats().Moves, 2)
	})
}

func TestAMovedConnectionKeepsToTheTakersLifetime(t *testing.T) {
	eachCost(t, 1, func(r family) {
		c := r.fill(r.member("a"), 1)[0]
		taker, _ := r.tenant("b", pool.Options{MaxLifetime: time.Second})
		equal(r, "the taker's connection", r.fill(taker, 1)[0], c)
		pass(time.Second)
		equal(r, "closed", c.closed.Load(), true)
	})
}

func TestAMovedConnectionGoesBeforeTheServerDropsItsNewSession(t *testing.T) {
	eachCost(t, 1, func(r family) {
		c := r.fill(r.member("a"), 1)[0]
		taker, connector := r.tenant("b", pool.Options{})
		connector.fake = &fake{limits: pool.ServerLimits{IdleTimeout: time.Second}}
		equal(r, "the taker's connection", r.fill(taker, 1)[0], c)
		pass(900 * ms)
		equal(r, "closed", c.closed.Load(), true)
	})
}

func TestConnectionsMoveWithinAFullCap(t *testing.T) {
	eachCost(t, 10, func(r family) {
		must.OK(r, r.reg.Cap(pool.Match{Server: "db"}, 1))
		lease := r.acquire(r.member("a"))
		waiter := start(r.Context(), r.member("b"))
		lease.Release()
		equal(r, "served", waiter.served(), true)
		equal(r, "dials", r.stats().Dials, 1)
	})
}

func TestMovesGoOnWhileTheServerTakesNoLogins(t *testing.T) {
	eachCost(t, 10, func(r family) {
		lease := r.acquire(r.member("a"))
		r.fake.onDial = func(context.Context) error { return errRefused }
		for _, name := range []string{"b", "c"} {
			start(r.Context(), r.pool(name, r.fake, pool.Options{}))
		}
		waiter := start(r.Context(), r.member("d"))
		lease.Release()
		equal(r, "served", waiter.served(), true)
	})
}

func TestASilentFamilyCostsOnePingTimeout(t *testing.T) {
	eachCost(t, 10, func(r family) {
		for _, c := range r.fill(r.member("a"), 10) {
			c.silent.Store(true)
		}
		began := time.Now()
		for i := range 10 {
			r.acquire(r.member(fmt.Sprint(i)))
		}
		equal(r, "time taken", time.Since(began), time.Second)
	})
}

func TestDialsThatCouldHaveBeenMovesAreNamed(t *testing.T) {
	for hint, families := range map[string]int{"reuse=databases": 1, "": 50} {
		run(t, pool.Config{MaxConnsPerServer: 5}, func(r *rig) {
			for i := range 500 {
				r.fill(r.pool(fmt.Sprint(i%50), &tenant{fake: new(fake), family: fmt.Sprint(i % families)}, pool.Options{}), 1)
			}
			equal(r, "hint", r.info().Servers[0].MoveHint, hint)
			equal(r, "log lines", strings.Count(r.logged(), `setting="reuse=databases"`), min(len(hint), 1))
		})
	}
}

// keeper is a tenant whose sessions may hold something that their owner would miss.
type keeper struct{ tenant }

func (*keeper) Keeps(c *fakeConn) bool { return c.kept.Load() }

func (r family) keep(name string) (*fakePool, *fakeConn) {
	p := r.pool(name, &keeper{tenant{fake: r.fake, name: name, family: "one", cost: r.cost}}, pool.Options{MaxOpen: 1})
	lease := r.acquire(p)
	defer lease.Release()
	lease.Conn().kept.Store(true)
	return p, lease.Conn()
}

func TestAKeptSessionStaysWithItsOwner(t *testing.T) {
	eachCost(t, 1, func(r family) {
		owner, session := r.keep("owner")
		other, _ := r.tenant("other", pool.Options{WaitTimeout: pool.Never})
		waiter := start(r.Context(), other)
		pass(2 * time.Hour)
		share, err := r.reg.NewShare("db:1")
		must.OK(r, err)
		share.Set(0)
		r.fill(owner, 1)
		share.Remove()

		lease := r.acquire(owner)
		equal(r, "the same session", lease.Conn(), session)
		session.kept.Store(false)
		lease.Release()
		equal(r, "the other is served once nothing is at stake", waiter.served(), true)
	})
}

func TestAKeptSessionsPingIsNotRaced(t *testing.T) {
	eachCost(t, 10, func(r family) {
		owner, session := r.keep("owner")
		r.fake.onPing = func(*fakeConn) { time.Sleep(900 * ms) }
		must.OK(r, queryWithin(r.Context(), time.Second, owner, 0))
		must.OK(r, owner.SetMaxOpen(2))
		r.fake.onPing = func(*fakeConn) { time.Sleep(1100 * ms) }
		must.OK(r, query(r.Context(), owner, 0))
		equal(r, "dials", r.stats().Dials, 1)
		pass(time.Minute) // By then the server is no longer taken to be slow.

		r.fake.onPing = nil
		session.silent.Store(true)
		began := time.Now()
		r.acquire(owner)
		equal(r, "time to replace a silent one", time.Since(began), time.Second)
	})
}
