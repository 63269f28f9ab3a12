package sqlpool_test

import (
	"fmt"
	"log"

	"github.com/pconn/pconn/drivers/sqlpool"
	"github.com/pconn/pconn/keyhash"
)

func Example() {
	connector := new(fakeDB) // or any driver's, such as pgx's stdlib.GetConnector(config)
	src, err := sqlpool.New(sqlpool.Config{
		Key:       keyhash.Key{Driver: "postgres", Hosts: []string{"db.example:5432"}, User: "app", Database: "shop"},
		Connector: connector,
	})
	if err != nil {
		log.Fatal(err)
	}
	defer src.Reset()

	// The connection outlives each *sql.DB.
	for range 3 {
		db := src.OpenDB()
		if _, err := db.Exec("UPDATE items SET sold = sold + ?", 1); err != nil {
			log.Print(err)
		}
		db.Close()
	}
	fmt.Println(src, "dialed", connector.dials, "time")
	// Output: postgres app@db.example:5432/shop dialed 1 time
}
