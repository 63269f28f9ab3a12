package pool

import (
	"context"
	"runtime/debug"
	"slices"
	"sync"
	"time"
)

// Trace is a set of hooks for tracing and metrics. Each may be nil. They are called
// concurrently and under no lock, and hold up their caller, so they must be quick.
type Trace struct {
	// Checkout is called as Acquire returns, with its context.
	Checkout func(ctx context.Context, e Event)
	// Return is called when a lease has been released, discarded or killed.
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
	// Tenant is the key's, or empty.
	Tenant string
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
	e := h.source.event(h.tenant, q.class)
	e.Err, e.Waited = err, q.waited || q.waitedBefore > 0
	if c != nil {
		e.Moved, e.Dialed = c.hasMoved, c.isNew
	}
	if e.Took = q.waitedBefore; q.pool != nil {
		e.Took += h.reg.readClock() - q.Arrived
	}
	h.reg.emitCheckout(q.ctx, e)
}

func (r *Registry) isTraced() bool { return r.traces.Load() != nil }

func (r *Registry) emitCheckout(ctx context.Context, e Event) {
	r.eachTrace(func(t *Trace) {
		if t.Checkout != nil {
			t.Checkout(ctx, e)
		}
	})
}

func (p *keyPool) traceReturn(class string, held time.Duration) {
	e := p.event(p.tenant, class)
	e.Took = held
	p.reg.eachTrace(func(t *Trace) {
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

func (p *keyPool) traceDial(class string, began instant, err error) {
	p.reg.eachTrace(func(t *Trace) {
		if t.DialDone != nil {
			e := p.event(p.tenant, class)
			e.Took, e.Err = p.reg.readClock()-began, err
			t.DialDone(e)
		}
	})
}

func (s *source) event(tenant, class string) Event {
	return Event{
		Driver: s.key.Driver, Server: s.settings.server, User: s.key.User, Database: s.key.Database, PersistID: s.key.PersistID,
		Class: class, Tenant: tenant,
	}
}
