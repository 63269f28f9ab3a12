package mongo_test

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	official "go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"
	"go.mongodb.org/mongo-driver/v2/mongo/readconcern"
	"go.mongodb.org/mongo-driver/v2/mongo/readpref"

	"github.com/pconn/pconn/drivers/mongo"
	"github.com/pconn/pconn/internal/testing/must"
	"github.com/pconn/pconn/internal/testing/probe"
	"github.com/pconn/pconn/internal/testing/server"
	"github.com/pconn/pconn/pool"
)

func newSetTenant(t *testing.T, set *server.ReplicaSet) *tenant {
	t.Helper()
	primary, err := set.Primary(t.Context())
	must.OK(t, err)
	tn := newTenant(t, primary)
	for _, member := range set.Members {
		server.Eventually(t, "the member knows the user", func() bool {
			return member.Admin.Database("admin").Collection("system.users").FindOne(t.Context(), bson.M{"user": tn.name}).Err() == nil
		})
	}
	tn.URI = set.URI(tn.name, password, tn.name) + "&w=majority&appName=" + tn.name
	return tn
}

// stepDown hands the primary's role over, and returns once another member has it.
func stepDown(t *testing.T, set *server.ReplicaSet) {
	t.Helper()
	old, err := set.Primary(t.Context())
	must.OK(t, err)
	server.Eventually(t, "another member is primary", func() bool {
		// It fails while no secondary has caught up, and once the member has stepped down.
		_, _ = run(t.Context(), old.Admin.Database("admin"), "replSetStepDown", 3, bson.E{Key: "secondaryCatchUpPeriodSecs", Value: 2})
		primary, err := set.Primary(t.Context())
		return err == nil && primary != old
	})
}

func TestReplicaSet(t *testing.T) {
	set := server.Start(t, server.ReplicaSetConfig{Flags: cheapLogins})

	t.Run("one seed grows to all members", func(t *testing.T) {
		tn := newSetTenant(t, set)
		// The seed is an alias, which the driver drops for the member's own name.
		alias := strings.Replace(set.Members[1].Addr, "127.0.0.1", "localhost", 1)
		tn.URI = "mongodb://" + tn.name + ":" + password + "@" + alias + "/" + tn.name + "?appName=" + tn.name
		tn.Pool.MaxOpen = 3
		var counter probe.Sockets
		tn.Dial = func(ctx context.Context, network, address string) (net.Conn, error) {
			return counter.Dial(ctx, network, strings.Replace(address, "localhost", "127.0.0.1", 1))
		}
		src := tn.source(t)

		must.OK(t, tn.reg.SetMaxConnsPerServer(5))
		if err := request(t.Context(), exclusive, src); !errors.Is(err, pool.ErrTooHeavy) {
			t.Fatalf("six sockets in a budget of five: got %v, want ErrTooHeavy", err)
		}
		equal(t, "within the budget", counter.Peak() <= 5, true)
		must.OK(t, tn.reg.SetMaxConnsPerServer(9))
		must.OK(t, request(t.Context(), exclusive, src))
		equal(t, "weight", tn.reg.Info().Sockets, 6)
		// The shared client starts at 3, and has to take the idle one's room to grow to 9.
		must.OK(t, request(t.Context(), shared, src))
		equal(t, "weight", tn.reg.Info().Sockets, 9)
		equal(t, "within the budget", counter.Peak() <= 9, true)
	})

	t.Run("idle clients notice a step-down", func(t *testing.T) {
		tn := newSetTenant(t, set)
		tn.URI += "&heartbeatFrequencyMS=600000"
		src := tn.source(t)
		var conns []*mongo.Conn
		for range 3 {
			conn := connect(t, src)
			must.OK(t, write(t.Context(), conn.Database()))
			conns = append(conns, conn)
		}
		for _, conn := range conns {
			conn.Close()
		}
		stepDown(t, set)
		for range 3 {
			must.OK(t, write(t.Context(), connect(t, src).Database()))
		}
	})

	t.Run("spare sockets to secondaries are given up", func(t *testing.T) { testSpareOnASecondary(t, set) })
	t.Run("a member joins", func(t *testing.T) { testNewMember(t, set) })
	t.Run("failover", func(t *testing.T) { testFailover(t, set) })
}

