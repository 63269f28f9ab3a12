package pool

import "github.com/pconn/pconn/pool/internal/sched"

// hints is what a server has noticed about its settings. Each is logged once.
type hints struct {
	warnedOfSize, warnedOfMoves, warnedOfSessions bool

	closes, changedSessions int
	candidate               string
	forSessions             string // what would have saved most closes of the last window
}

func (s *server) warnIfTooLargeLocked() {
	settings := s.settingsLocked()
	if limit := min(settings.Budget, settings.Share); s.accepts > 0 && limit > s.accepts && !s.hints.warnedOfSize {
		s.hints.warnedOfSize = true
		s.reg.log.Warn("pconn: the server's budget exceeds what the server accepts; lower MaxConnsPerServer",
			"server", s.name, "budget", publicCount(limit), "server_limit", s.accepts)
	}
}

// manyAlike pools of one name suggest that each request makes its own.
const manyAlike = 25

func (s *server) countAlikeLocked(p *keyPool, sign int) {
	if p.comparable {
		return
	}
	s.alike[p.name] += sign
	switch alike := s.alike[p.name]; {
	case alike == 0:
		delete(s.alike, p.name)
	case alike == manyAlike && sign > 0:
		s.reg.log.Warn("pconn: many pools differ only in a password, option or setting; a Source with Credentials, TLS, Dial or Driver must be made once and kept",
			"pool", p.name, "pools", manyAlike)
	}
}

func (s *server) countDialLocked() {
	s.counters.dials++
	if setting := s.state.MoveHint(); setting != "" && !s.hints.warnedOfMoves {
		s.hints.warnedOfMoves = true
		s.reg.log.Warn("pconn: most dials replace a connection that could have moved to the next tenant", "server", s.name, "setting", setting)
	}
}

// closesWindow is the number of closes over which those of changed sessions are counted.
const closesWindow = 200

func (s *server) countCloseLocked(p *keyPool, why sched.CloseReason) {
	s.counters.closes[why]++
	h := &s.hints
	if why == sched.ClosedDirty && p.sessionAdvice != "" {
		h.changedSessions++
		h.candidate = p.sessionAdvice
	}
	if h.closes++; h.closes < closesWindow {
		return
	}
	h.forSessions = ""
	if h.changedSessions > closesWindow/2 {
		h.forSessions = h.candidate
	}
	h.closes, h.changedSessions = 0, 0
	if h.forSessions != "" && !h.warnedOfSessions {
		h.warnedOfSessions = true
		s.reg.log.Warn("pconn: most closes are of sessions that their borrowers have changed", "server", s.name, "advice", h.forSessions)
	}
}
