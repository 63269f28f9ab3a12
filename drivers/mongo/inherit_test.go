package mongo_test

import (
	"context"
	"errors"
	"testing"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	official "go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"
	"golang.org/x/sync/errgroup"

	"github.com/pconn/pconn/internal/testing/must"
	"github.com/pconn/pconn/internal/testing/probe"
	"github.com/pconn/pconn/internal/testing/server"
	"github.com/pconn/pconn/internal/testing/testreg"
	"github.com/pconn/pconn/pool"
)

var (
	row       = bson.M{"_id": 0}
	increment = bson.M{"$inc": bson.M{"n": 1}}
)

// fill gives the tenant a collection of three rows, and returns it as the admin sees it.
func (tn *tenant) fill(t *testing.T) *official.Collection {
	t.Helper()
	rows := tn.srv.Admin.Database(tn.name).Collection("c")
	_, err := rows.InsertMany(t.Context(), []bson.M{{"_id": 0, "n": 0}, {"_id": 1}, {"_id": 2}})
	must.OK(t, err)
	return rows
}

// lockRow increments the row in a transaction that it leaves open.
func lockRow(t *testing.T, rows *official.Collection) *official.Session {
	t.Helper()
	session, err := rows.Database().Client().StartSession()
	must.OK(t, err)
	must.OK(t, session.StartTransaction())
	_, err = rows.UpdateOne(official.NewSessionContext(t.Context(), session), row, increment)
	must.OK(t, err)
	return session
}

func valueOf(t *testing.T, rows *official.Collection) int64 {
	t.Helper()
	doc, err := rows.FindOne(t.Context(), row).Raw()
	must.OK(t, err)
	return doc.Lookup("n").AsInt64()
}

// leftovers counts the tenant's open transactions and cursors on the server.
func (tn *tenant) leftovers(t *testing.T) int {
	return currentOps(t, tn.srv, bson.M{"$or": bson.A{
		bson.M{"appName": tn.name, "transaction": bson.M{"$exists": true}},
		bson.M{"ns": tn.name + ".c", "cursor": bson.M{"$exists": true}},
	}})
}

func TestNothingIsInherited(t *testing.T) {
	expired, cancel := context.WithDeadline(t.Context(), time.Time{})
	defer cancel()
	cancelled, cancel := context.WithCancel(t.Context())
	cancel()
	watch := func(t *testing.T, rows *official.Collection) *official.ChangeStream {
		stream, err := rows.Watch(t.Context(), official.Pipeline{}, options.ChangeStream().SetMaxAwaitTime(time.Hour))
		must.OK(t, err)
		return stream
	}
	cases := map[string]func(*testing.T, *official.Collection){
		"transaction": func(t *testing.T, rows *official.Collection) { lockRow(t, rows) },
		"transaction ended past its deadline": func(t *testing.T, rows *official.Collection) {
			lockRow(t, rows).EndSession(expired)
		},
		"transaction ended after a cancellation": func(t *testing.T, rows *official.Collection) {
			lockRow(t, rows).EndSession(cancelled)
		},
		"transaction whose commit was refused": func(t *testing.T, rows *official.Collection) {
			session := lockRow(t, rows)
			_, err := run(t.Context(), setOfOne.Get(t).Members[0].Admin.Database("admin"), "configureFailPoint", "failCommand",
				bson.E{Key: "mode", Value: bson.M{"times": 1}},
				bson.E{Key: "data", Value: bson.M{"failCommands": bson.A{"commitTransaction"}, "errorCode": 8, "appName": rows.Database().Name()}})
			must.OK(t, err)
			wantError(t, session.CommitTransaction(t.Context()), "failpoint")
			session.EndSession(t.Context())
		},
		"transaction, then Disconnect": func(t *testing.T, rows *official.Collection) {
			lockRow(t, rows)
			must.OK(t, rows.Database().Client().Disconnect(t.Context()))
		},
		"cursor": func(t *testing.T, rows *official.Collection) {
			_, err := rows.Find(t.Context(), bson.M{}, options.Find().SetBatchSize(1))
			must.OK(t, err)
		},
		"change stream": func(t *testing.T, rows *official.Collection) { watch(t, rows) },
		"change stream that is waiting": func(t *testing.T, rows *official.Collection) {
			go watch(t, rows).Next(t.Context())
			server.Eventually(t, "the stream waits on the server", func() bool {
				return currentOps(t, setOfOne.Get(t).Members[0], bson.M{"op": "getmore", "ns": rows.Database().Name() + ".c"}) == 1
			})
		},
	}
	for kind, borrow := range borrowers {
		for name, leave := range cases {
			t.Run(kind+"/"+name, func(t *testing.T) {
				tn := newTenant(t, setOfOne.Get(t).Members[0])
				rows, src := tn.fill(t), tn.source(t)
				// A bystander of the same account must keep its cursor.
				bystander := connect(t, src)
				cursor, err := bystander.Database().Collection("c").Find(t.Context(), bson.M{}, options.Find().SetBatchSize(1))
				must.OK(t, err)

				h, err := borrow(t.Context(), src)
				must.OK(t, err)
				client := h.Client()
				leave(t, h.Database().Collection("c"))
				equal(t, "leftovers before Close", tn.leftovers(t), 2)
				must.OK(t, h.Close())
				server.Eventually(t, "the slot is free", func() bool { return tn.reg.Info().Sockets == 2 })
				equal(t, "closed as dirty", stats(tn.reg).Closes["dirty"], 1)
				// Well before the server's own timeout for transactions, which is a minute.
				ctx, cancel := context.WithTimeout(t.Context(), 30*time.Second)
				defer cancel()
				must.OK(t, server.Poll(ctx, func(context.Context) error {
					if tn.leftovers(t) != 1 {
						return errors.New("the server still has what the borrower left")
					}
					return nil
				}))
				equal(t, "the row", valueOf(t, rows), 0)
				must.OK(t, cursor.All(t.Context(), new([]bson.M)))

				next, err := borrow(t.Context(), src)
				must.OK(t, err)
				if next.Client() == client {
					t.Error("the next borrower got the same client")
				}
				_, err = next.Database().Collection("c").UpdateOne(ctx, row, increment)
				must.OK(t, errors.Join(err, next.Close()))
			})
		}
	}
}

