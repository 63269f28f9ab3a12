package route

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/pconn/pconn/drivers/mysql/internal/route/roles"
	"github.com/pconn/pconn/internal/driverapi"
	"github.com/pconn/pconn/pool"
)

const (
	// fullFor is how long a host that has refused a login for want of room is taken to be full.
	fullFor = time.Second
	// maxStrays is how many connections to other servers a caller discards, before it doubts
	// that a replica's name still leads to the server that was read.
	maxStrays = 4
)

// Request is one caller's wish.
type Request struct {
	roles.Want
	// Stay are hosts to use for as long as they are fit, since the caller has a session there.
	Stay roles.Hosts
}

// Grant says where a lease is.
type Grant struct {
	Host int
	// Detour means that the caller could not use the hosts that it wanted to stay on, but
	// that others can.
	Detour bool
	// Returned is to be called when the lease ends.
	Returned func()
}

// Borrow waits for a suitable host, and then for a connection to it. If the host stops being
// suitable meanwhile, the caller starts again.
func Borrow[L Lease](ctx context.Context, c *Cluster, lender Lender[L], r Request, outer driverapi.Call) (none L, _ Grant, _ error) {
	k := c.begin(ctx, lender, r, outer)
	defer c.leave(k)
	for {
		details, err := k.awaitHost()
		if err != nil {
			return none, Grant{}, k.fail(err)
		}
		lease, conn, err := lender.Borrow(ctx, k.lastHost, details)
		if err != nil {
			if err = k.refused(err); err != nil {
				return none, Grant{}, k.fail(err)
			}
			continue
		}
		switch grant, v := k.lent(conn); v {
		case use:
			return lease, grant, nil
		case release:
			lease.Release()
		case discard:
			lease.Discard()
		}
	}
}

// Choose waits for a host that Borrow would try, and takes no connection.
func (c *Cluster) Choose(ctx context.Context, source Source, r Request) (host int, _ error) {
	k := c.begin(ctx, source, r, driverapi.Call{})
	defer c.leave(k)
	if _, err := k.awaitHost(); err != nil {
		return roles.None, k.fail(err)
	}
	c.hosts[k.lastHost].unload()
	return k.lastHost, nil
}

// call is one checkout.
type call struct {
	cluster  *Cluster
	source   Source
	settings Settings
	ctx      context.Context
	outer    driverapi.Call
	stay     roles.Hosts
	began    time.Time
	waited   bool // for a host, or at one that did not serve it
	lastHost int  // of the latest visit, or else the first of the list

	// The cluster's mutex guards the rest.
	want    roles.Want
	visit   visit
	waiting bool // for a host

	lastRefusal     error       // of the latest visit that had one
	futileHosts     roles.Hosts // where another visit would fail too
	hostSuspectedAt time.Time   // set if that refusal may be the host's fault, which a new reading will show
	triedUnreadHost bool        // it has made its one login at a host that no watcher can read
	strays          int
}

// visit is a call's wait in one host's pool. The zero value is none.
type visit struct {
	leave chan struct{} // closed to take the caller out
	host  int
	began time.Time
	// onlyLogin is for a host that is not known to suit the caller. The watcher has no account
	// that it may try there, so it falls to a caller to find out whether its own works now.
	onlyLogin bool
}

func (c *Cluster) begin(ctx context.Context, source Source, r Request, outer driverapi.Call) *call {
	k := &call{cluster: c, source: source, settings: source.Settings(), ctx: ctx, outer: outer, want: r.Want, stay: r.Stay, began: time.Now()}
	c.enter(k)
	return k
}

// fail reports the call's error to the registry, and returns it.
func (k *call) fail(err error) error {
	if !k.outer.Tentative && !errors.Is(err, driverapi.ErrLeft) {
		k.source.Controls(k.lastHost).ReportFailure(k.ctx, k.outer.Waited+time.Since(k.began), err)
	}
	return err
}

func (k *call) timeWaited() time.Duration {
	if !k.waited {
		return k.outer.Waited
	}
	return k.outer.Waited + time.Since(k.began)
}

// awaitHost begins a visit, and returns what to tell that host's pool.
func (k *call) awaitHost() (driverapi.Call, error) {
	var expired <-chan time.Time
	for {
		if err := k.ended(); err != nil {
			return driverapi.Call{}, err
		}
		leave, changed, err := k.route()
		if changed == nil {
			details := k.outer
			details.Tentative, details.UnlessPaused, details.Leave, details.Waited = true, true, leave, k.timeWaited()
			return details, err
		}
		k.waited = true
		if expired == nil {
			expired = time.After(k.settings.WaitTimeout - k.timeWaited())
		}
		select {
		case <-changed:
		case <-expired:
		case <-k.ctx.Done():
		case <-k.outer.Leave:
		case <-k.cluster.registry.Done():
		}
	}
}

// ended returns the error of a call that is to wait no longer.
func (k *call) ended() error {
	err := k.ctx.Err()
	pastWaitTimeout := err == nil && k.timeWaited() >= k.settings.WaitTimeout
	outOfTime := pastWaitTimeout || errors.Is(err, context.DeadlineExceeded)
	switch {
	case k.waited && outOfTime:
		c := k.cluster
		c.mu.Lock()
		defer c.mu.Unlock()
		return k.timeoutLocked()
	case err == nil && isClosed(k.outer.Leave):
		return driverapi.ErrLeft
	}
	return err
}

// route returns the channel that ends a new visit, a channel to wait on, or an error.
func (k *call) route() (leave, changed <-chan struct{}, _ error) {
	c := k.cluster
	c.mu.Lock()
	defer c.mu.Unlock()
	if isClosed(c.registry.Done()) {
		return nil, nil, pool.ErrShutdown
	}
	now := time.Now()
	next, err := k.chooseLocked(now)
	if err != nil {
		return nil, nil, err
	}
	if next.host == roles.None {
		if !k.waiting {
			k.waiting = true
			c.watch.hurryLocked(now)
		}
		return nil, c.changed, nil
	}
	next.leave, next.began = make(chan struct{}), now
	k.visit, k.lastHost, k.waiting = next, next.host, false
	c.hosts[next.host].load.Add(1)
	return next.leave, nil, nil
}

// noHostError is the timeout of a caller whom no host could serve.
type noHostError struct {
	text   string
	causes []error
}

func (e *noHostError) Error() string   { return e.text }
func (e *noHostError) Unwrap() []error { return e.causes }

func (k *call) timeoutLocked() error {
	causes := []error{pool.ErrTimeout, k.ctx.Err(), k.lastRefusal}
	return &noHostError{
		text:   "pconn: timed out waiting for " + k.cluster.table.Explain(k.want, time.Now()),
		causes: slices.DeleteFunc(causes, func(err error) bool { return err == nil }),
	}
}
