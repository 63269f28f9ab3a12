package mongo

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/event"
	"go.mongodb.org/mongo-driver/v2/mongo"

	"github.com/pconn/pconn/drivers/mongo/internal/shim"
	"github.com/pconn/pconn/pool"
)

const (
	// maxSessions bounds what a long-lived client remembers. The server's own timeouts
	// end what is forgotten.
	maxSessions = 4096
)

// session is one of a client's sessions, on one of its servers.
type session struct {
	id      sessionID
	address string
}

type sessionID [16]byte

// activity is what a session last did.
type activity struct {
	request       int64
	database      string
	writes        bool
	inTransaction bool
}

// sessions watches a client's commands for what a borrower may leave on the server.
// Transactions, cursors and running operations all belong to a session and outlive
// their socket, and the driver does not tell which sessions it has.
type sessions struct {
	kill func(session) pendingKill // nil in a client that only kills

	broken      atomic.Bool  // A socket has failed.
	loggedOut   atomic.Bool  // A socket is not logged in as the key says.
	abandoned   atomic.Bool  // The server may be working on what nobody waits for, and no kill is on its way.
	interrupted atomic.Bool  // A command has run out of time, or was cancelled.
	errands     atomic.Int64 // under way, each with a session

	mu           sync.Mutex
	known        map[session]activity
	transactions int                     // how many of those are in one
	unended      map[sessionID]time.Time // when a commit or an abort failed, until a later one is answered
	cutOff       map[session]holder      // in the midst of a write, and not killed
	kills        []pendingKill
	timedOutAt   time.Time
}

// errand marks a command of pconn's own that no borrower waits for. It says nothing about
// what the borrower has left, and the user's monitor does not see it.
type errand struct {
	started func(address string) // or nil
}

type errandKey struct{}

func withErrand(ctx context.Context, started func(address string)) context.Context {
	return context.WithValue(ctx, errandKey{}, errand{started})
}

// monitor returns the driver's hooks, which also call the user's.
func (s *sessions) monitor(user *event.CommandMonitor) *event.CommandMonitor {
	s.known = map[session]activity{}
	s.unended = map[sessionID]time.Time{}
	users := *cmp.Or(user, &event.CommandMonitor{})
	return &event.CommandMonitor{
		Started: func(ctx context.Context, e *event.CommandStartedEvent) {
			if s.startErrand(ctx, e) {
				return
			}
			s.started(e)
			notify(ctx, users.Started, e.CommandName, e)
		},
		Succeeded: func(ctx context.Context, e *event.CommandSucceededEvent) {
			if s.endErrand(ctx) {
				return
			}
			if endsTransaction(e.CommandName) {
				s.transactionEnded(e.RequestID)
			}
			notify(ctx, users.Succeeded, e.CommandName, e)
		},
		Failed: func(ctx context.Context, e *event.CommandFailedEvent) {
			if s.endErrand(ctx) {
				return
			}
			s.failed(ctx, e)
			notify(ctx, users.Failed, e.CommandName, e)
		},
	}
}

// notify calls a user's hook, which may be nil. It leaves out the command of Disconnect,
// where a panic would keep the driver's goroutines from ever ending.
func notify[E any](ctx context.Context, hook func(context.Context, E), command string, e E) {
	if hook != nil && command != "endSessions" {
		hook(ctx, e)
	}
}

func (s *sessions) startErrand(ctx context.Context, e *event.CommandStartedEvent) bool {
	errand, ok := ctx.Value(errandKey{}).(errand)
	if !ok {
		return false
	}
	s.errands.Add(1)
	if errand.started != nil {
		errand.started(shim.AddressOf(e.ConnectionID))
	}
	return true
}

func (s *sessions) endErrand(ctx context.Context) bool {
	if ctx.Value(errandKey{}) == nil {
		return false
	}
	s.errands.Add(-1)
	return true
}

func endsTransaction(command string) bool {
	return command == "commitTransaction" || command == "abortTransaction"
}

// mayWrite is true of any command that is not known to be a read.
func mayWrite(e *event.CommandStartedEvent) bool {
	switch e.CommandName {
	case "find", "getMore", "count", "distinct", "ping", "hello", "killCursors", "endSessions", "explain",
		"listCollections", "listDatabases", "listIndexes", "collStats", "dbStats", "serverStatus":
		return false
	case "aggregate":
		pipeline, _ := e.Command.Lookup("pipeline").ArrayOK()
		stages, _ := pipeline.Values()
		return slices.ContainsFunc(stages, func(v bson.RawValue) bool {
			stage, _ := v.DocumentOK()
			return !stage.Lookup("$out").IsZero() || !stage.Lookup("$merge").IsZero()
		})
	}
	return true
}

func (s *sessions) started(e *event.CommandStartedEvent) {
	switch e.CommandName {
	case "logout", "authenticate", "saslStart":
		s.loggedOut.Store(true)
	}
	key := session{address: shim.AddressOf(e.ConnectionID)}
	if _, uuid, _ := e.Command.Lookup("lsid", "id").BinaryOK(); copy(key.id[:], uuid) != len(key.id) {
		return
	}
	_, transactional := e.Command.Lookup("autocommit").BooleanOK()
	now := activity{request: e.RequestID, database: e.DatabaseName, writes: mayWrite(e)}

	s.mu.Lock()
	defer s.mu.Unlock()
	was, known := s.known[key]
	if !known && len(s.known) >= maxSessions {
		s.forgetOneLocked()
	}
	now.inTransaction = was.inTransaction
	if endsTransaction(e.CommandName) { // That is sent to the admin database.
		now.database = was.database
	}
	if transactional {
		now.inTransaction = !endsTransaction(e.CommandName)
	}
	s.known[key] = now
	switch {
	case now.inTransaction && !was.inTransaction:
		s.transactions++
	case was.inTransaction && !now.inTransaction:
		s.transactions--
	}
}

