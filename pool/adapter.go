package pool

import (
	"context"
	"errors"
	"net"

	"github.com/pconn/pconn/internal/driverapi"
)

// dialer and resource hide the type of a connection from the rest of the package.
type dialer interface {
	dial(ctx context.Context, s slot) (resource, error)
	adopt(ctx context.Context, r resource) error
	classify(err error) Fault
	sameType(other dialer) bool
	sharedUse(r resource) func() driverapi.SharedUse
}

type resource interface {
	ping(ctx context.Context) error
	judge() verdict
	movable() bool
	clean(ctx context.Context) error
	limits() ServerLimits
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

func (a *adapter[C]) classify(err error) Fault {
	if c, ok := a.connector.(Classifier); ok {
		return c.Classify(err)
	}
	// A TLS alert is an OpError too, but a server that sends one is up.
	op, isNetwork := errors.AsType[*net.OpError](err)
	if isNetwork && op.Op != "remote error" && op.Op != "local error" || errors.Is(err, context.DeadlineExceeded) {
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
		return verdict{why: closedDirty}
	}
	return verdict{
		kept:        t.keeper != nil && t.keeper.Keeps(t.value),
		movable:     t.movable(),
		interrupted: t.interruptible != nil && t.interruptible.Interrupted(t.value),
	}
}

func (t *typed[C]) limits() ServerLimits {
	if i, ok := t.connector.(Inspector[C]); ok {
		return i.ServerLimits(t.value)
	}
	return ServerLimits{}
}

func (t *typed[C]) abort() error {
	if a, ok := t.connector.(driverapi.Aborter[C]); ok {
		a.Abort(t.value)
	}
	return nil
}
