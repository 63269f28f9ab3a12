package sched

import "github.com/pconn/pconn/pool/internal/intrusive"

// Class is a kind of work. Its numbers are sockets that callers hold, on each server.
type Class struct {
	Max, Reserved, Priority int
}

// class is a Class at work on one server.
type class struct {
	Class
	limit    Limit // its Max, and what the other classes reserve
	headroom Limit
	server   *Server

	wanted  int // sockets that its waiters would dial, if the budgets allowed
	waiting int

	paths  map[string]*path
	queues intrusive.List[queue] // those that are not empty
}

func (s *Server) newClass(config Class) *class {
	c := &class{Class: config, server: s, paths: map[string]*path{}}
	s.initPart(&c.limit, ClassLimit, nil)
	c.limit.class = c
	s.initPart(&c.headroom, Headroom, c.leftByHeadroom)
	return c
}

func (c *class) unusedReserve() int { return max(c.Reserved-c.limit.held, 0) }

// heldChanged follows a change of that many sockets, which may have crossed the class's reserve.
func (c *class) heldChanged(by int) {
	if was, is := c.limit.held-by, c.limit.held; (was < c.Reserved) != (is < c.Reserved) {
		c.rankAnew()
	}
}

func (c *class) rankAnew() {
	for q := range c.queues.All {
		q.firstChanged()
	}
}

// updateClasses brings the server's classes into line with the settings.
func (s *Server) updateClasses() {
	for i, config := range s.sched.config.Classes {
		if i == len(s.classes) {
			s.classes = append(s.classes, s.newClass(config))
		}
		c := s.classes[i]
		c.Class = config
		c.limit.setMax(config.Max)
		c.rankAnew()
	}
}

func (s *Server) updateReserves() {
	s.reserved = 0
	for _, c := range s.classes {
		s.reserved = min(s.reserved+c.Reserved, Unlimited)
	}
	// Where a fleet's share or the server itself allows less than the reserves were made for,
	// they must not take it all.
	if budget := s.budget.max; budget < s.settings.Budget || s.reserved > budget {
		s.reserved = min(s.reserved, budget/2)
	}
	s.updateParts()
}

// updateParts lists the limits that gain room whenever the server's budget does.
func (s *Server) updateParts() {
	s.budget.wake()
	s.budget.parts = s.budget.parts[:0]
	for _, c := range s.classes {
		c.limit.bound, c.limit.plainMax = nil, 0
		if s.reserved > 0 {
			c.limit.bound = c.leftByReserves
			s.budget.parts = append(s.budget.parts, &c.limit)
		}
		if s.namedPools > 0 {
			s.budget.parts = append(s.budget.parts, &c.headroom)
		}
	}
}

func (s *Server) wakeClasses() {
	for _, c := range s.classes {
		c.limit.wake()
		c.headroom.wake()
	}
}
