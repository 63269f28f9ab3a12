package route

import (
	"errors"
	"math/rand/v2"
	"time"

	"github.com/pconn/pconn/drivers/mysql/internal/route/roles"
	"github.com/pconn/pconn/pool"
)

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
