package sched

import (
	"github.com/pconn/pconn/pool/internal/health"
	"github.com/pconn/pconn/pool/internal/intrusive"
)

// Login is a user and password on one server. A refused password is refused for all keys that
// have it, and the server counts each try, so those keys back off together. The zero value is well.
type Login struct {
	health  health.Key
	dials   int                  // that are planned or running
	waiting intrusive.List[Pool] // those that wait for their turn to try it
}

// turnsFor returns how many dials a pool may begin with a password that has been refused.
func (l *Login) turnsFor(p *Pool) int {
	now := p.sched.now
	if l.health.Paused(now) {
		p.alarm.setBy(l.health.Until)
	}
	if p.waiters.Len() > 0 && !l.waiting.Contains(&p.loginLink) {
		l.waiting.PushBack(&p.loginLink)
	}
	return l.health.Turns(l.dials, 0, now)
}

func (l *Login) countDial(sign int) {
	if l.dials += sign; l.dials == 0 {
		l.reviewWaiters()
	}
}

func (l *Login) reviewWaiters() {
	for p := l.waiting.PopFront(); p != nil; p = l.waiting.PopFront() {
		p.changed()
	}
}

func (p *Pool) stopAwaitingLogin() {
	if p.login != nil {
		p.login.waiting.Remove(&p.loginLink)
	}
}

func (p *Pool) passwordRefused(f *failure, began Time) {
	p.loginTries--
	p.passwordHealth().PasswordRefused(f, began, p.sched.now)
	if p.login != nil {
		p.login.reviewWaiters()
	}
}

func (p *Pool) passwordHealth() *health.Key {
	if p.login != nil {
		return &p.login.health
	}
	return &p.health
}

// isOutOfLoginTries tells that each of the pool's callers has had its password refused once.
// The plain driver would not try again for them, and a server may lock the account.
func (p *Pool) isOutOfLoginTries() bool {
	return p.loginTries <= 0 && p.passwordHealth().HasWrongPassword() && !p.config.WaitThroughBackoff
}

// loggedIn forgets the key's failures.
func (p *Pool) loggedIn() {
	p.forgetFailures()
	p.warmth.proven, p.warmth.coldSince = true, Never
}

func (p *Pool) forgetFailures() {
	p.health, p.moves.failed = health.Key{}, nil
	if p.login != nil {
		p.login.health = health.Key{}
		p.login.reviewWaiters()
	}
}

// accountFull makes the pool's callers queue. If they have no connection to queue for, another
// pool of the account gives one up.
func (p *Pool) accountFull(f *failure) {
	conns := 0
	var victim *Conn
	for m := range p.server.budget.conns.All {
		c := m.conn
		if !p.hasAccountOf(c.pool) || c.state == planned {
			continue
		}
		conns++
		isBusyCandidate := victim == nil && c.state == inUse && !c.kept
		if c.reclaimable() || isBusyCandidate {
			victim = c
		}
	}
	p.health.AccountFull(f, conns, p.sched.now)
	hasNoHope := p.waiters.Len() > 0 && p.live() == 0
	if victim == nil || !hasNoHope || !p.health.MayTakePlace() {
		return
	}
	victim.leaving = ClosedReclaimed
	if victim.state == idle {
		victim.Close(ClosedReclaimed)
	}
	p.health.TakePlaceOf(&victim.pool.health)
	victim.pool.changed()
}

// hasAccountOf tells whether two pools of a server run into an account's limit together.
func (p *Pool) hasAccountOf(other *Pool) bool {
	if p.config.Account == "" { // As with a credentials callback.
		return p == other
	}
	return p.config.Account == other.config.Account
}
