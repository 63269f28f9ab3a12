package status

import (
	"slices"
	"sync"
	"time"
	"weak"

	"github.com/pconn/pconn/internal/inspect"
	"github.com/pconn/pconn/pool"
)

const (
	sampleEvery = 10 * time.Second
	// oldestSample makes "the last minute" last between 55 and 65 seconds.
	oldestSample = time.Minute + sampleEvery/2
)

// history keeps the last minute's readings of a registry's tenants. It takes them on a timer,
// so that the first look at the page already has a whole minute to show.
type history struct {
	mu      sync.Mutex
	samples []sample // the oldest first; never empty once historyOf has returned
}

type sample struct {
	at  time.Time
	use map[inspect.TenantID]inspect.Use
}

// histories has one for each registry, however many handlers show it. It keeps no registry alive.
var histories = struct {
	sync.Mutex
	of map[weak.Pointer[pool.Registry]]*history
}{of: map[weak.Pointer[pool.Registry]]*history{}}

func historyOf(reg *pool.Registry) *history {
	key := weak.Make(reg)
	histories.Lock()
	defer histories.Unlock()
	if histories.of[key] == nil {
		histories.of[key] = new(history)
		histories.of[key].record(reg, key)
	}
	return histories.of[key]
}

// record takes a sample, and has the next one taken unless the registry has ended by then.
func (h *history) record(reg *pool.Registry, key weak.Pointer[pool.Registry]) {
	newest := sample{time.Now(), inspect.Of(reg).Use()}
	h.mu.Lock()
	h.samples = append(h.samples, newest)
	h.dropOldLocked(newest.at)
	h.mu.Unlock()

	time.AfterFunc(sampleEvery, func() {
		if reg := key.Value(); reg != nil && !isShutDown(reg) {
			h.record(reg, key)
			return
		}
		histories.Lock()
		defer histories.Unlock()
		delete(histories.of, key)
	})
}

func (h *history) dropOldLocked(now time.Time) {
	for len(h.samples) > 1 && now.Sub(h.samples[0].at) > oldestSample {
		h.samples = slices.Delete(h.samples, 0, 1)
	}
}

func isShutDown(reg *pool.Registry) bool {
	select {
	case <-reg.Done():
		return true
	default:
		return false
	}
}

// recentUse is what each tenant has used within a span of time that ends now.
type recentUse struct {
	span time.Duration
	use  map[inspect.TenantID]inspect.Use
}

// lastMinute covers less than a minute while the first handler is younger than that.
func (h *history) lastMinute(inspector inspect.Inspector) recentUse {
	h.mu.Lock()
	h.dropOldLocked(time.Now())
	base := h.samples[0]
	h.mu.Unlock()

	recent := recentUse{time.Since(base.at), inspector.Use()}
	for id, now := range recent.use {
		// If the registry has let the tenant go meanwhile, its counters have started afresh.
		if then, ok := base.use[id]; ok && then.Since == now.Since {
			recent.use[id] = inspect.Use{
				Checkouts: now.Checkouts - then.Checkouts, Failures: now.Failures - then.Failures,
				HeldSeconds: max(0, now.HeldSeconds-then.HeldSeconds), WaitedSeconds: now.WaitedSeconds - then.WaitedSeconds,
			}
		}
	}
	return recent
}
