package killqueue

import (
	"errors"
	"math/rand/v2"
	"time"
)

const (
	// patience bounds how long an order, which may hold a slot in the budget, is tried.
	patience = 10 * time.Second
	// maxOtherServers bounds the logins for one order behind a balancer. Other clients'
	// logins make the choice of a back end as good as random. Among three, this many
	// logins all miss the right one about once in 17,000 times.
	maxOtherServers = 24
	// fullPause is the wait before a full server is tried again.
	fullPause = 50 * time.Millisecond
	// maxShuffle bounds a random wait after a login has reached another server. Without it,
	// two killers in step could each be given the other's back end every time.
	maxShuffle = 10 * time.Millisecond
)

// worker runs one killer, from its login until its account has no more orders.
type worker[T any] struct {
	queue *Queue[T]
	first Order[T] // whose login it uses
	wake  chan struct{}

	batch  []*entry[T]   // taken from the queue, and not yet tried
	again  []*entry[T]   // for a later killer
	pause  time.Duration // before that one starts
	failed bool
}

func (w *worker[T]) run() {
	defer func() {
		_ = recover() // The login runs the user's callbacks, on a goroutine that is not the user's.
		w.settleBatch(errPanic)
		if w.failed {
			w.queue.giveUp(errNoTurn, (*entry[T]).overdue)
		}
		time.Sleep(w.pause)
		w.queue.retire(w, w.again)
	}()
	w.gather()
	killer, err := w.first.LogIn()
	if err != nil {
		w.settleBatch(err)
		return
	}
	defer killer.LogOut()
	w.kill(killer)
	for !w.failed && w.awaitBatch() {
		w.gather()
		w.kill(killer)
	}
}

func (w *worker[T]) gather() { time.Sleep(w.queue.config.Gather) }

func (w *worker[T]) kill(killer Killer[T]) {
	w.batch = w.queue.fill(w.batch, w.first.Account)
	targets := make([]T, len(w.batch))
	for i, e := range w.batch {
		targets[i] = e.Target
	}
	for _, outcome := range killer.Kill(targets) {
		w.settleNext(outcome)
	}
}

// awaitBatch takes the account's next orders. It returns false if the killer should log out.
func (w *worker[T]) awaitBatch() bool {
	idle := time.After(w.queue.config.Linger)
	for !w.queue.crowded() {
		if w.batch = w.queue.fill(w.batch, w.first.Account); len(w.batch) > 0 {
			return true
		}
		select {
		case <-w.wake:
		case <-idle:
			return false
		case <-w.first.Shutdown:
			return false
		}
	}
	return false
}

func (w *worker[T]) settleBatch(outcome error) {
	for len(w.batch) > 0 {
		w.settleNext(outcome)
	}
}

// settleNext ends the first order of the batch, or sets it aside to be tried again.
func (w *worker[T]) settleNext(outcome error) {
	e := w.batch[0]
	w.batch = w.batch[1:]
	w.failed = w.failed || outcome != nil

	_, full := errors.AsType[FullError](outcome)
	_, down := errors.AsType[DownError](outcome)
	retry := false
	switch {
	case full:
		retry, w.pause = true, fullPause
	case down:
		w.queue.giveUp(outcome, func(*entry[T]) bool { return true })
	case errors.Is(outcome, ErrOtherServer):
		e.otherServers++
		retry, w.pause = e.otherServers < maxOtherServers, rand.N(maxShuffle)
	}
	if retry && !e.overdue() {
		w.again = append(w.again, e)
	} else {
		e.finish(outcome)
	}
}
