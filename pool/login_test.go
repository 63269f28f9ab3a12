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

var (
	errPassword = driverapi.PasswordError{Err: errDenied}
	errMissing  = driverapi.MissingError{Err: errDenied}
)

func TestOneRequestWithAWrongPasswordMakesOneLogin(t *testing.T) {
	run(t, pool.Config{}, func(r *rig) {
		f := &fake{onDial: failingFor(time.Hour, errPassword)}
		is(r, query(r.Context(), r.pool("a", f, pool.Options{MinIdle: 4}), 0), errDenied)
		pass(time.Minute)
		equal(r, "logins", f.dials.Load(), 1)
	})
}

func TestAWaiterWhosePasswordHasChangedTriesItOnce(t *testing.T) {
	run(t, pool.Config{}, func(r *rig) {
		f := new(fake)
		p := r.pool("a", f, pool.Options{})
		lease := r.acquire(p)
		f.onDial = failingFor(time.Hour, errPassword)
		waiter := start(r.Context(), p)
		pass(10 * time.Second)
		equal(r, "refused logins", r.stats().DialErrors, 1)
		lease.Discard()
		equal(r, "waiting with no connection left", waiter.waiting(), false)
		is(r, waiter.err, errDenied)
		equal(r, "refused logins by then", r.stats().DialErrors, 1)
	})
}

func TestMinIdleTriesAChangedPasswordOnce(t *testing.T) {
	run(t, pool.Config{}, func(r *rig) {
		f := new(fake)
		p := r.pool("a", f, pool.Options{MinIdle: 4, MaxOpen: 8})
		r.fill(p, 1)
		pass(time.Second)
		f.onDial = failingFor(time.Hour, errPassword)
		r.hold(p, 3)
		for range 10 {
			pass(2 * time.Second)
			r.fill(p, 1)
		}
		equal(r, "refused logins", r.stats().DialErrors, 1)
	})
}

func TestKeysWithOnePasswordBackOffTogether(t *testing.T) {
	for refusal, together := range map[error]bool{errPassword: true, errDenied: false} {
		run(t, pool.Config{}, func(r *rig) {
			f := &fake{onDial: failingFor(5*time.Second, refusal)}
			tenant := func(i int) *fakePool { return r.pool("app", f, pool.Options{PersistID: fmt.Sprint(i)}) }
			for _, o := range offer(125, 4*time.Second, func(i int) error { return query(r.Context(), tenant(i), 0) })() {
				is(r, o.Err, errDenied)
			}
			r.Log("refused logins:", f.dials.Load())
			equal(r, "few logins for 500 requests", f.dials.Load() < 20, together)
			r.acquire(r.pool("other", new(fake), pool.Options{}))
			pass(2 * time.Second)
			r.allServed("once it is mended", offer(1000, 50*ms, func(i int) error { return query(r.Context(), tenant(i), 0) })())
		})
	}
}

func TestADatabaseThatIsCreatedAfterManyTriesIsFound(t *testing.T) {
	run(t, pool.Config{}, func(r *rig) {
		f := &fake{onDial: failingFor(time.Hour, errMissing)}
		p := r.pool("a", f, pool.Options{})
		for range 20 {
			is(r, query(r.Context(), p, 0), errDenied)
		}
		is(r, queryWithin(r.Context(), 10*ms, p, 0), errDenied, "earlier dial")
		f.onDial = nil
		must.OK(r, queryWithin(r.Context(), 300*ms, p, 0))
	})
}

func TestAnOutageShowsAtOnceWhereNoConnectionCanMove(t *testing.T) {
	eachCost(t, 10, func(r family) {
		a := r.member("a")
		lease := r.acquire(a)
		lease.Conn().pinned.Store(true)
		lease.Release()
		r.acquire(a)
		r.fake.onDial = failingFor(time.Hour, errRefused)
		began := time.Now()
		for _, name := range []string{"b", "c", "d", "e"} {
			is(r, query(r.Context(), r.member(name), 0), errRefused)
		}
		atMost(r.rig, "time taken", time.Since(began), 10*ms)
	})
}

