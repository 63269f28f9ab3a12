package scope_test

import (
	"context"
	"errors"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"runtime"
	"runtime/pprof"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/pconn/pconn/internal/testing/must"
	"github.com/pconn/pconn/internal/testing/testreg"
	"github.com/pconn/pconn/keyhash"
	"github.com/pconn/pconn/pool"
	"github.com/pconn/pconn/scope"
)

type fakeConn struct{ _ byte }

type fakeConnector struct{}

func (fakeConnector) Dial(context.Context) (*fakeConn, error) { return new(fakeConn), nil }
func (fakeConnector) Ping(context.Context, *fakeConn) error   { return nil }
func (fakeConnector) Close(*fakeConn) error                   { return nil }

func newPool(t *testing.T, maxOpen int) (*pool.Pool[*fakeConn], *pool.Registry) {
	t.Helper()
	reg := testreg.New(t, pool.Config{})
	p, err := pool.For[*fakeConn](keyhash.Key{Driver: "fake", Hosts: []string{"h:1"}}, fakeConnector{}, pool.Options{Registry: reg, MaxOpen: maxOpen})
	must.OK(t, err)
	return p, reg
}

func acquire(ctx context.Context, t *testing.T, p *pool.Pool[*fakeConn]) pool.Lease[*fakeConn] {
	t.Helper()
	lease, err := p.Acquire(ctx)
	if err != nil {
		t.Error(err)
	}
	return lease
}

func inUse(reg *pool.Registry) (n int) {
	for _, p := range reg.Info().Pools {
		n += p.InUse
	}
	return n
}

func TestLeaseGoesBackWhenItsTaskEnds(t *testing.T) {
	for _, ending := range endings {
		t.Run(ending.name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				p, _ := newPool(t, 1)
				var conns []*fakeConn
				task := func(ctx context.Context) error {
					conns = append(conns, acquire(ctx, t, p).Conn())
					return ending.end()
				}
				_ = runTasks(t.Context(), scope.Options{MaxTasks: 1, JoinErrors: true}, task, task)
				if conns[0] == nil || conns[0] != conns[1] {
					t.Errorf("the tasks had %p and %p, want one connection", conns[0], conns[1])
				}
			})
		})
	}
}

func TestTheFunctionsLeaseLastsUntilTheLastTask(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p, reg := newPool(t, 1)
		must.OK(t, scope.Run(t.Context(), func(outer context.Context, s *scope.Scope) error {
			lease := acquire(outer, t, p)
			return s.Go(func(context.Context) error {
				time.Sleep(time.Second)
				if lease.Conn() == nil {
					return errors.New("the lease went back early")
				}
				return outer.Err()
			})
		}))
		if n := inUse(reg); n != 0 {
			t.Errorf("%d in use", n)
		}
	})
}

func TestLeaseReleasedByHandIsNotTakenFromItsNextBorrower(t *testing.T) {
	p, _ := newPool(t, 1)
	var next pool.Lease[*fakeConn]
	must.OK(t, runTasks(t.Context(), scope.Options{}, func(ctx context.Context) error {
		acquire(ctx, t, p).Release()
		next = acquire(t.Context(), t, p)
		return nil
	}))
	if next.Conn() == nil {
		t.Error("the scope released another borrower's lease")
	}
	next.Release()
}

func TestDetachOutlivesTheScope(t *testing.T) {
	type key struct{}
	p, _ := newPool(t, 1)
	var detached context.Context
	var lease pool.Lease[*fakeConn]
	must.OK(t, runTasks(context.WithValue(t.Context(), key{}, 7), scope.Options{}, func(ctx context.Context) error {
		detached = scope.Detach(ctx)
		lease = acquire(detached, t, p)
		return nil
	}))
	if lease.Conn() == nil || detached.Err() != nil || detached.Value(key{}) != 7 {
		t.Errorf("connection %p, context error %v, value %v", lease.Conn(), detached.Err(), detached.Value(key{}))
	}
	lease.Release()
}

func TestBorrowingAMillionTimesDoesNotGrow(t *testing.T) {
	p, _ := newPool(t, 1)
	heap := func() int64 {
		var stats runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&stats)
		return int64(stats.HeapAlloc)
	}
	must.OK(t, runTasks(t.Context(), scope.Options{}, func(ctx context.Context) error {
		before := heap()
		for range 1_000_000 {
			lease, err := p.Acquire(ctx)
			if err != nil {
				return err
			}
			lease.Release()
		}
		if grown := heap() - before; grown > 1<<20 {
			t.Errorf("the heap grew by %d bytes", grown)
		}
		return nil
	}))
}

func TestCheckoutOutsideAScopeAllocatesNothing(t *testing.T) {
	p, _ := newPool(t, 1)
	ctx := t.Context()
	if n := testing.AllocsPerRun(1000, func() { acquire(ctx, t, p).Release() }); n != 0 {
		t.Errorf("%v allocations", n)
	}
}

func Test10000TasksOn8ConnectionsAreServedInArrivalOrder(t *testing.T) {
	const tasks, conns = 10_000, 8
	threads := pprof.Lookup("threadcreate")
	before := threads.Count()
	synctest.Test(t, func(t *testing.T) {
		p, reg := newPool(t, conns)
		var mu sync.Mutex
		var served []int
		finish := make(chan struct{})
		must.OK(t, scope.Run(t.Context(), func(_ context.Context, s *scope.Scope) error {
			for i := range tasks {
				s.Go(func(ctx context.Context) error {
					_, err := p.Acquire(ctx)
					mu.Lock()
					served = append(served, i)
					mu.Unlock()
					<-finish
					return err
				})
				synctest.Wait() // The task has arrived at the pool.
			}
			if n := reg.Info().Waiting; n != tasks-conns {
				t.Errorf("%d tasks wait", n)
			}
			for range tasks {
				finish <- struct{}{}
				synctest.Wait()
			}
			return nil
		}))
		if len(served) != tasks || !slices.IsSorted(served) {
			t.Errorf("%d tasks were served; in order: %v", len(served), slices.IsSorted(served))
		}
	})
	if made := threads.Count() - before; made > runtime.GOMAXPROCS(0)+16 {
		t.Errorf("the tasks took %d more threads", made)
	}
}

func TestMiddlewareTakesBackWhatAHandlerForgets(t *testing.T) {
	p, reg := newPool(t, 1)
	server := httptest.NewUnstartedServer(scope.Middleware(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		acquire(r.Context(), t, p)
		switch r.URL.Path {
		case "/panic":
			panic("the handler's bug")
		case "/abort":
			panic(http.ErrAbortHandler)
		}
		_, _ = io.WriteString(w, "ok")
	})))
	var logged strings.Builder
	server.Config.ErrorLog = log.New(&logged, "", 0)
	server.Config.SetKeepAlivesEnabled(false) // The client would retry on a reused socket.
	server.Start()
	for _, path := range []string{"/", "/panic", "/abort"} {
		resp, err := server.Client().Get(server.URL + path)
		if err == nil {
			_ = resp.Body.Close()
		}
		if (err == nil) != (path == "/") || inUse(reg) != 0 {
			t.Errorf("%s: error %v, %d in use", path, err, inUse(reg))
		}
	}
	server.Close()
	if text := logged.String(); strings.Count(text, "panic serving") != 1 ||
		!strings.Contains(text, "the handler's bug") || !strings.Contains(text, "borrow_test.go") {
		t.Errorf("the server logged:\n%s", text)
	}
}
