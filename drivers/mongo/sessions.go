package mongo

import (
	"cmp"
	"context"
	"errors"
	"strings"
	"sync"
	"sync/atomic"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/event"
	"go.mongodb.org/mongo-driver/v2/x/mongo/driver"
)

// maxSessions bounds what a long-lived client remembers. The server's own timeouts
// end what is forgotten.
const maxSessions = 4096

const (
	codeUnauthorized      = 13
	codeNoSuchTransaction = 251
)

type sessionID [16]byte

// sessions watches a client's commands for what a borrower may leave on the server.
// Transactions, cursors and running operations all belong to a session and outlive
// their socket, and the driver does not tell which sessions it has.
type sessions struct {
	broken    atomic.Bool // A socket has failed.
	loggedOut atomic.Bool // A socket is not logged in as the key says.
	abandoned atomic.Bool // The server may be working on what nobody waits for.

	mu            sync.Mutex
	inTransaction map[sessionID]bool
	transactions  int // how many of those are true
}

// monitor returns the driver's hooks, which also call the user's.
func (s *sessions) monitor(user *event.CommandMonitor) *event.CommandMonitor {
	s.inTransaction = map[sessionID]bool{}
	users := *cmp.Or(user, &event.CommandMonitor{})
	return &event.CommandMonitor{
		Succeeded: func(ctx context.Context, e *event.CommandSucceededEvent) {
			notify(ctx, users.Succeeded, e.CommandName, e)
		},
		Started: func(ctx context.Context, e *event.CommandStartedEvent) {
			s.started(e)
			notify(ctx, users.Started, e.CommandName, e)
		},
		Failed: func(ctx context.Context, e *event.CommandFailedEvent) {
			s.failed(e)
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

func endsTransaction(command string) bool {
	return command == "commitTransaction" || command == "abortTransaction"
}

func (s *sessions) started(e *event.CommandStartedEvent) {
	switch e.CommandName {
	case "logout", "authenticate", "saslStart":
		s.loggedOut.Store(true)
	}
	_, uuid, _ := e.Command.Lookup("lsid", "id").BinaryOK()
	if len(uuid) != len(sessionID{}) {
		return
	}
	id := sessionID(uuid)
	_, transactional := e.Command.Lookup("autocommit").BooleanOK()

	s.mu.Lock()
	defer s.mu.Unlock()
	was, known := s.inTransaction[id]
	if known && !transactional {
		return
	}
	if !known && len(s.inTransaction) >= maxSessions {
		for other, open := range s.inTransaction {
			if !open {
				delete(s.inTransaction, other)
				break
			}
		}
	}
	is := transactional && !endsTransaction(e.CommandName)
	s.inTransaction[id] = is
	switch {
	case is && !was:
		s.transactions++
	case was && !is:
		s.transactions--
	}
}

func (s *sessions) failed(e *event.CommandFailedEvent) {
	failure, _ := errors.AsType[driver.Error](e.Failure)
	sent := failure.NetworkError()
	if sent {
		s.broken.Store(true)
	}
	// The server logs out the sockets of a user who is dropped, and they still answer pings.
	if failure.Code == codeUnauthorized && strings.Contains(failure.Message, "requires authentication") {
		s.loggedOut.Store(true)
	}
	gaveUp := errors.Is(e.Failure, context.Canceled) || errors.Is(e.Failure, context.DeadlineExceeded)
	// The driver takes a transaction for ended even if the server refused to end it.
	if sent && gaveUp || failure.Code != codeNoSuchTransaction && endsTransaction(e.CommandName) {
		s.abandoned.Store(true)
	}
}

// unfinished tells whether an operation or a transaction was left. The latter can
// outlast its session: EndSession cannot abort it once its context has ended.
func (s *sessions) unfinished() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.transactions > 0 || s.abandoned.Load()
}

// ids returns the sessions as killSessions takes them.
func (s *sessions) ids() (ids bson.A) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for id := range s.inTransaction {
		ids = append(ids, bson.D{{Key: "id", Value: bson.Binary{Subtype: bson.TypeBinaryUUID, Data: id[:]}}})
	}
	return ids
}
