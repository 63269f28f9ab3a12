// Package borrow records what a task has borrowed, so that a scope can take it
// back without the pool or the drivers knowing about scopes.
package borrow

import (
	"container/list"
	"context"
	"sync"
)

// Ledger lists what one task holds. The zero value is ready to use.
type Ledger struct {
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

// With returns a context whose borrowings are recorded in l.
func With(ctx context.Context, l *Ledger) context.Context {
	return context.WithValue(ctx, contextKey{}, l)
}

// From returns the context's ledger, which is nil outside a scope.
func From(ctx context.Context) *Ledger {
	l, _ := ctx.Value(contextKey{}).(*Ledger)
	return l
}

// Without returns a context whose borrowings are not recorded.
func Without(ctx context.Context) context.Context {
	if From(ctx) == nil {
		return ctx
	}
	return With(ctx, nil)
}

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
