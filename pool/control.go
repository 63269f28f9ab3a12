package pool

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/pconn/pconn/internal/driverapi"
	"github.com/pconn/pconn/internal/routers"
	"github.com/pconn/pconn/pool/internal/sched"
)

// act takes the lock for an action, and gives it the match in its canonical form.
func (r *Registry) act(m Match, actLocked func(Match) error) error {
	m, err := m.clean()
	if err != nil {
		return err
	}
	r.lock()
	defer r.unlock()
	if r.closed {
		return ErrShutdown
	}
	return actLocked(m)
}

func (r *Registry) matchingLocked(m Match) (pools []*keyPool) {
	for p := range r.allPools {
		if m.covers(p) {
			pools = append(pools, p)
		}
	}
	return pools
}

var errTooManyRules = fmt.Errorf("pconn: there are %d of those already; lift one, or use a wider match", maxRules)

// Block refuses the callers of all keys that match, present and future, with ErrBlocked,
// and retires their connections. Leases that are out go on; see [Registry.Kill].
func (r *Registry) Block(m Match) error {
	return r.act(m, func(m Match) error {
		if !slices.Contains(r.blocks, m) {
			if len(r.blocks) == maxRules {
				return errTooManyRules
			}
			r.blocks = append(r.blocks, m)
		}
		shutOutLocked(r.matchingLocked(m))
		return nil
	})
}

// shutOutLocked acts on a new block.
func shutOutLocked(pools []*keyPool) {
	for _, p := range pools {
		p.updateAccessLocked()
		p.state.Reset()
	}
}

// Unblock lifts the block of that same match. It is an error if there is none, while
// another block holds for some of its keys. A fleet's block stays.
func (r *Registry) Unblock(m Match) error {
	return r.act(m, func(m Match) error {
		if i := slices.Index(r.blocks, m); i >= 0 {
			r.blocks = slices.Delete(r.blocks, i, i+1)
			r.updateAccessLocked(m)
			return nil
		}
		for _, p := range r.matchingLocked(m) {
			if other, ok := p.firstOf(r.blocks); ok {
				return fmt.Errorf("pconn: there is no block on %v; unblock %v instead", m, other)
			}
			if other, ok := p.firstOf(r.enforcer.blocks); ok {
				return fmt.Errorf("pconn: this process has no block on %v; the block on %v is the fleet's, so %s", m, other, liftFleetRule)
			}
		}
		return nil
	})
}

// firstOf returns the first of the matches that covers the pool.
func (p *keyPool) firstOf(matches []Match) (Match, bool) {
	for _, m := range matches {
		if m.covers(p) {
			return m, true
		}
	}
	return Match{}, false
}

// updateAccessLocked follows a change to a block or a hold.
func (r *Registry) updateAccessLocked(m Match) {
	for _, p := range r.matchingLocked(m) {
		p.updateAccessLocked()
	}
}

// forgetRoutes has all routers ask again where the tenants are that they send to those keys.
func (r *Registry) forgetRoutes(m Match) {
	routers.Forget(driverapi.Selection{
		Registry: r.Done(), Server: m.Server, User: m.User, Database: m.Database, PersistID: m.PersistID, Tenant: m.Tenant,
	})
}

// Retire does for all keys that match what [Pool.Reset] does for one. Routers forget their routes to them.
func (r *Registry) Retire(m Match) error {
	return r.act(m, func(m Match) error {
		pools := r.matchingLocked(m)
		r.afterUnlock(func() { r.forgetRoutes(m) })
		r.retireLocked(m, pools)
		return nil
	})
}

func (r *Registry) retireLocked(m Match, pools []*keyPool) {
	for _, s := range r.servers {
		if m.coversServer(s.name) {
			s.state.NoteReset()
		}
	}
	for _, p := range pools {
		p.state.Reset()
	}
}

// Kill ends the leases that the keys that match have out now, and returns their number.
// Their connections are closed under the borrowers, and pconn's MySQL and MongoDB drivers
// kill what they were running. Block the keys first to keep them from starting again.
//
// A shared MongoDB client is only retired if it also serves a database or a tenant
// that the match leaves out.
func (r *Registry) Kill(m Match) (leases int, err error) {
	err = r.act(m, func(m Match) error {
		pools := r.matchingLocked(m)
		for _, p := range pools {
			leases += p.killLocked(m)
		}
		return nil
	})
	return leases, err
}

func (p *keyPool) killLocked(m Match) (leases int) {
	leases = p.killSeatedLocked(m)
	for _, slot := range p.state.Leases() {
		c := p.reg.conns.at(slot.ID())
		servesOtherDatabase := c.joined && m.Database != ""
		if servesOtherDatabase || c.seatsOthersLocked(m) {
			slot.Dismiss()
		} else {
			slot.Close(sched.ClosedByKill)
			leases++
		}
	}
	return leases
}

// Offboard ends the pools of the keys that match: it refuses their callers, stops their
// MinIdle, closes their connections as they come back, and then forgets them and the routes to them. If ctx ends
// first, it kills the leases that are left, and returns an error that wraps the context's.
//
// A later checkout starts afresh. To keep one out, use [Registry.Block].
func (r *Registry) Offboard(ctx context.Context, m Match) error {
	var leaving []*keyPool
	err := r.act(m, func(clean Match) error {
		pools := r.matchingLocked(clean)
		m, leaving = clean, pools
		for _, p := range pools {
			p.leaving++
			p.state.Pin()
			p.state.SetMaxOpen(p.settings.maxOpen)
			p.updateAccessLocked()
			p.state.Reset()
		}
		return nil
	})
	if err != nil {
		return err
	}
	r.await(ctx, func() bool {
		return !slices.ContainsFunc(leaving, func(p *keyPool) bool { return p.state.Conns() > 0 || p.claims > 0 })
	})
	cause := ctx.Err()
	r.forgetRoutes(m)

	r.lock()
	defer r.unlock()
	left, seats := 0, 0
	for _, p := range leaving {
		p.leaving--
		left += p.state.Conns()
		seats += p.seating.count()
		p.killLocked(m)
		p.state.Condemn()
		p.updateAccessLocked()
		p.state.Unpin(true)
	}
	if left > 0 {
		return errors.Join(fmt.Errorf("pconn: %d connections of %v had not come back, and were killed", left, m), cause)
	}
	if seats > 0 {
		return errors.Join(fmt.Errorf("pconn: %d handles of %v on a shared client were still open; it was killed, or only retired if others hold it too", seats, m), cause)
	}
	return nil
}