func TestMovesThatKeepFailingRest(t *testing.T) {
	for failing, rests := range map[int]bool{20: true, 1: false} {
		run(t, pool.Config{MaxConnsPerServer: 5}, func(rig *rig) {
			r := family{rig, loginsTake(ms), driverapi.MoveRoundTrip}
			var mended atomic.Bool
			var pools []*fakePool
			for i := range 20 {
				p, connector := r.tenant(fmt.Sprint(i), pool.Options{})
				connector.onAdopt = func(context.Context) error {
					if i < failing && !mended.Load() {
						return errors.New("no such command")
					}
					return nil
				}
				pools = append(pools, p)
			}
			requests := func(d time.Duration) {
				r.allServed("requests", offer(100, d, func(i int) error { return query(r.Context(), pools[i%20], 0) })())
			}
			requests(20 * time.Second)
			equal(r, "logged with the reason", strings.Contains(r.logged(), `dialed for a while" server=db:1 error="no such command"`), rests)
			if !rests {
				atLeast(rig, "the others' moves", r.stats().Moves, 1500)
				return
			}
			atMost(rig, "failed moves for 2,000 requests", r.stats().MoveErrors, 20)
			mended.Store(true)
			requests(30 * time.Second)
			atLeast(rig, "moves once they work", r.stats().Moves, 1000)
		})
	}
}

func TestOneTenantsFailingMovesDoNotRestTheServers(t *testing.T) {
	run(t, pool.Config{MaxConnsPerServer: 1}, func(rig *rig) {
		r := family{rig, new(fake), driverapi.MoveRoundTrip}
		good := r.member("good")
		bad, connector := r.tenant("bad", pool.Options{})
		connector.onAdopt = func(context.Context) error { return errDenied }
		for range 20 {
			r.fill(good, 1)
			r.acquire(bad).Discard()
			pass(0)
		}
		equal(r, "log", r.logged(), "")
	})
}

type adviser struct{ fake }

func (*adviser) SessionAdvice() string { return "put it in the DSN" }

func TestClosesOfChangedSessionsAreNamed(t *testing.T) {
	for hint, dirtyOfThree := range map[string]int{"put it in the DSN": 2, "": 1} {
		run(t, pool.Config{}, func(r *rig) {
			p := r.pool("a", new(adviser), pool.Options{})
			for i := range 400 {
				lease := r.acquire(p)
				if lease.Conn().dirty.Store(true); i%3 >= dirtyOfThree {
					lease.Discard()
				}
				lease.Release()
			}
			equal(r, "hint", r.info().Servers[0].SessionHint, hint)
			equal(r, "log lines", strings.Count(r.logged(), "put it in the DSN"), min(len(hint), 1))
		})
	}
}

func TestARefusalForOneKeysOptionsDoesNotReachTheOthers(t *testing.T) {
	run(t, pool.Config{}, func(r *rig) {
		key := keyOf("app")
		key.Options = keyhash.NewSecret("tls=false")
		bad := r.poolOf(key, &fake{onDial: failingFor(time.Hour, errPassword)}, pool.Options{})
		for range 10 {
			is(r, query(r.Context(), bad, 0), errDenied)
		}
		r.acquire(r.pool("app", new(fake), pool.Options{}))
	})
}

func TestATimeoutInAnOutageDoesNotBlameMaxDialsPerServer(t *testing.T) {
	run(t, pool.Config{}, func(r *rig) {
		silent := &fake{onDial: func(ctx context.Context) error { return sleep(ctx, time.Hour) }}
		for i := range 20 {
			start(r.Context(), r.pool(fmt.Sprint(i), silent, pool.Options{}))
		}
		is(r, queryWithin(r.Context(), 50*ms, r.pool("a", silent, pool.Options{}), 0), pool.ErrTimeout, "check the server and the network")
	})
}
