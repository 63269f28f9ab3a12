package main

import (
	"context"
	"fmt"
	"maps"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/pconn/pconn/drivers/mongo"
	"github.com/pconn/pconn/drivers/mysql"
	"github.com/pconn/pconn/internal/testing/must"
	"github.com/pconn/pconn/internal/testing/server"
	"github.com/pconn/pconn/pool"
)

// counts are by user, and have no zeros.
type counts map[string]int

func testGaugesMatchConnectionLists(t *testing.T, s *stack, reg *pool.Registry) {
	// The demo has left the service with idle connections. These are in use beside them.
	const holder = "holder"
	must.OK(t, s.mysqlA.CreateAccount(t.Context(), holder, s.password, holder))
	must.OK(t, s.mongo.CreateUser(t.Context(), holder, s.password, holder))
	opts := pool.Options{Registry: reg}
	sqlSource := must.Get(mysql.New(mysql.Config{DSN: s.mysqlA.DSN(holder, s.password, holder), Pool: opts}))(t)
	mongoSource := must.Get(mongo.New(mongo.Config{URI: s.mongo.URI(holder, s.password, holder), Pool: opts}))(t)
	for range 3 {
		sqlConn, err := sqlSource.Connect(t.Context())
		must.OK(t, err)
		defer sqlConn.Close()
		mongoConn, err := mongoSource.Connect(t.Context())
		must.OK(t, err)
		defer mongoConn.Close()
	}

	for driver, list := range map[string]func(context.Context) (counts, error){"mysql": s.mysqlConnections, "mongo": s.mongoConnections} {
		addr := map[string]string{"mysql": s.mysqlA.Addr, "mongo": s.mongo.Addr}[driver]
		err := server.Poll(t.Context(), func(ctx context.Context) error {
			listed, err := list(ctx)
			if err != nil {
				return err
			}
			sockets := 0
			for _, n := range listed {
				sockets += n
			}
			delete(listed, "") // MongoDB's monitors are sockets, but not connections.
			if listed[holder] == 0 || listed[serviceAccount] == 0 {
				return fmt.Errorf("the server lists only %v", listed)
			}
			if driver == "mongo" {
				listed[serviceAccount] = 1 // A shared client is one connection, however many sockets it has.
			}
			for expr, want := range map[string]counts{
				`sum by (user) (pconn_connections_in_use{server=%q} + pconn_connections_in_pool) > 0`: listed,
				`sum by (user) (pconn_connections_in_use{server=%q}) > 0`:                             {holder: 3},
				`sum(pconn_server_sockets{server=%q})`:                                                {"": sockets},
			} {
				samples, err := s.prometheus.Query(ctx, fmt.Sprintf(expr, addr))
				got := counts{}
				for _, sample := range samples {
					got[sample.Labels["user"]] = int(sample.Value)
				}
				if err != nil || !maps.Equal(got, want) {
					return fmt.Errorf("%s is %v (%v), want %v", expr, got, err, want)
				}
			}
			t.Logf("%s: %d sockets, %v", driver, sockets, listed)
			return nil
		})
		if err != nil {
			t.Errorf("%s: %v", driver, err)
		}
	}
}

func (s *stack) mysqlConnections(ctx context.Context) (counts, error) {
	rows, err := s.mysqlA.Admin.QueryContext(ctx, "SELECT user FROM information_schema.processlist WHERE host LIKE '127.0.0.1:%'")
	if err != nil {
		return nil, err
	}
	defer rows.Close()
	listed := counts{}
	for rows.Next() {
		var user string
		if err := rows.Scan(&user); err != nil {
			return nil, err
		}
		listed[user]++
	}
	return listed, rows.Err()
}

func (s *stack) mongoConnections(ctx context.Context) (counts, error) {
	cursor, err := s.mongo.Admin.Database("admin").Aggregate(ctx, bson.A{
		bson.M{"$currentOp": bson.M{"allUsers": true, "idleConnections": true}},
		bson.M{"$match": bson.M{"client": bson.M{"$exists": true}, "appName": bson.M{"$ne": "testserver"}}},
		bson.M{"$project": bson.M{"user": bson.M{"$first": "$effectiveUsers.user"}}},
	})
	if err != nil {
		return nil, err
	}
	var sockets []struct{ User string }
	err = cursor.All(ctx, &sockets)
	listed := counts{}
	for _, socket := range sockets {
		listed[socket.User]++
	}
	return listed, err
}
