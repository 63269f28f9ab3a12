package pool

import (
	"errors"
	"fmt"
	"strings"

	"github.com/pconn/pconn/internal/driverapi"
	"github.com/pconn/pconn/pool/internal/sched"
)

var (
	// ErrShutdown means that [Registry.Shutdown] has been called.
	ErrShutdown = errors.New("pconn: the registry is shut down")
	// ErrTooManyWaiters means that [Config.MaxWaiters] callers are already waiting. The
	// pool that has the most of them gives way, and its error also wraps ErrTimeout.
	ErrTooManyWaiters = errors.New("pconn: too many callers are waiting for a connection; shed load or raise MaxWaiters")
	// ErrTimeout is wrapped by the error of a wait that ran into [Options.WaitTimeout]
	// or the caller's deadline. That error names the limit that was full and who held
	// it, and also wraps the context's error and the last dial error, if any.
	ErrTimeout = errors.New("pconn: timed out waiting for a connection")
	// ErrTooHeavy is wrapped by the error for a connection that needs more sockets
	// than a whole budget.
	ErrTooHeavy = errors.New("pconn: a connection needs more sockets than its budget has")
	// ErrBlocked is wrapped by the error for a key that [Registry.Block] or
	// [Registry.Offboard] keeps out.
	ErrBlocked = errors.New("pconn: the key is blocked")
	// ErrNoTenant means that a router was called with a context that names no tenant. See [WithTenant].
	ErrNoTenant = errors.New("pconn: the context names no tenant; derive it from pool.WithTenant")
	// ErrWrongTenant is wrapped by the error for a call within one tenant's transaction or
	// connection, whose context names another.
	ErrWrongTenant = errors.New("pconn: the context names another tenant than the transaction or connection")
)

// dialError is a connector's error. Its text is fixed in advance, so that it can be
// read under the lock.
type dialError struct {
	text  string
	cause error
	fault sched.Fault
}

func (e *dialError) Error() string { return e.text }
func (e *dialError) Unwrap() error { return e.cause }

// fromEarlierDial returns the error for a caller who came after the dial had failed.
func fromEarlierDial(failure error) error {
	return &dialError{text: failure.Error() + " (kept from an earlier dial; the next is due within a second)", cause: errors.Unwrap(failure)}
}

// newDialError names only the server, since the server's other keys may get it too.
func (p *keyPool) newDialError(cause error) *dialError {
	text := p.redact(strings.TrimPrefix(cause.Error(), "pconn: "))
	return &dialError{text: "pconn: dial " + p.settings.server + ": " + text, cause: cause}
}

// redact keeps the password out of what a careless connector says. One so short that
// it turns up in any text by chance is left, since the gaps would give it away.
func (p *keyPool) redact(text string) string {
	if password := p.key.Password; len(password.Reveal()) > 3 {
		return strings.ReplaceAll(text, password.Reveal(), password.String())
	}
	return text
}

// refusalErrorLocked puts a refusal of the scheduler into words.
func (k *caller) refusalErrorLocked(why *sched.Refusal) error {
	p := k.pool
	switch why.Reason {
	case sched.ShutDown:
		return ErrShutdown
	case sched.Blocked:
		return p.blockedErrorLocked()
	case sched.ServerPaused:
		return driverapi.ErrPaused
	case sched.TooHeavy:
		return k.tooHeavyError(&why.Obstacle)
	case sched.DialFailed:
		if why.Earlier {
			return fromEarlierDial(why.Err)
		}
		return why.Err
	case sched.TimedOut:
		return k.timeoutErrorLocked(&why.Obstacle, p.settings.waitTimeout, nil)
	case sched.Displaced:
		return &timeoutError{
			text:   fmt.Sprintf("%v; %s has the most waiters, and gave a place up", ErrTooManyWaiters, p.name),
			causes: []error{ErrTooManyWaiters, ErrTimeout},
		}
	case sched.TooManyWaiters:
	}
	return ErrTooManyWaiters
}

func (k *caller) tooHeavyError(o *sched.Obstacle) error {
	remedy := "raise MaxConnsPerServer or MaxConns"
	switch o.Kind {
	case sched.ClassLimit:
		remedy = fmt.Sprintf("raise the Max of class %q", k.class)
	case sched.Cap:
		remedy = "raise its cap with Registry.Cap"
	default:
	}
	return fmt.Errorf("%w: %s needs %d, and the limit is %d; %s", ErrTooHeavy, k.pool.name, o.Weight, o.Max, remedy)
}

func (p *keyPool) blockedErrorLocked() error {
	if !p.blocked {
		return fmt.Errorf("%w: %s is being off-boarded", ErrBlocked, p.name)
	}
	if m, ok := p.firstOf(p.reg.enforcer.blocks); ok {
		return fmt.Errorf("%w: %s; the block on %v is the fleet's, so %s", ErrBlocked, p.name, m, liftFleetRule)
	}
	return fmt.Errorf("%w: %s; Registry.Unblock lets it in again", ErrBlocked, p.name)
}

type timeoutError struct {
	text   string
	causes []error
	// atMaxOpen is the pool whose MaxOpen was full, or nil, and maxOpen is that limit.
	atMaxOpen *keyPool
	maxOpen   int
}

func (e *timeoutError) Error() string   { return e.text }
func (e *timeoutError) Unwrap() []error { return e.causes }
