package mysql_test

import (
	"context"
	"fmt"
	"log"
	"os"
	"time"

	"github.com/pconn/pconn/drivers/mysql"
	"github.com/pconn/pconn/pool"
)

func ExampleConnect() {
	ctx := context.Background()
	conn, err := mysql.Connect(ctx, os.Getenv("MYSQL_DSN"))
	if err != nil {
		log.Print(err)
		return
	}
	defer conn.Close()

	var version string
	err = conn.QueryRowContext(ctx, "SELECT VERSION()").Scan(&version)
	fmt.Println(version, err)
}

func ExampleNew() {
	src, err := mysql.New(mysql.Config{
		DSN:      "mysql://DB.example/shop",
		User:     "app",
		Password: "p@ss/word",
		Pool:     pool.Options{MaxOpen: 8, PingAfter: time.Second},
	})
	if err != nil {
		log.Fatal(err)
	}
	db := src.OpenDB()
	defer db.Close()
	fmt.Println(src.Key())
	// Output: mysql app@db.example:3306/shop
}
