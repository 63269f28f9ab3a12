package pool_test

import (
	"context"
	"testing"
	"time"

	"github.com/pconn/pconn/internal/fleetrule"
	"github.com/pconn/pconn/internal/testing/must"
	"github.com/pconn/pconn/pool"
)

var (
	userA   = fleetrule.Match{User: "a"}
	firstDB = fleetrule.Match{Server: "db:1"}
)

// impose puts a fleet's rule in force, under its kind as its ID.
func (r *rig) impose(rule fleetrule.Rule) (drain func(context.Context) error) {
	r.Helper()
	rule.ID = string(rule.Kind)
	enforcer := fleetrule.EnforcerOf(r.reg)
	return must.Get(enforcer.Impose(must.Get(enforcer.Clean(rule))(r)))(r)
}

func (r *rig) lift(kind fleetrule.Kind) { fleetrule.EnforcerOf(r.reg).Lift(string(kind)) }

// room returns how many connections the pool can have out at once, and the error of the next caller.
func (r *rig) room(p *fakePool) (conns int, err error) {
	for ; ; conns++ {
		ctx, cancel := context.WithTimeout(r.Context(), 100*ms)
		lease, err := p.Acquire(ctx)
		cancel()
		if err != nil {
			return conns, err
		}
		defer lease.Release()
	}
}

func (r *rig) hasRoom(when string, p *fakePool, want int, says ...string) {
	r.Helper()
	conns, err := r.room(p)
	equal(r, "connections "+when, conns, want)
	is(r, err, nil, says...)
}

func TestOwnCapsAndTheFleetsAreApartAndTheTighterApplies(t *testing.T) {
	run(t, pool.Config{MaxConnsPerServer: 9}, func(r *rig) {
		p := r.pool("a", new(fake), pool.Options{MaxOpen: pool.Unlimited})
		must.OK(r, r.reg.Cap(pool.Match(userA), 4))
		r.impose(fleetrule.Rule{Kind: fleetrule.Cap, Match: userA, Sockets: 2})
		r.hasRoom("under both", p, 2, "fleet.Rules")
		r.impose(fleetrule.Rule{Kind: fleetrule.Cap, Match: userA, Sockets: 6})
		r.hasRoom("with the fleet's raised", p, 4, "Registry.Cap")
		must.OK(r, r.reg.Cap(pool.Match(userA), pool.Unlimited))
		r.hasRoom("with the own one lifted", p, 6)
		must.OK(r, r.reg.Cap(pool.Match(userA), 7))
		r.lift(fleetrule.Cap)
		r.hasRoom("with the fleet's lifted", p, 7)
	})
}

func TestOwnBlocksAndPausesAndTheFleetsAreApart(t *testing.T) {
	run(t, pool.Config{MaxConnsPerServer: 3}, func(r *rig) {
		p := r.pool("a", new(fake), pool.Options{})
		for _, tc := range []struct {
			rule       fleetrule.Rule
			begin, end func() error
		}{
			{
				fleetrule.Rule{Kind: fleetrule.Block, Match: userA},
				func() error { return r.reg.Block(pool.Match(userA)) }, func() error { return r.reg.Unblock(pool.Match(userA)) },
			},
			{
				fleetrule.Rule{Kind: fleetrule.Pause, Match: firstDB},
				func() error { return r.reg.Pause(r.Context(), "db:1") }, func() error { return r.reg.Resume("db:1") },
			},
		} {
			r.impose(tc.rule)
			must.OK(r, tc.begin())
			must.OK(r, tc.end())
			r.hasRoom("with the own one lifted", p, 0, "fleet.Rules")
			is(r, tc.end(), nil, "the fleet's")
			must.OK(r, tc.begin())
			r.lift(tc.rule.Kind)
			r.hasRoom("with the fleet's lifted", p, 0, "Registry.")
			must.OK(r, tc.end())
			r.hasRoom("with both lifted", p, 3)
		}
	})
}

