package status

import (
	"context"
	"errors"
	"fmt"
	"html"
	"net"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/pconn/pconn/internal/driverapi"
	"github.com/pconn/pconn/internal/testing/must"
	"github.com/pconn/pconn/internal/testing/probe"
	"github.com/pconn/pconn/internal/testing/testreg"
	"github.com/pconn/pconn/keyhash"
	"github.com/pconn/pconn/pool"
)

const password = "hunter2hunter2"

type fake struct {
	weight int
	dial   func(context.Context) error
}

func (f fake) Dial(ctx context.Context) (*int, error) {
	if f.dial != nil {
		return new(int), f.dial(ctx)
	}
	return new(int), nil
}
func (f fake) Weight() int                    { return max(1, f.weight) }
func (fake) Ping(context.Context, *int) error { return nil }
func (fake) Close(*int) error                 { return nil }

var errServerFull = errors.New("too many connections")

func (fake) Classify(err error) pool.Fault {
	if _, ok := errors.AsType[*net.OpError](err); ok {
		return pool.FaultServer
	}
	if errors.Is(err, errServerFull) {
		return pool.FaultServerFull
	}
	return pool.FaultKey
}

func failing(err error) fake { return fake{dial: func(context.Context) error { return err }} }

var hanging = fake{dial: func(ctx context.Context) error {
	<-ctx.Done()
	return ctx.Err()
}}

// scene is a real registry, in a synctest bubble.
type scene struct {
	*pool.Registry
	t   *testing.T
	log *probe.Log
}

func newScene(t *testing.T) scene {
	log := new(probe.Log)
	reg := testreg.New(t, pool.Config{MaxConns: 15, MaxConnsPerServer: 10, Logger: log.Logger()})
	return scene{reg, t, log}
}

// call starts n callers as "user@server" or "user@server/tenant", who keep what they get until ctx ends.
func (s scene) call(ctx context.Context, n int, who string, f fake, opts pool.Options) {
	user, server, _ := strings.Cut(who, "@")
	server, tenant, _ := strings.Cut(server, "/")
	opts.Registry = s.Registry
	key := keyhash.Key{Driver: "fake", Hosts: []string{server + ":1"}, User: user, Password: keyhash.NewSecret(password), Tenant: tenant}
	p := must.Get(pool.For[*int](key, f, opts))(s.t)
	for range n {
		go func() {
			if lease, err := p.Acquire(ctx); err == nil {
				<-ctx.Done()
				lease.Release()
			}
		}()
		synctest.Wait()
	}
}

func (s scene) report() report { return newReport(takeSnapshot(s.Registry, historyOf(s.Registry))) }

func (s scene) hold(n int, who string) { s.call(s.t.Context(), n, who, fake{}, pool.Options{}) }

func (s scene) idle(n int, who string) {
	ctx, cancel := context.WithCancel(s.t.Context())
	s.call(ctx, n, who, fake{}, pool.Options{})
	cancel()
	synctest.Wait()
}

