package mysql_test

import (
	"database/sql"
	"errors"
	"strings"
	"testing"

	"github.com/pconn/pconn/drivers/mysql"
	"github.com/pconn/pconn/internal/testing/must"
)

func TestStatementsWhoseLossDoesHarmAreRefused(t *testing.T) {
	r := newRig(t)
	db := r.open(mysql.Config{DSN: r.dsn("multiStatements=true")})
	dials := r.counter("Connections")
	for _, statement := range []string{
		"SET FOREIGN_KEY_CHECKS=0",
		"SET @@session.foreign_key_checks = OFF",
		"SET NAMES utf8mb4, foreign_key_checks := 0",
		"SET NAMES utf8mb4; SET foreign_key_checks = 0;",
		"SET sql_safe_updates=1",
		"SET sql_log_bin = 0",
		"SET wsrep_OSU_method = 'RSU'",
		"SET SESSION TRANSACTION READ ONLY",
		"SET TRANSACTION ISOLATION LEVEL SERIALIZABLE",
		"SET SESSION transaction_isolation = 'READ-COMMITTED'",
		"SET ROLE reader",
		"XA START 'a'",
		"FLUSH TABLES WITH READ LOCK",
		"FLUSH TABLES t FOR EXPORT",
		"LOCK INSTANCE FOR BACKUP",
		"CALL p(@x)",
		"SELECT 1 INTO @x",
		"BEGIN; INSERT INTO t VALUES (1, 'a')",
	} {
		if _, err := db.Exec(statement); !errors.Is(err, mysql.ErrNeedsConn) {
			t.Errorf("%s: got %v, want ErrNeedsConn", statement, err)
		}
	}
	if dials() != 0 {
		t.Error("a refused statement took a connection")
	}
}

func TestOtherSettingsSucceedAndWarnOnceForEachVariable(t *testing.T) {
	r := newRig(t)
	db := r.open(mysql.Config{})
	advice := map[string]string{
		"SET NAMES latin1":                    "charset=latin1",
		"SET time_zone = '+02:00'":            "time_zone='%2B02%3A00'",
		"SET SESSION sql_mode = 'ANSI'":       "sql_mode='ANSI'",
		"SET FOREIGN_KEY_CHECKS = 1":          "foreign_key_checks=1",
		"SET sql_safe_updates = 0":            "sql_safe_updates=0",
		"SET @@group_concat_max_len = 100000": "group_concat_max_len=100000",
	}
	for range 3 {
		for statement := range advice {
			r.exec(db, statement)
		}
	}
	r.exec(db, "SET SESSION TRANSACTION READ WRITE")
	r.exec(db, "SET autocommit = 1")
	log := r.settledLog()
	for statement, option := range advice {
		if n := strings.Count(log, option); n != 1 {
			t.Errorf("%s: the log names %s %d times:\n%s", statement, option, n, log)
		}
	}
	if stats := r.reg.Info().Stats[r.addr]; stats.Closes["discarded"] != 0 || stats.Closes["dirty"] != 20 {
		t.Errorf("closes are %v, want 20 as dirty", stats.Closes)
	}
}

func TestGuardThatCannotBeRefusedWarnsOfItsLoss(t *testing.T) {
	r := newRig(t)
	db := r.open(mysql.Config{})
	r.exec(db, "SET NAMES latin1") // An earlier warning must not use up the pool's turn.
	must.Get(must.Get(db.Prepare("SET foreign_key_checks = 0"))(t).Exec())(t)
	r.exec(db, "create temporary table t (id INT)")
	r.exec(db, "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ") // The server's default may be another.
	log := r.settledLog()
	for _, lost := range []string{`"SET foreign_key_checks"`, "TEMPORARY", "TRANSACTION"} {
		if !strings.Contains(log, "lost="+lost) {
			t.Errorf("the log does not name %s:\n%s", lost, log)
		}
	}
}

func TestDumpReplayedByStatementStopsBeforeItsFirstDrop(t *testing.T) {
	const dump = `-- MySQL dump
/*!40101 SET @OLD_CHARACTER_SET_CLIENT=@@CHARACTER_SET_CLIENT */;
/*!50503 SET NAMES utf8mb4 */;
/*!40103 SET @OLD_TIME_ZONE=@@TIME_ZONE */;
/*!40103 SET TIME_ZONE='+00:00' */;
/*!40014 SET @OLD_UNIQUE_CHECKS=@@UNIQUE_CHECKS, UNIQUE_CHECKS=0 */;
/*!40014 SET @OLD_FOREIGN_KEY_CHECKS=@@FOREIGN_KEY_CHECKS, FOREIGN_KEY_CHECKS=0 */;
/*!40101 SET @OLD_SQL_MODE=@@SQL_MODE, SQL_MODE='NO_AUTO_VALUE_ON_ZERO' */;
DROP TABLE IF EXISTS t;
CREATE TABLE t (id INT PRIMARY KEY, v VARCHAR(100));
LOCK TABLES t WRITE;
INSERT INTO t VALUES (1,'restored');
UNLOCK TABLES;
/*!40014 SET FOREIGN_KEY_CHECKS=@OLD_FOREIGN_KEY_CHECKS */;
`
	replay := func(q querier) error {
		for statement := range strings.SplitSeq(strings.TrimSuffix(dump, ";\n"), ";\n") {
			if _, err := q.ExecContext(background, statement); err != nil {
				return err
			}
		}
		return nil
	}
	r := newRig(t)
	db := r.open(mysql.Config{DSN: r.dsn("multiStatements=true")})
	r.exec(db, "INSERT INTO t VALUES (1, 'old')")
	r.is(replay(db), mysql.ErrNeedsConn)
	r.want(db, "SELECT v FROM t", "old")

	r.exec(db, dump) // In one piece it has one session.
	r.want(db, "SELECT v FROM t", "restored")
	r.ok(replay(r.connect(r.source(mysql.Config{}))))
	r.ok(replay(r.open(mysql.Config{Sessions: mysql.KeepSessions, Pool: one})))
}

func TestCleanRoutinesSpareTheDialAndKeepAllOtherCleaning(t *testing.T) {
	r := newRig(t)
	r.exec(r.plain(""), "CREATE PROCEDURE p(n INT) DO n")
	r.exec(r.plain(""), "CREATE PROCEDURE fails() BEGIN START TRANSACTION; INSERT INTO t VALUES (1, 'a'), (2, 'b'); SIGNAL SQLSTATE '45000'; END")
	for _, db := range []*sql.DB{
		r.open(mysql.Config{CleanRoutines: true, Pool: one}),
		r.open(mysql.Config{DSN: r.dsn("cleanRoutines=true&persist=dsn"), Pool: one}),
	} {
		id := r.id(db)
		r.exec(db, "CALL p(1)")
		r.exec(db, "CALL p(?)", 2)
		r.want(db, "SELECT CONNECTION_ID()", id)

		r.exec(db, "SET @x = 1")
		r.want(db, "SELECT @x", "NULL")
		r.is(errOf(db.Exec("CALL fails()")), serverError(1644))
		r.want(db, "SELECT COUNT(*) FROM t", "0")
	}
	db := r.open(mysql.Config{Pool: one})
	id := r.id(db)
	if r.exec(db, "CALL p(1)"); r.id(db) == id {
		t.Error("a source that made no promise reused the session")
	}
}
