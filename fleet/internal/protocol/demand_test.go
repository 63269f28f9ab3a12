package protocol

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"
)

func TestIdleMemberKeepsOneConnectionWhenNobodyIsShort(t *testing.T) {
	w := fleetOf(100, 20)
	w.expect(t, "busy", 41)
	w.processes[0].usage.Demand = 10
	w.run(longWindow+time.Second, nil)
	w.expect(t, "less busy", 21)
	w.processes[0].usage.Demand = 0
	w.run(longWindow+time.Second, nil)
	w.expect(t, "idle", 1)
}

func TestShareGrowsWhileDemandNeverStopsRising(t *testing.T) {
	w := newWorld()
	p := w.join(MaxSockets, Usage{Demand: 1})
	for range 6 {
		p.usage.Demand *= 3
		wr, _ := w.step(p)
		w.apply(wr)
		p.view = w.latest()
	}
	if p.Share() < 27 {
		t.Errorf("share %d at a demand of %d", p.Share(), p.usage.Demand)
	}
}

func TestJitterCausesNoWrites(t *testing.T) {
	for name, c := range map[string]struct {
		budget int
		ranges [][2]int
	}{
		"room to spare":  {500, [][2]int{{0, 1}, {0, 8}, {5, 30}, {20, 60}}},
		"all are short":  {40, [][2]int{{15, 300}, {15, 300}, {15, 30}, {9, 40}}},
		"some are short": {40, [][2]int{{0, 2}, {2, 6}, {0, 8}, {100, 300}}},
	} {
		w := fleetOf(c.budget, make([]int, len(c.ranges))...)
		random := rand.New(rand.NewPCG(1, 2))
		jitter := func() {
			for i, r := range c.ranges {
				w.processes[i].usage.Demand = r[0] + random.IntN(r[1]-r[0]+1)
			}
		}
		w.run(10*time.Second, jitter)
		if n := w.writesDuring(func() { w.run(10*time.Minute, jitter) }); n != 0 {
			t.Errorf("%s: %d writes in ten minutes", name, n)
		}
	}
}

// Requests that arrive at random set a new peak now and then, however steady their rate.
func TestRandomArrivalsSeldomCauseWrites(t *testing.T) {
	const span = 15 * time.Minute
	for _, c := range []struct{ perSecond, seconds float64 }{{0.2, 0.05}, {2, 0.05}, {10, 0.05}, {6, 0.5}, {40, 0.2}, {200, 0.005}} {
		for _, neighbour := range []int{1, 300} {
			w := fleetOf(60, 0, neighbour)
			random := rand.New(rand.NewPCG(1, 2))
			var now, next float64
			var ends []float64
			arrive := func() {
				running := func(at float64) int {
					ends = slices.DeleteFunc(ends, func(end float64) bool { return end <= at })
					return len(ends)
				}
				peak := running(now)
				for now += tick.Seconds(); next < now; next += random.ExpFloat64() / c.perSecond {
					ends = append(ends, next+random.ExpFloat64()*c.seconds)
					peak = max(peak, running(next))
				}
				w.processes[0].usage.Demand = peak
			}
			w.run(2*time.Minute, arrive)
			n := w.writesDuring(func() { w.run(span, arrive) })
			t.Logf("%+v beside a demand of %d: %d writes", c, neighbour, n)
			if n > int(3*span.Minutes()) {
				t.Errorf("%+v beside a demand of %d: %d writes in %v", c, neighbour, n, span)
			}
		}
	}
}

func TestWaryMemberStillGivesUpWhenIdle(t *testing.T) {
	w := fleetOf(40, 20, 300)
	for _, c := range [][2]int{{5, 5}, {20, 20}, {5, 20}, {0, 1}, {20, 20}, {0, 1}} {
		w.processes[0].usage.Demand = c[0]
		w.run(1500*time.Millisecond, nil)
		w.expect(t, fmt.Sprint("at a demand of ", c[0]), c[1], 40-c[1])
	}
}

func TestSpareSocketsInUseAreNotTakenAway(t *testing.T) {
	w := fleetOf(40, 5)
	p := w.processes[0]
	p.usage.Demand, p.lowest = 10, p.Share()
	w.join(40, Usage{Demand: 300})
	w.run(time.Second, nil)
	if p.lowest != 10 {
		t.Errorf("the share fell to %d", p.lowest)
	}
	w.expect(t, "settled", 10, 30)
}
