package mysql

import (
	"context"
	"database/sql/driver"
	"errors"
	"net"
	"slices"
)

// lastWords end each session, and see to what a change of user leaves undone.
var lastWords = []string{
	// MySQL 8.4 leaves the active roles to a next account that has no default role.
	"SET ROLE NONE",
	// The first part empties the optimizer trace, from which the next account could read this
	// one's SQL. The others stay in force on the socket, though the next session shows the defaults.
	"SET optimizer_trace_limit = 0, net_write_timeout = DEFAULT, net_retry_count = DEFAULT",
	// This overflows, and so fails the change, if the server has got such a setting since the dial.
	// It also resets FOUND_ROWS(), which would tell how many rows this account's last query found.
	"DO ~0 + " + initConnectIsSet + " + " + memoryLimitIsSet,
}

// changeUser starts a new session on the socket, and returns the driver's connection for it.
func (s *session) changeUser(ctx context.Context, to *connector, why occasion) (driver.Conn, error) {
	s.connector = to
	if why == forAnotherKey && to.unknownPlugin.Load() { // The attempt would count as a failed login.
		return nil, errors.New(hasUnknownPlugin)
	}
	if err := s.loginAgain(ctx, why); err != nil {
		return nil, err
	}
	// Among the leases of one key, what stored functions do is allowed to go unseen.
	mustBeAsNew := why == forAnotherKey || to.sessions == FreshSessions
	if mustBeAsNew || s.link.groups.suspect {
		return s.conn, s.checkGroups(ctx)
	}
	return s.conn, nil
}

func (s *session) loginAgain(ctx context.Context, why occasion) error {
	var tidying []string
	if why == atReturn { // The locks must be free when this returns, also if the login fails.
		tidying = freeLocks
	}
	defer func() {
		if tidying != nil { // Credentials has failed, or panicked.
			s.tidy(tidying...)
		}
	}()
	cfg, err := s.connector.configure(ctx, s)
	if err != nil {
		return err
	}
	last := slices.Concat(tidying, lastWords)
	tidying = nil
	ctx, cancel := withLoginTimeout(ctx, cfg)
	defer cancel()
	pulse := &s.connector.server.pulse
	pulse.asking()
	conn, err := s.shakeHands(ctx, func(ctx context.Context) (driver.Conn, error) { return s.link.ChangeUser(ctx, cfg, last...) })
	pulse.heard(err)
	if err != nil {
		return s.connector.explainLogin(err, cfg)
	}
	s.conn = conn.(driverConn) // as at the first login
	s.noteConfig(cfg)
	s.mayLackDatabase = false
	s.AllowStatements(0)
	if s.hungUp.Load() {
		return net.ErrClosed
	}
	return nil
}
