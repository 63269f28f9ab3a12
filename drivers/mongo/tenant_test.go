package mongo_test

import (
	"context"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo/options"
	"golang.org/x/sync/errgroup"

	"github.com/pconn/pconn/drivers/mongo"
	"github.com/pconn/pconn/internal/testing/cert"
	"github.com/pconn/pconn/internal/testing/must"
	"github.com/pconn/pconn/internal/testing/server"
	"github.com/pconn/pconn/internal/testing/testreg"
	"github.com/pconn/pconn/pool"
)

func derive(t testing.TB, parent *mongo.Source, tenant mongo.Tenant) *mongo.Source {
	t.Helper()
	src, err := parent.Tenant(tenant)
	must.OK(t, err)
	return src
}

func TestDatabasesOfOneAccountTakeOverEachOthersClients(t *testing.T) {
	for name, borrow := range borrowers {
		t.Run(name, func(t *testing.T) {
			tn := newTenant(t, standalone.Get(t))
			user := newName()
			must.OK(t, tn.srv.CreateUser(t.Context(), user, password, "admin", "readWriteAnyDatabase"))
			tn.URI = tn.srv.URI("", "", "")
			tn.Credentials = func(context.Context) (string, string, error) { return user, password, nil }
			parent := tn.source(t)
			var callers errgroup.Group
			callers.SetLimit(8)
			for i := range 400 {
				callers.Go(func() error {
					database := fmt.Sprint(tn.name, i%200)
					h, err := borrow(t.Context(), derive(t, parent, mongo.Tenant{Database: database}))
					if err != nil {
						return err
					}
					defer func() { _ = h.Close() }()
					reply, err := run(t.Context(), h.Database(), "find", "c")
					if ns, _ := reply.Lookup("cursor", "ns").StringValueOK(); err == nil && ns != database+".c" {
						return fmt.Errorf("%s ran in %s", database, ns)
					}
					return err
				})
			}
			must.OK(t, callers.Wait())
			if dials := stats(tn.reg).Dials; dials > 24 {
				t.Errorf("8 callers took %d dials", dials)
			}
		})
	}
}

func TestOnlyTheDatabaseMayDifferForAClientToMove(t *testing.T) {
	tn, other := newTenant(t, standalone.Get(t)), newTenant(t, standalone.Get(t))
	must.OK(t, tn.srv.CreateUser(t.Context(), tn.name, password, other.name))
	for name, c := range map[string]struct {
		change func(*mongo.Config)
		moves  bool
	}{
		"Database": {func(c *mongo.Config) { c.Database = "b" }, true},
		"the URI's database": {func(c *mongo.Config) {
			c.URI = strings.Replace(c.URI, "/"+tn.name+"?", "/b?authSource="+tn.name+"&", 1)
		}, true},
		"authSource": {func(c *mongo.Config) { c.URI = strings.Replace(c.URI, "/"+tn.name+"?", "/"+other.name+"?", 1) }, false},
		"persist id": {func(c *mongo.Config) { c.Pool.PersistID = "b" }, false},
		"an option":  {func(c *mongo.Config) { c.URI += "&w=majority" }, false},
		"a callback of its own": {func(c *mongo.Config) {
			c.Credentials = func(context.Context) (string, string, error) { return "", password, nil }
		}, false},
	} {
		tn.Pool.Registry = testreg.New(t, pool.Config{})
		changed := tn.Config
		c.change(&changed)
		a, b := tn.source(t), newSource(t, changed)
		equal(t, "one held client with another "+name, share(t, a).Client() == share(t, b).Client(), c.moves)
		conn := connect(t, a)
		client := conn.Client()
		conn.Close()
		conn = connect(t, b)
		equal(t, "a move with another "+name, conn.Client() == client, c.moves)
		equal(t, "database", conn.Database().Name(), b.Key().Database)
	}
}

func TestHoldersOfOneClientKeepTheirOwnDatabases(t *testing.T) {
	tn := newTenant(t, standalone.Get(t))
	parent := tn.source(t)
	b := derive(t, parent, mongo.Tenant{Database: "b"})
	first, second := share(t, parent), share(t, b)
	equal(t, "client", first.Client(), second.Client())
	equal(t, "databases", first.Database().Name()+" "+second.Database().Name(), tn.name+" b")
	b.Reset()
	if share(t, b).Client() == first.Client() {
		t.Error("a client from before the key's Reset was shared with it")
	}
}

func TestTenantIsTheSourceThatNewWouldMake(t *testing.T) {
	opts := pool.Options{Registry: testreg.New(t, pool.Config{})}
	same := func(a, b *mongo.Source) bool { return a.Key().Digest() == b.Key().Digest() }
	parent := newSource(t, mongo.Config{URI: offline, Pool: opts})
	for _, tenant := range []mongo.Tenant{{Database: "b"}, {User: "ab", Password: "c"}, {User: "a", Password: "bc"}, {Password: "p@/"}, {User: "u"}} {
		want := newSource(t, mongo.Config{URI: offline, Pool: opts, User: tenant.User, Password: tenant.Password, Database: tenant.Database})
		equal(t, "the key of "+tenant.String(), same(derive(t, parent, tenant), want), true)
	}

	rotating := mongo.Config{URI: offline, Pool: opts, Credentials: credentials}
	parent = newSource(t, rotating)
	b := mongo.Tenant{Database: "b"}
	equal(t, "one key by two ways", same(derive(t, parent, b), derive(t, derive(t, parent, mongo.Tenant{Database: "a"}), b)), true)
	equal(t, "one key from two parents", same(derive(t, parent, b), derive(t, newSource(t, rotating), b)), false)
	_, err := parent.Tenant(mongo.Tenant{User: "other"})
	wantError(t, err, "set Tenant.Password")
	_, err = parent.Tenant(mongo.Tenant{})
	wantError(t, err, "empty")
	if allocs := testing.AllocsPerRun(100, func() { _, _ = parent.Tenant(b) }); allocs > 2 {
		t.Errorf("a tenant that is known takes %v allocations", allocs)
	}
}

