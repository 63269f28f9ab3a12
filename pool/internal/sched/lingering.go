package sched

import "cmp"

// lingering is what a server's budget keeps beyond a fleet's share that has just been lowered.
//
// A tenant with long leases may hold all of the new share, since it took them under the old one.
// The headroom would then be the first to go, and the other tenants would wait for those leases. So
// the headroom goes last: the budget comes down only as the earlier leases end. All that lingers
// counts as headroom, so that no slow tenant can take it again.
type lingering struct {
	sockets   int
	loweredAt Time
}

// followShare is told the share that was in force until now.
func (s *Server) followShare(before int) {
	if before == Unlimited {
		return // The fleet has not made room for anything yet.
	}
	if s.settings.Share < before {
		s.lingering.loweredAt = s.sched.now
	}
	s.lingerUpTo(before + s.lingering.sockets)
}

func (s *Server) lingerUpTo(most int) {
	share := s.settings.Share
	headroom := s.headroomOf(share, cmp.Or(s.heaviest, 1))
	if most <= share || headroom == 0 || s.namedPools == 0 {
		s.lingering.sockets = 0
		return
	}
	heldEarlier := 0
	for m := range s.budget.conns.All {
		if c := m.conn; c.lane != nil && c.since <= s.lingering.loweredAt {
			heldEarlier += c.weight
		}
	}
	s.lingering.sockets = max(min(heldEarlier+headroom, most)-share, 0)
}

// SettleShare gives up what need not linger any more. It returns the sockets that the fleet must
// count for this server: those that are open, or all that it may open while some linger.
func (s *Server) SettleShare() int {
	if s.lingering.sockets > 0 {
		s.lingerUpTo(s.settings.Share + s.lingering.sockets)
		s.updateBudget()
	}
	if s.lingering.sockets > 0 {
		return max(s.budget.open, s.settings.Share+s.lingering.sockets)
	}
	return s.budget.open
}
