// Package borrow records what a task has borrowed, so that a scope can take it
// back without the pool or the drivers knowing about scopes.
package borrow

import (
	"container/list"
	"context"
	"sync"
	"sync/atomic"
)

// Ledger lists what one task holds. The zero value is ready to use.
type Ledger struct {
	parent *Ledger

	mu      sync.Mutex
	entries list.List // of *Entry
	closed  bool
}

// Entry is one borrowed thing.
type Entry struct {
	ledger   *Ledger
	element  *list.Element
	giveBack func()
}

type contextKey struct{}

// inContexts spares checkouts the search of their context until it can find something.
var inContexts atomic.Bool

// unrecorded stands in a context whose borrowings are a ledger's task's, but are not recorded.
type unrecorded Ledger

// With returns a context whose borrowings are recorded in l, or belong to no task if
// that is nil. A task that ctx belongs to becomes l's parent.
func With(ctx context.Context, l *Ledger) context.Context {
	if !inContexts.Load() {
		inContexts.Store(true)
	}
	if l != nil {
		l.parent, _ = Task(ctx)
	}
	return context.WithValue(ctx, contextKey{}, l)
}

// Task returns the ledger of the task that ctx belongs to, which is nil outside a
// scope, and whether to record borrowings in it.
func Task(ctx context.Context) (l *Ledger, record bool) {
	if !inContexts.Load() {
		return nil, false
	}
	return search(ctx)
}

func search(ctx context.Context) (l *Ledger, record bool) {
	switch l := ctx.Value(contextKey{}).(type) {
	case *Ledger:
		return l, l != nil
	case *unrecorded:
		return (*Ledger)(l), false
	}
	return nil, false
}

// From returns the ledger to record borrowings in, or nil.
func From(ctx context.Context) *Ledger {
	if l, record := Task(ctx); record {
		return l
	}
	return nil
}

// Without returns a context whose borrowings are not recorded.
func Without(ctx context.Context) context.Context {
	if l := From(ctx); l != nil {
		return context.WithValue(ctx, contextKey{}, (*unrecorded)(l))
	}
	return ctx
}

// Parent returns the ledger of the task that waits for this one, or nil.
func (l *Ledger) Parent() *Ledger { return l.parent }

// Add records that Close must call giveBack. A nil or closed ledger records
// nothing and returns nil.
func (l *Ledger) Add(giveBack func()) *Entry {
	if l == nil {
		return nil
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.closed {
		return nil
	}
	e := &Entry{ledger: l, giveBack: giveBack}
	e.element = l.entries.PushBack(e)
	return e
}

// Done strikes the entry out. It is safe on nil, to repeat, and inside giveBack.
func (e *Entry) Done() {
	if e == nil {
		return
	}
	e.ledger.mu.Lock()
	defer e.ledger.mu.Unlock()
	e.ledger.entries.Remove(e.element)
}

// Close gives back what is left, newest first.
func (l *Ledger) Close() {
	for e := l.pop(); e != nil; e = l.pop() {
		e.giveBack()
	}
}

func (l *Ledger) pop() *Entry {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.closed = true
	if l.entries.Len() == 0 {
		return nil
	}
	e, _ := l.entries.Remove(l.entries.Back()).(*Entry)
	return e
}
