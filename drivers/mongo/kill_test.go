package mongo_test

import (
	"context"
	"errors"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/event"
	official "go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"
	"golang.org/x/sync/errgroup"

	"github.com/pconn/pconn/drivers/mongo"
	"github.com/pconn/pconn/internal/testing/must"
	"github.com/pconn/pconn/internal/testing/probe"
	"github.com/pconn/pconn/internal/testing/server"
	"github.com/pconn/pconn/pool"
)

func TestTimedOutReadsCostNoMoreSocketsThanWithThePlainDriver(t *testing.T) {
	const callers, rounds = 16, 25 // 5 s
	tn := newTenant(t, standalone.Get(t))
	proxy := tn.throughProxy(t)
	tn.slowDown(t, 300*time.Millisecond, "find")
	timeOut := func(db *official.Database) error {
		ctx, cancel := context.WithTimeout(t.Context(), 200*time.Millisecond)
		defer cancel()
		if _, err := db.Collection("c").Find(ctx, bson.M{}); !official.IsTimeout(err) {
			return errors.Join(errors.New("the read did not time out"), err)
		}
		return nil
	}
	socketsFor := func(read func() error) int {
		before := proxy.Stats().Accepted
		var readers errgroup.Group
		for range callers {
			readers.Go(func() (err error) {
				for i := 0; i < rounds && err == nil; i++ {
					err = read()
				}
				return err
			})
		}
		must.OK(t, readers.Wait())
		return proxy.Stats().Accepted - before
	}

	plain, err := official.Connect(options.Client().ApplyURI(tn.URI))
	must.OK(t, err)
	t.Logf("plain driver: %d sockets", socketsFor(func() error { return timeOut(plain.Database(tn.name)) }))
	must.OK(t, plain.Disconnect(t.Context()))
	for name, borrow := range borrowers {
		src := tn.source(t)
		sockets := socketsFor(func() error {
			h, err := borrow(t.Context(), src)
			if err != nil {
				return err
			}
			return errors.Join(timeOut(h.Database()), h.Close())
		})
		t.Logf("%s: %d sockets", name, sockets)
		if sockets > 64 {
			t.Errorf("%s opened %d sockets, want at most 64", name, sockets)
		}
	}
	equal(t, "clients closed as dirty", stats(tn.reg).Closes["dirty"], 0)
}

// cancelBlockedWrites starts n writes that wait for a lock, and cancels them together.
func (tn *tenant) cancelBlockedWrites(t *testing.T, n int, write func(ctx context.Context, i int) error) {
	t.Helper()
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	var writers sync.WaitGroup
	for i := range n {
		writers.Go(func() {
			if err := write(ctx, i); !errors.Is(err, context.Canceled) {
				t.Errorf("got %v, want the cancellation", err)
			}
		})
	}
	blocked := func() int {
		return currentOps(t, tn.srv, bson.M{"appName": tn.name, "active": true, "command.comment": "blocked"})
	}
	server.Eventually(t, "the writes wait for the lock", func() bool { return blocked() >= n || t.Failed() })
	cancel()
	writers.Wait()
	server.Eventually(t, "no write is left", func() bool { return blocked() == 0 })
}

func blockedUpdate(ctx context.Context, rows *official.Collection) error {
	_, err := rows.UpdateOne(ctx, row, increment, options.UpdateOne().SetComment("blocked"))
	return err
}

func commit(t *testing.T, lock *official.Session) {
	t.Helper()
	must.OK(t, lock.CommitTransaction(t.Context()))
	lock.EndSession(t.Context())
}

func TestAbandonedWritesOfAHeldClientAreKilledInBatches(t *testing.T) {
	for name, write := range map[string]func(context.Context, *official.Collection) error{
		"update": blockedUpdate,
		"aggregate that merges": func(ctx context.Context, rows *official.Collection) error {
			_, err := rows.Aggregate(ctx, bson.A{bson.M{"$match": row}, bson.M{"$set": bson.M{"n": 99}}, bson.M{"$merge": "c"}}, options.Aggregate().SetComment("blocked"))
			return err
		},
	} {
		t.Run(name, func(t *testing.T) {
			tn := newTenant(t, setOfOne.Get(t).Members[0])
			var kills atomic.Int64
			tn.Driver = options.Client().SetMonitor(&event.CommandMonitor{Succeeded: func(_ context.Context, e *event.CommandSucceededEvent) {
				if e.CommandName == "killSessions" {
					kills.Add(1)
				}
			}})
			rows, held := tn.fill(t), share(t, tn.source(t))
			cursor, err := held.Database().Collection("c").Find(t.Context(), bson.M{}, options.Find().SetBatchSize(1))
			must.OK(t, err)
			lock := lockRow(t, rows)
			tn.cancelBlockedWrites(t, 16, func(ctx context.Context, _ int) error { return write(ctx, held.Database().Collection("c")) })
			commit(t, lock)
			equal(t, "the row, which only the lock's holder changed", valueOf(t, rows), 1)
			server.Eventually(t, "the kill is answered", func() bool { return kills.Load() > 0 })
			if kills.Load() > 8 {
				t.Errorf("16 writes took %d kills", kills.Load())
			}
			must.OK(t, cursor.All(t.Context(), new([]bson.M))) // Another holder's work is left alone.
			equal(t, "dials", stats(tn.reg).Dials, 1)
		})
	}
}

