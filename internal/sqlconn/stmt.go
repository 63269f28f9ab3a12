package sqlconn

import (
	"context"
	"database/sql/driver"
	"sync/atomic"
)

// stmt is the prepared statement that database/sql sees. It outlives leases, and
// finds or makes its counterpart on each real connection that it meets.
type stmt struct {
	Statement
	v      *virtual
	closed *atomic.Bool // all that a real connection keeps of s, and so its identity
}

func (v *virtual) Prepare(query string) (driver.Stmt, error) {
	return v.PrepareContext(context.Background(), query)
}

// PrepareContext asks the server, so that a mistake shows here and the statement takes its
// meaning from the session as it is at this point.
//
// Under a Router it takes no lease for that. The statement may be for all tenants, and an ORM
// makes the others wait for the one who prepares it, and gives them that tenant's error.
func (v *virtual) PrepareContext(ctx context.Context, query string) (driver.Stmt, error) {
	statement, err := v.screen(ctx, query)
	if err != nil {
		return nil, err
	}
	s := &stmt{Statement: statement, v: v, closed: new(atomic.Bool)}
	if v.source.Router != nil && v.needsLease() {
		return s, nil
	}
	err = v.borrowAndUse(ctx, func(r *Real) error {
		_, err := r.prepare(ctx, s)
		return err
	})
	if err != nil {
		return nil, err
	}
	return s, nil
}

// Close can run under database/sql's own lock, so it leaves the I/O to each real
// connection's next prepare or return.
func (s *stmt) Close() error {
	s.closed.Store(true)
	return nil
}

// NumInput leaves the count to convert, since a driver may remove arguments.
func (*stmt) NumInput() int { return -1 }

func (s *stmt) ExecContext(ctx context.Context, args []driver.NamedValue) (result driver.Result, err error) {
	err = s.run(ctx, args, func(r *Real, inner driver.Stmt, args []driver.NamedValue) (err error) {
		ctx, done := r.session.Watch(ctx)
		defer done()
		if c, ok := inner.(driver.StmtExecContext); ok {
			result, err = c.ExecContext(ctx, args)
			return err
		}
		values, err := unnamed(ctx, args)
		if err == nil {
			result, err = inner.Exec(values) //nolint:staticcheck // It is all that an old driver has.
		}
		return err
	})
	return result, err
}

func (s *stmt) QueryContext(ctx context.Context, args []driver.NamedValue) (result driver.Rows, err error) {
	err = s.run(ctx, args, func(r *Real, inner driver.Stmt, args []driver.NamedValue) (err error) {
		result, err = s.v.openRows(ctx, r, func(ctx context.Context) (driver.Rows, error) { return query(ctx, inner, args) })
		return err
	})
	return result, err
}

func query(ctx context.Context, inner driver.Stmt, args []driver.NamedValue) (driver.Rows, error) {
	if c, ok := inner.(driver.StmtQueryContext); ok {
		return c.QueryContext(ctx, args)
	}
	values, err := unnamed(ctx, args)
	if err != nil {
		return nil, err
	}
	return inner.Query(values) //nolint:staticcheck // It is all that an old driver has.
}

func (s *stmt) Exec(values []driver.Value) (driver.Result, error) {
	return s.ExecContext(context.Background(), named(values))
}

func (s *stmt) Query(values []driver.Value) (driver.Rows, error) {
	return s.QueryContext(context.Background(), named(values))
}

func (s *stmt) run(ctx context.Context, args []driver.NamedValue, send func(*Real, driver.Stmt, []driver.NamedValue) error) error {
	return s.v.borrowAndUse(ctx, func(r *Real) error {
		p, err := r.find(ctx, s)
		if err != nil {
			return err
		}
		if args, err = convert(r.conn, p.inner, args); err != nil {
			return err
		}
		switch {
		case p.accepts(args):
		case p.born == r.leases:
			// Prepared anew, it could change its meaning, as after USE.
			r.spoil(p)
		default:
			r.shedText(s.Text, func(other *prepared) bool { return other == p })
			if p, err = r.prepare(ctx, s); err != nil {
				return err
			}
			p.accepts(args)
		}
		if err := r.sending(s.Statement); err != nil {
			return err
		}
		if err = send(r, p.inner, args); err != nil {
			r.spoil(p)
		}
		return err
	})
}
