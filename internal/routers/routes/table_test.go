package routes_test

import (
	"context"
	"errors"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/pconn/pconn/internal/driverapi"
	"github.com/pconn/pconn/internal/routers"
	"github.com/pconn/pconn/internal/routers/routes"
	"github.com/pconn/pconn/internal/testing/must"
	"github.com/pconn/pconn/pool"
)

type server string

func (s server) Selected(selection driverapi.Selection) bool {
	return selection.Server == "" || selection.Server == string(s)
}

// catalog takes a second to say where it had all tenants when it was asked. It ignores its context.
type catalog struct {
	*routes.Table[server]
	at    atomic.Pointer[server]
	asked atomic.Int32
}

func newCatalog(t *testing.T) *catalog {
	c := new(catalog)
	c.moveTo("old")
	c.Table = routes.New(func(context.Context, string) (server, error) {
		c.asked.Add(1)
		at := *c.at.Load()
		time.Sleep(time.Second)
		return at, nil
	})
	t.Cleanup(func() { time.Sleep(time.Hour) }) // A later test's Forget must find no channel of this bubble.
	return c
}

func (c *catalog) moveTo(s server) { c.at.Store(&s) }

func (c *catalog) want(t *testing.T, tenant string, want server) *routes.Route[server] {
	t.Helper()
	route, err := c.Find(t.Context(), tenant)
	if err != nil || route.To != want {
		t.Errorf("the route of %s is %v, %v; want %s", tenant, route, err, want)
	}
	return route
}

func (c *catalog) wantAsked(t *testing.T, want int32) {
	t.Helper()
	if got := c.asked.Load(); got != want {
		t.Errorf("resolve ran %d times, want %d", got, want)
	}
}

func TestOneResolveServesAllWhoWaitAndOutlivesItsCaller(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var asked atomic.Int32
		table := routes.New(func(ctx context.Context, _ string) (server, error) {
			asked.Add(1)
			time.Sleep(time.Second)
			return "old", ctx.Err()
		})
		defer time.Sleep(time.Hour)
		began := time.Now()
		hasty, cancel := context.WithTimeout(t.Context(), time.Millisecond)
		defer cancel()
		if _, err := table.Find(hasty, "a"); !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("the hasty caller got %v", err)
		}
		var callers sync.WaitGroup
		for i := range 30 {
			callers.Go(func() {
				if _, err := table.Find(t.Context(), []string{"a", "A", "b"}[i%3]); err != nil {
					t.Error(err)
				}
			})
		}
		callers.Wait()
		if took := time.Since(began); asked.Load() != 3 || took >= 2*time.Second {
			t.Errorf("three names took %d resolves and %v", asked.Load(), took)
		}
	})
}

func TestAFailedResolveReachesItsCallersAndIsNotRemembered(t *testing.T) {
	for want, fail := range map[string]func() error{
		"unknown":             func() error { return errors.New("unknown") },
		"panicked: boom":      func() error { panic("boom") },
		"ended its goroutine": func() error { runtime.Goexit(); return nil },
		"no answer within":    func() error { time.Sleep(time.Minute); return nil },
	} {
		synctest.Test(t, func(t *testing.T) {
			var mended atomic.Bool
			table := routes.New(func(context.Context, string) (server, error) {
				if mended.Load() {
					return "new", nil
				}
				time.Sleep(time.Second)
				return "old", fail()
			})
			defer time.Sleep(time.Hour)
			var callers sync.WaitGroup
			for range 3 {
				callers.Go(func() {
					if _, err := table.Find(t.Context(), "a"); err == nil || !strings.Contains(err.Error(), want) {
						t.Errorf("got %v, want %q", err, want)
					}
				})
			}
			callers.Wait()
			mended.Store(true)
			time.Sleep(time.Minute)
			route, err := table.Find(t.Context(), "a")
			must.OK(t, err)
			if route.To != "new" {
				t.Errorf("after %q the route is %s", want, route.To)
			}
		})
	}
}

