package otelpconn_test

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"
	"unicode/utf8"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"
	"go.opentelemetry.io/otel/trace"

	"github.com/pconn/pconn/internal/driverapi"
	"github.com/pconn/pconn/internal/testing/must"
	"github.com/pconn/pconn/internal/testing/testreg"
	"github.com/pconn/pconn/keyhash"
	"github.com/pconn/pconn/otelpconn"
	"github.com/pconn/pconn/pool"
)

const password, dialTime = "hunter2hunter2", 250 * time.Millisecond

// fake takes dialTime to dial. Its connections move among the keys of one family.
type fake struct {
	dial   func(context.Context) error
	family string
}

func (f fake) Dial(ctx context.Context) (*int, error) {
	time.Sleep(dialTime)
	if f.dial != nil {
		return new(int), f.dial(ctx)
	}
	return new(int), nil
}
func (fake) Ping(context.Context, *int) error  { return nil }
func (fake) Close(*int) error                  { return nil }
func (fake) Movable(*int) bool                 { return true }
func (fake) Adopt(context.Context, *int) error { return nil }
func (f fake) Family() driverapi.Family {
	if f.family == "" {
		return driverapi.Family{}
	}
	return driverapi.Family{ID: keyhash.NewSecret(f.family), Cost: driverapi.MoveLocal}
}

// rig is an instrumented registry.
type rig struct {
	t      *testing.T
	reg    *pool.Registry
	reader *sdkmetric.ManualReader
	spans  *tracetest.SpanRecorder
	tracer trace.Tracer
	stop   func()
}

func withRig(t *testing.T, maxPools int, test func(*testing.T, rig)) {
	synctest.Test(t, func(t *testing.T) {
		r := rig{t: t, reader: sdkmetric.NewManualReader(), spans: tracetest.NewSpanRecorder()}
		r.reg = testreg.New(t, pool.Config{MaxConns: pool.Unlimited, MaxConnsPerServer: pool.Unlimited})
		traces := sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(r.spans))
		r.tracer = traces.Tracer("test")
		meters := sdkmetric.NewMeterProvider(sdkmetric.WithReader(r.reader))
		r.stop = must.Get(otelpconn.Instrument(r.reg, otelpconn.Options{MeterProvider: meters, TracerProvider: traces, MaxPools: maxPools}))(t)
		test(t, r)
	})
}

func (r rig) pool(user string, f fake, opts pool.Options) *pool.Pool[*int] {
	opts.Registry = r.reg
	return must.Get(pool.For[*int](keyhash.Key{Driver: "fake", Hosts: []string{"db:1"}, User: user, Database: "shop", Password: keyhash.NewSecret(password)}, f, opts))(r.t)
}

func (r rig) borrow(ctx context.Context, p *pool.Pool[*int]) pool.Lease[*int] {
	lease := must.Get(p.Acquire(ctx))(r.t)
	r.t.Cleanup(lease.Release)
	return lease
}

// collect returns each series as "name unit attribute values", with a histogram's sum for its value.
func (r rig) collect() map[string]float64 {
	var data metricdata.ResourceMetrics
	must.OK(r.t, r.reader.Collect(context.Background(), &data))
	got := map[string]float64{}
	for _, scope := range data.ScopeMetrics {
		for _, m := range scope.Metrics {
			put := func(set attribute.Set, value float64) {
				name := strings.TrimPrefix(m.Name, "db.client.connection.") + " " + m.Unit
				for _, key := range []attribute.Key{"db.client.connection.pool.name", "db.client.connection.state"} {
					if v, ok := set.Value(key); ok {
						name += " " + v.AsString()
					}
				}
				got[name] = value
			}
			switch d := m.Data.(type) {
			case metricdata.Sum[int64]:
				for _, point := range d.DataPoints {
					put(point.Attributes, float64(point.Value))
				}
			case metricdata.Histogram[float64]:
				for _, point := range d.DataPoints {
					put(point.Attributes, point.Sum)
				}
			}
		}
	}
	return got
}

