package compat

import (
	"errors"
	"fmt"
	"math"
	"sync"
	"testing"
	"time"

	gormmysql "gorm.io/driver/mysql"
	"gorm.io/gorm"
	"gorm.io/gorm/clause"
	"gorm.io/gorm/logger"

	"github.com/pconn/pconn/drivers/mysql"
	"github.com/pconn/pconn/internal/testing/must"
	"github.com/pconn/pconn/pool"
)

type Customer struct {
	gorm.Model
	Email   string `gorm:"size:100;uniqueIndex"`
	Balance int
	Serial  uint64
	Avatar  []byte
	Prefs   map[string]string `gorm:"serializer:json"`
	Orders  []Order
	Tags    []Tag `gorm:"many2many:customer_tags"`
}

type Order struct {
	ID         uint
	CustomerID uint
	Total      float64
	Note       *string
}

type Tag struct {
	ID   uint
	Name string `gorm:"size:20"`
}

func openGORM(t *testing.T, cfg gormmysql.Config, prepare bool) *gorm.DB {
	return must.Get(gorm.Open(gormmysql.New(cfg), &gorm.Config{
		PrepareStmt:    prepare,
		TranslateError: true,
		Logger:         logger.Discard,
		NowFunc:        func() time.Time { return time.Date(2024, 5, 6, 7, 8, 9, 0, time.UTC) },
	}))(t)
}

func TestGORM(t *testing.T) {
	for _, prepare := range []bool{false, true} {
		t.Run(fmt.Sprint("PrepareStmt=", prepare), func(t *testing.T) {
			compare(t, mysql.Config{}, "", func(t *testing.T, r *run) {
				db := openGORM(t, gormmysql.Config{Conn: r.db}, prepare)
				must.OK(t, db.AutoMigrate(&Customer{}, &Order{}, &Tag{}))
				gormRecords(t, r, db)
				gormTransactions(t, r, db)
				gormTransfers(t, r, db)
				gormSchemaChanges(t, r, db)
			})
		})
	}
}

func gormRecords(t *testing.T, r *run, db *gorm.DB) {
	note := "it's; SET @a = 1 -- 中"
	customers := []Customer{
		{
			Email: "ada@example.com", Balance: 100, Serial: math.MaxUint64, Avatar: []byte{0, '\'', 0xff}, Prefs: map[string]string{"theme": "dark"},
			Orders: []Order{{Total: 1.5, Note: &note}, {Total: 2}}, Tags: []Tag{{Name: "new"}, {Name: "vip"}},
		},
		{Email: "bob@example.com", Balance: 100},
		{Email: "cy@example.com"},
	}
	must.OK(t, db.Create(&customers).Error)
	r.expect(t, "the last id of a batch", customers[2].ID, "3")

	var ada Customer
	must.OK(t, db.Preload(clause.Associations).First(&ada, "serial = ?", uint64(math.MaxUint64)).Error)
	r.expect(t, "loaded", []any{ada.Avatar, ada.Prefs, *ada.Orders[0].Note, ada.Orders[1].Note, ada.Tags, ada.CreatedAt},
		"[[0 39 255] map[theme:dark] "+note+" <nil> [{1 new} {2 vip}] 2024-05-06 07:08:09 +0000 UTC]")

	upsert := db.Clauses(clause.OnConflict{DoUpdates: clause.AssignmentColumns([]string{"name"})}).Create(&Tag{ID: 1, Name: "old"})
	r.expect(t, "upsert", upsert.Error, "<nil>")
	r.expect(t, "duplicate", db.Create(&Tag{ID: 1}).Error, gorm.ErrDuplicatedKey.Error())
	r.expect(t, "orphan", db.Create(&Order{ID: 9, CustomerID: 99}).Error, gorm.ErrForeignKeyViolated.Error())
	must.OK(t, db.Delete(&Customer{}, 3).Error)
	r.expect(t, "soft-deleted", db.First(&Customer{}, 3).Error, gorm.ErrRecordNotFound.Error())

	// A second query while rows are open takes a second connection.
	rows := must.Get(db.Model(&Customer{}).Order("id").Rows())(t)
	defer rows.Close()
	var counts []int64
	for rows.Next() {
		var c Customer
		must.OK(t, db.ScanRows(rows, &c))
		counts = append(counts, db.Model(&c).Association("Orders").Count())
	}
	r.expect(t, "orders by customer", []any{counts, rows.Err()}, "[[2 0] <nil>]")
}

