package sched

import "time"

const (
	// giveUpMemory is how long callers who gave up are remembered.
	giveUpMemory = 5 * time.Second
	// It takes leastVotes of them to change the order. More than mostVotes are not remembered, so
	// that the order changes back soon.
	leastVotes = 4
	mostVotes  = 16
)

// patience learns whether the callers whom one limit holds up give up, and after how long.
// Until they do, they are served in the order of arrival, however long they have waited.
type patience struct {
	until             Time // when both tallies are forgotten
	timeouts, hangUps tally
}

// tally weighs the callers who gave up against those who waited longer and were served. So a
// few impatient callers change nothing for the patient.
type tally struct {
	votes int
	age   time.Duration // at which they give up, on average
	until Time          // when that is forgotten
}

func (t *tally) gaveUp(age time.Duration, now Time) {
	if now >= t.until || t.votes == 0 {
		*t = tally{age: age}
	}
	t.votes = min(t.votes+1, mostVotes)
	t.age += (age - t.age) / 8
	t.until = now + giveUpMemory
}

func (t *tally) served(age time.Duration) {
	if t.votes > 0 && age > t.age {
		t.votes--
	}
}

func (t *tally) isInForce(now Time) bool { return now < t.until && t.votes >= leastVotes }

// gaveUp notes a caller whose context ended while it waited, or during the work that it had waited for.
func (p *patience) gaveUp(arrived, deadline, now Time) {
	if now >= deadline {
		p.timeouts.gaveUp(deadline-arrived, now)
	} else {
		p.hangUps.gaveUp(now-arrived, now)
	}
	p.until = now + giveUpMemory
}

// served notes a waiter who got a connection.
func (p *patience) served(r *Request, now Time) {
	if now >= p.until {
		return
	}
	if r.Deadline != Never {
		p.timeouts.served(now - r.Arrived)
	}
	if r.mayHangUp() {
		p.hangUps.served(now - r.Arrived)
	}
}

// outlook tells which waiters are late. The zero value finds none.
type outlook struct {
	byDeadline bool
	hangUpAge  time.Duration // or 0
	work       time.Duration // that a waiter has before it, once it is served
}

// learnFrom adds what one of the waiters' limits has learnt.
func (o *outlook) learnFrom(p *patience, now Time) {
	if now >= p.until {
		return
	}
	o.byDeadline = o.byDeadline || p.timeouts.isInForce(now)
	if p.hangUps.isInForce(now) {
		o.hangUpAge = max(o.hangUpAge, p.hangUps.age)
	}
}

func (o outlook) isOverloaded() bool { return o.byDeadline || o.hangUpAge > 0 }

// judge tells whether a waiter is late, and if so, when it will have proved that wrong. A
// deadline is known. A hang-up is only a guess, so it gets a wider margin.
func (o outlook) judge(r *Request, now Time) (isLate bool, overdueAt Time) {
	waited := now - r.Arrived
	if o.byDeadline && r.Deadline != Never {
		if allowed := r.Deadline - r.Arrived; waited > o.lateAfter(allowed, allowed/3) {
			return true, Never
		}
	}
	overdueAt = r.Arrived + 2*o.hangUpAge
	mayStillHangUp := r.mayHangUp() && now < overdueAt
	// It is judged again when the overload may have been forgotten.
	return mayStillHangUp && waited > o.lateAfter(o.hangUpAge, o.hangUpAge/2), min(overdueAt, now+giveUpMemory)
}

// lateAfter leaves the margin, or more for long work. It never makes a new arrival late.
func (o outlook) lateAfter(allowed, margin time.Duration) time.Duration {
	margin = max(margin, o.work+o.work/2)
	return max(allowed-margin, allowed/10)
}

// noteGaveUp tells a limit of one of the lane's callers who gave up.
func (l *Lane) noteGaveUp(learner *Limit, arrived, deadline Time) {
	now := l.sched.now
	learner.patience.gaveUp(arrived, deadline, now)
	l.sched.learntUntil = now + giveUpMemory
	var o outlook
	if o.learnFrom(&learner.patience, now); o.isOverloaded() {
		l.pool.server.overloadedUntil = now + giveUpMemory
	}
}
