package compat

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/event"
	official "go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/pconn/pconn/drivers/mongo"
	"github.com/pconn/pconn/internal/testing/must"
	"github.com/pconn/pconn/internal/testing/server"
	"github.com/pconn/pconn/internal/testing/testreg"
	"github.com/pconn/pconn/pool"
)

type requestName struct{}

// commandLog is a command monitor that, as a tracer's does, finds the request in the context.
type commandLog struct {
	mu    sync.Mutex
	lines []string
}

func (l *commandLog) options() *options.ClientOptions {
	note := func(ctx context.Context, what, command, database string) {
		l.mu.Lock()
		defer l.mu.Unlock()
		if request := ctx.Value(requestName{}); request != nil {
			l.lines = append(l.lines, fmt.Sprintln(request, what, command, database))
		}
	}
	return options.Client().SetMonitor(&event.CommandMonitor{
		Started: func(ctx context.Context, e *event.CommandStartedEvent) {
			note(ctx, "started", e.CommandName, e.DatabaseName)
		},
		Succeeded: func(ctx context.Context, e *event.CommandSucceededEvent) {
			note(ctx, "succeeded", e.CommandName, e.DatabaseName)
		},
		Failed: func(ctx context.Context, e *event.CommandFailedEvent) {
			note(ctx, "failed", e.CommandName, e.DatabaseName)
		},
	})
}

func TestMongoCommandMonitorSeesEachRequestAsWithThePlainDriver(t *testing.T) {
	srv := server.Start(t, server.MongoConfig{})
	must.OK(t, srv.CreateUser(t.Context(), "app", "pw", "admin", "readWriteAnyDatabase"))
	uri := srv.URI("app", "pw", "admin")
	type opener func(ctx context.Context, database string) (db *official.Database, done func() error)
	serve := func(open opener) {
		for _, tenant := range []string{"acme", "zenith", "acme"} {
			ctx := context.WithValue(t.Context(), requestName{}, "for "+tenant)
			db, done := open(ctx, tenant)
			must.Get(db.Collection("orders").InsertOne(ctx, bson.M{}))(t)
			if db.RunCommand(ctx, bson.M{"nonsense": 1}).Err() == nil {
				t.Error("the server took an unknown command")
			}
			must.OK(t, done())
		}
	}

	var want commandLog
	client := must.Get(official.Connect(want.options().ApplyURI(uri)))(t)
	serve(func(_ context.Context, database string) (*official.Database, func() error) {
		return client.Database(database), func() error { return nil }
	})
	must.OK(t, client.Disconnect(t.Context()))
	if len(want.lines) != 12 {
		t.Fatalf("with the plain driver: %q", want.lines)
	}

	var got commandLog
	parent := must.Get(mongo.New(mongo.Config{URI: uri, Driver: got.options(), Pool: pool.Options{Registry: testreg.New(t, pool.Config{})}}))(t)
	source := func(database string) *mongo.Source {
		return must.Get(parent.Tenant(mongo.Tenant{Database: database}))(t)
	}
	serve(func(ctx context.Context, database string) (*official.Database, func() error) {
		conn := must.Get(source(database).Connect(ctx))(t)
		return conn.Database(), conn.Close
	})
	serve(func(ctx context.Context, database string) (*official.Database, func() error) {
		shared := must.Get(source(database).Share(ctx))(t)
		return shared.Database(), shared.Close
	})
	if !slices.Equal(got.lines, slices.Concat(want.lines, want.lines)) {
		t.Errorf("by Connect, then by Share:\n%s\nwith the plain driver:\n%s", got.lines, want.lines)
	}
}
