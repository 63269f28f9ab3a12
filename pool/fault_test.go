package pool_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/pconn/pconn/internal/testing/must"
	"github.com/pconn/pconn/pool"
)

// failingFor returns a dial hook that takes a millisecond, and fails for a while from now.
func failingFor(d time.Duration, err error) func(context.Context) error {
	until := time.Now().Add(d)
	return func(context.Context) error {
		time.Sleep(time.Millisecond)
		if time.Now().Before(until) {
			return err
		}
		return nil
	}
}

func TestAnOutageCostsFewDialsAndFailsFast(t *testing.T) {
	run(t, pool.Config{}, func(r *rig) {
		f, began := &fake{onDial: failingFor(3*time.Second, errRefused)}, time.Now()
		var callers sync.WaitGroup
		for i := range 200 {
			p := r.pool(strconv.Itoa(i%50), f, pool.Options{})
			callers.Go(func() {
				for {
					asked := time.Now()
					lease, err := p.Acquire(r.Context())
					if err == nil {
						lease.Release()
						return
					}
					if !errors.Is(err, errRefused) || time.Since(asked) > 2*time.Millisecond {
						r.Errorf("after %v: %v", time.Since(asked), err)
						return
					}
					time.Sleep(10 * time.Millisecond)
				}
			})
		}
		callers.Wait()
		if failed, took := r.stats().DialErrors, time.Since(began); failed > 25 || took > 4100*time.Millisecond {
			r.Errorf("%d failed dials; all served after %v", failed, took)
		}
		equal(r, "log lines", strings.Count(r.logged(), "\n"), 10)
	})
}

func TestCallersCanWaitThroughTheBackoff(t *testing.T) {
	for _, cause := range []error{errRefused, errDenied} {
		run(t, pool.Config{}, func(r *rig) {
			p := r.pool("a", &fake{onDial: failingFor(time.Minute, cause)}, pool.Options{WaitThroughBackoff: true, WaitTimeout: time.Hour})
			_, err := p.Acquire(r.within(10 * time.Second))
			is(r, err, cause, "waited 10s", "the last failure was dial db:1")
			contains(r, r.info().Pools[0].LastError, cause.Error())
			_, err = p.Acquire(r.within(52 * time.Second))
			must.OK(r, err)
			equal(r, "the last error", r.info().Pools[0].LastError, "")
		})
	}
}

func TestCallersWaitForLiveConnectionsDuringABackoff(t *testing.T) {
	run(t, pool.Config{}, func(r *rig) {
		f := new(fake)
		p := r.pool("a", f, pool.Options{})
		lease := r.acquire(p)
		f.onDial = func(context.Context) error { return errRefused }
		first, second := start(r.Context(), p), start(r.Context(), p)
		pass(5 * time.Second)
		lease.Release()
		equal(r, "served", first.served(), true)
		first.lease.Discard()
		equal(r, "waiting with none left", second.waiting(), false)
		is(r, second.err, errRefused)
	})
}

func TestAWrongPasswordBacksOffOnlyItsKey(t *testing.T) {
	run(t, pool.Config{}, func(r *rig) {
		f := &fake{onDial: func(context.Context) error { return fmt.Errorf("%w with hunter2", errDenied) }}
		wrong, right := r.pool("a", f, pool.Options{}), r.pool("b", new(fake), pool.Options{})
		for i := range 100 {
			_, err := wrong.Acquire(r.Context())
			is(r, err, errDenied, "dial db:1: access denied")
			equal(r, "said to be from an earlier dial", strings.Contains(err.Error(), "earlier dial"), i >= 4)
			r.acquire(right).Discard()
		}
		equal(r, "dials", f.dials.Load(), 4)
		equal(r, "failures counted", r.stats().Failures["dial"], 100)
		contains(r, r.logged()+fmt.Sprint(r.info()), "access denied")
	})
}

func TestASilentServerHoldsUpNoOther(t *testing.T) {
	run(t, pool.Config{}, func(r *rig) {
		f := &fake{onDial: func(ctx context.Context) error { <-ctx.Done(); return ctx.Err() }}
		var calls []*call
		for i := range 100 {
			calls = append(calls, start(r.Context(), r.pool(strconv.Itoa(i%10), f, pool.Options{})))
		}
		equal(r, "dials at once", f.dials.Load(), 8)
		equal(r, "another server's caller", start(r.Context(), r.pool("a@other:1", new(fake), pool.Options{})).served(), true)
		pass(10 * time.Second)
		for _, c := range calls {
			equal(r, "waiting after the dial timeout", c.waiting(), false)
			is(r, c.err, context.DeadlineExceeded)
		}
	})
}

