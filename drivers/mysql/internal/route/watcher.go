package route

import (
	"errors"
	"time"

	"github.com/pconn/pconn/drivers/mysql/internal/route/roles"
)

const (
	// slowLogin is how long an attempt has a host to itself, before other accounts are tried beside it.
	slowLogin = 60 * time.Millisecond
	// maxTrials bounds the accounts that are tried on a host at once.
	maxTrials = 32
	// grantRetry is how often another account is tried, while the current one lacks a grant.
	grantRetry = 5 * time.Second
)

// watcher reads one host during one watch. The cluster's mutex guards it.
//
// It stays with one account for as long as that works. Others are put on trial when there is
// none, when it is stuck, and when another would be better.
type watcher struct {
	cluster *Cluster
	watch   *watch
	host    int

	current *login // or nil
	trials  map[Identity]*login

	began    time.Time // the latest attempt
	nudged   bool      // a caller wants a reading soon
	redial   bool      // the host's name may have moved
	dialedAt time.Time

	trouble       string    // why the latest account was refused
	tunnelBlamed  bool      // the latest account could not reach the host, through a dialer of its own
	grantSought   time.Time // when another account was last tried for a grant
	vettingBefore time.Time // until then the first such trial keeps readers away
}

// login is an account's way to the host.
type login struct {
	account Account
	id      Identity
	probe   Probe
	busy    bool // a reading is under way
	missing roles.Grant
}

// stepLocked begins whatever is due.
func (w *watcher) stepLocked(now time.Time, p pace) {
	switch {
	case w.current == nil && len(w.trials) == 0:
		w.findAccountLocked(now)
	case w.stuckLocked(now):
		w.hedgeLocked(now, p)
	case w.current != nil && len(w.trials) == 0:
		w.seekBetterLocked(now)
	}
	if w.current != nil && !w.current.busy && w.dueLocked(now, p) {
		w.readLocked(w.current, now)
	}
}

func (w *watcher) dueLocked(now time.Time, p pace) bool {
	c := w.cluster
	if c.inDoubtLocked(w.host, now) {
		w.nudged, w.redial = true, true
	}
	// One tenant's slow login or dead socket must not pass for the host's silence.
	othersWait := c.hosts[w.host].Pulse.silence(now) > tick && !c.table.Down(w.host)
	soon := w.nudged || othersWait || w.mayRedial(now) || c.table.WorthRereading(w.host, now)
	rested := now.Sub(w.began)
	if soon {
		return rested >= minInterval
	}
	return rested >= w.watch.intervalLocked(p)
}

func (w *watcher) mayRedial(now time.Time) bool {
	return w.redial && now.Sub(w.dialedAt) >= redialInterval
}

// findAccountLocked is for a host that nobody is reading.
func (w *watcher) findAccountLocked(now time.Time) {
	c := w.cluster
	account := w.candidateLocked(now)
	if account == nil {
		if len(c.calls) > 0 {
			c.table.Refused(w.host, now, w.describeTrouble())
		}
		return
	}
	c.table.Retrying(w.host)
	if now.Sub(w.began) >= minInterval {
		w.tryLocked(account, now)
	}
}

func (w *watcher) describeTrouble() string {
	if w.trouble == "" {
		return "the login was refused"
	}
	return w.trouble
}

// stuckLocked reports whether the host needs a reading, and all attempts at one are slow.
func (w *watcher) stuckLocked(now time.Time) bool {
	allBusy := w.current == nil || w.current.busy
	return allBusy && now.Sub(w.began) >= slowLogin && !w.cluster.table.Current(w.host, now)
}

// hedgeLocked tries more accounts, so that no tenant's slow login holds up another tenant.
// While callers wait it doubles the attempts, since most of their logins may be slow.
func (w *watcher) hedgeLocked(now time.Time, p pace) {
	if own := w.watch.own.account; own != nil && w.inUse(own.Identity()) {
		return // It is no tenant's, and the others may lack its grants.
	}
	goal := 1
	if w.current == nil {
		goal++
	}
	if p == urgent {
		goal = min(2*len(w.trials)+1, maxTrials)
	}
	for range goal - len(w.trials) {
		account := w.candidateLocked(now)
		if account == nil {
			return
		}
		w.tryLocked(account, now)
	}
}

