package mysql

// A renewal readies a connection's session for a borrower who must not meet the last one's.
// A move to another key is one, made with USE or with a change of user.
//
// Under ReuseAccounts, a session that its borrower has changed is renewed too, and not
// closed. One that may hold a lock or a transaction is renewed at once. One with only variables
// set waits for its next checkout: there the renewal stands in for the ping, or for a move.

import (
	"context"
	"database/sql/driver"
	"errors"
	"regexp"

	"github.com/pconn/pconn/drivers/mysql/internal/scan"
	"github.com/pconn/pconn/internal/sqlconn"
)

// errStale keeps a session that could not be renewed from the next borrower.
var errStale = errors.New("pconn: the session still has its last borrower's variables")

// setsMore matches a SET that can take a lock or leave a transaction open.
var setsMore = regexp.MustCompile(`(?i)get_\w*lock|autocommit|completion_type|gtid_next`)

// mayHold reports whether a statement can leave something that other sessions wait for.
func mayHold(statement sqlconn.Statement, effect scan.Effect) bool {
	if statement.Unseen {
		return true
	}
	if !effect.Dirty() {
		return false
	}
	return !setStatement.MatchString(statement.Text) || setsMore.MatchString(statement.Text)
}

// occasion says what a renewal is for.
type occasion int

const (
	forAnotherKey occasion = iota
	atReturn
	atCheckout
)

// renew gives r the session that a dial of that connector would.
func (s *session) renew(ctx context.Context, r *sqlconn.Real, to *connector, why occasion) error {
	renewal := sqlconn.Renewal{StandsInForPing: why != atReturn}
	if to.reuse.mode == ReuseDatabases {
		renewal.Begin = func() (driver.Conn, error) { return s.conn, s.changeDatabase(ctx, to) }
		return r.Renew(renewal)
	}
	renewal.EndsSession = true
	renewal.Begin = func() (driver.Conn, error) { return s.changeUser(ctx, to, why) }
	renewal.Hook = s.prepareHook(ctx, to.prepareSession)
	renewal.Finish = func() error {
		s.preparing, s.stale = false, false
		if why == forAnotherKey {
			return s.learnSettings(ctx)
		}
		return nil
	}
	return r.Renew(renewal)
}

func (s *session) renewable() bool { return s.mayChangeUser() && !s.preparing && !s.abandoned.Load() }

// mayRenewLater reports whether a changed session can lie idle as it is.
func (s *session) mayRenewLater(lease *leaseRecord) bool {
	mayHoldUpOthers := lease.mayHold || s.settings.manualCommit
	return s.renewable() && !mayHoldUpOthers && s.connector.sessions != FreshSessions
}

// RenewNow implements sqlconn.Renewer. The borrower waits for it, as for tidy.
func (s *session) RenewNow(r *sqlconn.Real) bool {
	return s.renewable() && s.renewOutsidePool(context.Background(), r, atReturn)
}

// RenewIfDue implements sqlconn.Renewer. If it fails, so does Resume.
func (s *session) RenewIfDue(ctx context.Context, r *sqlconn.Real) {
	if s.stale {
		s.renewOutsidePool(withoutValues{ctx}, r, atCheckout)
	}
}

// withoutValues hides a caller's values from Credentials and PrepareSession, as a dial
// does. The session that they set up serves later callers too.
type withoutValues struct{ context.Context }

func (withoutValues) Value(any) any { return nil }

// renewOutsidePool bounds a renewal and contains its panics, as the pool does for a ping or a move.
func (s *session) renewOutsidePool(ctx context.Context, r *sqlconn.Real, why occasion) (renewed bool) {
	defer func() { _ = recover() }() // If a callback panics again in the next dial, the pool reports it.
	ctx, cancel := context.WithTimeout(ctx, tidyTimeout)
	defer cancel()
	return s.renew(ctx, r, s.connector, why) == nil
}

// Ping implements pool.Connector.
func (c *connector) Ping(ctx context.Context, r *sqlconn.Real) error {
	if s := sessionOf(r); s.stale {
		return s.renew(ctx, r, c, atCheckout)
	}
	return c.Connector.Ping(ctx, r)
}
