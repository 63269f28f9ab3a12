package mysql

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	gomysql "github.com/go-sql-driver/mysql"

	"github.com/pconn/pconn/drivers/mysql/internal/dsn"
	"github.com/pconn/pconn/internal/connstr"
	"github.com/pconn/pconn/internal/driverapi"
	"github.com/pconn/pconn/internal/sqlconn"
	"github.com/pconn/pconn/keyhash"
	"github.com/pconn/pconn/pool"
)

// connector dials for one pool, and holds what its sessions have in common.
type connector struct {
	sqlconn.Connector
	sqlconn.Attachment
	// configure holds the secrets, where no fmt verb can reach them.
	configure      func(context.Context, gomysql.Logger) (*gomysql.Config, error)
	prepareSession func(context.Context, *sql.Conn) error // or nil
	// ownRoute means that the user's code, or a choice of network, takes part in a dial,
	// so that a failure says nothing about the server's other keys.
	ownRoute         bool
	hasDriverOptions bool
	sessions         Sessions
	singleSession    bool // MaxOpen is 1
	cleanRoutines    bool
	noKill           bool
	reuse            reusePlan
	mayReuseAccounts bool   // no setting stands in the way of ReuseAccounts
	hostList         string // the name of the list that its host is from, or ""
	database         string
	variables        dsn.VariableNames
	name             string // of the pool
	log              *slog.Logger

	registry *pool.Registry
	server   *server
	// account is the same for keys that differ only in their database.
	account keyhash.Digest
	// shape is the same for keys whose new sessions start with the same variables.
	shape keyhash.Digest

	kept          keptLedger
	unknownPlugin atomic.Bool // a login through a link has failed with one

	mu        sync.Mutex
	lastReset time.Time
	warned    map[string]bool // by topic
}

func newConnector(c *Config, parsed *dsn.DSN, key keyhash.Key) *connector {
	account := key
	account.Database = ""
	shape := keyhash.Key{Hosts: key.Hosts, Options: keyhash.NewSecret(fmt.Sprint(c.NoKill, parsed.Options.Reveal()))}
	if c.Dial != nil || len(c.Driver) > 0 || c.PrepareSession != nil {
		shape.Options = key.Options
	}
	customNetwork := parsed.Config.Net != "tcp" && parsed.Config.Net != "unix"
	return &connector{
		prepareSession:   c.PrepareSession,
		ownRoute:         c.Dial != nil || len(c.Driver) > 0 || customNetwork,
		hasDriverOptions: len(c.Driver) > 0,
		sessions:         c.Sessions,
		singleSession:    c.Pool.MaxOpen == 1,
		cleanRoutines:    c.CleanRoutines,
		noKill:           c.NoKill,
		database:         key.Database,
		variables:        parsed.Variables,
		name:             key.String(),
		log:              c.Pool.Registry.Logger(),
		registry:         c.Pool.Registry,
		server:           serverOf(c.Pool.Registry, cmp.Or(c.Pool.Server, key.Server())),
		account:          account.Digest(),
		shape:            shape.Digest(),
		configure: func(ctx context.Context, logger gomysql.Logger) (*gomysql.Config, error) {
			cfg, err := c.driverConfig(parsed, logger)
			if err != nil || c.Credentials == nil {
				return cfg, err
			}
			user, password, err := c.Credentials(ctx)
			// A callback that used up the dial's time is at fault, not the server.
			if err = cmp.Or(err, ctx.Err()); err != nil {
				return nil, fmt.Errorf("the Credentials callback failed: %w", err)
			}
			if err := connstr.CheckName("user", user); err != nil {
				return nil, fmt.Errorf("the Credentials callback failed: %w", err)
			}
			cfg.User, cfg.Passwd = cmp.Or(user, cfg.User), password
			return cfg, nil
		},
	}
}

func sessionOf(r *sqlconn.Real) *session { return r.Session().(*session) }

// Dial makes a connection that belongs to no pool.
func (c *connector) Dial(ctx context.Context) (*sqlconn.Real, error) { return c.DialInto(ctx, nil) }

// DialInto implements driverapi.SlotDialer.
func (c *connector) DialInto(ctx context.Context, slot driverapi.Slot) (_ *sqlconn.Real, err error) {
	s, err := c.loginForPool(ctx, slot)
	if err != nil {
		return nil, err
	}
	r := sqlconn.NewReal(s.conn, s)
	ready := false
	defer func() { // The hook may panic.
		if !ready {
			_ = c.Close(r)
		}
	}()
	if err := s.checkLink(ctx); err != nil {
		return nil, err
	}
	if err := r.Prepare(s.prepareHook(ctx, c.prepareSession)); err != nil {
		return nil, err
	}
	s.preparing = false
	if err := s.inspect(ctx); err != nil {
		return nil, err
	}
	ready = true
	return r, nil
}

// prepareHook returns Config.PrepareSession as a step of a login, or nil. What the hook
// leaves is the clean state, so s.preparing is set until the hook's lease has ended well.
func (s *session) prepareHook(ctx context.Context, hook func(context.Context, *sql.Conn) error) func(*sql.Conn) error {
	if hook == nil {
		return nil
	}
	return func(conn *sql.Conn) error {
		s.preparing = true
		return hook(ctx, conn)
	}
}

func (*connector) ServerLimits(r *sqlconn.Real) pool.ServerLimits {
	return sessionOf(r).settings.limits
}

// dialError is an error of the driver's, with whose trouble it is.
type dialError struct {
	error
	fault pool.Fault
}

func (e *dialError) Unwrap() error { return e.error }

func (*connector) Classify(err error) pool.Fault {
	if e, ok := err.(*dialError); ok { // Not one that a callback has wrapped.
		return e.fault
	}
	return pool.FaultKey
}

// faultOf classifies a failed login. With own set, a broken connection is this key's
// trouble alone.
func faultOf(err error, own bool) pool.Fault {
	switch errorNumber(err) {
	case errTooManyConnections:
		return pool.FaultServerFull
	case errTooManyUserConnections:
		return pool.FaultAccountFull
	case errUserLimitReached:
		// No close makes room under a limit for each hour.
		if strings.Contains(err.Error(), "'max_user_connections'") {
			return pool.FaultAccountFull
		}
	case errServerShutdown, errHostBlocked:
		return pool.FaultServer
	}
	op, _ := errors.AsType[*net.OpError](err)
	dialFailed := op != nil && op.Op == "dial"
	unreachable := dialFailed || errors.Is(err, context.DeadlineExceeded) || errors.Is(err, gomysql.ErrInvalidConn)
	if unreachable && !own {
		return pool.FaultServer
	}
	return pool.FaultKey
}