func TestAllNineMetrics(t *testing.T) {
	withRig(t, 0, func(t *testing.T, r rig) {
		p := r.pool("app", fake{}, pool.Options{MaxOpen: 1, MinIdle: 1, WaitTimeout: time.Second})
		first := r.borrow(t.Context(), p)
		if _, err := p.Acquire(t.Context()); !errors.Is(err, pool.ErrTimeout) {
			t.Fatal(err)
		}
		first.Release()
		r.borrow(t.Context(), p)
		go func() { _, _ = p.Acquire(t.Context()) }()
		synctest.Wait()
		name := " " + p.Key().String()
		want := map[string]float64{
			"count {connection}" + name + " idle": 0, "count {connection}" + name + " used": 1,
			"max {connection}" + name: 1, "idle.max {connection}" + name: 1, "idle.min {connection}" + name: 1,
			"pending_requests {request}" + name: 1, "timeouts {timeout}" + name: 1,
			"create_time s" + name: dialTime.Seconds(), "wait_time s" + name: dialTime.Seconds(), "use_time s" + name: 1,
		}
		if got := r.collect(); !maps.Equal(got, want) {
			t.Errorf("got  %v\nwant %v", got, want)
		}
	})
}

func TestPoolWithoutALimitReportsNone(t *testing.T) {
	withRig(t, 0, func(t *testing.T, r rig) {
		r.borrow(t.Context(), r.pool("app", fake{}, pool.Options{MaxOpen: pool.Unlimited})).Release()
		got := fmt.Sprint(r.collect())
		if strings.Contains(got, "max") || !strings.Contains(got, "idle:1") {
			t.Error(got)
		}
	})
}

func TestThousandPoolsStayUnderTheCapWithExactTotals(t *testing.T) {
	const pools = 1000
	for maxPools, named := range map[int]int{0: 50 + 1, 3: 3 + 1, pool.Unlimited: pools + 1} {
		withRig(t, maxPools, func(t *testing.T, r rig) {
			for i := range pools {
				r.borrow(t.Context(), r.pool(fmt.Sprint("tenant", i), fake{}, pool.Options{IdleTimeout: pool.Never})).Release()
			}
			r.borrow(t.Context(), r.pool("zealot", fake{}, pool.Options{})) // Last by name and by arrival.
			got := r.collect()
			series, totals := map[string]int{}, map[string]float64{}
			for name, value := range got {
				metric, _, _ := strings.Cut(name, " ")
				series[metric]++
				totals[metric] += value
			}
			if series["count"] != 2*named || series["create_time"] != named {
				t.Errorf("MaxPools %d: the series are %v, want %d of each", maxPools, series, named)
			}
			if totals["count"] != pools+1 || totals["create_time"] != (pools+1)*dialTime.Seconds() || got["count {connection} fake zealot@db:1/shop used"] != 1 {
				t.Errorf("MaxPools %d: the totals are %v, or the holder has no series", maxPools, totals)
			}
		})
	}
}

func TestOnlyAnEventfulCheckoutGetsASpan(t *testing.T) {
	withRig(t, 0, func(t *testing.T, r rig) {
		ctx, request := r.tracer.Start(t.Context(), "request")
		p := r.pool("a", fake{family: "f"}, pool.Options{MaxOpen: 1})
		r.borrow(ctx, p).Release()
		time.AfterFunc(time.Second, r.borrow(ctx, p).Release) // This one is warm.
		r.borrow(ctx, p).Release()
		r.borrow(ctx, r.pool("b", fake{family: "f"}, pool.Options{}))
		r.borrow(t.Context(), r.pool("untraced", fake{}, pool.Options{}))

		var got []string
		for _, span := range r.spans.Ended() {
			line := fmt.Sprint(span.Name(), " ", span.EndTime().Sub(span.StartTime()))
			for _, a := range span.Attributes() {
				if a.Value.AsBool() && a.Key != "pconn.waited" || a.Key == "db.client.connection.pool.name" {
					line += " " + strings.Replace(a.Value.Emit(), "true", string(a.Key), 1)
				}
			}
			got = append(got, line)
			if span.Parent().SpanID() != request.SpanContext().SpanID() {
				t.Errorf("%s is not under the request", line)
			}
		}
		want := []string{"pconn.checkout 250ms fake a@db:1/shop pconn.dialed", "pconn.checkout 1s fake a@db:1/shop", "pconn.checkout 0s fake b@db:1/shop pconn.moved"}
		if !slices.Equal(got, want) {
			t.Errorf("got  %q\nwant %q", got, want)
		}
	})
}

