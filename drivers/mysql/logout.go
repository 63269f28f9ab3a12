package mysql

import (
	"sync/atomic"
	"time"
)

// A server counts a connection until it has closed its own end, so a slot waits for that.
// The wait must be long for a busy server, or its count passes the budget. It must be short
// for a dead socket, whose replacement needs the slot. The latest logins tell which is likelier.
const (
	minLogOutWait = 100 * time.Millisecond
	maxLogOutWait = time.Second
	// loginsPerLogOut allows for a close that meets a longer queue than the logins did.
	loginsPerLogOut = 4
)

// loginPace is how long the slowest of a server's latest logins took.
type loginPace struct{ slowest atomic.Int64 }

// note adds a login. Each makes the earlier ones count for an eighth less. Of two at the same
// moment one may be lost, which does no harm.
func (p *loginPace) note(took time.Duration) {
	p.slowest.Store(max(int64(took), p.slowest.Load()/8*7))
}

func (p *loginPace) logOutWait() time.Duration {
	return min(max(loginsPerLogOut*time.Duration(p.slowest.Load()), minLogOutWait), maxLogOutWait)
}

// logOut returns with the socket closed. It first waits for the server to close its end.
func (s *session) logOut() {
	defer time.AfterFunc(s.connector.server.pace.logOutWait(), s.hangUp).Stop()
	if s.socket != nil && s.conn.IsValid() {
		s.socket.lingers.Store(true)
	}
	_ = s.conn.Close()
	s.hangUp() // After a cancellation, the driver leaves that to another goroutine.
}

// hangUp closes the socket, which ends any call that is in progress.
func (s *session) hangUp() {
	s.hungUp.Store(true)
	if s.socket != nil {
		s.socket.hangUp()
	}
}
