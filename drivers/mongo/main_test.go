package mongo_test

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	official "go.mongodb.org/mongo-driver/v2/mongo"

	"github.com/pconn/pconn/drivers/mongo"
	"github.com/pconn/pconn/internal/testing/must"
	"github.com/pconn/pconn/internal/testing/probe"
	"github.com/pconn/pconn/internal/testing/proxy"
	"github.com/pconn/pconn/internal/testing/server"
	"github.com/pconn/pconn/internal/testing/testreg"
	"github.com/pconn/pconn/pool"
)

const password = "s3cret-Pa55word"

var (
	cheapLogins = []string{"--setParameter=scramSHA256IterationCount=5000", "--setParameter=scramIterationCount=5000"}

	standalone = server.Share(server.MongoConfig{Flags: cheapLogins})
	// A set of one has transactions and change streams, and holds no elections.
	setOfOne = server.Share(server.ReplicaSetConfig{Members: 1, Flags: cheapLogins})
)

func TestMain(m *testing.M) { os.Exit(server.Run(m)) }

// tenant is an account with a database of the same name, on a registry of its own.
// That name is also its appName, by which the server tells its sockets.
type tenant struct {
	srv  *server.Mongo
	name string
	reg  *pool.Registry
	mongo.Config
}

func newName() string { return "t" + strings.ToLower(rand.Text()[:10]) }

func newTenant(t testing.TB, srv *server.Mongo) *tenant {
	t.Helper()
	name := newName()
	must.OK(t, srv.CreateUser(t.Context(), name, password, name))
	reg := testreg.New(t, pool.Config{})
	// On a loaded machine a healthy ping can take longer than the default allows.
	opts := pool.Options{Registry: reg, PingTimeout: time.Minute, DialTimeout: time.Minute, WaitTimeout: 2 * time.Minute}
	return &tenant{srv, name, reg, mongo.Config{URI: srv.URI(name, password, name) + "?appName=" + name, Pool: opts}}
}

func newRegistryWithLog(t testing.TB, log *probe.Log) *pool.Registry {
	return testreg.New(t, pool.Config{Logger: log.Logger()})
}

// throughProxy sends the tenant's sockets through a new fault proxy.
func (tn *tenant) throughProxy(t testing.TB) *proxy.Proxy {
	proxy := proxy.Start(t, tn.srv.Addr)
	tn.URI = strings.Replace(tn.URI, tn.srv.Addr, proxy.Addr(), 1) + "&directConnection=true"
	return proxy
}

func (tn *tenant) source(t testing.TB) *mongo.Source { return newSource(t, tn.Config) }

func newSource(t testing.TB, cfg mongo.Config) *mongo.Source {
	t.Helper()
	src, err := mongo.New(cfg)
	must.OK(t, err)
	return src
}

// sockets returns how many sockets the server has of this tenant.
func (tn *tenant) sockets(t testing.TB) int {
	return currentOps(t, tn.srv, bson.M{"appName": tn.name, "connectionId": bson.M{"$exists": true}, "type": "op"})
}

func (tn *tenant) waitForSockets(t testing.TB, want int) {
	t.Helper()
	server.Eventually(t, fmt.Sprintf("the server has %d sockets of the tenant", want), func() bool { return tn.sockets(t) == want })
}

// currentOps counts the server's operations, sockets, sessions and cursors that match.
func currentOps(t testing.TB, srv *server.Mongo, match bson.M) int {
	t.Helper()
	return len(listOps(t, srv, match))
}

func listOps(t testing.TB, srv *server.Mongo, match bson.M) []bson.Raw {
	t.Helper()
	cursor, err := srv.Admin.Database("admin").Aggregate(t.Context(), bson.A{
		bson.M{"$currentOp": bson.M{"allUsers": true, "idleConnections": true, "idleSessions": true, "idleCursors": true}},
		bson.M{"$match": match},
	})
	must.OK(t, err)
	var ops []bson.Raw
	must.OK(t, cursor.All(t.Context(), &ops))
	return ops
}

func stats(reg *pool.Registry) (s pool.Stats) {
	for _, s = range reg.Info().Stats {
		break
	}
	return s
}

func connect(t testing.TB, src *mongo.Source) *mongo.Conn {
	t.Helper()
	conn, err := src.Connect(t.Context())
	must.OK(t, err)
	t.Cleanup(func() { conn.Close() })
	return conn
}

func share(t testing.TB, src *mongo.Source) *mongo.Shared {
	t.Helper()
	shared, err := src.Share(t.Context())
	must.OK(t, err)
	t.Cleanup(func() { _ = shared.Close() })
	return shared
}

// warm leaves n connections idle.
func warm(t testing.TB, src *mongo.Source, n int) {
	t.Helper()
	for range n {
		defer connect(t, src).Close()
	}
}

// handle is a Conn or a Shared.
type handle interface {
	Client() *official.Client
	Database() *official.Database
	Close() error
}

type borrower func(context.Context, *mongo.Source) (handle, error)

var borrowers = map[string]borrower{"Connect": exclusive, "Share": shared}

func exclusive(ctx context.Context, src *mongo.Source) (handle, error) { return src.Connect(ctx) }
func shared(ctx context.Context, src *mongo.Source) (handle, error)    { return src.Share(ctx) }

// request borrows a client for one write that the driver does not retry.
func request(ctx context.Context, borrow borrower, src *mongo.Source) error {
	h, err := borrow(ctx, src)
	if err != nil {
		return err
	}
	return errors.Join(write(ctx, h.Database()), h.Close())
}

func write(ctx context.Context, db *official.Database) error {
	_, err := db.Collection("c").UpdateMany(ctx, bson.M{"_id": "none"}, bson.M{"$set": bson.M{"x": 1}})
	return err
}

func run(ctx context.Context, db *official.Database, name string, value any, more ...bson.E) (bson.Raw, error) {
	return db.RunCommand(ctx, append(bson.D{{Key: name, Value: value}}, more...)).Raw()
}

// socketID returns the server's number for the socket that the next operation uses.
func socketID(t testing.TB, h handle) int64 {
	t.Helper()
	reply, err := run(t.Context(), h.Client().Database("admin"), "hello", 1)
	must.OK(t, err)
	return reply.Lookup("connectionId").AsInt64()
}

// whoAmI returns the user as the server sees it, as user@authSource.
func whoAmI(ctx context.Context, h handle) (string, error) {
	reply, err := run(ctx, h.Client().Database("admin"), "connectionStatus", 1)
	user, _ := reply.Lookup("authInfo", "authenticatedUsers", "0", "user").StringValueOK()
	db, _ := reply.Lookup("authInfo", "authenticatedUsers", "0", "db").StringValueOK()
	return user + "@" + db, err
}

func equal[T comparable](t testing.TB, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Fatalf("%s: got %v, want %v", what, got, want)
	}
}

func wantError(t testing.TB, err error, text string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), text) {
		t.Fatalf("got the error %v, want one with %q", err, text)
	}
	if strings.Contains(err.Error(), password) {
		t.Fatalf("the error has the password: %v", err)
	}
}