func gormTransactions(t *testing.T, r *run, db *gorm.DB) {
	undo := errors.New("undo")
	must.OK(t, db.Transaction(func(tx *gorm.DB) error {
		must.OK(t, tx.Create(&Tag{ID: 10, Name: "kept"}).Error)
		r.expect(t, "savepoint", tx.Transaction(func(tx *gorm.DB) error {
			return errors.Join(tx.Create(&Tag{ID: 11, Name: "inner"}).Error, undo)
		}), "undo")
		return nil
	}))
	r.expect(t, "rollback", db.Transaction(func(tx *gorm.DB) error {
		return errors.Join(tx.Create(&Tag{ID: 12, Name: "outer"}).Error, undo)
	}), "undo")
	var names []string
	must.OK(t, db.Model(&Tag{}).Order("id").Pluck("name", &names).Error)
	r.expect(t, "tags", names, "[old vip kept]")

	must.OK(t, db.Connection(func(conn *gorm.DB) error {
		var n int
		err := errors.Join(conn.Exec("SET @n = ?", 7).Error, conn.Raw("SELECT @n").Scan(&n).Error)
		r.expect(t, "a variable on one connection", n, "7")
		return err
	}))
}

// gormTransfers has more workers than pconn's budget has connections.
func gormTransfers(t *testing.T, r *run, db *gorm.DB) {
	var workers sync.WaitGroup
	for range 12 {
		workers.Go(func() {
			for range 5 {
				if err := db.Transaction(transfer); err != nil {
					t.Error(err)
				}
			}
		})
	}
	workers.Wait()
	var balances []int
	must.OK(t, db.Model(&Customer{}).Order("id").Pluck("balance", &balances).Error)
	r.expect(t, "balances", balances, "[40 160]")
}

// transfer loses money unless its statements share a transaction.
func transfer(tx *gorm.DB) error {
	var both []Customer
	if err := tx.Clauses(clause.Locking{Strength: "UPDATE"}).Order("id").Find(&both, []int{1, 2}).Error; err != nil {
		return err
	}
	return errors.Join(
		tx.Model(&both[0]).Update("balance", both[0].Balance-1).Error,
		tx.Model(&both[1]).Update("balance", both[1].Balance+1).Error,
	)
}

func gormSchemaChanges(t *testing.T, r *run, db *gorm.DB) {
	type Tag struct {
		ID    uint
		Name  string `gorm:"size:40"`
		Color string `gorm:"size:10;default:red"`
	}
	var before, after Tag
	must.OK(t, db.First(&before).Error)
	must.OK(t, db.AutoMigrate(&Customer{}, &Tag{}))
	must.OK(t, db.First(&after).Error)
	r.expect(t, "one query around a migration", []Tag{before, after}, "[{1 old } {1 old red}]")

	// Another table refers to this one, so GORM turns foreign_key_checks off meanwhile.
	must.OK(t, db.Exec("CREATE TABLE parents (id INT PRIMARY KEY)").Error)
	must.OK(t, db.Exec("CREATE TABLE children (id INT, parent INT, FOREIGN KEY (parent) REFERENCES parents (id))").Error)
	must.OK(t, db.Migrator().DropTable("parents"))
	r.expect(t, "dropped", []any{db.Migrator().HasTable("parents"), table(t, r.db, "SELECT @@foreign_key_checks")}, "[false [1]]")
}

func TestGORMByDriverNameDialsOnce(t *testing.T) {
	for _, prepare := range []bool{false, true} {
		db := openGORM(t, gormmysql.Config{DriverName: "pconn-mysql", DSN: newDatabase(t, "")}, prepare)
		inner := must.Get(db.DB())(t)
		inner.SetMaxIdleConns(0)
		dials := func() uint64 { return pool.Default().Info().Stats[mysqld.Get(t).Addr].Dials }
		before := dials()

		must.OK(t, db.AutoMigrate(&Tag{}))
		for i := range 20 {
			must.OK(t, db.Create(&Tag{Name: fmt.Sprint("USE ", i)}).Error)
			must.OK(t, db.Last(&Tag{}).Error)
		}
		if after := dials(); before == 0 || after != before {
			t.Errorf("PrepareStmt=%v: the dials went from %d to %d", prepare, before, after)
		}
		must.OK(t, inner.Close())
	}
}
