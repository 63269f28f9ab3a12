package sched

import "github.com/pconn/pconn/pool/internal/intrusive"

// Lane holds the waiters of one pool and class. It competes for one of them at a time.
type Lane struct {
	sched *Scheduler
	pool  *Pool
	class *class
	path  *path

	line     line
	incoming int // connections that will serve it without a borrower's help, planned ones too
	plans    intrusive.List[Conn]
	wanted   int // the sockets that it would dial, if the budgets allowed

	classIndex int
	servedAt   Time   // or when its line formed, if that is later
	asideUntil Time   // while it lets lighter lanes pass
	heldUpAt   *Limit // the last that has held it up since its line formed, or nil

	bid
	queue    *queue // or nil
	inQueue  intrusive.Entry[Lane]
	inFamily [mostFamilies]intrusive.Entry[Lane]
}

// bid is what a lane competes for. The zero value is nothing.
type bid struct {
	next     *Waiter
	supply   supply
	conn     *Conn // unless it is to be dialed
	weight   int
	nextRank intrusive.Rank
}

// supply is where a waiter's connection would come from.
type supply uint8

const (
	noSupply supply = iota
	ownConn
	movedConn
	newConn
)

// Lane returns the pool's lane for the class at that index of [Config.Classes].
func (p *Pool) Lane(classIndex int) *Lane {
	for _, l := range p.lanes {
		if l.classIndex == classIndex {
			return l
		}
	}
	l := &Lane{sched: p.sched, pool: p, classIndex: classIndex}
	l.inQueue.Item = l
	for i := range l.inFamily {
		l.inFamily[i].Item = l
	}
	l.attach()
	p.lanes = append(p.lanes, l)
	return l
}

// attach puts the lane under its class and its pool's caps.
func (l *Lane) attach() {
	l.class = l.pool.server.classes[l.classIndex]
	if l.pool.config.Watcher {
		l.class = l.pool.server.watchers
	}
	l.path = l.class.enterPath(l.pool.caps())
}

func (l *Lane) detach() {
	l.awaitMove(nil)
	l.compete(bid{}, nil)
	l.path.leave()
}

// hold counts a connection that the lane's callers take, or that is readied for them.
func (l *Lane) hold(sockets int) {
	p, class := l.pool, l.class
	p.own.held++
	p.heldSockets += sockets
	for _, budget := range p.budgets {
		budget.held += sockets
	}
	if class.limit.held += sockets; class.Reserved > 0 {
		class.heldChanged(sockets)
	}
}

// giveBack undoes hold, and wakes those who wait for the room.
func (l *Lane) giveBack(sockets int) {
	p, class := l.pool, l.class
	p.own.held--
	p.heldSockets -= sockets
	for _, budget := range p.budgets {
		budget.giveBack(sockets)
	}
	if class.limit.giveBack(sockets); class.Reserved > 0 {
		class.heldChanged(-sockets)
	}
}

func (l *Lane) needOf(w *Waiter, weight int) need {
	return need{
		sockets:      weight,
		watcher:      l.pool.config.Watcher,
		nested:       w.standing == nested,
		belowReserve: l.class.unusedReserve() > 0,
	}
}

// isUncontested tells whether any caller of the lane may hold that many more sockets, without
// a look at those of other pools.
func (l *Lane) isUncontested(sockets int) bool {
	p := l.pool
	for _, budget := range p.budgets {
		if !budget.isOpenTo(sockets) {
			return false
		}
	}
	if p.config.Named && !l.class.headroom.isOpenTo(sockets) {
		return false
	}
	return l.class.limit.isOpenTo(sockets) && p.own.isOpenTo(1) && !p.config.Watcher
}

// review finds whom the lane competes for, and enters it in the queue for that sort of waiter.
// It tells whether that has changed.
func (l *Lane) review() (changed bool) {
	if l.line.len == 0 && l.queue == nil && l.wanted == 0 && l.plans.Len() == 0 {
		l.awaitMove(nil)
		return false
	}
	l.dropNeedlessPlans()
	l.sortOutLate()
	l.countWanted()

	b, mover := l.chooseSupply()
	if mover != nil && len(l.pool.families) > 0 && l.lacksRoomOfItsOwn(mover) {
		mover = nil // It would take the family's turn from a lane that can use it.
	}
	l.awaitMove(mover)
	if b.next == nil {
		return l.compete(b, nil)
	}
	b.nextRank = l.rank(b.next, b.supply)
	sort := l.sortOf(b)
	if sort.isOfFailingKey() {
		b.nextRank = l.pool.rankAmongFailing(b.nextRank)
	}
	if l.pool.heldSockets > 0 || sort.isBarredFromHeadroom() {
		// Time alone can improve its lot.
		now := l.sched.now
		l.pool.alarm.setBy(now + neglect - (now-l.servedAt)%neglect)
	}
	return l.compete(b, l.path.queueFor(sort))
}

func (l *Lane) compete(b bid, q *queue) (changed bool) {
	changed = q != l.queue || b.nextRank != l.nextRank || b.weight != l.weight
	if l.queue != nil && l.queue != q {
		l.queue.leave(l)
	}
	l.bid, l.queue = b, q
	if q != nil && changed {
		q.enter(l)
	}
	return changed
}

