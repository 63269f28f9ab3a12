package pool

import (
	"slices"

	"github.com/pconn/pconn/pool/internal/sched"
)

// capRule is a cap that is in force.
type capRule struct {
	match   Match
	sockets int
	// limits has one entry, under "". If the match names a list of hosts, it has one for each server.
	limits map[string]*sched.Limit
}

// Cap limits the sockets of all keys that match, present and future, taken together. Idle
// connections above it are closed at once, and the others when they are returned. With 0
// or Unlimited, it lifts the cap of that same match. On a list of MySQL hosts, each host gets
// the whole number.
func (r *Registry) Cap(m Match, sockets int) error {
	var v validator
	limit := v.count("the cap", sockets, noLimit)
	if v.err != nil {
		return v.err
	}
	return r.act(m, func(m Match, pools []*keyPool) error {
		i := slices.IndexFunc(r.caps, func(c *capRule) bool { return c.match == m })
		switch {
		case limit == noLimit && i >= 0:
			r.caps = slices.Delete(r.caps, i, i+1)
		case limit == noLimit:
			return nil
		case i >= 0:
			r.caps[i].set(limit)
		case len(r.caps) == maxRules:
			return errTooManyRules
		default:
			r.caps = append(r.caps, &capRule{m, limit, map[string]*sched.Limit{}})
		}
		for _, p := range pools {
			p.state.SetCaps(p.capsLocked())
		}
		return nil
	})
}

func (c *capRule) set(sockets int) {
	c.sockets = sockets
	for _, l := range c.limits {
		l.SetCap(sockets)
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
	info := CapInfo{Match: c.match, Limit: c.sockets}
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

// capMatchLocked returns the match of the cap that is an obstacle.
func (r *Registry) capMatchLocked(o *sched.Obstacle) Match {
	for _, c := range r.caps {
		for _, l := range c.limits {
			if o.Is(l) {
				return c.match
			}
		}
	}
	return Match{}
}
