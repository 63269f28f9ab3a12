package mongo_test

import (
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"os"
	"reflect"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/pconn/pconn/drivers/mongo"
	"github.com/pconn/pconn/internal/testing/cert"
	"github.com/pconn/pconn/internal/testing/must"
	"github.com/pconn/pconn/internal/testing/probe"
	"github.com/pconn/pconn/internal/testing/server"
	"github.com/pconn/pconn/internal/testing/testreg"
	"github.com/pconn/pconn/pool"
)

const offline = "mongodb://app:" + password + "@db.example/shop"

func credentials(context.Context) (user, pw string, err error) { return "app", password, nil }

func TestInvalidConfigIsRefusedWithItsCause(t *testing.T) {
	for want, cfg := range map[string]mongo.Config{
		"empty":                  {},
		"user is empty":          {URI: "db.example", Password: password},
		"MaxOpen is -2":          {URI: offline, Pool: pool.Options{MaxOpen: -2}},
		"MinIdle is 33":          {URI: offline, Pool: pool.Options{MinIdle: 33}},
		"read preference":        {URI: offline + "?readPreference=closest"},
		"heartbeat":              {URI: offline + "?heartbeatFrequencyMS=1"},
		"TLS CA file":            {URI: offline + "?tlsCAFile=" + t.TempDir() + "/missing.pem"},
		"one or the other":       {URI: offline + "?tlsInsecure=true", TLS: &tls.Config{}},
		"names hosts":            {URI: offline, Driver: options.Client().ApplyURI(offline)},
		"sizes the driver's":     {URI: offline, Driver: options.Client().SetMaxPoolSize(500)},
		"automatic encryption":   {URI: offline, Driver: options.Client().SetAutoEncryptionOptions(options.AutoEncryption())},
		"works with SCRAM":       {URI: offline + "?authMechanism=GSSAPI", Credentials: credentials},
		"must be provided":       {URI: offline + "?tlsPrivateKeyFile=" + password},
		"placeholder":            {URI: "mongodb+srv://app:pw@cluster.example/<dbname>"},
		"password cannot be spe": {URI: offline + "?authMechanism=MONGODB-X509"},
	} {
		_, err := mongo.New(cfg)
		wantError(t, err, want)
		wantError(t, err, "pconn: ")
	}
}

func TestURIsPoolSettingsYieldToConfigs(t *testing.T) {
	tn := newTenant(t, standalone.Get(t))
	tn.URI += "&maxPoolSize=50&minPoolSize=3&maxIdleTimeMS=60000&persist=a"
	src := tn.source(t)
	warm(t, src, 1)
	server.Eventually(t, "three connections are ready", func() bool { return tn.reg.Info().Pools[0].InPool >= 3 })
	info := tn.reg.Info().Pools[0]
	equal(t, "MaxOpen and persist id", fmt.Sprint(info.MaxOpen, info.PersistID), "50a")

	tn.Pool.MaxOpen, tn.Pool.PersistID = 2, "b"
	warm(t, tn.source(t), 1)
	info = tn.reg.Info().Pools[1]
	equal(t, "MaxOpen and persist id", fmt.Sprint(info.MaxOpen, info.PersistID), "2b")
}

func TestURIsTimeoutsAreHonouredOrWarnedOf(t *testing.T) {
	tn := newTenant(t, standalone.Get(t))
	var log probe.Log
	tn.Pool = pool.Options{Registry: newRegistryWithLog(t, &log)}
	tn.URI += "&pool_max_open=1&socketTimeoutMS=5&pool_ping_after=1h"
	base := tn.URI
	for _, option := range []string{"&waitQueueTimeoutMS=50", "&pool_wait_timeout=50ms"} {
		tn.URI, tn.Pool.PersistID = base+option, option
		src := tn.source(t)
		server.Eventually(t, "the one connection is dialed", func() bool {
			conn, err := src.Connect(t.Context())
			if err == nil {
				t.Cleanup(func() { conn.Close() })
			}
			return err == nil
		})
		ctx, cancel := context.WithTimeout(t.Context(), 20*time.Second)
		if _, err := src.Connect(ctx); !errors.Is(err, pool.ErrTimeout) || ctx.Err() != nil {
			t.Errorf("%s: got %v, want the pool's timeout", option, err)
		}
		cancel()
	}
	server.Eventually(t, "the log names the option", func() bool { return strings.Contains(log.String(), "options=socketTimeoutMS") })
}

