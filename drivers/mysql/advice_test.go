package mysql_test

import (
	"strings"
	"testing"

	"github.com/pconn/pconn/drivers/mysql"
	"github.com/pconn/pconn/internal/testing/must"
)

func TestClosingChangedSessionsAgainAndAgainLogsAdviceOnce(t *testing.T) {
	r := newRig(t)
	db := r.open(mysql.Config{})
	for i := range 400 {
		tx := must.Get(db.Begin())(t)
		r.exec(tx, []string{"USE " + r.user, "SET time_zone = '+01:00'"}[i%2])
		r.exec(tx, "DO 1")
		r.ok(tx.Commit())
	}
	log := r.settledLog()
	if strings.Count(log, "advice=") != 1 || !strings.Contains(log, "reuse=databases") || !strings.Contains(log, "reuse=accounts") {
		t.Errorf("the log is:\n%s", log)
	}
}
