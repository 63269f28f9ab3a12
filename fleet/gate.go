package fleet

import (
	"sync"
	"time"

	"github.com/pconn/pconn/pool"
)

// gate sets the registry's cap. It can drop to 0 without the member's goroutine,
// which may be waiting for etcd.
type gate struct {
	share *pool.Share

	mu      sync.Mutex
	sockets int
	applied int
	closed  bool
	lapses  time.Time // zero for never
	timer   *time.Timer
}

// newGate caps the share at the sockets that are open.
func newGate(share *pool.Share) *gate {
	g := &gate{share: share, applied: pool.Unlimited}
	g.set(share.Usage().Sockets)
	return g
}

func (g *gate) set(sockets int) { g.change(func() { g.sockets = sockets }) }

// openUntil makes the cap 0 from t on, until it is called with a later time.
func (g *gate) openUntil(t time.Time) {
	g.change(func() {
		if g.closed || t.Equal(g.lapses) {
			return
		}
		g.stopTimerLocked()
		g.lapses, g.timer = t, time.AfterFunc(time.Until(t), g.reconsider)
	})
}

// reconsider sets the cap again, since time has passed.
func (g *gate) reconsider() { g.change(func() {}) }

// close makes the cap 0. The gate never touches the share again.
func (g *gate) close() {
	g.change(func() {
		g.closed = true
		g.stopTimerLocked()
	})
}

func (g *gate) isClosed() bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.closed
}

func (g *gate) stopTimerLocked() {
	if g.timer != nil {
		g.timer.Stop()
	}
}

func (g *gate) change(changeLocked func()) {
	g.mu.Lock()
	defer g.mu.Unlock()
	changeLocked()
	sockets := g.sockets
	hasLapsed := !g.lapses.IsZero() && !time.Now().Before(g.lapses)
	if g.closed || hasLapsed {
		sockets = 0
	}
	if sockets != g.applied {
		g.applied = sockets
		g.share.Set(sockets)
	}
}