func TestADialOutlivesItsCaller(t *testing.T) {
	run(t, pool.Config{}, func(r *rig) {
		f := &fake{onDial: func(ctx context.Context) error { time.Sleep(time.Second); return ctx.Err() }}
		p := r.pool("a", f, pool.Options{})
		_, err := p.Acquire(r.within(time.Millisecond))
		is(r, err, context.DeadlineExceeded, "no limit is full")
		pass(time.Second)
		lease := r.acquire(p)
		equal(r, "dials and pings", [2]int64{f.dials.Load(), f.pings.Load()}, [2]int64{1, 1})

		next := start(r.Context(), p)
		lease.Release()
		equal(r, "served before its own dial ends", next.served(), true)
		pass(time.Second)
	})
}

// capped returns a connector that refuses more than so many connections.
func capped(most int64, refusal error) *fake {
	var open atomic.Int64
	return &fake{
		onDial: func(context.Context) error {
			time.Sleep(time.Millisecond)
			if open.Add(1) > most {
				open.Add(-1)
				return refusal
			}
			return nil
		},
		// A server notices a close a little late.
		onClose: func(*fakeConn) { time.AfterFunc(1500*time.Microsecond, func() { open.Add(-1) }) },
	}
}

func TestCallersShareAFullServerOrAccount(t *testing.T) {
	for refusal, keys := range map[error]int{errFull: 20, errAccount: 1} {
		run(t, pool.Config{}, func(r *rig) {
			f := capped(5, refusal)
			var callers sync.WaitGroup
			for i := range 40 {
				p := r.pool(strconv.Itoa(i%keys), f, pool.Options{})
				callers.Go(func() {
					for range 20 {
						lease, err := p.Acquire(r.Context())
						if err != nil {
							r.Error(err)
							return
						}
						time.Sleep(5 * time.Millisecond)
						lease.Release()
					}
				})
			}
			callers.Wait()
			equal(r, "refusals seen", r.stats().DialErrors > 0, true)
		})
	}
}

func TestAFullServerOrAccountGivesUpAnIdleConnection(t *testing.T) {
	for _, refusal := range []error{errFull, errAccount} {
		run(t, pool.Config{}, func(r *rig) {
			f := capped(2, refusal)
			r.fill(r.pool("a", f, pool.Options{}), 2)
			_, err := r.pool("a", f, pool.Options{PersistID: "x"}).Acquire(r.within(time.Second))
			must.OK(r, err)
		})
	}
}

func TestAServerOrAccountFilledByOthersIsReported(t *testing.T) {
	for _, refusal := range []error{errFull, errAccount} {
		run(t, pool.Config{}, func(r *rig) {
			_, err := r.pool("a", capped(0, refusal), pool.Options{}).Acquire(r.within(time.Second))
			is(r, err, refusal)
			equal(r, "timed out", errors.Is(err, pool.ErrTimeout), false)
		})
	}
}

func TestAServerThatWasFullIsTriedAgain(t *testing.T) {
	run(t, pool.Config{}, func(r *rig) {
		f := new(fake)
		p := r.pool("a", f, pool.Options{})
		r.acquire(p)
		f.onDial = failingFor(5*time.Second, errFull)
		_, err := p.Acquire(r.within(500 * time.Millisecond))
		is(r, err, errFull, "the server itself is full (1 of 1")
		_, err = p.Acquire(r.within(6 * time.Second))
		must.OK(r, err)
	})
}

// wild is a connector that misbehaves in one method, once.
type wild struct {
	fake
	method string
	do     func()
	done   atomic.Bool
}

func (w *wild) in(method string) {
	if method == w.method && !w.done.Swap(true) {
		w.do()
	}
}

func (w *wild) Dial(ctx context.Context) (*fakeConn, error) {
	w.in("Dial")
	if w.method == "Classify" && !w.done.Load() {
		return nil, errDenied
	}
	return w.fake.Dial(ctx)
}

func (w *wild) Ping(context.Context, *fakeConn) error  { w.in("Ping"); return nil }
func (w *wild) Clean(context.Context, *fakeConn) error { w.in("Clean"); return nil }
func (w *wild) Close(c *fakeConn) error                { defer w.in("Close"); return w.fake.Close(c) }
func (w *wild) Reusable(*fakeConn) bool                { w.in("Reusable"); return true }
func (w *wild) Classify(error) pool.Fault              { w.in("Classify"); return pool.FaultKey }

func (w *wild) ServerLimits(*fakeConn) pool.ServerLimits {
	w.in("ServerLimits")
	return pool.ServerLimits{}
}

