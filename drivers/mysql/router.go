package mysql

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync/atomic"
	"time"

	"github.com/pconn/pconn/drivers/mysql/internal/roles"
	"github.com/pconn/pconn/internal/driverapi"
	"github.com/pconn/pconn/internal/sqlconn"
	"github.com/pconn/pconn/keyhash"
	"github.com/pconn/pconn/pool"
)

// member is one key's way to one host.
type member struct {
	pool      sqlconn.Port
	connector *connector
	options   pool.Options

	// What the host's watcher found with this account. Guarded by cluster.mu.
	refusal   error
	refusedAt roles.Instant
	lagDenied bool
}

func (m *member) refused() bool { return m.refusal != nil && now()-m.refusedAt < refusalLife }

// router lends from the pool of whichever host suits its target. It chooses before
// anything is sent, so it never replays a statement or moves a transaction.
type router struct {
	cluster *cluster
	members []*member // in the order of the cluster's hosts
	want    roles.Want
	keptAt  atomic.Pointer[keptPlace] // under KeepSessions
}

// Key returns the members' key, with all their hosts.
func (r *router) Key() keyhash.Key {
	key := r.members[0].pool.Key()
	for _, m := range r.members[1:] {
		key.Hosts = append(key.Hosts, m.pool.Key().Hosts...)
	}
	return key
}

func (r *router) Reset() {
	for _, m := range r.members {
		m.pool.Reset()
	}
}

// call is one checkout.
type call struct {
	router  *router
	ctx     context.Context
	began   time.Time
	expires time.Time // at WaitTimeout
	waited  bool      // for a host, or at one that then lost its role

	lastHost int // of the latest attempt, or else the first of the list

	// The latest attempt that failed in a way that may be its host's fault.
	failure    error
	failedHost int
	failedAt   roles.Instant

	// Of the attempt in progress. Guarded by cluster.mu.
	host   int
	divert context.CancelFunc
}

func (k *call) timeWaited() time.Duration {
	if !k.waited {
		return 0
	}
	return time.Since(k.began)
}

// failed reports the call's error to the registry, and returns it.
func (k *call) failed(err error) error {
	k.router.members[k.lastHost].pool.ReportFailure(k.ctx, time.Since(k.began), err)
	return err
}

type lease = pool.Lease[*sqlconn.Real]

// Acquire waits for a suitable host, and then for a connection to it. If the host loses
// its role meanwhile, the caller starts again.
func (r *router) Acquire(ctx context.Context, details driverapi.Call) (lease, error) {
	k := r.begin(ctx)
	defer r.cluster.leave(k)
	for {
		attempt, err := k.awaitHost()
		if err != nil {
			return lease{}, k.failed(err)
		}
		switch l, done, err := k.try(attempt, details); {
		case err != nil:
			return lease{}, k.failed(err)
		case done:
			return l, nil
		}
		k.waited = true
	}
}

// current waits for a suitable host, and takes no connection.
func (r *router) current(ctx context.Context) (*member, error) {
	k := r.begin(ctx)
	defer r.cluster.leave(k)
	if _, err := k.awaitHost(); err != nil {
		return nil, k.failed(err)
	}
	k.divert()
	r.cluster.hosts[k.host].unload()
	return r.members[k.host], nil
}

func (r *router) begin(ctx context.Context) *call {
	k := &call{router: r, ctx: ctx, began: time.Now(), host: roles.None}
	k.expires = k.began.Add(setting(r.members[0].options.WaitTimeout, 30*time.Second))
	r.cluster.enter(k)
	return k
}

// awaitHost sets k.host, and returns the context for an attempt there.
func (k *call) awaitHost() (context.Context, error) {
	c := k.router.cluster
	var expired <-chan time.Time
	for {
		if err := k.ctx.Err(); err != nil && (!k.waited || !errors.Is(err, context.DeadlineExceeded)) {
			return nil, err
		} else if err != nil || k.waited && time.Now().After(k.expires) {
			return nil, k.timeout()
		}
		attempt, changed, err := k.route()
		if attempt != nil || err != nil {
			return attempt, err
		}
		if expired == nil {
			expired = time.After(time.Until(k.expires))
			c.nudgeAll()
		}
		k.waited = true
		select {
		case <-changed:
		case <-expired:
		case <-k.ctx.Done():
		case <-c.registry.Done():
		}
	}
}

