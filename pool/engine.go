package pool

import (
	"time"

	"github.com/pconn/pconn/pool/internal/sched"
)

// This package decides nothing about who gets a connection. Between lock and unlock it tells the
// scheduler what has happened, and unlock carries out the scheduler's answers.

func (r *Registry) readClock() instant { return time.Since(r.epoch) }

// lock takes mu and sets the time, which it reads first to keep the lock short.
func (r *Registry) lock() {
	now := r.readClock()
	r.mu.Lock()
	r.now = r.sched.SetTime(now)
}

// unlock carries out what the scheduler answers, and releases mu. Only then does it wake the
// waiters that were finished, since waking one can take a system call.
func (r *Registry) unlock() {
	if !r.sched.Settled() {
		r.carryOutLocked()
	}
	if r.finished == nil && r.deferred == nil {
		r.mu.Unlock()
		return
	}
	w, deferred := r.finished, r.deferred
	r.finished, r.deferred = nil, nil
	r.mu.Unlock()
	for w != nil {
		next := w.nextFinished
		w.ready <- struct{}{}
		w = next
	}
	for _, call := range deferred {
		call()
	}
}

// afterUnlock is for what may run a user's or a connector's code.
func (r *Registry) afterUnlock(call func()) { r.deferred = append(r.deferred, call) }

func (r *Registry) carryOutLocked() {
	var refusals refusalCache
	for _, a := range r.sched.Settle() {
		switch a.Kind {
		case sched.Grant:
			r.waiters.at(a.Waiter).grantLocked(r.conns.at(a.Conn.ID()))
		case sched.Refuse:
			w := r.waiters.at(a.Waiter)
			w.finishLocked(nil, refusals.errorForLocked(w))
		case sched.Dial:
			r.poolsByID.at(a.Pool).dialLocked(a)
		case sched.AbandonDial:
			r.afterUnlock(r.conns.at(a.Conn.ID()).cancel)
		case sched.Close:
			r.conns.at(a.Conn.ID()).closeLocked(a.Reason)
		case sched.Clean:
			r.conns.at(a.Conn.ID()).cleanLocked()
		case sched.Recall:
			r.conns.at(a.Conn.ID()).recallLocked()
		case sched.GiveUpPing:
			r.afterUnlock(r.conns.at(a.Conn.ID()).check.race.BreakOff)
		case sched.Forget:
			r.poolsByID.at(a.Pool).forgottenLocked()
		case sched.Wake:
			r.setTimerLocked()
		}
	}
}

func (r *Registry) setTimerLocked() {
	switch wait := r.sched.WakeAt() - r.now; {
	case r.closed:
	case r.timer == nil:
		r.timer = time.AfterFunc(wait, r.tick)
	default:
		r.timer.Reset(wait)
	}
}

func (r *Registry) tick() {
	r.lock()
	defer r.unlock()
	r.sched.Tick()
}
