package pool

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/pconn/pconn/pool/internal/health"
)

// Limit is one of the limits at which callers can wait.
type Limit int

const (
	// LimitNone means that nobody waits, or only for dials that are under way.
	LimitNone Limit = iota
	// LimitMaxOpen is the pool's MaxOpen.
	LimitMaxOpen
	// LimitServerBudget is the server's budget.
	LimitServerBudget
	// LimitServer is the server's own limit, met below the budget.
	LimitServer
	// LimitShare is the process's [Share] of a fleet's budget.
	LimitShare
	// LimitProcessBudget is the process's budget.
	LimitProcessBudget
	// LimitLogins is [Config.MaxDialsPerServer].
	LimitLogins
	// LimitClass is the Max of the callers' [Class], or what the other classes reserve.
	LimitClass
	// LimitCap is one that [Registry.Cap] has set.
	LimitCap
	// LimitPause is [Registry.Pause].
	LimitPause
)

// limitLocked returns the limit that keeps the lane's waiters waiting.
func (l *lane) limitLocked(now instant) Limit {
	p, s := l.pool, l.pool.server
	ceiling, _ := s.health.Ceiling(now)
	room := l.classRoomLocked()
	// A dial that began late, since others queue for the same room, is not the cause.
	covered := l.line.Len() <= l.incoming || p.count[dialing] >= p.maxOpen
	switch {
	case s.paused:
		return LimitPause
	case covered && s.queue.Empty():
		return LimitNone
	case !covered && (p.conns.Len()-p.idle.Len() >= p.maxOpen || p.barsLocked(now)):
		return LimitMaxOpen
	case p.fullCapLocked(now) != nil:
		return LimitCap
	case room < p.weight || l.class.LastSlot.Bars(p.weight, room, room+l.class.Held, now):
		return LimitClass
	case s.health.AtLimit(p.reg.maxDials, now):
		return LimitLogins
	case s.budget.fullFor(p, now) && s.budget.Limit == s.configuredLocked():
		return LimitServerBudget
	case s.budget.fullFor(p, now) && ceiling > 0 && s.budget.Limit == ceiling:
		return LimitServer
	case s.budget.fullFor(p, now):
		return LimitShare
	case p.reg.budget.fullFor(p, now):
		return LimitProcessBudget
	}
	return LimitNone
}

// fullFor counts room that is being saved for another waiter as no room.
func (b *room) fullFor(p *keyPool, now instant) bool {
	return !b.Fits(p.weight) || b.saving || b.bars(p.weight, now)
}

func (p *keyPool) fullCapLocked(now instant) *room {
	if i := slices.IndexFunc(p.caps(), func(b *room) bool { return b.fullFor(p, now) }); i >= 0 {
		return p.caps()[i]
	}
	return nil
}

// obstacleLocked says that in words, with who holds the limit and what to change.
func (l *lane) obstacleLocked(limit Limit, waited time.Duration, now instant) string {
	p, r, s := l.pool, l.pool.reg, l.pool.server
	full := func(what string, b *room, remedy string) string {
		return fmt.Sprintf("%s full (%d of %d sockets%s); %s", what, b.Used, b.Limit, b.describeTopHolderLocked(now), remedy)
	}
	const orCap = " or limit that pool with Registry.Cap"
	switch limit {
	case LimitPause:
		return "the server is paused; call Registry.Resume"
	case LimitMaxOpen:
		return fmt.Sprintf("MaxOpen full (%d of %d connections, %d waiting, the oldest lease out for %v); raise MaxOpen, or set LeakAfter to find a missing Close",
			p.conns.Len(), p.maxOpen, p.waiters.Len(), p.oldestLeaseLocked(now).Round(time.Millisecond))
	case LimitCap:
		b := p.fullCapLocked(now)
		return full(fmt.Sprintf("the cap on %v is", b.match), b, "raise or lift it with Registry.Cap")
	case LimitClass:
		if l.class.Held+2*p.weight > l.class.Max {
			return fmt.Sprintf("class %q is at its Max (%d of %d sockets); raise it with Registry.SetClass", l.className, l.class.Held, l.class.Max)
		}
		return full(fmt.Sprintf("all that other classes leave to class %q is", l.className), &s.budget, "raise MaxConnsPerServer or lower their Reserved")
	case LimitLogins:
		return "all turns to log in are taken; raise MaxDialsPerServer"
	case LimitServerBudget:
		return full("server budget", &s.budget, "raise MaxConnsPerServer"+orCap)
	case LimitServer:
		return full("the server itself is", &s.budget, "raise the server's own limit or lower MaxConnsPerServer")
	case LimitShare:
		return full("fleet share", &s.budget, "raise the fleet's MaxConns"+orCap)
	case LimitProcessBudget:
		return full("process budget", &r.budget, "raise MaxConns"+orCap)
	case LimitNone:
	}
	if s.health.LoggedInAt > now-waited {
		return "no limit is full and other logins succeed, but none of this pool did in time; allow more time, or keep connections ready with MinIdle"
	}
	return "no limit is full, but no dial has succeeded in that time; check the server and the network"
}

