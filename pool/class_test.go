package pool_test

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/pconn/pconn/internal/testing/must"
	"github.com/pconn/pconn/pool"
)

func (r *rig) class(name string, c pool.Class) context.Context {
	r.Helper()
	must.OK(r, r.reg.SetClass(name, c))
	return pool.WithClass(r.Context(), name)
}

func (r *rig) held(class string) int {
	for _, c := range r.info().Classes {
		if c.Name == class {
			return c.Use[0].Sockets
		}
	}
	return -1
}

func TestABatchJobLeavesInteractiveWorkAlone(t *testing.T) {
	run(t, pool.Config{}, func(r *rig) {
		batch := r.class("batch", pool.Class{Max: 20, Priority: -1})
		pick := r.pools(150, loginsTake(2*ms), pool.Options{})
		job := offer(1000, 3*time.Second, func(i int) error { return query(batch, pick(i), 200*ms) })
		pass(time.Second)
		all := offer(2000, 2*time.Second, func(i int) error { return query(r.Context(), pick(i), 0) })()
		r.allServed("interactive", all)
		atMost(r, "the longest wait, where a close and a dial take 2.5 ms", all.Took(1), 5*ms)
		equal(r, "held by the job", r.held("batch"), 20)
		atLeast(r, "served of the job", job().Served(), 2900)
	})
}

func TestAReserveIsThereWhenOneTenantFillsTheBudget(t *testing.T) {
	run(t, pool.Config{}, func(r *rig) {
		r.class("health", pool.Class{Reserved: 1})
		f := loginsTake(2 * ms)
		hog := r.pool("hog", f, pool.Options{MaxOpen: pool.Unlimited})
		r.fill(hog, 99)
		probe := r.pool("probe", f, pool.Options{Class: " health "})
		r.hold(hog, 99)
		for range 3 {
			began := time.Now()
			r.acquire(probe).Release()
			atMost(r, "the probe's wait", time.Since(began), 2*ms)
			is(r, queryWithin(r.Context(), time.Second, hog, 0), pool.ErrTimeout, `other classes leave to class "default"`, "lower their Reserved")
		}
	})
}

func TestTheHigherPriorityGoesFirst(t *testing.T) {
	for _, keys := range [][3]string{{"a", "a", "a"}, {"a", "b", "c"}, {"a", "b@x:1", "c@y:1"}} {
		run(t, pool.Config{MaxConns: 1}, func(r *rig) {
			lease := r.acquire(r.pool("a", new(fake), pool.Options{}))
			var calls []*call
			for i, key := range keys {
				calls = append(calls, start(r.class(fmt.Sprint("p", i), pool.Class{Priority: i}), r.pool(key, new(fake), pool.Options{})))
			}
			for i := 2; i >= 0; i-- {
				lease.Release()
				equal(r, fmt.Sprint("served at priority ", i, " of ", keys), calls[i].served(), true)
				lease = calls[i].lease
			}
		})
	}
}

func TestAClassAtItsMaxIsPassedOver(t *testing.T) {
	run(t, pool.Config{}, func(r *rig) {
		urgent := r.class("urgent", pool.Class{Max: 1, Priority: 5})
		a, b := r.pool("a", new(fake), pool.Options{}), r.pool("b", new(fake), pool.Options{})
		r.fill(b, 1)
		first := start(urgent, a)
		besideIdle := start(urgent, b)
		later := start(urgent, a)
		equal(r, "what they wait for", r.info().Pools[1].Full, pool.LimitClass)
		r.acquire(b).Release()
		first.lease.Release()
		equal(r, "served in turn", [2]bool{besideIdle.served(), later.served()}, [2]bool{true, false})
		equal(r, "dials", r.stats().Dials, 2)
		is(r, queryWithin(urgent, time.Second, a, 0), pool.ErrTimeout, `class "urgent" is at its Max (1 of 1`, "SetClass")

		r.class("urgent", pool.Class{Max: 2})
		equal(r, "served once the Max is raised", later.served(), true)
	})
}

func TestAClassUsesItsIdleConnectionsWhileDialsFail(t *testing.T) {
	run(t, pool.Config{}, func(r *rig) {
		batch := r.class("batch", pool.Class{Max: 1})
		f := new(fake)
		a, b := r.pool("a", f, pool.Options{}), r.pool("b", f, pool.Options{})
		r.fill(b, 1)
		first := start(batch, a)
		f.onDial = func(context.Context) error { return errRefused }
		for _, name := range []string{"c", "d"} {
			start(r.Context(), r.pool(name, f, pool.Options{WaitThroughBackoff: true}))
		}
		start(batch, r.pool("cold", f, pool.Options{WaitThroughBackoff: true}))
		warm := start(batch, b)
		pass(3 * time.Second)
		first.lease.Release()
		equal(r, "served", warm.served(), true)
	})
}

