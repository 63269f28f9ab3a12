package compat

import (
	"context"
	"database/sql"
	"errors"
	"slices"
	"testing"

	"github.com/XSAM/otelsql"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"

	"github.com/pconn/pconn/drivers/mysql"
	"github.com/pconn/pconn/drivers/sqlpool"
	"github.com/pconn/pconn/internal/testing/must"
	"github.com/pconn/pconn/internal/testing/testreg"
	"github.com/pconn/pconn/pool"
)

func TestOtelsqlWrapsASourceWithItsSettings(t *testing.T) {
	for name, open := range map[string]func(*testing.T, pool.Options, otelsql.Option) *sql.DB{
		"mysql": func(t *testing.T, opts pool.Options, traced otelsql.Option) *sql.DB {
			src := must.Get(mysql.New(mysql.Config{DSN: newDatabase(t, ""), Pool: opts}))(t)
			db := otelsql.OpenDB(src.Connector(), traced)
			if _, err := db.Exec("BEGIN"); !errors.Is(err, mysql.ErrNeedsConn) {
				t.Errorf("through the wrapper, a lone BEGIN gives %v", err)
			}
			return db
		},
		"sqlpool": func(t *testing.T, opts pool.Options, traced otelsql.Option) *sql.DB {
			src := must.Get(sqlpool.New(sqlpool.Config{DriverName: "pgx", DSN: postgres.Get(t).URL("postgres", "postgres"), Pool: opts}))(t)
			return otelsql.OpenDB(src.Connector(), traced)
		},
	} {
		t.Run(name, func(t *testing.T) {
			reg, spans := testreg.New(t, pool.Config{}), tracetest.NewSpanRecorder()
			provider := sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(spans))
			defer func() { must.OK(t, provider.Shutdown(context.Background())) }()
			db := open(t, pool.Options{Registry: reg, MaxOpen: 1}, otelsql.WithTracerProvider(provider))
			defer db.Close()

			ctx, request := provider.Tracer("test").Start(t.Context(), "request")
			tx := must.Get(db.BeginTx(ctx, nil))(t)
			must.Get(tx.ExecContext(ctx, "SELECT 1"))(t)
			must.OK(t, tx.Commit())
			must.OK(t, db.QueryRowContext(ctx, "SELECT 2").Scan(new(int)))
			request.End()

			for _, want := range []string{"sql.conn.begin_tx", "sql.conn.exec", "sql.tx.commit", "sql.conn.query"} {
				if !slices.ContainsFunc(spans.Ended(), func(s sdktrace.ReadOnlySpan) bool {
					return s.Name() == want && s.Parent().SpanID() == request.SpanContext().SpanID()
				}) {
					t.Errorf("the request has no span %s", want)
				}
			}
			if p := reg.Info().Pools[0]; p.MaxOpen != 1 || p.InUse != 0 || p.InPool != 1 {
				t.Errorf("the pool is %+v, want its one connection idle", p)
			}
		})
	}
}
