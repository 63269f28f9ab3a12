package scope

import (
	"context"
	"fmt"
	"runtime/debug"

	"github.com/pconn/pconn/internal/borrow"
)

type task struct {
	number int // from 1, in the order of the calls to Go
	fn     func(context.Context) error
}

// run is the whole life of a task's goroutine. Every step after fn is deferred,
// because runtime.Goexit runs nothing else.
func (s *Scope) run(t task) {
	defer s.passOn()

	// Cancelling comes before giving back: it ends the open Rows and Tx that would
	// hold up the return of their connection.
	var ledger borrow.Ledger
	defer ledger.Close()
	ctx, cancel := s.taskContext()
	defer cancel()

	returned := false
	defer func() {
		if !returned {
			s.record(t.number, &PanicError{Value: recover(), Stack: debug.Stack()})
		}
	}()
	err := t.fn(borrow.With(ctx, &ledger))
	returned = true
	s.record(t.number, err)
}

func (s *Scope) taskContext() (context.Context, context.CancelFunc) {
	if s.options.TaskTimeout > 0 {
		return context.WithTimeout(s.ctx, s.options.TaskTimeout)
	}
	return context.WithCancel(s.ctx)
}

// PanicError is the error of a task that panicked or called [runtime.Goexit].
type PanicError struct {
	// Value is the argument of panic, and nil after Goexit.
	Value any
	// Stack is the task's stack at that moment, as [debug.Stack] formats it.
	Stack []byte
}

// Error returns the value and the stack.
func (e *PanicError) Error() string {
	if e.Value == nil {
		return fmt.Sprintf("pconn: a task called runtime.Goexit\n\n%s", e.Stack)
	}
	return fmt.Sprintf("pconn: a task panicked: %v\n\n%s", e.Value, e.Stack)
}

// Unwrap returns Value if that is an error.
func (e *PanicError) Unwrap() error {
	err, _ := e.Value.(error)
	return err
}
