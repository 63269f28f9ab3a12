package protocol

import (
	"slices"
	"time"
)

// How long demand must stay low before a member says so. The brief window serves
// those who are waiting; the long one keeps a fleet with room to spare quiet.
const (
	briefWindow = time.Second
	longWindow  = 30 * time.Second
)

// memory is how long a member stays wary, once a dip in its demand proved to be jitter.
const memory = 10 * time.Minute

// demand turns jittery samples into a want that changes seldom: it rises only
// when it is what holds callers up, and falls only well below the share.
type demand struct {
	now     time.Time
	latest  int
	sockets peaks

	dipped   time.Time // when the want last fell for what may be jitter
	reverted time.Time // when it last rose again after that
}

func (d *demand) observe(now time.Time, sockets int) {
	d.now, d.latest = now, min(sockets, MaxSockets)
	d.sockets.add(now, d.latest)
}

// revise returns r as demand has changed it. The other arguments are the
// member's weight and target, and the fleet's shortage.
func (d *demand) revise(r Record, weight, target int, short bool, unserved int) Record {
	brief, long := d.sockets.since(d.now.Add(-briefWindow)), d.sockets.since(d.now.Add(-longWindow))
	granted := min(r.Want, target)
	wary := d.now.Sub(d.reverted) < memory
	switch {
	case weight != r.Weight:
		r.Weight = weight
		return r.wanting(brief)
	case d.latest > target && target >= r.Want:
		// A member that gets less than it wants gains nothing by wanting more.
		if d.now.Sub(d.dipped) < memory {
			d.reverted = d.now
		}
		return r.wanting(d.latest)
	case d.latest > target && target > 0 && d.latest%r.Step != 0:
		// Lighter connections are waiting too.
		r.Step = gcd(r.Step, d.latest)
	case r.Want > 0 && (long == 0 || brief == 0 && unserved > 0):
		return r.wanting(0)
	case short && brief == 0 && 4*weight < granted:
		// The last connection stays, or each stray request would cost writes.
		return r.wanting(weight)
	case short && !wary && 2*max(brief, weight) < granted:
		d.dipped = d.now
		return r.wanting(max(brief, weight))
	case 2*max(long, weight) < granted, !wary && 4*max(long, weight) < 3*granted:
		d.dipped = d.now
		return r.wanting(long)
	}
	return r
}

// wanting returns r with a new want. Its ceiling leaves room for demand to
// double, and for an idle member's next request, without a write.
func (r Record) wanting(sockets int) Record {
	if sockets > 0 {
		sockets = max(sockets, r.Weight)
	}
	r.Want, r.Step = sockets, gcd(r.Weight, sockets)
	r.Ceiling = min(2*sockets+r.Weight, MaxSockets)
	return r
}

func gcd(a, b int) int {
	for b != 0 {
		a, b = b, a%b
	}
	return a
}

// peaks holds the samples of the long window that no later one has matched, so
// their values fall.
type peaks []sample

type sample struct {
	at    time.Time
	value int
}

func (p *peaks) add(now time.Time, value int) {
	*p = append(slices.DeleteFunc(*p, func(s sample) bool {
		return s.value <= value || now.Sub(s.at) > longWindow
	}), sample{now, value})
}

// since returns the highest value from t on.
func (p *peaks) since(t time.Time) int {
	for _, s := range *p {
		if !s.at.Before(t) {
			return s.value
		}
	}
	return 0
}
