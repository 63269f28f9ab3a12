package pool

import (
	"context"
	"errors"
	"net"

	"github.com/pconn/pconn/internal/driverapi"
	"github.com/pconn/pconn/pool/internal/sched"
)

// dialer and resource hide the type of a connection from the rest of the package.
type dialer interface {
	dial(ctx context.Context, s slot) (resource, error)
	adopt(ctx context.Context, r resource) error
	classify(err error) sched.Fault
	sameType(other dialer) bool
	sharedUse(r resource) func() driverapi.SharedUse
}

type resource interface {
	ping(ctx context.Context) error
	judge() verdict
	clean(ctx context.Context) error
	inspect() (ServerLimits, sched.Session)
	abort() error
	close() error
}

// adapter is a connector, with those of its optional parts that each return needs.
type adapter[C any] struct {
	connector     Connector[C]
	recycler      Recycler[C]
	cleaner       Cleaner[C]
	keeper        driverapi.Keeper[C]
	interruptible driverapi.Interruptible[C]
	mover         driverapi.Mover[C] // nil while moves are off
}

func (a *adapter[C]) dial(ctx context.Context, s slot) (resource, error) {
	var value C
	var err error
	if d, ok := a.connector.(driverapi.SlotDialer[C]); ok {
		value, err = d.DialInto(ctx, s)
	} else {
		value, err = a.connector.Dial(ctx)
	}
	if err != nil {
		return nil, err
	}
	return &typed[C]{a, value}, nil
}

func (a *adapter[C]) adopt(ctx context.Context, r resource) error {
	t, _ := r.(*typed[C]) // A family has one type.
	t.adapter = a
	return a.mover.Adopt(ctx, t.value)
}

func (a *adapter[C]) classify(err error) sched.Fault {
	fault := defaultFault(err)
	if c, ok := a.connector.(Classifier); ok {
		fault = c.Classify(err)
	}
	_, isPassword := errors.AsType[driverapi.PasswordError](err)
	_, isMissing := errors.AsType[driverapi.MissingError](err)
	switch {
	case fault == FaultServer:
		return sched.FaultServer
	case fault == FaultServerFull:
		return sched.FaultServerFull
	case fault == FaultAccountFull:
		return sched.FaultAccountFull
	case isPassword:
		return sched.FaultPassword
	case isMissing:
		return sched.FaultMissing
	}
	return sched.FaultKey
}

func defaultFault(err error) Fault {
	op, isNetwork := errors.AsType[*net.OpError](err)
	// A TLS alert is an OpError too, but a server that sends one is up.
	isAlert := isNetwork && (op.Op == "remote error" || op.Op == "local error")
	if (isNetwork && !isAlert) || errors.Is(err, context.DeadlineExceeded) {
		return FaultServer
	}
	return FaultKey
}

func (*adapter[C]) sameType(other dialer) bool {
	_, ok := other.(*adapter[C])
	return ok
}

type typed[C any] struct {
	*adapter[C]
	value C
}

func (t *typed[C]) ping(ctx context.Context) error  { return t.connector.Ping(ctx, t.value) }
func (t *typed[C]) movable() bool                   { return t.mover != nil && t.mover.Movable(t.value) }
func (t *typed[C]) clean(ctx context.Context) error { return t.cleaner.Clean(ctx, t.value) }
func (t *typed[C]) close() error                    { return t.connector.Close(t.value) }

func (t *typed[C]) judge() verdict {
	if t.recycler != nil && !t.recycler.Reusable(t.value) {
		return verdict{why: sched.ClosedDirty}
	}
	return verdict{
		kept:        t.keeper != nil && t.keeper.Keeps(t.value),
		movable:     t.movable(),
		interrupted: t.interruptible != nil && t.interruptible.Interrupted(t.value),
	}
}

// inspect asks about a connection that has just logged in.
func (t *typed[C]) inspect() (limits ServerLimits, session sched.Session) {
	if i, ok := t.connector.(Inspector[C]); ok {
		limits = i.ServerLimits(t.value)
	}
	session = sched.Session{Movable: t.movable(), ServerIdle: forever}
	if limits.IdleTimeout > 0 { // Leave a margin before the server drops it.
		session.ServerIdle = min(limits.IdleTimeout-limits.IdleTimeout/10, forever)
	}
	return limits, session
}

func (t *typed[C]) abort() error {
	if a, ok := t.connector.(driverapi.Aborter[C]); ok {
		a.Abort(t.value)
	}
	return nil
}
