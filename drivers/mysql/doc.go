// Package mysql hands out persistent connections to MySQL and MariaDB.
//
//	conn, err := mysql.Connect(ctx, "app:secret@tcp(db.example:3306)/shop")
//	if err != nil {
//		return err
//	}
//	defer conn.Close() // back to the pool
//	err = conn.QueryRowContext(ctx, "SELECT name FROM items WHERE id = ?", id).Scan(&name)
//
// For code that takes a *sql.DB, use [Open], or sql.Open with the driver name
// "pconn-mysql". For settings, use [New]. The protocol is spoken by
// github.com/go-sql-driver/mysql, whose errors arrive unchanged.
//
// No borrower inherits another's session: a connection whose variables, database,
// locks or transaction were changed is closed when it comes back. So each db.Exec
// stands alone, and a statement that only makes sense with a sequel, such as BEGIN or
// USE, needs a [Conn], a sql.Conn or a sql.Tx. See [Sessions].
//
// A DSN may list a primary and its replicas, as in tcp(a,b,c). See [Target],
// [WithTarget] and [ReadAfter].
//
// A statement whose context ends is also killed on the server, as far as the server
// allows. It may have committed by then.
package mysql
