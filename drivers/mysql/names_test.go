package mysql_test

import (
	"context"
	"strings"
	"testing"

	"github.com/pconn/pconn/drivers/mysql"
	"github.com/pconn/pconn/internal/testing/must"
	"github.com/pconn/pconn/internal/testing/testreg"
	"github.com/pconn/pconn/pool"
)

func TestANameWithANULOrOfHugeLengthIsRefused(t *testing.T) {
	options := pool.Options{Registry: testreg.New(t, pool.Config{})}
	const dsn = "app@tcp(127.0.0.1:1)/shop"
	parent := must.Get(mysql.New(mysql.Config{DSN: dsn, Pool: options}))(t)
	for _, name := range []string{"t2\x00x", strings.Repeat("n", 1025)} {
		escaped := strings.ReplaceAll(name, "\x00", "%00")
		for where, err := range map[string]error{
			"Tenant.Database": errOf(parent.Tenant(mysql.Tenant{Database: name})),
			"Tenant.User":     errOf(parent.Tenant(mysql.Tenant{User: name})),
			"Config.Database": errOf(mysql.New(mysql.Config{DSN: dsn, Database: name, Pool: options})),
			"Config.User":     errOf(mysql.New(mysql.Config{DSN: dsn, User: name, Pool: options})),
			"the DSN":         errOf(mysql.New(mysql.Config{DSN: dsn + escaped, Pool: options})),
			"a list of hosts": errOf(mysql.New(mysql.Config{DSN: "app@tcp(127.0.0.1:1,127.0.0.1:2)/" + escaped, Pool: options})),
		} {
			if err == nil || len(err.Error()) > 200 {
				t.Errorf("%s, with a name of %d bytes: got the error %v", where, len(name), err)
			}
		}
	}
	must.Get(parent.Tenant(mysql.Tenant{Database: strings.Repeat("数", 64)}))(t)
}

func TestAUserFromCredentialsIsCheckedToo(t *testing.T) {
	r := newRig(t)
	db := r.open(mysql.Config{Credentials: func(context.Context) (_, _ string, _ error) { return r.user + "\x00x", password, nil }})
	if err := db.Ping(); err == nil || !strings.Contains(err.Error(), "NUL") {
		t.Errorf("got the error %v", err)
	}
}

func TestAnUnknownOptionIsNamedAsItWasTyped(t *testing.T) {
	r := newRig(t)
	err := r.open(mysql.Config{DSN: r.dsn("sql_mode=ANSI&retriesAllDown=3")}).Ping()
	r.is(err, serverError(1193))
	if err == nil || !strings.Contains(err.Error(), "retriesAllDown") || !strings.Contains(err.Error(), "taken for a session variable") {
		t.Errorf("got the error %v", err)
	}
}
