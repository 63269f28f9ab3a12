package mongo_test

import (
	"context"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/event"
	official "go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/pconn/pconn/drivers/mongo"
	"github.com/pconn/pconn/internal/testing/must"
	"github.com/pconn/pconn/internal/testing/probe"
	"github.com/pconn/pconn/internal/testing/server"
	"github.com/pconn/pconn/internal/testing/testreg"
	"github.com/pconn/pconn/pool"
)

// plainClient is the official driver by itself, as a control.
func plainClient(t *testing.T, uri string, more ...*options.ClientOptions) *official.Client {
	t.Helper()
	client := must.Get(official.Connect(append(more, options.Client().ApplyURI(uri))...))(t)
	t.Cleanup(func() { must.OK(t, client.Disconnect(context.Background())) })
	return client
}

// When a heartbeat times out, the driver gives up all its sockets, and with them the dials
// that are parked for lack of room.
func TestSharedClientAtAFullBudgetRecoversFromAFreezeAsAPlainOneDoes(t *testing.T) {
	for name, open := range map[string]func(*testing.T, *tenant) *official.Database{
		"plain": func(t *testing.T, tn *tenant) *official.Database {
			return plainClient(t, tn.URI, tn.Driver).Database(tn.name)
		},
		"shared": func(t *testing.T, tn *tenant) *official.Database { return share(t, tn.source(t)).Database() },
	} {
		t.Run(name, func(t *testing.T) {
			tn := newTenant(t, standalone.Get(t))
			must.OK(t, tn.reg.SetMaxConnsPerServer(3))
			link := tn.throughProxy(t)
			tn.URI += "&connectTimeoutMS=1000&heartbeatFrequencyMS=500"
			var interrupted atomic.Bool
			tn.Driver = options.Client().SetPoolMonitor(&event.PoolMonitor{Event: func(e *event.PoolEvent) {
				if e.Type == event.ConnectionPoolCleared && e.Interruption {
					interrupted.Store(true)
				}
			}})
			db := open(t, tn)
			must.OK(t, write(t.Context(), db))

			link.BlackHoleAll()
			frozen, thaw := context.WithCancel(t.Context())
			var writers sync.WaitGroup
			for range 4 {
				writers.Go(func() { _ = write(frozen, db) })
			}
			if name == "plain" { // Its dials are not parked, and their timeout clears its pool first.
				time.Sleep(2 * time.Second)
			} else {
				server.Eventually(t, "a heartbeat times out", interrupted.Load)
			}
			thaw()
			writers.Wait()
			link.Heal()

			ctx, cancel := context.WithTimeout(t.Context(), 15*time.Second)
			defer cancel()
			must.OK(t, server.Poll(ctx, func(ctx context.Context) error { return write(ctx, db) }))
			for range 20 {
				must.OK(t, write(ctx, db))
			}
		})
	}
}

func TestCommitThatSucceedsOnItsRetryCostsNoClient(t *testing.T) {
	const shutdownInProgress = 91
	for name, failure := range map[string]bson.M{
		"refused": {"errorCode": shutdownInProgress, "errorLabels": bson.A{"RetryableWriteError"}},
		"cut off": {"closeConnection": true},
	} {
		for way, borrow := range borrowers {
			t.Run(name+"/"+way, func(t *testing.T) {
				tn := newSetTenant(t, setOfOne.Get(t))
				tn.URI += "&heartbeatFrequencyMS=500"
				src := tn.source(t)
				h := must.Get(borrow(t.Context(), src))(t)
				defer func() { _ = h.Close() }()
				first, rows := h.Client(), h.Database().Collection("c")
				must.Get(rows.InsertOne(t.Context(), row))(t)
				session := lockRow(t, rows)
				failure["failCommands"], failure["appName"] = bson.A{"commitTransaction"}, tn.name
				must.Get(run(t.Context(), tn.srv.Admin.Database("admin"), "configureFailPoint", "failCommand",
					bson.E{Key: "mode", Value: bson.M{"times": 1}}, bson.E{Key: "data", Value: failure}))(t)
				commit(t, session)
				session.EndSession(t.Context())
				must.OK(t, h.Close())

				h = must.Get(borrow(t.Context(), src))(t)
				equal(t, "the next borrower has the same client", h.Client() == first, true)
			})
		}
	}
}

