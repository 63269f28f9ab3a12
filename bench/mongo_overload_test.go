package bench

import (
	"context"
	"fmt"
	"testing"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/pconn/pconn/drivers/mongo"
	"github.com/pconn/pconn/internal/testing/load"
	"github.com/pconn/pconn/internal/testing/must"
	"github.com/pconn/pconn/internal/testing/server"
	"github.com/pconn/pconn/internal/testing/testreg"
	"github.com/pconn/pconn/pool"
)

// slowFinds makes the server take that long over each find.
func slowFinds(b *testing.B, srv *server.Mongo, d time.Duration) {
	must.OK(b, srv.Admin.Database("admin").RunCommand(b.Context(), bson.D{
		{Key: "configureFailPoint", Value: "failCommand"}, {Key: "mode", Value: "alwaysOn"},
		{Key: "data", Value: bson.M{"failCommands": bson.A{"find"}, "blockConnection": true, "blockTimeMS": d.Milliseconds()}},
	}).Err())
}

func BenchmarkMongoOverload(b *testing.B) {
	srv, uri := startMongo(b, nil)
	plain := func(b *testing.B, uri string) op {
		db := plainClient(b, uri).Database("shop")
		return func(ctx context.Context) error { return findIn(ctx, db) }
	}
	// compare measures the plain driver and pconn, each with a way of its own to the server.
	compare := func(name string, borrow mongoBorrower, measure func(b *testing.B, open func(uri string) op) float64) {
		versus(b, name,
			contender{"plain", func(b *testing.B) {
				b.ReportMetric(measure(b, func(uri string) op { return plain(b, uri) }), "figure")
			}},
			contender{"pconn", func(b *testing.B) {
				opts := pool.Options{Registry: testreg.New(b, pool.Config{})}
				b.ReportMetric(measure(b, func(uri string) op { return borrow.find(must.Get(mongo.New(mongo.Config{URI: uri, Pool: opts}))(b)) }), "figure")
			}})
	}

	slowFinds(b, srv, 20*time.Millisecond)
	for _, c := range []struct {
		times  float64
		hangUp bool
		by     string
	}{{2, false, "deadline"}, {5, false, "deadline"}, {2, true, "cancellation"}} {
		compare(fmt.Sprintf("%v times the capacity, by %s: part served", c.times, c.by), byConnect, func(b *testing.B, open func(string) op) float64 {
			do := open(uri + "?maxPoolSize=4")
			crowd(b, 4, 20, do)
			start := time.Now()
			crowd(b, 4, 100, do)
			capacity := 100 / time.Since(start).Seconds()
			plan := load.Plan{PerSecond: c.times * capacity, For: 3 * time.Second, Deadline: 300 * time.Millisecond, HangUp: c.hangUp}
			start = time.Now()
			served, _ := offer(plan, do)
			return served / time.Since(start).Seconds() / capacity
		})
	}

	slowFinds(b, srv, 300*time.Millisecond)
	for _, way := range []struct {
		name   string
		borrow mongoBorrower
	}{{"Connect", byConnect}, {"Share", byShare}} {
		compare("300 ms reads, 200 ms deadlines, 80 a second for 5 s, by "+way.name+": new sockets", way.borrow, func(b *testing.B, open func(string) op) float64 {
			link, uri := proxied(b, srv.Addr, uri)
			offer(load.Plan{PerSecond: 80, For: 5 * time.Second, Deadline: 200 * time.Millisecond}, open(uri))
			return float64(link.Stats().Accepted)
		})
	}
}
