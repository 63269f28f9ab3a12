package pool

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/pconn/pconn/internal/driverapi"
)

// slot is a connection's place in the budgets, as its connector sees it. It implements driverapi.Slot.
type slot struct{ conn *conn }

// slotKey finds the slot in the context of a dial.
type slotKey struct{}

// Grow raises the weight of a connection, for a connector that finds it needs more
// sockets. The context is the one that Dial got for that connection, and works here
// until the connection is closed. Later connections of the pool start at that weight.
//
// Grow never waits. If it returns an error, the sockets must not be opened. A Dial that
// then fails is repeated once there is room. A connection in use may try again, and is
// otherwise closed when it is returned.
func Grow(dialCtx context.Context, weight int) error {
	s, ok := dialCtx.Value(slotKey{}).(slot)
	if !ok {
		return errors.New("pconn: Grow needs the context that the pool passed to Dial")
	}
	c := s.conn
	c.reg.lock()
	defer c.reg.unlock()
	if !c.slot.IsOpen() {
		return errors.New("pconn: the connection is closed")
	}
	if weight = min(weight, noLimit); !c.slot.Grow(weight) {
		return fmt.Errorf("pconn: no room in the budget for a connection of %s to grow to %d sockets", c.pool.name, weight)
	}
	return nil
}

// spare is a socket that a connection can do without.
type spare struct {
	recall func() // nil once it has been called
}

func (s slot) Extend(recall func()) (release func(), ok bool) {
	c := s.conn
	c.reg.lock()
	defer c.reg.unlock()
	if !c.slot.Extend() {
		return nil, false
	}
	taken := &spare{recall}
	c.spares = append(c.spares, taken)
	return func() { c.release(taken) }, true
}

func (c *conn) release(s *spare) {
	c.reg.lock()
	defer c.reg.unlock()
	if i := slices.Index(c.spares, s); i >= 0 && !c.isFreed {
		c.spares = slices.Delete(c.spares, i, i+1)
		c.slot.ReleaseSpare(s.recall == nil)
	}
}

func (c *conn) recallLocked() {
	s := c.spares[slices.IndexFunc(c.spares, func(s *spare) bool { return s.recall != nil })]
	recall := s.recall
	s.recall = nil
	go c.pool.guard(func() error { recall(); return nil }, func(error) {})
}

func (s slot) Overdraw() (release func()) {
	r := s.conn.reg
	r.lock()
	defer r.unlock()
	p := s.conn.pool
	counters := r.countersLocked(p.settings.server)
	p.extraLogins++
	counters.extraDials++
	counters.extra++
	r.extra++
	return sync.OnceFunc(func() {
		r.lock()
		defer r.unlock()
		p.extraLogins--
		counters.extra--
		r.extra--
		r.freedLocked()
	})
}

func (s slot) KillMissed() {
	r := s.conn.reg
	r.lock()
	defer r.unlock()
	r.countersLocked(s.conn.pool.settings.server).killMisses++
	s.leftRunningLocked()
}

func (s slot) LeftRunning() {
	s.conn.reg.lock()
	defer s.conn.reg.unlock()
	s.leftRunningLocked()
}

func (s slot) leftRunningLocked() {
	s.conn.pool.noteMissedKillLocked()
	for p := range s.conn.claimants {
		p.noteMissedKillLocked()
	}
}

// join implements Join of driverapi.Port.
func (h *handle) join(c *conn) error {
	r := h.reg
	if c.reg != r {
		return driverapi.ErrRetired
	}
	r.lock()
	defer r.unlock()
	p, err := h.findLocked()
	switch {
	case err != nil:
		return err
	case p.refusesLocked():
		return p.blockedErrorLocked()
	case !c.lent || !c.slot.MayBeJoinedBy(&p.state):
		return driverapi.ErrRetired
	}
	c.joined = c.joined || p.key.Database != c.pool.key.Database
	if c.slot.IsWanted() {
		return driverapi.ErrWanted
	}
	return nil
}
