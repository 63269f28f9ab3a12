package mysql

// A server counts a login that is broken off as a wrong password, and may lock the account
// for a day. So once a login has sent anything, pconn lets it run to its end. It runs on a
// goroutine of its own, from which whoever waits for it can walk away at any time.

import (
	"context"
	"database/sql/driver"
	"errors"
	"time"
)

const (
	// holdSlotFor is how long a slot waits for a login that nobody wants any more. That is
	// many round trips. A longer wait would keep a dead socket's room from its replacement.
	holdSlotFor = time.Second
	// finishWithin is how long such a login may then go on beyond the budget. A server's
	// own limit for a login, connect_timeout, is the same by default.
	finishWithin = 10 * time.Second
)

var errLoginExited = errors.New("a callback ended its goroutine in the login")

// handshake is a login in progress on a session's socket.
type handshake struct {
	done chan struct{}

	// These are set when done is closed.
	conn     driver.Conn
	err      error
	panicked any // in the driver, or in a callback of the TLS config
}

func startHandshake(logIn func(context.Context) (driver.Conn, error)) *handshake {
	h := &handshake{done: make(chan struct{}), err: errLoginExited}
	go func() {
		defer close(h.done)
		defer func() { h.panicked = recover() }()
		h.conn, h.err = logIn(context.Background()) // Only closing the socket stops it.
	}()
	return h
}

func (h *handshake) endsWithin(limit time.Duration) bool {
	select {
	case <-h.done:
		return true
	case <-time.After(limit):
		return false
	}
}

// shakeHands runs a login on s.socket. If ctx ends or pconn hangs up first, it returns at
// once and leaves the login in s.unfinished, which the caller must see to with finishLogin.
func (s *session) shakeHands(ctx context.Context, logIn func(context.Context) (driver.Conn, error)) (driver.Conn, error) {
	ctx, leave := context.WithCancel(ctx)
	defer leave()
	s.socket.protect(leave)
	if err := ctx.Err(); err != nil {
		s.socket.unprotect()
		s.hangUp()
		return nil, err
	}

	h := startHandshake(logIn)
	select {
	case <-h.done:
		s.socket.unprotect()
		if h.panicked != nil {
			s.hangUp()
			panic(h.panicked)
		}
		return h.conn, h.err
	case <-ctx.Done():
		s.hungUp.Store(true)
		s.socket.closeIfSilent()
		s.unfinished = h
		return nil, ctx.Err()
	}
}

// finishLogin lets s.unfinished run to its end, and logs out. It waits for that as long as
// hold, while the socket still has its slot, and then counts the socket as beyond the budget.
func (s *session) finishLogin(hold time.Duration) {
	h := s.unfinished
	logOut := func() {
		s.socket.unprotect()
		if conn, ok := h.conn.(driverConn); ok {
			s.conn = conn
			s.logOut()
		}
		s.hangUp()
	}
	if s.socket.closeIfSilent() {
		<-h.done
		logOut()
		return
	}
	if h.endsWithin(hold) {
		logOut()
		return
	}

	release := overdraw(s.slot)
	go func() {
		defer release()
		select {
		case <-h.done:
		case <-time.After(finishWithin):
		case <-s.connector.registry.Done():
			h.endsWithin(holdSlotFor) // Shutdown waits for the release.
		}
		if !h.endsWithin(0) {
			_ = s.socket.Conn.Close()
			<-h.done
		}
		logOut()
	}()
}
