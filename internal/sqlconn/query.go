package sqlconn

import (
	"context"
	"database/sql"
	"database/sql/driver"
)

// CheckNamedValue lets every argument pass. It runs before there is a lease, and
// only the real connection knows its types; see convert.
func (*virtual) CheckNamedValue(*driver.NamedValue) error { return nil }

// ExecContext passes driver.ErrSkip on. database/sql then prepares the statement,
// within the same lease, and closes it again.
func (v *virtual) ExecContext(ctx context.Context, query string, args []driver.NamedValue) (result driver.Result, err error) {
	statement, err := v.screen(ctx, query)
	if err != nil {
		return nil, err
	}
	err = v.borrowAndUse(ctx, func(r *Real) (err error) {
		execer, ok := r.conn.(driver.ExecerContext)
		if !ok {
			return driver.ErrSkip
		}
		if args, err = convert(r.conn, nil, args); err != nil {
			return err
		}
		if err := r.sending(statement); err != nil {
			return err
		}
		ctx, done := r.session.Watch(ctx)
		defer done()
		result, err = execer.ExecContext(ctx, query, args)
		return err
	})
	return result, err
}

// QueryContext passes driver.ErrSkip on, like ExecContext.
func (v *virtual) QueryContext(ctx context.Context, query string, args []driver.NamedValue) (result driver.Rows, err error) {
	statement, err := v.screen(ctx, query)
	if err != nil {
		return nil, err
	}
	err = v.borrowAndUse(ctx, func(r *Real) (err error) {
		queryer, ok := r.conn.(driver.QueryerContext)
		if !ok {
			return driver.ErrSkip
		}
		if args, err = convert(r.conn, nil, args); err != nil {
			return err
		}
		if err := r.sending(statement); err != nil {
			return err
		}
		result, err = v.openRows(ctx, r, func(ctx context.Context) (driver.Rows, error) {
			return queryer.QueryContext(ctx, query, args)
		})
		return err
	})
	return result, err
}

// Exec and Query are for callers of sql.Conn.Raw, who expect what their driver has.
func (v *virtual) Exec(query string, values []driver.Value) (driver.Result, error) {
	return v.ExecContext(context.Background(), query, named(values))
}

func (v *virtual) Query(query string, values []driver.Value) (driver.Rows, error) {
	return v.QueryContext(context.Background(), query, named(values))
}

// Raw runs f on the driver's own connection under c. It reports false if c does
// not come from a Source.
func Raw(ctx context.Context, c *sql.Conn, f func(driver.Conn) error) (ours bool, err error) {
	ours = true
	err = c.Raw(func(conn any) error {
		// Tracing wrappers such as otelsql's offer what they wrap in this way.
		if wrapper, ok := conn.(interface{ Raw() driver.Conn }); ok {
			conn = wrapper.Raw()
		}
		var v *virtual
		if v, ours = conn.(*virtual); !ours {
			return nil
		}
		return v.borrowAndUse(ctx, func(r *Real) error {
			if err := r.session.Sending(Statement{Unseen: true}, r.tx); err != nil {
				return err
			}
			return f(r.conn)
		})
	})
	return ours, err
}
