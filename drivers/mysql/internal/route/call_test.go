package route_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/pconn/pconn/drivers/mysql/internal/route"
	"github.com/pconn/pconn/drivers/mysql/internal/route/roles"
	"github.com/pconn/pconn/internal/driverapi"
	"github.com/pconn/pconn/pool"
)

// atOnce is the time for one login.
const atOnce = 5 * roundTrip

func TestABarredReplicaIsOutAtOnceForAllTenants(t *testing.T) {
	run(t, func(w *world) {
		w.tenant("first").keepExpecting(time.Second, read, prompt, 1, 2)
		set(w, &w.names[1].paused, true)
		set(w, &w.names[2].blocked, true)
		for i := range 500 {
			w.tenant(fmt.Sprint(i)).expect(read, atOnce, 0)
		}
		set(w, &w.names[1].paused, false)
		w.tenant("first").expect(strict, time.Second, 1)
	})
}

func TestAPausedPrimaryYieldsOnlyToAPromotion(t *testing.T) {
	run(t, func(w *world) {
		app := w.tenant("app")
		app.expect(write, prompt, 0)
		set(w, &w.servers[2].writable, true)
		time.Sleep(time.Second)
		set(w, &w.names[0].paused, true)
		app.expectError(write, pool.ErrTimeout)
		app.expect(read, atOnce, 1)
		set(w, &w.servers[1].writable, true)
		app.expect(write, 2*prompt, 1)
	})
}

func TestAPromotionStraightAfterAPauseCountsWhoeverIsReadFirst(t *testing.T) {
	for phase := time.Duration(0); phase < 500*ms; phase += 20 * ms {
		run(t, func(w *world) {
			w.servers[1].behind = time.Hour // So it is read again between two readings of the primary.
			app := w.tenant("app")
			app.expect(write, prompt, 0)
			w.commit()
			time.Sleep(time.Second + phase)
			set(w, &w.names[0].paused, true)
			set(w, &w.servers[1].writable, true)
			time.Sleep(time.Second)
			app.expect(write, prompt, 1)
		})
	}
}

func TestABlockedPrimaryRefusesUntilAnotherIsPromoted(t *testing.T) {
	run(t, func(w *world) {
		app := w.tenant("app")
		app.expect(write, prompt, 0)
		set(w, &w.names[0].blocked, true)
		app.expectError(write, pool.ErrBlocked)
		set(w, &w.servers[1].writable, true)
		time.Sleep(time.Second)
		app.expect(write, prompt, 1)
	})
}

func TestARefusedReaderFallsBackAndOthersDoNot(t *testing.T) {
	run(t, func(w *world) {
		old, fresh := w.tenant("old"), w.tenant("new")
		old.expect(read, prompt, 1, 2)
		fresh.refusedBy[1] = errMissing
		fresh.keepExpecting(2*time.Second, read, prompt, 2)
		fresh = w.tenant("newer")
		fresh.refusedBy = [3]error{nil, errMissing, errMissing}
		fresh.keepExpecting(time.Second, read, prompt, 0)
		fresh.expectError(strict, errMissing)
		old.keepExpecting(time.Second, read, atOnce, 1, 2)
		if n := get(w, &fresh.reported); n != 1 {
			w.Errorf("%d failures were reported, want 1", n)
		}
	})
}

func TestAWrongPasswordFallsBackToThePrimaryOnce(t *testing.T) {
	run(t, func(w *world) {
		w.tenant("old").keepExpecting(time.Second, read, prompt, 1, 2)
		fresh := w.tenant("new")
		fresh.refusedBy = [3]error{errPassword, errPassword, errPassword}
		for _, want := range []int{2, 3, 4} {
			fresh.expectError(read, errPassword)
			if got := get(w, &fresh.failedLogins); got != want {
				w.Fatalf("%d logins have failed, want %d", got, want)
			}
		}
		set(w, &fresh.refusedBy[0], nil)
		fresh.expect(write, prompt, 0)
		fresh.expect(read, prompt, 0)
		if got := get(w, &fresh.failedLogins); got != 5 {
			w.Errorf("%d logins have failed, want 5", got)
		}
	})
}

func TestASilentHostDelaysAReadByAQuarterSecondAtMost(t *testing.T) {
	const most = 250 * ms
	for silent, others := range map[int][]int{0: {1}, 1: {0}} {
		for phase := time.Duration(0); phase < 500*ms; phase += 35 * ms {
			run(t, func(w *world) {
				w.servers[2].down = true
				app := w.tenant("app")
				app.expect(read, prompt, 1)
				time.Sleep(time.Second + phase)
				set(w, &w.servers[silent].silent, true)
				patient := roles.Want{Target: roles.PreferReplica, MaxLag: time.Hour}
				app.keepExpecting(3*time.Second, patient, most, others...)
				time.Sleep(32 * time.Second)
				app.expect(patient, most, others...)
			})
		}
	}
}

