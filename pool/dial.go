package pool

import (
	"context"
	"math/rand/v2"
	"time"

	"github.com/pconn/pconn/pool/internal/health"
)

// dialLocked takes a slot and dials into it. The dial belongs to no caller: whoever is
// first in the pool's queue when it ends gets the connection. So of the context of the
// caller who caused it, only what a Trace passes on reaches the connector.
func (l *lane) dialLocked(caller context.Context, now instant) {
	p, r := l.pool, l.pool.reg
	c := l.newConnLocked(now)
	p.server.counters.dials++
	p.server.noteDialLocked()

	var limits ServerLimits
	var movable bool
	var failure *dialError
	c.backgroundLocked(p.settings.dialTimeout, func(ctx context.Context) (err error) {
		ctx = context.WithValue(r.traceDialStart(ctx, caller), slotKey{}, slot{c})
		if c.resource, err = p.dialer.dial(ctx, slot{c}); err != nil {
			failure = p.newDialError(err)
			failure.fault = p.dialer.classify(err)
			r.traceDial(l, now, failure)
			return err
		}
		limits, movable = c.resource.limits(), c.resource.movable()
		r.traceDial(l, now, nil)
		return nil
	}, func(err error, now instant) {
		if err == nil {
			c.movable = movable
			c.landLocked(limits, now)
			return
		}
		if failure == nil {
			failure = p.newDialError(err) // It is guard's own error.
		}
		// A hung dial has been reported or retired, and an outgrown one is tried again with more room.
		report := c.state != hung && !c.outgrown && !r.closed
		if c.resource == nil {
			c.freeLocked()
		} else {
			c.closeLocked(closedDirty)
		}
		if report {
			c.dialFailedLocked(failure, now)
		}
	})
}

// landLocked brings a new connection into the pool.
func (c *conn) landLocked(limits ServerLimits, now instant) {
	p, s := c.pool, c.pool.server
	s.counters.dial.observe(now - c.since)
	s.health.DialSucceeded(c.since, now)
	p.health = health.Key{}
	p.lastError = ""
	p.coldSince = never

	life := p.settings.maxLifetime
	c.landed, c.answered = now, now
	c.expires = now + life - rand.N(life/10+1)
	c.serverIdle = limits.safeIdleTime()
	if limits.MaxConns > 0 {
		s.accepts = limits.MaxConns
		s.updateLimitLocked()
	}

	// It serves once even if a limit has dropped meanwhile: closing it would not help sooner.
	c.parkLocked(now)
	l := p.nextLaneLocked(now)
	if l == nil || c.retired() || s.paused {
		c.putLocked(now)
		return
	}
	w := l.line.Front().Waiter
	c.isNew = true
	c.lendLocked(&w.request, now)
	w.serveLocked(c, now)
	if w.silent {
		p.closeSuspectsLocked(w.silentSince)
	}
}

// dialFailedLocked backs off whoever the failure belongs to.
func (c *conn) dialFailedLocked(err *dialError, now instant) {
	p, s := c.pool, c.pool.server
	err.number = p.reg.nextNumberLocked()
	s.counters.dialErrors++
	p.lastError = err.Error()
	p.reg.log.Warn("pconn: a dial failed", "pool", p.name, "error", p.lastError)

	switch err.fault {
	case FaultServer:
		s.health.Unreachable(&p.health, len(s.pools), err, c.since, now)
	case FaultServerFull:
		s.health.Full(err, s.budget.Used, c.since, now)
		s.updateLimitLocked()
	case FaultAccountFull:
		p.accountFullLocked(err, now)
	default:
		p.health.Refuse(err, now)
		p.warm = false // Or a key whose password has changed would knock for good.
	}
	if s.health.Refuses(now) {
		s.waitersChangedLocked()
	}
}

// safeIdleTime returns how long a connection may lie idle, with a margin before the server drops it.
func (l ServerLimits) safeIdleTime() time.Duration {
	if l.IdleTimeout <= 0 {
		return forever
	}
	return min(l.IdleTimeout-l.IdleTimeout/10, forever)
}
