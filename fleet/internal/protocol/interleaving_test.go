package protocol

import (
	"slices"
	"testing"
	"time"

	"pgregory.net/rapid"
)

// adversary makes one thing happen at a time: views lag, writes overtake each
// other or land long after their writer gave up, and sockets close when they like.
type adversary struct {
	*world
	budget  int
	waiting map[*process]write // sent, and the writer waits for the answer
	landed  map[*process]*View // applied, and the answer is on its way
	strays  []write            // sent, and the writer has given up
	orphans []string           // keys whose process has no sockets left
}

func (a *adversary) act(t *rapid.T) {
	if len(a.processes) < 2 || len(a.processes) < 5 && rapid.IntRange(0, 30).Draw(t, "join") == 30 {
		a.join(a.budget-rapid.SampledFrom([]int{0, 0, 0, 1}).Draw(t, "less"), Usage{
			Sockets: rapid.SampledFrom([]int{0, 0, 3, a.budget}).Draw(t, "open"),
			Demand:  a.budget,
			Weight:  rapid.SampledFrom([]int{1, 1, 2}).Draw(t, "weight"),
		})
		return
	}
	p := a.processes[rapid.IntRange(0, len(a.processes)-1).Draw(t, "process")]
	switch rapid.SampledFrom([]string{
		"work", "work", "work", "work", "work", "work", "work", "work",
		"watch", "watch", "sockets", "sockets", "demand", "time", "network", "fault",
	}).Draw(t, "action") {
	case "work":
		a.work(p)
	case "watch":
		p.view = a.history[a.latest().Revision-rapid.Int64Range(0, a.latest().Revision-p.view.Revision).Draw(t, "lag")]
	case "sockets":
		p.usage.Sockets = rapid.IntRange(0, max(p.usage.Sockets, p.Share())).Draw(t, "sockets")
	case "demand":
		p.usage.Demand = rapid.SampledFrom([]int{0, 1, 3, 50}).Draw(t, "demand")
	case "time":
		a.now = a.now.Add(rapid.SampledFrom([]time.Duration{tick, patience, longWindow}).Draw(t, "time") + 1)
	case "network":
		if wr, ok := a.waiting[p]; ok {
			a.strays = append(a.strays, wr)
			a.hangUp(p)
		} else if len(a.strays) > 0 {
			i := rapid.IntRange(0, len(a.strays)-1).Draw(t, "stray")
			a.apply(a.strays[i])
			a.strays = slices.Delete(a.strays, i, i+1)
		}
	case "fault":
		a.fault(t, p)
	}
}

// work takes a process one stage further through step, write and answer.
func (a *adversary) work(p *process) {
	if v, ok := a.landed[p]; ok {
		p.view = a.history[max(v.Revision, p.view.Revision)]
		a.hangUp(p)
	} else if wr, ok := a.waiting[p]; ok {
		a.apply(wr)
		a.landed[p] = a.latest()
	} else if wr, store := a.step(p); store {
		a.waiting[p] = wr
	}
}

func (a *adversary) hangUp(p *process) {
	delete(a.waiting, p)
	delete(a.landed, p)
}

func (a *adversary) fault(t *rapid.T, p *process) {
	switch rapid.SampledFrom([]string{"expire", "expire", "crash", "leave", "strict", "weight", "garbage"}).Draw(t, "fault") {
	case "expire":
		for _, key := range a.orphans {
			a.expire(key)
		}
		a.orphans = nil
	case "crash":
		a.crash(p)
		a.orphans = append(a.orphans, p.key)
	case "leave":
		p.Leave()
	case "strict":
		p.Surrender()
		p.usage.Sockets = 0
		a.orphans = append(a.orphans, p.key)
		a.hangUp(p)
		a.register(p)
	case "weight":
		p.usage.Weight = rapid.IntRange(1, 3).Draw(t, "weight")
	case "garbage":
		// The record of a member that this version cannot read.
		if a.latest().Written(p.key) > 0 {
			a.put(p.key, []byte(`{"version":2}`))
		}
	}
}

func TestSumIsWithinBudgetInAnyInterleaving(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		// One draw of rapid's is short, and a race takes dozens of events to set up.
		for range 10 {
			a := &adversary{
				world: newWorld(), budget: rapid.IntRange(4, 12).Draw(t, "budget"),
				waiting: map[*process]write{}, landed: map[*process]*View{},
			}
			for range 300 {
				a.act(t)
				total := 0
				for _, p := range a.processes {
					if p.counted {
						total += max(p.usage.Sockets, p.Share())
					}
				}
				if total > a.budget {
					t.Fatalf("%d sockets are open or allowed, of %d", total, a.budget)
				}
			}
			a.checkRecovery(t)
		}
	})
}

// checkRecovery ends the faults, and expects the same shares as in a fleet that had none.
func (a *adversary) checkRecovery(t *rapid.T) {
	for _, key := range a.orphans {
		a.expire(key)
	}
	budget, staying := a.budget, 0
	for _, p := range a.processes {
		p.usage.Weight, p.usage.Demand = 1, 50
		budget = min(budget, p.record.Budget)
		if !p.leaving {
			staying++
		}
	}
	a.now = a.now.Add(2 * longWindow)
	a.run(time.Second, nil)
	if staying == 0 || staying > budget {
		return
	}
	for _, p := range a.processes {
		if fair := budget / staying; !p.leaving && p.Share() != fair && p.Share() != fair+1 || sum(a.shares()) != budget {
			t.Fatalf("shares %v of %d", a.shares(), budget)
		}
	}
}
