package shim

import (
	"context"
	"net"
	"os"
	"reflect"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/event"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"
	"go.mongodb.org/mongo-driver/v2/x/mongo/driver/topology"
	"golang.org/x/sync/errgroup"

	"github.com/pconn/pconn/internal/testing/cert"
	"github.com/pconn/pconn/internal/testing/must"
	"github.com/pconn/pconn/internal/testing/server"
)

var standalone = server.Share(server.MongoConfig{})

func TestMain(m *testing.M) { os.Exit(server.Run(m)) }

func connect(t *testing.T, o *options.ClientOptions) *mongo.Client {
	client := must.Get(mongo.Connect(o))(t)
	t.Cleanup(func() { _ = client.Disconnect(context.Background()) }) // One test has done so already.
	return client
}

func anonymous(t *testing.T) *options.ClientOptions {
	return options.Client().SetHosts([]string{standalone.Get(t).Addr})
}

func ping(ctx context.Context, client *mongo.Client) error {
	return client.Database("admin").RunCommand(ctx, bson.D{{Key: "ping", Value: 1}}).Err()
}

func TestEachSocketLogsInWithWhatTheCallbackReturns(t *testing.T) {
	must.OK(t, standalone.Get(t).CreateUser(t.Context(), "app", "right", "shop"))
	for _, mechanism := range []string{"", "SCRAM-SHA-1", "SCRAM-SHA-256"} {
		var password atomic.Value
		o := anonymous(t).SetAuth(options.Credential{AuthMechanism: mechanism, AuthSource: "shop"}).SetHeartbeatInterval(500 * time.Millisecond)
		AskForPassword(o.Auth, func(context.Context) (string, string, error) { return "app", password.Load().(string), nil })
		password.Store("wrong")
		client := connect(t, o)
		if ping(t.Context(), client) == nil {
			t.Errorf("%q: a wrong password logged in", mechanism)
		}
		password.Store("right")
		must.Get(client.Database("shop").ListCollectionNames(t.Context(), bson.M{}))(t)
	}
}

func TestEventsTellTheAddressAndTheServersCodeAsText(t *testing.T) {
	srv := standalone.Get(t)
	var failure *event.CommandFailedEvent
	var heartbeat atomic.Value
	client := connect(t, anonymous(t).SetAppName(t.Name()).
		SetMonitor(&event.CommandMonitor{Failed: func(_ context.Context, e *event.CommandFailedEvent) { failure = e }}).
		SetServerMonitor(&event.ServerMonitor{ServerHeartbeatSucceeded: func(e *event.ServerHeartbeatSucceededEvent) { heartbeat.Store(e.ConnectionID) }}))

	_ = client.Database("shop").Collection("c").FindOne(t.Context(), bson.M{})
	if !NotLoggedIn(failure) || NoSuchTransaction(failure) {
		t.Errorf("without a login: %v", failure.Failure)
	}
	for _, id := range []string{failure.ConnectionID, heartbeat.Load().(string)} {
		if AddressOf(id) != srv.Addr {
			t.Errorf("the address of %q is %q, want %q", id, AddressOf(id), srv.Addr)
		}
	}

	const noSuchTransaction = 251
	must.OK(t, srv.Admin.Database("admin").RunCommand(t.Context(), bson.D{
		{Key: "configureFailPoint", Value: "failCommand"}, {Key: "mode", Value: bson.M{"times": 1}},
		{Key: "data", Value: bson.M{"failCommands": bson.A{"ping"}, "errorCode": noSuchTransaction, "appName": t.Name()}},
	}).Err())
	_ = ping(t.Context(), client)
	if !NoSuchTransaction(failure) || NotLoggedIn(failure) {
		t.Errorf("with code 251: %v", failure.Failure)
	}
}

func TestTheErrorThatQuotesAPasswordIsKnownByItsText(t *testing.T) {
	_, err := mongo.Connect(options.Client().SetHosts([]string{"127.0.0.1:1"}).
		SetAuth(options.Credential{AuthMechanism: "SCRAM-SHA-256", Username: "app", Password: "se\acret"}))
	if err == nil || !strings.Contains(WithoutPassword(err).Error(), "a character that SCRAM forbids") {
		t.Errorf("got %v", err)
	}
}

func TestErrorsOfAURIAreToldApartByTheirText(t *testing.T) {
	validate := func(query string) error {
		return options.Client().ApplyURI("mongodb://app:pw@host/?" + query).Validate()
	}
	if err := validate("connectTimeoutMS=soon"); !IsUnreadableURI(err) {
		t.Errorf("a bad value: %v", err)
	}
	for _, query := range []string{"loadBalanced=true&replicaSet=s3cret", "authMechanism=GSSAPI&authMechanismProperties=s3cret:x"} {
		err := validate(query)
		if reason, ok := URIConflict(err); !ok || IsUnreadableURI(err) || strings.Contains(reason, "s3cret") {
			t.Errorf("%s: %v gives %q", query, err, reason)
		}
	}
}

type droppableDialer struct{}

func (droppableDialer) DialContext(ctx context.Context, network, address string) (net.Conn, error) {
	conn, err := new(net.Dialer).DialContext(ctx, network, address)
	if err != nil {
		return nil, err
	}
	return &Droppable{Conn: conn}, nil
}