// route returns the context for an attempt, an error, or a channel to wait on.
func (k *call) route() (attempt context.Context, changed <-chan struct{}, err error) {
	r, c := k.router, k.router.cluster
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.shutDown() {
		return nil, nil, pool.ErrShutdown
	}
	c.offerLocked(r)
	host := r.chooseLocked()
	switch {
	case host == roles.None:
		if i := slices.IndexFunc(r.members, (*member).refused); i >= 0 && c.table.AllRefuse() && !errors.Is(r.members[i].refusal, pool.ErrTimeout) {
			return nil, nil, r.members[i].refusal // Waiting would only hide a wrong password.
		}
		return nil, c.changed, nil
	case c.inDoubtLocked(host):
		return nil, c.changed, nil
	case k.failure != nil && host == k.failedHost:
		known := &c.table.Hosts[host]
		if known.Silent || known.Tried < k.failedAt && now()-k.failedAt < c.pingTimeout {
			return nil, c.changed, nil
		}
		return nil, nil, k.failure // The host is well, so the trouble is this key's.
	}

	k.host = host
	k.lastHost = host
	c.hosts[host].load.Add(1)
	attempt, k.divert = context.WithCancel(context.Background())
	return attempt, nil, nil
}

// chooseLocked returns the least loaded of the hosts that serve r.
func (r *router) chooseLocked() int {
	c := r.cluster
	if place := r.keptAt.Load(); place != nil && c.table.Serves(place.host, r.want) {
		return place.host
	}
	best, first := roles.None, rand.IntN(len(c.hosts))
	for n := range c.hosts {
		i := (first + n) % len(c.hosts)
		if c.table.Serves(i, r.want) && (best == roles.None || c.hosts[i].load.Load() < c.hosts[best].load.Load()) {
			best = i
		}
	}
	return best
}

// inDoubtLocked reports whether somebody's write has just been refused by a host that
// passes for writable. The others wait for a new reading, instead of failing in turn.
func (c *cluster) inDoubtLocked(host int) bool {
	known := &c.table.Hosts[host]
	doubted := roles.Instant(c.hosts[host].server.pulse.doubted.Load())
	return known.Writable && doubted > known.Tried && now()-doubted < c.pingTimeout
}

// try asks the chosen host's pool for a connection, and reports whether that settles the call.
func (k *call) try(attempt context.Context, details driverapi.Call) (_ lease, done bool, _ error) {
	r, c, host := k.router, k.router.cluster, k.host
	details.Tentative, details.Leave, details.Waited = true, attempt.Done(), k.timeWaited()
	l, err := r.members[host].pool.Acquire(k.ctx, details)

	c.mu.Lock()
	diverted := attempt.Err() != nil
	stale := !c.table.Serves(host, r.want) || c.inDoubtLocked(host)
	silent := c.table.Hosts[host].Silent
	k.divert()
	k.host = roles.None
	c.mu.Unlock()

	if conn := l.Conn(); conn != nil && !stale {
		conn.OnReturn(c.hosts[host].unload)
		r.followKept(host, sessionOf(conn).connector)
		return l, true, nil
	}
	c.hosts[host].unload()
	l.Release()
	switch {
	case err == nil, diverted:
		return lease{}, false, nil
	case silent && errors.Is(err, context.DeadlineExceeded), silent && errors.Is(err, pool.ErrTimeout):
		return lease{}, true, k.timeout()
	case k.ctx.Err() != nil || !mayBeHostsFault(err):
		return lease{}, true, err
	}
	k.failure, k.failedHost, k.failedAt = err, host, now()
	return lease{}, false, nil
}

func mayBeHostsFault(err error) bool {
	for _, pools := range []error{pool.ErrTimeout, pool.ErrShutdown, pool.ErrBlocked, pool.ErrTooManyWaiters} {
		if errors.Is(err, pools) {
			return false
		}
	}
	return errorNumber(err) == 0 || outOfService(err)
}

// noHostError is the timeout of a caller whom no host could serve.
type noHostError struct {
	text   string
	causes []error
}

func (e *noHostError) Error() string   { return e.text }
func (e *noHostError) Unwrap() []error { return e.causes }

func (k *call) timeout() error {
	r, c := k.router, k.router.cluster
	c.mu.Lock()
	defer c.mu.Unlock()
	wanted, advice := "a primary", "make exactly one host writable"
	switch r.want.Target {
	case roles.Replica, roles.PreferReplica:
		wanted, advice = "a replica", "mend the replication, or raise MaxLag"
	case roles.Any:
		wanted, advice = "a healthy host", "check the servers and the network"
	}
	e := &noHostError{
		text:   fmt.Sprintf("pconn: timed out waiting for %s: %s; %s", wanted, c.describeLocked(), advice),
		causes: []error{pool.ErrTimeout, k.ctx.Err(), k.failure},
	}
	e.causes = slices.DeleteFunc(e.causes, func(err error) bool { return err == nil })
	return e
}
