package sched

import "github.com/pconn/pconn/pool/internal/intrusive"

// MoveCost is what it takes to give a connection to another key of its family.
type MoveCost uint8

// The first four are those of package driverapi.
const (
	MoveOff MoveCost = iota
	MoveLocal
	MoveRoundTrip
	MoveLogin
	// MoveFree is for keys that differ only in their tenant's name. The connector takes no part.
	MoveFree
	moveCosts
)

// mostFamilies allows for the tenants of one source, and for the family that its driver names.
const mostFamilies = 2

// Family is the pools of a server among which connections may move.
type Family struct {
	cost    MoveCost
	setting string // that would allow moves, if they are off
	movable int    // the working connections that could move when they were last asked

	// returned has the connections that may move, in the order of their last return. One that is
	// lent is dropped when a search meets it.
	returned intrusive.List[Conn]
	waiting  intrusive.Heap[Lane] // those that would take one
}

// NewFamily returns an empty family. The setting is for MoveOff: it names what would allow moves.
func NewFamily(cost MoveCost, setting string) *Family { return &Family{cost: cost, setting: setting} }

// place returns the index of the family in the arrays that lanes and connections have for families.
func (f *Family) place() int {
	if f.cost == MoveFree {
		return 0
	}
	return 1
}

// moveCounts is a pool's part in the moves.
type moveCounts struct {
	movable  [mostFamilies]int
	adopting int     // connections that its connector has yet to take over
	failed   *Family // in which a move has failed since its last good dial, or nil
}

func (c *Conn) mayMoveIn(f *Family) bool {
	return !c.kept && (c.movable || f.cost == MoveFree)
}

func (c *Conn) countMoves(sign int) {
	p := c.pool
	if isWorking := c.state <= readying; !isWorking {
		return
	}
	if c.mustAdopt {
		p.moves.adopting += sign
	}
	for _, f := range p.families {
		if c.mayMoveIn(f) {
			f.movable += sign
			p.moves.movable[f.place()] += sign
		}
	}
}

func (c *Conn) offerToFamilies() {
	for _, f := range c.pool.families {
		if c.mayMoveIn(f) && f.cost != MoveOff {
			f.returned.PushBack(&c.inFamily[f.place()])
			f.wake()
		}
	}
}

func (c *Conn) leaveFamilies() {
	for _, f := range c.pool.families {
		f.returned.Remove(&c.inFamily[f.place()])
	}
}

// wake has the family's first lane look for a connection to take over.
func (f *Family) wake() {
	if l := f.waiting.First(); l != nil && f.returned.Len() > 0 {
		l.pool.changed()
	}
}

// awaitMove enters the lane among those that would take a connection for that waiter, or with
// nil takes it out.
func (l *Lane) awaitMove(w *Waiter) {
	for _, f := range l.pool.families {
		entry, wasFirst := &l.inFamily[f.place()], f.waiting.First() == l
		if w != nil && l.pool.mayMoveIn(f) && !l.pool.awaitsMove() {
			f.waiting.Set(entry, l.rank(w, movedConn))
		} else {
			f.waiting.Remove(entry)
		}
		if wasFirst && f.waiting.First() != l {
			f.wake()
		}
	}
}

// mayMoveIn tells whether the pool may take connections from a family. A move that the server
// refuses costs the connection, so a key that has failed must first show by a dial that it is well.
func (p *Pool) mayMoveIn(f *Family) bool {
	switch {
	case f.cost == MoveOff || p.server.settings.Paused:
		return false
	case f.cost == MoveFree:
		return true
	case f.cost == MoveLogin && !p.passwordHealth().Well():
		return false
	}
	return p.health.Well() && p.moves.failed == nil && !p.server.moves[f.cost].Resting(p.sched.now)
}

// mayGetMove tells whether other pools have connections that this one could take over.
func (p *Pool) mayGetMove() bool {
	for _, f := range p.families {
		if f.movable > p.moves.movable[f.place()] && p.mayMoveIn(f) {
			return true
		}
	}
	return false
}

// awaitsMove tells whether the pool must see a move succeed before it makes more. They begin one
// at a time, and then double.
func (p *Pool) awaitsMove() bool {
	return p.moves.adopting > 0 && p.moves.adopting >= p.working()-p.moves.adopting
}

