package mysql

import (
	"context"
	"errors"
	"regexp"
	"sync/atomic"
	"time"

	"github.com/pconn/pconn/drivers/mysql/internal/wire"
	"github.com/pconn/pconn/internal/driverapi"
)

// These say why a server's connections do not change their account.
const (
	hasInitConnect   = "the server has an init_connect, which a change of account would skip; empty it, or use reuse=databases"
	hasMemoryLimit   = "the server has a connection_memory_limit, global or not, from which a socket stays exempt after a change of account; use reuse=databases"
	hasUnknownPlugin = "an account has a login plugin that pconn does not know; use caching_sha2_password"
	notMySQL         = "the server is not MySQL 8 or later, and may leave a role or more to the next account; use reuse=databases"
)

// These are SQL for 1 if the server has such a setting, and otherwise for 0. The memory
// limits came with MySQL 8.0.28, and the largest number stands for none.
const (
	initConnectIsSet = "SIGN(LENGTH(@@global.init_connect))"
	memoryLimitIsSet = "(0 /*!80028 OR LEAST(@@global.connection_memory_limit, @@global.global_connection_memory_limit) < ~0 */)"
)

// lookAlike matches the versions of servers that only speak MySQL's protocol.
var lookAlike = regexp.MustCompile(`(?i)mariadb|tidb|vitess|oceanbase|proxysql`)

// link is a socket that can change its account.
type link struct {
	*wire.Link
	groups groupGuard
}

// linkPause holds the time until which a server's sockets are dialed without a link.
type linkPause struct{ until atomic.Pointer[time.Time] }

func (p *linkPause) active() bool {
	until := p.until.Load()
	return until != nil && time.Now().Before(*until)
}

// pauseLinks leaves the next dials to the driver. Later ones look at the server again.
func (c *connector) pauseLinks(reason string) {
	c.server.links.until.Store(new(time.Now().Add(settingsLife)))
	c.noteNoMoves(reason)
}

// loginForPool opens a connection, with a link if its account may be changed later.
func (c *connector) loginForPool(ctx context.Context, slot driverapi.Slot) (*session, error) {
	if c.reuse.obstacle != "" {
		c.noteNoMoves(c.reuse.obstacle)
	}
	if c.wantsLinks() {
		s := &session{connector: c, slot: slot, link: new(link)}
		if err := s.login(ctx); !errors.Is(err, wire.ErrPlugin) {
			return s, err
		}
		c.unknownPlugin.Store(true)
		c.noteNoMoves(hasUnknownPlugin)
	}
	s := &session{connector: c, slot: slot}
	return s, s.login(ctx)
}

func (c *connector) wantsLinks() bool {
	return c.reuse.mode == ReuseAccounts && !c.server.links.active() && !c.unknownPlugin.Load()
}

// mayChangeUser reports whether the socket can have another login, for all that is known.
func (s *session) mayChangeUser() bool { return s.link != nil && !s.connector.server.links.active() }

// checkLink takes a new connection's link away unless a change of account is known to be safe.
func (s *session) checkLink(ctx context.Context) error {
	if s.link == nil {
		return nil
	}
	if s.link.Link == nil {
		s.link = nil
		s.connector.noteNoMoves("the driver dials through RegisterDialContext; use Config.Dial")
		return nil
	}
	obstacle, err := s.obstacleOnServer(ctx)
	if errorNumber(err) != 0 { // An account whose password has expired may ask nothing.
		s.link = nil
		s.connector.noteNoMoves("an account may not ask the server whether a change of account is safe; see whether its password has expired")
		return nil
	}
	if obstacle != "" {
		s.link = nil
		s.connector.pauseLinks(obstacle)
	}
	return err
}

func (s *session) obstacleOnServer(ctx context.Context) (obstacle string, err error) {
	if greeting := s.link.Greeting(); greeting.MariaDB() || lookAlike.MatchString(greeting.Version) {
		return notMySQL, nil
	}
	thread, err := s.askOne(ctx, threadQuery)
	if err != nil {
		return "", err
	}
	if !s.greetedAs(number(thread[0])) {
		return "a proxy stands in between; connect directly, or use reuse=databases", nil
	}
	isSet, err := s.askOne(ctx, "SELECT "+initConnectIsSet+", "+memoryLimitIsSet+" LIMIT 1")
	switch {
	case err != nil:
		return "", err
	case isSet[0] != "0":
		return hasInitConnect, nil
	case isSet[1] != "0":
		return hasMemoryLimit, nil
	}
	if err = s.watchGroups(ctx, thread[1]); errors.Is(err, errNoRow) {
		return notMySQL, nil
	}
	return "", err
}
