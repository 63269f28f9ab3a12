package metrics

import (
	"maps"

	"github.com/pconn/pconn/pool"
)

// patience is for how many scrapes a pool keeps its name with no socket and no caller, while
// there are too many pools to name them all.
const patience = 20

// poolSeries decides which pools have gauges of their own. Connections pass quickly among
// tenants, so naming whoever has one at each scrape would make new series without end.
type poolSeries struct {
	most int

	named      map[labels]int  // for how many scrapes each has been empty
	wasPresent map[labels]bool // had a socket or a caller at the last scrape; nil before the first
}

func newPoolSeries(most int) *poolSeries { return &poolSeries{most: most, named: map[labels]int{}} }

// scrape sums the pools that get no name under the labels that overflow gives them.
func (ps *poolSeries) scrape(all usages, overflow func(labels) labels) usages {
	if ps.most == pool.Unlimited {
		return all
	}
	present := map[labels]bool{}
	for l, u := range all {
		if u.sockets+u.waiting > 0 {
			present[l] = true
		}
	}
	ps.age(present)
	chosen := ps.choose(all, present)
	ps.wasPresent = present

	series := usages{}
	for l, u := range all {
		if chosen[l] == nil {
			delete(ps.named, l)
			l = overflow(l)
		} else if _, isNamed := ps.named[l]; !isNamed {
			ps.named[l] = 0
		}
		series.add(l, u)
	}
	return series
}

func (ps *poolSeries) age(present map[labels]bool) {
	for l := range ps.named {
		if ps.named[l]++; present[l] {
			ps.named[l] = 0
		}
	}
	maps.DeleteFunc(ps.named, func(_ labels, empty int) bool { return empty > patience })
}

// choose returns the pools to be named.
func (ps *poolSeries) choose(all usages, present map[labels]bool) usages {
	if len(all) <= ps.most {
		return all
	}
	standings := usages{}
	for l, u := range all {
		standing := usage{sockets: u.sockets, inUse: u.inUse, waiting: u.waiting}
		if u.oldestLease >= 1 {
			standing.inUse++
		}
		standsOut := standing.inUse > 1 || u.inPool > 1 || u.waiting > 0
		hasLasted := present[l] && (ps.wasPresent == nil || ps.wasPresent[l])
		if empty, isNamed := ps.named[l]; isNamed {
			standings[l] = withAdvantage(standing, empty)
		} else if standsOut || hasLasted {
			standings[l] = &standing
		}
	}
	return standings.leaders(ps.most)
}

// withAdvantage lets a pool keep its name unless another has clearly more. Of those with a name, the
// one that has been empty longest goes first.
func withAdvantage(u usage, empty int) *usage {
	base := 1 + 1/float64(2+empty)
	return &usage{sockets: base + lead*u.sockets, inUse: base + lead*u.inUse, waiting: base + lead*u.waiting}
}