func TestFailedKillIsLogged(t *testing.T) {
	tn := newTenant(t, setOfOne.Get(t).Members[0])
	var log probe.Log
	tn.Pool.Registry = testreg.New(t, pool.Config{Logger: log.Logger()})
	tn.fill(t)
	proxy := tn.throughProxy(t)
	conn := connect(t, tn.source(t))
	lockRow(t, conn.Database().Collection("c"))
	proxy.Refuse()
	conn.Close()
	must.OK(t, tn.Pool.Registry.Shutdown(t.Context())) // It waits for the close and the log.
	wantError(t, errors.New(log.String()), "could not be killed")
}

func TestClientThatCannotServeIsNotReused(t *testing.T) {
	for name, spoil := range map[string]func(context.Context, handle) error{
		"Disconnect": func(ctx context.Context, h handle) error { return h.Client().Disconnect(ctx) },
		"logout": func(ctx context.Context, h handle) error {
			_, err := run(ctx, h.Database(), "logout", 1)
			return err
		},
	} {
		t.Run(name, func(t *testing.T) {
			tn := newTenant(t, standalone.Get(t))
			tn.Pool.PingAfter = time.Hour
			src := tn.source(t)
			conn := connect(t, src)
			must.OK(t, spoil(t.Context(), conn))
			conn.Close()
			must.OK(t, request(t.Context(), exclusive, src))
			tn.waitForSockets(t, 2)
		})
	}
}

func TestDroppedUserCostsEachConnectionOneRequest(t *testing.T) {
	tn := newTenant(t, standalone.Get(t))
	src := tn.source(t)
	warm(t, src, 1)
	share(t, src) // On a busy key, somebody always holds it.
	_, err := run(t.Context(), tn.srv.Admin.Database(tn.name), "dropUser", tn.name)
	must.OK(t, err)
	must.OK(t, tn.srv.CreateUser(t.Context(), tn.name, password, tn.name))
	for _, borrow := range borrowers {
		wantError(t, request(t.Context(), borrow, src), "requires authentication")
		must.OK(t, request(t.Context(), borrow, src))
	}
}

func TestFinishedWorkCostsNoDial(t *testing.T) {
	tn := newTenant(t, setOfOne.Get(t).Members[0])
	tn.fill(t)
	ctx, src := t.Context(), tn.source(t)
	cancelled, cancel := context.WithCancel(ctx)
	cancel()
	for range 2 {
		conn := connect(t, src)
		rows := conn.Database().Collection("c")
		committed := lockRow(t, rows)
		must.OK(t, committed.CommitTransaction(ctx))
		committed.EndSession(ctx)
		lockRow(t, rows).EndSession(ctx)
		cursor, err := rows.Find(ctx, bson.M{}, options.Find().SetBatchSize(1))
		must.OK(t, err)
		must.OK(t, cursor.Close(ctx))
		stream, err := rows.Watch(ctx, official.Pipeline{})
		must.OK(t, err)
		must.OK(t, stream.Close(ctx))
		_, err = rows.InsertOne(ctx, row)
		wantError(t, err, "duplicate key")
		_, err = run(ctx, conn.Client().Database("admin"), "serverStatus", 1)
		wantError(t, err, "not authorized")
		wantError(t, write(cancelled, conn.Database()), "canceled")
		conn.Close()
	}
	equal(t, "dials", stats(tn.reg).Dials, 1)
}

func TestCancelledUpdatesAreKilledAndNeverCommit(t *testing.T) {
	tn := newTenant(t, setOfOne.Get(t).Members[0])
	tn.Pool.MaxOpen = 4
	rows, src := tn.fill(t), tn.source(t)
	lock := lockRow(t, rows)
	blocked := func(match bson.M) int {
		match["appName"], match["op"] = tn.name, "update"
		return currentOps(t, tn.srv, match)
	}
	var callers errgroup.Group
	callers.SetLimit(8)
	for i := range 100 {
		callers.Go(func() error {
			conn, err := src.Connect(t.Context())
			if err != nil {
				return err
			}
			defer conn.Close()
			ctx, cancel := context.WithCancel(t.Context())
			defer cancel()
			failure := make(chan error)
			go func() {
				_, err := conn.Database().Collection("c").UpdateOne(ctx, row, increment, options.UpdateOne().SetComment(i))
				failure <- err
			}()
			server.Eventually(t, "the update waits for the lock", func() bool { return blocked(bson.M{"command.comment": i}) == 1 })
			if n := blocked(bson.M{}); n > 10 {
				t.Errorf("%d updates run on the server, want at most 10", n)
			}
			cancel()
			if err := <-failure; !errors.Is(err, context.Canceled) {
				t.Errorf("got %v, want the cancellation", err)
			}
			return nil
		})
	}
	must.OK(t, callers.Wait())
	server.Eventually(t, "no update is left", func() bool { return blocked(bson.M{}) == 0 })
	must.OK(t, lock.CommitTransaction(t.Context()))
	lock.EndSession(t.Context())
	equal(t, "the row, which only the lock's holder incremented", valueOf(t, rows), 1)
}
