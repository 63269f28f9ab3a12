package fleet_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/pconn/pconn/fleet"
	"github.com/pconn/pconn/fleet/internal/rulebook"
	"github.com/pconn/pconn/internal/fleetrule"
	"github.com/pconn/pconn/internal/testing/must"
	"github.com/pconn/pconn/internal/testing/server"
	"github.com/pconn/pconn/pool"
)

const dbServer = "db.example:3306"

// lastingRules has each kind that can expire, and how many callers of acme and of another tenant it admits.
var lastingRules = []struct {
	want         fleet.Rule
	set          func(ctx context.Context, r *fleet.Rules, lasts time.Duration) error
	lift         func(ctx context.Context, r *fleet.Rules) error
	acme, others int
}{{
	fleet.Rule{Kind: fleet.KindCap, Match: acme, Sockets: 2},
	func(ctx context.Context, r *fleet.Rules, d time.Duration) error { return r.Cap(ctx, acme, 2, d) },
	func(ctx context.Context, r *fleet.Rules) error { return r.Uncap(ctx, pool.Match{Tenant: " acme "}) },
	2, callers,
}, {
	fleet.Rule{Kind: fleet.KindBlock, Match: acme},
	func(ctx context.Context, r *fleet.Rules, d time.Duration) error { return r.Block(ctx, acme, d) },
	func(ctx context.Context, r *fleet.Rules) error { return r.Unblock(ctx, acme) },
	0, callers,
}, {
	fleet.Rule{Kind: fleet.KindPause, Match: pool.Match{Server: dbServer}},
	func(ctx context.Context, r *fleet.Rules, d time.Duration) error { return r.Pause(ctx, dbServer, d) },
	func(ctx context.Context, r *fleet.Rules) error { return r.Resume(ctx, " DB.example:3306") },
	0, 0,
}, {
	fleet.Rule{Kind: fleet.KindServerLimit, Match: pool.Match{Server: dbServer}, Sockets: 2},
	func(ctx context.Context, r *fleet.Rules, d time.Duration) error {
		return r.SetServerLimit(ctx, dbServer, 2, d)
	},
	func(ctx context.Context, r *fleet.Rules) error { return r.LiftServerLimit(ctx, dbServer) },
	2, 2,
}, {
	fleet.Rule{Kind: fleet.KindClass, ClassName: "default", Class: pool.Class{Max: 3}},
	func(ctx context.Context, r *fleet.Rules, d time.Duration) error {
		return r.SetClass(ctx, "default", pool.Class{Max: 3}, d)
	},
	func(ctx context.Context, r *fleet.Rules) error { return r.LiftClass(ctx, "default") },
	3, 3,
}}

func TestARuleHoldsEverywhereUntilItIsLifted(t *testing.T) {
	t.Parallel()
	for _, rule := range lastingRules {
		t.Run(string(rule.want.Kind), func(t *testing.T) {
			c, ctx := newFollowers(t), t.Context()
			job, running := c.node().follow("job"), c.node().follow("running")
			running.admits("acme", callers)
			before := time.Now()
			must.OK(t, rule.set(ctx, job.rules, 0))
			must.OK(t, job.rules.Close(ctx))
			deployed := c.node().follow("deployed")
			for _, n := range []*node{deployed, running} {
				n.admits("acme", rule.acme)
				n.admits("bolt", rule.others)
			}

			listed := must.Get(deployed.rules.List(ctx))(t)
			if len(listed) != 1 || listed[0].At.Before(before) || listed[0].At.After(time.Now()) {
				t.Fatalf("the list is %+v", listed)
			}
			want := rule.want
			if want.ID, want.By, want.At = listed[0].ID, "job", listed[0].At; listed[0] != want {
				t.Errorf("the list has %+v, want %+v", listed[0], want)
			}

			must.OK(t, rule.lift(ctx, deployed.rules))
			running.admits("acme", callers)
			deployed.admits("acme", callers)
			if err := rule.lift(ctx, running.rules); !errors.Is(err, fleet.ErrNoRule) {
				t.Errorf("lifting it again gave %v", err)
			}
		})
	}
}

func TestARuleExpiresEverywhereAndLeavesEtcd(t *testing.T) {
	t.Parallel()
	for _, rule := range lastingRules {
		t.Run(string(rule.want.Kind), func(t *testing.T) {
			t.Parallel()
			c, ctx := newFollowers(t), t.Context()
			job, n := c.node().follow("job"), c.node().follow("web")
			must.OK(t, rule.set(ctx, job.rules, time.Hour))
			n.admits("acme", rule.acme)
			if listed := must.Get(n.rules.List(ctx))(t); listed[0].Expires.Sub(listed[0].At).Round(time.Minute) != time.Hour {
				t.Errorf("the list is %+v", listed)
			}
			_ = rule.set(ctx, job.rules, time.Second) // On a slow machine it expires during the call.
			server.Eventually(t, "it expires", func() bool { return n.admitted(ctx, "acme") == callers })
			server.Eventually(t, "etcd drops it", func() bool {
				return must.Get(c.admin.Get(ctx, c.ruleKey(rulebook.Lasting), clientv3.WithPrefix()))(t).Count == 0
			})
		})
	}
}