func TestProblemsNameTheLimitAndItsHolders(t *testing.T) {
	refused := &net.OpError{Op: "dial", Net: "tcp", Err: errors.New("connection refused")}
	for _, tc := range []struct {
		name string
		play func(scene)
		want []string // kind, server, callers waiting, users
	}{
		{"a budget full of idle connections", func(s scene) { s.idle(10, "a@db") }, nil},
		{"a full budget where nobody waits", func(s scene) { s.hold(10, "a@db") }, nil},
		{"a slow dial", func(s scene) { s.call(s.t.Context(), 20, "a@db", hanging, pool.Options{}) }, nil},
		{"a slow dial in a pool of one", func(s scene) { s.call(s.t.Context(), 3, "a@db", hanging, pool.Options{MaxOpen: 1}) }, nil},
		{"MaxOpen", func(s scene) {
			s.call(s.t.Context(), 5, "a@db", fake{}, pool.Options{MaxOpen: 2})
			s.hold(8, "b@db")
		}, []string{"pool_full db:1 3 [a]"}},
		{"the server's budget", func(s scene) {
			s.hold(1, "a@db")
			s.hold(9, "hog@db")
			s.hold(4, "victim@db")
		}, []string{"server_budget_full db:1 4 [hog a]"}},
		{"room that is too little for a heavy connection", func(s scene) {
			s.hold(6, "hog@db")
			s.call(s.t.Context(), 1, "heavy@db", fake{weight: 5}, pool.Options{})
		}, []string{"server_budget_full db:1 1 [hog]"}},
		{"a budget that heavy connections cannot fill", func(s scene) {
			s.call(s.t.Context(), 3, "hog@db", fake{weight: 3}, pool.Options{})
			s.call(s.t.Context(), 1, "victim@db", fake{weight: 3}, pool.Options{})
		}, []string{"server_budget_full db:1 1 [hog]"}},
		{"a server that is full below the budget", func(s scene) {
			s.hold(4, "hog@db")
			s.call(s.t.Context(), 1, "victim@db", failing(errServerFull), pool.Options{})
		}, []string{"server_full db:1 1 [hog]", "dials_failing db:1 0 [victim]"}},
		{"an old error of a pool that gets by", func(s scene) {
			var dialErr error
			f := fake{dial: func(context.Context) error { return dialErr }}
			s.call(s.t.Context(), 1, "a@db", f, pool.Options{})
			dialErr = refused
			s.call(s.t.Context(), 1, "a@db", f, pool.Options{})
			time.Sleep(time.Minute)
		}, nil},
		{"the process's budget", func(s scene) {
			s.hold(6, "a@db")
			s.hold(9, "b@other")
			s.hold(2, "c@db")
			s.hold(1, "d@third")
		}, []string{"process_budget_full  3 [b a]"}},
		{"a fleet share", func(s scene) {
			share := must.Get(s.NewShare("db:1"))(s.t)
			share.Set(3)
			share.SetHealthy(true)
			s.hold(5, "a@db")
		}, []string{"fleet_share_full db:1 2 [a]"}},
		{"no share, and no etcd", func(s scene) {
			share := must.Get(s.NewShare("db:1"))(s.t)
			share.Set(0)
			share.SetHealthy(false)
			s.hold(1, "a@db")
		}, []string{"fleet_share_full db:1 1 []", "fleet_unhealthy db:1 0 []"}},
		{"a refused account", func(s scene) {
			s.hold(1, "good@db")
			s.call(s.t.Context(), 1, "bad@db", failing(errors.New("access denied")), pool.Options{})
		}, []string{"dials_failing db:1 0 [bad]"}},
		{"a cap", func(s scene) {
			must.OK(s.t, s.Cap(pool.Match{User: "a"}, 2))
			s.hold(3, "a@db")
			s.hold(4, "b@db")
		}, []string{"cap_full db:1 1 [a]"}},
		{"a class", func(s scene) {
			must.OK(s.t, s.SetClass("batch", pool.Class{Max: 2}))
			s.call(s.t.Context(), 5, "a@db", fake{}, pool.Options{Class: "batch"})
		}, []string{"class_full db:1 3 [a]"}},
		{"a class, beside a larger holder that is not in it", func(s scene) {
			must.OK(s.t, s.SetClass("batch", pool.Class{Max: 2}))
			s.hold(6, "web@db")
			s.call(s.t.Context(), 5, "a@db", fake{}, pool.Options{Class: "batch"})
		}, []string{"class_full db:1 3 [a]"}},
		{"a pause", func(s scene) {
			must.OK(s.t, s.Pause(s.t.Context(), "db:1"))
			s.hold(2, "a@db")
		}, []string{"paused db:1 2 []"}},
		{"the headroom", func(s scene) { s.hold(11, "a@db/acme") }, []string{"headroom db:1 2 [a]"}},
		{"a hold", func(s scene) {
			s.hold(1, "b@db/other")
			must.Get(s.Hold(s.t.Context(), pool.Match{Tenant: "acme"}))(s.t)
			s.hold(2, "a@db/acme")
		}, []string{"on_hold db:1 2 [a]"}},
		{"logins", func(s scene) {
			must.OK(s.t, s.SetMaxDialsPerServer(1))
			slow := fake{dial: func(context.Context) error { time.Sleep(40 * time.Millisecond); return nil }}
			for _, user := range []string{"a", "b", "c", "d"} {
				s.call(s.t.Context(), 1, user+"@db", slow, pool.Options{})
			}
			time.Sleep(50 * time.Millisecond)
			s.t.Cleanup(func() { time.Sleep(time.Second) })
		}, []string{"logins db:1 3 []"}},
		{"no primary", func(s scene) {
			testreg.SetHosts(s.t, s.Registry, "new", driverapi.Host{Server: "c", Role: "unknown"})
			testreg.SetHosts(s.t, s.Registry, "a,b", driverapi.Host{Server: "a", Role: "down"}, driverapi.Host{Server: "b", Role: "replica"})
			s.call(s.t.Context(), 2, "a@db", fake{}, pool.Options{MaxOpen: 1})
		}, []string{"no_primary a,b 0 []", "pool_full db:1 1 [a]"}},
		{"the longest queue first", func(s scene) {
			s.call(s.t.Context(), 2, "a@db", fake{}, pool.Options{MaxOpen: 1})
			s.call(s.t.Context(), 3, "b@down", failing(refused), pool.Options{WaitThroughBackoff: true})
		}, []string{"dials_failing down:1 3 [b]", "pool_full db:1 1 [a]"}},
	} {
		t.Run(tc.name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				s := newScene(t)
				tc.play(s)
				var got []string
				page := get(NewHandler(s.Registry), "/").Body.String()
				for _, p := range s.report().Problems {
					var users []string
					for _, row := range p.Pools {
						users = append(users, row.User)
					}
					got = append(got, fmt.Sprint(p.Kind, " ", p.Server, " ", p.Waiting, " ", users))
					if text := html.UnescapeString(page); p.Advice == "" || !strings.Contains(text, p.Summary) || !strings.Contains(text, p.Advice) {
						t.Errorf("the page lacks %q or its advice %q", p.Summary, p.Advice)
					}
				}
				if !slices.Equal(got, tc.want) {
					t.Errorf("got %q, want %q", got, tc.want)
				}
				if calm := strings.Contains(page, `class="calm"`); calm != (tc.want == nil) {
					t.Errorf("the page is calm: %t", calm)
				}
			})
		})
	}
}

