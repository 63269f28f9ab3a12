package pool_test

import (
	"context"
	"errors"
	"slices"
	"testing/synctest"
	"time"

	"pgregory.net/rapid"

	"github.com/pconn/pconn/pool"
)

func (m *model) check(t *rapid.T) {
	synctest.Wait()
	m.mu.Lock()
	defer m.mu.Unlock()
	m.checkOrder()
	m.checkKeysLimits()
	m.checkNobodySleeps()
	m.checkCounters()
	m.stillSince = time.Now()
	if len(m.problems) > 0 {
		t.Fatalf("%q\n%+v", m.problems, m.reg.Info().Pools)
	}
}

// checkOrder moves on the callers whose Acquire has returned.
func (m *model) checkOrder() {
	type line struct {
		key   *modelKey
		batch bool
	}
	passed := map[line]bool{}
	for _, c := range slices.Clone(m.waiting) {
		in := line{c.key, c.batch}
		switch {
		case !c.ended:
			overloaded := len(m.gaveUp) >= 4 && c.arrived.Sub(m.gaveUp[len(m.gaveUp)-1]) < 5*time.Second
			passed[in] = passed[in] || !c.disturbed() && !overloaded && c.parent == nil
			continue
		case c.err == nil:
			m.holding = append(m.holding, c)
			m.served++
			if passed[in] && c.parent == nil {
				m.problem("a caller of %s was served before an older one", c.key.name)
			}
			if c.batch && m.heldByBatch(c.key.server) > m.batchMax {
				m.problem("a caller of %s passed the Max of its class", c.key.name)
			}
		}
		m.waiting = without(m.waiting, c)
	}
}

func (m *model) heldByBatch(server string) (sockets int) {
	for _, c := range m.holding {
		if c.batch && c.key.server == server && !c.socket.killed {
			sockets += c.socket.weight
		}
	}
	return sockets
}

func (m *model) checkKeysLimits() {
	for _, k := range m.keys {
		_, conns := m.sum(func(s *socket) bool { return s.key == k })
		if k.grew && conns > k.maxOpen {
			m.problem("%s has grown past its MaxOpen", k.name)
		}
		k.grew = false
	}
	account, _ := m.sum(func(s *socket) bool { return s.key.user == "0" })
	if account > max(m.accountCap, m.accountSockets) {
		m.problem("the account has grown past its cap")
	}
	m.accountSockets = account
}

// checkNobodySleeps looks for a lost wake-up: a caller who waits for no reason.
func (m *model) checkNobodySleeps() {
	_, pinging := m.sum(func(s *socket) bool { return s.pinging })
	quiet := len(m.gates) == 0 && pinging == 0 && time.Since(m.troubled) > 2*time.Second
	if m.shutDown && pinging == 0 && len(m.waiting) > 0 {
		m.problem("callers wait after Shutdown")
	}
	// A caller may wait behind an older one who lacks room, or one who has failed a ping.
	if time.Since(m.nestedAt) < 45*time.Second {
		quiet = false // A nested caller may have waited for WaitTimeout, and a last slot is kept back after that.
	}
	countsOnRecall := slices.ContainsFunc(m.sockets, func(s *socket) bool {
		return slices.ContainsFunc(s.spares, func(spare *spareSocket) bool { return time.Since(spare.recalledAt) < 250*ms })
	})
	quiet = quiet && !countsOnRecall
	blocked, sleeping := map[string]bool{}, []*caller{}
	for _, c := range m.waiting {
		k := c.key
		if c.batch && (len(m.gates)+pinging > 0 || slices.ContainsFunc(m.waiting, func(other *caller) bool {
			return other.batch && other.key.server == k.server && m.heldByBatch(k.server)+other.key.weight > m.batchMax
		})) {
			continue
		}
		// An idle connection is no free room while it is owed to a dial, or to a heavier waiter.
		_, idle := m.sum(func(s *socket) bool { return s.key == k && s.idle() && !s.kept.Load() })
		isOwed := slices.ContainsFunc(m.waiting, func(other *caller) bool {
			return other.key != k && (other.key.weight > 1 || len(m.gates) > 0)
		}) || slices.ContainsFunc(m.sockets, func(s *socket) bool { return len(s.spares) > 0 })
		if idle > 0 && !c.disturbed() && !isOwed && time.Since(m.nestedAt) > 45*time.Second {
			m.problem("a caller of %s waits beside an idle connection", k.name)
		}
		switch k.excess(func(s *socket) bool { return !s.idle() || s.kept.Load() }, k.weight, 1) {
		case "":
			sleeping = append(sleeping, c)
		case "server":
			blocked[k.server] = true
		case "cap":
			blocked["0"] = true
		case "process":
			blocked[""] = true
		}
	}
	for _, c := range sleeping {
		// A heavy caller may stand aside, or save up in vain, for 100 ms.
		aside := slices.ContainsFunc(m.waiting, func(other *caller) bool { return other.key.weight > 1 }) && time.Since(m.stillSince) < 100*ms
		if quiet && !aside && !blocked[""] && !blocked[c.key.server] && !blocked[c.key.user] {
			m.problem("a caller of %s waits although there is room", c.key.name)
		}
	}
	for _, s := range m.sockets {
		if limit := s.key.excess(func(s *socket) bool { return !s.closing }, 0, 0); s.idle() && !s.kept.Load() && !countsOnRecall && limit != "" {
			m.problem("a connection of %s is idle above the limit of its %s", s.key.name, limit)
		}
	}
}