func (c *cluster) ruleKey(id string) string { return c.cfg.Prefix + "/" + rulebook.RulesFolder + id }

func TestAProcessKeepsItsOwnRulesApartFromTheFleets(t *testing.T) {
	t.Parallel()
	c, ctx := newFollowers(t), t.Context()
	n := c.node().follow("web")

	must.OK(t, n.reg.Cap(acme, 3))
	must.OK(t, n.rules.Cap(ctx, acme, 5, 0))
	n.admits("acme", 3)
	must.OK(t, n.rules.Cap(ctx, acme, 1, 0))
	n.admits("acme", 1)
	must.OK(t, n.rules.Uncap(ctx, acme))
	n.admits("acme", 3)

	must.OK(t, n.reg.Block(acme))
	must.OK(t, n.rules.Block(ctx, acme, 0))
	must.OK(t, n.rules.Unblock(ctx, acme))
	n.admits("acme", 0)
	must.OK(t, n.rules.Block(ctx, acme, 0))
	must.OK(t, n.reg.Unblock(acme))
	n.admits("acme", 0)

	must.OK(t, n.reg.SetServerLimit(dbServer, 2))
	must.OK(t, n.rules.SetServerLimit(ctx, dbServer, pool.Unlimited, 0))
	n.admits("bolt", callers)
	must.OK(t, n.rules.LiftServerLimit(ctx, dbServer))
	n.admits("bolt", 2)
}

func TestKillAndRetireHappenOnceInEachRunningProcess(t *testing.T) {
	t.Parallel()
	c, ctx := newFollowers(t), t.Context()
	job, running, later := c.node().follow("job"), c.node().follow("running"), c.node()
	for _, n := range []*node{running, later} {
		n.borrow("acme")
		n.borrow("bolt").Release()
		n.borrow("cork")
	}
	sockets := func() int { open, _ := c.db.counts(); return open }

	must.OK(t, job.rules.Kill(ctx, acme))
	server.Eventually(t, "acme's lease is ended", func() bool { return sockets() == 5 })
	must.OK(t, job.rules.Retire(ctx, pool.Match{Tenant: "bolt"}))
	server.Eventually(t, "bolt's connection is retired", func() bool { return sockets() == 4 })

	running.borrow("acme")
	running.borrow("bolt").Release()
	later.follow("later")
	must.OK(t, job.rules.Cap(ctx, pool.Match{Tenant: "dune"}, 1, 0)) // All go through the rules again.
	for _, n := range []*node{running, later} {
		for _, p := range n.reg.Info().Pools {
			if p.InUse+p.InPool != 1 || p.Closing != 0 {
				t.Errorf("an action was repeated: %+v", p)
			}
		}
	}
}

func TestACallNamesTheProcessThatStillHasWorkAndTheRuleStands(t *testing.T) {
	t.Parallel()
	c, ctx := newFollowers(t), t.Context()
	job, busy := c.node().follow("job"), c.node().follow("busy")
	lease := busy.borrow("acme")

	wantError(t, job.rules.Pause(soon(t), dbServer, 0), `"busy" (its work is still under way)`)
	job.admits("bolt", 0)
	must.OK(t, job.rules.Resume(ctx, dbServer))

	release, err := job.rules.Hold(soon(t), acme)
	wantError(t, err, `"busy" (its work is still under way)`)
	job.admits("acme", 0)
	if processes := job.state().Processes; !strings.Contains(processes[0].Lag, `hold on tenant "acme"`) || processes[1].Lag != "" {
		t.Errorf("the processes are %+v", processes)
	}
	lease.Release()
	job.knows("busy", "job")
	must.OK(t, release(ctx))
	must.OK(t, release(ctx))
	busy.admits("acme", callers)
}

func TestAHoldOutlivesItsProgramAndEndsNoOtherHold(t *testing.T) {
	t.Parallel()
	c, ctx := newFollowers(t), t.Context()
	first, second := c.node().follow("first"), c.node().follow("second")
	must.Get(first.rules.Hold(ctx, acme))(t)
	must.OK(t, first.rules.Close(ctx))
	must.OK(t, first.client.Close())
	must.OK(t, must.Get(second.rules.Hold(ctx, acme))(t)(ctx))

	deployed := c.node().follow("deployed")
	deployed.admits("acme", 0)
	deployed.admits("bolt", callers)
	listed := must.Get(deployed.rules.List(ctx))(t)
	if len(listed) != 1 || listed[0].Kind != fleet.KindHold || listed[0].By != "first" {
		t.Fatalf("the list is %+v", listed)
	}
	must.OK(t, deployed.rules.Lift(ctx, listed[0]))
	second.admits("acme", callers)
}

