package route_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/pconn/pconn/pool"
)

// prompt is the time for a few logins and readings.
const prompt = 100 * ms

func TestARefusedPasswordIsTriedAgainOnlyByItsCallers(t *testing.T) {
	for _, rotates := range []bool{false, true} {
		run(t, func(w *world) {
			wrong := w.tenant("wrong")
			wrong.password, wrong.rotates = "old", rotates
			for calls := range 3 {
				wrong.expectError(write, errPassword)
				time.Sleep(time.Duration(calls+1) * 20 * time.Second) // in one watch, and in the next
				if got, want := get(w, &wrong.failedLogins), len(w.servers)+calls; got != want {
					w.Fatalf("%d logins have failed, want %d", got, want)
				}
			}
			set(w, &wrong.password, "right")
			wrong.expect(write, prompt, 0)
			wrong.expect(strict, 2*prompt, 1, 2)
		})
	}
}

func TestAPasswordThatHasChangedIsTriedOnceMore(t *testing.T) {
	run(t, func(w *world) {
		app := w.tenant("app")
		app.password, app.rotates = "old", true
		app.expectError(write, errPassword)
		time.Sleep(2 * time.Second)
		set(w, &app.password, "newer")
		app.expectError(write, errPassword)
		if got := get(w, &app.failedLogins); got != 2*len(w.servers) {
			w.Errorf("%d logins have failed, want one for each host and password", got)
		}
	})
}

func TestAnOldConnectionDoesNotVouchForAPassword(t *testing.T) {
	run(t, func(w *world) {
		app := w.tenant("app")
		app.expect(write, prompt, 0)
		time.Sleep(time.Minute)
		set(w, &app.password, "changed on the servers")
		app.keepExpecting(time.Minute, write, prompt, 0)
		if got := get(w, &app.failedLogins); got != len(w.servers) {
			w.Errorf("%d logins have failed", got)
		}
	})
}

func TestSlowLoginsHoldUpNoOtherTenant(t *testing.T) {
	for slowTenants, within := range map[int]time.Duration{1: 150 * ms, 25: 500 * ms} {
		run(t, func(w *world) {
			startSlow := func(i int) {
				slow := w.tenant(fmt.Sprint("slow", i))
				slow.password, slow.loginTime = "wrong", 5*time.Second
				go slow.callWithin(10*time.Second, write)
			}
			startSlow(0)
			time.Sleep(ms)
			go func() { // Nor does it help to be the latest.
				time.Sleep(ms)
				for i := 1; i < slowTenants; i++ {
					startSlow(i)
				}
			}()
			w.tenant("good").expect(write, within, 0)
		})
	}
}

func TestAnAccountOfItsOwnIsTheOnlyOneThatWatches(t *testing.T) {
	run(t, func(w *world) {
		w.servers[1].stopped = true
		app, monitor := w.tenant("app"), w.tenant("monitor")
		app.noGrant, app.watchAccount, monitor.loginTime = true, monitor, 200*ms
		app.expect(strict, 300*ms, 2)
		app.keepExpecting(10*time.Second, strict, prompt, 2)
		if n := get(w, &app.probed); n != 0 || w.logs.String() != "" {
			w.Errorf("the tenant's account was used %d times, and the log is %q", n, w.logs.String())
		}
	})
}

func TestTheTenantsStandInForAnAccountOfItsOwnThatIsRefused(t *testing.T) {
	run(t, func(w *world) {
		app, monitor := w.tenant("app"), w.tenant("monitor")
		monitor.password, app.watchAccount = "wrong", monitor
		app.keepExpecting(10*time.Second, write, prompt, 0)
		if n := get(w, &monitor.failedLogins); n != len(w.servers) || strings.Count(w.logs.String(), "WatchUser") != 1 {
			w.Errorf("%d logins have failed, and the log is %q", n, w.logs.String())
		}
	})
}

