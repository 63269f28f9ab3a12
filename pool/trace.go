package pool

import (
	"context"
	"runtime/debug"
	"slices"
	"sync"
	"time"

	"github.com/pconn/pconn/keyhash"
)

// Trace is a set of hooks for tracing and metrics. Each may be nil. They are called
// concurrently and under no lock, and hold up their caller, so they must be quick.
type Trace struct {
	// Checkout is called as Acquire returns, with its context.
	Checkout func(ctx context.Context, e Event)
	// Return is called when a lease has been released or discarded.
	Return func(e Event)
	// DialStart returns the context for a dial, derived from dial. A dial serves whoever
	// waits, so take only the trace from the context of the caller who caused it.
	DialStart func(dial, caller context.Context) context.Context
	// DialDone is called when a dial has ended.
	DialDone func(e Event)
}

// Event is a checkout, a lease or a dial that has ended. It holds no secret.
type Event struct {
	// These name the pool, as in [PoolInfo], and the class.
	Driver, Server, User, Database, PersistID, Class string
	// Took is how long it lasted.
	Took time.Duration
	// Err is why a checkout or a dial failed.
	Err error
	// Waited tells that a checkout could not be served at once. Dialed tells that it got a
	// new connection, and Moved that it took one over from another key.
	Waited, Dialed, Moved bool
}

// AddTrace calls the hooks from now on, until remove is called.
func (r *Registry) AddTrace(t Trace) (remove func()) {
	change := func(edit func([]*Trace) []*Trace) {
		r.mu.Lock()
		defer r.mu.Unlock()
		if traces := edit(slices.Clone(r.loadTraces())); len(traces) > 0 {
			r.traces.Store(&traces)
		} else {
			r.traces.Store(nil)
		}
	}
	change(func(traces []*Trace) []*Trace { return append(traces, &t) })
	return sync.OnceFunc(func() {
		change(func(traces []*Trace) []*Trace {
			return slices.DeleteFunc(traces, func(other *Trace) bool { return other == &t })
		})
	})
}

func (r *Registry) loadTraces() []*Trace {
	if traces := r.traces.Load(); traces != nil {
		return *traces
	}
	return nil
}

// eachTrace survives a hook that panics, which would otherwise lose a lease or fail a dial.
func (r *Registry) eachTrace(call func(*Trace)) {
	for _, t := range r.loadTraces() {
		func() {
			defer func() {
				if recover() != nil {
					r.log.Error("pconn: a trace hook panicked", "stack", string(debug.Stack()))
				}
			}()
			call(t)
		}()
	}
}

func (h *handle) traceCheckout(q *request, c *conn, err error) {
	if h.reg.traces.Load() != nil {
		h.reportCheckout(q, c, err)
	}
}

func (h *handle) reportCheckout(q *request, c *conn, err error) {
	e := newEvent(&h.key, h.server, h.class)
	e.Err, e.Waited, e.Moved, e.Dialed = err, q.waited, q.moved, c != nil && c.isNew
	if q.lane != nil {
		e.Class, e.Took = q.lane.className, h.reg.now()-q.Arrived
	}
	if q.waitedBefore > 0 {
		e.Waited = true
		e.Took += q.waitedBefore
	}
	h.reg.emitCheckout(q.ctx, e)
}

func (r *Registry) emitCheckout(ctx context.Context, e Event) {
	r.eachTrace(func(t *Trace) {
		if t.Checkout != nil {
			t.Checkout(ctx, e)
		}
	})
}

func (r *Registry) traceReturn(l *lane, held time.Duration) {
	e := l.event(held, nil)
	r.eachTrace(func(t *Trace) {
		if t.Return != nil {
			t.Return(e)
		}
	})
}

func (r *Registry) traceDialStart(dial, caller context.Context) context.Context {
	r.eachTrace(func(t *Trace) {
		if t.DialStart == nil {
			return
		}
		if ctx := t.DialStart(dial, caller); ctx != nil {
			dial = ctx
		}
	})
	return dial
}

func (r *Registry) traceDial(l *lane, start instant, err error) {
	r.eachTrace(func(t *Trace) {
		if t.DialDone != nil {
			t.DialDone(l.event(r.now()-start, err))
		}
	})
}

func (l *lane) event(took time.Duration, err error) Event {
	e := newEvent(&l.pool.key, l.pool.settings.server, l.className)
	e.Took, e.Err = took, err
	return e
}

func newEvent(key *keyhash.Key, server, class string) Event {
	return Event{Driver: key.Driver, Server: server, User: key.User, Database: key.Database, PersistID: key.PersistID, Class: class}
}