func TestClassesWithinAShare(t *testing.T) {
	run(t, pool.Config{}, func(r *rig) {
		health, batch := r.class("health", pool.Class{Reserved: 10}), r.class("batch", pool.Class{Max: 3})
		share, err := r.reg.NewShare("db:1")
		must.OK(r, err)
		share.Set(4)
		equal(r, "an idle process's demand", share.Usage().Demand, 0)
		p := r.pool("a", new(fake), pool.Options{})
		for range 20 {
			start(batch, p)
		}
		equal(r, "what the reserve leaves of a small share", r.held("batch"), 2)
		equal(r, "demand", share.Usage().Demand, 13)
		equal(r, "the reserve is there", start(health, p).served(), true)
	})
}

func TestBadClassesAreNamed(t *testing.T) {
	run(t, pool.Config{}, func(r *rig) {
		for says, c := range map[string]pool.Class{
			"Max is -2": {Max: -2}, "Reserved is -1": {Reserved: -1}, "Reserved is 3": {Max: 2, Reserved: 3},
			"Priority": {Priority: 2_000_000}, "reserve 101 sockets": {Reserved: 101},
		} {
			is(r, r.reg.SetClass("x", c), nil, says)
		}
		for _, name := range []string{" ", "a\nb", "\xff", strings.Repeat("x", 65)} {
			is(r, r.reg.SetClass(name, pool.Class{}), nil, "name")
		}
		equal(r, "classes", len(r.info().Classes), 0)

		r.class("health", pool.Class{Reserved: 60})
		p := r.pool("a", new(fake), pool.Options{})
		is(r, r.reg.SetClass("more", pool.Class{Reserved: 41}), nil, "reserve 101", "db:1 is 100")
		for _, err := range []error{r.reg.SetMaxConns(59), r.reg.SetMaxConnsPerServer(59), r.reg.SetServerLimit("db", 59)} {
			is(r, err, nil, "reserve 60", "is 59")
		}
		equal(r, "the budget", r.info().Servers[0].Limit, 100)

		is(r, query(pool.WithClass(r.Context(), "helth"), p, 0), nil, `unknown class "helth"`, `"health"`, "SetClass")
		is(r, query(r.Context(), r.pool("a", new(fake), pool.Options{Class: "later"}), 0), nil, `unknown class "later"`)
		equal(r, "counted", r.stats().Failures["invalid"], 2)
		is(r, query(r.class("small", pool.Class{Max: 2}), r.pool("heavy", &fake{weight: 3}, pool.Options{}), 0), pool.ErrTooHeavy, `class "small"`)

		for i := len(r.info().Classes); i < 64; i++ {
			r.class(fmt.Sprint(i), pool.Class{})
		}
		is(r, r.reg.SetClass("one more", pool.Class{}), nil, "64 classes")
	})
}

func TestAHeavyWaiterThatItsClassCannotFitLetsOthersPass(t *testing.T) {
	run(t, pool.Config{MaxConnsPerServer: 10}, func(r *rig) {
		r.class("health", pool.Class{Reserved: 1})
		light := r.pool("light", new(fake), pool.Options{})
		held := r.hold(light, 2)
		pass(time.Minute)
		heavy := start(r.Context(), r.pool("heavy", &fake{weight: 8}, pool.Options{}))
		must.OK(r, queryWithin(r.Context(), ms, light, 0))
		held[0].Release()
		pass(100 * ms)
		equal(r, "served once it can fit", heavy.served(), true)
	})
}

func TestALoweredMaxHoldsForAKeyAtItsMaxOpen(t *testing.T) {
	run(t, pool.Config{}, func(r *rig) {
		must.OK(r, r.reg.SetClass("batch", pool.Class{Max: 2}))
		p := r.pool("a", new(fake), pool.Options{MaxOpen: 2, Class: "batch"})
		leases, next := r.hold(p, 2), start(r.Context(), p)
		must.OK(r, r.reg.SetClass("batch", pool.Class{Max: 1}))
		leases[0].Release()
		equal(r, "waiting while one is held", next.waiting(), true)
		leases[1].Release()
		equal(r, "served", next.served(), true)
	})
}