// seekBetterLocked tries the watch's own account, or one that may have a missing grant.
func (w *watcher) seekBetterLocked(now time.Time) {
	if own := w.watch.own.get(now); w.mayTryLocked(own) {
		w.tryLocked(own, now)
		return
	}
	if !w.missesGrant() || w.isOwn(w.current) || now.Sub(w.grantSought) < grantRetry {
		return
	}
	other := w.watch.reader.get(now)
	if !w.watch.wantsReplicas {
		other = w.watch.served.get(now)
	}
	if !w.mayTryLocked(other) {
		w.warnOfGrantLocked()
		return
	}
	// The writer who began the watch may not read the lag. The first reader must not meet a
	// lagging replica for that.
	if w.grantSought.IsZero() {
		w.vettingBefore = now.Add(roles.Patience)
	}
	w.grantSought = now
	w.tryLocked(other, now)
}

// missesGrant reports whether the current account lacks a grant that matters to the callers.
func (w *watcher) missesGrant() bool {
	matters := w.watch.wantsReplicas || w.cluster.table.Writable(w.host)
	return w.current != nil && w.current.missing != roles.Grant{} && matters
}

func (w *watcher) warnOfGrantLocked() {
	grant := w.current.missing
	w.cluster.warnOnceLocked(grant.Privilege, "pconn: the account with which a host is watched cannot see "+grant.Hides+"; grant it "+grant.Privilege,
		"server", w.cluster.hosts[w.host].Name)
}

// vettingLocked reports whether readers are to wait for a reading with another account.
func (w *watcher) vettingLocked(now time.Time) bool {
	return len(w.trials) > 0 && now.Before(w.vettingBefore) && !w.cluster.table.Writable(w.host)
}

func (w *watcher) isOwn(l *login) bool {
	own := w.watch.own.account
	return own != nil && own.Identity() == l.id
}

// candidateLocked returns an account to try, or nil.
func (w *watcher) candidateLocked(now time.Time) Account {
	for _, o := range [...]offer{w.watch.own, w.watch.served, w.watch.latest} {
		if account := o.get(now); w.mayTryLocked(account) {
			return account
		}
	}
	looksLeft := 2 * maxTrials // The map begins at random, so later steps look at the rest.
	for k := range w.cluster.calls {
		if own := k.settings.WatchAccount; w.mayTryLocked(own) {
			return own
		}
		if w.mayTryLocked(k.source) {
			return k.source
		}
		if looksLeft--; looksLeft == 0 {
			break
		}
	}
	return nil
}

func (w *watcher) mayTryLocked(account Account) bool {
	if account == nil {
		return false
	}
	id := account.Identity()
	return !w.inUse(id) && w.cluster.refusals.mayTry(id, w.host)
}

func (w *watcher) inUse(id Identity) bool {
	isCurrent := w.current != nil && w.current.id == id
	return isCurrent || w.trials[id] != nil
}

func (w *watcher) tryLocked(account Account, now time.Time) {
	l := &login{account: account, id: account.Identity()}
	w.trials[l.id] = l
	w.readLocked(l, now)
}

func (w *watcher) readLocked(l *login, now time.Time) {
	a := attempt{login: l, host: w.host, began: now, probe: l.probe}
	if l == w.current {
		a.redial = w.mayRedial(now)
	}
	if a.redial {
		w.redial, w.dialedAt = false, now
	}
	a.refusedPassword, a.wasRefused = w.cluster.refusals.refusedPassword(l.id, w.host)
	l.busy, w.began, w.nudged = true, now, false
	go func() {
		a.run(w.watch.ctx)
		w.report(&a)
	}()
}

var errSamePassword = errors.New("pconn: the password is still the one that was refused")

// dropCurrentLocked gives the current account up. A reading that is under way closes it when it ends.
func (w *watcher) dropCurrentLocked() {
	if w.current != nil && !w.current.busy {
		w.current.close()
	}
	w.current = nil
}

func (l *login) close() {
	if l.probe != nil {
		l.probe.Close()
	}
}
