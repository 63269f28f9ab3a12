package sched

// hintWindow is the number of dials over which those that could have been moves are counted.
const hintWindow = 200

// replaced finds out whether most dials replace a connection that could have moved.
type replaced struct {
	dials, couldMove int
	candidate        string
	setting          string // that would have saved most dials of the last window
}

// noteReplaced is told of each connection that is closed to make room for the pool.
func (p *Pool) noteReplaced(c *Conn) {
	if f := p.cheapestFamilyWith(c.pool); f != nil && f.cost == MoveOff {
		p.server.replaced.couldMove++
		p.server.replaced.candidate = f.setting
	}
}

func (r *replaced) countDial() {
	if r.dials++; r.dials < hintWindow {
		return
	}
	r.setting = ""
	if r.couldMove > hintWindow/2 {
		r.setting = r.candidate
	}
	r.dials, r.couldMove = 0, 0
}

// MoveHint names the setting that would have saved most of the last dials, if there is one.
func (s *Server) MoveHint() string { return s.replaced.setting }
