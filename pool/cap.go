package pool

import (
	"slices"

	"github.com/pconn/pconn/pool/internal/sched"
)

// capRule is a cap that is in force.
type capRule struct {
	match   Match
	sockets int
	ofFleet bool
	// limits has one entry, under "". If the match names a list of hosts, it has one for each server.
	limits map[string]*sched.Limit
}

// Cap limits the sockets of all keys that match, present and future, taken together. Idle
// connections above it are closed at once, and the others when they are returned. With 0
// or Unlimited, it lifts the cap of that same match. On a list of MySQL hosts, each host gets
// the whole number. A fleet's cap holds beside it, so the tighter one applies.
func (r *Registry) Cap(m Match, sockets int) error {
	var v validator
	limit := v.count("the cap", sockets, noLimit)
	if v.err != nil {
		return v.err
	}
	return r.act(m, func(m Match) error {
		own := slices.DeleteFunc(slices.Clone(r.caps), func(c *capRule) bool { return c.ofFleet })
		i := slices.IndexFunc(own, func(c *capRule) bool { return c.match == m })
		switch {
		case limit == noLimit && i >= 0:
			r.removeCapLocked(own[i])
		case limit == noLimit:
		case i >= 0:
			r.changeCapLocked(own[i], limit)
		case len(own) == maxRules:
			return errTooManyRules
		default:
			r.addCapLocked(&capRule{match: m, sockets: limit})
		}
		return nil
	})
}

func (r *Registry) addCapLocked(c *capRule) {
	c.limits = map[string]*sched.Limit{}
	r.caps = append(r.caps, c)
	r.updateCapsLocked(c.match)
}

func (r *Registry) removeCapLocked(c *capRule) {
	r.caps = slices.DeleteFunc(r.caps, func(other *capRule) bool { return other == c })
	r.updateCapsLocked(c.match)
}

func (r *Registry) changeCapLocked(c *capRule, sockets int) {
	c.sockets = sockets
	for _, l := range c.limits {
		l.SetCap(sockets)
	}
	r.updateCapsLocked(c.match)
}

func (r *Registry) updateCapsLocked(m Match) {
	for _, p := range r.matchingLocked(m) {
		p.state.SetCaps(p.capsLocked())
	}
}

func (c *capRule) limitOf(p *keyPool) *sched.Limit {
	var server string
	if hostsOf(c.match.Server) != nil {
		server = p.server.name
	}
	if c.limits[server] == nil {
		c.limits[server] = p.reg.sched.NewCap(c.sockets)
	}
	return c.limits[server]
}

// info shows the fullest of its limits.
func (c *capRule) info() CapInfo {
	info := CapInfo{Match: c.match, Limit: c.sockets, Fleet: c.ofFleet}
	for _, l := range c.limits {
		info.Sockets = max(info.Sockets, l.Open())
	}
	return info
}

func (p *keyPool) capsLocked() (limits []*sched.Limit) {
	for _, c := range p.reg.caps {
		if c.match.covers(p) {
			limits = append(limits, c.limitOf(p))
		}
	}
	return limits
}

// obstructingCapLocked returns the cap that is an obstacle.
func (r *Registry) obstructingCapLocked(o *sched.Obstacle) capRule {
	for _, c := range r.caps {
		for _, l := range c.limits {
			if o.Is(l) {
				return *c
			}
		}
	}
	return capRule{}
}
