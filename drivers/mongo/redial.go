package mongo

import (
	"context"
	"errors"
	"maps"
	"net"
	"sync"
	"time"

	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/pconn/pconn/keyhash"
)

// redialPause is half of the driver's shortest heartbeat, so that a client which is
// turned away finds it over the next time.
const redialPause = 250 * time.Millisecond

// redials paces the dials that the pool does not see. A client with an operation
// waiting dials a lost server twice a second, so without a pause that is common to all
// clients of the process, an outage would cost that many dials for each borrower.
var redials = redialPacer{pauses: map[target]pause{}}

type redialPacer struct {
	mu     sync.Mutex
	pauses map[target]pause
}

// route is what of a key's own can make its monitors fail: a dialer, or TLS settings.
// Such a failure must not pause the clients of other keys, nor show them its error.
type route struct {
	driver *options.ClientOptions
	tls    keyhash.Secret
}

type target struct {
	route   route
	address string
}

// pause is the error of a dial that was not made. It reads as the failure that began it.
type pause struct {
	cause error
	until time.Time
}

func (p pause) Error() string { return p.cause.Error() }
func (p pause) Unwrap() error { return p.cause }

func (r *redialPacer) failed(to target, cause error) {
	// A pause must not prolong itself, and a client that is closing says nothing of its server.
	_, paused := errors.AsType[pause](cause)
	closing := errors.Is(cause, net.ErrClosed) || errors.Is(cause, context.Canceled)
	if paused || closing {
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	now := time.Now()
	maps.DeleteFunc(r.pauses, func(_ target, p pause) bool { return now.After(p.until) })
	r.pauses[to] = pause{cause, now.Add(redialPause)}
}

// admit lets one dial through after each pause, and the next pause begins with it, so
// that a dial which is slow to fail is not joined by others.
func (r *redialPacer) admit(to target) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	p, failing := r.pauses[to]
	now := time.Now()
	if now.Before(p.until) {
		return p
	}
	if failing {
		r.pauses[to] = pause{p.cause, now.Add(redialPause)}
	}
	return nil
}

func (r *redialPacer) answered(to target) {
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.pauses, to)
}
