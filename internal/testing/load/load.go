// Package load offers requests at a rate that does not slow down when they do. Callers who
// waited for each other would hide a collapse. It works on the real clock and the fake one.
package load

import (
	"cmp"
	"context"
	"math/rand/v2"
	"slices"
	"sync"
	"time"
)

// Plan describes a load.
type Plan struct {
	// PerSecond is the mean rate of arrivals.
	PerSecond float64
	// For is how long requests arrive. At 0, they do until the load's context ends.
	For time.Duration
	// Deadline is the time that each request has. At 0 there is none.
	Deadline time.Duration
	// HangUp makes callers cancel when that time is over. Their contexts then show no deadline.
	HangUp bool
	// Seed, if it is not 0, makes the gaps between arrivals random. Otherwise they are even.
	Seed uint64
}

// Request is the work of the i-th arrival.
type Request func(ctx context.Context, i int) error

// Start begins the load. The function that it returns waits for the last request to end.
// The end of ctx stops the arrivals, and leaves the requests that are under way alone.
func (p Plan) Start(ctx context.Context, request Request) (wait func() Outcomes) {
	var mu sync.Mutex
	var all Outcomes
	var requests sync.WaitGroup
	began := time.Now()
	requests.Go(func() {
		for i, due := range p.arrivals {
			time.Sleep(time.Until(began.Add(due)))
			if ctx.Err() != nil {
				return
			}
			requests.Go(func() {
				asked := time.Now()
				err := p.send(context.WithoutCancel(ctx), i, request)
				outcome := Outcome{Index: i, At: asked.Sub(began), Took: time.Since(asked), Err: err}
				mu.Lock()
				defer mu.Unlock()
				all = append(all, outcome)
			})
		}
	})
	return func() Outcomes {
		requests.Wait()
		slices.SortFunc(all, func(a, b Outcome) int { return cmp.Compare(a.Index, b.Index) })
		return all
	}
}

// Run is Start, and waits for the outcomes.
func (p Plan) Run(ctx context.Context, request Request) Outcomes { return p.Start(ctx, request)() }

// arrivals yields each request's number, and its time from the start.
func (p Plan) arrivals(yield func(int, time.Duration) bool) {
	random := rand.New(rand.NewPCG(p.Seed, 1))
	var due time.Duration
	for i := 0; p.For == 0 || due < p.For; i++ {
		if !yield(i, due) {
			return
		}
		gap := float64(time.Second) / p.PerSecond
		if p.Seed != 0 {
			gap *= random.ExpFloat64()
		}
		due += time.Duration(gap)
	}
}

func (p Plan) send(ctx context.Context, i int, request Request) error {
	var cancel context.CancelFunc
	switch {
	case p.Deadline == 0:
	case p.HangUp:
		ctx, cancel = context.WithCancel(ctx)
		defer cancel()
		defer time.AfterFunc(p.Deadline, cancel).Stop()
	default:
		ctx, cancel = context.WithTimeout(ctx, p.Deadline)
		defer cancel()
	}
	return request(ctx, i)
}

// Outcome is how one request ended.
type Outcome struct {
	Index int
	// At is when it arrived, from the start of the load.
	At, Took time.Duration
	Err      error
}

// Outcomes are in the order of arrival.
type Outcomes []Outcome

// Since leaves out the requests that arrived before then.
func (o Outcomes) Since(at time.Duration) Outcomes {
	return slices.DeleteFunc(slices.Clone(o), func(r Outcome) bool { return r.At < at })
}

// Failed returns the requests that ended with an error.
func (o Outcomes) Failed() Outcomes {
	return slices.DeleteFunc(slices.Clone(o), func(r Outcome) bool { return r.Err == nil })
}

// Served counts the others.
func (o Outcomes) Served() int { return len(o) - len(o.Failed()) }

// Took returns the time within which that part of the requests ended, as in 0.99.
func (o Outcomes) Took(part float64) time.Duration {
	sorted := slices.SortedFunc(slices.Values(o), func(a, b Outcome) int { return cmp.Compare(a.Took, b.Took) })
	return sorted[int(part*float64(len(o)-1))].Took
}
