package pool

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/pconn/pconn/internal/driverapi"
	"github.com/pconn/pconn/internal/lateping"
	"github.com/pconn/pconn/pool/internal/sched"
)

// check is a checkout's ping, with the move that may stand in for it, and the dial that may race
// it. A connection uses the same one again and again, until a ping is slow.
type check struct {
	conn *conn
	race *lateping.Race

	// These are set before the ping begins.
	request       request
	began, lateAt instant

	// These are guarded by the registry's mutex.
	over  bool    // no race may begin any more
	racer *waiter // the caller's wait for a new connection, once the ping is late
}

// outcome is how the connector's part of a check has ended.
type outcome struct {
	err     error
	failure string     // err in words, without secrets
	refusal *dialError // if the server said that the password is wrong
	adopted bool
	session sched.Session
}

// runCheck pings a granted connection, after adopting it if it has moved, and lends it. If that
// fails, it returns another connection, the caller's new wait, or an error.
func (c *conn) runCheck(q *request) (next *conn, w *waiter, err error) {
	if c.check == nil {
		c.check = &check{conn: c}
		c.check.race = lateping.New(c.check.startRace)
	}
	k := c.check
	k.request, k.began = *q, c.reg.readClock()
	ping := lateping.Ping{Began: c.reg.epoch.Add(k.began), LateAfter: c.lateAfter(q, k.began)}
	k.lateAt = k.began + ping.LateAfter
	if c.pingsApart {
		return k.runApart(q, ping)
	}

	ping.CallerEnded, ping.CallerLeft = q.done, q.leave
	k.race.Begin(ping)
	var o outcome
	c.pool.guard(func() error { return k.adoptAndPing(&o) }, func(checkErr error) {
		o.err = checkErr
		next, w, err = k.finish(q, &o)
	})
	return next, w, err
}

func (c *conn) lateAfter(q *request, now instant) time.Duration {
	s := &c.pool.settings
	if c.isKept {
		return s.pingTimeout // Another connection is of no use to its owner.
	}
	return lateping.After(s.pingTimeout, min(q.Deadline-now, s.waitTimeout))
}

func (k *check) adoptAndPing(o *outcome) (err error) {
	c, p := k.conn, k.conn.pool
	mustPing := c.mustPing
	if c.mustAdopt {
		if err = p.dialer.adopt(k.race, c.resource); err == nil {
			_, o.session = c.resource.inspect()
			o.adopted = true
		}
		// Any other move has been to the server, and stands in for the ping.
		mustPing = mustPing && o.adopted && p.moves.family.cost == sched.MoveLocal
	}
	if mustPing {
		err = c.resource.ping(k.race)
	}
	if err == nil {
		return nil
	}
	o.failure = p.redact(err.Error())
	if _, refused := errors.AsType[driverapi.PasswordError](err); refused {
		o.refusal = p.newDialError(err)
		o.refusal.fault = sched.FaultPassword
	}
	return err
}

// startRace has the caller of a late ping wait for a new connection too.
func (k *check) startRace() {
	c, r := k.conn, k.conn.reg
	r.lock()
	defer r.unlock()
	if k.over {
		return
	}
	if wait := k.began + lateping.AfterSlowAnswer(c.slot.RecentLateAnswer()) - r.now; wait > 0 {
		time.AfterFunc(wait, k.startRace)
		return
	}
	racer := k.request.newWaiterLocked()
	if c.slot.PingLate(&racer.state, racer.id, k.request.Request, k.began) {
		k.racer, racer.racing = racer, k
	} else {
		r.waiters.remove(racer.id)
	}
}

// decidedLocked ends the ping, since its caller has been served or refused without it.
func (k *check) decidedLocked() {
	r := k.conn.reg
	r.afterUnlock(k.race.BreakOff)
	time.AfterFunc(grace, func() {
		// If the connector ignores its context, its caller has no use for the new connection.
		r.lock()
		unused, _ := k.endRaceLocked()
		r.unlock()
		if unused != nil {
			unused.checkIn(verdict{})
		}
	})
}

// endRaceLocked returns what the race has got for the caller, which may be nothing.
func (k *check) endRaceLocked() (*conn, error) {
	racer := k.racer
	k.over, k.racer = true, nil
	if racer == nil {
		return nil, nil
	}
	if racer.state.Queued() {
		racer.state.Leave(sched.Elsewhere)
		k.conn.reg.waiters.remove(racer.id)
	}
	return racer.conn, racer.err
}

