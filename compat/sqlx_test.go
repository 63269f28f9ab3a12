package compat

import (
	"database/sql"
	"errors"
	"math"
	"testing"

	gomysql "github.com/go-sql-driver/mysql"
	"github.com/jmoiron/sqlx"

	"github.com/pconn/pconn/drivers/mysql"
	"github.com/pconn/pconn/internal/testing/must"
)

type item struct {
	ID    uint64
	Name  string
	Price sql.NullFloat64
}

func TestSqlx(t *testing.T) {
	for _, options := range []string{"interpolateParams=false", "interpolateParams=true"} {
		t.Run(options, func(t *testing.T) { compare(t, mysql.Config{}, options, sqlxWork) })
	}
}

func sqlxWork(t *testing.T, r *run) {
	const insert = "INSERT INTO items (id, name, price) VALUES (:id, :name, :price)"
	db := sqlx.NewDb(r.db, "mysql")
	db.MustExec("CREATE TABLE items (id BIGINT UNSIGNED PRIMARY KEY, name VARCHAR(40) NOT NULL, price DECIMAL(6, 2))")
	result := must.Get(db.NamedExec(insert, []item{
		{1, "tea", sql.NullFloat64{Float64: 2.5, Valid: true}}, {ID: 2, Name: `it's\; USE x`}, {ID: math.MaxUint64, Name: "last"},
	}))(t)
	r.expect(t, "inserted", must.Get(result.RowsAffected())(t), "3")

	query, args, err := sqlx.In("SELECT * FROM items WHERE id IN (?) ORDER BY id", []uint64{2, math.MaxUint64})
	must.OK(t, err)
	var items []item
	must.OK(t, db.Select(&items, db.Rebind(query), args...))
	r.expect(t, "selected", items, `[{2 it's\; USE x {0 false}} {18446744073709551615 last {0 false}}]`)
	r.expect(t, "missing", db.Get(&item{}, "SELECT * FROM items WHERE id = ?", 9), sql.ErrNoRows.Error())
	_, err = db.NamedExec(insert, item{ID: 1})
	r.expect(t, "duplicate", errors.Is(err, &gomysql.MySQLError{Number: 1062}), "true")

	// One statement, prepared on the DB, in two transactions and outside any.
	stmt := must.Get(db.PrepareNamed(insert))(t)
	defer func() { must.OK(t, stmt.Close()) }()
	for i, end := range []func(*sqlx.Tx) error{(*sqlx.Tx).Commit, (*sqlx.Tx).Rollback} {
		tx := db.MustBeginTx(t.Context(), &sql.TxOptions{Isolation: sql.LevelSerializable})
		tx.NamedStmt(stmt).MustExec(item{ID: uint64(10 + i)})
		must.OK(t, end(tx))
	}
	stmt.MustExec(item{ID: 12})
	r.expect(t, "ids", table(t, r.db, "SELECT id FROM items WHERE id BETWEEN 10 AND 12"), "[10 12]")

	conn := must.Get(db.Connx(t.Context()))(t)
	defer conn.Close()
	must.Get(conn.ExecContext(t.Context(), "CREATE TEMPORARY TABLE cheap SELECT * FROM items WHERE price < 3"))(t)
	rows := must.Get(conn.QueryxContext(t.Context(), "SELECT * FROM cheap"))(t)
	defer rows.Close()
	price := must.Get(rows.ColumnTypes())(t)[2]
	precision, scale, _ := price.DecimalSize()
	r.expect(t, "column", []any{price.DatabaseTypeName(), precision, scale, price.ScanType()}, "[DECIMAL 6 2 sql.NullString]")
	var all [][]any
	for rows.Next() {
		all = append(all, must.Get(rows.SliceScan())(t))
	}
	r.expect(t, "from a temporary table", []any{all, rows.Err()}, "[[[1 [116 101 97] [50 46 53 48]]] <nil>]")
}

// sqlx picks its placeholders by the driver's name, and does not know this one.
func TestSqlxByDriverName(t *testing.T) {
	db := must.Get(sqlx.Connect("pconn-mysql", newDatabase(t, "")))(t)
	defer db.Close()
	db.MustExec("CREATE TABLE items (id INT, name TEXT)")
	must.Get(db.NamedExec("INSERT INTO items (id, name) VALUES (:id, :name)", []item{{ID: 1, Name: "a"}, {ID: 2, Name: "b"}}))(t)
	var name string
	if err := db.Get(&name, db.Rebind("SELECT name FROM items WHERE id = ?"), 2); name != "b" {
		t.Errorf("got %q, %v", name, err)
	}
}
