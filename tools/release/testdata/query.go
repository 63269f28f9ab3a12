package main

import (
	"context"
	"crypto/rand"
	"fmt"
	"os"

	"github.com/pconn/pconn/drivers/mongo"
	"github.com/pconn/pconn/drivers/mysql"
	"github.com/pconn/pconn/pool"
)

// query reaches both databases through routers. On MySQL, only the route names the database acme.
func query(ctx context.Context) error {
	shard, err := mysql.New(mysql.Config{DSN: os.Getenv("DSN")})
	if err != nil {
		return err
	}
	db := mysql.NewRouter(func(_ context.Context, tenant string) (*mysql.Source, error) {
		return shard.Tenant(mysql.Tenant{Database: tenant})
	}).OpenDB()
	defer db.Close()
	ctx = pool.WithTenant(ctx, "acme")
	var name string
	if err := db.QueryRowContext(ctx, "SELECT DATABASE()").Scan(&name); err != nil {
		return err
	}
	fmt.Println("mysql:", name)

	documents, err := mongo.New(mongo.Config{URI: os.Getenv("URI")})
	if err != nil {
		return err
	}
	conn, err := mongo.NewRouter(func(context.Context, string) (*mongo.Source, error) { return documents, nil }).Connect(ctx)
	if err != nil {
		return err
	}
	defer conn.Close()
	items := conn.Database().Collection(rand.Text())
	if _, err := items.InsertOne(ctx, map[string]int{"n": 1}); err != nil {
		return err
	}
	n, err := items.CountDocuments(ctx, map[string]int{"n": 1})
	fmt.Println("mongo:", n, "document")
	return err
}