func TestSpanNamesTheTenant(t *testing.T) {
	withRig(t, 0, func(t *testing.T, r rig) {
		ctx, _ := r.tracer.Start(t.Context(), "request")
		r.borrow(ctx, must.Get(pool.For[*int](keyhash.Key{Driver: "fake", Tenant: "acme\xff"}, fake{}, pool.Options{Registry: r.reg}))(t))
		r.borrow(pool.WithTenant(ctx, "globex"), r.pool("common", fake{}, pool.Options{}))
		r.borrow(ctx, r.pool("unnamed", fake{}, pool.Options{}))
		var got []string
		for _, span := range r.spans.Ended() {
			attributes := attribute.NewSet(span.Attributes()...)
			tenant, _ := attributes.Value("pconn.tenant")
			got = append(got, tenant.AsString())
		}
		if want := []string{"acme\uFFFD", "globex", ""}; !slices.Equal(got, want) {
			t.Errorf("got %q, want %q", got, want)
		}
	})
}

func TestDialGetsTheCallersTraceAndNothingElse(t *testing.T) {
	type private struct{}
	withRig(t, 0, func(t *testing.T, r rig) {
		ctx, request := r.tracer.Start(context.WithValue(t.Context(), private{}, 1), "request")
		var dial context.Context
		r.borrow(ctx, r.pool("a", fake{dial: func(ctx context.Context) error { dial = ctx; return nil }}, pool.Options{}))
		if !trace.SpanContextFromContext(dial).Equal(request.SpanContext()) || dial.Value(private{}) != nil {
			t.Errorf("the dial has the trace %v and the value %v", trace.SpanContextFromContext(dial).TraceID(), dial.Value(private{}))
		}
	})
}

func TestFailedCheckoutsSpanHasItsErrorAsTextAndNoSecret(t *testing.T) {
	withRig(t, 0, func(t *testing.T, r rig) {
		ctx, _ := r.tracer.Start(t.Context(), "request")
		refused := fake{dial: func(context.Context) error { return errors.New("denied \xff with " + password) }}
		_, _ = r.pool("a\xff", refused, pool.Options{}).Acquire(ctx)
		span := r.spans.Ended()[0]
		all := fmt.Sprint(span.Status(), span.Attributes(), r.collect())
		if span.Status().Code != codes.Error || !strings.Contains(all, "denied") || strings.Contains(all, password) || !utf8.ValidString(all) {
			t.Errorf("%q", all)
		}
	})
}

func TestFailedCheckoutsSpanHasAnErrorType(t *testing.T) {
	withRig(t, 0, func(t *testing.T, r rig) {
		ctx, _ := r.tracer.Start(t.Context(), "request")
		full := r.pool("full", fake{}, pool.Options{MaxOpen: 1, WaitTimeout: time.Second})
		r.borrow(ctx, full)
		_, _ = full.Acquire(ctx)
		impatient, cancel := context.WithCancel(ctx)
		time.AfterFunc(time.Millisecond, cancel)
		_, _ = full.Acquire(impatient)
		must.OK(t, r.reg.Block(pool.Match{User: "full"}))
		_, _ = full.Acquire(ctx)
		refused := fake{dial: func(context.Context) error { return &net.DNSError{Err: "no such host"} }}
		_, _ = r.pool("refused", refused, pool.Options{}).Acquire(ctx)

		var got []string
		for _, span := range r.spans.Ended() {
			attributes := attribute.NewSet(span.Attributes()...)
			value, _ := attributes.Value("error.type")
			got = append(got, value.AsString())
		}
		if want := []string{"", "timeout", "canceled", "blocked", "*net.DNSError"}; !slices.Equal(got, want) {
			t.Errorf("got %q, want %q", got, want)
		}
	})
}

func TestStopEndsAllReporting(t *testing.T) {
	withRig(t, 0, func(t *testing.T, r rig) {
		r.stop()
		r.stop()
		ctx, _ := r.tracer.Start(t.Context(), "request")
		r.borrow(ctx, r.pool("a", fake{}, pool.Options{}))
		if got := r.collect(); len(got) > 0 || len(r.spans.Ended()) > 0 {
			t.Errorf("%d spans, and the metrics %v", len(r.spans.Ended()), got)
		}
	})
}

func TestInvalidCapIsRefused(t *testing.T) {
	if _, err := otelpconn.Instrument(nil, otelpconn.Options{MaxPools: -2}); err == nil || !strings.Contains(err.Error(), "MaxPools") {
		t.Errorf("got %v", err)
	}
}