func TestAHoldThatSomebodyLiftsIsNoSignalToMove(t *testing.T) {
	t.Parallel()
	c, ctx := newFollowers(t), t.Context()
	mover, busy := c.node().follow("mover"), c.node().follow("busy")
	liftIt := func() {
		var listed []fleet.Rule
		server.Eventually(t, "the hold is stored", func() bool { listed = must.Get(busy.rules.List(ctx))(t); return len(listed) == 1 })
		must.OK(t, busy.rules.Lift(ctx, listed[0]))
	}

	release := must.Get(mover.rules.Hold(ctx, acme))(t)
	liftIt()
	wantError(t, release(ctx), "lifted by somebody else")

	busy.borrow("acme")
	held := make(chan error, 1)
	go func() { _, err := mover.rules.Hold(ctx, acme); held <- err }()
	liftIt()
	wantError(t, <-held, "lifted or expired during the call")
}

func TestAPauseThatAnotherReplacesStillWaitsForTheLastSocket(t *testing.T) {
	t.Parallel()
	c, ctx := newFollowers(t), t.Context()
	first, second, busy := c.node().follow("first"), c.node().follow("second"), c.node().follow("busy")
	lease := busy.borrow("acme")
	patient, cancel := context.WithTimeout(ctx, 2*time.Minute)
	defer cancel()
	paused := make(chan error, 1)
	go func() { paused <- first.rules.Pause(patient, dbServer, 0) }()
	server.Eventually(t, "the pause is stored", func() bool { return len(must.Get(second.rules.List(ctx))(t)) == 1 })

	wantLagging(t, second.rules.Pause(soon(t), dbServer, 0), `"busy"`, "no such process")
	if len(paused) > 0 {
		t.Fatalf("with a socket open, the first call returned %v", <-paused)
	}
	lease.Release()
	must.OK(t, <-paused)
}

func TestAHoldIsReleasedByAContextThatHasEnded(t *testing.T) {
	t.Parallel()
	n := newFollowers(t).node().follow("mover")
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	release := must.Get(n.rules.Hold(ctx, acme))(t)
	cancel()
	must.OK(t, release(ctx))
	n.admits("acme", callers)
}

func TestProcessesThatStartAndStopInGoodOrderFailNoCall(t *testing.T) {
	t.Parallel()
	c, ctx := newFollowers(t), t.Context()
	job := c.node().follow("job")
	deploying, done := context.WithCancel(ctx)
	var wg sync.WaitGroup
	defer wg.Wait()
	defer done()
	wg.Go(func() {
		for sockets := 1; deploying.Err() == nil; sockets++ {
			if err := job.rules.Cap(ctx, acme, sockets, 0); err != nil {
				t.Error(err)
			}
		}
	})
	for i := range 30 {
		n := c.node().follow(fmt.Sprint("web-", i))
		if i%2 == 0 {
			must.OK(t, n.reg.Shutdown(ctx))
		}
		must.OK(t, n.rules.Close(ctx))
	}
	job.knows("job")
}

func TestBadRulesAreRefusedAndNothingIsStored(t *testing.T) {
	t.Parallel()
	c, ctx := newFollowers(t), t.Context()
	r := c.node().follow("job").rules
	_, holdErr := r.Hold(ctx, pool.Match{})
	for text, err := range map[string]error{
		"at least 1 socket":     r.Cap(ctx, acme, 0, 0),
		"such as time.Hour":     r.Block(ctx, acme, 60),
		"would last -2h":        r.Block(ctx, acme, -2*time.Hour),
		"use shorter names":     r.Block(ctx, pool.Match{User: strings.Repeat("/", 1000), Database: strings.Repeat("/", 1000), PersistID: strings.Repeat("/", 1000)}, 0),
		"not valid UTF-8":       r.Block(ctx, pool.Match{User: "\xff"}, 0),
		"server":                r.Pause(ctx, "app:hunter2@tcp(db:3306)/shop", 0),
		"give a positive count": r.SetServerLimit(ctx, dbServer, 0, 0),
		"class":                 r.SetClass(ctx, "", pool.Class{Max: 1}, 0),
		"has no ID":             r.Lift(ctx, fleet.Rule{Kind: fleet.KindCap, Match: acme}),
		"no such rule":          r.Lift(ctx, fleet.Rule{ID: rulebook.Head}),
		"empty":                 holdErr,
	} {
		wantError(t, err, text)
	}
	if got := must.Get(c.admin.Get(ctx, c.ruleKey(""), clientv3.WithPrefix()))(t); got.Count != 0 {
		t.Errorf("etcd has %v", got.Kvs)
	}
}

