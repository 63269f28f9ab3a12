package mysql

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"sync/atomic"
	"time"

	gomysql "github.com/go-sql-driver/mysql"

	"github.com/pconn/pconn/drivers/mysql/internal/scan"
	"github.com/pconn/pconn/internal/driverapi"
	"github.com/pconn/pconn/internal/sqlconn"
)

const (
	// rollback also ends the transaction that completion_type would chain on.
	rollback = "ROLLBACK AND NO CHAIN NO RELEASE"
	// tidyTimeout allows for three round trips between continents.
	tidyTimeout = time.Second
)

// freeLocks ends a session's transaction and locks. UNLOCK TABLES would commit, so it comes second.
var freeLocks = []string{rollback, "UNLOCK TABLES", "DO RELEASE_ALL_LOCKS()"}

// session follows the server's side of one connection.
type session struct {
	connector *connector
	conn      driverConn
	socket    *socket        // nil with a driver that hides it
	link      *link          // nil unless the socket can change its account
	tag       string         // see thread
	slot      driverapi.Slot // nil outside any pool

	// Settled by the login.
	database                    string
	readTimeout, rejectReadOnly bool
	setsCommit, setsReadOnly    bool // whether the DSN has such a variable
	thread                      thread
	settings                    settings
	loggedInAt                  time.Time
	routeRun                    string // its server, as in roles.Reading

	preparing       bool // Config.PrepareSession is running
	tiedToDatabase  bool // by what PrepareSession has done there
	stale           bool // it has its last borrower's variables, and is renewed before the next
	mayLackDatabase bool // it has dropped one, and has not selected its own since
	idleStatements  int  // its part of the server's statementAllowance
	lease           leaseRecord
	kept            keptState
	tenant          string          // whose kept session it is, if a Router has lent it
	unfinished      *handshake      // a login that its caller has left
	killed          <-chan struct{} // set once a kill has begun, and closed when that is over

	hungUp    atomic.Bool // pconn has closed the socket
	abandoned atomic.Bool // the server may still be working for a caller who has left
}

// leaseRecord is what the current borrower has done.
type leaseRecord struct {
	used      bool
	changed   bool     // the session
	mayHold   bool     // a lock or a transaction; noted only with a link
	worked    bool     // did anything else
	changes   []string // the first statements, until one works
	outsideTx bool     // sent a statement with no sql.Tx open
	useless   bool     // got an error that a new connection might not give

	// Of the latest statement.
	tx    sqlconn.TxState
	calls bool
}

// maxChanges bounds leaseRecord.changes.
const maxChanges = 16

func (s *session) noteConfig(cfg *gomysql.Config) {
	s.database = cfg.DBName
	s.readTimeout = cfg.ReadTimeout > 0
	s.rejectReadOnly = cfg.RejectReadOnly
	s.setsCommit, s.setsReadOnly = false, false
	for name := range cfg.Params {
		s.setsCommit = s.setsCommit || strings.HasSuffix(name, "autocommit") || strings.HasSuffix(name, "completion_type")
		s.setsReadOnly = s.setsReadOnly || strings.HasSuffix(name, "_read_only")
	}
}

func (s *session) Ping(ctx context.Context) error {
	pulse := &s.connector.server.pulse
	pulse.asking()
	err := s.conn.Ping(ctx)
	pulse.heard(err)
	// The driver can report success on a connection that ctx has just closed.
	return cmp.Or(err, ctx.Err())
}

// Resume lets the driver peek at the socket for a close, unless a ping has shown more.
func (s *session) Resume(ctx context.Context, pinged bool) error {
	if s.stale {
		return errStale
	}
	if !pinged {
		if err := s.conn.ResetSession(ctx); err != nil {
			return err
		}
	}
	if s.mayLackDatabase && !s.kept.changed {
		return s.selectDatabase(ctx)
	}
	return nil
}

// selectDatabase follows DROP DATABASE. Closing the connection would not do: while the
// key's database is gone no dial succeeds, so nothing could create it again.
func (s *session) selectDatabase(ctx context.Context) error {
	_, err := s.conn.ExecContext(ctx, "USE "+quoteName(s.database), nil)
	s.mayLackDatabase = err != nil
	if errorNumber(err) == errUnknownDatabase {
		return nil
	}
	return err
}

func quoteName(name string) string { return "`" + strings.ReplaceAll(name, "`", "``") + "`" }

func (*session) Watch(ctx context.Context) (context.Context, context.CancelFunc) {
	return ctx, func() {} // Interrupt closes the socket.
}