func TestForgettingDropsARouteAndAResolveUnderWay(t *testing.T) {
	for _, forget := range []func(*catalog){
		func(c *catalog) { c.Forget("a") },
		func(*catalog) { routers.Forget(driverapi.Selection{Tenant: "a"}) },
		func(*catalog) { routers.Forget(driverapi.Selection{Server: "old"}) },
	} {
		synctest.Test(t, func(t *testing.T) {
			c := newCatalog(t)
			c.moveTo("other")
			bystander := c.want(t, "b", "other")
			c.moveTo("old")
			route := c.want(t, "a", "old")
			forget(c)
			<-route.Forgotten()

			time.AfterFunc(time.Second/2, func() { c.moveTo("new"); forget(c) })
			c.want(t, "a", "new")
			c.want(t, "a", "new")
			c.wantAsked(t, 4)
			if bystander.IsForgotten() {
				t.Error("another tenant's route is forgotten")
			}
		})
	}
}

func TestOnlyUnusedRoutesExpire(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := newCatalog(t)
		unused := c.want(t, "unused", "old")
		for range 60 {
			c.want(t, "busy", "old")
			time.Sleep(time.Minute)
		}
		c.wantAsked(t, 2)
		if !unused.IsForgotten() {
			t.Error("a route is remembered an hour after its use")
		}
	})
}

func TestBadNamesNeverReachResolve(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := newCatalog(t)
		for _, name := range []string{"", " a", "a\n", "a\u00a0", "a\x00b", strings.Repeat("x", 257)} {
			if _, err := c.Find(t.Context(), name); err == nil || errors.Is(err, pool.ErrNoTenant) != (name == "") {
				t.Errorf("%q: %v", name, err)
			}
		}
		c.wantAsked(t, 0)
		c.want(t, strings.Repeat("x", 256), "old")
		c.want(t, "a b", "old")
	})
}

func TestResolveThatUsesItsOwnRouterFailsAtOnce(t *testing.T) {
	var table *routes.Table[server]
	table = routes.New(func(ctx context.Context, _ string) (server, error) {
		_, err := table.Find(ctx, pool.TenantOf(ctx))
		return "", err
	})
	if _, err := table.Find(pool.WithTenant(t.Context(), "a"), "a"); !errors.Is(err, pool.ErrNoTenant) {
		t.Error(err)
	}
}

func TestUnknownNamesLeaveMemoryFlat(t *testing.T) {
	names := 1_000_000
	if testing.Short() {
		names = 50_000
	}
	unknown := errors.New("unknown")
	table := routes.New(func(context.Context, string) (server, error) { return "", unknown })
	heap := func() int64 {
		var stats runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&stats)
		return int64(stats.HeapAlloc)
	}
	before := heap()
	for i := range names {
		if _, err := table.Find(t.Context(), strconv.Itoa(i)); !errors.Is(err, unknown) {
			t.Fatal(err)
		}
	}
	if grown := heap() - before; grown > 1<<20 {
		t.Errorf("%d unknown names left %d bytes", names, grown)
	}
	runtime.KeepAlive(table)
}

func TestBorrowNeverLendsByAForgottenRoute(t *testing.T) {
	for _, oldPoolSays := range []error{nil, driverapi.ErrLeft, errors.New("unknown database")} {
		synctest.Test(t, func(t *testing.T) {
			c := newCatalog(t)
			out, waited := 0, time.Duration(0)
			acquire := func(to server, _ context.Context, call driverapi.Call) (_ server, err error) {
				if waited = call.Waited; to == "old" {
					<-call.Leave
					err = oldPoolSays
				}
				if err == nil {
					out++
				}
				return to, err
			}
			time.AfterFunc(5*time.Second, func() { c.moveTo("new"); c.Forget("a") })
			lease, _, err := routes.Borrow(t.Context(), c.Table, "a", driverapi.Call{}, acquire, func(server) { out-- })
			if err != nil || lease != "new" || out != 1 || waited != 4*time.Second {
				t.Errorf("got %s, %v after %v, with %d leases out", lease, err, waited, out)
			}
		})
	}
}