func (s *sessions) forgetOneLocked() {
	for key, last := range s.known {
		if !last.inTransaction {
			delete(s.known, key)
			return
		}
	}
}

// failed notes what a command's failure says about the client.
func (s *sessions) failed(ctx context.Context, e *event.CommandFailedEvent) {
	// The server logs out the sockets of a user who is dropped, and they still answer pings.
	if shim.NotLoggedIn(e) {
		s.loggedOut.Store(true)
	}
	// The server may be the first to notice a deadline.
	if mongo.IsTimeout(e.Failure) || ctx.Err() != nil {
		s.interrupted.Store(true)
	}
	switch {
	case endsTransaction(e.CommandName) && shim.NoSuchTransaction(e):
		s.transactionEnded(e.RequestID)
	case endsTransaction(e.CommandName):
		s.transactionNotEnded(ctx, e)
	case !mongo.IsNetworkError(e.Failure): // It was answered, or never sent.
	case errors.Is(e.Failure, context.Canceled), errors.Is(e.Failure, context.DeadlineExceeded):
		s.gaveUp(ctx, e)
	default:
		s.broken.Store(true)
	}
}

// transactionNotEnded notes a commit or an abort that failed. The driver takes the transaction
// for ended all the same, so unless a retry is answered, it has to be killed.
func (s *sessions) transactionNotEnded(ctx context.Context, e *event.CommandFailedEvent) {
	s.mu.Lock()
	defer s.mu.Unlock()
	key, found := s.senderLocked(e.RequestID)
	if !found {
		s.abandoned.Store(true)
		return
	}
	s.unended[key.id] = time.Now()
	if mongo.IsNetworkError(e.Failure) {
		s.noteCutOffLocked(key, holder{pool.TenantOf(ctx), s.known[key].database})
	}
}

// transactionEnded forgives the session's failed attempts, on whichever server they were made.
func (s *sessions) transactionEnded(request int64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.unended) == 0 {
		return
	}
	if key, found := s.senderLocked(request); found {
		delete(s.unended, key.id)
	}
}

// senderLocked finds the session whose last command that request was.
func (s *sessions) senderLocked(request int64) (key session, found bool) {
	for key, last := range s.known {
		if last.request == request {
			return key, true
		}
	}
	return session{}, false
}

// gaveUp deals with a command whose caller has stopped waiting. A read can be left to
// itself, but a write could commit long after its caller was told that it failed.
func (s *sessions) gaveUp(ctx context.Context, e *event.CommandFailedEvent) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if errors.Is(e.Failure, context.DeadlineExceeded) {
		s.timedOutAt = time.Now()
	}
	key, found := s.senderLocked(e.RequestID)
	if !found {
		return
	}
	last := s.known[key]
	borrowerMayGoOn := mongo.SessionFromContext(ctx) != nil || last.inTransaction || e.CommandName == "getMore"
	if borrowerMayGoOn { // So a kill has to wait for the return.
		if last.writes {
			s.abandoned.Store(true)
			s.noteCutOffLocked(key, holder{pool.TenantOf(ctx), last.database})
		}
		return
	}
	// The driver never uses a session again whose command was cut off.
	delete(s.known, key)
	if last.writes {
		s.killLocked(key)
	}
}

// awaitsLateReply tells whether the driver may be keeping a socket for a reply that nobody wants.
func (s *sessions) awaitsLateReply() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return time.Since(s.timedOutAt) < shim.LateReplyWait
}

// unfinished tells whether an operation or a transaction was left. The latter can
// outlast its session: EndSession cannot abort it once its context has ended.
func (s *sessions) unfinished() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.transactions > 0 || len(s.unended) > 0 || s.abandoned.Load()
}

// needsKill tells whether work was left that only closing the client will end. A failed commit
// or abort counts once it has had retryTime to be retried.
func (s *sessions) needsKill(retryTime time.Duration) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, failed := range s.unended {
		if time.Since(failed) > retryTime {
			return true
		}
	}
	return s.abandoned.Load()
}

func (s *sessions) killAll() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for key := range s.known {
		s.killLocked(key)
	}
}

func (s *sessions) killLocked(key session) {
	if s.kill == nil {
		return
	}
	if len(s.kills) == cap(s.kills) { // Only now and then, since killAll adds thousands.
		s.kills = slices.DeleteFunc(s.kills, pendingKill.over)
	}
	s.kills = append(s.kills, s.kill(key))
}

func (s *sessions) pendingKills() []pendingKill {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.kills = slices.DeleteFunc(s.kills, pendingKill.over)
	return slices.Clone(s.kills)
}

// lingerer is a slot or a seat.
type lingerer interface{ Linger() (release func()) }

// lingerForKills has Registry.Hold wait for a borrower who is leaving, until the kills that were
// asked for are over. By then the client may be closed, or another tenant's.
func (s *sessions) lingerForKills(place lingerer) {
	kills := s.pendingKills()
	if len(kills) == 0 {
		return
	}
	release := place.Linger()
	go func() {
		defer release()
		awaitAll(context.Background(), kills)
	}()
}

// awaitKills returns once the kills that were asked for have been done or given up.
func (s *sessions) awaitKills(ctx context.Context) { awaitAll(ctx, s.pendingKills()) }

func awaitAll(ctx context.Context, kills []pendingKill) {
	for _, kill := range kills {
		select {
		case <-kill:
		case <-ctx.Done():
		}
	}
}