func (s *session) Sending(statement sqlconn.Statement, tx sqlconn.TxState) error {
	c, lease := s.connector, &s.lease
	if s.preparing {
		s.notePreparing(statement.Text)
		return nil
	}
	if c.sessions == KeepSessions && c.kept.takeLoss(s.tenant) {
		return ErrSessionLost
	}
	var effect scan.Effect
	if statement.Notable {
		effect = scan.Scan(statement.Text)
	}
	if s.link != nil {
		s.link.groups.sending(statement, effect)
		lease.mayHold = lease.mayHold || mayHold(statement, effect)
	}
	if effect.Drops() && s.database != "" {
		s.mayLackDatabase = true
	}
	if c.sessions == KeepSessions {
		s.noteKept(statement, effect, tx)
	} else {
		routineMayChange := effect.Calls() && !c.cleanRoutines
		changes := statement.Unseen || effect.Changes() || routineMayChange
		lease.changed = lease.changed || changes || effect.Begins()
	}

	// CALL p(@x) works, and yet is of no use as a lease's only statement.
	uselessAlone := !lease.used && effect.NeedsConn() != ""
	if !effect.OnlySession() && !uselessAlone {
		lease.worked = true
	}
	if !lease.worked && len(lease.changes) < maxChanges {
		lease.changes = append(lease.changes, statement.Text)
	}
	lease.used = true
	lease.outsideTx = lease.outsideTx || tx == sqlconn.NoTx
	lease.tx = tx
	lease.calls = effect.Calls()
	return nil
}

func (s *session) Return(verdict sqlconn.Verdict) sqlconn.Verdict {
	c, lease := s.connector, s.lease
	s.lease = leaseRecord{}
	if s.link != nil {
		s.link.groups.lastUsed = time.Now()
	}
	if lease.changed && !lease.worked {
		c.warnOfLostChanges(lease.changes)
	}
	if s.hungUp.Load() || !s.conn.IsValid() {
		return sqlconn.Broken
	}
	if s.preparing {
		return verdict
	}
	verdict = s.judge(verdict, &lease)

	switch {
	case verdict == sqlconn.Dirty && s.renewable(): // RenewNow frees the locks.
	case verdict != sqlconn.Reusable:
		// Closing frees locks too, but only a moment later, and the caller may tell the
		// next borrower to go ahead at once.
		if lease.used || c.sessions == KeepSessions {
			s.tidy(freeLocks...)
		}
	case c.sessions == KeepSessions:
		s.setAtStake(s.kept.holdsSomething())
	case lease.used && s.settings.manualCommit:
		if lease.outsideTx {
			c.warnOnce("uncommitted", "pconn: statements may not commit by themselves here, and what a lease leaves uncommitted is rolled back; use a sql.Tx, or set autocommit=1 and completion_type=0 in the DSN")
		}
		if !s.tidy(rollback) {
			return sqlconn.Broken
		}
	}
	return verdict
}

// judge adds what the lease has done to its session to the verdict so far.
func (s *session) judge(verdict sqlconn.Verdict, lease *leaseRecord) sqlconn.Verdict {
	onlyChanged := lease.changed && verdict == sqlconn.Reusable
	// A forgotten sql.Tx need not cost the rest of a kept session.
	onlyForgotTx := verdict == sqlconn.Dirty && s.kept.changed && !s.kept.inTx
	switch {
	case lease.useless:
		return sqlconn.Broken
	case onlyChanged && s.mayRenewLater(lease):
		s.stale = true
	case lease.changed || s.connector.sessions == FreshSessions:
		return max(verdict, sqlconn.Dirty)
	case onlyForgotTx:
		if s.tidy(rollback) {
			return sqlconn.Reusable
		}
	}
	return verdict
}

// tidy runs statements for a borrower who is leaving and must not be held up.
func (s *session) tidy(statements ...string) bool {
	ctx, cancel := context.WithTimeout(context.Background(), tidyTimeout)
	defer cancel()
	for _, statement := range statements {
		if _, err := s.conn.ExecContext(ctx, statement, nil); err != nil {
			if ctx.Err() != nil {
				s.abandoned.Store(true)
			}
			return false
		}
	}
	return s.conn.IsValid()
}

func (s *session) Interrupt() {
	s.abandoned.Store(true)
	s.hangUp()
}

// Close holds the slot until the abandoned work is killed, so that the server's
// threads stay within the budget too.
func (s *session) Close() error {
	if s.kept.atStake {
		s.connector.kept.setLost(s.tenant, true)
		s.setAtStake(false)
	}
	s.AllowStatements(0)
	if s.unfinished != nil { // It runs no borrower's work, and a kill would break the login off.
		s.finishLogin(holdSlotFor)
		return nil
	}
	s.logOut()
	if s.abandoned.Load() {
		s.startKill()
	}
	if s.killed != nil {
		<-s.killed
	}
	return nil
}

// Print is the driver's logger for this connection.
func (s *session) Print(v ...any) {
	if !s.hungUp.Load() { // It would only report pconn's own doing.
		s.connector.log.Warn("pconn: the MySQL driver reports trouble", "pool", s.connector.name, "error", fmt.Sprint(v...))
	}
}
