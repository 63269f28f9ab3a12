// Package scope runs one request's tasks side by side, and takes back the
// connections that they borrowed.
//
//	var orders int
//	err := scope.Run(ctx, func(ctx context.Context, s *scope.Scope) error {
//		s.Go(func(ctx context.Context) error {
//			conn, err := mysql.Connect(ctx, dsn) // Goes back when the task ends.
//			if err != nil {
//				return err
//			}
//			return conn.QueryRowContext(ctx, "SELECT COUNT(*) FROM orders").Scan(&orders)
//		})
//		s.Go(loadProfile)
//		return nil
//	})
//
// A connection belongs to the task whose context borrowed it, whether from MySQL,
// MongoDB or any other pool. However the task ends, what it still holds is pooled
// if clean, and otherwise rolled back or closed.
//
// [Options] limits and times the tasks, [Map] collects their results, [Middleware]
// makes each HTTP request a scope, and [Detach] leaves one.
package scope
