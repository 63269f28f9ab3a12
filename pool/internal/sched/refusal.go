package sched

import "github.com/pconn/pconn/pool/internal/health"

// Refusal is why a wait has ended without a connection.
type Refusal struct {
	Reason RefusalReason
	// Obstacle is for TimedOut. For TooHeavy, it has the limit's Kind, Max and the Weight.
	Obstacle Obstacle
	// Err is for DialFailed. Earlier tells that the caller came after that dial had failed.
	Err     error
	Earlier bool
}

// RefusalReason is the kind of a Refusal.
type RefusalReason uint8

const (
	// ShutDown follows [Scheduler.Close].
	ShutDown RefusalReason = iota
	// Blocked is for a pool whose access is Refused.
	Blocked
	// ServerPaused is for [Request.UnlessPaused].
	ServerPaused
	// TooHeavy is for a connection that needs more than a whole limit.
	TooHeavy
	// DialFailed is for a caller who has no connection to hope for.
	DialFailed
	// TimedOut is for WaitTimeout.
	TimedOut
	// TooManyWaiters is for a newcomer beyond MaxWaiters.
	TooManyWaiters
	// Displaced is for a waiter who has given its place to such a newcomer.
	Displaced
)

// Refusal returns the reason for the answer Refuse. Waiters who were refused together have the same.
func (w *Waiter) Refusal() *Refusal { return w.refusal }

func (w *Waiter) refuse(why *Refusal) {
	w.refusal = why
	w.dequeue()
	w.lane.sched.answer(Answer{Kind: Refuse, Waiter: w.id})
}

// refuseHopeless turns away the waiters who can never be served, or have nothing to wait for.
func (p *Pool) refuseHopeless() {
	switch {
	case p.sched.closed:
		p.refuseAll(&Refusal{Reason: ShutDown})
	case p.access == Refused:
		p.refuseAll(&Refusal{Reason: Blocked})
	}
	for _, l := range p.lanes {
		if l.line.len > 0 {
			l.refuseIfTooHeavy()
		}
	}
	if p.server.settings.Paused {
		p.refuseThoseWhoCanLeave()
	} else if !p.config.WaitThroughBackoff {
		p.refuseAfterFailure()
	}
}

func (p *Pool) refuseAll(why *Refusal) {
	for w := range p.waiters.All {
		w.refuse(why)
	}
	p.warmth.wanted = false
}

func (l *Lane) refuseIfTooHeavy() {
	p := l.pool
	if p.weight == 1 {
		return
	}
	refuseAbove := func(limit *Limit, most int) {
		if p.weight <= most {
			return
		}
		why := &Refusal{Reason: TooHeavy, Obstacle: Obstacle{Kind: limit.kind, Max: most, Weight: p.weight}}
		for l.line.len > 0 {
			l.line.front().refuse(why)
		}
		p.warmth.wanted = false
	}
	// A fleet's share and the server's own ceiling may rise again, so they do not count.
	refuseAbove(&p.server.budget, min(p.server.settings.Budget, p.sched.budget.max))
	refuseAbove(&l.class.limit, l.class.Max)
	for _, limit := range p.caps() {
		refuseAbove(limit, limit.max)
	}
}

func (p *Pool) refuseThoseWhoCanLeave() {
	if p.mayLeavePause == 0 {
		return
	}
	why := &Refusal{Reason: ServerPaused}
	for w := range p.waiters.All {
		if w.UnlessPaused {
			w.refuse(why)
		}
	}
}

// refuseAfterFailure gives the last dial's error to waiters who have no connection to hope for.
func (p *Pool) refuseAfterFailure() {
	now := p.sched.now
	if p.live() == 0 && !p.mayGetMove() {
		if password := p.passwordHealth(); p.isOutOfLoginTries() {
			p.refuseWith(&password.Backoff, func(*Waiter) bool { return false })
		}
		p.refuseDuringBackoff(&p.health)
		if p.login != nil {
			p.refuseDuringBackoff(&p.login.health)
		}
	}
	// The pool's dials will fail too, so they are no hope.
	if server := &p.server.health; server.Refuses(now) && p.busy() == 0 && !p.mayGetMove() {
		p.refuseWith(&server.Backoff, func(*Waiter) bool { return false })
	}
}

func (p *Pool) refuseDuringBackoff(key *health.Key) {
	if key.Refuses(p.sched.now) {
		p.refuseWith(&key.Backoff, func(w *Waiter) bool { return key.IsWorthWaitingFor(w.Deadline) })
	}
}

// refuseWith gives waiters the error of a back-off. Those who came after that failure may stay.
func (p *Pool) refuseWith(b *health.Backoff, newcomerStays func(*Waiter) bool) {
	f, _ := b.Err.(*failure) //nolint:errorlint // DialFailed put it there.
	for w := range p.waiters.All {
		isNewcomer := w.number > f.number
		hasIdleConn := p.idle.Len() > 0 && w.trusts(p.idle.Back())
		if hasIdleConn || isNewcomer && newcomerStays(w) {
			return
		}
		if !w.onHold {
			p.warmth.wanted = false
			w.refuse(&Refusal{Reason: DialFailed, Err: f.error, Earlier: isNewcomer})
		}
	}
}

// expireWaiters turns away those who have waited for WaitTimeout.
func (p *Pool) expireWaiters() {
	var why *Refusal
	var explained *Lane
	for w := range p.waiters.All {
		if p.sched.now < w.Expires {
			p.alarm.setBy(w.Expires)
			return
		}
		if w.lane != explained {
			explained = w.lane
			why = &Refusal{Reason: TimedOut, Obstacle: w.lane.obstacleFor(w)}
			w.lane.searchForNested(why.Obstacle.limit, w)
			w.lane.describe(&why.Obstacle, w)
		}
		w.refuse(why)
	}
}
