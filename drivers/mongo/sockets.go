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

// sockets holds one client's sockets to its weight. The driver's own limit does not,
// since it opens a replacement before it has closed the old socket.
type sockets struct {
	dialer options.ContextDialer
	grow   func(weight int) error
	closed context.Context
	cancel context.CancelFunc

	answered  atomic.Bool  // A server has sent something.
	epoch     atomic.Int64 // a clock that is cheaper to read than the time
	condemned atomic.Int64 // sockets last heard before this epoch may not be written to

	mu     sync.Mutex
	open   map[*socket]struct{}
	taken  int // open or being dialed; never above weight
	weight int // what the budget has granted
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

// need asks the budget for a weight, and never gives any back.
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
	sock.heard.Store(s.epoch.Load())
	s.mu.Lock()
	s.open[sock] = struct{}{}
	s.mu.Unlock()
	if s.closed.Err() != nil { // Then close may have missed it.
		_ = sock.Close()
		return nil, net.ErrClosed
	}
	return sock, nil
}

func (s *sockets) take(ctx context.Context) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	for s.closed.Err() == nil {
		if s.taken < s.weight {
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
	defer s.mu.Unlock()
	delete(s.open, sock)
	s.taken--
	s.announceRoomLocked()
}

func (s *sockets) list() []*socket {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Collect(maps.Keys(s.open))
}

// granted returns the weight that the budget has granted.
func (s *sockets) granted() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.weight
}

// close closes every socket and refuses new ones.
func (s *sockets) close() {
	s.cancel()
	for _, sock := range s.list() {
		_ = sock.Close()
	}
}

// mark begins an epoch, for condemn.
func (s *sockets) mark() int64 { return s.epoch.Add(1) }

// condemn makes writes fail on the sockets that have been silent since a mark, until
// they hear from their server. The driver answers one such failure by dropping all of
// that server's idle sockets, while a timeout drops only its own. Operations under way
// are left alone.
func (s *sockets) condemn(mark int64) { s.condemned.Store(mark) }

var errCondemned = errors.New("pconn: the socket was given up after another to its server went silent")

type socket struct {
	net.Conn
	owner   *sockets
	heard   atomic.Int64 // the epoch of its last read
	closing sync.Once
}

func (s *socket) Read(p []byte) (int, error) {
	n, err := s.Conn.Read(p)
	if n > 0 {
		s.heard.Store(s.owner.epoch.Load())
		s.owner.answered.Store(true)
	}
	return n, err
}

func (s *socket) Write(p []byte) (int, error) {
	if s.heard.Load() < s.owner.condemned.Load() {
		return 0, errCondemned
	}
	return s.Conn.Write(p)
}

func (s *socket) Close() (err error) {
	s.closing.Do(func() {
		err = s.Conn.Close()
		s.owner.free(s)
	})
	return err
}