func TestPageAdvisesAKillWhereACapWouldWaitForSlowLeases(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newScene(t)
		s.hold(11, "hog@db")
		for _, want := range []bool{false, true} {
			if page := get(NewHandler(s.Registry), "/").Body.String(); strings.Contains(page, "Registry.Kill") != want {
				t.Errorf("the page advises a kill: %t, want %t", !want, want)
			}
			time.Sleep(2 * time.Second)
		}
	})
}

func TestActionsTakeATenantAndSayIfNoPoolHasIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newScene(t)
		s.hold(1, "app@db/acme")
		s.hold(1, "app@db/other")
		for tenant, wantNote := range map[string]bool{"acme": false, "acne": true} {
			if message := s.post("block", fmt.Sprintf(`{"tenant": %q}`, tenant)).Message; strings.Contains(message, "No pool") != wantNote {
				t.Errorf("blocking %s says %q", tenant, message)
			}
		}
		for _, p := range s.Info().Pools {
			if p.Blocked != (p.Tenant == "acme") {
				t.Errorf("%s is blocked: %t", p.Tenant, p.Blocked)
			}
		}
	})
}

func TestNoSecretShows(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newScene(t)
		s.hold(1, "a@db")
		s.call(t.Context(), 1, "b@db", failing(errors.New("access denied with "+password)), pool.Options{})
		for _, target := range []string{"/", "/?format=json"} {
			if body := get(NewHandler(s.Registry), target).Body.String(); strings.Contains(body, password) || !strings.Contains(body, "access denied") {
				t.Errorf("%s shows the password, or not the error:\n%s", target, body)
			}
		}
	})
}

func TestPageNamesTheCauseBehindAFullLimit(t *testing.T) {
	for want, change := range map[string]func(*pool.ServerInfo, *pool.PoolInfo){
		"wait for logins, which take about 40ms each": func(s *pool.ServerInfo, _ *pool.PoolInfo) { s.LoginTime = 40 * time.Millisecond },
		"Set reuse=databases":                         func(s *pool.ServerInfo, _ *pool.PoolInfo) { s.LoginTime, s.MoveHint = time.Second, "reuse=databases" },
		"changed sessions: set it in the DSN":         func(s *pool.ServerInfo, _ *pool.PoolInfo) { s.SessionHint = "set it in the DSN" },
		"<b>reuse=accounts</b> would save most dials": func(s *pool.ServerInfo, _ *pool.PoolInfo) { s.MoveHint = "reuse=accounts" },
		"took 1.2s to answer a ping":                  func(s *pool.ServerInfo, _ *pool.PoolInfo) { s.Slow = 1200 * time.Millisecond },
		"wait for a second one":                       func(_ *pool.ServerInfo, p *pool.PoolInfo) { p.Nested = true },
		"SetMaxOpenConns(100) cannot raise MaxOpen":   func(_ *pool.ServerInfo, p *pool.PoolInfo) { p.Full, p.HandleLimit = pool.LimitMaxOpen, 100 },
	} {
		info := crowd(1)
		before := get(showing(info), "/").Body.String()
		change(&info.Servers[0], &info.Pools[0])
		if strings.Contains(before, want) || !strings.Contains(get(showing(info), "/").Body.String(), want) {
			t.Errorf("the page does not come to say %q", want)
		}
	}
}

// Under overload the queue is often empty for a moment, and no limit is full.
func TestPageIsNeverCalmUnderOverload(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newScene(t)
		s.hold(10, "hog@db")
		ctx, cancel := context.WithTimeout(t.Context(), 300*time.Millisecond)
		defer cancel()
		s.call(ctx, 50, "victim@db", fake{}, pool.Options{})
		time.Sleep(time.Second)
		r := s.report()
		if len(r.Problems) != 1 || r.Problems[0].Kind != overloaded || r.Servers[0].Failures["timeout"] != 50 {
			t.Errorf("the problems are %v, and the failures %v", r.Problems, r.Servers[0].Failures)
		}
	})
}