// chooseSupply finds the cheapest way to serve one more waiter that the pool's own state allows.
// It also returns the waiter who would take a moved connection, or nil.
func (l *Lane) chooseSupply() (_ bid, mover *Waiter) {
	p := l.pool
	if l.standsAside() {
		p.alarm.setBy(l.asideUntil)
		return bid{}, nil
	}
	if c := p.newestIdle(); c != nil {
		if w := l.takerOf(c); w != nil && (c.kept || l.isWithinMaxOpen(w)) {
			return bid{next: w, supply: ownConn, conn: c, weight: c.weight}, nil
		}
	}
	w := l.line.at(l.incoming)
	if w == nil || !l.isWithinMaxOpen(w) {
		return bid{}, nil
	}
	if c := p.donor(); c != nil {
		if taker := l.takerOf(c); taker != nil {
			return bid{next: taker, supply: movedConn, conn: c, weight: c.weight}, taker
		}
	}
	if p.mayDialFor(w) {
		return bid{next: w, supply: newConn, weight: p.weight}, w
	}
	return bid{}, w
}

// lacksRoomOfItsOwn tells whether a limit holds the waiter up that other pools may not be under.
func (l *Lane) lacksRoomOfItsOwn(w *Waiter) bool {
	n := l.needOf(w, l.pool.weight)
	for _, limit := range l.pool.caps() {
		if !limit.hasRoomFor(n) {
			return true
		}
	}
	return !l.class.limit.hasRoomFor(n) || (l.isBarredFromHeadroom(w) && !l.class.headroom.hasRoomFor(n))
}

func (l *Lane) isWithinMaxOpen(w *Waiter) bool {
	own := &l.pool.own
	if own.hasRoomFor(l.needOf(w, 1)) {
		return true
	}
	l.heldUpAt = own
	if own.keepsForNested() {
		l.pool.alarm.setBy(own.lastSlots.nestedUntil)
	}
	return false
}

// waitsOnlyForBorrowers tells that the lane's waiters may come and go without a review: all of
// the pool's connections are with callers, and it may have no more.
func (l *Lane) waitsOnlyForBorrowers() bool {
	p := l.pool
	allAreOut := p.count[inUse]+p.count[checking] >= p.own.max && p.idle.Len() == 0
	return allAreOut && l.queue == nil && l.wanted == 0 && !p.config.Watcher
}

func (l *Lane) sortOf(b bid) (sort sortOfWaiter) {
	p := l.pool
	if b.supply == ownConn && b.conn.kept {
		return resumes
	}
	if b.supply == newConn {
		sort |= dials
		if p.isFailing() {
			sort |= failing
		}
	}
	if l.isBarredFromHeadroom(b.next) {
		sort |= barred
	}
	return sort
}

// takerOf returns the first waiter who would take an idle connection, or nil.
func (l *Lane) takerOf(c *Conn) *Waiter {
	w := l.line.front()
	for w != nil && !w.trusts(c) {
		w = l.line.behind(w)
	}
	return w
}

// admit serves the waiter for whom the lane has competed, or plans a dial for it.
func (l *Lane) admit() {
	b := l.bid
	l.pool.changed()
	if b.supply == newConn {
		l.servedAt = l.sched.now
		l.plan(l.queue.sort.isOfFailingKey())
		return
	}
	if b.supply == movedConn {
		b.conn.moveTo(l.pool)
	}
	b.conn.grant(l, &b.next.Request)
	b.next.serve(b.conn)
}

// sortOutLate sends waiters who could no longer finish to the back. It goes by what the lane's
// own limits have learnt, so callers who give up at another key's limit change nothing here.
func (l *Lane) sortOutLate() {
	p := l.pool
	if l.sched.now >= l.sched.learntUntil && l.line.parts[late].Len() == 0 {
		return
	}
	by := outlook{work: p.leaseTime}
	for limit := range l.limitsOver {
		by.learnFrom(&limit.patience, l.sched.now)
	}
	if by.isOverloaded() && p.live() == 0 && !p.mayGetMove() {
		by.work += p.server.health.LoginTime
	}
	p.alarm.setBy(l.line.sortOutLate(by, l.sched.now))
}

// limitsOver yields the limits on what the lane's callers may hold.
func (l *Lane) limitsOver(yield func(*Limit) bool) {
	if !yield(&l.pool.own) || !yield(&l.class.limit) {
		return
	}
	if l.pool.config.Named && !yield(&l.class.headroom) {
		return
	}
	for _, budget := range l.pool.budgets {
		if !yield(budget) {
			return
		}
	}
}

// learner returns the limit that is to learn from a caller who gave up at that one, which may be nil.
func (l *Lane) learner(heldUpAt *Limit) *Limit {
	switch {
	case heldUpAt == nil || heldUpAt.kind == FailingKeys:
		return &l.pool.own
	case heldUpAt.kind == Logins:
		return heldUpAt.whole
	}
	return heldUpAt
}

func (l *Lane) countWanted() {
	p := l.pool
	uncovered := l.line.len - l.incoming
	conns := min(uncovered, p.own.max-p.own.held)
	for _, limit := range p.caps() {
		// What other pools hold of the cap is left out, since a change in that brings no review.
		conns = min(conns, (limit.max-p.heldSockets)/p.weight)
	}
	wanted := max(conns, 0) * p.weight
	l.class.wanted += wanted - l.wanted
	l.wanted = wanted
	if wanted > 0 {
		p.server.heaviest = max(p.server.heaviest, p.weight)
		p.server.noteDemand()
	}
}
