// Package mongo hands out persistent MongoDB connections, as clients of the
// official driver.
//
//	conn, err := mongo.Connect(ctx, "mongodb://app:secret@db.example/shop")
//	if err != nil {
//		return err
//	}
//	defer conn.Close() // back to the pool
//	err = conn.Database().Collection("orders").FindOne(ctx, filter).Decode(&order)
//
// A [Conn] is one caller's alone, and runs one operation at a time. For concurrent
// use, change streams, or a client that lives as long as the process, there is
// [Source.Share]. Both count their sockets, monitors included, against the budgets
// of a [pool.Registry].
//
// A client, database or collection must not be used after the Close of the Conn or
// [Shared] that it came from: it then reaches the next borrower's client.
package mongo
