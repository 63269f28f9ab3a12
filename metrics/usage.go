package metrics

import (
	"math"

	"github.com/pconn/pconn/pool"
)

// usage holds the gauges of a pool, a server or the process, or of several summed.
type usage struct {
	inUse, inPool, sockets, waiting, limit float64
	oldestLease                            float64 // in seconds

	extra, reserved    float64 // sockets
	count              float64 // of blocks, hosts or lists of hosts
	lag                float64 // in seconds
	lagUnknown         float64 // hosts
	overloaded, paused bool

	inFleet, cutOff bool
	share, demand   float64
}

func usageOfPool(p pool.PoolInfo) *usage {
	return &usage{
		inUse: float64(p.InUse), inPool: float64(p.InPool), sockets: float64(p.Sockets), waiting: float64(p.Waiting),
		limit: limit(p.MaxOpen), oldestLease: p.OldestLease.Seconds(),
	}
}

func usageOfServer(s pool.ServerInfo) *usage {
	u := &usage{
		sockets: float64(s.Sockets), waiting: float64(s.Waiting), limit: limit(s.Limit),
		extra: float64(s.ExtraSockets), overloaded: s.Overloaded, paused: s.Paused,
	}
	if s.Share != nil {
		u.inFleet, u.cutOff = true, !s.Share.Healthy
		u.share, u.demand = limit(s.Share.Sockets), float64(s.Share.Demand)
	}
	return u
}

// limit shows no limit as +Inf, with which sums, ratios and comparisons stay true.
func limit(n int) float64 {
	if n == pool.Unlimited {
		return math.Inf(1)
	}
	return float64(n)
}

func oneIf(b bool) float64 {
	if b {
		return 1
	}
	return 0
}

// usages are the series of a group of gauges.
type usages map[labels]*usage

// add takes ownership of u.
func (us usages) add(l labels, u *usage) {
	sum := us[l]
	if sum == nil {
		us[l] = u
		return
	}
	sum.inUse += u.inUse
	sum.inPool += u.inPool
	sum.sockets += u.sockets
	sum.waiting += u.waiting
	sum.limit += u.limit
	sum.oldestLease = max(sum.oldestLease, u.oldestLease)
	sum.extra += u.extra
	sum.reserved += u.reserved
	sum.count += u.count
	sum.lag = max(sum.lag, u.lag)
	sum.lagUnknown += u.lagUnknown
	sum.overloaded = sum.overloaded || u.overloaded
	sum.paused = sum.paused || u.paused
	sum.inFleet = sum.inFleet || u.inFleet
	sum.cutOff = sum.cutOff || u.cutOff
	sum.share += u.share
	sum.demand += u.demand
}
