package route

import (
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/pconn/pconn/drivers/mysql/internal/route/roles"
	"github.com/pconn/pconn/internal/driverapi"
	"github.com/pconn/pconn/keyhash"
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

// chooseLocked returns the next visit, whose host is None if the caller is to wait.
func (k *call) chooseLocked(now time.Time) (visit, error) {
	c, wait := k.cluster, visit{host: roles.None}
	if !k.hostSuspectedAt.IsZero() && c.table.Down(k.lastHost) { // So it was not the caller's fault, and the host may return.
		k.futileHosts &^= roles.Only(k.lastHost)
		k.want.Avoid &^= roles.Only(k.lastHost)
	}
	best, _ := k.hostsLocked(now)
	if best == 0 {
		return k.chooseLoginLocked()
	}
	host := c.leastLoaded(best &^ k.futileHosts)
	switch {
	case host == roles.None && k.awaitsNewsLocked(now):
		return wait, nil
	case host == roles.None:
		return wait, k.lastRefusal
	case c.inDoubtLocked(host, now):
		return wait, nil
	}
	return visit{host: host}, nil
}

// hostsLocked returns the hosts that suit the caller best, and all that may serve it.
func (k *call) hostsLocked(now time.Time) (best, fit roles.Hosts) {
	c, want := k.cluster, k.want
	for i, w := range c.watch.watchers {
		if want.Target.WantsReplica() && w.vettingLocked(now) {
			want.Exclude |= roles.Only(i)
		}
	}
	best, fit = c.table.Best(want, now)
	for i := range c.hosts {
		// A session is worth more than a moment's delay, but not a place on the primary.
		worthStaying := fit.Has(i) && !want.Avoid.Has(i) && !c.table.Silent(i) && !c.table.Writable(i)
		if k.stay.Has(i) && (best.Has(i) || worthStaying) {
			return roles.Only(i), fit
		}
	}
	return best, fit
}

func (c *Cluster) leastLoaded(hosts roles.Hosts) int {
	least, first := roles.None, rand.IntN(len(c.hosts))
	for n := range c.hosts {
		i := (first + n) % len(c.hosts)
		if hosts.Has(i) && (least == roles.None || c.hosts[i].load.Load() < c.hosts[least].load.Load()) {
			least = i
		}
	}
	return least
}

// awaitsNewsLocked reports whether a caller who has failed on all its hosts may yet get another.
func (k *call) awaitsNewsLocked(now time.Time) bool {
	c := k.cluster
	if k.hostSuspectedAt.IsZero() {
		return k.want.Target.WantsReplica() && c.table.SomePending()
	}
	readSince := !c.table.Tried(k.lastHost).Before(k.hostSuspectedAt)
	readingIsDue := !readSince && now.Sub(k.hostSuspectedAt) < c.watch.pingTimeout
	return readingIsDue || c.table.Silent(k.lastHost)
}

// chooseLoginLocked is for a caller whom no host suits. That may be only because no account
// that the watchers know of gets in.
func (k *call) chooseLoginLocked() (visit, error) {
	c, wait := k.cluster, visit{host: roles.None}
	if c.table.SomePending() {
		return wait, nil
	}
	var unread roles.Hosts
	refusal := k.lastRefusal
	for i := range c.hosts {
		if !c.table.Unread(i) {
			continue
		}
		if err := c.refusals.since(k.source.Identity(), i, k.began); err != nil {
			refusal = err
		} else {
			unread |= roles.Only(i)
		}
	}
	replicaBlocked := errors.Is(k.lastRefusal, pool.ErrBlocked) && k.want.Target == roles.Replica
	hostRefuses := refusal != nil && !k.source.Diagnose(refusal).Fault.isOutage()
	switch {
	case replicaBlocked && !c.table.SomePaused():
		return wait, k.lastRefusal
	case hostRefuses && !c.table.SomeUp():
		return wait, refusal // Waiting would only hide a wrong password.
	case k.triedUnreadHost:
		return wait, nil
	}
	return visit{host: c.leastLoaded(unread &^ k.futileHosts), onlyLogin: true}, nil
}

// reconsiderLocked takes the caller out of a pool where it should no longer wait.
func (k *call) reconsiderLocked(now time.Time) {
	v := k.visit
	if v.leave == nil || isClosed(v.leave) {
		return
	}
	// The pool of a full host has its callers queue for the connections that it has got.
	queuesAtFullHost := now.Sub(v.began) >= tick && now.Sub(k.cluster.hosts[v.host].Pulse.Full.Get()) < fullFor
	if queuesAtFullHost && k.want.Target.WantsReplica() {
		k.want.Avoid |= roles.Only(v.host)
	}
	best, fit := k.hostsLocked(now)
	betterExists := !best.Has(v.host) && best&^k.futileHosts != 0
	lostRole := !v.onlyLogin && !fit.Has(v.host)
	if betterExists || lostRole || isClosed(k.outer.Leave) {
		close(v.leave)
	}
}

// heldUpLocked reports whether the caller waits for a host, or at one that does not answer.
func (k *call) heldUpLocked(now time.Time) bool {
	atLateHost := k.visit.leave != nil && k.cluster.hosts[k.visit.host].Pulse.silence(now) > roles.Patience
	return k.waiting || atLateHost
}

// verdict says what becomes of a connection that a pool has lent.
type verdict int

const (
	use verdict = iota
	release
	discard
)

// lent ends a visit that got a connection.
func (k *call) lent(conn roles.Connection) (Grant, verdict) {
	c := k.cluster
	c.mu.Lock()
	defer c.mu.Unlock()
	v, now := k.visit, time.Now()
	k.visit = visit{}
	unload := c.hosts[v.host].unload
	if c.watch == nil { // The registry has been shut down.
		unload()
		return Grant{}, release
	}
	c.refusals.loggedIn(k.source.Identity(), conn.LoggedInAt)
	c.watch.served = offer{k.source, now}

	if verdict := k.judgeLocked(v, conn, now); verdict != use {
		k.waited = true
		unload()
		return Grant{}, verdict
	}
	return Grant{Host: v.host, Detour: k.isDetourLocked(v.host, now), Returned: unload}, use
}

// judgeLocked checks the choice of a host again, and that the connection really leads there.
func (k *call) judgeLocked(v visit, conn roles.Connection, now time.Time) verdict {
	c := k.cluster
	if v.onlyLogin {
		k.triedUnreadHost = true
		c.refusals.forget(k.source.Identity(), v.host)
		c.watch.hurryLocked(now)
		return release
	}
	if _, fit := k.hostsLocked(now); !fit.Has(v.host) || c.inDoubtLocked(v.host, now) {
		return release
	}
	trust := c.table.Trust(v.host, conn, k.want)
	switch {
	case trust == roles.Trusted:
		return use
	case trust == roles.Outdated:
		return discard
	case c.table.Writable(v.host):
		c.hosts[v.host].Pulse.Doubted.Set(now) // The watcher dials anew, and callers wait for that.
		return discard
	case trust == roles.Astray && k.want.Target == roles.Replica && k.strays < maxStrays:
		k.strays++ // There is no primary to turn to, and the next connection may lead to the right server.
		return discard
	case k.strays == maxStrays:
		c.watch.watchers[v.host].redial = true
	}
	k.want.Exclude |= roles.Only(v.host)
	return release
}

// isDetourLocked reports whether only this call's own needs have taken it off the hosts to stay on.
func (k *call) isDetourLocked(host int, now time.Time) bool {
	if k.stay == 0 || k.stay.Has(host) {
		return false
	}
	usual := k.want
	usual.After, usual.Avoid, usual.Exclude = time.Time{}, 0, 0
	best, _ := k.cluster.table.Best(usual, now)
	return best&k.stay != 0
}

// refused ends a visit that got an error. It returns the call's error, or nil to start again.
func (k *call) refused(err error) error {
	c := k.cluster
	blockedEverywhere := errors.Is(err, pool.ErrBlocked) && k.source.Blocked()
	c.mu.Lock()
	defer c.mu.Unlock()
	v, now := k.visit, time.Now()
	k.visit, k.waited = visit{}, true
	c.hosts[v.host].unload()

	pastDeadline := errors.Is(err, context.DeadlineExceeded) && k.ctx.Err() != nil // and not a dial's own
	timedOut := pastDeadline || errors.Is(err, pool.ErrTimeout)
	switch {
	case c.watch == nil: // The registry has been shut down.
		return err
	case errors.Is(err, driverapi.ErrLeft):
		return nil
	case errors.Is(err, driverapi.ErrPaused):
		if !c.table.Paused(v.host) {
			c.table.Barred(v.host, now, roles.Paused)
			c.updateLocked(now)
		}
		return nil
	case timedOut && c.table.Silent(v.host):
		return k.timeoutLocked()
	case timedOut, blockedEverywhere, k.ctx.Err() != nil:
		return err
	}
	k.triedUnreadHost = k.triedUnreadHost || v.onlyLogin
	if !k.fallBackLocked(v, err, now) {
		return err
	}
	k.lastRefusal = err
	k.futileHosts |= roles.Only(v.host)
	k.want.Avoid |= k.futileHosts
	return nil
}

// fallBackLocked reports whether another host may serve a caller whom one has refused. No
// statement has run by then.
func (k *call) fallBackLocked(v visit, err error, now time.Time) bool {
	c, id := k.cluster, k.source.Identity()
	fault := k.source.Diagnose(err).Fault
	k.hostSuspectedAt = time.Time{}
	switch {
	case fault.mayBeTheHosts(), errors.Is(err, pool.ErrBlocked):
		k.hostSuspectedAt = now
		c.watch.watchers[v.host].nudged = true
		return true
	case fault == WrongPassword:
		writer := c.table.Writer(k.want)
		c.refusals.notePassword(id, v.host, keyhash.Digest{}, v.host == writer, now)
		if v.onlyLogin {
			return true
		}
		// Servers count wrong passwords. Only the primary can have an account that a replica lacks.
		for i := range c.hosts {
			if !c.table.Writable(i) && !c.table.Pending(i) {
				k.futileHosts |= roles.Only(i)
			}
		}
		return k.want.Target == roles.PreferReplica && !c.refusals.writerRefuses(id)
	}
	othersMayHaveIt := fault == NotHere && k.want.Target.WantsReplica()
	return v.onlyLogin || othersMayHaveIt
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
