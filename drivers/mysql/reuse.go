package mysql

import (
	"context"
	"fmt"
	"strings"

	gomysql "github.com/go-sql-driver/mysql"

	"github.com/pconn/pconn/internal/driverapi"
	"github.com/pconn/pconn/internal/sqlconn"
	"github.com/pconn/pconn/keyhash"
)

// Reuse says whether a connection can go from one source to another without a new socket.
// That is called a move. Both sources must have the same value, server and persist id.
// Where a move would not be safe, as with Config.Driver, pconn dials, and logs the reason once.
type Reuse int

const (
	// ReuseNone keeps each connection with its key.
	ReuseNone Reuse = iota + 1

	// ReuseDatabases moves connections, with USE, among sources that differ only in their
	// database. Nothing else changes, so what a stored function or a trigger has left in
	// the session, such as a variable or a lock, goes to the next tenant.
	ReuseDatabases

	// ReuseAccounts moves connections among accounts too, by logging in anew on the same
	// socket, which leaves nothing of the old session. A session that its borrower has
	// changed is cleaned in the same way. It needs MySQL 8 or later, reached directly and
	// without init_connect, and does not work with compression.
	ReuseAccounts
)

// reusePlan is what becomes of a Config's Reuse.
type reusePlan struct {
	mode     Reuse // ReuseNone if there is an obstacle
	obstacle string
	family   driverapi.Family
}

func (s *spec) planReuse(key keyhash.Key, cfg *gomysql.Config) reusePlan {
	c := &s.config
	databases, accounts := s.obstacleToDatabases(cfg), s.obstacleToAccounts()
	plan := reusePlan{mode: ReuseNone}
	switch {
	case c.Reuse == ReuseDatabases && databases != "":
		plan.obstacle = databases
	case c.Reuse == ReuseAccounts && accounts != "":
		plan.obstacle = accounts
	case c.Reuse == ReuseDatabases:
		plan.mode = ReuseDatabases
		plan.family = driverapi.Family{ID: s.accountID(key), Cost: driverapi.MoveRoundTrip}
	case c.Reuse == ReuseAccounts:
		plan.mode = ReuseAccounts
		plan.family = driverapi.Family{ID: s.socketID(key), Cost: driverapi.MoveLogin}
	case accounts == "":
		plan.family = driverapi.Family{ID: s.socketID(key), Setting: "reuse=databases (tenants of one account) or reuse=accounts"}
	case databases == "":
		plan.family = driverapi.Family{ID: s.accountID(key), Setting: "reuse=databases"}
	}
	return plan
}

const (
	keptSessionsStay = "a kept session never moves; drop KeepSessions"
	driverTakesPart  = "an option in Config.Driver may take part in the login; move the options to the DSN, Credentials or TLS"
)

func (s *spec) obstacleToDatabases(cfg *gomysql.Config) string {
	switch {
	case s.config.Sessions == KeepSessions:
		return keptSessionsStay
	case s.config.Sessions == FreshSessions:
		return "FreshSessions needs a login for each lease; use reuse=accounts"
	case cfg.DBName == "":
		return "a source has no database, and USE cannot select none; name one"
	case !isASCII(cfg.DBName) && strings.Contains(cfg.DBName, "`"):
		return "the name of a database cannot be quoted in every charset; use reuse=accounts"
	case len(s.config.Driver) > 0: // BeforeConnect can choose the account or the host by the database.
		return driverTakesPart
	}
	for name, value := range cfg.Params {
		if mayDependOnDatabase("SET " + name + " = " + value) {
			return "a variable in the DSN may depend on the database; give it a plain value, or use reuse=accounts"
		}
	}
	return ""
}

func (s *spec) obstacleToAccounts() string {
	switch {
	case s.config.Sessions == KeepSessions:
		return keptSessionsStay
	case s.parsed.Compress:
		return "a compressed connection cannot change its account; drop compress"
	case len(s.config.Driver) > 0:
		return driverTakesPart
	}
	return ""
}

// accountID is the same for keys that differ only in their database.
func (*spec) accountID(key keyhash.Key) keyhash.Secret {
	return keyhash.NewSecret(fmt.Sprintf("account %q %q %q %q", key.Hosts, key.User, key.Password.Reveal(), key.Options.Reveal()))
}

// socketID is the same for keys that agree in all that outlasts a login. Credentials is
// no part of it, since each login asks its own.
func (s *spec) socketID(key keyhash.Key) keyhash.Secret {
	c, unique := &s.config, ""
	if c.TLS != nil || c.Dial != nil || c.PrepareSession != nil {
		unique = strings.TrimSuffix(s.unique, withoutCredentials)
	}
	return keyhash.NewSecret(fmt.Sprintf("socket %d %q %t %q %q", c.Reuse, key.Hosts, c.NoKill, unique, s.parsed.Socket.Reveal()))
}

// Family implements driverapi.Mover.
func (c *connector) Family() driverapi.Family { return c.reuse.family }

// Movable implements driverapi.Mover.
func (c *connector) Movable(r *sqlconn.Real) bool {
	s := sessionOf(r)
	switch {
	case s.abandoned.Load(): // The kill would hit the next tenant.
		return false
	case c.reuse.mode == ReuseAccounts:
		return s.mayChangeUser() && !s.link.groups.outdated()
	}
	return !s.tiedToDatabase
}

// Adopt implements driverapi.Mover.
func (c *connector) Adopt(ctx context.Context, r *sqlconn.Real) error {
	return sessionOf(r).renew(ctx, r, c, forAnotherKey)
}

// noteNoMoves says once for each server why its connections do not move.
func (c *connector) noteNoMoves(reason string) {
	if c.server.isFirst(reason) {
		c.log.Warn("pconn: reuse is set, but connections are dialed instead of moved", "server", c.server.name, "pool", c.name, "reason", reason)
	}
}
