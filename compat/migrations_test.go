package compat

import (
	"database/sql"
	"errors"
	"sync"
	"testing"
	"testing/fstest"

	"github.com/golang-migrate/migrate/v4"
	migratemysql "github.com/golang-migrate/migrate/v4/database/mysql"
	"github.com/golang-migrate/migrate/v4/source/iofs"
	"github.com/pressly/goose/v3"

	"github.com/pconn/pconn/drivers/mysql"
	"github.com/pconn/pconn/internal/testing/must"
	"github.com/pconn/pconn/pool"
)

const (
	createTables = `CREATE TABLE owners (id INT PRIMARY KEY, name TEXT);
CREATE TABLE pets (id INT PRIMARY KEY, owner INT, CONSTRAINT owned FOREIGN KEY (owner) REFERENCES owners (id));
`
	dropTables = "DROP TABLE pets, owners;\n"
	// seed works only if all its statements share a session.
	seed = `SET foreign_key_checks = 0;
SET @name = 'Ada';
START TRANSACTION;
INSERT INTO pets VALUES (1, 7);
INSERT INTO owners VALUES (7, @name);
COMMIT;
SET foreign_key_checks = 1;
`
	unseed    = "DELETE FROM pets;\nDELETE FROM owners;\n"
	petOwners = "SELECT pets.id, name FROM pets JOIN owners ON owner = owners.id"
)

func files(contents map[string]string) fstest.MapFS {
	fsys := make(fstest.MapFS)
	for name, text := range contents {
		fsys[name] = &fstest.MapFile{Data: []byte(text)}
	}
	return fsys
}

func newMigrate(t *testing.T, db *sql.DB) *migrate.Migrate {
	source := must.Get(iofs.New(files(map[string]string{
		"1_tables.up.sql": createTables, "1_tables.down.sql": dropTables,
		"2_seed.up.sql": seed, "2_seed.down.sql": unseed,
		"3_broken.up.sql": "ALTER TABLE pets ADD age INT; ALTER TABLE nothing ADD age INT",
	}), "."))(t)
	target := must.Get(migratemysql.WithInstance(db, &migratemysql.Config{}))(t)
	return must.Get(migrate.NewWithInstance("iofs", source, "mysql", target))(t)
}

func TestGolangMigrate(t *testing.T) {
	compare(t, mysql.Config{}, "multiStatements=true", func(t *testing.T, r *run) {
		m, rival := newMigrate(t, r.db), newMigrate(t, r.db)
		defer func() {
			must.OK(t, errors.Join(m.Close()))
			must.OK(t, errors.Join(rival.Close()))
		}()

		// GET_LOCK lets one of the two do the work.
		var (
			both sync.WaitGroup
			errs [2]error
		)
		for i, m := range []*migrate.Migrate{m, rival} {
			both.Go(func() { errs[i] = m.Migrate(2) })
		}
		both.Wait()
		r.expect(t, "two at once", errors.Join(errs[:]...), migrate.ErrNoChange.Error())
		r.expect(t, "seeded", table(t, r.db, petOwners), "[1 Ada]")

		must.OK(t, m.Down())
		r.expect(t, "tables", table(t, r.db, "SHOW TABLES"), "[schema_migrations]")
		r.expect(t, "up fails", m.Up() != nil, "true")
		version, dirty, err := rival.Version()
		r.expect(t, "version", []any{version, dirty, err}, "[3 true <nil>]")
		must.OK(t, rival.Force(2))
	})
}

var gooseFiles = files(map[string]string{
	"1_tables.sql": "-- +goose Up\n" + createTables + "-- +goose Down\n" + dropTables,
	"2_seed.sql":   "-- +goose NO TRANSACTION\n-- +goose Up\n" + seed + "-- +goose Down\n" + unseed,
	"3_trigger.sql": `-- +goose Up
-- +goose StatementBegin
CREATE TRIGGER shout BEFORE INSERT ON owners FOR EACH ROW BEGIN
	SET NEW.name = UPPER(NEW.name);
END;
-- +goose StatementEnd
INSERT INTO owners VALUES (8, 'Bob');
-- +goose Down
DROP TRIGGER shout;
`,
})

func TestGooseProvider(t *testing.T) {
	compare(t, mysql.Config{}, "", func(t *testing.T, r *run) {
		p := must.Get(goose.NewProvider(goose.DialectMySQL, r.db, gooseFiles))(t)
		r.expect(t, "up", len(must.Get(p.Up(t.Context()))(t)), "3")
		r.expect(t, "down", len(must.Get(p.DownTo(t.Context(), 0))(t)), "3")
		r.expect(t, "tables", table(t, r.db, "SHOW TABLES"), "[goose_db_version]")
		must.Get(p.Up(t.Context()))(t)
		r.expect(t, "version", must.Get(p.GetDBVersion(t.Context()))(t), "3")
		r.expect(t, "owners", table(t, r.db, "SELECT name FROM owners"), "[Ada BOB]")
	})
}

// gooseUp is the older API, which sends a NO TRANSACTION migration through db.Exec.
func gooseUp(t *testing.T, db *sql.DB) error {
	goose.SetBaseFS(gooseFiles)
	goose.SetLogger(goose.NopLogger())
	must.OK(t, goose.SetDialect("mysql"))
	return goose.Up(db, ".")
}

func TestGooseUpWorksWithKeptSessions(t *testing.T) {
	compare(t, mysql.Config{Sessions: mysql.KeepSessions, Pool: pool.Options{MaxOpen: 1}}, "", func(t *testing.T, r *run) {
		r.db.SetMaxOpenConns(1)
		must.OK(t, gooseUp(t, r.db))
		r.expect(t, "seeded", table(t, r.db, petOwners), "[1 Ada]")
	})
}

func TestGooseUpStopsRatherThanLoseItsSession(t *testing.T) {
	db := must.Get(mysql.Open(newDatabase(t, "")))(t)
	defer db.Close()
	if err := gooseUp(t, db); !errors.Is(err, mysql.ErrNeedsConn) {
		t.Errorf("got %v", err)
	}
	if version, owners := must.Get(goose.GetDBVersion(db))(t), table(t, db, "SELECT * FROM owners"); version != 1 || owners != nil {
		t.Errorf("at version %d with owners %v", version, owners)
	}
}
