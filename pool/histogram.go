package pool

import "time"

// Histogram is a distribution of durations.
type Histogram struct {
	// Count is the number of durations.
	Count uint64
	// Seconds is their sum.
	Seconds float64
	// Buckets are in rising order.
	Buckets []Bucket
}

// Bucket counts the durations that were at most UpTo.
type Bucket struct {
	UpTo  time.Duration
	Count uint64
}

var bucketBounds = [...]time.Duration{
	100 * time.Microsecond, time.Millisecond, 5 * time.Millisecond, 25 * time.Millisecond,
	100 * time.Millisecond, 500 * time.Millisecond, time.Second, 5 * time.Second, 30 * time.Second,
}

type histogram struct {
	sum     time.Duration
	carried float64 // in seconds; sum alone would overflow within months of a busy pool's holds
	counts  [len(bucketBounds) + 1]uint64
}

func (h *histogram) observe(d time.Duration) {
	i := 0
	for i < len(bucketBounds) && d > bucketBounds[i] {
		i++
	}
	h.counts[i]++
	if h.sum += d; h.sum > forever {
		h.carried += h.sum.Seconds()
		h.sum = 0
	}
}

func (h *histogram) public() Histogram {
	out := Histogram{Seconds: h.carried + h.sum.Seconds(), Buckets: make([]Bucket, len(bucketBounds))}
	for i, bound := range bucketBounds {
		out.Count += h.counts[i]
		out.Buckets[i] = Bucket{bound, out.Count}
	}
	out.Count += h.counts[len(bucketBounds)]
	return out
}
