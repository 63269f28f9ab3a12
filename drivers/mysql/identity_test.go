package mysql_test

import (
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/url"
	"os"
	"os/user"
	"strings"
	"sync/atomic"
	"testing"

	gomysql "github.com/go-sql-driver/mysql"

	"github.com/pconn/pconn/drivers/mysql"
	"github.com/pconn/pconn/internal/testing/cert"
	"github.com/pconn/pconn/internal/testing/must"
	"github.com/pconn/pconn/internal/testing/server"
	"github.com/pconn/pconn/pool"
)

func (r *rig) encrypted(q querier) bool {
	r.Helper()
	var cipher string
	r.ok(q.QueryRowContext(background, "SHOW SESSION STATUS LIKE 'Ssl_cipher'").Scan(new(string), &cipher))
	return cipher != ""
}

func TestTLS(t *testing.T) {
	ca := cert.NewCA(t)
	srv := server.Start(t, server.MySQLConfig{TLS: ca.Server(t)})
	trusting := "ssl-ca=" + url.QueryEscape(ca.File)

	t.Run("no caller gets less than it asked for", func(t *testing.T) {
		r := newRigOn(t, srv)
		if r.encrypted(r.open(mysql.Config{})) {
			t.Error("plaintext was asked for")
		}
		for _, cfg := range []mysql.Config{
			{DSN: r.dsn("tls=skip-verify")},
			{DSN: r.dsn(trusting)},
			{DSN: r.dsn("ssl-mode=VERIFY_CA&" + trusting)},
			{TLS: ca.ClientConfig()},
			{TLS: &tls.Config{InsecureSkipVerify: true}},
		} {
			if !r.encrypted(r.open(cfg)) {
				t.Errorf("%s is not encrypted", cfg.DSN)
			}
		}
		// The lenient pools above are warm.
		wrongName, stranger := ca.ClientConfig(), cert.NewCA(t)
		wrongName.ServerName = "other.example"
		for _, cfg := range []mysql.Config{
			{DSN: r.dsn("tls=true")},
			{DSN: r.dsn("ssl-mode=VERIFY_CA&ssl-ca=" + url.QueryEscape(stranger.File))},
			{TLS: stranger.ClientConfig()},
			{TLS: wrongName},
		} {
			err := r.open(cfg).Ping()
			if _, ok := errors.AsType[*tls.CertificateVerificationError](err); !ok {
				t.Errorf("%s: got %v, want a failed verification", cfg.DSN, err)
			}
			r.expectServerUnblamed()
		}
	})

	t.Run("Config.TLS allows no fallback", func(t *testing.T) {
		r := newRig(t)
		r.is(r.open(mysql.Config{DSN: r.dsn("tls=preferred"), TLS: ca.ClientConfig()}).Ping(), gomysql.ErrNoTLS)
	})

	t.Run("client certificates", func(t *testing.T) {
		r := newRigOn(t, srv)
		r.admin("ALTER USER " + r.user + " REQUIRE SUBJECT '/CN=alice'")
		r.id(r.open(mysql.Config{TLS: ca.Client(t, "alice").ClientConfig()}))
		foreign, pair := ca.ClientConfig(), cert.NewCA(t).Client(t, "alice").Pair
		foreign.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return &pair, nil }
		for _, refused := range []*tls.Config{ca.ClientConfig(), ca.Client(t, "bob").ClientConfig(), foreign} {
			for range 10 { // A refusal surfaces in a read or in a write, by chance.
				if r.open(mysql.Config{TLS: refused}).Ping() == nil {
					t.Error("logged in without alice's certificate")
				}
				r.expectServerUnblamed()
			}
		}
	})

	t.Run("renewed files", func(t *testing.T) {
		r := newRigOn(t, srv)
		cert := ca.Client(t, "old")
		both := url.QueryEscape(cert.BothFile)
		src := r.source(mysql.Config{DSN: r.dsn(trusting + "&ssl-cert=" + both + "&ssl-key=" + both)})
		r.admin("ALTER USER " + r.user + " REQUIRE SUBJECT '/CN=old'")
		held := r.connect(src)
		r.ok(os.Rename(ca.Client(t, "new").BothFile, cert.BothFile))
		r.admin("ALTER USER " + r.user + " REQUIRE SUBJECT '/CN=new'")
		r.id(r.connect(src))
		r.id(held)
		if n := len(r.reg.Info().Pools); n != 1 {
			t.Errorf("%d pools, want 1", n)
		}
	})
}

