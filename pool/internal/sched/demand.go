package sched

// demand returns the sockets that callers hold or wait for, with those that are kept back beside them.
func (s *Server) demand() int {
	busy, keptBack := s.watchers.limit.held+s.watchers.wanted, 0
	for _, c := range s.classes {
		sockets := max(c.limit.held, min(c.limit.held+c.wanted, c.Max))
		busy += sockets
		keptBack += max(c.Reserved-sockets, 0)
	}
	if busy == 0 {
		return 0 // An idle process asks its fleet for nothing.
	}
	return s.withHeadroom(busy + keptBack)
}

// withHeadroom returns a budget that leaves that many sockets beside its headroom.
func (s *Server) withHeadroom(sockets int) int {
	setting, weight := s.sched.config.Headroom, max(s.heaviest, 1)
	if s.namedPools == 0 || setting == 0 {
		return sockets
	}
	if setting == DefaultHeadroom {
		setting = sockets / (headroomPart - 1)
	}
	return max(sockets, 2*weight) + max(setting, weight)
}

// noteDemand keeps the peak for a fleet, which only samples.
func (s *Server) noteDemand() {
	if s.settings.InFleet {
		s.peakDemand = max(s.peakDemand, s.demand())
	}
}

// TakeDemand returns the most sockets that were in demand at once since its last call, and the
// weight of the heaviest connection that callers have asked for.
func (s *Server) TakeDemand() (sockets, weight int) {
	now := s.demand()
	sockets, s.peakDemand = max(s.peakDemand, now), now
	return sockets, max(s.heaviest, 1)
}
