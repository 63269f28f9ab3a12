package sched

import (
	"time"

	"github.com/pconn/pconn/pool/internal/health"
	"github.com/pconn/pconn/pool/internal/intrusive"
)

// PoolConfig is what the scheduler knows of a key and its settings. A duration that is turned
// off is very long, and can still be added to.
type PoolConfig struct {
	PingAfter, PingTimeout, WaitTimeout time.Duration
	IdleTimeout, MaxLifetime            time.Duration
	MaxOpen, MinIdle                    int
	// Weight is the number of sockets with which a connection starts.
	Weight             int
	WaitThroughBackoff bool
	// Cleans tells that each connection that comes back is cleaned.
	Cleans bool
	// Named tells that the key is a named tenant's, to whom the headroom applies.
	Named bool
	// Watcher tells that the pool watches its server for the others.
	Watcher bool
	// Account is the user that it logs in as, or "" if that is unknown.
	Account string
}

// Place is where a pool stands among the others.
type Place struct {
	ID     ID
	Server *Server
	Caps   []*Limit
	// Families are those within which its connections may move, the cheapest first.
	Families []*Family
	// Login is shared by the keys that have the same user and password, or is nil.
	Login *Login
}

// Pool is the state of one key with one set of settings. Its zero value needs Init, and then Join.
type Pool struct {
	sched   *Scheduler
	server  *Server  // nil while the pool is not in the scheduler
	budgets []*Limit // its caps, its server's budget and the process's

	idle        intrusive.List[Conn]   // longest idle first
	waiters     intrusive.List[Waiter] // by their WaitTimeout
	count       [states]int
	heldSockets int
	leaseTime   time.Duration // how long its leases have lately lasted
	returnedAt  Time
	retiredAt   int64 // connections that were born before that are not its to use
	access      Access
	warmth      warmth
	config      PoolConfig
	alarm       alarm
	own         Limit // MaxOpen

	id       ID
	weight   int // of the next connection
	sockets  int // of all its connections
	conns    intrusive.List[Conn]
	lanes    []*Lane
	racers   intrusive.List[Waiter]
	families []*Family
	moves    moveCounts

	health      health.Key
	login       *Login
	lastFailure int64 // the sequence number of its last failed dial
	loginTries  int   // how many more of its waiters may cost a refused login
	watcherSlot watcherSlot

	mayLeavePause int // waiters who do not wait for the end of a pause
	recallsDue    Time
	pins          int
	unusedSince   Time

	unusedLink, changedLink, waitingLink, warmingLink, loginLink intrusive.Link[Pool]
}

// Init prepares a pool that has not joined yet.
func (p *Pool) Init(s *Scheduler, config PoolConfig) {
	p.sched, p.config = s, config
	p.own.init(s, MaxOpen, config.MaxOpen)
	p.own.countsConns, p.own.pool = true, p
	p.alarm.init(s, p)
	p.recallsDue = Never
	p.unusedLink.Item, p.changedLink.Item, p.waitingLink.Item, p.warmingLink.Item, p.loginLink.Item = p, p, p, p, p
}

// Joined tells whether the pool is in the scheduler.
func (p *Pool) Joined() bool { return p.server != nil }

// Join enters the pool, at first or after it was forgotten. It keeps what it has learnt.
func (p *Pool) Join(place Place) {
	p.id, p.server, p.families, p.login = place.ID, place.Server, place.Families, place.Login
	p.weight, p.access = p.config.Weight, Open
	// Any of the server's resets may have been this key's, while it was not known.
	p.retiredAt = p.server.retiredAt
	p.server.countPool(p, +1)
	p.enterBudgets(place.Caps)
	p.changed()
	p.unusedOfItsKind().forgetSurplus()
}

// SetCaps puts the pool under those caps, and no others. They must be in the same order for all pools.
func (p *Pool) SetCaps(caps []*Limit) {
	for _, l := range p.lanes {
		l.dropPlans()
		l.detach()
	}
	for c := range p.conns.All {
		c.count(-1)
	}
	p.enterBudgets(caps)
	for c := range p.conns.All {
		c.enterBudgets()
		c.count(+1)
	}
	p.changed()
}

func (p *Pool) enterBudgets(caps []*Limit) {
	if p.config.Watcher {
		caps = nil
	}
	p.budgets = p.server.budgets
	if len(caps) > 0 {
		p.budgets = append(caps[:len(caps):len(caps)], p.budgets...)
	}
	for _, l := range p.budgets {
		if p.weight < l.lightest {
			l.lightest = p.weight
			p.server.wakeClasses() // Heavier waiters may now be in somebody's way.
			l.wake()
		}
	}
	for _, l := range p.lanes {
		l.attach()
	}
}

func (p *Pool) caps() []*Limit { return p.budgets[:len(p.budgets)-len(p.server.budgets)] }

// SetMaxOpen changes the pool's own limit.
func (p *Pool) SetMaxOpen(conns int) {
	p.own.setMax(conns)
	p.changed()
}

func (p *Pool) changed() {
	if changed := &p.sched.changedPools; !changed.Contains(&p.changedLink) {
		changed.PushBack(&p.changedLink)
	}
}

// review turns away the waiters who have nothing to wait for, and has each lane compete for its next.
func (p *Pool) review() {
	if p.waiters.Len() > 0 {
		p.refuseHopeless()
		p.sched.changedPools.Remove(&p.changedLink) // The rest of this review covers that.
	}
	if p.access == Held && p.own.keptIdle > 0 {
		p.applyHold() // A kept session has come back, and its owner may be waiting.
	}
	if p.config.Watcher {
		p.reviewWatcherSlot()
	}
	for _, l := range p.lanes {
		l.review()
	}
	if p.warmth.wanted {
		p.sched.warming.PushBack(&p.warmingLink)
	}
	p.trackUse()
}

// incoming counts the connections that will be free without a borrower's help.
func (p *Pool) incoming() int { return p.count[planned] + p.count[dialing] + p.count[readying] }

// live counts the connections that a waiter can hope for.
func (p *Pool) live() int { return p.count[dialing] + p.busy() }

// busy counts the connections that have logged in, and are not idle.
func (p *Pool) busy() int { return p.count[checking] + p.count[inUse] + p.count[readying] }

// working counts the connections that have logged in, and are not on their way out.
func (p *Pool) working() int { return p.count[idle] + p.busy() }