func TestCredentialsRotateUnderLoad(t *testing.T) {
	r := newRig(t)
	var current atomic.Pointer[[2]string]
	current.Store(&[2]string{"", password})
	src := r.source(mysql.Config{DSN: r.srv.DSN(r.user, "", ""), Credentials: func(context.Context) (string, string, error) {
		c := current.Load()
		return c[0], c[1], nil
	}})
	db := src.OpenDB()
	defer db.Close()
	var done atomic.Bool
	wait := r.start(func() error {
		together(8, func(int) {
			for !done.Load() {
				if _, err := db.Exec("DO SLEEP(0.001)"); err != nil {
					t.Error(err)
					return
				}
			}
		})
		return nil
	})
	defer func() { done.Store(true); r.ok(wait()) }()
	r.want(db, "SELECT CURRENT_USER()", r.user+"@%")
	for i := range 5 {
		next := [2]string{fmt.Sprintf("%s_%d", r.user, i), fmt.Sprint("token@/", i)}
		r.ok(r.srv.CreateAccount(background, next[0], next[1], ""))
		current.Store(&next)
		src.Reset()
		r.want(db, "SELECT CURRENT_USER()", next[0]+"@%")
	}
	r.awaitThreads("TRUE", 0)
	if n := len(r.reg.Info().Pools); n != 1 {
		t.Errorf("%d pools, want 1", n)
	}
}

func TestConfigOverridesTheDSN(t *testing.T) {
	r := newRig(t)
	name, secret := r.user+":a", " p@ss/w?rd "
	r.ok(r.srv.CreateAccount(background, name, secret, r.user))
	db := r.open(mysql.Config{
		DSN: r.srv.DSN("nobody", "nothing", "nowhere"), User: name, Password: secret, Database: r.user,
		Driver: []gomysql.Option{func(c *gomysql.Config) error {
			c.Params = map[string]string{"sql_select_limit": "0"}
			return nil
		}, gomysql.Charset("latin1", "")},
	})
	r.want(db, "SELECT CONCAT_WS(' ', CURRENT_USER(), DATABASE(), @@character_set_client) LIMIT 1", name+"@% "+r.user+" latin1")
}

func TestWhatCannotBeComparedGetsItsOwnPool(t *testing.T) {
	const dsn = "app@tcp(127.0.0.1:1)/shop"
	for name, cfg := range map[string]mysql.Config{
		"nothing":     {},
		"TLS":         {TLS: new(tls.Config)},
		"Dial":        {Dial: new(net.Dialer).DialContext},
		"Driver":      {Driver: []gomysql.Option{gomysql.TimeTruncate(1)}},
		"Credentials": {Credentials: func(context.Context) (string, string, error) { return "", "", nil }},
	} {
		cfg.DSN = dsn
		first, second := must.Get(mysql.New(cfg))(t), must.Get(mysql.New(cfg))(t)
		if shared := first.Key().Digest() == second.Key().Digest(); shared != (name == "nothing") {
			t.Errorf("with %s, sharing is %v", name, shared)
		}
	}
}

func TestSafeMode(t *testing.T) {
	r := newRig(t)
	me := must.Get(user.Current())(t).Username
	plugin := map[bool]string{false: "auth_socket", true: "unix_socket"}[r.srv.MariaDB]
	if me == "root" { // Admin's account. Its one connection stays logged in.
		r.admin("RENAME USER root@localhost TO parked@localhost")
		defer r.admin("RENAME USER parked@localhost TO root@localhost")
	}
	r.admin("CREATE USER ?@localhost IDENTIFIED WITH "+plugin, me)
	defer r.admin("DROP USER ?@localhost", me)
	r.want(r.open(mysql.Config{DSN: "unix(" + r.srv.Socket + ")/", SafeMode: true}), "SELECT CURRENT_USER()", me+"@localhost")

	if key := r.source(mysql.Config{DSN: "/shop", SafeMode: true}).Key(); key.Server() != "/tmp/mysql.sock" || key.User != me {
		t.Errorf("the key is %v", key)
	}
	implied, named := r.source(mysql.Config{DSN: "/shop", SafeMode: true}), r.source(mysql.Config{DSN: "unix(/tmp/mysql.sock)/shop", SafeMode: true})
	if implied.Key().Digest() != named.Key().Digest() {
		t.Error("two spellings of the default socket are two keys")
	}
}

