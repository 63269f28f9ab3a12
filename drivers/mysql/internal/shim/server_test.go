package shim

import (
	"database/sql"
	"database/sql/driver"
	"net"
	"os"
	"strings"
	"testing"

	gomysql "github.com/go-sql-driver/mysql"

	"github.com/pconn/pconn/internal/testing/must"
	"github.com/pconn/pconn/internal/testing/server"
)

var mysqld = server.Share(server.MySQLConfig{})

func TestMain(m *testing.M) { os.Exit(server.Run(m)) }

func rootConfig(t *testing.T) *gomysql.Config {
	cfg := gomysql.NewConfig()
	cfg.User, cfg.Net, cfg.Addr = "root", "unix", mysqld.Get(t).Socket
	cfg.Logger = &gomysql.NopLogger{}
	return cfg
}

// closeWatcher notes that it was closed.
type closeWatcher struct {
	net.Conn
	closed bool
}

func (w *closeWatcher) Close() error {
	w.closed = true
	return w.Conn.Close()
}

func TestTheDriverHoldsItsSocketWhereWrapSocketLooks(t *testing.T) {
	conn := must.Get(Connect(t.Context(), rootConfig(t)))(t)
	watcher := new(closeWatcher)
	WrapSocket(conn, func(socket net.Conn) net.Conn {
		watcher.Conn = socket
		return watcher
	})
	if watcher.Conn == nil {
		t.Fatal("this driver has no such field")
	}
	must.OK(t, watcher.Conn.Close())
	if conn.(driver.Pinger).Ping(t.Context()) == nil {
		t.Error("the driver talks through another socket")
	}
	_ = conn.Close()
	if !watcher.closed {
		t.Error("the driver does not close its socket through the wrapper")
	}
}

func TestTheDriverSendsAVariablesValueAsItIs(t *testing.T) {
	cfg := rootConfig(t)
	names := strings.Fields("@h @g @f @e @d @c @b @a")
	cfg.Params = make(map[string]string)
	for _, name := range names {
		cfg.Params[name] = "(@order := CONCAT_WS('', @order, '" + name[1:] + "'))"
	}
	OrderVariables(cfg, names)
	db := sql.OpenDB(must.Get(gomysql.NewConnector(cfg))(t))
	defer db.Close()
	var order string
	must.OK(t, db.QueryRow("SELECT @order").Scan(&order))
	if order != "hgfedcba" {
		t.Errorf("the variables were set in the order %s", order)
	}
}
