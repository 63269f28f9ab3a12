package sched

import "time"

const (
	warmUpRetry = time.Second
	// A pool that cannot warm up for this long stops trying, so that it can be forgotten.
	warmUpPatience = 10 * time.Minute
)

// warmth is the state of a pool's MinIdle.
type warmth struct {
	wanted bool
	// proven tells that the key has logged in, and has not been refused since. No dial for
	// MinIdle risks a wrong password before that.
	proven    bool
	coldSince Time // since when it has not been possible, or Never
	class     int  // the index of the class that its dials count in
}

// KeepWarm starts or renews MinIdle, whose dials count in that class. It is called at each checkout.
func (p *Pool) KeepWarm(classIndex int) {
	p.warmth.wanted, p.warmth.coldSince, p.warmth.class = true, Never, classIndex
	if p.idle.Len() <= p.config.MinIdle {
		p.changed()
	}
}

// warmUp dials toward MinIdle, using only room that no waiter needs. It dials one at a time, so
// that a password which has changed is tried only once.
func (p *Pool) warmUp() {
	s, now := p.sched, p.sched.now
	isWarm := p.idle.Len()+p.incoming() >= p.config.MinIdle+p.waiters.Len()
	if !p.warmth.wanted || s.closed || isWarm || p.count[dialing] > 0 {
		return
	}
	l := p.Lane(p.warmth.class)
	isSafe := p.warmth.proven && !p.passwordHealth().HasWrongPassword()
	mayDial := isSafe && p.access == Open && p.dialTurns() > 0 && p.server.logins.isOpenTo(1)
	if mayDial && p.own.fits(1) && p.fits(p.weight) && l.isUncontested(p.weight) {
		l.newConn(false).dial()
		return
	}
	p.warmth.coldSince = min(p.warmth.coldSince, now)
	p.warmth.wanted = now-p.warmth.coldSince < warmUpPatience
	p.alarm.setBy(now + warmUpRetry)
	p.trackUse()
}
