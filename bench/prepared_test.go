package bench

import (
	"context"
	"database/sql"
	"fmt"
	"math/rand/v2"
	"testing"

	"github.com/pconn/pconn/internal/testing/must"
)

// preparedQueries runs one of n prepared statements at random. Each has first run often
// enough to have met every connection.
func preparedQueries(b *testing.B, db *sql.DB, n, callers int) op {
	stmts := make([]*sql.Stmt, n)
	for i := range stmts {
		stmts[i] = must.Get(db.Prepare(fmt.Sprintf("SELECT name AS name%d FROM items WHERE id = ?", i)))(b)
	}
	do := func(ctx context.Context) error {
		var name string
		return stmts[rand.IntN(n)].QueryRowContext(ctx, 1).Scan(&name)
	}
	crowd(b, callers, 8*n*callers, do)
	return do
}

func BenchmarkPrepared(b *testing.B) {
	_, dsn := startMySQL(b, nil)
	const callers = 8
	for _, n := range []int{10, 500} {
		plain, ours := plainDB(b, dsn, callers), pconnDB(b, dsn, skipPings)
		versus(b, fmt.Sprint(n),
			fixed("plain", callers, preparedQueries(b, plain, n, callers)),
			fixed("PingAfter", callers, preparedQueries(b, ours, n, callers)))
	}
}
