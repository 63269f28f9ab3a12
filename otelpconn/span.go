package otelpconn

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/trace"

	"github.com/pconn/pconn/pool"
)

// addSpan makes the span after the fact, since only then is it known whether the checkout
// deserves one. It never begins a trace.
func addSpan(ctx context.Context, tracer trace.Tracer, e pool.Event) {
	eventful := e.Waited || e.Dialed || e.Moved || e.Err != nil
	if !eventful || !trace.SpanContextFromContext(ctx).IsValid() {
		return
	}
	end := time.Now()
	_, span := tracer.Start(ctx, "pconn.checkout", trace.WithTimestamp(end.Add(-e.Took)))
	defer span.End(trace.WithTimestamp(end))
	if !span.IsRecording() {
		return
	}
	span.SetAttributes(poolName.String(identityOf(e).String()),
		attribute.Bool("pconn.waited", e.Waited), attribute.Bool("pconn.dialed", e.Dialed), attribute.Bool("pconn.moved", e.Moved))
	// A shared MongoDB client is lent by a pool that is no tenant's.
	if tenant := cmp.Or(e.Tenant, pool.TenantOf(ctx)); tenant != "" {
		span.SetAttributes(attribute.String("pconn.tenant", text(tenant)))
	}
	if e.Class != "" {
		span.SetAttributes(attribute.String("pconn.class", text(e.Class)))
	}
	if e.Err != nil {
		span.SetAttributes(attribute.String("error.type", errorType(e.Err)))
		span.SetStatus(codes.Error, text(e.Err.Error()))
	}
}

// errorTypes are tried in order, since one error can wrap several of them.
var errorTypes = []struct {
	err  error
	name string
}{
	{pool.ErrTooManyWaiters, "too_many_waiters"},
	{pool.ErrTimeout, "timeout"},
	{context.DeadlineExceeded, "timeout"},
	{context.Canceled, "canceled"},
	{pool.ErrTooHeavy, "too_heavy"},
	{pool.ErrBlocked, "blocked"},
	{pool.ErrShutdown, "shutdown"},
}

// errorType returns one of few values: a word for the pool's own errors, and for a failed
// dial the Go type of the driver's error.
func errorType(err error) string {
	for _, known := range errorTypes {
		if errors.Is(err, known.err) {
			return known.name
		}
	}
	return fmt.Sprintf("%T", cmp.Or(errors.Unwrap(err), err))
}

// withTraceOf passes on the caller's span context and not its span, which a dial may outlive.
func withTraceOf(dial, caller context.Context) context.Context {
	if parent := trace.SpanContextFromContext(caller); parent.IsValid() {
		return trace.ContextWithSpanContext(dial, parent)
	}
	return dial
}
