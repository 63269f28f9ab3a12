package pool

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/pconn/pconn/internal/driverapi"
	"github.com/pconn/pconn/pool/internal/budget"
)

// slot is a connection's place in the budgets, as its connector sees it.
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
	if c.state == gone || c.state == closing {
		return errors.New("pconn: the connection is closed")
	}
	p := c.pool
	weight = min(weight, noLimit)
	more := weight - (c.weight - len(c.spares))
	if more <= 0 {
		return nil
	}
	p.weight = max(p.weight, weight)
	p.changedLocked()
	c.outgrown = !p.fitsLocked(more) || c.lane != nil && c.lane.classRoomLocked() < more
	switch {
	case !c.outgrown:
		c.recountLocked(func() { c.weight += more })
		return nil
	case c.state == idle:
		c.closeLocked(closedOverLimit)
	case !slices.ContainsFunc(p.rooms, func(b *room) bool { return weight > b.Limit }):
		for _, b := range p.rooms {
			b.makeRoomLocked(more, nil, 0)
		}
	}
	return fmt.Errorf("pconn: no room in the budget for a connection of %s to grow to %d sockets", p.name, weight)
}

// spare is a socket that a connection can do without.
type spare struct {
	recall  func() // nil once it has been called
	counted bool   // in conn.recalled
}

// Extend implements driverapi.Slot.
func (s slot) Extend(recall func()) (release func(), ok bool) {
	c, r := s.conn, s.conn.reg
	r.lock()
	defer r.unlock()
	p := c.pool
	if c.lane == nil || r.closed || p.wantedByOthersLocked() || c.lane.classRoomLocked() < 1 {
		return nil, false
	}
	if !p.fitsLocked(1) {
		for _, b := range p.rooms {
			b.makeRoomLocked(min(1, b.Limit), nil, p.sockets+1)
		}
		p.server.peakDemand = max(p.server.peakDemand, p.server.queue.Demand()+1)
		return nil, false
	}
	sp := &spare{recall: recall}
	c.recountLocked(func() { c.weight++ })
	c.spares = append(c.spares, sp)
	r.extended.PushBack(&c.extended)
	return func() { c.release(sp) }, true
}

func (c *conn) release(sp *spare) {
	c.reg.lock()
	defer c.reg.unlock()
	i := slices.Index(c.spares, sp)
	if i < 0 || c.state == gone {
		return
	}
	c.uncountLocked(sp)
	c.spares = slices.Delete(c.spares, i, i+1)
	c.recountLocked(func() { c.weight-- })
	if len(c.spares) == 0 {
		c.reg.extended.Remove(&c.extended)
	}
}

func (c *conn) uncountLocked(sp *spare) {
	if sp.counted && c.state != gone {
		sp.counted = false
		c.recountLocked(func() { c.recalled-- })
	}
}

// recallLocked asks a spare socket back from the pool that has the most sockets, if that
// is more than richerThan. It tells whether there was one.
func (r *Registry) recallLocked(richerThan int, helps func(*conn) bool) bool {
	var from *conn
	var sp *spare
	for c := range r.extended.All {
		i := slices.IndexFunc(c.spares, func(sp *spare) bool { return sp.recall != nil })
		if sockets := c.pool.sockets - c.recalled; i >= 0 && sockets > richerThan && helps(c) {
			from, sp, richerThan = c, c.spares[i], sockets
		}
	}
	if from == nil {
		return false
	}
	recall := sp.recall
	sp.recall, sp.counted = nil, true
	from.recountLocked(func() { from.recalled++ })
	go from.pool.guard(func() error { recall(); return nil }, func(error) {})
	// A socket that is at work may not come back soon, so nobody counts on it for long.
	time.AfterFunc(grace, func() {
		r.lock()
		defer r.unlock()
		from.uncountLocked(sp)
	})
	return true
}

// Overdraw implements driverapi.Slot.
func (s slot) Overdraw() (release func()) {
	r := s.conn.reg
	r.lock()
	defer r.unlock()
	counters := r.countersLocked(s.conn.pool.settings.server)
	counters.extraDials++
	counters.extra++
	r.extra++
	return sync.OnceFunc(func() {
		r.lock()
		defer r.unlock()
		counters.extra--
		r.extra--
		r.freedLocked()
	})
}

// roomyLimit is the least limit that can spare a socket for a borrower who is not using it.
const roomyLimit = 8

// WorthHolding implements driverapi.Slot.
func (s slot) WorthHolding() bool {
	c := s.conn
	c.reg.lock()
	defer c.reg.unlock()
	p := c.pool
	if c.state != inUse || c.retired() || c.claimed || p.blockedLocked() || p.server.paused {
		return false
	}
	small := func(b *room) bool { return b.Limit < roomyLimit }
	crowded := func(b *room) bool { return b.held >= b.Limit-b.Limit/4 }
	return c.lane.class.Held+c.lane.classRoomLocked() >= roomyLimit && !slices.ContainsFunc(p.rooms, small) && slices.ContainsFunc(p.rooms, crowded)
}

// KillMissed implements driverapi.Slot.
func (s slot) KillMissed() {
	r := s.conn.reg
	r.lock()
	defer r.unlock()
	r.countersLocked(s.conn.pool.settings.server).killMisses++
}

func (h *handle) join(c *conn) error {
	r := c.reg
	if h.reg != r {
		return driverapi.ErrRetired
	}
	now := r.lock()
	defer r.unlock()
	p, err := h.findLocked()
	switch {
	case err != nil:
		return err
	case p.blockedLocked():
		return p.blockedError()
	case c.state != inUse || c.retired() || c.born < p.retiredAt || c.claimed || p.server.paused || !slices.Equal(p.rooms, c.pool.rooms):
		return driverapi.ErrRetired
	}
	c.joined = c.joined || p.key.Database != c.pool.key.Database
	for _, b := range p.rooms {
		if now-max(b.starvedSince, c.since) >= budget.Patience {
			return driverapi.ErrWanted
		}
	}
	return nil
}