func TestAMissingGrantIsSoughtAmongReadersAndNamedOnce(t *testing.T) {
	run(t, func(w *world) {
		w.servers[1].stopped = true
		writer := w.tenant("writer")
		writer.noGrant = true
		writer.expect(write, prompt, 0)
		time.Sleep(time.Second)
		w.tenant("reader").keepExpecting(time.Second, strict, prompt, 2)
		if w.logs.String() != "" {
			w.Errorf("the log is %q", w.logs.String())
		}
		time.Sleep(time.Minute)
		writer.keepExpecting(20*time.Second, strict, prompt, 1, 2)
		if n := strings.Count(w.logs.String(), "REPLICATION CLIENT"); n != 1 {
			w.Errorf("the log is %q", w.logs.String())
		}
	})
}

func TestAnOffboardedAccountIsNotTakenUpAgain(t *testing.T) {
	run(t, func(w *world) {
		w.servers[2].down = true
		gone := w.tenant("gone")
		gone.expect(write, prompt, 0)
		set(w, &gone.offboarded, true)
		time.Sleep(time.Second)
		set(w, &w.servers[2].down, false)
		time.Sleep(10 * time.Second)
		if n := get(w, &gone.probed); n != len(w.servers) || get(w, &w.servers[2].dials) > 0 || w.roles() != "unknown unknown down" {
			w.Errorf("it has had %d probes, and the roles are %s", n, w.roles())
		}
		set(w, &w.servers[0].writable, false)
		set(w, &w.servers[1].writable, true)
		w.tenant("other").expect(write, prompt, 1)
	})
}

func TestWritesFollowNamesThatSwap(t *testing.T) {
	for _, namesLater := range []time.Duration{0, 300 * ms, 10 * time.Second} {
		run(t, func(w *world) {
			app := w.tenant("app")
			app.expect(write, prompt, 0)
			app.keepExpecting(time.Second, read, prompt, 1, 2)
			set(w, &w.servers[0].writable, false)
			set(w, &w.servers[1].writable, true)
			time.Sleep(namesLater)
			set(w, &w.names[0].leadsTo, w.servers[1])
			set(w, &w.names[1].leadsTo, w.servers[0])
			time.Sleep(600 * ms)
			w.tenant("new").expect(write, time.Second, 1)
			app.keepExpecting(2*time.Second, write, prompt, 1)
			app.keepExpecting(2*time.Second, read, prompt, 0, 2)
		})
	}
}

func TestANameIsFollowedToAServerThatNoConnectionLeadsTo(t *testing.T) {
	run(t, func(w *world) {
		w.names[2].leadsTo = w.servers[1]
		app := w.tenant("app")
		app.expect(write, prompt, 0)
		set(w, &w.servers[0].writable, false)
		time.Sleep(2 * time.Second)
		set(w, &w.servers[2].writable, true)
		set(w, &w.names[0].leadsTo, w.servers[2])
		app.expect(write, time.Second, 2)
	})
}

func TestACalmWatchReadsTwiceASecondOnOneConnectionAndEnds(t *testing.T) {
	run(t, func(w *world) {
		for i := range 100 {
			w.tenant(fmt.Sprint(i)).keepExpecting(100*ms, read, prompt, 1, 2)
		}
		for _, s := range w.servers {
			if readings, dials := get(w, &s.readings), get(w, &s.dials); readings < 18 || readings > 25 || dials != 1 {
				w.Errorf("server %d was read %d times in 10 s, on %d connections", s.id, readings, dials)
			}
		}
		time.Sleep(31 * time.Second)
		if open := get(w, &w.probes); open != 0 || w.roles() != "" {
			w.Errorf("%d probes are open, and the roles are %q", open, w.roles())
		}
	})
}

func TestAReplicaThatCannotBeReadIsLeftOutAndThePrimaryStays(t *testing.T) {
	run(t, func(w *world) {
		app := w.tenant("app")
		app.keepExpecting(time.Second, read, prompt, 1, 2)
		for _, name := range w.names {
			set(w, &name.starved, true)
		}
		time.Sleep(2100 * ms)
		app.keepExpecting(5*time.Second, read, prompt, 0)
		app.expect(write, prompt, 0)
		app.expectError(strict, pool.ErrTimeout)
	})
}
