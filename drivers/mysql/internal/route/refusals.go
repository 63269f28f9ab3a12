package route

import (
	"time"

	"github.com/pconn/pconn/drivers/mysql/internal/route/roles"
	"github.com/pconn/pconn/keyhash"
)

const (
	// retryPause is how long a host is not read with an account that it has refused.
	retryPause = time.Second
	// maxRefusals bounds the accounts whose refusals are remembered.
	maxRefusals = 1 << 14
)

// refusals remembers which logins the hosts have refused. It outlasts a watch, since a
// server locks an account for failed logins however far apart they are.
type refusals struct {
	passwords map[keyhash.Digest]wrongPassword // by Identity.Login
	recent    map[attemptKey]refusal           // the watchers', of any kind
}

// wrongPassword lasts until a caller has logged in with it.
type wrongPassword struct {
	hosts    roles.Hosts
	at       time.Time      // of the first refusal
	password keyhash.Digest // of an account that rotates it
	// byWriter means that it is not merely a new account, which the replicas lack.
	byWriter bool
}

type attemptKey struct {
	account Identity
	host    int
}

type refusal struct {
	err error // nil if no login was tried
	at  time.Time
}

func newRefusals() refusals {
	return refusals{make(map[keyhash.Digest]wrongPassword), make(map[attemptKey]refusal)}
}

// note records that a watcher could not read a host with the account.
func (r *refusals) note(account Identity, host int, err error, now time.Time) {
	r.recent[attemptKey{account, host}] = refusal{err, now}
}

// forget follows a caller's checkout from a host that has lately refused its account.
func (r *refusals) forget(account Identity, host int) { delete(r.recent, attemptKey{account, host}) }

// expire forgets the refusals that no longer hold up another try.
func (r *refusals) expire(now time.Time) {
	for key, old := range r.recent {
		if now.Sub(old.at) >= retryPause {
			delete(r.recent, key)
		}
	}
}

// since returns the error that a watcher has had from the host since then, or nil.
func (r *refusals) since(account Identity, host int, then time.Time) error {
	if latest := r.recent[attemptKey{account, host}]; !latest.at.Before(then) {
		return latest.err
	}
	return nil
}

// notePassword records that a host has refused the account's password. The digest is zero
// if the password is fixed, or is not known.
func (r *refusals) notePassword(account Identity, host int, password keyhash.Digest, byWriter bool, now time.Time) {
	wrong, known := r.passwords[account.Login]
	if !known {
		wrong.at = now
		r.makeRoom()
	}
	if password != (keyhash.Digest{}) && password != wrong.password {
		wrong.password, wrong.hosts = password, 0
	}
	wrong.hosts |= roles.Only(host)
	wrong.byWriter = wrong.byWriter || byWriter
	r.passwords[account.Login] = wrong
}

func (r *refusals) makeRoom() {
	for login := range r.passwords {
		if len(r.passwords) < maxRefusals {
			return
		}
		delete(r.passwords, login)
	}
}

// loggedIn follows a caller's checkout. A connection that is older than a refusal proves
// nothing, since it goes on working after its password has changed.
func (r *refusals) loggedIn(account Identity, at time.Time) {
	if wrong, known := r.passwords[account.Login]; known && at.After(wrong.at) {
		delete(r.passwords, account.Login)
	}
}

// mayTry reports whether a watcher may take up the account. If its password rotates, the
// watcher must still hold that against refusedPassword.
func (r *refusals) mayTry(account Identity, host int) bool {
	_, lately := r.recent[attemptKey{account, host}]
	_, wrong := r.refusedPassword(account, host)
	return !lately && (!wrong || account.Rotates)
}

func (r *refusals) refusedPassword(account Identity, host int) (password keyhash.Digest, refused bool) {
	wrong := r.passwords[account.Login]
	return wrong.password, wrong.hosts.Has(host)
}

// writerRefuses reports whether the host that takes writes has refused the password too.
func (r *refusals) writerRefuses(account Identity) bool { return r.passwords[account.Login].byWriter }