func TestTenantsPasswordReplacesTheParentsCallback(t *testing.T) {
	tn := newTenant(t, standalone.Get(t))
	tn.Credentials = func(context.Context) (string, string, error) { return tn.name, password, nil }
	parent, user := tn.source(t), newName()
	warm(t, parent, 1)
	must.OK(t, tn.srv.CreateUser(t.Context(), user, "their own", tn.name))
	who, err := whoAmI(t.Context(), connect(t, derive(t, parent, mongo.Tenant{User: user, Password: "their own"})))
	must.OK(t, err)
	equal(t, "user", who, user+"@"+tn.name)
	wantError(t, request(t.Context(), exclusive, derive(t, parent, mongo.Tenant{Password: "wrong"})), "auth error")
}

func TestATenantCannotNameAnAccountThatTheLoginIgnores(t *testing.T) {
	ca := cert.NewCA(t)
	srv := server.Start(t, server.MongoConfig{TLS: ca.Server(t, "127.0.0.1")})
	must.OK(t, srv.CreateUser(t.Context(), "CN=parent", "", "$external"))
	withCertificate := srv.URI("", "", "") + "?tlsCertificateKeyFile=" + url.QueryEscape(ca.Client(t, "parent").BothFile) + "&tlsCAFile=" + url.QueryEscape(ca.File)
	token := func(context.Context, *options.OIDCArgs) (*options.OIDCCredential, error) {
		return &options.OIDCCredential{AccessToken: "the parent's"}, nil
	}
	for name, cfg := range map[string]mongo.Config{
		"X.509 in the URI": {URI: withCertificate + "&authMechanism=MONGODB-X509"},
		"X.509 in Driver":  {URI: withCertificate, Driver: options.Client().SetAuth(options.Credential{AuthMechanism: "MONGODB-X509"})},
		"OIDC":             {URI: withCertificate, Driver: options.Client().SetAuth(options.Credential{AuthMechanism: "MONGODB-OIDC", OIDCMachineCallback: token})},
	} {
		cfg.Pool.Registry = testreg.New(t, pool.Config{})
		parent := newSource(t, cfg)
		derive(t, parent, mongo.Tenant{Database: "acme"})
		for _, tenant := range []mongo.Tenant{{User: "CN=acme"}, {User: "CN=acme", Password: "wrong"}} {
			src, err := parent.Tenant(tenant)
			if err != nil {
				continue
			}
			who := "whomever the token names"
			if name != "OIDC" {
				who, err = whoAmI(t.Context(), connect(t, src))
				must.OK(t, err)
			}
			t.Errorf("%s: %v logs in as %s", name, tenant, who)
		}
	}
}

func TestCheckLoginNoticesWhatConnectCannot(t *testing.T) {
	tn := newTenant(t, standalone.Get(t))
	src := tn.source(t)
	warm(t, src, 1)
	for range 2 {
		must.OK(t, src.CheckLogin(t.Context()))
	}
	equal(t, "dials", stats(tn.reg).Dials, 3)
	tn.waitForSockets(t, 2)
	_, err := run(t.Context(), tn.srv.Admin.Database(tn.name), "updateUser", tn.name, bson.E{Key: "pwd", Value: "changed"})
	must.OK(t, err)
	wantError(t, src.CheckLogin(t.Context()), "auth error")
	must.OK(t, request(t.Context(), exclusive, src))
}

func TestBundleOfAuthoritiesCostsASourceNothing(t *testing.T) {
	var bundle []byte
	for range 100 {
		pem, err := os.ReadFile(cert.NewCA(t).File)
		must.OK(t, err)
		bundle = append(bundle, pem...)
	}
	file := filepath.Join(t.TempDir(), "bundle.pem")
	must.OK(t, os.WriteFile(file, bundle, 0o600))
	opts := pool.Options{Registry: testreg.New(t, pool.Config{})}
	var sources []*mongo.Source
	add := func() {
		sources = append(sources, newSource(t, mongo.Config{URI: offline + "?tlsCAFile=" + url.QueryEscape(file), User: newName(), Pool: opts}))
	}
	heap := func() int {
		var m runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&m)
		return int(m.HeapAlloc)
	}
	// To parse the bundle takes thousands of allocations.
	if allocs := testing.AllocsPerRun(20, add); allocs > 1000 {
		t.Errorf("a source takes %v allocations", allocs)
	}
	before := heap()
	for range 500 {
		add()
	}
	each := (heap() - before) / 500
	t.Logf("%d bytes for each of %d sources", each, len(sources))
	if each > 10<<10 {
		t.Errorf("a source keeps %d bytes", each)
	}
	runtime.KeepAlive(sources)
}
