package mongo

import (
	"io"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/pconn/pconn/drivers/mongo/internal/shim"
)

// socket is one of a client's sockets, below TLS.
type socket struct {
	shim.Droppable
	owner *sockets

	awaiting atomic.Bool // A read is under way, or has failed.
	closed   atomic.Bool
	freeing  sync.Once
}

func (s *socket) Read(p []byte) (int, error) {
	s.awaiting.Store(true)
	if s.closed.Load() {
		return 0, net.ErrClosed
	}
	n, err := s.Conn.Read(p)
	s.awaiting.Store(err != nil)
	if n > 0 {
		s.owner.answered.Store(true)
	}
	return n, err
}

// Close keeps the socket's room until the server has closed its end too, since the server
// counts it until then. One that is busy with a command, or silent, would not do so soon.
func (s *socket) Close() error {
	if s.closed.Swap(true) {
		return nil
	}
	half, ok := s.Conn.(interface{ CloseWrite() error })
	worthWaiting := ok && !s.awaiting.Load()
	if !worthWaiting || half.CloseWrite() != nil {
		s.hangUp()
		return nil
	}
	go func() {
		defer s.hangUp()
		defer time.AfterFunc(disconnectTimeout, s.hangUp).Stop()
		_ = s.SetReadDeadline(time.Time{})
		_, _ = io.Copy(io.Discard, s.Conn)
	}()
	return nil
}

func (s *socket) hangUp() {
	s.freeing.Do(func() {
		_ = s.Conn.Close() // Nothing is left to flush.
		s.owner.free(s)
	})
}
