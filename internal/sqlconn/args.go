package sqlconn

import (
	"context"
	"database/sql/driver"
	"errors"
	"fmt"
)

var errNamedArgs = errors.New("pconn: this driver does not support named arguments; pass them by position")

// convert does to args, in place, what database/sql would have done had it seen conn
// and, if not nil, its statement. The errors read the same, for code that matches them.
func convert(conn driver.Conn, inner driver.Stmt, args []driver.NamedValue) ([]driver.NamedValue, error) {
	checker, ok := inner.(driver.NamedValueChecker)
	if !ok {
		checker, _ = conn.(driver.NamedValueChecker)
	}
	n := 0
	for i := range args {
		args[n] = args[i]
		arg := &args[n]
		arg.Ordinal = n + 1
		err := driver.ErrSkip
		if checker != nil {
			err = checker.CheckNamedValue(arg)
		}
		if errors.Is(err, driver.ErrSkip) {
			arg.Value, err = convertPlainly(inner, n, arg.Value)
		}
		switch {
		case err == nil:
			n++
		case errors.Is(err, driver.ErrRemoveArgument):
		case arg.Name != "":
			return nil, fmt.Errorf("sql: converting argument with name %q type: %w", arg.Name, err)
		default:
			return nil, fmt.Errorf("sql: converting argument $%d type: %w", arg.Ordinal, err)
		}
	}
	if inner != nil && inner.NumInput() >= 0 && inner.NumInput() != n {
		return nil, fmt.Errorf("sql: expected %d arguments, got %d", inner.NumInput(), n)
	}
	return args[:n], nil
}

// convertPlainly converts the argument at index i, on which no checker had a view.
func convertPlainly(inner driver.Stmt, i int, value driver.Value) (_ driver.Value, err error) {
	columns, ok := inner.(driver.ColumnConverter) //nolint:staticcheck // Old drivers rely on it.
	if !ok || inner.NumInput() >= 0 && i >= inner.NumInput() {
		return driver.DefaultParameterConverter.ConvertValue(value)
	}
	if _, ok := value.(driver.Valuer); ok {
		if value, err = driver.DefaultParameterConverter.ConvertValue(value); err != nil {
			return nil, err
		}
	}
	return columns.ColumnConverter(i).ConvertValue(value)
}

// unnamed readies a call to a driver that knows neither names nor contexts.
func unnamed(ctx context.Context, args []driver.NamedValue) ([]driver.Value, error) {
	values := make([]driver.Value, len(args))
	for i, arg := range args {
		if arg.Name != "" {
			return nil, errNamedArgs
		}
		values[i] = arg.Value
	}
	return values, ctx.Err()
}

func named(values []driver.Value) []driver.NamedValue {
	args := make([]driver.NamedValue, len(values))
	for i, value := range values {
		args[i] = driver.NamedValue{Ordinal: i + 1, Value: value}
	}
	return args
}
