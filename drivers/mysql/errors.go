package mysql

import (
	"context"
	"database/sql/driver"
	"errors"
	"fmt"
	"strings"
	"time"

	gomysql "github.com/go-sql-driver/mysql"

	"github.com/pconn/pconn/internal/driverapi"
	"github.com/pconn/pconn/internal/sqlconn"
	"github.com/pconn/pconn/keyhash"
)

// The server's error numbers.
const (
	errTooManyConnections     = 1040
	errDatabaseDenied         = 1044
	errAccessDenied           = 1045
	errNoDatabase             = 1046
	errNodeNotReady           = 1047
	errUnknownDatabase        = 1049
	errServerShutdown         = 1053
	errSyntax                 = 1064
	errNoSuchThread           = 1094
	errHostBlocked            = 1129
	errUnknownVariable        = 1193
	errTooManyUserConnections = 1203
	errUserLimitReached       = 1226
	errNeedsPrivilege         = 1227
	errOptionPrevents         = 1290
	errTooManyStatements      = 1461
	errReadOnlyTransaction    = 1792
	errReadOnlyMode           = 1836
	errOfflineMode            = 3032
)

// resetPause keeps writes to a deliberate replica from retiring the readers' connections again and again.
const resetPause = 5 * time.Second

// serverRefusal returns nil unless err is the server's.
func serverRefusal(err error) *gomysql.MySQLError {
	refusal, _ := errors.AsType[*gomysql.MySQLError](err)
	return refusal
}

// errorNumber returns 0 unless err is the server's.
func errorNumber(err error) uint16 {
	if refusal := serverRefusal(err); refusal != nil {
		return refusal.Number
	}
	return 0
}

// redactedError hides the password from the text of an error. The hooks in
// Config.Driver are shown it, and the pool knows only the one in the key.
type redactedError struct {
	error
	password keyhash.Secret
}

func redact(err error, password string) error {
	if len(password) <= 3 { // The gaps would give it away.
		return err
	}
	return &redactedError{err, keyhash.NewSecret(password)}
}

func (e *redactedError) Unwrap() error { return e.error }

func (e *redactedError) Error() string {
	return strings.ReplaceAll(e.error.Error(), e.password.Reveal(), e.password.String())
}

// explainLogin returns a login's error without the password, and with what the pool or the
// user needs to know beyond the server's words.
func (c *connector) explainLogin(err error, cfg *gomysql.Config) error {
	switch errorNumber(err) {
	case errAccessDenied:
		err = driverapi.PasswordError{Err: err}
	case errUnknownDatabase, errDatabaseDenied:
		err = driverapi.MissingError{Err: err}
	case errUnknownVariable:
		if option, found := c.variables.QuotedIn(err.Error()); found {
			err = fmt.Errorf("the option %s is not known to pconn or the MySQL driver, so it was taken for a session variable; "+
				"drop it from the connection string, or correct its name: %w", option, err)
		}
	}
	return redact(err, cfg.Passwd)
}

func (s *session) Failed(err error, rowsOpen bool) (resetPool bool) {
	// The driver gives up on a statement by closing the socket, and the server goes on.
	contextEnded := errors.Is(err, context.Canceled) || errors.Is(err, context.DeadlineExceeded)
	mayBeReadTimeout := s.readTimeout && errors.Is(err, gomysql.ErrInvalidConn)
	gaveUp := contextEnded || mayBeReadTimeout
	if gaveUp && !s.conn.IsValid() {
		s.abandoned.Store(true)
		if !rowsOpen { // Unread rows make even a live connection invalid.
			s.hangUp()
			// The borrower may hold the lease for long yet, and the work could commit meanwhile.
			s.startKill()
		}
	}
	s.kept.failed()
	if s.lease.calls && s.connector.sessions != KeepSessions {
		s.lease.changed = true // Even a clean routine may have stopped inside its transaction.
	}
	if !s.useless(err) {
		return false
	}
	s.lease.useless = true
	// These two are about the session, and say nothing about the server.
	if code := errorNumber(err); code != errReadOnlyTransaction && code != errNoDatabase {
		s.suspectDemotion(rowsOpen)
	}
	if !s.connector.mayReset() {
		return false
	}
	s.connector.log.Warn("pconn: a pool's connections cannot do its work and are being replaced", "pool", s.connector.name, "code", errorNumber(err))
	return true
}

// useless reports whether err shows a connection that answers pings, and yet may be
// worse than a new one.
func (s *session) useless(err error) bool {
	switch errorNumber(err) {
	case errReadOnlyMode, errNodeNotReady:
		return true
	case errOptionPrevents: // also stands for secure_file_priv and others
		return strings.Contains(err.Error(), "read-only") || strings.Contains(err.Error(), "read_only")
	case errReadOnlyTransaction:
		askedFor := s.lease.tx == sqlconn.ReadOnlyTx || s.setsReadOnly
		mayHaveAskedFor := s.lease.changed || s.kept.changed || s.kept.inTx
		return !askedFor && !mayHaveAskedFor
	case errNoDatabase:
		return s.database != "" && !s.mayLackDatabase
	}
	// With rejectReadOnly the driver hides the number, and counts on database/sql's
	// retry getting a new connection.
	return s.rejectReadOnly && errors.Is(err, driver.ErrBadConn)
}

func (c *connector) mayReset() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	if time.Since(c.lastReset) < resetPause {
		return false
	}
	c.lastReset = time.Now()
	return true
}