func TestTheNumberOfRulesIsLimited(t *testing.T) {
	t.Parallel()
	c, ctx := newFollowers(t), t.Context()
	var puts []clientv3.Op
	for i := range rulebook.MaxRules {
		rule := fleetrule.Rule{Kind: fleetrule.Cap, Match: fleetrule.Match{Tenant: fmt.Sprint("t", i)}, Sockets: 1, At: time.Now()}
		puts = append(puts, clientv3.OpPut(c.ruleKey(rulebook.NewID(rule)), string(must.Get(rulebook.Encode(rule))(t))))
		if len(puts) == 128 { // etcd takes no more in one transaction.
			must.Get(c.admin.Txn(ctx).Then(puts...).Commit())(t)
			puts = nil
		}
	}
	n := c.node().follow("web")
	n.admits("t1023", 1)
	wantError(t, n.rules.Block(ctx, acme, 0), "has 1024 rules")
	must.OK(t, n.rules.Cap(ctx, pool.Match{Tenant: "t7"}, 2, 0))
	must.OK(t, n.rules.Uncap(ctx, pool.Match{Tenant: "t8"}))
	must.OK(t, n.rules.Block(ctx, acme, 0))
	n.admits("acme", 0)
}

func TestARuleThatCannotBeReadIsShownAndTheOthersApply(t *testing.T) {
	t.Parallel()
	c, ctx := newFollowers(t), t.Context()
	running := c.node().follow("running")
	const id, later = "lasting/block/tenant=acme", `{"version":1,"kind":"block","match":{"tenant":"acme","region":"eu"},"by":"x","at":"2026-01-01T00:00:00Z"}`
	must.Get(c.admin.Put(ctx, c.ruleKey(id), later))(t)
	must.OK(t, running.rules.Cap(ctx, pool.Match{Tenant: "bolt"}, 2, 0))

	for _, n := range []*node{running, c.node().follow("started")} {
		n.admits("acme", callers)
		n.admits("bolt", 2)
		n.logs("could not apply a rule")
		state := n.state()
		if !strings.Contains(state.Rules[0].Problem, `unknown field "region"`) || !strings.Contains(state.Processes[0].Lag, id) {
			t.Errorf("the page would show %+v", state)
		}
	}
	listed := must.Get(running.rules.List(ctx))(t)
	wantError(t, listed[0].Err, `unknown field "region"`)
	must.OK(t, running.rules.Lift(ctx, listed[0]))
	running.knows("running", "started")
}

func TestARuleThatARegistryRefusesIsNeverReportedAsApplied(t *testing.T) {
	t.Parallel()
	c, ctx := newFollowers(t), t.Context()
	job, small := c.node().follow("job"), c.node().follow("small")
	must.OK(t, small.reg.SetMaxConnsPerServer(4))
	wantLagging(t, job.rules.SetClass(ctx, "web", pool.Class{Reserved: 10}, 0), `"small"`, `"job"`)
}

func TestRulesAndABudgetWorkTogether(t *testing.T) {
	t.Parallel()
	c, ctx := newCluster(t, 20), t.Context()
	a, b := c.node().join().follow("a"), c.node().follow("b").join()
	a.loadOn(a.tenant("acme", 20), 20)
	b.loadOn(b.tenant("bolt", 20), 20)
	a.serves(20)

	must.OK(t, b.rules.Cap(ctx, acme, 1, 0))
	b.await("what the capped tenant no longer needs", func(s pool.ServerInfo) bool { return s.Share.Sockets > 10 })
	release := must.Get(b.rules.Hold(ctx, acme))(t)
	b.serves(20)
	must.OK(t, release(ctx))
	a.serves(5)

	must.OK(t, a.rules.Pause(ctx, dbServer, 0))
	if open, _ := c.db.counts(); open != 0 {
		t.Errorf("the paused server has %d sockets", open)
	}
	must.OK(t, a.rules.Resume(ctx, dbServer))
	a.serves(5)
	b.serves(20)
}

func TestARegistryFollowsOneFleetAtATime(t *testing.T) {
	t.Parallel()
	c, ctx := newFollowers(t), t.Context()
	n, job := c.node().follow("web"), c.node().follow("job")
	_, err := fleet.Follow(ctx, n.client, n.reg, fleet.FollowConfig{})
	wantError(t, err, "already")

	must.OK(t, job.rules.Block(ctx, acme, 0))
	must.OK(t, n.rules.Close(ctx))
	must.OK(t, job.rules.Unblock(ctx, acme))
	n.admits("acme", 0)
	n.follow("web").admits("acme", callers)
}