func TestSlowReturnHookHoldsUpNoShare(t *testing.T) {
	srv := standalone.Get(t)
	hooked, other := newTenant(t, srv), newTenant(t, srv)
	entered, leave := make(chan struct{}), make(chan struct{})
	held := share(t, hooked.source(t))
	remove := hooked.reg.AddTrace(pool.Trace{Return: func(pool.Event) {
		close(entered)
		<-leave
	}})
	var callers sync.WaitGroup
	defer callers.Wait()
	defer close(leave)
	callers.Go(func() { _ = held.Close() })
	<-entered
	remove()

	for name, tn := range map[string]*tenant{"another registry": other, "the same key": hooked} {
		src, done := tn.source(t), make(chan error, 1)
		callers.Go(func() { done <- request(t.Context(), shared, src) })
		select {
		case err := <-done:
			must.OK(t, err)
		case <-time.After(10 * time.Second):
			t.Fatalf("a Share of %s waits for the hook", name)
		}
	}
	equal(t, "dials of the key", stats(hooked.reg).Dials, 1)
}

func TestKillsThatFailAreEachCountedAndLoggedOnce(t *testing.T) {
	tn := newTenant(t, standalone.Get(t))
	var log probe.Log
	tn.Pool.Registry = newRegistryWithLog(t, &log)
	must.Get(run(t.Context(), tn.srv.Admin.Database("admin"), "configureFailPoint", "failCommand", bson.E{Key: "mode", Value: "alwaysOn"},
		bson.E{Key: "data", Value: bson.M{"failCommands": bson.A{"killSessions"}, "errorCode": 13, "appName": tn.name}}))(t)
	defer func() {
		must.Get(run(t.Context(), tn.srv.Admin.Database("admin"), "configureFailPoint", "failCommand", bson.E{Key: "mode", Value: "off"}))(t)
	}()
	src := tn.source(t)
	must.Get(tn.srv.Admin.Database(tn.name).Collection("c").InsertOne(t.Context(), row))(t)
	for range 3 {
		conn := connect(t, src)
		ctx, cancel := context.WithCancel(t.Context())
		mark := newName()
		var writer sync.WaitGroup
		writer.Go(func() {
			_, _ = conn.Database().Collection("c").UpdateOne(ctx, bson.M{"$where": "sleep(3000)"}, increment, options.UpdateOne().SetComment(mark))
		})
		server.Eventually(t, "the write runs", func() bool {
			return currentOps(t, tn.srv, bson.M{"ns": tn.name + ".c", "op": "update", "command.comment": mark}) > 0
		})
		cancel()
		writer.Wait()
		conn.Close()
	}
	connect(t, src) // Its ping waits for the last kill.
	equal(t, "kills that missed", stats(tn.Pool.Registry).KillMisses, 3)
	server.Eventually(t, "the miss is logged", func() bool { return strings.Contains(log.String(), "could not be killed") })
	equal(t, "lines in the log", strings.Count(log.String(), "could not be killed"), 1)
}

func TestNamesThatCannotMeanWhatTheySayAreRefused(t *testing.T) {
	const uri = "mongodb://app:" + password + "@127.0.0.1:1/"
	opts := pool.Options{Registry: testreg.New(t, pool.Config{})}
	parent := newSource(t, mongo.Config{URI: uri, Pool: opts})
	huge := strings.Repeat("x", 1<<20)
	for _, c := range []struct{ user, database, want string }{
		{"", "t2\x00x", "NUL"}, {"app\x00x", "", "NUL"}, {"", huge, "limit"}, {huge, "", "limit"}, {"", "a.b", "MongoDB"},
	} {
		_, err := mongo.New(mongo.Config{URI: uri, User: c.user, Database: c.database, Pool: opts})
		wantError(t, err, c.want)
		_, err = parent.Tenant(mongo.Tenant{User: c.user, Database: c.database})
		wantError(t, err, c.want)
	}
	_, err := mongo.New(mongo.Config{URI: uri + "a.b", Pool: opts})
	wantError(t, err, "MongoDB")
	newSource(t, mongo.Config{URI: uri + "$external", Pool: opts})
}

func TestADatabaseNameIsRefusedExactlyIfTheServerRefusesIt(t *testing.T) {
	tn := newTenant(t, standalone.Get(t))
	parent := tn.source(t)
	names := []string{strings.Repeat("n", 63), strings.Repeat("n", 64), strings.Repeat("é", 32), "né", "n\tx"}
	for _, mark := range `/\. "$*?-` {
		names = append(names, "n"+string(mark)+"x")
	}
	for _, name := range names {
		_, ours := parent.Tenant(mongo.Tenant{Database: name})
		servers := tn.srv.Admin.Database(name).CreateCollection(t.Context(), tn.name)
		if (ours == nil) != (servers == nil) {
			t.Errorf("%q: Tenant says %v, and the server %v", name, ours, servers)
		}
	}
}
