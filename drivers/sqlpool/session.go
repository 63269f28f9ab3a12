package sqlpool

import (
	"context"
	"database/sql/driver"

	"github.com/pconn/pconn/internal/sqlconn"
)

// session knows a connection by database/sql's optional interfaces alone.
type session struct {
	conn        driver.Conn
	interrupted context.Context
	interrupt   context.CancelFunc
}

func newSession(conn driver.Conn) *session {
	s := &session{conn: conn}
	s.interrupted, s.interrupt = context.WithCancel(context.Background())
	return s
}

func (s *session) Ping(ctx context.Context) error {
	if c, ok := s.conn.(driver.Pinger); ok {
		return c.Ping(ctx)
	}
	return nil
}

func (s *session) Resume(ctx context.Context, _ bool) error {
	if c, ok := s.conn.(driver.SessionResetter); ok {
		return c.ResetSession(ctx)
	}
	return nil
}

// Watch lets Interrupt cancel the call, which is all that an unknown driver stops for.
func (s *session) Watch(ctx context.Context) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(ctx)
	stop := context.AfterFunc(s.interrupted, cancel)
	return ctx, func() {
		stop()
		cancel()
	}
}

func (s *session) Return(v sqlconn.Verdict) sqlconn.Verdict {
	if c, ok := s.conn.(driver.Validator); ok && v == sqlconn.Reusable && !c.IsValid() {
		return sqlconn.Broken
	}
	return v
}

func (s *session) Interrupt()   { s.interrupt() }
func (s *session) Close() error { return s.conn.Close() }

func (*session) Sending(sqlconn.Statement, sqlconn.TxState) error { return nil }
func (*session) Failed(error, bool) bool                          { return false }
func (*session) StatementsFull(error) bool                        { return false }
func (*session) AllowStatements(prepared int) int                 { return prepared }
