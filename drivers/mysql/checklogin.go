package mysql

import (
	"context"
	"time"

	"github.com/pconn/pconn/internal/driverapi"
	"github.com/pconn/pconn/internal/logincheck"
	"github.com/pconn/pconn/pool"
)

// CheckLogin logs in afresh and out again, within the budget, and returns the server's
// refusal if there is one. Connect is no such check: a pooled connection goes on working
// after its password has changed or its account was locked.
func (s *Source) CheckLogin(ctx context.Context) error {
	m, err := s.currentMember(ctx)
	if err != nil {
		return err
	}
	logins, err := pool.For(logincheck.Key(m.pool.Key()), loginChecker{m.connector}, logincheck.Options(m.options))
	if err != nil {
		return err
	}
	return logincheck.Run(ctx, logins)
}

// currentMember returns the member of the host that a checkout would go to.
func (s *Source) currentMember(ctx context.Context) (*member, error) {
	if c, ok := s.source.Pool.(*chooser); ok {
		return c.current(ctx)
	}
	return s.members[0], nil
}

// pastLogin is a connection that is over by the time it is lent.
type pastLogin struct{ began time.Time }

func (l pastLogin) Began() time.Time { return l.began }

// loginChecker is the connector of such connections.
type loginChecker struct{ connector *connector }

func (c loginChecker) Dial(ctx context.Context) (pastLogin, error) { return c.DialInto(ctx, nil) }

// DialInto implements driverapi.SlotDialer.
func (c loginChecker) DialInto(ctx context.Context, slot driverapi.Slot) (pastLogin, error) {
	began := time.Now()
	s := &session{connector: c.connector, slot: slot}
	if err := s.login(ctx); err != nil {
		return pastLogin{}, err
	}
	s.logOut()
	return pastLogin{began}, nil
}

func (c loginChecker) Classify(err error) pool.Fault       { return c.connector.Classify(err) }
func (loginChecker) Ping(context.Context, pastLogin) error { return nil }
func (loginChecker) Close(pastLogin) error                 { return nil }
