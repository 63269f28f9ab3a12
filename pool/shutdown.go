package pool

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/pconn/pconn/pool/internal/sched"
)

// Shutdown ends the registry for good. Waiting and later callers get ErrShutdown, idle
// connections are closed, and the others are closed as they are returned.
//
// It returns nil once every socket is closed. If ctx ends first, it closes the
// connections under their borrowers, and returns an error that names their pools and
// wraps the context's. It may be called again.
func (r *Registry) Shutdown(ctx context.Context) error {
	r.beginShutdown()
	var err error
	r.await(ctx, func() bool { return r.sched.Budget().Open()+r.extra == 0 })
	unreturned := r.closeLeases()

	// The closes and the last log lines get a moment, even past the deadline.
	moment, cancel := context.WithTimeout(context.WithoutCancel(ctx), grace)
	defer cancel()
	if len(unreturned) > 0 {
		err = fmt.Errorf("pconn: shutdown closed connections that were still in use (%s): %w", strings.Join(unreturned, ", "), ctx.Err())
		r.log.Warn("pconn: shutdown closed connections that were still in use", "pools", unreturned)
	}
	var left int
	r.await(moment, func() bool { left = r.sched.Budget().Open() + r.extra; return left == 0 })
	if left > 0 && err == nil {
		err = fmt.Errorf("pconn: shutdown left %d sockets to a connector that has not returned: %w", left, ctx.Err())
	}
	r.logQueue.Flush(moment)
	return err
}

// Done returns a channel that is closed when [Registry.Shutdown] is first called.
func (r *Registry) Done() <-chan struct{} { return r.running.Done() }

func (r *Registry) beginShutdown() {
	r.lock()
	defer r.stop() // After the unlock, since it runs what connectors have hung on their contexts.
	defer r.unlock()
	if r.closed {
		return
	}
	r.closed = true
	if r.timer != nil {
		r.timer.Stop()
	}
	r.sched.Close()
}

// closeLeases closes the connections in use, and describes the first few of their pools.
func (r *Registry) closeLeases() (pools []string) {
	r.lock()
	defer r.unlock()
	for p := range r.allPools {
		leases := p.state.Leases()
		if len(leases) > 0 {
			pools = append(pools, fmt.Sprintf("%d of %s", len(leases), p.name))
		}
		for _, c := range leases {
			c.Close(sched.ClosedByShutdown)
		}
	}
	slices.Sort(pools)
	if most := 10; len(pools) > most {
		pools = append(pools[:most], fmt.Sprintf("and those of %d more pools", len(pools)-most))
	}
	return pools
}

// await returns when a condition on sockets holds, or ctx ends. It checks under the lock.
func (r *Registry) await(ctx context.Context, holdsLocked func() bool) {
	for {
		r.lock()
		if r.freed == nil {
			r.freed = make(chan struct{})
		}
		holds, freed := holdsLocked(), r.freed
		r.unlock()
		if holds {
			return
		}
		select {
		case <-freed:
		case <-ctx.Done():
			return
		}
	}
}

func (r *Registry) freedLocked() {
	if r.freed != nil {
		close(r.freed)
		r.freed = nil
	}
}
