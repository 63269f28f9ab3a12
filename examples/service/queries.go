package main

import (
	"context"
	"database/sql"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"
)

// queries has the shape that sqlc generates. It knows nothing of tenants or of pconn: the
// context decides where a statement runs.
type queries struct{ db *sql.DB }

func (q queries) createOrder(ctx context.Context, cents int) (id int64, err error) {
	result, err := q.db.ExecContext(ctx, "INSERT INTO orders (cents) VALUES (?)", cents)
	if err != nil {
		return 0, err
	}
	return result.LastInsertId()
}

func (q queries) countOrders(ctx context.Context) (orders int64, err error) {
	err = q.db.QueryRowContext(ctx, "SELECT COUNT(*) FROM orders").Scan(&orders)
	return orders, err
}

// revenue sleeps, to stand for a slow query.
func (q queries) revenue(ctx context.Context) (cents int64, err error) {
	var slept int
	err = q.db.QueryRowContext(ctx, "SELECT COALESCE(SUM(cents), 0), SLEEP(1) FROM orders").Scan(&cents, &slept)
	return cents, err
}

// countVisit adds a visit, and returns how many there have been.
func countVisit(ctx context.Context, db *mongo.Database) (int64, error) {
	var counter struct{ Visits int64 }
	upsert := options.FindOneAndUpdate().SetUpsert(true).SetReturnDocument(options.After)
	increment := bson.M{"$inc": bson.M{"visits": 1}}
	err := db.Collection("counters").FindOneAndUpdate(ctx, bson.M{"_id": "home"}, increment, upsert).Decode(&counter)
	return counter.Visits, err
}
