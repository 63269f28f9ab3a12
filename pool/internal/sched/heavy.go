package sched

import "time"

// A connection of several sockets fits only when several slots are free at once. So while a
// heavy waiter is first at a limit, lighter ones wait behind it, and the freed slots add up.
// But if long leases leave it no hope, that would only hold up the others. It then stands aside.

// savingTime is the least time for which a limit saves up, and how long a lane stands aside.
const savingTime = 100 * time.Millisecond

// savesUpAgainst tells whether a queue that came earlier waits here for more sockets than q
// needs. If q passed it, it would never get them.
func (l *Limit) savesUpAgainst(q *queue) bool {
	first := l.lacksRoom.First()
	if first == nil || l.countsConns {
		return false
	}
	return first.rank.Before(q.rank) && first.lanes.First().weight > q.lanes.First().weight
}

func (l *Limit) standAsideIfHopeless(lane *Lane, n need) {
	now := l.sched.now
	holdsUpLighterOnes := n.sockets > l.whole.lightest && l.whole.max > 0
	if !holdsUpLighterOnes {
		return
	}
	// The longer it has waited, the longer the leases that it may wait for.
	longFrom := max(savingTime, (now-lane.next.Arrived)/2)
	hope := l.roomFor(n)
	for c := range l.sample {
		switch {
		case c.lane == nil:
		case c.state == inUse && now-c.since >= longFrom:
			hope += c.spares.count
		default:
			hope += c.weight
		}
	}
	if hope >= n.sockets {
		l.alarm.setBy(now + savingTime) // By then, young leases may have proved long.
		return
	}
	lane.asideUntil, lane.heldUpAt = now+savingTime, l
	l.asideUntil = lane.asideUntil + savingTime
	lane.pool.changed()
}

// standsAside tells whether the lane lets lighter ones pass. That ends early if one of the long
// leases was its own pool's, and has come back.
func (l *Lane) standsAside() bool {
	if l.sched.now >= l.asideUntil || l.heldUpAt == nil {
		return false
	}
	c := l.pool.idle.Back()
	return c == nil || !l.heldUpAt.hasRoomFor(need{sockets: c.weight})
}
