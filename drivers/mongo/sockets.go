package mongo

import (
	"context"
	"errors"
	"maps"
	"net"
	"slices"
	"sync"
	"sync/atomic"

	"go.mongodb.org/mongo-driver/v2/mongo/options"
)

type dialFunc func(ctx context.Context, network, address string) (net.Conn, error)

func (f dialFunc) DialContext(ctx context.Context, network, address string) (net.Conn, error) {
	return f(ctx, network, address)
}

// sockets holds one client's sockets to its weight and its spares. The driver's own limit
// does not, since it opens a replacement before it has closed the old socket.
type sockets struct {
	dialer options.ContextDialer
	grow   func(weight int) error
	freed  func() // is called after each socket has been closed; may be nil
	closed context.Context
	cancel context.CancelFunc

	answered atomic.Bool // A server has sent something.

	mu     sync.Mutex
	open   map[*socket]struct{}
	taken  int // open or being dialed; never above weight + spares
	weight int // what the budget has granted
	spares int // what it has lent beyond that
	needed int // what the members add up to
	room   chan struct{}
}

func newSockets(dialer options.ContextDialer, grow func(weight int) error) *sockets {
	s := &sockets{dialer: dialer, grow: grow, open: map[*socket]struct{}{}, room: make(chan struct{})}
	if dialer == nil {
		s.dialer = &net.Dialer{}
	}
	s.closed, s.cancel = context.WithCancel(context.Background())
	return s
}

// need asks the budget to raise the client's weight. A lower weight gives nothing back.
func (s *sockets) need(weight int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.needed = weight
	_ = s.growLocked() // A dial that finds no room asks again.
}

func (s *sockets) growLocked() error {
	if s.needed <= s.weight {
		return nil
	}
	if err := s.grow(s.needed); err != nil {
		return err
	}
	s.weight = s.needed
	s.announceRoomLocked()
	return nil
}

func (s *sockets) announceRoomLocked() {
	close(s.room)
	s.room = make(chan struct{})
}

func (s *sockets) dial(ctx context.Context, network, address string) (net.Conn, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(s.closed, cancel)()
	if err := s.take(ctx); err != nil {
		return nil, err
	}
	sock := &socket{owner: s}
	err := recovered(ctx, "the dialer", func(ctx context.Context) (err error) {
		if sock.Conn, err = s.dialer.DialContext(ctx, network, address); err == nil && sock.Conn == nil {
			err = errors.New("the dialer returned neither a socket nor an error")
		}
		return err
	})
	if err != nil {
		s.free(sock)
		return nil, err
	}
	s.mu.Lock()
	s.open[sock] = struct{}{}
	s.mu.Unlock()
	if s.closed.Err() != nil { // The client was closed during the dial, and close may not have seen this socket.
		sock.hangUp()
		return nil, net.ErrClosed
	}
	return sock, nil
}

func (s *sockets) take(ctx context.Context) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	for s.closed.Err() == nil {
		if s.taken < s.weight+s.spares {
			s.taken++
			return nil
		}
		room := s.room
		if err := s.growLocked(); err != nil {
			return err
		}
		s.mu.Unlock()
		select {
		case <-room:
		case <-ctx.Done():
		}
		s.mu.Lock()
		if ctx.Err() != nil {
			return ctx.Err()
		}
	}
	return net.ErrClosed
}

func (s *sockets) free(sock *socket) {
	s.mu.Lock()
	delete(s.open, sock)
	s.taken--
	s.announceRoomLocked()
	s.mu.Unlock()
	if s.freed != nil {
		s.freed()
	}
}

func (s *sockets) addSpare() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.spares++
	s.announceRoomLocked()
}

// removeSpare fails while the socket that had the room is still closing.
func (s *sockets) removeSpare() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.taken >= s.weight+s.spares {
		return false
	}
	s.spares--
	return true
}

func (s *sockets) list() []*socket {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Collect(maps.Keys(s.open))
}

// close closes every socket at once, and refuses new ones.
func (s *sockets) close() {
	s.cancel()
	for _, sock := range s.list() {
		sock.hangUp()
	}
}

// drain returns once every socket is closed.
func (s *sockets) drain() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for len(s.open) > 0 {
		room := s.room
		s.mu.Unlock()
		<-room
		s.mu.Lock()
	}
}