// finish acts on the end of a check whose caller has waited for it.
func (k *check) finish(q *request, o *outcome) (*conn, *waiter, error) {
	c, r := k.conn, k.conn.reg
	reusable := k.race.End()
	report := sched.Check{Late: errors.Is(o.err, context.DeadlineExceeded)}
	var left error // why the caller can take no other connection
	if o.err != nil {
		left = q.whyLeft(o.err)
		report.CallerLeft, report.GaveUp = left != nil, isClosed(q.done)
	}

	r.lock()
	defer r.unlock()
	var rival *conn
	var refusal error
	if reusable {
		k.request.caller = caller{}
	} else {
		rival, refusal = k.endRaceLocked()
		c.check = nil
	}
	if c.slot.Killed() {
		refusal = c.pool.blockedErrorLocked()
	}
	report.Unwanted = rival != nil || refusal != nil
	q.waited = q.waited || r.now >= k.lateAt
	lent, why := c.slot.Checked(&q.Request, k.reportLocked(report, o))
	if lent {
		c.lentLocked(&q.caller, q.Arrived)
		return c, nil, nil
	}
	defer k.noteFailureLocked(o, why) // The caller is in the queue by then, so a refused password counts as its own.

	switch {
	case rival != nil && errors.Is(left, errExited):
		r.afterUnlock(func() { rival.checkIn(verdict{}) })
		return nil, nil, left
	case rival != nil:
		return rival, nil, nil
	case refusal != nil:
		return nil, nil, refusal
	case left != nil:
		return nil, nil, c.pool.pingErrorLocked(left)
	}
	q.waited = true
	return nil, q.enqueueLocked(), nil
}

// whyLeft returns why the caller of a failed ping can take no other connection, or nil.
func (q *request) whyLeft(pingErr error) error {
	switch {
	case errors.Is(pingErr, errExited):
		return pingErr // Its goroutine is ending.
	case q.ctx.Err() == nil && isClosed(q.leave):
		return driverapi.ErrLeft
	}
	return q.ctx.Err()
}

func (p *keyPool) pingErrorLocked(cause error) error {
	return fmt.Errorf("pconn: ping of %s: %w%s", p.name, cause, slowness(p.server.state.State()))
}

// reportLocked completes what the scheduler is to be told.
func (k *check) reportLocked(report sched.Check, o *outcome) sched.Check {
	if o.adopted {
		k.conn.pool.server.counters.moves++
	}
	report.Began, report.Failed, report.Adopted, report.Session = k.began, o.err != nil, o.adopted, o.session
	report.Late = report.Late || k.conn.reg.now >= k.lateAt
	return report
}

func (k *check) noteFailureLocked(o *outcome, why sched.CloseReason) {
	p := k.conn.pool
	switch why {
	case sched.ClosedMoveFailed:
		p.server.counters.moveErrors++
		p.server.lastMoveError = o.failure
	case sched.ClosedPingFailed:
		p.server.counters.pingFailures++
		p.reg.log.Warn("pconn: a connection failed its ping and is being replaced", "pool", p.name, "error", o.failure)
	default:
	}
	if o.refusal != nil && !k.conn.slot.Retired() {
		p.dialFailedLocked(o.refusal, k.began)
	}
}

// runApart runs the check on a goroutine of its own, so that it can go on if the caller leaves.
func (k *check) runApart(q *request, ping lateping.Ping) (*conn, *waiter, error) {
	c, r := k.conn, k.conn.reg
	o, ended := new(outcome), make(chan struct{})
	k.race.Begin(ping)
	go c.pool.guard(func() error { return k.adoptAndPing(o) }, func(err error) {
		o.err = err
		close(ended)
	})
	select {
	case <-ended:
		return k.finish(q, o)
	case <-q.done:
	case <-q.leave:
	}

	left := q.whyLeft(nil)
	r.lock()
	defer r.unlock()
	rival, _ := k.endRaceLocked()
	c.check = nil
	timeLeft := min(c.slot.Orphan(k.began), c.pool.settings.dialTimeout)
	c.backgroundLocked(timeLeft, func(ctx context.Context) error {
		defer context.AfterFunc(ctx, k.race.BreakOff)()
		<-ended
		return nil
	}, func(error) {
		r.afterUnlock(func() { k.race.End() })
		k.noteFailureLocked(o, c.slot.OrphanChecked(k.reportLocked(sched.Check{}, o)))
	})
	if rival != nil {
		return rival, nil, nil
	}
	return nil, nil, c.pool.pingErrorLocked(left)
}
