package mysql

import (
	"context"
	"errors"
	"testing"

	"github.com/pconn/pconn/pool"
)

func TestResolveDoesNotInheritItsCallersTarget(t *testing.T) {
	errUnknown := errors.New("unknown tenant")
	var target Target
	r := NewRouter(func(ctx context.Context, _ string) (*Source, error) {
		target = targetOf(ctx)
		return nil, errUnknown
	})
	_, err := r.Connect(WithTarget(pool.WithTenant(t.Context(), "acme"), TargetPreferReplica))
	if !errors.Is(err, errUnknown) || target != 0 {
		t.Errorf("got target %d and error %v, want no target and resolve's error", target, err)
	}
}
