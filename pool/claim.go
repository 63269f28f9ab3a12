package pool

import "sync"

// claim is a pool's part in a connection of which it has no lease: a seat at a shared client, or
// cancelled work that is still being killed. While it lasts, the pool stays registered, and a
// hold waits for it.
type claim struct {
	pool *keyPool
	conn *conn
}

func (p *keyPool) claimLocked(c *conn) claim {
	if p.claims++; p.claims == 1 {
		p.state.Pin()
	}
	if c.claimants == nil {
		c.claimants = map[*keyPool]int{}
	}
	c.claimants[p]++
	return claim{p, c}
}

func (k claim) endLocked() {
	p, c := k.pool, k.conn
	countDown(c.claimants, p)
	if p.claims--; p.claims == 0 {
		p.state.Unpin(false)
		p.reg.freedLocked()
	}
}

// ender returns what ends the claim, once.
func (k claim) ender() func() {
	return sync.OnceFunc(func() {
		k.pool.reg.lock()
		defer k.pool.reg.unlock()
		k.endLocked()
	})
}

func countDown[K comparable](counts map[K]int, key K) {
	if counts[key]--; counts[key] == 0 {
		delete(counts, key)
	}
}

func (s slot) Linger() (release func()) {
	c := s.conn
	c.reg.lock()
	defer c.reg.unlock()
	if c.isFreed {
		return func() {}
	}
	return c.pool.claimLocked(c).ender()
}
