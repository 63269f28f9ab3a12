package sched

import (
	"time"

	"github.com/pconn/pconn/pool/internal/intrusive"
)

const (
	// An unused pool stays for a while, so that its gauges do not flicker. Only so many do, so
	// that passing keys leave nothing behind.
	unusedTime = time.Minute
	mostUnused = 1024
	// Named tenants take turns on the connections, so most of their pools are unused at any time.
	// More of those stay, since to join again costs a point query a tenth of its speed.
	mostUnusedNamed = 4096
)

// unusedPools are those that may be forgotten, the longest unused first.
type unusedPools struct {
	intrusive.List[Pool]
	most int
}

// unusedOfItsKind returns the list that the pool is in while it is unused.
func (p *Pool) unusedOfItsKind() *unusedPools {
	if p.config.Named {
		return &p.sched.unusedNamed
	}
	return &p.sched.unused
}

// ring does what has come due. Each step sets the alarm for what it leaves.
func (p *Pool) ring() {
	p.expireWaiters()
	p.expireIdle()
	p.expireRecalls()
	p.sched.decide() // A race goes by what has been planned for it.
	p.reviewRaces()
	if !p.unusedOfItsKind().Contains(&p.unusedLink) {
		p.changed()
	} else if due := p.unusedSince + unusedTime; p.sched.now < due {
		p.alarm.setBy(due)
	} else {
		p.forget()
	}
}

func (p *Pool) expireIdle() {
	for c := range p.idle.All {
		timesOut, expires := Never, c.expires
		if c.kept {
			expires = Never
		} else if p.idle.Len() > p.config.MinIdle {
			timesOut = c.since + p.config.IdleTimeout
		}
		if why := c.staleness(); why != StillGood {
			c.Close(why)
		} else if p.sched.now >= timesOut {
			c.Close(ClosedIdle)
		} else {
			p.alarm.setBy(min(timesOut, expires, c.since+c.serverIdle))
		}
	}
}

func (p *Pool) isUnused() bool {
	isEmpty := p.conns.Len() == 0 && p.waiters.Len() == 0
	hasStandingOrders := p.warmth.wanted || p.watcherSlot.granted || p.own.max != p.config.MaxOpen
	return isEmpty && !hasStandingOrders && p.pins == 0
}

// trackUse keeps the list of the pools that may be forgotten.
func (p *Pool) trackUse() {
	s, unused := p.sched, p.unusedOfItsKind()
	switch isUnused, isListed := p.isUnused(), unused.Contains(&p.unusedLink); {
	case isListed && !isUnused:
		unused.Remove(&p.unusedLink)
	case isUnused && !isListed:
		unused.PushBack(&p.unusedLink)
		p.unusedSince = s.now
		p.alarm.setBy(s.now + unusedTime)
	}
}

// forgetSurplus bounds the unused pools. It runs when a pool joins, which is the only way for
// their number to grow for good.
func (u *unusedPools) forgetSurplus() {
	for u.Len() >= u.most {
		if p := u.Front(); p.isUnused() {
			p.forget()
		} else {
			u.Remove(&p.unusedLink)
		}
	}
}

// Pin keeps the pool from being forgotten, until Unpin.
func (p *Pool) Pin() {
	p.pins++
	p.changed()
}

// Unpin undoes Pin. With forget, it forgets the pool at once if that is unused.
func (p *Pool) Unpin(forget bool) {
	p.pins--
	p.changed()
	if p.sched.decide(); forget && p.isUnused() {
		p.forget()
	}
}

func (p *Pool) forget() {
	s := p.sched
	for _, l := range p.lanes {
		l.detach()
	}
	p.unusedOfItsKind().Remove(&p.unusedLink)
	s.changedPools.Remove(&p.changedLink)
	s.warming.Remove(&p.warmingLink)
	p.alarm.stop()
	p.server.countPool(p, -1)
	p.server, p.budgets, p.families, p.login = nil, nil, nil, nil
	p.moves.failed = nil
	s.answer(Answer{Kind: Forget, Pool: p.id})
}
