package pool

import (
	"errors"
	"fmt"
	"strings"
	"time"
)

var (
	// ErrShutdown means that [Registry.Shutdown] has been called.
	ErrShutdown = errors.New("pconn: the registry is shut down")
	// ErrTooManyWaiters means that [Config.MaxWaiters] callers are already waiting.
	ErrTooManyWaiters = errors.New("pconn: too many callers are waiting for a connection; shed load or raise MaxWaiters")
	// ErrTimeout is wrapped by the error of a wait that ran into [Options.WaitTimeout]
	// or the caller's deadline. That error names the limit that was full and who held
	// it, and also wraps the context's error and the last dial error, if any.
	ErrTimeout = errors.New("pconn: timed out waiting for a connection")
	// ErrTooHeavy is wrapped by the error for a connection that needs more sockets
	// than a whole budget.
	ErrTooHeavy = errors.New("pconn: a connection needs more sockets than its budget has")
)

// dialError is a connector's error. Its text is fixed in advance, so that it can be
// read under the lock.
type dialError struct {
	text  string
	cause error
	fault Fault
}

func (e *dialError) Error() string { return e.text }
func (e *dialError) Unwrap() error { return e.cause }

// newDialError names only the server, since the server's other keys may get it too.
func (p *keyPool) newDialError(cause error) *dialError {
	text := p.redact(strings.TrimPrefix(cause.Error(), "pconn: "))
	return &dialError{text: "pconn: dial " + p.settings.server + ": " + text, cause: cause}
}

// redact keeps the password out of what a careless connector says. One so short that
// it turns up in any text by chance is left, since the gaps would give it away.
func (p *keyPool) redact(text string) string {
	if password := p.key.Password; len(password.Reveal()) > 3 {
		return strings.ReplaceAll(text, password.Reveal(), password.String())
	}
	return text
}

func (p *keyPool) tooHeavy(limit int) error {
	return fmt.Errorf("%w: %s needs %d, and the limit is %d; raise MaxConnsPerServer or MaxConns", ErrTooHeavy, p.name, p.weight, limit)
}

type timeoutError struct {
	text   string
	causes []error
}

func (e *timeoutError) Error() string   { return e.text }
func (e *timeoutError) Unwrap() []error { return e.causes }

// timeoutLocked counts and logs the timeouts of some callers, and returns their error.
func (p *keyPool) timeoutLocked(callers int, waited time.Duration, ctxErr error, now instant) error {
	err := &timeoutError{causes: []error{ErrTimeout}}
	err.text = fmt.Sprintf("pconn: waited %v for %s: %s", waited.Round(time.Millisecond), p.name, p.obstacleLocked(now))
	if ctxErr != nil {
		err.causes = append(err.causes, ctxErr)
	}
	for _, last := range []*dialError{p.backoff.err, p.server.backoff.err} {
		if last != nil {
			err.text += "; the last failure was " + strings.TrimPrefix(last.text, "pconn: ")
			err.causes = append(err.causes, last)
			break
		}
	}
	p.server.counters.timeouts += uint64(callers)
	p.reg.log.Warn("pconn: a caller gave up waiting for a connection", "error", err.text)
	return err
}

// obstacleLocked says what keeps the pool's waiters waiting, and what to change.
func (p *keyPool) obstacleLocked(now instant) string {
	r, s := p.reg, p.server
	full := func(what string, b *budget, of *server, remedy string) string {
		return fmt.Sprintf("%s full (%d of %d sockets%s); %s", what, b.used, b.limit, b.holder.describe(r, of, now), remedy)
	}
	serverFull := !s.budget.fits(p.weight) || s.budget.first != nil
	switch {
	case p.waiters.len <= p.count[dialing]:
	case p.conns.len >= p.maxOpen:
		return fmt.Sprintf("MaxOpen full (%d of %d connections, %d in use by this pool's callers, %d waiting); raise MaxOpen or return connections sooner",
			p.conns.len, p.maxOpen, p.count[inUse]+p.count[checking], p.waiters.len)
	case serverFull && s.budget.limit == s.configuredLocked():
		return full("server budget", &s.budget, s, "raise MaxConnsPerServer or lower that pool's MaxOpen")
	case serverFull && s.budget.limit == s.ceiling:
		return full("the server itself is", &s.budget, s, "raise the server's own limit or lower MaxConnsPerServer")
	case serverFull:
		return full("fleet share", &s.budget, s, "raise the fleet's MaxConns or lower that pool's MaxOpen")
	case !r.budget.fits(p.weight) || r.budget.first != nil:
		return full("process budget", &r.budget, nil, "raise MaxConns or lower that pool's MaxOpen")
	}
	return "no limit is full, but no dial has succeeded in that time; check the server and the network"
}

// holder remembers which pool holds the most of a budget. Finding it scans the keys,
// so with many keys a storm of timeouts reuses the answer for a moment.
type holder struct {
	text  string
	until instant
}

// describe names the top holder on a server, or in the process if that is nil.
func (h *holder) describe(r *Registry, of *server, now instant) string {
	if now < h.until {
		return h.text
	}
	*h = holder{until: now + time.Duration(len(r.pools)/100)*5*time.Millisecond}
	var top *keyPool
	most := 0
	for p := range r.allPools {
		if of == nil || p.server == of {
			if held := p.socketsLocked(); held > most || held == most && top != nil && p.name < top.name {
				top, most = p, held
			}
		}
	}
	if top != nil {
		h.text = fmt.Sprintf(", %d held by %s", most, top.name)
	}
	return h.text
}
