package protocol

import (
	"fmt"
	"sync"
)

// division is all that follows from a view's records. A member looks at it 20 times a second, so it
// is worked out once for each change, and then costs the same in a fleet of any size.
type division struct {
	view         *View
	err          error // names a key that cannot be read
	budget, free int

	// fair has the max-min fair targets. aroundBlockers leaves out those who hold more than theirs.
	fair, aroundBlockers func() *aim

	// The last answer of index. A member only ever asks for its own key.
	key   string
	place int
}

// aim is a set of targets, and what follows from them. Its slices are in queue order.
type aim struct {
	targets, claims []int
	due             []bool
	short           bool
	unserved        int
	blocked         bool // a member holds more than its target
}

func newDivision(v *View) *division {
	q := v.queue()
	d := &division{view: v, budget: q.budget(), free: q.free(), place: -1}
	d.fair = sync.OnceValue(func() *aim { return newAim(q, q.targets()) })
	d.aroundBlockers = sync.OnceValue(func() *aim { return newAim(q, q.around(d.fair().targets)) })
	for i := range v.entries {
		if e := &v.entries[i]; e.err != nil {
			d.err = fmt.Errorf("cannot read etcd key %q: %w", e.key, e.err)
			break
		}
	}
	return d
}

func newAim(q queue, targets []int) *aim {
	a := &aim{targets: targets, claims: q.claims(targets)}
	a.short, a.unserved = q.shortage(targets)
	a.due = q.due(targets, a.unserved)
	for i, r := range q {
		a.blocked = a.blocked || r.Held > targets[i]
	}
	return a
}

// index returns a key's place in the queue, or -1.
func (d *division) index(key string) int {
	if key != d.key {
		d.key, d.place = key, d.view.index(key)
	}
	return d.place
}
