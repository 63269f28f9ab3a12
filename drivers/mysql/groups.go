package mysql

// A thread's resource group outlasts a change of user. A stored function can set it with
// its definer's rights, and an ordinary account can neither read it nor set it back. But
// anybody can read how often the server has run SET RESOURCE GROUP. While that number is
// what it was at the dial, the thread is still in the default group.

import (
	"context"
	"errors"
	"regexp"
	"sync"
	"time"

	"github.com/pconn/pconn/drivers/mysql/internal/scan"
	"github.com/pconn/pconn/internal/sqlconn"
)

const (
	// groupQuery costs the server as much as a change of user, so its answer serves many connections.
	groupQuery = "SHOW GLOBAL STATUS LIKE 'Com_set_resource_group'"
	// maxRuns bounds groupCounters. Several runs have one name after a restart, or behind a balancer.
	maxRuns = 16
)

// groupCounter is the latest answer to groupQuery in one run of a server.
type groupCounter struct {
	mu    sync.Mutex
	asked time.Time
	count string
}

// groupCounters are a server's, by the value of serverRun.
type groupCounters struct {
	mu    sync.Mutex
	byRun map[string]*groupCounter
}

func (g *groupCounters) of(run string) *groupCounter {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.byRun[run] == nil {
		if g.byRun == nil || len(g.byRun) == maxRuns {
			g.byRun = make(map[string]*groupCounter)
		}
		g.byRun[run] = new(groupCounter)
	}
	return g.byRun[run]
}

// read returns a count that was asked for after that time, on s if there is none yet.
func (g *groupCounter) read(ctx context.Context, s *session, after time.Time) (string, error) {
	g.mu.Lock()
	asked, count := g.asked, g.count
	g.mu.Unlock()
	if asked.After(after) {
		return count, nil
	}

	asked = time.Now()
	row, err := s.askOne(ctx, groupQuery)
	if err != nil {
		return "", err
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	if asked.After(g.asked) {
		g.asked, g.count = asked, row[1]
	}
	return row[1], nil
}

// groupGuard is what one connection knows about its resource group.
type groupGuard struct {
	counter  *groupCounter
	atDial   string
	lastUsed time.Time
	suspect  bool // a statement may have set the group since the last check
}

// setsGroup also matches what can run a statement that pconn has not seen.
var setsGroup = regexp.MustCompile(`(?i)resource|execute`)

func (g *groupGuard) sending(statement sqlconn.Statement, effect scan.Effect) {
	maySet := effect.Changes() && setsGroup.MatchString(statement.Text)
	g.suspect = g.suspect || statement.Unseen || effect.Calls() || maySet
}

// outdated reports whether the count is known to have moved, so that checkGroups would fail.
func (g *groupGuard) outdated() bool {
	g.counter.mu.Lock()
	defer g.counter.mu.Unlock()
	return g.counter.count != g.atDial
}

// watchGroups precedes a connection's first use. A count that is too old errs on the safe side.
func (s *session) watchGroups(ctx context.Context, run string) (err error) {
	g := &s.link.groups
	g.counter = s.connector.server.groups.of(run)
	g.lastUsed = time.Now()
	g.atDial, err = g.counter.read(ctx, s, g.lastUsed.Add(-settingsLife))
	return err
}

// checkGroups fails unless the thread is known to be in the default group.
func (s *session) checkGroups(ctx context.Context) error {
	g := &s.link.groups
	count, err := g.counter.read(ctx, s, g.lastUsed)
	if err != nil {
		return err
	}
	if count != g.atDial {
		const reason = "SET RESOURCE GROUP has run on the server, so older connections may be in another's group; use the RESOURCE_GROUP hint instead"
		s.connector.noteNoMoves(reason)
		return errors.New(reason)
	}
	g.suspect = false
	return nil
}
