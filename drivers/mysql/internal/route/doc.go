// Package route follows a list of MySQL hosts, and lends each caller a connection to the
// one that suits it. It chooses before anything is sent, so it never replays a statement or
// moves a transaction. It speaks no SQL: a [Lender] borrows from a host, and a [Probe] reads one.
//
//	driver.go    what it needs of the driver
//	cluster.go   what all sources of one list share, under one mutex
//	call.go      one checkout, and its waiting
//	choose.go    which host a caller visits next
//	outcome.go   the end of a visit: check the choice, or fall back
//	watch.go     the time during which the hosts are read, and when a reading is due
//	watcher.go   when one host is read, and with which account
//	attempt.go   one reading, and what follows from it
//	refusals.go  the passwords that must not be tried again
//	pulse.go     what tenants find out about a server in passing
//	roles/       every rule about roles and lag, with no lock, clock or I/O
//	gtid/        sets of transactions
//
// It holds nothing for a source between that source's checkouts, unless a host is being read
// with its account.
package route
