package scan

import (
	"fmt"
	"strings"
	"testing"
)

var ordinaryStatements = []string{
	"SELECT 1", "select*from t", "(SELECT 1) UNION (SELECT 2)", "WITH c AS (SELECT 1) SELECT * FROM c", "TABLE t", "DO 1",
	"SELECT 1;", "SELECT 1;; SELECT 2 ; ", "SELECT 1; -- done", "/* app=shop */ SELECT 1", "SELECT /*+ SET_VAR(sql_mode='') */ 1",
	"INSERT INTO t SET a = 1", "UPDATE t SET a := 1, b = @b", "UPDATE t SET autocommit = 0", "REPLACE INTO t VALUES (\\N)",
	"SELECT @a, @@sql_mode, @a = 1", "INSERT INTO t VALUES (@a)", "SELECT * FROM t USE INDEX (i) LOCK IN SHARE MODE",
	"SELECT * FROM t FOR UPDATE", "SELECT 1 INTO OUTFILE '/x'", "SELECT get_lock, budget_lock(1), pinto FROM t",
	"SELECT RELEASE_LOCK('a'), IS_FREE_LOCK('a')", "SELECT LAST_INSERT_ID()", "SELECT 1--1, 2*/* c */3, a->>'$.b'",
	"SHOW VARIABLES", "EXPLAIN SELECT 1", "DESC t", "KILL QUERY 5", "FLUSH PRIVILEGES", "UNLOCK TABLES", "DEALLOCATE PREPARE p",
	"COMMIT", "COMMIT WORK AND NO CHAIN NO RELEASE", "ROLLBACK", "SAVEPOINT s", "ROLLBACK TO SAVEPOINT s", "RELEASE SAVEPOINT s",
	"CREATE TABLE temporary (a SET('x') COMMENT '$5') CHARACTER SET utf8mb4", "CREATE OR REPLACE VIEW v AS SELECT 1",
	"CREATE DATABASE d /*!40100 DEFAULT CHARACTER SET utf8mb4 */ /*!80016 DEFAULT ENCRYPTION='N' */",
	"ALTER TABLE t ADD b INT, LOCK=NONE", "DROP TEMPORARY TABLE t", "DROP TABLE `database`", "TRUNCATE t",
	"GRANT CREATE TEMPORARY TABLES, LOCK TABLES ON d.* TO pinto@localhost", "/*!40000 ALTER TABLE t DISABLE KEYS */",
	"LOAD DATA LOCAL INFILE 'a@b' INTO TABLE t (a) SET b = 1", "SET STATEMENT max_statement_time=1 FOR SELECT 1",

	// Strings, names and comments that look like changes.
	"SELECT '; SET @a = 1', \"; USE d\", `; BEGIN`", "SELECT 'GET_LOCK(1)', '@a := 1', 'INTO @a'",
	"SELECT 1 /* ; SET @a = 1 */", "SELECT 1 # ; SET @a = 1", "SELECT 1 -- ; SET @a = 1", "-- SET @a = 1\nSELECT 1",
	"SELECT 'it''s; SET @a = 1'", "SELECT 1 /* it's */, 2 # it's",
	`SELECT 'it\'s; SET @a = 1'`, `UPDATE t SET a = 'it\'s; fine'`, `INSERT INTO t VALUES ('O\'Brien; SET @a = 1; O\'Neil')`,
	`INSERT INTO t VALUES ("say \"hi\"; USE d")`, `INSERT INTO t VALUES ('{\"a\": \"; BEGIN\"}', 'C:\\')`,
	`INSERT INTO t VALUES ('C:\', 'text')`, `INSERT INTO t VALUES ('中\'文; SET @a = 1', 'é\\')`,
	"SELECT `名`, `a` FROM `表` WHERE 名 = '値; USE d'", "INSERT INTO t VALUES (_binary'\xbf\\'\x81\\\\;\xe0\\0')",
}

