package mongo_test

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/pconn/pconn/drivers/mongo"
	"github.com/pconn/pconn/internal/testing/must"
	"github.com/pconn/pconn/internal/testing/probe"
	"github.com/pconn/pconn/internal/testing/server"
	"github.com/pconn/pconn/pool"
	"github.com/pconn/pconn/status"
)

func TestFortyWaitingReadersLeaveASharedClientRoomAtTheDefaults(t *testing.T) {
	tn := newTenant(t, standalone.Get(t))
	held := share(t, tn.source(t))
	tn.slowDown(t, 3*time.Second, "count")
	ctx, cancel := context.WithCancel(t.Context())
	var readers sync.WaitGroup
	defer readers.Wait()
	defer cancel()
	for range 40 {
		readers.Go(func() {
			for ctx.Err() == nil {
				_, _ = run(ctx, held.Database(), "count", "c")
			}
		})
	}
	patience, stop := context.WithTimeout(ctx, 20*time.Second)
	defer stop()
	must.OK(t, server.Poll(patience, func(ctx context.Context) error {
		if sockets := tn.reg.Info().Sockets; sockets < 2+40 {
			return fmt.Errorf("the client has %d sockets", sockets)
		}
		return write(ctx, held.Database())
	}))
}

func TestOverloadInsideASharedClientShowsWithTheDatabaseThatCausesIt(t *testing.T) {
	for name, c := range map[string]struct {
		limit func(*tenant) error
		full  pool.Limit
		kind  string
	}{
		"MaxOpen": {func(tn *tenant) error { tn.Pool.MaxOpen = 4; return nil }, pool.LimitMaxOpen, "shared_client_full"},
		"budget":  {func(tn *tenant) error { return tn.reg.SetMaxConnsPerServer(6) }, pool.LimitServerBudget, "server_budget_full"},
		"process": {func(tn *tenant) error { return tn.reg.SetMaxConns(6) }, pool.LimitProcessBudget, "process_budget_full"},
		"cap":     {func(tn *tenant) error { return tn.reg.Cap(pool.Match{User: tn.name}, 6) }, pool.LimitCap, "cap_full"},
		"class":   {func(tn *tenant) error { return tn.reg.SetClass("default", pool.Class{Max: 6}) }, pool.LimitClass, "class_full"},
	} {
		t.Run(name, func(t *testing.T) {
			tn := newTenant(t, standalone.Get(t))
			var log probe.Log
			tn.reg = newRegistryWithLog(t, &log)
			tn.Pool.Registry = tn.reg
			must.OK(t, c.limit(tn))
			noisy := tn.source(t)
			share(t, must.Get(noisy.Tenant(mongo.Tenant{Database: "quiet"}))(t))
			share(t, noisy)
			held := share(t, noisy)
			release := sync.OnceFunc(tn.occupySockets(t, held, 4))
			defer release()
			var writers errgroup.Group
			for range 3 {
				writers.Go(func() error { return write(t.Context(), held.Database()) })
			}
			time.Sleep(300 * time.Millisecond) // Long enough a wait for the log.

			var info pool.Info
			var crowded pool.PoolInfo
			ctx, cancel := context.WithTimeout(t.Context(), 3*time.Second)
			defer cancel()
			must.OK(t, server.Poll(ctx, func(context.Context) error {
				info = tn.reg.Info()
				crowded = info.Pools[slices.IndexFunc(info.Pools, func(p pool.PoolInfo) bool { return p.InUse > 0 })]
				if crowded.Waiting != 3 || crowded.Full != c.full {
					return fmt.Errorf("%d wait, at limit %d", crowded.Waiting, crowded.Full)
				}
				return nil
			}))
			equal(t, "waiting at the server", info.Servers[0].Waiting, 3)
			equal(t, "waiting in the process", info.Waiting, 3)
			equal(t, "the databases", fmt.Sprint(crowded.SharedClient.Databases), fmt.Sprintf("[{%s 2 4} {quiet 1 0}]", tn.name))

			show := func(target string) string {
				w := httptest.NewRecorder()
				status.NewHandler(tn.reg).ServeHTTP(w, httptest.NewRequest(http.MethodGet, target, nil))
				return strings.Join(strings.Fields(w.Body.String()), " ")
			}
			for target, want := range map[string][]string{
				"/":             {"3 waiting", "<b>" + tn.name + "</b> (4 operations, 2 holders)"},
				"/?format=json": {`"kind": "` + c.kind, `"database": "` + tn.name + `", "holders": 2, "operations": 4`},
			} {
				for _, text := range want {
					if !strings.Contains(show(target), text) {
						t.Errorf("%s lacks %s", target, text)
					}
				}
			}

			release()
			must.OK(t, writers.Wait())
			equal(t, "waiting afterwards", tn.reg.Info().Waiting, 0)
			server.Eventually(t, "the wait is logged", func() bool { return strings.Contains(log.String(), "inside a shared client") })
			equal(t, "lines in the log", strings.Count(log.String(), "inside a shared client"), 1)
		})
	}
}
