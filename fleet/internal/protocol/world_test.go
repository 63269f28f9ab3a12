package protocol

import (
	"encoding/json"
	"fmt"
	"slices"
	"time"
)

const tick = 50 * time.Millisecond

// world is a model of etcd and of the processes around it.
type world struct {
	now       time.Time
	history   []*View // every revision, in order
	leases    map[string]bool
	processes []*process
	writes    int // transactions, refused ones too
}

type process struct {
	*Member
	view    *View
	usage   Usage
	lowest  int  // share at any step since a test set this
	counted bool // Join has returned
}

type write struct {
	key    string
	record Record
	after  int64 // the key's revision as the writer knew it
}

func newWorld() *world {
	return &world{now: time.Unix(1e9, 0), history: []*View{{Server: "db:3306"}}, leases: map[string]bool{}}
}

func (w *world) latest() *View { return w.history[len(w.history)-1] }

func (w *world) commit(change func(*View)) {
	v := &View{Server: "db:3306", Revision: w.latest().Revision + 1, entries: slices.Clone(w.latest().entries)}
	change(v)
	w.history = append(w.history, v)
}

func (w *world) put(key string, value []byte) {
	w.commit(func(v *View) { v.Put(Stored{key, value, v.Revision}) })
}

func (w *world) apply(wr write) {
	w.writes++
	if !w.leases[wr.key] || w.latest().Written(wr.key) != wr.after {
		return
	}
	value, err := json.Marshal(wr.record)
	if err != nil {
		panic(err)
	}
	w.put(wr.key, value)
}

func (w *world) expire(key string) {
	w.leases[key] = false
	w.commit(func(v *View) { v.Delete(key) })
}

func (w *world) register(p *process) {
	key := fmt.Sprintf("%04d", len(w.leases))
	w.leases[key] = true
	p.Register(key)
	p.view = w.latest()
}

func (w *world) join(budget int, u Usage) *process {
	p := &process{Member: NewMember(budget, "", u.Sockets), usage: u}
	w.register(p)
	w.processes = append(w.processes, p)
	return p
}

// crash ends a process and leaves its record behind.
func (w *world) crash(p *process) {
	w.processes = slices.DeleteFunc(w.processes, func(q *process) bool { return q == p })
}

func (w *world) step(p *process) (write, bool) {
	record, store := p.Step(w.now, p.usage, p.view)
	p.counted = p.counted || p.Counted(p.usage)
	return write{p.key, record, p.view.Written(p.key)}, store
}

// run lets time pass without faults. All processes act on the same revision at
// once, which is the worst case for writes. each, if any, runs before every tick.
func (w *world) run(d time.Duration, each func()) {
	for range d / tick {
		w.now = w.now.Add(tick)
		if each != nil {
			each()
		}
		start := w.latest()
		for _, p := range w.processes {
			p.view = start
			for range 3 {
				wr, store := w.step(p)
				p.lowest = min(p.lowest, p.Share())
				if !store {
					break
				}
				w.apply(wr)
				p.view = w.latest()
			}
			// Idle connections stay open, as far as the share allows.
			n := min(max(p.usage.Sockets, p.usage.Demand), p.Share())
			p.usage.Sockets = n - n%max(p.usage.Weight, 1)
		}
	}
}

func (w *world) shares() []int {
	var shares []int
	for _, p := range w.processes {
		shares = append(shares, p.Share())
	}
	return shares
}

// writesDuring counts the transactions that f causes.
func (w *world) writesDuring(f func()) int {
	before := w.writes
	f()
	return w.writes - before
}