// donorSearch bounds the idle connections that are looked at for one move.
const donorSearch = 16

// donor returns the idle connection of another pool that this one is to take over, or nil.
func (p *Pool) donor() *Conn {
	if len(p.families) == 0 || p.awaitsMove() || !p.own.fits(1) {
		return nil
	}
	couldDial := p.fits(p.weight) && !p.server.health.Paused(p.sched.now)
	for _, f := range p.families {
		// A move by a login is better only than a close and a dial.
		if !p.mayMoveIn(f) || couldDial && f.cost == MoveLogin {
			continue
		}
		looks := 0
		for c := range p.donorCandidates(f) {
			if looks++; looks > donorSearch {
				break
			}
			if p.mayTakeOver(c, f, couldDial) {
				return c
			}
		}
	}
	return nil
}

// donorCandidates yields idle connections, usually the longest idle first. Under a cap that is full, only
// those that are under it already can be of use.
func (p *Pool) donorCandidates(f *Family) func(func(*Conn) bool) {
	return func(yield func(*Conn) bool) {
		for _, l := range p.caps() {
			if !l.fits(p.weight) {
				l.idleConns(yield)
				return
			}
		}
		yieldIfIdle := func(c *Conn) bool {
			if !c.reclaimable() || !c.mayMoveIn(f) {
				f.returned.Remove(&c.inFamily[f.place()])
				return true
			}
			return yield(c)
		}
		// Each method is called by name. Through a variable, every search would allocate.
		if f.cost == MoveFree { // Nobody loses by such a move, so let the rest time out after a burst.
			f.returned.Backward(yieldIfIdle)
		} else {
			f.returned.All(yieldIfIdle)
		}
	}
}

func (p *Pool) mayTakeOver(c *Conn, f *Family, couldDial bool) bool {
	from := c.pool
	if from == p || !from.isIn(f) || !c.mayMoveIn(f) {
		return false
	}
	if c.born < p.retiredAt || c.staleness() != StillGood {
		return false
	}
	// Another key's MinIdle is left alone while there is room.
	keepsWarm := from.warmth.wanted && from.idle.Len() <= from.config.MinIdle
	if couldDial && keepsWarm {
		return false
	}
	for _, l := range p.caps() {
		if !c.isUnder(l) && !l.fits(c.weight) {
			return false
		}
	}
	return true
}

func (p *Pool) isIn(f *Family) bool {
	for _, own := range p.families {
		if own == f {
			return true
		}
	}
	return false
}

// cheapestFamilyWith returns the family within which a connection moves between two pools.
func (p *Pool) cheapestFamilyWith(other *Pool) *Family {
	for _, f := range p.families {
		if other.isIn(f) {
			return f
		}
	}
	return nil
}

// moveTo gives an idle connection to another pool of its family. Whoever is granted it next has
// that pool's connector adopt it, before any other use.
func (c *Conn) moveTo(to *Pool) {
	from := c.pool
	c.leaveFamilies()
	from.idle.Remove(&c.inIdle)
	from.conns.Remove(&c.inPool)
	c.recount(func() {
		c.mustAdopt = c.mustAdopt || to.cheapestFamilyWith(from).cost != MoveFree
		c.pool = to
	})
	to.conns.PushBack(&c.inPool)
	to.idle.PushBack(&c.inIdle)
	if len(from.caps())+len(to.caps()) > 0 {
		c.enterBudgets()
	}
	c.expires = min(c.expires, c.landed+to.config.MaxLifetime)
}

// driversFamily returns the family in which the pool's connector takes part.
func (p *Pool) driversFamily() *Family { return p.families[len(p.families)-1] }

func (c *Conn) adopted(session Session) {
	p := c.pool
	c.serverIdle = session.ServerIdle
	c.recount(func() { c.mustAdopt, c.movable = false, session.Movable })
	p.server.moves[p.driversFamily().cost].Succeeded()
	p.warmth.proven = true
}

// noteDialAfterMove is told of each good dial. If a move has failed where this dial has not, the
// fault may lie with the server's moves. It tells whether they now rest.
func (p *Pool) noteDialAfterMove() (rest bool) {
	f := p.moves.failed
	if f == nil || f.cost == MoveLocal {
		return false
	}
	return p.server.moves[f.cost].Failed(&p.health, p.sched.now)
}
