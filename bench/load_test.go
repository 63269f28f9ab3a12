package bench

import (
	"context"

	"github.com/pconn/pconn/internal/testing/load"
)

// offer runs a load, and counts its requests.
func offer(plan load.Plan, do op) (served, failed float64) {
	outcomes := plan.Run(context.Background(), func(ctx context.Context, _ int) error { return do(ctx) })
	return float64(outcomes.Served()), float64(len(outcomes.Failed()))
}
