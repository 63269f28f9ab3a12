package status

// bar is a budget as the page draws it.
type bar struct {
	serverRow
	Cap     *int // the limit, or the fleet share if that is less
	Held    int
	Trouble bool

	isProcess bool
}

func newBar(s serverRow, trouble bool) bar {
	b := bar{serverRow: s, Cap: s.Limit, Trouble: trouble}
	if s.Fleet != nil && room(s.Fleet.Share, 0) < room(s.Limit, 0) {
		b.Cap = s.Fleet.Share
	}
	for _, p := range s.pools {
		b.Held += p.held()
	}
	return b
}

// Percent is how much of the bar so many sockets fill.
func (b bar) Percent(sockets int) int {
	if b.Cap == nil {
		return 0
	}
	return min(100, 100*sockets/max(1, *b.Cap))
}

// Holders returns the largest holder, if there is one.
func (b bar) Holders() []poolRow { return first(holders(b.pools), 1) }

// IsUnused tells a server that is there only because a pause or a budget names it.
func (b bar) IsUnused() bool { return b.facts.Name != "" && !b.facts.WasUsed }
