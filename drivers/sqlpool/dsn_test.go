package sqlpool_test

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"fmt"
	"net"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/pconn/pconn/drivers/sqlpool"
	"github.com/pconn/pconn/internal/testing/must"
	"github.com/pconn/pconn/internal/testing/probe"
	"github.com/pconn/pconn/internal/testing/testreg"
	"github.com/pconn/pconn/keyhash"
	"github.com/pconn/pconn/pool"
)

// pickyDriver refuses every string, and quotes it.
type pickyDriver struct{ driver.Driver }

func (pickyDriver) OpenConnector(dsn string) (driver.Connector, error) {
	return nil, errors.New("cannot parse " + dsn)
}

func init() {
	sql.Register("fake", new(fakeDB))
	sql.Register("picky", pickyDriver{})
}

func TestKeyIsNamedFromTheStringAndCoversAllOfIt(t *testing.T) {
	seen := make(map[keyhash.Digest]string)
	for dsn, want := range map[string]string{
		"postgres://app:s3cret@DB.example/shop?search_path=a":        "fake app@db.example:5432/shop",
		"postgres://app:s3cret@DB.example/shop?search_path=b":        "fake app@db.example:5432/shop",
		"host=db.example user=app password='s3cret x' dbname=shop":   "fake app@db.example:5432/shop",
		"host=db.example port=6432 user=app password=s3cret":         "fake app@db.example:6432",
		"sqlserver://app:s3cret@db.example:1433/s3cret?database=one": "fake app@db.example:1433",
		"postgres://app:x/s3cret@db.example/shop":                    "fake",
		"app/s3cret@db.example":                                      "fake",
		"":                                                           "fake",
	} {
		key := must.Get(sqlpool.New(sqlpool.Config{DriverName: "fake", DSN: dsn}))(t).Key()
		if got := key.String(); !strings.HasPrefix(got, want) || strings.Contains(got, "s3cret") {
			t.Errorf("%q is named %q, want %q", dsn, got, want)
		}
		if other, ok := seen[key.Digest()]; ok {
			t.Errorf("%q and %q share a key", dsn, other)
		}
		seen[key.Digest()] = dsn
	}
}

func TestBadDriverOrStringIsRefusedAndNotQuoted(t *testing.T) {
	for want, cfg := range map[string]sqlpool.Config{
		"import the driver": {DriverName: "postgres://app:s3cret@db/shop", DSN: "pgx"},
		"refuses the DSN":   {DriverName: "picky", DSN: "app:s3cret"},
		"one or the other":  {DriverName: "fake", DSN: "app:s3cret", Connector: new(fakeDB)},
	} {
		_, err := sqlpool.New(cfg)
		if text := fmt.Sprintf("%v %+v", err, cfg); !strings.Contains(text, want) || strings.Contains(text, "s3cret") {
			t.Errorf("got %q, want %q and no password", text, want)
		}
	}
}

// refusing is a connector whose dials all fail.
type refusing struct {
	driver.Connector
	err error
}

func (r refusing) Connect(context.Context) (driver.Conn, error) { return nil, r.err }

type sqlState string

func (s sqlState) Error() string    { return "SQLSTATE " + string(s) }
func (s sqlState) SQLState() string { return string(s) }

func TestDialErrorsAreClassified(t *testing.T) {
	full := func(err error) (pool.Fault, bool) { return pool.FaultServerFull, errors.Is(err, errFake) }
	for _, c := range []struct {
		err  error
		want string
	}{
		{errFake, "queues"},
		{fmt.Errorf("dial: %w", sqlState("53300")), "queues"},
		{sqlState("28P01"), "fails"},
		{&net.OpError{Op: "remote error", Err: errors.New("tls: bad certificate")}, "fails"},
		{&net.OpError{Op: "dial", Err: errors.New("refused")}, "blames the server"},
	} {
		synctest.Test(t, func(t *testing.T) {
			reg := testreg.New(t, pool.Config{})
			open := func(id string, connector driver.Connector) *sql.DB {
				return must.Get(sqlpool.New(sqlpool.Config{Key: key, Connector: connector, Classify: full, Pool: pool.Options{Registry: reg, PersistID: id}}))(t).OpenDB()
			}
			if c.want == "queues" {
				holder := open("holder", new(fakeDB))
				defer holder.Close()
				defer must.Get(holder.Begin())(t).Rollback()
			}
			got := "fails"
			for i := range 3 {
				db := open(fmt.Sprint(i), refusing{err: c.err})
				if errors.Is(db.Ping(), pool.ErrTimeout) {
					got = "queues"
				}
				db.Close()
			}
			if got == "fails" && reg.Info().Servers[0].LastError != "" {
				got = "blames the server"
			}
			if got != c.want {
				t.Errorf("after %v the pool %s, want: %s", c.err, got, c.want)
			}
		})
	}
}

// unknownSetting is PostgreSQL's answer to a parameter that it does not know.
type unknownSetting string

func (u unknownSetting) SQLState() string { return "42704" }
func (u unknownSetting) Error() string {
	return fmt.Sprintf("FATAL: unrecognized configuration parameter %q", string(u))
}

func TestAPoolOptionThatReachesTheServerIsAnsweredWithTheFieldToSet(t *testing.T) {
	reg := testreg.New(t, pool.Config{})
	for option, want := range map[unknownSetting]string{
		"pool_max_conns":           "remove it, and set Config.Pool.MaxOpen",
		"pool_max_conn_idle_time":  "remove it, and set Config.Pool.IdleTimeout",
		"pool_health_check_period": "remove it, and see Config.Pool",
		"serach_path":              "",
	} {
		cfg := sqlpool.Config{Key: key, Connector: refusing{err: option}, Pool: pool.Options{Registry: reg, PersistID: string(option)}}
		db := must.Get(sqlpool.New(cfg))(t).OpenDB()
		err := db.Ping()
		db.Close()
		text := fmt.Sprint(err)
		if !errors.Is(err, option) || !strings.Contains(text, want) || want == "" && strings.Contains(text, "Config.Pool") {
			t.Errorf("%s: got %v, want %q", string(option), err, want)
		}
	}
}

func TestSourcesThatDifferOnlyInTheirStringDrawNoWarning(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var log probe.Log
		reg := testreg.New(t, pool.Config{Logger: log.Logger()})
		for i := range 100 {
			dsn := fmt.Sprint("postgres://app@db.example/shop?search_path=t", i)
			must.Get(sqlpool.New(sqlpool.Config{DriverName: "fake", DSN: dsn, Pool: pool.Options{Registry: reg}}))(t)
		}
		synctest.Wait()
		if log.String() != "" {
			t.Error(log.String())
		}
	})
}
