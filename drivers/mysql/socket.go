package mysql

import (
	"bytes"
	"context"
	"encoding/binary"
	"io"
	"net"
	"sync"
	"sync/atomic"
	"syscall"
	"time"
)

// maxGreeting bounds the bytes in which the greeting's id is looked for.
const maxGreeting = 256

// socket is the network connection under the driver's.
type socket struct {
	net.Conn
	// lingers makes Close wait until the server has closed its end.
	lingers atomic.Bool

	greeted   atomic.Bool // the server has sent something
	listening bool        // for the greeting
	greeting  []byte      // its start

	firstUse sync.Once // by a write, or by closeIfSilent
	hasSent  bool

	mu         sync.Mutex
	cut        bool               // hangUp has been called
	leaveLogin context.CancelFunc // set while a login is protected from hangUp
}

func (s *socket) Write(p []byte) (int, error) {
	s.firstUse.Do(func() { s.hasSent = true })
	return s.Conn.Write(p)
}

// closeIfSilent closes the socket if nothing has been sent on it, and reports whether that is so.
func (s *socket) closeIfSilent() bool {
	s.firstUse.Do(func() { _ = s.Conn.Close() })
	return !s.hasSent
}

// hangUp closes the socket. If a login is protected, it only sends away whoever waits for
// that, and the socket is closed by unprotect.
func (s *socket) hangUp() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.cut = true
	if s.leaveLogin != nil {
		s.leaveLogin()
	} else {
		_ = s.Conn.Close()
	}
}

// protect keeps the socket open for a login. leave ends the wait for it.
func (s *socket) protect(leave context.CancelFunc) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.leaveLogin = leave
}

func (s *socket) unprotect() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.leaveLogin = nil
	if s.cut {
		_ = s.Conn.Close()
	}
}

// forDriver returns s with a SyscallConn method if it has one beneath it. Without
// that, the driver would stop looking for a close before it reuses a connection.
func (s *socket) forDriver() net.Conn {
	if raw, ok := s.Conn.(syscall.Conn); ok {
		return syscallSocket{s, raw}
	}
	return s
}

type syscallSocket struct {
	*socket
	syscall.Conn
}

func (s *socket) Read(p []byte) (int, error) {
	n, err := s.Conn.Read(p)
	if s.listening && n > 0 {
		s.greeted.Store(true)
		s.greeting = append(s.greeting, p[:min(n, maxGreeting)]...)
		_, complete := s.greetingID()
		s.listening = !complete && len(s.greeting) < maxGreeting
	}
	return n, err
}

// greetingID returns the id under which the peer knows this connection. It follows a
// header of 4 bytes, the protocol's version and the server's, which ends in a zero.
func (s *socket) greetingID() (id uint32, ok bool) {
	_, rest, _ := bytes.Cut(s.greeting[min(5, len(s.greeting)):], []byte{0})
	if len(rest) < 4 {
		return 0, false
	}
	return binary.LittleEndian.Uint32(rest), true
}

// Close is the driver's. Whoever sets lingers also ends the wait, by closing s.Conn.
func (s *socket) Close() error {
	if s.lingers.Load() {
		_ = s.SetReadDeadline(time.Time{}) // readTimeout has left one behind.
		_, _ = io.Copy(io.Discard, s.Conn)
	}
	return s.Conn.Close()
}