func TestOnlyTheFirstChoiceOfAPrimaryWaitsForASilentHost(t *testing.T) {
	run(t, func(w *world) {
		w.servers[2].silent = true
		app := w.tenant("app")
		app.expect(read, prompt, 1)
		app.expectError(write, pool.ErrTimeout)
		app.expect(write, time.Second, 0)
		time.Sleep(32 * time.Second)
		set(w, &w.servers[0].writable, false)
		set(w, &w.servers[1].writable, true)
		app.expect(write, 250*ms, 1)
	})
}

func TestMaxLagBoundsAReplicaThatClaimsNone(t *testing.T) {
	for _, maxLag := range []time.Duration{route.MinMaxLag, time.Second, 5 * time.Second} {
		run(t, func(w *world) {
			w.servers[1].behind, w.servers[2].behind = 5*ms, 5*ms
			app, want := w.tenant("app"), roles.Want{Target: roles.PreferReplica, MaxLag: maxLag}
			app.noGrant = true
			app.expect(want, prompt, 1, 2)
			for range 200 {
				w.commit()
				app.expect(want, atOnce, 1, 2)
				time.Sleep(7 * ms)
			}
			time.Sleep(time.Second)
			w.mu.Lock()
			w.commits = nil
			w.servers[1].behind = time.Hour
			w.mu.Unlock()
			for range 201 {
				w.commit()
			}
			time.Sleep(maxLag)
			app.keepExpecting(2*time.Second, want, atOnce, 2)
		})
	}
}

func TestNoReadAfterAWriteIsStale(t *testing.T) {
	run(t, func(w *world) {
		w.servers[2].down = true
		app, replica, random := w.tenant("app"), w.servers[1], rand.New(rand.NewPCG(1, 1))
		byReplica := 0
		for range 1000 {
			set(w, &replica.behind, time.Duration(random.IntN(1000))*ms)
			want := read
			want.After = w.commit()
			time.Sleep(time.Duration(random.IntN(1500)) * ms)
			if app.call(want).server != replica.id {
				continue
			}
			byReplica++
			w.mu.Lock()
			stale := w.appliedLocked(replica) < len(w.commits)
			w.mu.Unlock()
			if stale {
				w.Fatal("a read was stale")
			}
		}
		if byReplica < 200 {
			w.Errorf("the replica served only %d reads", byReplica)
		}
	})
}

func TestReadAfterReturnsToTheReplicaOnlyWithGTIDs(t *testing.T) {
	for noGTIDs, servers := range map[bool][]int{false: {1, 2}, true: {0}} {
		run(t, func(w *world) {
			w.servers[0].noGTIDs = noGTIDs
			app, want := w.tenant("app"), read
			app.expect(write, prompt, 0)
			want.After = w.commit()
			app.expect(want, atOnce, 0)
			time.Sleep(600 * ms)
			app.keepExpecting(2*time.Second, want, atOnce, servers...)
		})
	}
}

func TestReadAfterTrustsOnlyTheServerThatWasRead(t *testing.T) {
	run(t, func(w *world) {
		w.names[2].leadsTo, w.servers[2].behind = w.servers[1], time.Hour
		w.tenant("first").expect(write, prompt, 0)
		set(w, &w.names[1].leadsTo, w.servers[2])
		set(w, &w.names[2].leadsTo, w.servers[2])
		app, want := w.tenant("app"), read
		want.After = w.commit()
		time.Sleep(time.Second)
		app.expect(read, prompt, 2)
		app.keepExpecting(time.Second, want, prompt, 0)
	})
}

func TestAnOuterRouterCanCallItsCallerBack(t *testing.T) {
	run(t, func(w *world) {
		app := w.tenant("app")
		app.expect(write, prompt, 0)
		for _, fault := range []*bool{&w.servers[0].silent, &w.names[0].paused} {
			set(w, fault, true)
			leave := make(chan struct{})
			time.AfterFunc(time.Second, func() { close(leave) })
			_, _, err := route.Borrow[*fakeConn](context.Background(), w.cluster, app, route.Request{Want: write}, driverapi.Call{Leave: leave})
			if !errors.Is(err, driverapi.ErrLeft) || get(w, &app.reported) != 0 {
				w.Errorf("got %v, and %d failures were reported", err, get(w, &app.reported))
			}
		}
	})
}

func TestAWriterWaitsOutARestartThatItRanInto(t *testing.T) {
	run(t, func(w *world) {
		app := w.tenant("app")
		app.expect(write, prompt, 0)
		set(w, &w.servers[0].down, true)
		time.AfterFunc(time.Second, func() { set(w, &w.servers[0].down, false) })
		app.expect(write, time.Second+2*prompt, 0)
	})
}
