package sched

import "github.com/pconn/pconn/pool/internal/intrusive"

// alarm is set for the first thing that is due in a pool, a server or a limit. So nothing
// polls. It is seldom touched, since little is due sooner than it.
type alarm struct {
	due   Time
	sched *Scheduler
	owner interface{ ring() } // which sets the alarm again for whatever it leaves
	entry intrusive.Entry[alarm]
}

func (a *alarm) init(s *Scheduler, owner interface{ ring() }) {
	a.due, a.sched, a.owner, a.entry.Item = Never, s, owner, a
}

// setBy makes sure that the alarm rings by the given time.
func (a *alarm) setBy(due Time) {
	if due < a.due {
		a.set(due)
	}
}

func (a *alarm) set(due Time) {
	a.due = due
	a.sched.alarms.Set(&a.entry, intrusive.Rank{Major: int64(due)})
	a.sched.wakeBy(due)
}

func (a *alarm) stop() {
	a.due = Never
	a.sched.alarms.Remove(&a.entry)
}

func (s *Scheduler) wakeBy(due Time) {
	if due < s.wakeAt {
		s.wakeAt = due
		s.answer(Answer{Kind: Wake})
	}
}

// WakeAt returns when Tick is next due.
func (s *Scheduler) WakeAt() Time { return s.wakeAt }

// alarmsPerTick keeps a tick short when thousands of pools are due together. The rest are due
// again at once, and checkouts get their turn in between.
const alarmsPerTick = 128

// Tick acts on the passing of time.
func (s *Scheduler) Tick() {
	for range alarmsPerTick {
		a := s.alarms.First()
		if a == nil || a.due > s.now {
			break
		}
		a.stop()
		a.owner.ring()
	}
	s.wakeAt = Never
	if next := s.alarms.First(); next != nil {
		s.wakeBy(next.due)
	}
}
