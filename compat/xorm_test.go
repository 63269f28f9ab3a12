package compat

import (
	"testing"

	"xorm.io/xorm"
	"xorm.io/xorm/core"

	"github.com/pconn/pconn/drivers/mysql"
	"github.com/pconn/pconn/internal/testing/must"
)

type part struct {
	ID   int64  `xorm:"'id' pk autoincr"`
	Name string `xorm:"unique"`
}

func TestXorm(t *testing.T) {
	compare(t, mysql.Config{}, "", func(t *testing.T, r *run) {
		// xorm reads the database's name from the string, and dials nothing.
		engine := must.Get(xorm.NewEngineWithDB("mysql", "/"+table(t, r.db, "SELECT DATABASE()")[0], core.FromDB(r.db)))(t)
		for range 2 { // The second must find the table of the first.
			must.OK(t, engine.Sync(new(part)))
		}
		must.Get(engine.Insert(&part{Name: "bolt"}))(t)
		session := engine.NewSession()
		defer func() { must.OK(t, session.Close()) }()
		must.OK(t, session.Begin())
		must.Get(session.Insert(&part{Name: "nut"}))(t)
		must.OK(t, session.Rollback())

		var parts []part
		must.OK(t, engine.Find(&parts))
		r.expect(t, "parts", parts, "[{1 bolt}]")
		r.expect(t, "tables", len(must.Get(engine.DBMetas())(t)), "1")
	})
}
