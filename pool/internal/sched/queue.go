package sched

import (
	"encoding/binary"

	"github.com/pconn/pconn/pool/internal/intrusive"
)

// queue holds the lanes whose next waiters are under the very same limits. If the first of them
// is held up, they all are. So the queue waits as one, at the limit that holds it up and at no
// other, and thousands of keys cost no more than one.
type queue struct {
	sched  *Scheduler
	limits []*Limit
	sort   sortOfWaiter
	lanes  intrusive.Heap[Lane]
	rank   intrusive.Rank // of its first lane

	heldUpAt *Limit                 // or nil
	waitsIn  *intrusive.Heap[queue] // one of the two of that limit

	waiting, ready intrusive.Entry[queue]
	ofClass        intrusive.Link[queue]
}

// sortOfWaiter is what, beside its class and caps, decides which limits a waiter is under.
type sortOfWaiter uint8

const (
	dials sortOfWaiter = 1 << iota
	failing
	barred
	resumes
	sortsOfWaiter
)

func (s sortOfWaiter) needsDial() bool            { return s&dials != 0 }
func (s sortOfWaiter) isOfFailingKey() bool       { return s&failing != 0 }
func (s sortOfWaiter) isBarredFromHeadroom() bool { return s&barred != 0 }
func (s sortOfWaiter) takesKeptSession() bool     { return s&resumes != 0 }

// path is what the lanes of one class and one set of caps have in common.
type path struct {
	class  *class
	caps   []*Limit
	key    string
	lanes  int
	queues [sortsOfWaiter]*queue // each is made when it is first needed
}

// enterPath returns the class's path through those caps, and counts a lane in.
func (c *class) enterPath(caps []*Limit) *path {
	var key []byte
	for _, l := range caps {
		key = binary.AppendVarint(key, l.number)
	}
	p := c.paths[string(key)]
	if p == nil {
		p = &path{class: c, caps: caps, key: string(key)}
		c.paths[p.key] = p
	}
	p.lanes++
	return p
}

func (p *path) leave() {
	if p.lanes--; p.lanes == 0 && len(p.caps) > 0 {
		delete(p.class.paths, p.key)
	}
}

func (p *path) queueFor(sort sortOfWaiter) *queue {
	if p.queues[sort] == nil {
		q := &queue{sched: p.class.server.sched, limits: limitsOf(p, sort), sort: sort}
		q.waiting.Item, q.ready.Item, q.ofClass.Item = q, q, q
		p.queues[sort] = q
	}
	return p.queues[sort]
}

// enter adds a lane, or takes note that its next waiter has changed.
func (q *queue) enter(l *Lane) {
	wasFirst := q.lanes.First() == l
	q.lanes.Set(&l.inQueue, withinClass(l.nextRank))
	if q.lanes.Len() == 1 {
		l.class.queues.PushBack(&q.ofClass)
	}
	if wasFirst || q.lanes.First() == l {
		q.firstChanged()
	}
}

func (q *queue) leave(l *Lane) {
	wasFirst := q.lanes.First() == l
	q.lanes.Remove(&l.inQueue)
	switch {
	case q.lanes.Len() == 0:
		l.class.queues.Remove(&q.ofClass)
		q.sched.ready.Remove(&q.ready)
		q.stopWaiting()
	case wasFirst:
		q.firstChanged()
	}
}

func (q *queue) firstChanged() {
	first := q.lanes.First()
	q.rank = withinClass(first.nextRank)
	if first.class.unusedReserve() == 0 {
		q.rank.Major |= notReserved
	}
	q.markReady()
	if q.waitsIn != nil {
		q.waitsIn.Set(&q.waiting, q.rank)
		q.waitsIn.First().markReady()
	}
}

func (q *queue) markReady() { q.sched.ready.Set(&q.ready, q.rank) }

// advance admits the queue's first waiter, or has the queue wait at the limit that holds it up.
func (q *queue) advance() {
	q.sched.ready.Remove(&q.ready)
	lane := q.lanes.First()
	// Waiters grow late, and idle connections go, without a word to the lanes that are far back.
	if changed := lane.review(); changed {
		return
	}
	n := lane.needOf(lane.next, lane.weight)
	n.resumes = q.sort.takesKeptSession()
	for _, l := range q.limits {
		if !l.hasRoomFor(n) || l.savesUpAgainst(q) {
			q.waitIn(l, &l.lacksRoom)
			l.heldUp(lane, n)
			return
		}
	}
	if q.sort.needsDial() {
		for _, l := range lane.pool.budgets {
			if l.hasEnoughClosing(lane.pool.server) {
				q.waitIn(l, &l.lacksClose)
				return
			}
		}
	}
	if l := q.heldUpAt; l != nil {
		lane.heldUpAt = l
		l.endStarvation()
	}
	q.markReady()
	lane.admit()
}

func (q *queue) waitIn(l *Limit, heap *intrusive.Heap[queue]) {
	if q.waitsIn != heap {
		q.stopWaiting()
		q.heldUpAt, q.waitsIn, l.plainMax = l, heap, 0
		heap.Set(&q.waiting, q.rank)
	}
}

func (q *queue) stopWaiting() {
	if q.waitsIn == nil {
		return
	}
	q.waitsIn.Remove(&q.waiting)
	if next := q.waitsIn.First(); next != nil {
		next.markReady()
	} else if q.heldUpAt.lacksRoom.Len() == 0 {
		q.heldUpAt.endStarvation()
	}
	q.heldUpAt, q.waitsIn = nil, nil
}

// heldUp does what can be done for a lane that has found no room.
func (l *Limit) heldUp(lane *Lane, n need) {
	if l.countsConns {
		return
	}
	if l.recallFor(n, lane.conn) {
		return
	}
	l.starvedSince = min(l.starvedSince, l.sched.now)
	l.standAsideIfHopeless(lane, n)
}

// endStarvation notes that nobody is starving at the limit, unless a heavy waiter only stands aside.
func (l *Limit) endStarvation() {
	if l.sched.now >= l.asideUntil {
		l.starvedSince = Never
	}
}
