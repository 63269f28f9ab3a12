package killqueue

import (
	"slices"
	"sync"
	"time"

	"github.com/pconn/pconn/keyhash"
)

// MaxKillers is how many killers of one queue may be logged in at once.
const MaxKillers = 4

// Config is what differs between databases.
type Config struct {
	// Batch is how many orders a killer takes at once.
	Batch int
	// PerAccount is how many of the killers may work for one account.
	PerAccount int
	// Gather is how long a killer lets orders collect before each batch.
	Gather time.Duration
	// Linger is how long a killer stays logged in for more orders, unless another account waits.
	Linger time.Duration
}

// Queue holds the orders for one server. It has no goroutine while there is nothing to kill.
type Queue[T any] struct {
	config Config

	mu      sync.Mutex
	waiting []*entry[T]
	workers []*worker[T]
}

// entry is an order that is not over. It belongs to the queue while it waits, and then to one worker.
type entry[T any] struct {
	Order[T]
	queued       time.Time
	otherServers int // how many logins have reached one
	done         chan struct{}
}

// New returns an empty queue.
func New[T any](config Config) *Queue[T] { return &Queue[T]{config: config} }

// Add queues an order and returns at once. The channel is closed when the order is over.
func (q *Queue[T]) Add(order Order[T]) <-chan struct{} {
	e := &entry[T]{Order: order, queued: time.Now(), done: make(chan struct{})}
	q.mu.Lock()
	defer q.mu.Unlock()
	q.waiting = append(q.waiting, e)
	q.dispatchLocked()
	return e.done
}

// dispatchLocked starts workers for the orders that have waited longest, and has those
// that linger look at the queue again.
func (q *Queue[T]) dispatchLocked() {
	for len(q.workers) < MaxKillers {
		i := slices.IndexFunc(q.waiting, func(e *entry[T]) bool { return q.workersOfLocked(e.Account) < q.config.PerAccount })
		if i < 0 {
			break
		}
		first := q.waiting[i]
		w := &worker[T]{queue: q, first: first.Order, wake: make(chan struct{}, 1)}
		w.batch = q.fillLocked(nil, first.Account)
		q.workers = append(q.workers, w)
		go w.run()
	}
	for _, w := range q.workers {
		select {
		case w.wake <- struct{}{}:
		default:
		}
	}
}

func (q *Queue[T]) workersOfLocked(account keyhash.Digest) (n int) {
	for _, w := range q.workers {
		if w.first.Account == account {
			n++
		}
	}
	return n
}

// fill adds the account's next orders to a batch.
func (q *Queue[T]) fill(batch []*entry[T], account keyhash.Digest) []*entry[T] {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.fillLocked(batch, account)
}

func (q *Queue[T]) fillLocked(batch []*entry[T], account keyhash.Digest) []*entry[T] {
	room := q.config.Batch - len(batch)
	return append(batch, q.takeLocked(func(e *entry[T]) bool {
		if e.Account != account || room == 0 {
			return false
		}
		room--
		return true
	})...)
}

// takeLocked removes the wanted orders from the queue, and returns them, oldest first.
func (q *Queue[T]) takeLocked(wanted func(*entry[T]) bool) (taken []*entry[T]) {
	var left []*entry[T]
	for _, e := range q.waiting {
		if wanted(e) {
			taken = append(taken, e)
		} else {
			left = append(left, e)
		}
	}
	q.waiting = left
	return taken
}

// crowded reports whether an account waits that has no worker.
func (q *Queue[T]) crowded() bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	return slices.ContainsFunc(q.waiting, func(e *entry[T]) bool { return q.workersOfLocked(e.Account) == 0 })
}

// giveUp ends the waiting orders for which hopeless is true.
func (q *Queue[T]) giveUp(reason error, hopeless func(*entry[T]) bool) {
	q.mu.Lock()
	lost := q.takeLocked(hopeless)
	q.mu.Unlock()
	for _, e := range lost {
		e.finish(reason)
	}
}

// retire makes way for the next worker. The account has had its turn, so its orders go behind
// those of the others, and last come those that are to be tried again.
func (q *Queue[T]) retire(w *worker[T], again []*entry[T]) {
	q.mu.Lock()
	defer q.mu.Unlock()
	own := q.takeLocked(func(e *entry[T]) bool { return e.Account == w.first.Account })
	q.waiting = slices.Concat(q.waiting, own, again)
	q.workers = slices.DeleteFunc(q.workers, func(other *worker[T]) bool { return other == w })
	q.dispatchLocked()
}

func (e *entry[T]) overdue() bool { return time.Since(e.queued) > patience }

// finish ends the order, as a miss unless reason is nil.
func (e *entry[T]) finish(reason error) {
	defer close(e.done)
	if reason != nil {
		e.Missed(reason)
	}
}