func TestADropCostsOneSocketUnlessItIsCancelledAsItStarts(t *testing.T) {
	ca := cert.NewCA(t)
	srv := server.Start(t, server.MongoConfig{TLS: ca.Server(t, "127.0.0.1")})
	for _, query := range []string{"", "?tlsCAFile=" + ca.File} {
		var closed, cleared atomic.Int64
		onStart := func() {}
		client := connect(t, options.Client().ApplyURI("mongodb://"+srv.Addr+"/"+query).SetDialer(droppableDialer{}).
			SetMonitor(&event.CommandMonitor{Started: func(context.Context, *event.CommandStartedEvent) { onStart() }}).
			SetPoolMonitor(&event.PoolMonitor{Event: func(e *event.PoolEvent) {
				switch e.Type {
				case event.ConnectionClosed:
					closed.Add(1)
				case event.ConnectionPoolCleared:
					cleared.Add(1)
				}
			}}))
		must.OK(t, ping(t.Context(), client))

		ctx, cancel := WithDrop(t.Context())
		onStart = cancel
		_ = ping(ctx, client)
		onStart = func() {}
		must.OK(t, ping(t.Context(), client))
		if closed.Load() != 0 {
			t.Errorf("%q: a drop that was cancelled cost a socket", query)
		}

		ctx, cancel = WithDrop(t.Context())
		err := ping(ctx, client)
		cancel()
		if err == nil || closed.Load() != 1 || cleared.Load() != 0 {
			t.Errorf("%q: a drop gave %v, closed %d sockets, and cleared the pool %d times", query, err, closed.Load(), cleared.Load())
		}
		must.OK(t, ping(t.Context(), client))
	}
}

// heldDial returns a client whose second dial is held until release is called. An operation
// has caused that dial, and has been served by the first socket meanwhile.
func heldDial(t *testing.T, o *options.ClientOptions, observe func(*event.PoolEvent)) (_ *mongo.Client, release func()) {
	held, released := make(chan struct{}), make(chan struct{})
	release = sync.OnceFunc(func() { close(released) })
	var second errgroup.Group
	var client *mongo.Client
	var started atomic.Bool
	client = connect(t, o.SetPoolMonitor(&event.PoolMonitor{Event: func(e *event.PoolEvent) {
		if e.Type == BeforeDial && e.ConnectionID == 2 {
			close(held)
			<-released
		}
		observe(e)
	}}).SetMonitor(&event.CommandMonitor{Started: func(context.Context, *event.CommandStartedEvent) {
		if !started.Swap(true) { // The first operation has the first socket now.
			second.Go(func() error { return ping(t.Context(), client) })
			<-held
		}
	}}))
	t.Cleanup(release)
	must.OK(t, ping(t.Context(), client))
	must.OK(t, second.Wait())
	return client, release
}

func TestADialCanBeHeldPastTheConnectTimeoutWhileItsOperationIsServed(t *testing.T) {
	const timeout = time.Second
	outcome := make(chan string, 2)
	_, release := heldDial(t, anonymous(t).SetConnectTimeout(timeout), func(e *event.PoolEvent) {
		if e.ConnectionID == 2 && (e.Type == event.ConnectionReady || e.Type == event.ConnectionClosed) {
			outcome <- e.Type
		}
	})
	time.Sleep(timeout + 100*time.Millisecond)
	release()
	if got := <-outcome; got != event.ConnectionReady {
		t.Errorf("the dial ended with %s", got)
	}
}

func TestADisconnectShowsWhileItWaitsForAHeldDial(t *testing.T) {
	client, release := heldDial(t, anonymous(t), func(*event.PoolEvent) {})
	if Disconnecting(t.Context(), client) {
		t.Error("a working client seems to disconnect")
	}
	var disconnect errgroup.Group
	disconnect.Go(func() error { return client.Disconnect(t.Context()) })
	server.Eventually(t, "the Disconnect shows", func() bool { return Disconnecting(t.Context(), client) })
	release()
	must.OK(t, disconnect.Wait())
}

func TestTheDriverGivesUpOnALateReplyWithinLateReplyWait(t *testing.T) {
	if wait := topology.BGReadTimeout; wait >= LateReplyWait { //nolint:staticcheck // It is the inside that is relied on.
		t.Errorf("the driver waits %v", wait)
	}
}

// If a driver renames one of these options or changes its type, that option is left behind.
func TestEveryRuleForSRVHostsIsTaken(t *testing.T) {
	rules := 0
	for field := range reflect.TypeFor[options.ClientOptions]().Fields() {
		if !strings.HasPrefix(field.Name, "SRV") || field.Name == "SRVMaxHosts" || field.Name == "SRVServiceName" {
			continue
		}
		rules++
		o := options.Client()
		value := reflect.ValueOf(o).Elem().FieldByIndex(field.Index)
		if field.Type.Kind() == reflect.Func {
			value.Set(reflect.ValueOf(func(host string) (bool, error) { return host == "db.good.example", nil }).Convert(field.Type))
		} else {
			value.Set(reflect.ValueOf(new("good.example")))
		}
		check := TakeHostCheck(o)
		if check == nil || !value.IsZero() {
			t.Fatalf("%s is not taken", field.Name)
		}
		if !must.Get(check("db.good.example"))(t) || must.Get(check("db.bad.example"))(t) {
			t.Errorf("%s is not obeyed", field.Name)
		}
	}
	if rules == 0 {
		t.Skip("this driver has no such rule")
	}
}
