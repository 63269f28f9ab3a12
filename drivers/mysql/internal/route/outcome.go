package route

import (
	"context"
	"errors"
	"time"

	"github.com/pconn/pconn/drivers/mysql/internal/route/roles"
	"github.com/pconn/pconn/internal/driverapi"
	"github.com/pconn/pconn/keyhash"
	"github.com/pconn/pconn/pool"
)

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
