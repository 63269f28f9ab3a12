package pool

import (
	"context"
	"errors"
	"fmt"
	"runtime/debug"
	"time"
)

// grace is how long past its deadline a connector's call may take before it counts as hung.
const grace = 250 * time.Millisecond

var errExited = errors.New("the connector ended its goroutine")

// guard runs a connector's code and then done, also when that code panics or ends
// its goroutine. No slot is lost, since done always gets to account for it.
func (p *keyPool) guard(call func() error, done func(error)) {
	err := errExited
	defer func() {
		if v := recover(); v != nil {
			err = errors.New(p.redact(fmt.Sprint("the connector panicked: ", v)))
			p.reg.log.Error("pconn: a connector panicked", "pool", p.name, "error", err, "stack", string(debug.Stack()))
		}
		done(err)
	}()
	err = call()
}

// backgroundLocked runs a connector's code on a new goroutine, and then doneLocked.
// A call that ignores its timeout keeps the slot, but nobody waits for it any more.
func (c *conn) backgroundLocked(timeout time.Duration, call func(context.Context) error, doneLocked func(err error)) {
	p, r, began := c.pool, c.reg, c.reg.now
	ctx, cancel := context.WithTimeout(r.running, timeout)
	c.cancel = cancel
	finished := false
	watchdog := time.AfterFunc(timeout+grace, func() {
		r.lock()
		defer r.unlock()
		if !finished && c.slot.Hang() {
			p.dialFailedLocked(p.newDialError(context.DeadlineExceeded), began)
		}
	})
	go p.guard(func() error {
		defer cancel()
		return call(ctx)
	}, func(err error) {
		watchdog.Stop()
		r.lock()
		defer r.unlock()
		finished = true
		doneLocked(err)
	})
}
