package bench

import (
	"context"
	"sync/atomic"

	"github.com/pconn/pconn/internal/testing/load"
)

// offer runs a load, and counts its requests.
func offer(plan load.Plan, do op) (served, failed float64) {
	outcomes := plan.Run(context.Background(), func(ctx context.Context, _ int) error { return do(ctx) })
	return float64(outcomes.Served()), float64(len(outcomes.Failed()))
}

// inTurn spreads calls evenly over the ops.
func inTurn(ops []op) op {
	var sent atomic.Int64
	return func(ctx context.Context) error { return ops[int(sent.Add(1))%len(ops)](ctx) }
}
