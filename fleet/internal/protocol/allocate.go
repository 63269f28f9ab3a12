package protocol

import "slices"

// queue is the fleet's records in the order of their turns. Its methods take and
// return shares as slices in the same order.
type queue []*Record

func (q queue) budget() int {
	budget := MaxSockets
	for _, r := range q {
		budget = min(budget, r.Budget)
	}
	return budget
}

// free is what no record holds. It is negative while members have yet to close
// what they brought along or what a lowered budget took away.
func (q queue) free() int {
	free := q.budget()
	for _, r := range q {
		free -= r.Held
	}
	return free
}

// targets divides the budget, max-min fair: first by what members want, and the
// rest up to their ceilings.
func (q queue) targets() []int {
	return q.divide(q.budget(), slices.Repeat([]int{MaxSockets}, len(q)))
}

// around divides the budget again, without the members that hold more than
// their targets and without what they hold. Those keep their targets, and
// nobody's rises.
func (q queue) around(targets []int) []int {
	room, limits := q.budget(), slices.Clone(targets)
	for i, r := range q {
		if r.Held > targets[i] {
			room -= r.Held
			limits[i] = 0
		}
	}
	shares := q.divide(room, limits)
	for i, r := range q {
		if r.Held > targets[i] {
			shares[i] = targets[i]
		}
	}
	return shares
}

func (q queue) divide(room int, limits []int) []int {
	shares := make([]int, len(q))
	room = q.deal(shares, room, func(i int) int { return min(q[i].Want, limits[i]) })
	q.deal(shares, room, func(i int) int { return min(q[i].Ceiling, limits[i]) })
	return shares
}

// claims returns what each member holds once the free sockets have gone to those
// below their targets. Every member works out the same claims, so a freed socket
// draws one write and not one from everybody who is short.
func (q queue) claims(targets []int) []int {
	held := make([]int, len(q))
	for i, r := range q {
		held[i] = r.Held
	}
	q.deal(held, q.free(), func(i int) int { return targets[i] })
	return held
}

// deal adds up to room sockets to shares, none beyond its limit, and returns the
// rest. Everyone gets a first connection, in queue order, before anyone gets
// more; then the smallest shares rise together.
func (q queue) deal(shares []int, room int, limit func(i int) int) int {
	rising := make([]int, 0, len(q))
	for i, r := range q {
		if lack := r.Weight - shares[i]; lack > 0 {
			if lack > room || r.Weight > limit(i) {
				continue
			}
			shares[i] += lack
			room -= lack
		}
		rising = append(rising, i)
	}
	for level := 2; len(rising) > 0; level++ {
		rising = slices.DeleteFunc(rising, func(i int) bool {
			step := q[i].Step
			if step > room || shares[i]+step > limit(i) {
				return true
			}
			if shares[i]+step <= level {
				shares[i] += step
				room -= step
			}
			return false
		})
	}
	return room
}

// shortage tells whether a member gets less than it wants, and how many sockets
// would give a connection to each that gets none.
func (q queue) shortage(targets []int) (short bool, unserved int) {
	for i, r := range q {
		if targets[i] < r.Want {
			short = true
			if targets[i] == 0 {
				unserved += r.Weight
			}
		}
	}
	return short, unserved
}

// due tells which members must go to the back of the queue. Only as many go,
// from the front, as it takes to make room for the unserved.
func (q queue) due(targets []int, unserved int) []bool {
	due := make([]bool, len(q))
	for i, r := range q {
		if served := min(r.Want, r.Held, targets[i]) >= r.Weight; served && unserved > 0 {
			due[i] = true
			unserved -= r.Weight
		}
	}
	return due
}
