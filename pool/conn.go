package pool

import (
	"context"
	"sync/atomic"
	"time"
)

// state is where a connection is in its life. Each counts against all three limits.
type state uint8

const (
	gone     state = iota // before the dial and after the close; holds no slot
	dialing               // the connector is dialing
	idle                  // in the pool
	checking              // a caller is pinging it
	inUse                 // a borrower has it
	cleaning              // the connector is resetting it
	closing               // the connector is closing it
	hung                  // the connector is in a call that nobody waits for any more
	states
)

// conn is a slot in the budgets, and the connection that fills it.
type conn struct {
	pool     *keyPool
	resource resource      // set once, by the dial
	lease    atomic.Uint64 // the number of the one lease that may still end

	// These belong to the caller who was granted the connection.
	mustPing bool
	pinger   *pinger

	state      state
	outgrown   bool // it needs more sockets than it could get
	claimed    bool // another pool of its account needs its place
	weight     int
	generation int
	since      instant // when it began dialing, became idle or was lent
	answered   instant // it is known to have worked at or after this time
	expires    instant
	serverIdle time.Duration // how long its server lets it be idle
	borrower   stack         // while a leak may yet be reported

	inPool, inAccount, poolIdle, serverIdleLink, processIdle link[conn]
}

// newConnLocked takes a slot in all three limits.
func (p *keyPool) newConnLocked(now instant) *conn {
	c := &conn{pool: p, generation: p.generation, since: now}
	c.inPool.item, c.inAccount.item, c.poolIdle.item, c.serverIdleLink.item, c.processIdle.item = c, c, c, c, c
	p.conns.pushBack(&c.inPool)
	c.joinAccountLocked()
	c.setWeightLocked(p.weight)
	return c
}

// freeLocked gives the slot back. That happens only once the socket is closed, so
// the server never sees more than the budget.
func (c *conn) freeLocked() {
	p, r := c.pool, c.pool.reg
	c.setStateLocked(gone)
	c.setWeightLocked(0)
	p.conns.remove(&c.inPool)
	c.leaveAccountLocked()
	if r.closed && r.budget.used == 0 {
		close(r.drained)
	}
}

func (c *conn) setWeightLocked(weight int) {
	c.pool.server.budget.used += weight - c.weight
	c.pool.reg.budget.used += weight - c.weight
	c.tallyLocked(-1)
	c.weight = weight
	c.tallyLocked(+1)
}

// setStateLocked is the only place where a state, and what is derived from it, changes.
func (c *conn) setStateLocked(to state) {
	p := c.pool
	if c.state == idle {
		p.idle.remove(&c.poolIdle)
		p.server.budget.idle.remove(&c.serverIdleLink)
		p.reg.budget.idle.remove(&c.processIdle)
	}
	c.tallyLocked(-1)
	c.state = to
	c.tallyLocked(+1)
	if to == idle {
		p.idle.pushBack(&c.poolIdle)
		p.server.budget.idle.pushBack(&c.serverIdleLink)
		p.reg.budget.idle.pushBack(&c.processIdle)
	}
}

func (c *conn) tallyLocked(sign int) {
	p, s := c.pool, c.pool.server
	p.count[c.state] += sign
	switch c.state {
	case dialing:
		s.dialing += sign
		s.busy += sign * c.weight
	case checking, inUse, cleaning:
		s.busy += sign * c.weight
	case closing:
		s.budget.closing += sign * c.weight
		p.reg.budget.closing += sign * c.weight
	default:
	}
}

// slowClose is how long waiters count on a close, before another connection goes for them.
const slowClose = time.Second

// closeLocked closes the connection in the background, and then frees its slot.
func (c *conn) closeLocked(why closeReason) {
	c.pool.server.counters.closes[why]++
	c.setStateLocked(closing)
	c.backgroundLocked(slowClose,
		func(context.Context) error { return c.resource.close() },
		func(error, instant) { c.freeLocked() }) // After an error there is no more to do either.
}