func TestDriversOwnRuleForSRVHostsIsApplied(t *testing.T) {
	driver := options.Client()
	field := reflect.ValueOf(driver).Elem().FieldByName("SRVHostValidator")
	if !field.IsValid() {
		return // This version of the driver has no such setting to lose.
	}
	field.Set(reflect.ValueOf(func(host string) (bool, error) { return false, errors.New("not " + host) }))
	mongo.SetResolver(t, &fakeDNS{port: 1})
	reg := testreg.New(t, pool.Config{})
	src := newSource(t, mongo.Config{URI: "mongodb+srv://cluster.db.example", Driver: driver, Pool: pool.Options{Registry: reg}})
	wantError(t, request(t.Context(), exclusive, src), "not a.db.example")
	equal(t, "the server's last error", reg.Info().Servers[0].LastError, "")
}

func TestIncomparableSettingsGetAPoolOfTheirOwn(t *testing.T) {
	opts := pool.Options{Registry: testreg.New(t, pool.Config{})}
	for name, cfg := range map[string]mongo.Config{
		"nothing":     {},
		"Credentials": {Credentials: credentials},
		"TLS":         {TLS: &tls.Config{}},
		"Dial":        {Dial: new(net.Dialer).DialContext},
		"Driver":      {Driver: options.Client()},
	} {
		cfg.URI, cfg.Pool = offline, opts
		a, b := newSource(t, cfg), newSource(t, cfg)
		equal(t, "one key with "+name, a.Key().Digest() == b.Key().Digest(), name == "nothing")
	}
}

func TestNoSecretShows(t *testing.T) {
	tn := newTenant(t, standalone.Get(t))
	tn.URI += "&w=" + password // Any option's value may be a secret.
	tn.Password = password
	tn.Driver = options.Client().SetAuth(options.Credential{Username: tn.name, Password: password})
	src := tn.source(t)
	conn, held := connect(t, src), share(t, src)
	invalid := mongo.Config{URI: "app:" + password + "/shop"}
	mistyped := mongo.Config{URI: "mongodb://app:p@w/" + password} // The host was forgotten, and the password has '@' and '/'.
	type exported struct {
		Config mongo.Config
		Source *mongo.Source
		Conn   *mongo.Conn
		Shared *mongo.Shared
	}
	type unexported struct {
		source mongo.Source
		conn   mongo.Conn
		shared *mongo.Shared
	}
	for _, v := range []any{
		mongo.Tenant{Password: password}, *derive(t, src, mongo.Tenant{Password: password}),
		tn.Config, &tn.Config, invalid, mistyped, src, *src, conn, *conn, held, src.Key(), tn.reg.Info(),
		exported{tn.Config, src, conn, held}, unexported{*src, *conn, held},
	} {
		var out strings.Builder
		for _, verb := range []string{"%v", "%+v", "%#v", "%s", "%q", "%d", "%x", "%t"} {
			fmt.Fprintf(&out, verb, v)
		}
		must.OK(t, json.NewEncoder(&out).Encode(v))
		slog.New(slog.NewTextHandler(&out, nil)).Info("", "v", v)
		slog.New(slog.NewJSONHandler(&out, nil)).Info("", "v", v)
		if text := out.String(); strings.Contains(text, password) || strings.Contains(text, fmt.Sprintf("%x", password)) {
			t.Errorf("%T shows the password: %s", v, text)
		}
	}
	equal(t, "the Source", fmt.Sprint(src), "mongodb "+tn.name+"@"+tn.srv.Addr+"/"+tn.name)
}

