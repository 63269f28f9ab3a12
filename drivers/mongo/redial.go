package mongo

import (
	"context"
	"errors"
	"maps"
	"net"
	"sync"
	"time"
)

// redialPause is half of the driver's shortest heartbeat, so that a client which is
// turned away finds it over the next time.
const redialPause = 250 * time.Millisecond

// redials paces the dials that the pool does not see. A client with an operation
// waiting dials a lost server twice a second, so without a pause that all clients of
// the process share, an outage would cost that many dials for each borrower.
var redials = redialPacer{pauses: map[string]pause{}}

type redialPacer struct {
	mu     sync.Mutex
	pauses map[string]pause // by address
}

// pause is the error of a dial that was not made. It reads as the failure that began it.
type pause struct {
	cause error
	until time.Time
}

func (p pause) Error() string { return p.cause.Error() }
func (p pause) Unwrap() error { return p.cause }

func (r *redialPacer) failed(address string, cause error) {
	// A pause must not prolong itself, and a client that is closing says nothing of its server.
	if _, paused := errors.AsType[pause](cause); paused || errors.Is(cause, net.ErrClosed) || errors.Is(cause, context.Canceled) {
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	now := time.Now()
	maps.DeleteFunc(r.pauses, func(_ string, p pause) bool { return now.After(p.until) })
	r.pauses[address] = pause{cause, now.Add(redialPause)}
}

// admit lets one dial through after each pause, and the next pause begins with it, so
// that a dial which is slow to fail is not joined by others.
func (r *redialPacer) admit(address string) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	p, failing := r.pauses[address]
	now := time.Now()
	if now.Before(p.until) {
		return p
	}
	if failing {
		r.pauses[address] = pause{p.cause, now.Add(redialPause)}
	}
	return nil
}

func (r *redialPacer) answered(address string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.pauses, address)
}
