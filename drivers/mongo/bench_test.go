package mongo_test

import (
	"context"
	"errors"
	"slices"
	"testing"
	"time"

	official "go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/pconn/pconn/drivers/mongo"
	"github.com/pconn/pconn/internal/testing/must"
	"github.com/pconn/pconn/internal/testing/server"
)

// BenchmarkBesideAPlainClient alternates each call with the plain client's, so that both
// meet the same load, and reports the ratio of their median times.
func BenchmarkBesideAPlainClient(b *testing.B) {
	ctx := context.Background()
	for name, srv := range map[string]*server.Mongo{"standalone": standalone.Get(b), "replica set": setOfOne.Get(b).Members[0]} {
		tn := newTenant(b, srv)
		plain, err := official.Connect(options.Client().ApplyURI(tn.URI))
		must.OK(b, err)
		b.Cleanup(func() { must.OK(b, plain.Disconnect(ctx)) })
		b.Cleanup(newSource(b, mongo.Config{URI: tn.URI}).Reset)
		plainRows := plain.Database(tn.name).Collection("c")
		_, err = plainRows.InsertOne(ctx, row)
		must.OK(b, err)
		plainPing := func() error { return plain.Ping(ctx, nil) }
		plainFind := func() error { return plainRows.FindOne(ctx, row).Err() }

		tn.Pool.PingAfter = time.Second
		src := tn.source(b)
		sharedRows := share(b, src).Database().Collection("c")
		compare(b, name+"/Connect", plainPing, func() error {
			conn, err := mongo.Connect(ctx, tn.URI)
			if err != nil {
				return err
			}
			return conn.Close()
		})
		compare(b, name+"/FindOne with PingAfter", plainFind, func() error {
			conn, err := src.Connect(ctx)
			if err != nil {
				return err
			}
			return errors.Join(conn.Database().Collection("c").FindOne(ctx, row).Err(), conn.Close())
		})
		compare(b, name+"/FindOne on a held Share", plainFind, func() error { return sharedRows.FindOne(ctx, row).Err() })
	}
}

func compare(b *testing.B, name string, plain, pooled func() error) {
	b.Run(name, func(b *testing.B) {
		var times [2][]time.Duration
		for b.Loop() {
			for i, call := range []func() error{plain, pooled} {
				start := time.Now()
				err := call()
				times[i] = append(times[i], time.Since(start))
				must.OK(b, err)
			}
		}
		median := func(d []time.Duration) float64 {
			slices.Sort(d)
			return float64(d[len(d)/2])
		}
		b.ReportMetric(median(times[1]), "ns/op")
		b.ReportMetric(median(times[1])/median(times[0]), "x-plain")
	})
}