func (m *model) checkCounters() {
	info := m.reg.Info()
	type totals struct {
		sockets, idle, inUse, callers   int
		dials, closes, checkouts, moves uint64
	}
	got, want := totals{sockets: info.Sockets, callers: info.Waiting}, totals{dials: m.dials, closes: m.closes, checkouts: m.served, moves: m.moves}
	for _, p := range info.Pools {
		got.idle, got.inUse = got.idle+p.InPool, got.inUse+p.InUse
	}
	for _, s := range info.Stats {
		got.dials, got.checkouts = got.dials+s.Dials, got.checkouts+s.Checkouts
		got.moves += s.Moves
		for _, n := range s.Closes {
			got.closes += n
		}
	}
	_, pinging := m.sum(func(s *socket) bool { return s.pinging })
	// A caller whose ping is late also waits for a dial.
	want.callers = min(max(got.callers, len(m.waiting)-pinging), len(m.waiting))
	if pinging > 0 {
		want.moves = min(got.moves, want.moves) // A move is counted when its ping ends.
	}
	want.sockets, _ = m.sum(anySocket)
	_, want.idle = m.sum(func(s *socket) bool { return s.idle() || s.cleaning })
	_, want.inUse = m.sum(func(s *socket) bool { return (s.loaned || s.pinging) && !s.closing })
	if orphans := got.idle - want.idle; orphans > 0 && orphans <= pinging { // A ping without a caller counts as idle.
		want.idle, want.inUse = got.idle, want.inUse-orphans
	}
	if got != want {
		m.problem("the registry counts %+v, the world %+v", got, want)
	}
}

// checkNobodyStarves heals the world, and has every borrower ask again before it gives
// back, so that each returned connection has a taker in its own key. Those who were
// waiting must be served all the same.
func (m *model) checkNobodyStarves(t *rapid.T) {
	m.openGates()
	m.giveUpStakes(t)
	for server, share := range m.shares {
		m.locked(func() { m.share[server] = max(m.share[server], 4) })
		share.Set(m.share[server])
		m.locked(func() { m.paused[server] = false })
		noError(t, m.reg.Resume(server))
	}
	m.locked(func() {
		for _, s := range m.sockets {
			s.silent.Store(false)
		}
	})
	time.Sleep(3 * time.Second)
	m.check(t)
	old, began := slices.Clone(m.waiting), time.Now()
	for {
		if old = slices.DeleteFunc(old, func(c *caller) bool { return c.ended }); len(old) == 0 {
			return
		}
		if time.Since(began) > 20*time.Second {
			t.Fatalf("a caller of %s starved\n%+v", old[0].key.name, m.reg.Info().Pools)
		}
		// Only a higher priority may starve a caller, so the newcomers have the lowest.
		batch := slices.ContainsFunc(old, func(c *caller) bool { return c.batch })
		if len(m.holding) > 0 {
			c := m.holding[0]
			m.arrive(&caller{key: c.key, batch: batch, patience: time.Hour})
			m.check(t)
			m.giveBack(c, false)
		}
		time.Sleep(20 * ms)
		m.check(t)
	}
}

// giveUpStakes ends what would rightly keep others waiting for good.
func (m *model) giveUpStakes(t *rapid.T) {
	for _, s := range slices.Clone(m.sockets) {
		for _, spare := range slices.Clone(s.spares) {
			m.releaseSpare(s, spare)
		}
		if s.kept.Load() {
			k := s.key
			m.locked(k.retire)
			k.pool.Reset()
		}
		m.check(t)
	}
}

// checkError accepts only an error whose cause the world knows of.
func (m *model) checkError(c *caller) {
	k, waited := c.key, time.Since(c.arrived)
	var justified bool
	switch {
	case errors.Is(c.err, pool.ErrShutdown):
		justified = m.shutDown
	case errors.Is(c.err, pool.ErrBlocked):
		justified = k.blocked
	case errors.Is(c.err, pool.ErrTooHeavy):
		justified = k.weight > min(m.maxConns, m.serverLimit[k.server]) || c.batch && k.weight > m.batchMax || k.user == "0" && k.weight > m.accountCap
	case errors.Is(c.err, context.Canceled):
		justified = c.cancelled
		m.gaveUp = append(m.gaveUp, time.Now())
	case errors.Is(c.err, context.DeadlineExceeded) && waited == c.patience:
		justified = errors.Is(c.err, pool.ErrTimeout) || c.disturbed()
		m.gaveUp = append(m.gaveUp, time.Now())
	case errors.Is(c.err, pool.ErrTimeout):
		justified = waited == 30*time.Second || waited > 30*time.Second && c.disturbed()
	default:
		justified = !k.opts.WaitThroughBackoff && slices.ContainsFunc(m.failures, func(f failure) bool {
			ofServer := f.key.server == k.server && !errors.Is(f.err, errDenied) && !errors.Is(f.err, errAccount)
			return errors.Is(c.err, f.err) && time.Since(f.at) <= time.Second && (f.key == k || ofServer)
		})
	}
	if !justified {
		m.problem("a caller of %s failed after %v for no reason: %v", k.name, waited, c.err)
	}
}