// testNewMember adds a third member under clients whose budget has room for it, and
// under others whose budget has none.
func testNewMember(t *testing.T, set *server.ReplicaSet) {
	roomy, tight := newSetTenant(t, set), newSetTenant(t, set)
	primary, admin := roomy.srv, roomy.srv.Admin.Database("admin")
	reply, err := run(t.Context(), admin, "replSetGetConfig", 1)
	must.OK(t, err)
	var all []bson.M
	must.OK(t, reply.Lookup("config", "members").Unmarshal(&all))
	version := reply.Lookup("config", "version").AsInt64()
	reconfigure := func(members []bson.M) {
		version++
		config := bson.M{"_id": set.Name, "version": version, "members": members, "settings": reply.Lookup("config", "settings")}
		must.OK(t, server.Poll(t.Context(), func(ctx context.Context) error {
			_, err := run(ctx, admin, "replSetReconfig", config)
			return err
		}))
	}
	newcomer := slices.IndexFunc(set.Members, func(m *server.Mongo) bool { return m != primary })
	reconfigure(slices.Delete(slices.Clone(all), newcomer, newcomer+1))

	const perMember = 2 + 3 // An exclusive client and a shared one.
	var counter probe.Sockets
	tight.Dial = counter.Dial
	must.OK(t, tight.reg.SetMaxConnsPerServer(2*perMember))
	var held []handle
	var src *mongo.Source
	for _, tn := range []*tenant{roomy, tight} {
		tn.URI = primary.URI(tn.name, password, tn.name) + "?heartbeatFrequencyMS=500"
		src = tn.source(t)
		held = append(held, connect(t, src), share(t, src))
		equal(t, "weight with two members", tn.reg.Info().Sockets, 2*perMember)
	}
	reconfigure(all)
	server.Eventually(t, "the clients have grown", func() bool { return roomy.reg.Info().Sockets == 3*perMember })
	server.Eventually(t, "the clients without room watch the newcomer", func() bool { return counter.Peak() >= 4+6 })
	for _, h := range held {
		must.OK(t, errors.Join(write(t.Context(), h.Database()), h.Close()))
	}
	must.OK(t, request(t.Context(), shared, src))
	equal(t, "weight of a shared client alone", tight.reg.Info().Sockets, 3*3)
	equal(t, "within the budget", counter.Peak() <= 2*perMember, true)
	server.Eventually(t, "the newcomer is a secondary", func() bool {
		hello, _ := run(t.Context(), set.Members[newcomer].Admin.Database("admin"), "hello", 1)
		secondary, _ := hello.Lookup("secondary").BooleanOK()
		return secondary
	})
}

