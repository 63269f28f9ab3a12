package mysql_test

import (
	"strings"
	"testing"
	"time"

	"github.com/pconn/pconn/drivers/mysql"
	"github.com/pconn/pconn/internal/testing/must"
)

// twoAccounts returns two tenants that take turns on one socket.
func (r *rig) twoAccounts() (a, b tenant) {
	r.limit(1)
	parent := r.source(mysql.Config{Reuse: mysql.ReuseAccounts})
	return r.newTenant(parent, mysql.ReuseAccounts), r.newTenant(parent, mysql.ReuseAccounts)
}

func TestOneAccountsWriteTimeoutDoesNotCutOffTheNext(t *testing.T) {
	r := newRigOnMySQL(t)
	a, b := r.twoAccounts()
	r.admin("CREATE FUNCTION " + a.database + ".hurry() RETURNS INT DETERMINISTIC BEGIN SET net_write_timeout = 1; RETURN CONNECTION_ID(); END")
	id := r.get(a.db, "SELECT hurry()")

	conn := r.connect(b.Source)
	r.want(conn, "SELECT CONNECTION_ID()", id)
	rows := must.Get(conn.QueryContext(background, "SELECT REPEAT('x', 1 << 20) FROM information_schema.COLLATIONS LIMIT 40"))(t)
	time.Sleep(2500 * time.Millisecond) // The server has more to write than the sockets' buffers hold.
	n := 0
	for rows.Next() {
		n++
	}
	if n != 40 {
		t.Errorf("the slow reader got %d of 40 rows: %v", n, rows.Err())
	}
}

// These act through state that SHOW VARIABLES does not read.
func TestNoHiddenEffectOfAVariableOutlastsAChangeOfAccount(t *testing.T) {
	r := newRigOnMySQL(t)
	a, b := r.twoAccounts()
	r.admin("CREATE TABLE " + b.database + ".counted (id INT AUTO_INCREMENT PRIMARY KEY)")
	id := r.visit(a)
	var draws []string
	for range 2 {
		r.exec(a.db, "SET insert_id = 1000, last_insert_id = 7, rand_seed1 = 5, rand_seed2 = 5, timestamp = 1, sql_select_limit = 0, max_join_size = 1")
		conn := r.connect(b.Source)
		r.want(conn, "SELECT CONCAT_WS(' ', CONNECTION_ID(), LAST_INSERT_ID(), YEAR(NOW()) > 1970)", id+" 0 1")
		draws = append(draws, r.get(conn, "SELECT RAND()"))
		r.exec(conn, "INSERT INTO counted VALUES ()")
		r.want(conn, "SELECT MAX(x.id) < 1000 FROM counted x, counted y", "1")
		conn.Close()
	}
	if draws[0] == draws[1] {
		t.Errorf("one account's seeds decide the next one's RAND(): %s", draws)
	}
}

// A socket that an administrator has dialed is exempt from these limits, whoever uses it later.
func TestNoAccountChangesUnderAMemoryLimit(t *testing.T) {
	for _, variable := range []string{"connection_memory_limit", "global_connection_memory_limit"} {
		for _, when := range []string{"before", "after"} {
			t.Run(variable+" set "+when+" the dial", func(t *testing.T) {
				r := newRigOnMySQL(t)
				a, b := r.twoAccounts()
				if when == "after" {
					r.visit(a)
				}
				r.admin("SET GLOBAL " + variable + " = 1 << 30")
				defer r.admin("SET GLOBAL " + variable + " = DEFAULT")
				r.wantMove(a, b, false)
				r.wantMove(b, a, false)
				if log := r.settledLog(); strings.Count(log, "connection_memory_limit") != 1 {
					t.Errorf("the log says:\n%s", log)
				}
			})
		}
	}
}

func TestNoMoveIsTriedOnceTheServerIsKnownToForbidIt(t *testing.T) {
	r := newRigOnMySQL(t)
	a, b := r.twoAccounts()
	r.limit(2)
	older := r.connect(a.Source)
	r.initConnect("SET @greeted = 1")
	r.connect(b.Source) // This dial finds out.
	older.Close()
	r.visit(b)
	if failed := r.reg.Info().Stats[r.addr].MoveErrors; failed != 0 {
		t.Errorf("%d moves were tried", failed)
	}
}