var changingStatements = []string{
	"SET @a = 1", "set@a=1", "SeT/**/@a=1", "\n\tSET\v@a=1", "SET`sql_mode`=''", "SET NAMES latin1", "SET ROLE ALL",
	"SET TRANSACTION READ ONLY", "SET GLOBAL a = 1, SESSION b = 2", "USE`d`", "BEGIN NOT ATOMIC SELECT 1; END",
	"SELECT @a:=1", "SELECT @`a` /**/ := 1", "SELECT @'a':=1", "UPDATE t SET a = (@a := a)", "SHOW TABLES WHERE @a := 1",
	"SELECT 1 INTO@a", "SELECT 1 into /**/ @a", "SELECT 1e1INTO @a", "SELECT 1.0INTO @a", "SELECT 1.INTO @a", `SELECT\NINTO @a`,
	"SELECT 1 INTO\xa0@a", "EXPLAIN FORMAT=JSON INTO @a SELECT 1", "LOAD DATA INFILE 'f' INTO TABLE t (@a)",
	"SELECT `get_lock`('a', 0)", "INSERT INTO t VALUES (Get_Lock /**/ ('a', 0))", "DO service_get_write_locks('n', 'a', 0)",
	"CREATE TEMPORARY TABLE t (a INT)", "CREATE OR REPLACE TEMPORARY TABLE t (a INT)", "CREATE /*!32302 TEMPORARY*/ TABLE t (a INT)",
	"CREATE TABLE t (a INT) START TRANSACTION", "LOCK INSTANCE FOR BACKUP", "FLUSH TABLES WITH READ LOCK", "FLUSH TABLES t FOR EXPORT",
	"COMMIT AND CHAIN", "ROLLBACK RELEASE", "XA START 'x'", "PREPARE p FROM 'SELECT 1'", "EXECUTE IMMEDIATE 'SET @a=1'",
	"HANDLER t OPEN", "CALL p()", "GET DIAGNOSTICS @a = NUMBER", "BACKUP STAGE START", "FROBNICATE", "SELECT 'unterminated",
	"SELECT 1;SET @a=1", "SELECT 1 # x\n;USE d", "SET @a=1; SELECT 'unterminated", "SELECT 1--1;SET @a=1",
	"SET STATEMENT a=1 FOR SET @a=1", "SET STATEMENT a=@a:=1 FOR SELECT 1", "SET STATEMENT a=1",

	// Only some servers see these.
	"FLUSH TABLES WITH READ /*!100000LOCK*/", "SELECT /*!500001e1INTO @a*/",
	"/*!SET @a=1*/", "/*!40101SET @a=1*/", "/*M!100100 SET @a=1 */", "/*!99999 SELECT */ SET @a=1",
	"/*!99999 SELECT */ /*!80000 SET @a=1 */", "SELECT 1 /*!99999 ' */, @a:=1 /* ' */", "SELECT 1 INTO /*M! x */ @a",
	"SELECT /*!50000 2*/*3, @a:=1 /**/", "SELECT 1 /*!99999 /* */ ' */, @a:=1 -- '", "SELECT 1 --\xa0 '\n, @a:=1 -- '",
	"SELECT 1 /*!80001 */ /*!80002 */ /*!80003 */ /*!80004 ' */, @a:=1 /* ' */",
	`SELECT '\'; SET @a=1; -- '`, `SELECT '\'', @a:=1 -- '`, `SELECT '\'' AS "\", @a:=1 -- "'`, "SELECT 1 AS [it's], @a:=1 -- '",
	"SELECT '\xbf\\', @a:=1 -- '", "SELECT '\\'', '\xbf\\', @a:=1 -- '", "SELECT '\\'', '\xb1\x83\\', @a:=1 -- '",
	"SELECT '\\'', '\x81\xa4\\', @a:=1 -- '", "SELECT 1 AS `\x83``, @a:=1 -- `", "SELECT 1 AS \x83`, @a:=1 -- `",
	"CREATE FUNCTION f() RETURNS INT LANGUAGE JAVASCRIPT AS $$ ' $$; SET @a=1; -- '",
}

func TestOrdinaryStatementsAreClean(t *testing.T) {
	for _, query := range ordinaryStatements {
		if got := Scan(query); got.Dirty() || !got.has(works) || got.NeedsConn() != "" {
			t.Errorf("Scan(%q) = %+v", query, got)
		}
	}
	for _, query := range []string{"", " ", ";", "/* SET @a = 1 */", "--"} {
		if got := Scan(query); got != (Effect{}) {
			t.Errorf("Scan(%q) = %+v", query, got)
		}
	}
}