// testFailover steps the primary down and then kills the next, under load.
func testFailover(t *testing.T, set *server.ReplicaSet) {
	const budget = 3*4 + 5*6 // The shared client and five exclusive ones.
	tn := newSetTenant(t, set)
	must.OK(t, tn.reg.SetMaxConnsPerServer(budget))
	var counter probe.Sockets
	tn.Dial, tn.Pool.MaxOpen = counter.Dial, 2
	writers, readers := tn.source(t), tn.source(t)
	held := share(t, writers)
	onSecondary := options.Collection().SetReadPreference(readpref.SecondaryPreferred())

	var lastID, reads, exclusiveWrites, sharedWrites atomic.Int64
	var acknowledged sync.Map
	insert := func(h handle, count *atomic.Int64) {
		id := lastID.Add(1)
		// A write may fail in the moment of the failover. Only an acknowledged one must last.
		if _, err := h.Database().Collection("log").InsertOne(t.Context(), bson.M{"_id": id}); err == nil {
			acknowledged.Store(id, true)
			count.Add(1)
		}
	}
	ctx, stop := context.WithCancel(t.Context())
	var load sync.WaitGroup
	defer load.Wait()
	defer stop()
	repeat := func(src *mongo.Source, work func(*mongo.Conn)) {
		load.Go(func() {
			for ctx.Err() == nil {
				conn, err := src.Connect(t.Context())
				if err != nil {
					t.Errorf("checkout: %v", err)
					return
				}
				work(conn)
				conn.Close()
				time.Sleep(5 * time.Millisecond)
			}
		})
	}
	for range 2 {
		repeat(writers, func(conn *mongo.Conn) {
			insert(conn, &exclusiveWrites)
			insert(held, &sharedWrites)
		})
		repeat(readers, func(conn *mongo.Conn) {
			err := conn.Database().Collection("c", onSecondary).FindOne(t.Context(), row).Err()
			if !errors.Is(err, official.ErrNoDocuments) {
				t.Errorf("secondary read: %v", err)
			}
			reads.Add(1)
		})
	}
	progress := func(what string, counts ...*atomic.Int64) {
		t.Helper()
		for _, count := range counts {
			from := count.Load()
			server.Eventually(t, what, func() bool { return count.Load() > from+10 || t.Failed() })
		}
	}
	progress("work begins", &reads, &exclusiveWrites, &sharedWrites)
	stepDown(t, set)
	progress("work resumes after the step-down", &reads, &exclusiveWrites, &sharedWrites)

	// Frozen members stand for no election, so the set has no primary for as long as it takes.
	primary, err := set.Primary(ctx)
	must.OK(t, err)
	survivors := slices.DeleteFunc(slices.Clone(set.Members), func(m *server.Mongo) bool { return m == primary })
	freeze := func(seconds int) {
		for _, member := range survivors {
			_, err := run(ctx, member.Admin.Database("admin"), "replSetFreeze", seconds)
			must.OK(t, err)
		}
	}
	freeze(600)
	primary.Kill()
	readers.Reset() // So that dials are seen to work without a primary too.
	progress("secondary reads go on without a primary", &reads)
	freeze(0)
	progress("writes resume after the election", &exclusiveWrites, &sharedWrites)
	stop()
	load.Wait()

	log := held.Database().Collection("log", options.Collection().SetReadConcern(readconcern.Majority()))
	var stored []int64
	must.OK(t, log.Distinct(t.Context(), "_id", bson.M{}).Decode(&stored))
	for id := range acknowledged.Range {
		if !slices.Contains(stored, id.(int64)) {
			t.Errorf("the acknowledged write %d is lost", id)
		}
	}
	if counter.Peak() > budget {
		t.Errorf("%d sockets at once, in a budget of %d", counter.Peak(), budget)
	}
}

func TestMongos(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must.OK(t, err)
	balanced := listener.Addr().(*net.TCPAddr)
	must.OK(t, listener.Close())
	router := server.Start(t, server.MongosConfig{Flags: []string{fmt.Sprint("--setParameter=loadBalancerPort=", balanced.Port)}})
	t.Run("behind a load balancer", func(t *testing.T) { testLoadBalanced(t, newTenant(t, router.Mongo), balanced.String()) })

	tn := newTenant(t, router.Mongo)
	rows, src := tn.fill(t), tn.source(t)
	for range 20 {
		must.OK(t, request(t.Context(), exclusive, src))
	}
	equal(t, "dials", stats(tn.reg).Dials, 1)
	equal(t, "weight", tn.reg.Info().Sockets, 2)

	// The write would wait a minute for the orphaned transaction's lock.
	conn := connect(t, src)
	lockRow(t, conn.Database().Collection("c"))
	conn.Close()
	ctx, cancel := context.WithTimeout(t.Context(), 30*time.Second)
	defer cancel()
	held := share(t, src)
	_, err = held.Database().Collection("c").UpdateOne(ctx, row, increment)
	must.OK(t, err)
	equal(t, "the row", valueOf(t, rows), 1)

	warm(t, src, 2)
	router.Kill()
	must.OK(t, router.Start(t.Context()))
	for _, borrow := range borrowers {
		must.OK(t, request(t.Context(), borrow, src))
	}
}