func TestCredentialsMayLeaveTheUserToTheConfig(t *testing.T) {
	tn := newTenant(t, standalone.Get(t))
	tn.Credentials = func(context.Context) (string, string, error) { return "", password, nil }
	address := tn.srv.Addr + "/" + tn.name
	for uri, user := range map[string]string{tn.name + "@" + address: "", tn.name + ":<password>@" + address: "", address: tn.name} {
		tn.URI, tn.User = uri, user
		src := tn.source(t)
		must.OK(t, request(t.Context(), exclusive, src))
		equal(t, "user in the key", src.Key().User, tn.name)
	}
	for _, tn.URI = range []string{address, "<username>:<password>@" + address} {
		tn.User = ""
		src := tn.source(t)
		wantError(t, request(t.Context(), exclusive, src), "returned no user")
		equal(t, "user in the key", src.Key().User, "")
	}
}

func TestPasswordThatSCRAMForbidsIsNotQuoted(t *testing.T) {
	tn := newTenant(t, standalone.Get(t))
	tn.Password = password + "\n"
	wantError(t, request(t.Context(), exclusive, tn.source(t)), "look for a line break")
	tn.Credentials = func(context.Context) (string, string, error) { return tn.name, password + "\n", nil }
	wantError(t, request(t.Context(), exclusive, tn.source(t)), "look for a line break")
}

func TestMissingCertificateFileNeverMeansPlaintext(t *testing.T) {
	tn := newTenant(t, standalone.Get(t))
	ca := cert.NewCA(t)
	tn.URI += "&tlsCAFile=" + ca.File
	src := tn.source(t)
	must.OK(t, os.Remove(ca.File))
	wantError(t, request(t.Context(), exclusive, src), "TLS CA file")
}

type fakeDNS struct {
	port    uint16
	txt     string
	lookups atomic.Int64
}

func (d *fakeDNS) LookupSRV(_ context.Context, _, _, name string) (string, []*net.SRV, error) {
	d.lookups.Add(1)
	if name != "cluster.db.example" {
		return "", nil, &net.DNSError{Name: name, Err: "no such host", IsNotFound: true}
	}
	return "", []*net.SRV{{Target: "a.db.example.", Port: d.port}}, nil
}

func (d *fakeDNS) LookupTXT(context.Context, string) ([]string, error) { return []string{d.txt}, nil }

func TestSRVIsLookedUpAtEachDialAndNoOtherTime(t *testing.T) {
	tn := newTenant(t, standalone.Get(t))
	_, port, _ := net.SplitHostPort(tn.srv.Addr)
	n, err := strconv.ParseUint(port, 10, 16)
	must.OK(t, err)
	dns := &fakeDNS{port: uint16(n), txt: "authSource=" + tn.name}
	mongo.SetResolver(t, dns)
	tn.URI = "mongodb+srv://" + tn.name + ":" + password + "@Cluster.db.example/shop?tls=false"
	tn.Dial = func(ctx context.Context, network, address string) (net.Conn, error) {
		if address != "a.db.example:"+port {
			return nil, errors.New("unexpected address " + address)
		}
		return new(net.Dialer).DialContext(ctx, network, tn.srv.Addr)
	}
	src := tn.source(t)
	equal(t, "server", src.Key().Server(), "cluster.db.example")
	equal(t, "look-ups by New", dns.lookups.Load(), 0)
	for range 3 {
		warm(t, src, 2)
	}
	equal(t, "look-ups", dns.lookups.Load(), 2)

	tn.URI = "mongodb+srv://gone.db.example"
	if _, ok := errors.AsType[*net.DNSError](request(t.Context(), exclusive, tn.source(t))); !ok {
		t.Error("the failed look-up is not the cause")
	}
}