func TestChangesAreDirtyInAnySpelling(t *testing.T) {
	for _, query := range changingStatements {
		if !Scan(query).Dirty() {
			t.Errorf("Scan(%q) is clean", query)
		}
	}
}

func TestWhatNeedsAConnection(t *testing.T) {
	for want, queries := range map[string][]string{
		"BEGIN":       {"BEGIN", "begin work;", "/* c */ START TRANSACTION READ ONLY", "START TRANSACTION /*!80000 READ ONLY */", "BEGIN; -- go"},
		"USE":         {"USE d", "use`d`;", "/*!USE d*/", "CREATE DATABASE d; USE d", "USE d; SET NAMES utf8"},
		"LOCK TABLES": {"LOCK TABLES t WRITE", "lock table t read"},
		"GET_LOCK":    {"SELECT GET_LOCK(?, 10)", "do get_lock('a',0)", `SELECT COALESCE(GET_LOCK('it\'s', 0), 0)`, `SELECT GET_LOCK('a\', 0)`},
		"SET autocommit=0": {
			"SET autocommit=0", "set AUTOCOMMIT = off;", "SET @@autocommit:=FALSE", "SET @@session.autocommit='OFF'",
			"SET LOCAL `autocommit` = (0)", "SET @a = IF(1, 2, 3), autocommit = 0, @b = 1", "SET autocommit=1-1",
		},
		"SET foreign_key_checks": {
			"SET FOREIGN_KEY_CHECKS=0", "/*!40014 SET @OLD=@@FOREIGN_KEY_CHECKS, FOREIGN_KEY_CHECKS=0 */", "SET foreign_key_checks = ?",
			"SET NAMES utf8 COLLATE utf8_bin, foreign_key_checks=0", "SET NAMES utf8; SET foreign_key_checks=0; SET @a=1",
			"SET GLOBAL a=1, SESSION foreign_key_checks=0", "SET @@global.a=1, foreign_key_checks=0", "SET foreign_key_checks=@@sql_notes",
		},
		"SET sql_safe_updates": {"SET sql_safe_updates=1", "SET SESSION SQL_SAFE_UPDATES = ON"},
		"SET wsrep_OSU_method": {"SET wsrep_OSU_method='RSU'", "SET SESSION wsrep_osu_method = NBO"},
		"SET sql_log_bin":      {"SET @@SESSION.SQL_LOG_BIN= 0"},
		"SET TRANSACTION": {
			"SET SESSION TRANSACTION READ ONLY", "SET TRANSACTION ISOLATION LEVEL SERIALIZABLE", "SET transaction_isolation='READ-COMMITTED'",
			"SET TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY", "SET tx_read_only=1",
		},
		"SET ROLE":                      {"SET ROLE reader", "SET ROLE NONE", "SET ROLE ALL"},
		"XA START":                      {"XA START 'x'", "xa begin 'x'"},
		"AND CHAIN":                     {"COMMIT AND CHAIN"},
		"LOCK INSTANCE":                 {"LOCK INSTANCE FOR BACKUP"},
		"the lock of FLUSH TABLES":      {"FLUSH TABLES WITH READ LOCK", "FLUSH TABLES t FOR EXPORT"},
		"the lock of BACKUP":            {"BACKUP STAGE START", "BACKUP LOCK t"},
		"a lock of the locking service": {"DO service_get_write_locks('n', 'a', 0)"},
		"the @variable of CALL":         {"CALL p(@x)", "call p(?, @`x`);"},
		"the result of INTO @variable":  {"SELECT COUNT(*) INTO @n FROM t", "WITH c AS (SELECT 1) SELECT * FROM c INTO @n"},
		"a transaction with no COMMIT": {
			"BEGIN; INSERT INTO t VALUES (1)", "SELECT 1; BEGIN", "SET autocommit=0; DELETE FROM t", "BEGIN; SAVEPOINT s; ROLLBACK TO s",
		},
		"": {
			"BEGIN; INSERT INTO t VALUES (1); COMMIT", "USE d; SELECT 1", "BEGIN NOT ATOMIC END", "START REPLICA",
			"SET autocommit=1", "SET @autocommit=0", "SET GLOBAL autocommit=0", "SET @@global.autocommit=0",
			"SET @a = IF(1, autocommit = 0, 1)", "SELECT GET_LOCK('a', 0), RELEASE_LOCK('a')",
			"UPDATE t SET a = GET_LOCK('a', 0)", "SELECT 'BEGIN'", "/*!99999 BEGIN */", "BEGIN; '",
			"SET NAMES utf8", "SET time_zone='+00:00'", "SET sql_mode=''", "SET unique_checks=0", "SET @a=1", "SET GLOBAL a=1, foreign_key_checks=0",
			"SET foreign_key_checks=1", "SET foreign_key_checks=DEFAULT", "SET foreign_key_checks=@@global.foreign_key_checks",
			"SET sql_safe_updates=OFF", "SET ROLE DEFAULT", "SET DEFAULT ROLE r TO u", "SET SESSION TRANSACTION READ WRITE",
			"SET TRANSACTION ISOLATION LEVEL REPEATABLE READ", "SET GLOBAL TRANSACTION READ ONLY", "BACKUP STAGE END", "UNLOCK INSTANCE",
			"SET sql_safe_updates=0; DELETE FROM t; SET sql_safe_updates=1", "SET autocommit=0; DELETE FROM t; SET autocommit=1",
			"CALL p('@x', @@time_zone)", "CALL p(@x); SELECT @x", "SET @x=1; CALL p(@x)", "BEGIN; DELETE FROM t; CALL finish()",
			"XA START 'x'; DELETE FROM t; XA END 'x'; XA PREPARE 'x'", "SET STATEMENT foreign_key_checks=0 FOR DELETE FROM t",
			"CREATE PROCEDURE p() BEGIN DO 1; START TRANSACTION; SET foreign_key_checks=0; SELECT 1 INTO @a; END",
		},
	} {
		for _, query := range queries {
			if got := Scan(query).NeedsConn(); got != want {
				t.Errorf("Scan(%q).NeedsConn() = %q, want %q", query, got, want)
			}
		}
	}
}

