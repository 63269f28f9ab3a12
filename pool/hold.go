package pool

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"
)

// hold is a call of Registry.Hold that has not been released, or a fleet's rule.
type hold struct {
	match   Match
	ofFleet bool
	drained bool
	// pools are those that it waits for, until it has drained. Each is pinned.
	pools      []*keyPool
	missedKill *keyPool // one of them, or nil
}

// Hold makes new callers of the keys that match wait, within their deadlines and WaitTimeout. It
// returns once the leases of those keys have ended, and their cancelled work is dead. That is
// the time to move a tenant. A request that has a lease may take more meanwhile, if they have its
// context from [WithTenant] or belong to its scope.
//
// release makes all routers forget their routes to those keys, and lets the callers go on. It may
// be called again.
//
// If ctx ends first, or work that was cancelled in the last 10 s could not be killed, nothing
// stays held, and the error says who or why. release then does nothing.
func (r *Registry) Hold(ctx context.Context, m Match) (release func(), err error) {
	var h *hold
	err = r.act(m, func(m Match) error {
		own := slices.DeleteFunc(slices.Clone(r.holds), func(h *hold) bool { return h.ofFleet })
		if len(own) == maxRules {
			return errTooManyRules
		}
		h = &hold{match: m}
		r.addHoldLocked(h)
		return nil
	})
	if err != nil {
		return func() {}, err
	}
	if err := r.drain(ctx, h); err != nil {
		r.lift(h)
		if errors.Is(err, ErrShutdown) {
			return func() {}, err
		}
		return func() {}, fmt.Errorf("pconn: %v is not held, since %w", h.match, err)
	}
	return sync.OnceFunc(func() { r.release(h) }), nil
}

// addHoldLocked puts a hold in force. A call of drain must follow.
func (r *Registry) addHoldLocked(h *hold) {
	r.holds = append(r.holds, h)
	for _, p := range r.matchingLocked(h.match) {
		if h.covers(p) {
			h.awaitLocked(p)
			p.updateAccessLocked()
		}
	}
}

// drain waits until the work under a hold has ended, or says why it has not.
func (r *Registry) drain(ctx context.Context, h *hold) error {
	r.await(ctx, func() bool {
		h.drained = !slices.ContainsFunc(h.pools, (*keyPool).isAtWorkLocked)
		return h.drained
	})
	return r.stopDraining(h, ctx.Err())
}

func (r *Registry) release(h *hold) {
	r.forgetRoutes(h.match)
	r.lift(h)
}

// covers leaves watchers out. They do none of a tenant's work, and the others depend on them.
func (h *hold) covers(p *keyPool) bool { return h.match.covers(p) && !p.watches }

func (h *hold) awaitLocked(p *keyPool) {
	if p.reg.now < p.missedKillUntil {
		h.missedKill = p
	}
	h.pools = append(h.pools, p)
	p.state.Pin()
}

// isAtWorkLocked tells whether anything of the pool's may yet reach its server.
func (p *keyPool) isAtWorkLocked() bool {
	if p.reportsSharedUse { // Its clients may be working for other pools alone.
		return p.claims > 0
	}
	return p.state.IsAtWork() || p.extraLogins > 0 || p.claims > 0
}

// stopDraining returns why the hold has failed, or nil.
func (r *Registry) stopDraining(h *hold, ctxErr error) (err error) {
	r.lock()
	defer r.unlock()
	switch {
	case r.closed && !h.ofFleet: // A fleet still needs to know when the work has ended.
		err = ErrShutdown
	case !h.drained:
		err = fmt.Errorf("work was still under way (%s); wait longer, or end it with Registry.Kill: %w", h.describeWorkLocked(), ctxErr)
	case h.missedKill != nil:
		err = fmt.Errorf("cancelled work of %s could not be killed, and may still be running on the server; the log says why, unless NoKill is set",
			h.missedKill.name)
	}
	pools := h.pools
	h.pools, h.drained = nil, true
	for _, p := range pools {
		p.state.Unpin(false)
	}
	return err
}

func (h *hold) describeWorkLocked() string {
	const most = 10
	var busy []string
	for _, p := range h.pools {
		switch {
		case !p.isAtWorkLocked() || len(busy) == most:
		case p.seating.count() > 0:
			busy = append(busy, fmt.Sprintf("%s has %d handles of a shared client open", p.name, p.seating.count()))
		case p.claims > 0:
			busy = append(busy, p.name+" has cancelled work that is being killed")
		default:
			state := p.state.State()
			busy = append(busy, fmt.Sprintf("%s has %d leases out, the oldest for %v, and %d connections closing",
				p.name, state.InUse, state.OldestLease.Round(time.Millisecond), state.Closing))
		}
	}
	return strings.Join(busy, "; ")
}

func (r *Registry) lift(h *hold) {
	r.lock()
	defer r.unlock()
	r.holds = slices.DeleteFunc(r.holds, func(other *hold) bool { return other == h })
	r.updateAccessLocked(h.match)
}

// joinHoldsLocked has the holds that are draining wait for a pool that has just been registered.
func (p *keyPool) joinHoldsLocked() {
	for _, h := range p.reg.holds {
		if !h.drained && h.covers(p) {
			h.awaitLocked(p)
		}
	}
}

func (p *keyPool) isHeldLocked() bool {
	return slices.ContainsFunc(p.reg.holds, func(h *hold) bool { return h.covers(p) })
}

func (p *keyPool) isHeldByFleetLocked() bool {
	return slices.ContainsFunc(p.reg.holds, func(h *hold) bool { return h.ofFleet && h.covers(p) })
}

// isDrainedLocked tells whether a hold has been told that the pool is quiet. From then on, nobody passes.
func (p *keyPool) isDrainedLocked() bool {
	return slices.ContainsFunc(p.reg.holds, func(h *hold) bool { return h.drained && h.covers(p) })
}

// missedKillTime is how long work that could not be killed fails a later hold.
const missedKillTime = 10 * time.Second

func (p *keyPool) noteMissedKillLocked() {
	p.missedKillUntil = p.reg.now + missedKillTime
	for _, h := range p.reg.holds {
		if !h.drained && h.covers(p) {
			h.missedKill = p
		}
	}
}
