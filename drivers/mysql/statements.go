package mysql

import (
	"sync"
	"time"
)

const (
	// ownStatements is how many prepared statements an idle connection may always keep.
	ownStatements = 64
	// statementsFullFor is how long connections keep only those after the server ran out.
	statementsFullFor = time.Minute
)

// statementAllowance bounds the statements that a server's connections keep together.
// max_prepared_stmt_count is for the whole server, so a quarter is left to other clients.
type statementAllowance struct {
	mu     sync.Mutex
	taken  int
	fullAt time.Time
}

// exchange gives back what a connection had, and returns what it gets of what it wants.
func (a *statementAllowance) exchange(had, wanted, serverLimit int) int {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.taken -= had
	room := serverLimit*3/4 - a.taken
	if time.Since(a.fullAt) < statementsFullFor {
		room = 0
	}
	granted := min(wanted, max(room, ownStatements))
	a.taken += granted
	return granted
}

func (s *session) AllowStatements(prepared int) int {
	if prepared > ownStatements || prepared != s.idleStatements {
		s.idleStatements = s.connector.server.statements.exchange(s.idleStatements, prepared, s.settings.maxStatements)
	}
	return s.idleStatements
}

func (s *session) StatementsFull(err error) bool {
	if errorNumber(err) != errTooManyStatements {
		return false
	}
	a := &s.connector.server.statements
	a.mu.Lock()
	defer a.mu.Unlock()
	a.fullAt = time.Now()
	return true
}