func TestSettings(t *testing.T) {
	for query, want := range map[string]string{
		"SET NAMES latin1 COLLATE latin1_bin":                      "[{charset latin1}]",
		"SET CHARACTER SET 'utf8'; SET @@SESSION.Time_Zone='+0:0'": "[{charset utf8} {time_zone +0:0}]",
		"SET @a='secret', sql_mode=CONCAT(@@sql_mode, ',A'), b=3":  "[{@ } {sql_mode } {b 3}]",
		"SET GLOBAL a=1, b=2, SESSION c=3":                         "[{c 3}]",
		"UPDATE t SET a=1":                                         "[]",
	} {
		if got := fmt.Sprint(Settings(query)); got != want {
			t.Errorf("Settings(%q) = %s, want %s", query, got, want)
		}
	}
}

func TestOnlyALastCompletionEnds(t *testing.T) {
	for query, want := range map[string]bool{
		"COMMIT": true, "BEGIN; DO 1; ROLLBACK WORK AND NO CHAIN;": true,
		"COMMIT; DO 1": false, "COMMIT AND CHAIN": false, "ROLLBACK TO s": false, "/*!99999 COMMIT */": false, "COMMIT; '": false,
	} {
		if got := Scan(query).Ends(); got != want {
			t.Errorf("Scan(%q).Ends() = %v", query, got)
		}
	}
}

func TestOnlySession(t *testing.T) {
	for query, want := range map[string]bool{
		"SET NAMES utf8": true, "SET @a=1; USE d": true, "BEGIN": true, "SELECT 1 INTO @a": true, "XA START 'x'": true,
		"CREATE TEMPORARY TABLE t (a INT)": true, "PREPARE p FROM @a": true, "FLUSH TABLES WITH READ LOCK": true,
		"": false, "SELECT 1": false, "SET @a=1; SELECT @a": false, "SELECT @a:=1": false, "CALL p()": false, "DROP DATABASE d": false,
		"SET GLOBAL read_only=1": false, "SET @@persist.a=1": false, "SET PASSWORD='x'": false, "BEGIN; DELETE FROM t; COMMIT": false,
	} {
		if got := Scan(query).OnlySession(); got != want {
			t.Errorf("Scan(%q).OnlySession() = %v", query, got)
		}
	}
}

