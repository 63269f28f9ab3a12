// Package defaults has the pool's default timeouts, for the pool and for the drivers, which
// apply the same settings to work that they do outside it.
package defaults

import (
	"cmp"
	"math"
	"time"
)

// These are the defaults of the fields of pool.Options with the same names.
const (
	PingTimeout = time.Second
	WaitTimeout = 30 * time.Second
	DialTimeout = 10 * time.Second
	IdleTimeout = 10 * time.Minute
	MaxLifetime = 30 * time.Minute
)

// Forever stands for pool.Never. It needs no special case, and can still be added to.
const Forever time.Duration = math.MaxInt64 / 4

// Duration resolves a setting that the pool has accepted: 0 is the default, and pool.Never is Forever.
func Duration(setting, byDefault time.Duration) time.Duration {
	if setting < 0 {
		return Forever
	}
	return min(cmp.Or(setting, byDefault), Forever)
}
