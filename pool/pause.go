package pool

import (
	"context"
	"fmt"
)

// Pause closes a server's connections as they come back, and makes its callers wait, within
// their deadlines and WaitTimeout, until [Registry.Resume]. The server is spelled as for
// [Registry.SetServerLimit].
//
// A caller who holds one connection and asks for another waits too, and so holds up the drain.
//
// It returns nil once the last socket is closed, which is the time for a restart. If ctx
// ends first, the error wraps the context's, and the server stays paused.
func (r *Registry) Pause(ctx context.Context, name string) error {
	var paused []*server
	err := r.changeServers(name, func(servers []*server) error {
		paused, name = servers, servers[0].name
		for _, s := range servers {
			s.paused = true
			s.updateLocked()
		}
		return nil
	})
	if err != nil {
		return err
	}
	var open int
	var resumed bool
	r.await(ctx, func() bool {
		open, resumed = 0, false
		for _, s := range paused {
			open, resumed = open+s.state.Budget().Open(), resumed || !s.paused
		}
		return open == 0 || resumed
	})
	switch {
	case open == 0:
		if err := r.checkNoOtherNameReaches(name); err != nil {
			return fmt.Errorf("pconn: %s is paused, but %w", name, err)
		}
		return nil
	case resumed:
		return fmt.Errorf("pconn: %s was resumed before its last %d sockets were closed", name, open)
	}
	return fmt.Errorf("pconn: %s is paused, but %d sockets are still open; wait longer, or end their leases with Registry.Kill: %w", name, open, ctx.Err())
}

// checkNoOtherNameReaches follows the drain of a pause. Pools that dial the address may count under
// another name, from their Options.Server, and then the pause has not stopped them.
func (r *Registry) checkNoOtherNameReaches(address string) error {
	r.lock()
	defer r.unlock()
	paused := Match{Server: address}
	for _, p := range r.matchingLocked(paused) {
		if !paused.coversServer(p.server.name) && !p.server.isPausedLocked() {
			return fmt.Errorf("pools still reach it as the server %q; pause that name", p.server.name)
		}
	}
	return nil
}

// Resume ends a server's pause, and its back-off. A fleet's pause stays, and it is an error if there
// was no other.
func (r *Registry) Resume(name string) error {
	return r.changeServers(name, func(servers []*server) error {
		var err error
		for _, s := range servers {
			if s.ruled.paused && !s.paused {
				err = fmt.Errorf("pconn: %s stays paused; the pause is the fleet's, so %s", s.name, liftFleetRule)
			}
			s.paused = false
			s.state.EndBackoff()
			s.updateLocked()
		}
		r.freedLocked()
		return err
	})
}
