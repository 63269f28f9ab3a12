package sqlconn

import (
	"context"
	"database/sql/driver"
	"io"
	"reflect"
)

// maxSpareRow bounds the buffer that a connection keeps for its next rows, in bytes.
const maxSpareRow = 4 << 10

// rows wraps the driver's, because a lease that is revoked must know whether any are
// open, and they must not read from the connection afterwards. Where the driver
// lacks an optional interface, it answers as database/sql would.
type rows struct {
	v       *virtual
	ctx     context.Context // of the query
	inner   driver.Rows
	row     []byte // the bytes of the current row
	unwatch context.CancelFunc
	closed  bool
}

func (v *virtual) openRows(ctx context.Context, r *Real, query func(context.Context) (driver.Rows, error)) (driver.Rows, error) {
	watched, unwatch := r.session.Watch(ctx)
	inner, err := query(watched)
	if err != nil {
		unwatch()
		return nil, err
	}
	r.rows++
	rs := &rows{v: v, ctx: ctx, inner: inner, row: r.rowBuffer, unwatch: unwatch}
	r.rowBuffer = nil
	return rs, nil
}

func (rs *rows) Next(dest []driver.Value) error {
	return rs.v.use(func(*Real) error {
		err := rs.inner.Next(dest)
		if err == nil {
			rs.detach(dest)
		}
		return err
	})
}

// detach moves a row out of the driver's buffer. Scan reads it with no lock held,
// and closing a revoked connection writes to that buffer.
func (rs *rows) detach(dest []driver.Value) {
	rs.row = rs.row[:0]
	for i, value := range dest {
		if b, ok := value.([]byte); ok && len(b) > 0 {
			start := len(rs.row)
			rs.row = append(rs.row, b...)
			dest[i] = rs.row[start:len(rs.row):len(rs.row)]
		}
	}
}

func (rs *rows) Close() error {
	if rs.closed {
		return nil
	}
	rs.closed = true
	defer rs.unwatch()
	var err error
	// Rows whose lease was revoked went with their connection, which is no failure.
	_ = rs.v.use(func(r *Real) error {
		r.rows--
		if cap(rs.row) <= maxSpareRow {
			r.rowBuffer = rs.row
		}
		// Closing reads what is left, with no context to stop it.
		err = r.bounded(rs.ctx, rs.inner.Close)
		return err
	})
	return err
}

func (rs *rows) HasNextResultSet() bool {
	more, ok := rs.inner.(driver.RowsNextResultSet)
	return ok && more.HasNextResultSet()
}

func (rs *rows) NextResultSet() error {
	more, ok := rs.inner.(driver.RowsNextResultSet)
	if !ok {
		return io.EOF
	}
	return rs.v.use(func(*Real) error { return more.NextResultSet() })
}

func (rs *rows) Columns() []string { return rs.inner.Columns() }

func (rs *rows) ColumnTypeScanType(i int) reflect.Type {
	if c, ok := rs.inner.(driver.RowsColumnTypeScanType); ok {
		return c.ColumnTypeScanType(i)
	}
	return reflect.TypeFor[any]()
}

func (rs *rows) ColumnTypeDatabaseTypeName(i int) string {
	if c, ok := rs.inner.(driver.RowsColumnTypeDatabaseTypeName); ok {
		return c.ColumnTypeDatabaseTypeName(i)
	}
	return ""
}

func (rs *rows) ColumnTypeLength(i int) (length int64, ok bool) {
	if c, ok := rs.inner.(driver.RowsColumnTypeLength); ok {
		return c.ColumnTypeLength(i)
	}
	return 0, false
}

func (rs *rows) ColumnTypeNullable(i int) (nullable, ok bool) {
	if c, ok := rs.inner.(driver.RowsColumnTypeNullable); ok {
		return c.ColumnTypeNullable(i)
	}
	return false, false
}

func (rs *rows) ColumnTypePrecisionScale(i int) (precision, scale int64, ok bool) {
	if c, ok := rs.inner.(driver.RowsColumnTypePrecisionScale); ok {
		return c.ColumnTypePrecisionScale(i)
	}
	return 0, 0, false
}