func TestTheProgramsOwnLimitAndClassReturn(t *testing.T) {
	run(t, pool.Config{}, func(r *rig) {
		r.impose(fleetrule.Rule{Kind: fleetrule.ServerLimit, Match: fleetrule.Match{Server: "DB"}, Sockets: 8})
		equal(r, "servers before any is used", len(r.info().Servers), 0)
		p := r.pool("a", new(fake), pool.Options{MaxOpen: pool.Unlimited})
		must.OK(r, r.reg.SetServerLimit("db:1", 5))
		r.hasRoom("under the fleet's higher limit", p, 8, "fleet.Rules")
		r.lift(fleetrule.ServerLimit)
		r.hasRoom("with the limit lifted", p, 5)

		batch := r.pool("b", new(fake), pool.Options{Class: "batch"})
		r.impose(fleetrule.Rule{Kind: fleetrule.Class, Class: "batch", Max: 1})
		r.impose(fleetrule.Rule{Kind: fleetrule.Class, Class: "batch", Max: 3})
		must.OK(r, r.reg.SetClass("batch", pool.Class{Max: 2}))
		r.hasRoom("in the fleet's class", batch, 3, "fleet.Rules")
		r.lift(fleetrule.Class)
		r.hasRoom("with the class lifted", batch, 2, "Registry.SetClass")

		r.impose(fleetrule.Rule{Kind: fleetrule.Class, Class: "bacth", Reserved: 4})
		r.lift(fleetrule.Class)
		equal(r, "classes after a typo was lifted", len(r.info().Classes), 2)
		r.hasRoom("after that", p, 5)
	})
}

func TestARuleThatDoesNotFitLeavesTheOldOne(t *testing.T) {
	run(t, pool.Config{}, func(r *rig) {
		p := r.pool("a", new(fake), pool.Options{MaxOpen: pool.Unlimited})
		must.OK(r, r.reg.SetClass("probe", pool.Class{Reserved: 3}))
		r.hasRoom("at first", p, 97)
		rule := fleetrule.Rule{ID: string(fleetrule.ServerLimit), Kind: fleetrule.ServerLimit, Match: firstDB, Sockets: 10}
		r.impose(rule)
		rule.Sockets = 2
		_, err := fleetrule.EnforcerOf(r.reg).Impose(rule)
		is(r, err, nil, "would reserve 3")
		r.hasRoom("after the refusal", p, 7)
	})
}

func TestAFleetsRuleExpiresUnlessItWasReplaced(t *testing.T) {
	run(t, pool.Config{MaxConnsPerServer: 3}, func(r *rig) {
		p := r.pool("a", new(fake), pool.Options{})
		r.impose(fleetrule.Rule{Kind: fleetrule.Block, Match: userA, Expires: time.Now().Add(time.Minute)})
		r.impose(fleetrule.Rule{Kind: fleetrule.Block, Match: userA, Expires: time.Now().Add(time.Hour)})
		pass(59 * time.Minute)
		r.hasRoom("before the later expiry", p, 0)
		pass(time.Minute)
		r.hasRoom("after it", p, 3)
	})
}

func TestAFleetsHoldAndPauseStayWhenTheirDrainGivesUp(t *testing.T) {
	for _, rule := range []fleetrule.Rule{{Kind: fleetrule.Hold, Match: userA}, {Kind: fleetrule.Pause, Match: firstDB}} {
		run(t, pool.Config{}, func(r *rig) {
			p := r.pool("a", new(fake), pool.Options{})
			lease := r.acquire(p)
			is(r, r.impose(rule)(r.within(time.Second)), context.DeadlineExceeded)
			waiter := start(r.Context(), p)
			time.AfterFunc(time.Second, lease.Release)
			must.OK(r, r.impose(rule)(r.within(time.Minute)))
			equal(r, "a caller waits", waiter.waiting(), true)
			r.lift(rule.Kind)
			equal(r, "the caller is served", waiter.served(), true)
		})
	}
}

func TestBadRulesAreNamed(t *testing.T) {
	run(t, pool.Config{}, func(r *rig) {
		for says, rule := range map[string]fleetrule.Rule{
			"no rule of the kind": {Kind: "throttle", Match: userA},
			"match is empty":      {Kind: fleetrule.Block},
			"at least 1 socket":   {Kind: fleetrule.Cap, Match: userA},
			"limit is -2":         {Kind: fleetrule.ServerLimit, Match: firstDB, Sockets: -2},
			"connection string":   {Kind: fleetrule.Pause, Match: fleetrule.Match{Server: "app:hunter2@tcp(db)/x"}},
			"pause has no use":    {Kind: fleetrule.Pause, Match: fleetrule.Match{Server: "db", Tenant: "acme"}},
			"class has no use":    {Kind: fleetrule.Class, Class: "batch", Match: firstDB},
			"have an expiry":      {Kind: fleetrule.Hold, Match: userA, Expires: time.Now()},
			"Reserved is 3":       {Kind: fleetrule.Class, Class: "batch", Max: 2, Reserved: 3},
		} {
			_, err := fleetrule.EnforcerOf(r.reg).Clean(rule)
			is(r, err, nil, says)
		}
	})
}
