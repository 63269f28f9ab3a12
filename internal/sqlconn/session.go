package sqlconn

import "context"

// Session is what a driver knows about one of its connections. Only Interrupt is
// ever called beside another method or a call on the connection.
type Session interface {
	// Ping checks the connection.
	Ping(ctx context.Context) error
	// Resume readies a connection that has been lent before. An error discards it.
	Resume(ctx context.Context, pinged bool) error
	// Sending announces a statement, or the start of a transaction. An error refuses it.
	Sending(s Statement, tx TxState) error
	// Watch returns the context for a borrower's call, and a function to run once the
	// call, its rows or its transaction are over. A driver that stops for nothing else
	// ends that context in Interrupt.
	Watch(ctx context.Context) (context.Context, context.CancelFunc)
	// Failed is told each error that a borrower gets. It reports whether the key's
	// connections have become useless, though they answer pings.
	Failed(err error, rowsOpen bool) (resetPool bool)
	// StatementsFull reports whether err says that the server can prepare no more.
	StatementsFull(err error) bool
	// AllowStatements returns how many of its prepared statements the connection may hold
	// while it is idle.
	AllowStatements(prepared int) int
	// Return ends a lease that has no open rows. It gets the verdict so far, which is Dirty
	// under an open sql.Tx, and returns the final one.
	Return(v Verdict) Verdict
	// Interrupt makes the call in progress fail, and gives up its work.
	Interrupt()
	// Close closes the connection.
	Close() error
}

// Statement is SQL on its way to the server. The zero value starts a transaction.
type Statement struct {
	Text string
	// Notable means that Source.Screen found more in it than ordinary work.
	Notable bool
	// Unseen stands for whatever a caller of Raw sends.
	Unseen bool
}

// TxState says which kind of sql.Tx is open.
type TxState uint8

// The kinds.
const (
	NoTx TxState = iota
	ReadWriteTx
	ReadOnlyTx
)

// Verdict says what becomes of a connection when its lease ends. A greater one is worse.
type Verdict uint8

const (
	// Reusable connections are lent again.
	Reusable Verdict = iota
	// Dirty connections work, but hold something that the next borrower must not meet.
	Dirty
	// Broken connections have failed, or their borrower has discarded them.
	Broken
)
