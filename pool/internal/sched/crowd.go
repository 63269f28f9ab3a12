package sched

// crowd counts all waiters, for MaxWaiters.
type crowd struct {
	waiting int
	// largest had the most waiters when it was last compared with another. A pool that floods
	// the scheduler is compared at each of its arrivals, so it is never missed for long.
	largest *Pool
}

func (c *crowd) add(p *Pool) {
	c.waiting++
	if c.largest == nil || p.waiters.Len() > c.largest.waiters.Len() {
		c.largest = p
	}
}

func (c *crowd) remove(p *Pool) {
	c.waiting--
	if c.largest == p && p.waiters.Len() == 0 {
		c.largest = nil
	}
}

// Waiting counts all waiters.
func (s *Scheduler) Waiting() int { return s.crowd.waiting }

// limitWaiters refuses somebody if a newcomer has passed MaxWaiters. That is the newest waiter
// of the pool that has the most, so one tenant's flood shuts out no other.
func (s *Scheduler) limitWaiters(newcomer *Waiter) {
	p, largest := newcomer.lane.pool, s.crowd.largest
	isAboutToBeServed := !newcomer.queued || p.waiters.Len() <= p.incoming()
	if s.crowd.waiting <= s.config.MaxWaiters || isAboutToBeServed || p.config.Watcher {
		return
	}
	var victim *Waiter
	if !newcomer.onHold && largest != nil && largest.waiters.Len() > p.waiters.Len() {
		victim = largest.waiters.Back()
		for victim != nil && victim.standing <= retrying {
			victim = victim.byExpiry.Prev()
		}
	}
	if victim == nil {
		newcomer.refuse(&Refusal{Reason: TooManyWaiters})
	} else {
		victim.refuse(&Refusal{Reason: Displaced})
	}
}
