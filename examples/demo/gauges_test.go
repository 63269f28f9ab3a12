package main

import (
	"context"
	"fmt"
	"maps"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/pconn/pconn/drivers/mongo"
	"github.com/pconn/pconn/drivers/mysql"
	"github.com/pconn/pconn/examples/internal/shop"
	"github.com/pconn/pconn/internal/testing/must"
	"github.com/pconn/pconn/internal/testing/server"
	"github.com/pconn/pconn/pool"
)

// counts are by user, and have no zeros.
type counts map[string]int

func testGaugesMatchConnectionLists(t *testing.T, s *stack) {
	// The earlier load has left idle connections. These are in use beside them.
	opts, user := pool.Options{Registry: s.shop.Registry}, shop.Tenant(1)
	sqlSource, err := mysql.New(mysql.Config{DSN: s.config.MySQLDSN, User: user, Password: s.config.Password, Database: user, Pool: opts})
	must.OK(t, err)
	mongoSource, err := mongo.New(mongo.Config{URI: s.config.MongoURI, User: shop.MongoUser, Password: s.config.Password, Database: user, Pool: opts})
	must.OK(t, err)
	for range 3 {
		sqlConn, err := sqlSource.Connect(t.Context())
		must.OK(t, err)
		defer sqlConn.Close()
		mongoConn, err := mongoSource.Connect(t.Context())
		must.OK(t, err)
		defer mongoConn.Close()
	}

	for driver, list := range map[string]func(context.Context) (counts, error){"mysql": s.mysqlConnections, "mongo": s.mongoConnections} {
		addr := map[string]string{"mysql": s.mysql.Addr, "mongo": s.mongo.Addr}[driver]
		holder := map[string]string{"mysql": user, "mongo": shop.MongoUser}[driver]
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
			if len(listed) == 0 || driver == "mysql" && len(listed) < 2 {
				return fmt.Errorf("the server lists only %v", listed)
			}
			for expr, want := range map[string]counts{
				`sum by (user) (pconn_connections_in_use{server=%q} + pconn_connections_in_pool) > 0`: listed,
				`sum by (user) (pconn_connections_in_use{server=%q}) > 0`:                             {holder: 3},
				`pconn_server_sockets{server=%q}`:                                                     {"": sockets},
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
	rows, err := s.mysql.Admin.QueryContext(ctx, "SELECT user FROM information_schema.processlist WHERE host LIKE '127.0.0.1:%'")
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