func TestAWildConnectorLosesNoSlot(t *testing.T) {
	for how, do := range map[string]func(){
		"panics": func() { panic("boom hunter2") },
		"exits":  runtime.Goexit,
		"hangs":  func() { time.Sleep(time.Hour) },
	} {
		for _, method := range []string{"Dial", "Classify", "ServerLimits", "Ping", "Reusable", "Clean", "Close"} {
			t.Run(method+" "+how, func(t *testing.T) {
				run(t, pool.Config{}, func(r *rig) {
					w := &wild{method: method, do: do}
					p := r.pool("a", w, pool.Options{MaxOpen: 2})
					for _, end := range []func(fakeLease){fakeLease.Release, fakeLease.Discard} {
						go func() { lease, _ := p.Acquire(r.Context()); end(lease) }()
						pass(time.Minute)
					}
					equal(r, "it misbehaved", w.done.Load(), true)
					r.acquire(p).Discard() // The other slot works meanwhile.
					pass(time.Hour)
					r.hold(p, 2)
					equal(r, "open", w.open.Load(), 2)
					contains(r, r.logged())
				})
			})
		}
	}
}

type writerFunc func()

func (f writerFunc) Write(p []byte) (int, error) { f(); return len(p), nil }

func TestAWildLoggerHoldsUpNobody(t *testing.T) {
	for _, do := range []func(){func() { panic("boom") }, runtime.Goexit, func() { time.Sleep(time.Hour) }} {
		var lines atomic.Int64
		logger := slog.New(slog.NewTextHandler(writerFunc(func() { lines.Add(1); do() }), nil))
		run(t, pool.Config{Logger: logger}, func(r *rig) {
			p := r.pool("a", new(fake), pool.Options{})
			began := time.Now()
			for range 3 {
				r.fill(p, 1)[0].dead.Store(true)
			}
			equal(r, "time taken", time.Since(began), 0)
			pass(2 * time.Hour)
			equal(r, "lines", lines.Load(), 2)
		})
	}
}

func TestShutdownDrainsLeases(t *testing.T) {
	run(t, pool.Config{}, func(r *rig) {
		f := new(fake)
		p := r.pool("a", f, pool.Options{MaxOpen: 1})
		lease, waiter := r.acquire(p), start(r.Context(), p)
		r.fill(r.pool("b", f, pool.Options{MinIdle: 2}), 2)
		dialing := start(r.Context(), r.pool("c", &fake{onDial: func(ctx context.Context) error { <-ctx.Done(); return ctx.Err() }}, pool.Options{}))
		time.AfterFunc(time.Second, lease.Release)

		began := time.Now()
		must.OK(r, r.reg.Shutdown(r.Context()))
		equal(r, "time taken", time.Since(began), time.Second)
		equal(r, "open", f.open.Load(), 0)
		for _, c := range []*call{waiter, dialing, start(r.Context(), p)} {
			equal(r, "waiting", c.waiting(), false)
			is(r, c.err, pool.ErrShutdown)
		}
		must.OK(r, r.reg.Shutdown(r.Context()))
		equal(r, "log", r.logged(), "")
	})
}

func TestShutdownClosesAndReportsWhatIsLeft(t *testing.T) {
	run(t, pool.Config{}, func(r *rig) {
		f := new(fake)
		leases := r.hold(r.pool("a", f, pool.Options{}), 2)
		is(r, r.reg.Shutdown(r.within(time.Second)), context.DeadlineExceeded, "2 of fake a@db:1")
		equal(r, "closed", leases[0].Conn().closed.Load(), true)
		leases[0].Release()
		leases[1].Discard()
		pass(time.Second)
		equal(r, "open", f.open.Load(), 0)
	})
	run(t, pool.Config{}, func(r *rig) {
		r.fill(r.pool("a", &fake{onClose: func(*fakeConn) { time.Sleep(time.Minute) }}, pool.Options{}), 1)
		is(r, r.reg.Shutdown(r.within(time.Second)), context.DeadlineExceeded, "left 1 sockets")
	})
}

func TestADialThatIgnoresItsTimeoutFailsItsCallerInTime(t *testing.T) {
	run(t, pool.Config{}, func(r *rig) {
		f := &fake{onDial: func(context.Context) error { time.Sleep(20 * time.Second); return errRefused }}
		began := time.Now()
		_, err := r.pool("a", f, pool.Options{DialTimeout: time.Second}).Acquire(r.Context())
		is(r, err, context.DeadlineExceeded)
		equal(r, "time taken", time.Since(began), 1250*ms)
	})
}

func TestNothingIsClosedForADialThatCannotStart(t *testing.T) {
	run(t, pool.Config{}, func(r *rig) {
		idle := r.fill(r.pool("idle", new(fake), pool.Options{}), 1)[0]
		busy := r.pool("busy", new(fake), pool.Options{})
		r.acquire(busy)
		for _, name := range []string{"a", "b"} {
			is(r, start(r.Context(), r.pool(name, &fake{onDial: func(context.Context) error { return errRefused }}, pool.Options{})).err, errRefused)
		}
		must.OK(r, r.reg.SetMaxConnsPerServer(2))
		c := start(r.Context(), busy)
		equal(r, "closed during the back-off", c.waiting() && idle.closed.Load(), false)
		pass(time.Second)
		equal(r, "served after it", c.served(), true)
	})
}