func TestDroppingADatabaseIsDirty(t *testing.T) {
	for query, want := range map[string]bool{
		"DROP DATABASE d": true, "drop/**/schema if exists`d`": true, "SELECT 1; /*!40000 DROP DATABASE d*/": true,
		"CREATE OR REPLACE DATABASE d": true, "CREATE DATABASE d": false, "DROP TABLE d": false, "SELECT 'DROP DATABASE d'": false,
	} {
		if got := Scan(query); got.Dirty() != want {
			t.Errorf("Scan(%q) = %+v", query, got)
		}
	}
}

func TestScanAllocatesNothing(t *testing.T) {
	for _, queries := range [][]string{ordinaryStatements, changingStatements} {
		for _, query := range queries {
			if n := testing.AllocsPerRun(10, func() { Scan(query) }); n != 0 {
				t.Errorf("Scan(%q) allocates %v times", query, n)
			}
		}
	}
}

// A quadratic scan of any of these would outlast the test's timeout.
func TestHostileTextFinishes(t *testing.T) {
	for _, piece := range []string{"/*", "/*!99999 */", "(", "@", ";", `\`, `'\'`, "é\\\\", "-- \n", "SET STATEMENT FOR ", "$a ", ", "} {
		for _, start := range []string{"", "SELECT '", "SET ", "CREATE "} {
			if !Scan("USE d;" + start + strings.Repeat(piece, 1<<20/len(piece))).Dirty() {
				t.Errorf("%q and then %q hide the statement before them", start, piece)
			}
		}
	}
}

func FuzzScan(f *testing.F) {
	for _, queries := range [][]string{ordinaryStatements, changingStatements} {
		for _, query := range queries {
			f.Add(query)
		}
	}
	f.Fuzz(func(t *testing.T, query string) {
		e := Scan(query)
		if e.NeedsConn() != "" && !e.Dirty() {
			t.Errorf("inconsistent: %+v", e)
		}
		if !Scan("SET @a=1;" + query).Dirty() {
			t.Error("the text hides a change before it")
		}
		if got := Scan("/* c */ " + query); got != e {
			t.Errorf("a comment in front turns %+v into %+v", e, got)
		}
		// With its quotes doubled and no backslash, text is a string in every dialect.
		literal := strings.NewReplacer(`\`, "", "'", "''").Replace(query)
		if got := Scan("SELECT '" + literal + "'"); got != ordinary {
			t.Errorf("as a string, the text has the effect %+v", got)
		}
	})
}

func BenchmarkScan(b *testing.B) {
	const insert = "INSERT INTO t VALUES "
	for _, bench := range []struct{ name, query string }{
		{"point", "SELECT id, name, email FROM users WHERE id = ?"},
		{"orm", "SELECT `users`.`id`,`users`.`name`,`orders`.`total` FROM `users` LEFT JOIN `orders` ON `orders`.`user_id` = `users`.`id` " +
			"WHERE `users`.`deleted_at` IS NULL AND `orders`.`state` IN (?,?,?) ORDER BY `users`.`id` LIMIT 20 /* route='/users' */"},
		{"rows", insert + strings.Repeat("(12345,'Ada Lovelace','ada@example.com','2024-01-02 03:04:05',19.99,NULL),", 1000) + "()"},
		{"placeholders", insert + strings.Repeat("(?,?,?,?,?,?),", 1000) + "()"},
		{"escapes", insert + strings.Repeat(`(1,'It\'s a long text, with \"quotes\" and\nlines; 中文 too.'),`, 1000) + "()"},
	} {
		b.Run(bench.name, func(b *testing.B) {
			b.SetBytes(int64(len(bench.query)))
			b.ReportAllocs()
			for b.Loop() {
				if Scan(bench.query).Dirty() {
					b.Fatal("dirty")
				}
			}
		})
	}
}