func TestKillsOfManyAccountsLogInAFewAtATime(t *testing.T) {
	const accounts = 12
	tn := newTenant(t, setOfOne.Get(t).Members[0])
	var counter probe.Sockets
	tn.Dial = counter.Dial
	must.OK(t, tn.reg.SetMaxConnsPerServer(2*accounts))
	rows, parent := tn.fill(t), tn.source(t)
	var conns []*mongo.Conn
	for range accounts {
		user := newName()
		must.OK(t, tn.srv.CreateUser(t.Context(), user, password, tn.name))
		conns = append(conns, connect(t, derive(t, parent, mongo.Tenant{User: user, Password: password})))
	}
	lock := lockRow(t, rows)
	tn.cancelBlockedWrites(t, accounts, func(ctx context.Context, i int) error {
		return blockedUpdate(ctx, conns[i].Database().Collection("c"))
	})
	commit(t, lock)
	equal(t, "the row, which only the lock's holder incremented", valueOf(t, rows), 1)
	// Each client has lost the socket of its write, which leaves one.
	if most := max(2*accounts, accounts+2*4); counter.Peak() > most {
		t.Errorf("%d sockets at once, want at most %d", counter.Peak(), most)
	}
}

func TestWriteInACallersSessionIsKilledOnlyAtTheReturn(t *testing.T) {
	tn := newTenant(t, setOfOne.Get(t).Members[0])
	rows, conn := tn.fill(t), connect(t, tn.source(t))
	session, err := conn.Client().StartSession()
	must.OK(t, err)
	lock := lockRow(t, rows)
	tn.cancelBlockedWrites(t, 1, func(ctx context.Context, _ int) error {
		defer conn.Close()
		defer session.EndSession(t.Context())
		return blockedUpdate(official.NewSessionContext(ctx, session), conn.Database().Collection("c"))
	})
	commit(t, lock)
	equal(t, "the row", valueOf(t, rows), 1)
	equal(t, "closed as dirty", stats(tn.reg).Closes["dirty"], 1)
}

func TestTransactionIsKilledUnderTheStrictStableAPI(t *testing.T) {
	tn := newTenant(t, setOfOne.Get(t).Members[0])
	tn.Driver = options.Client().SetServerAPIOptions(options.ServerAPI(options.ServerAPIVersion1).SetStrict(true).SetDeprecationErrors(true))
	tn.fill(t)
	conn := connect(t, tn.source(t))
	lockRow(t, conn.Database().Collection("c"))
	conn.Close()
	server.Eventually(t, "the slot is free", func() bool { return tn.reg.Info().Sockets == 0 })
	equal(t, "transactions", tn.leftovers(t), 0)
}

func TestKillIsRepeatedUntilTheServerHasRoom(t *testing.T) {
	tn := newTenant(t, setOfOne.Get(t).Members[0])
	var log probe.Log
	tn.fill(t)
	tn.Pool.Registry = newRegistryWithLog(t, &log)
	proxy := tn.throughProxy(t)
	conn := connect(t, tn.source(t))
	lockRow(t, conn.Database().Collection("c"))
	proxy.Refuse()
	before := proxy.Stats().Accepted
	conn.Close()
	server.Eventually(t, "a login is refused", func() bool { return proxy.Stats().Accepted > before })
	proxy.Heal()
	must.OK(t, tn.Pool.Registry.Shutdown(t.Context()))
	if strings.Contains(log.String(), "could not be killed") {
		t.Error(log.String())
	}
	equal(t, "transactions", tn.leftovers(t), 0)
}

// Callers who give up in mid-query do not cost the client, so the pool must hear of them otherwise.
func TestReadsThatAreCutOffTellThePoolOfOverload(t *testing.T) {
	for _, cutOff := range []bool{false, true} {
		tn := newTenant(t, standalone.Get(t))
		tn.Pool.MaxOpen, tn.Pool.PingAfter = 1, pool.Never
		src := tn.source(t)
		tn.slowDown(t, time.Second, "find")
		for range 6 {
			holder := connect(t, src)
			must.OK(t, write(t.Context(), holder.Database())) // It has a socket ready.
			ctx, cancel := context.WithCancel(t.Context())
			time.AfterFunc(100*time.Millisecond, func() { holder.Close() })
			conn, err := src.Connect(ctx)
			must.OK(t, err)
			time.AfterFunc(20*time.Millisecond, cancel)
			if cutOff {
				_, err = conn.Database().Collection("c").Find(ctx, bson.M{})
				wantError(t, err, "canceled")
			}
			<-ctx.Done()
			conn.Close()
		}
		equal(t, "overloaded", tn.reg.Info().Servers[0].Overloaded, cutOff)
		equal(t, "dials", stats(tn.reg).Dials, 1)
	}
}
