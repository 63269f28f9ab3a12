// Package sqlpool runs any database/sql driver on a pconn pool.
//
//	src, err := sqlpool.New(sqlpool.Config{
//		DriverName: "pgx",
//		DSN:        "postgres://app@db.example/shop",
//	})
//	db := src.OpenDB()
//	defer db.Close()
//
// The *sql.DB borrows a connection for each statement, transaction or sql.Conn, and
// keeps none in between, so budgets hold whatever SetMaxIdleConns says.
//
// This package does not read SQL. What a borrower leaves in a session reaches the
// next one, unless [Config.ResetSession] removes it. For MySQL use package mysql,
// which needs no hook.
//
// Each DSN has a pool of its own, and connections never move between pools. So with a
// search_path for each of many tenants, nearly every checkout would dial.
package sqlpool
