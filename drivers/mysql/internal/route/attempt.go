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

// attempt is one try at a reading. It runs under no lock.
type attempt struct {
	login           *login
	host            int
	began           time.Time
	probe           Probe // nil before the login's first attempt
	redial          bool
	wasRefused      bool
	refusedPassword keyhash.Digest

	reading roles.Reading
	err     error
	Diagnosis
}

func (a *attempt) run(ctx context.Context) {
	account := a.login.account
	a.reading, a.err = a.read(ctx)
	if a.err == nil {
		return
	}
	if errors.Is(a.err, pool.ErrBlocked) && account.Blocked() {
		a.err = ErrOffboarded // Like that, it says nothing about this host.
	}
	a.Diagnosis = account.Diagnose(a.err)
	if a.Fault == WrongPassword && a.login.id.Rotates {
		a.refusedPassword, _ = account.Password(ctx) // Without it, the password is tried once more.
	}
}

func (a *attempt) read(ctx context.Context) (_ roles.Reading, err error) {
	account := a.login.account
	if a.probe == nil {
		if a.wasRefused {
			if password, err := account.Password(ctx); err != nil || password == a.refusedPassword {
				return roles.Reading{}, errSamePassword
			}
		}
		if a.probe, err = account.Probe(a.host); err != nil {
			return roles.Reading{}, err
		}
	}
	return a.probe.Read(ctx, a.redial)
}

// report takes the outcome of an attempt.
func (w *watcher) report(a *attempt) {
	c, l := w.cluster, a.login
	c.mu.Lock()
	defer c.mu.Unlock()
	now := time.Now()
	l.busy, l.probe = false, a.probe
	onTrial := w.trials[l.id] == l
	if onTrial {
		delete(w.trials, l.id)
	}
	if a.Fault == WrongPassword {
		c.refusals.notePassword(l.id, w.host, a.refusedPassword, false, now)
	}
	if w.watch.ctx.Err() != nil {
		l.close()
		return
	}

	if a.err == nil {
		l.missing = a.reading.MissingGrant
	}
	if onTrial && w.prefersLocked(a, now) {
		w.dropCurrentLocked()
		w.current = l
	}
	switch {
	case l != w.current:
		l.close()
		w.noteRefusalLocked(a, now)
	case a.err == nil:
		w.answeredLocked(a.reading, now)
	default:
		w.failedLocked(a, now)
	}
	if onTrial && w.missesGrant() && !w.grantSought.IsZero() {
		w.warnOfGrantLocked()
	}
	w.stepLocked(now, calm)
	c.updateLocked(now)
}

// prefersLocked reports whether an account that was on trial takes over.
func (w *watcher) prefersLocked(trial *attempt, now time.Time) bool {
	switch {
	case w.current == nil:
		return true
	case trial.err != nil:
		return false
	}
	hasGrant := w.current.missing != roles.Grant{} && trial.login.missing == roles.Grant{}
	return hasGrant || w.isOwn(trial.login) || !w.cluster.table.Current(w.host, now)
}

func (w *watcher) answeredLocked(r roles.Reading, now time.Time) {
	c := w.cluster
	wasDown, wasWritable := c.table.Down(w.host), c.table.Writable(w.host)
	if r.Writable && !wasWritable {
		w.noticePauseOfPrimaryLocked(now)
	}
	c.table.Answered(w.host, r, now)
	w.tunnelBlamed = false
	if wasDown && !c.table.Down(w.host) {
		w.watch.controls.RetireServer(c.hosts[w.host].Name) // This also ends the back-offs that the outage has left.
	}
	if wasWritable && !r.Writable {
		w.watch.redialAllLocked() // The names may have swapped with the roles.
	}
}

// noticePauseOfPrimaryLocked precedes the news that this host is writable. If the primary was
// paused first, that news is a promotion.
func (w *watcher) noticePauseOfPrimaryLocked(now time.Time) {
	table := w.cluster.table
	primary := table.Primary()
	if primary == roles.None || primary == w.host {
		return
	}
	if l := w.watch.watchers[primary].current; l != nil && l.probe.Paused() {
		table.Barred(primary, now, roles.Paused)
	}
}

func (w *watcher) failedLocked(a *attempt, now time.Time) {
	table := w.cluster.table
	tunnelBlamed := w.tunnelBlamed
	w.tunnelBlamed = false
	switch {
	case errors.Is(a.err, driverapi.ErrPaused):
		table.Barred(w.host, a.began, roles.Paused)
		return
	case a.Fault == OutageOrTunnel && !tunnelBlamed && w.candidateLocked(now) != nil:
		w.tunnelBlamed = true // One tenant's broken tunnel is no outage, so another account is tried first.
	case a.Fault.isOutage():
		table.Unreachable(w.host, a.began, a.Trouble)
		return
	case errors.Is(a.err, ErrOffboarded):
		table.Forget(w.host)
	case errors.Is(a.err, pool.ErrBlocked):
		table.Barred(w.host, a.began, roles.Blocked)
	default:
		w.trouble = a.Trouble
		table.Refused(w.host, a.began, a.Trouble)
	}
	w.noteRefusalLocked(a, now)
	w.dropCurrentLocked()
	if len(w.trials) > 0 {
		table.Retrying(w.host)
	}
}

// noteRefusalLocked rests an account that has failed.
func (w *watcher) noteRefusalLocked(a *attempt, now time.Time) {
	c, id := w.cluster, a.login.id
	shutOut := errors.Is(a.err, ErrOffboarded)
	switch {
	case a.err == nil:
	case shutOut:
		w.watch.withdrawLocked(id)
		c.refusals.note(id, w.host, nil, now)
	case errors.Is(a.err, errSamePassword), errors.Is(a.err, driverapi.ErrPaused), errors.Is(a.err, pool.ErrBlocked):
		c.refusals.note(id, w.host, nil, now)
	default:
		c.refusals.note(id, w.host, a.err, now)
	}
	if a.Fault == WrongPassword && w.isOwn(a.login) {
		c.warnOnceLocked("own account", "pconn: a host refuses WatchUser and WatchPassword, and is watched with the tenants' accounts instead",
			"server", c.hosts[w.host].Name)
	}
}
