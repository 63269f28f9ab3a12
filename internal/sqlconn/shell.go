package sqlconn

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"sync"
)

// Only a *sql.DB can make a *sql.Conn. A lasting one would keep a goroutine past
// Shutdown, and hold for good each Conn whose Rows were forgotten. One for each Conn
// would wake a thread for that goroutine. So a short-lived one makes a batch.
const shellsPerDB = 32

// shell is a *sql.Conn that waits for its virtual connection. It serves only once.
type shell struct {
	*virtual
	conn *sql.Conn
}

var shells sync.Pool // of unused *shell

// wrap returns v as a *sql.Conn.
func wrap(v *virtual) *sql.Conn {
	s, ok := shells.Get().(*shell)
	if !ok {
		s = makeShells()
	}
	s.virtual = v
	return s.conn
}

// makeShells stocks shells, and returns one more.
func makeShells() *shell {
	maker := new(shellMaker)
	db := sql.OpenDB(maker)
	defer db.Close() // This leaves the connections in use alone.
	for i := 1; ; i++ {
		s := new(shell)
		maker.next = s
		s.conn, _ = db.Conn(context.Background()) // It cannot fail, since Connect cannot.
		if i == shellsPerDB {
			return s
		}
		shells.Put(s)
	}
}

type shellMaker struct{ next *shell }

func (m *shellMaker) Connect(context.Context) (driver.Conn, error) { return m.next, nil }
func (*shellMaker) Driver() driver.Driver                          { return nil }
