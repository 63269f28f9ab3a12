package pool

import "time"

// Lagging runs f while the registry's clock reads d too early, as it does for a
// goroutine that is descheduled between reading it and getting the lock.
func (r *Registry) Lagging(d time.Duration, f func()) {
	shift := func(d time.Duration) {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.epoch = r.epoch.Add(d)
	}
	shift(d)
	defer shift(-d)
	f()
}