func TestBadConfigNamesTheCause(t *testing.T) {
	const socket = "unix(/no/such.sock)/shop"
	for _, c := range []struct {
		cfg   mysql.Config
		cause string
	}{
		{mysql.Config{}, "empty"},
		{mysql.Config{DSN: "app:" + password + "/shop"}, "pconn: "},
		{mysql.Config{DSN: socket, Pool: pool.Options{Registry: new(pool.Registry)}}, "NewRegistry"},
		{mysql.Config{DSN: socket, Sessions: 3}, "Sessions"},
		{mysql.Config{DSN: socket, Password: password, Pool: pool.Options{MaxOpen: -2}}, "MaxOpen"},
		{mysql.Config{DSN: socket, Driver: []gomysql.Option{nil}}, "nil option"},
		{mysql.Config{DSN: socket + "?interpolateParams=true", Driver: []gomysql.Option{gomysql.Charset("gbk", "gbk_bin")}}, "unsafe"},
		{mysql.Config{DSN: socket + "?ssl-ca=" + url.QueryEscape(cert.NewCA(t).File), TLS: new(tls.Config)}, "one or the other"},
		{mysql.Config{DSN: "app:" + password + "@" + socket, Driver: []gomysql.Option{func(c *gomysql.Config) error {
			return errors.New("careless about " + c.FormatDSN())
		}}}, "careless"},
		{mysql.Config{SafeMode: true, DSN: "app@" + socket}, "no user"},
		{mysql.Config{SafeMode: true, DSN: ":" + password + "@" + socket}, "no user"},
		{mysql.Config{SafeMode: true, DSN: socket, User: "app"}, "no user"},
		{mysql.Config{SafeMode: true, DSN: socket, Password: password}, "no user"},
		{mysql.Config{SafeMode: true, DSN: socket, Credentials: func(context.Context) (string, string, error) { return "", "", nil }}, "no user"},
		{mysql.Config{SafeMode: true, DSN: socket, Dial: new(net.Dialer).DialContext}, "Dial"},
		{mysql.Config{SafeMode: true, DSN: "tcp(db.example)/shop"}, "local socket"},
		{mysql.Config{SafeMode: true, DSN: "mysql://127.0.0.1/shop"}, "local socket"},
	} {
		_, err := mysql.New(c.cfg)
		if text := fmt.Sprint(err); !strings.HasPrefix(text, "pconn: ") || !strings.Contains(text, c.cause) || strings.Contains(text, password) {
			t.Errorf("%q: got %v, want an error about %q", c.cfg.DSN, err, c.cause)
		}
	}
}

func TestNoSecretShows(t *testing.T) {
	r := newRig(t)
	cfg := mysql.Config{DSN: r.dsn("@token=%27" + password + "%27"), Password: password}
	src := r.source(cfg)
	conn := r.connect(src)
	r.id(conn)
	type exported struct{ Value any }
	type unexported struct {
		src  *mysql.Source
		conn *mysql.Conn
		copy mysql.Source
	}
	wrong := errOf(r.source(mysql.Config{Password: password + "x"}).Connect(background))
	for _, v := range []any{cfg, &cfg, src, *src, conn, src.Key(), r.reg.Info(), wrong, unexported{src, conn, *src}} {
		for _, v := range []any{v, exported{v}, []any{v}} {
			var out strings.Builder
			for _, verb := range strings.Fields("%v %+v %#v %s %q %d %x %t") {
				fmt.Fprintf(&out, verb, v)
			}
			_ = json.NewEncoder(&out).Encode(v)
			slog.New(slog.NewTextHandler(&out, nil)).Info("", "v", v)
			slog.New(slog.NewJSONHandler(&out, nil)).Info("", "v", v)
			if text := out.String(); strings.Contains(text, password) || strings.Contains(text, fmt.Sprintf("%x", password)) {
				t.Errorf("a %T shows the password: %s", v, text)
			}
		}
	}
}

func TestHooksErrorShowsNoRotatedPassword(t *testing.T) {
	r := newRig(t)
	err := r.open(mysql.Config{
		DSN:         r.srv.DSN(r.user, "", ""),
		Credentials: func(context.Context) (string, string, error) { return "", password, nil },
		Driver: []gomysql.Option{gomysql.BeforeConnect(func(_ context.Context, c *gomysql.Config) error {
			return fmt.Errorf("%s: %w", c.FormatDSN(), os.ErrInvalid)
		})},
	}).Ping()
	if r.is(err, os.ErrInvalid); strings.Contains(fmt.Sprint(err), password) {
		t.Errorf("the error shows it: %v", err)
	}
	r.awaitLog("a dial failed") // The rig looks through the log.
}
