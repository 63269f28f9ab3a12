package pool

import (
	"context"
	"slices"
	"sync/atomic"
	"time"

	"github.com/pconn/pconn/internal/borrow"
	"github.com/pconn/pconn/pool/internal/sched"
)

// conn is a connector's connection, in the slot that the scheduler has given it.
type conn struct {
	reg      *Registry
	slot     *sched.Conn
	resource resource      // set once, by the dial
	lease    atomic.Uint64 // the number of the one lease that may still end

	// These change only while the connection is idle or in the hands of one caller, so
	// that caller reads them without the lock.
	pool                *keyPool
	mustAdopt, mustPing bool
	pingsApart, isKept  bool
	isNew, hasMoved     bool // how it came to its caller
	check               *check

	lent       bool
	justDialed bool // its dial is being reported
	joined     bool // holders of another pool use it too
	isClosing  bool
	isFreed    bool
	lentAt     instant
	borrower   borrower
	leakTimer  *time.Timer
	cancel     context.CancelFunc // of the connector's call in the background
	spares     []*spare
	claimants  map[*keyPool]int // how many claims each has on it
	untilFreed []claim
}

// borrower is what a lease remembers of its caller.
type borrower struct {
	class      string
	done       <-chan struct{} // of its context
	task       *borrow.Ledger  // or nil
	tenantCall *tenantCall     // or nil
}

// grantedLocked follows the scheduler's grant to a caller who came at that time.
func (c *conn) grantedLocked(k *caller, arrived instant) {
	c.mustAdopt, c.mustPing = c.slot.Checks()
	c.isNew, c.hasMoved = c.justDialed, c.pool != k.pool
	if c.hasMoved {
		c.pool = k.pool
		if !c.mustAdopt {
			c.pool.server.counters.moves++
		}
	}
	if c.mustAdopt || c.mustPing {
		c.pingsApart, c.isKept = c.slot.PingsApart(), c.slot.IsKept()
		return
	}
	c.lentLocked(k, arrived)
}

func (c *conn) lentLocked(k *caller, arrived instant) {
	r := c.reg
	c.lent, c.lentAt = true, r.now
	c.borrower = k.borrower
	c.mustAdopt, c.mustPing = false, false
	k.tenantCall.countLeases(+1)
	if k.task != nil {
		r.taskLeases[k.task] = append(r.taskLeases[k.task], c.slot)
	}
	c.pool.server.counters.wait.observe(r.now - arrived)
	if c.pool.talliesLeases() {
		c.pool.tally.countCheckout(r.now - arrived)
	}
}

// endLeaseLocked returns how long the lease has lasted.
func (c *conn) endLeaseLocked() (held time.Duration) {
	r := c.reg
	c.lent, c.joined = false, false
	c.borrower.tenantCall.countLeases(-1)
	if task := c.borrower.task; task != nil {
		c.borrower.task = nil
		r.taskLeases[task] = slices.DeleteFunc(r.taskLeases[task], func(slot *sched.Conn) bool { return slot == c.slot })
		if len(r.taskLeases[task]) == 0 {
			delete(r.taskLeases, task)
		}
	}
	if c.leakTimer != nil {
		c.leakTimer.Stop()
		c.leakTimer = nil
	}
	held = r.now - c.lentAt
	c.pool.server.counters.hold.observe(held)
	if c.pool.talliesLeases() {
		c.pool.tally.countReturn(held)
	}
	return held
}

// slowClose is how long waiters count on a close, before another connection goes for them.
const slowClose = time.Second

// closeLocked closes the connection in the background, and then frees its slot.
func (c *conn) closeLocked(why sched.CloseReason) {
	p := c.pool
	c.isClosing = true
	p.server.countCloseLocked(p, why)
	if c.lent { // An operator or Shutdown has ended the lease.
		class, held := c.borrower.class, c.endLeaseLocked()
		c.reg.afterUnlock(func() { p.traceReturn(class, held) })
	}
	c.backgroundLocked(slowClose, func(context.Context) error {
		if why == sched.ClosedByKill {
			p.guard(c.resource.abort, func(error) {})
		}
		return c.resource.close()
	}, func(error) { c.freeLocked() }) // After an error there is no more to do either.
}

func (c *conn) freeLocked() {
	c.isFreed = true
	c.slot.Freed()
	c.reg.conns.remove(c.slot.ID())
	for _, k := range c.untilFreed {
		k.endLocked()
	}
	c.untilFreed = nil
	c.reg.freedLocked()
}

func (c *conn) cleanLocked() {
	c.backgroundLocked(c.pool.settings.pingTimeout, c.resource.clean, func(err error) {
		if err != nil {
			c.slot.Close(sched.ClosedDirty)
		} else {
			c.slot.Readied()
		}
	})
}
