package pool

import (
	"context"
	"errors"
	"time"

	"github.com/pconn/pconn/internal/borrow"
	"github.com/pconn/pconn/internal/driverapi"
	"github.com/pconn/pconn/pool/internal/sched"
)

// A shared client is lent once, for all of its holders. So a lease cannot tell who is at work, and
// must never wait for one holder's sake. Each holder takes a seat instead, in its own pool. Seats
// are what Hold keeps back and waits for, and what a tenant's counters count.

// seat implements driverapi.Seat.
type seat struct {
	claim
	takenAt    instant
	tenantCall *tenantCall // or nil
}

// seating is a pool's part in shared clients.
type seating struct {
	taken         map[*conn]int
	waiting       int           // for the end of a hold
	accessChanged chan struct{} // wakes those; nil while nobody waits
}

func (s *seating) wake() {
	if s.accessChanged != nil {
		close(s.accessChanged)
		s.accessChanged = nil
	}
}

func (s *seating) count() (seats int) {
	for _, n := range s.taken {
		seats += n
	}
	return seats
}

// guest is what a context says of a caller who wants a seat.
type guest struct {
	tenantCall *tenantCall    // or nil
	task       *borrow.Ledger // or nil
}

func guestOf(ctx context.Context) guest {
	task, _ := borrow.Task(ctx)
	return guest{tenantCallOf(ctx), task}
}

func (g guest) isHeldBackLocked(p *keyPool) bool {
	if !p.isHeldLocked() {
		return false
	}
	hasLease := g.tenantCall.holdsLeases()
	for task := g.task; task != nil; task = task.Parent() {
		hasLease = hasLease || len(p.reg.taskLeases[task]) > 0
	}
	holdWaitsForIt := hasLease && !p.isDrainedLocked()
	return !holdWaitsForIt
}

// findOpenLocked is findLocked for a pool that must not be blocked.
func (h *handle) findOpenLocked() (*keyPool, error) {
	p, err := h.findLocked()
	if err == nil && p.refusesLocked() {
		return nil, p.blockedErrorLocked()
	}
	return p, err
}

// approach implements Approach of driverapi.Port.
func (h *handle) approach(ctx context.Context, call driverapi.Call) (driverapi.Circle, error) {
	r, g := h.reg, guestOf(ctx)
	r.lock()
	defer r.unlock()
	arrived := r.now - call.Waited
	for {
		p, err := h.findOpenLocked()
		if err != nil {
			return driverapi.Circle{}, err
		}
		if !g.isHeldBackLocked(p) {
			return p.circleLocked(), nil
		}
		if err := p.awaitAccessLocked(ctx, call.Leave, arrived); err != nil {
			return driverapi.Circle{}, err
		}
	}
}

// awaitAccessLocked gives up the lock while it waits.
func (p *keyPool) awaitAccessLocked(ctx context.Context, leave <-chan struct{}, arrived instant) (err error) {
	r := p.reg
	if p.seating.accessChanged == nil {
		p.seating.accessChanged = make(chan struct{})
	}
	accessChanged := p.seating.accessChanged
	p.seating.waiting++
	p.state.Pin()
	timeout := time.NewTimer(p.settings.waitTimeout - (r.now - arrived))
	defer timeout.Stop()
	r.unlock()

	timedOut := false
	select {
	case <-accessChanged:
	case <-r.Done():
	case <-leave:
		err = driverapi.ErrLeft
	case <-timeout.C:
		timedOut = true
	case <-ctx.Done():
		err = ctx.Err()
		timedOut = errors.Is(err, context.DeadlineExceeded)
	}

	r.lock()
	if timedOut {
		p.server.counters.timeouts++
		k := caller{pool: p}
		err = k.timeoutErrorLocked(&sched.Obstacle{OnHold: true, Holder: sched.NoID}, r.now-arrived, err)
	}
	p.seating.waiting--
	p.state.Unpin(false)
	return err
}

func (p *keyPool) circleLocked() (circle driverapi.Circle) {
	for _, c := range p.reg.caps {
		if c.match.covers(p) {
			circle.Caps += c.match.String() + ";"
			circle.IsTenantsOwn = circle.IsTenantsOwn || c.match.Tenant != ""
		}
	}
	return circle
}

// takeSeat implements TakeSeat of driverapi.Port.
func (h *handle) takeSeat(ctx context.Context, c *conn, waited time.Duration) (driverapi.Seat, error) {
	r, g := h.reg, guestOf(ctx)
	r.lock()
	defer r.unlock()
	p, err := h.findOpenLocked()
	if err != nil {
		return nil, err
	}
	if !c.lent || g.isHeldBackLocked(p) {
		return nil, driverapi.ErrRetired
	}
	if p.seating.taken == nil {
		p.seating.taken = map[*conn]int{}
	}
	p.seating.taken[c]++
	g.tenantCall.countLeases(+1)
	if p.tally != nil {
		p.tally.countCheckout(waited)
	}
	return &seat{p.claimLocked(c), r.now, g.tenantCall}, nil
}

func (s *seat) Linger() (release func()) {
	r := s.pool.reg
	r.lock()
	defer r.unlock()
	return s.pool.claimLocked(s.conn).ender()
}

func (s *seat) Leave() {
	p, c, r := s.pool, s.conn, s.pool.reg
	r.lock()
	defer r.unlock()
	countDown(p.seating.taken, c)
	s.tenantCall.countLeases(-1)
	if p.tally != nil {
		p.tally.countReturn(r.now - s.takenAt)
	}
	if c.isClosing && !c.isFreed { // The close kills what the holders have left.
		c.untilFreed = append(c.untilFreed, s.claim)
		return
	}
	s.endLocked()
}

// seatsOthersLocked tells whether the connection has a holder whom the match does not select.
func (c *conn) seatsOthersLocked(m Match) bool {
	for p := range c.claimants {
		if p.seating.taken[c] > 0 && !m.covers(p) {
			return true
		}
	}
	return false
}

// killSeatedLocked is Kill for the shared clients that the pool's holders have from other pools.
func (p *keyPool) killSeatedLocked(m Match) (leases int) {
	for c := range p.seating.taken {
		switch {
		case !c.lent || !c.slot.IsOpen(): // It has been killed already.
		case c.seatsOthersLocked(m):
			c.slot.Dismiss()
		default:
			c.slot.Close(sched.ClosedByKill)
			leases++
		}
	}
	return leases
}
