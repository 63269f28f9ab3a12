package fleet

import (
	"runtime"
	"sync"
	"time"
	"weak"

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
		g.lapses, g.timer = t, time.AfterFunc(time.Until(t), func() { g.change(func() {}) })
	})
}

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
	if g.closed || !g.lapses.IsZero() && !time.Now().Before(g.lapses) {
		sockets = 0
	}
	if sockets != g.applied {
		g.applied = sockets
		g.share.Set(sockets)
	}
}

// vacated maps a seat to the weak.Pointer[pool.Share] that a member left there. That
// cap stays at 0, and the next member takes it over with no moment of no cap. The
// registry holds the share, and this map keeps neither alive.
var vacated sync.Map

type seat struct {
	registry weak.Pointer[pool.Registry]
	server   string
}

func vacate(reg *pool.Registry, server string, share *pool.Share) {
	s := seat{weak.Make(reg), server}
	vacated.Store(s, weak.Make(share))
	runtime.AddCleanup(reg, func(s seat) { vacated.Delete(s) }, s)
}

// takeShare returns the server's share, and a function that puts things
// back as they were and closes the gate.
func takeShare(reg *pool.Registry, server string) (share *pool.Share, undo func(*gate), err error) {
	if left, ok := vacated.LoadAndDelete(seat{weak.Make(reg), server}); ok {
		if share = left.(weak.Pointer[pool.Share]).Value(); share != nil {
			return share, func(g *gate) { g.close(); vacate(reg, server, share) }, nil
		}
	}
	if share, err = reg.NewShare(server); err != nil {
		return nil, nil, err
	}
	return share, func(g *gate) { share.Remove(); g.close() }, nil
}