// causesLocked says why a limit is full, where that is more than plain demand.
func (l *lane) causesLocked(limit Limit, now instant) string {
	p, s := l.pool, l.pool.server
	var text string
	if s.busyLoggingInLocked(now) {
		text += fmt.Sprintf("; %d logins are under way, and each takes about %v", s.health.Dialing(), s.health.LoginTime.Round(time.Millisecond/10))
	}
	if s.hint.setting != "" {
		text += "; " + s.hint.setting + " would save most logins"
	}
	if p.nestedLocked(now) {
		text += "; callers who hold one connection are waiting for another, so use the transaction or connection that they have"
	}
	if limit != LimitNone && limit != LimitPause && l.class.Priority < s.highestWaitingPriorityLocked() {
		text += fmt.Sprintf("; class %q waits behind one of a higher Priority", l.className)
	}
	return text + s.slownessLocked(now)
}

// busyLoggingInLocked tells whether logins, more than queries, are what uses the server's room.
func (s *server) busyLoggingInLocked(now instant) bool {
	return s.health.LoginTime > 0 && (s.health.AtLimit(s.reg.maxDials, now) || s.health.Dialing() > s.queue.Held/2)
}

func (s *server) highestWaitingPriorityLocked() int {
	highest := -noLimit
	for _, c := range s.queue.Classes {
		if c.Waiting > 0 {
			highest = max(highest, c.Priority)
		}
	}
	return highest
}

// nestedLocked tells whether one of the pool's limits keeps its last slot for nested callers.
func (p *keyPool) nestedLocked(now instant) bool {
	return now < p.reg.nestedUntil && (p.lastSlot.Kept(now) ||
		slices.ContainsFunc(p.rooms, func(b *room) bool { return b.lastSlot.Kept(now) }) ||
		slices.ContainsFunc(p.lanes, func(l *lane) bool { return l.class.LastSlot.Kept(now) }))
}

func (s *server) slownessLocked(now instant) string {
	if slow := s.health.Slow(now); slow > 0 {
		return fmt.Sprintf("; the server is slow, and took %v to answer a ping", slow.Round(time.Millisecond))
	}
	return ""
}

// topHolder remembers which pool holds the most of a room.
type topHolder struct {
	text  string
	until instant
}

// rescanAfterLocked returns how long to reuse what a scan of the keys has found, so that
// with many keys a storm of failures stays cheap.
func (r *Registry) rescanAfterLocked() time.Duration {
	return time.Duration(len(r.pools)/100) * 5 * time.Millisecond
}

func (b *room) describeTopHolderLocked(now instant) string {
	h := &b.topHolder
	if now < h.until {
		return h.text
	}
	*h = topHolder{until: now + b.reg.rescanAfterLocked()}
	var top *keyPool
	for c := range b.reg.conns.All {
		if p := c.pool; b.contains(c) && (top == nil || p.sockets > top.sockets || p.sockets == top.sockets && p.name < top.name) {
			top = p
		}
	}
	if top != nil {
		h.text = fmt.Sprintf(", %d held by %s", top.sockets, top.name)
	}
	return h.text
}

// timeoutLocked logs and returns the error for a caller of the lane who has waited that long.
func (l *lane) timeoutLocked(waited time.Duration, ctxErr error, now instant) error {
	p := l.pool
	limit := l.limitLocked(now)
	err := &timeoutError{causes: []error{ErrTimeout}}
	err.text = fmt.Sprintf("pconn: waited %v for %s: %s%s", waited.Round(time.Millisecond), p.name, l.obstacleLocked(limit, waited, now), l.causesLocked(limit, now))
	if ctxErr != nil {
		err.causes = append(err.causes, ctxErr)
	}
	for _, b := range []health.Backoff{p.server.health.Backoff, p.health.Backoff} {
		if last := b.Err; last != nil && b.Until >= now-waited {
			err.text += "; the last failure was " + strings.TrimPrefix(last.Error(), "pconn: ")
			err.causes = append(err.causes, last)
			break
		}
	}
	p.reg.log.Warn("pconn: a caller gave up waiting for a connection", "error", err.text)
	if limit == LimitMaxOpen {
		return &maxOpenError{err, p, p.maxOpen}
	}
	return err
}

// maxOpenError is a timeout at MaxOpen.
type maxOpenError struct {
	*timeoutError
	pool    *keyPool
	maxOpen int
}

func (e *maxOpenError) withHandleLimit(conns int) error {
	if conns <= e.maxOpen {
		return e
	}
	e.pool.reg.mu.Lock()
	defer e.pool.reg.mu.Unlock()
	e.pool.handleLimit = conns
	return &timeoutError{fmt.Sprintf("%s; SetMaxOpenConns(%d) cannot raise MaxOpen, so set pool_max_open or Options.MaxOpen too", e.text, conns), e.causes}
}
