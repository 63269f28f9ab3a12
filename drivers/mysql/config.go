package mysql

import (
	"cmp"
	"context"
	"crypto/tls"
	"database/sql"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"os/user"
	"slices"
	"time"

	gomysql "github.com/go-sql-driver/mysql"

	"github.com/pconn/pconn/drivers/mysql/internal/dsn"
	"github.com/pconn/pconn/internal/connstr"
	"github.com/pconn/pconn/keyhash"
	"github.com/pconn/pconn/pool"
)

// Config describes a Source. Only DSN is required. It prints, logs and marshals
// without its DSN and password, except through fmt as an unexported field of another struct.
//
// PrepareSession, Credentials, TLS, Dial and Driver cannot be compared, so a Source with
// any of them has a pool of its own, within the same budget. Make such a Source once and keep it,
// and derive others from it with [Source.Tenant].
type Config struct {
	// DSN is the connection string: the official driver's form, or a mysql:// URL.
	DSN string

	// User, Password and Database replace those of the DSN, unless empty. They need
	// no escaping.
	User, Password, Database string

	// Pool holds the pool's settings. A zero field takes the DSN's option, such as
	// pool_ping_after, persist or connection_limit, and without one its default.
	Pool pool.Options

	// Target says which host to use, if the DSN lists several. Zero takes the DSN's
	// target=, and without one TargetPrimary.
	Target Target

	// MaxLag leaves out a replica that is further behind, or is pool.Never. With GTIDs it is
	// a true bound, of at least 200 ms. Without them it goes by the replica's own count of
	// whole seconds. It is maxLag= in the DSN, and 30 s by default.
	MaxLag time.Duration

	// WatchUser and WatchPassword are the account with which a list of hosts is watched. It
	// is then the only one that needs a grant. They are watchUser= and watchPassword= in the
	// DSN. By default some caller's account is used.
	WatchUser, WatchPassword string

	// Sessions says what becomes of a session that its borrower has changed. The
	// default is CleanSessions.
	Sessions Sessions

	// Reuse lets sources take over each other's idle connections, where they would
	// otherwise dial. Zero takes the DSN's reuse=, and without one ReuseNone.
	Reuse Reuse

	// CleanRoutines promises that stored procedures leave their session as they found it,
	// so that a CALL costs no new connection. One that fails or names a user variable
	// still does. It is off by default, and cleanRoutines=true in the DSN.
	CleanRoutines bool

	// PrepareSession runs once after each login, within Pool.DialTimeout, for what
	// the DSN cannot set, such as SET ROLE. Every borrower starts with the session as it
	// leaves it. An error fails the dial. It must not keep conn. By default there is none.
	PrepareSession func(ctx context.Context, conn *sql.Conn) error

	// NoKill leaves a cancelled statement running on the server, as the official driver
	// does, which saves a query at each dial. It is off by default, and kill=false in the DSN.
	NoKill bool

	// Credentials is called for each login, so a rotated password or token needs no
	// new pool. An empty user stands for the configured one. By default the user and
	// password are fixed.
	Credentials func(ctx context.Context) (user, password string, err error)

	// TLS makes TLS required, whatever the DSN's mode, and cannot be combined with the
	// DSN's certificate files. Without a ServerName it verifies the DSN's host. By
	// default the DSN decides.
	TLS *tls.Config

	// Dial opens the socket. By default that is left to the official driver, which
	// also knows the networks given to its RegisterDialContext.
	Dial func(ctx context.Context, network, address string) (net.Conn, error)

	// Driver holds the official driver's own settings, by default none. They apply
	// over the DSN and under the fields above: in New, and again for each dial,
	// possibly from several goroutines.
	Driver []gomysql.Option

	// SafeMode logs in as the operating-system user over a unix socket, for accounts
	// identified with auth_socket. A user, password or network address is then an
	// error. The socket is the DSN's, or else /tmp/mysql.sock. It is off by default.
	SafeMode bool
}

// Sessions says what becomes of a session when its connection is returned.
type Sessions int

const (
	// CleanSessions reuses a connection unless a statement changed its session, or
	// may have. Changes made inside stored functions and triggers go unseen.
	CleanSessions Sessions = iota

	// KeepSessions reuses a connection with its session as it is, like database/sql.
	// With MaxOpen 1, a *sql.DB then has a single session. One that holds a transaction,
	// a lock or a setting keeps its place in the budget; see also [ErrSessionLost].
	KeepSessions

	// FreshSessions reuses no session, at the price of a login for each lease.
	FreshSessions
)

// String describes the Config without its secrets. The DSN is left out whole: in a
// mistyped one, any part may be the password.
func (c Config) String() string {
	return fmt.Sprintf("mysql.Config{User:%s Database:%s PersistID:%s Sessions:%d SafeMode:%t}",
		c.User, c.Database, c.Pool.PersistID, c.Sessions, c.SafeMode)
}

// Format writes [Config.String], whatever the verb.
func (c Config) Format(f fmt.State, _ rune) { _, _ = io.WriteString(f, c.String()) }

// MarshalText returns [Config.String].
func (c Config) MarshalText() ([]byte, error) { return []byte(c.String()), nil }

// LogValue returns [Config.String].
func (c Config) LogValue() slog.Value { return slog.StringValue(c.String()) }

// incomparable reports whether c holds something that two Sources cannot be known to agree in.
func (c *Config) incomparable() bool {
	return c.PrepareSession != nil || c.Credentials != nil || c.TLS != nil || c.Dial != nil || len(c.Driver) > 0
}

// settle checks c, fills in what the DSN and safe mode imply, and takes its own copies.
func (c *Config) settle(parsed *dsn.DSN) error {
	if c.Sessions < CleanSessions || c.Sessions > FreshSessions {
		return fmt.Errorf("pconn: Sessions is %d; use CleanSessions, KeepSessions or FreshSessions", c.Sessions)
	}
	c.Reuse = cmp.Or(c.Reuse, Reuse(parsed.Reuse), ReuseNone)
	if c.Reuse < ReuseNone || c.Reuse > ReuseAccounts {
		return fmt.Errorf("pconn: Reuse is %d; use ReuseNone, ReuseDatabases or ReuseAccounts", c.Reuse)
	}
	c.Target = cmp.Or(c.Target, Target(parsed.Target), TargetPrimary)
	if !c.Target.valid() {
		return fmt.Errorf("pconn: Target is %d; use TargetPrimary, TargetReplica, TargetPreferReplica or TargetAny", c.Target)
	}
	if c.MaxLag < 0 && c.MaxLag != pool.Never {
		return fmt.Errorf("pconn: MaxLag is %v; use a positive duration, 0 for the default, or pool.Never", c.MaxLag)
	}
	c.MaxLag = cmp.Or(c.MaxLag, parsed.MaxLag)
	c.WatchUser, c.WatchPassword = cmp.Or(c.WatchUser, parsed.WatchUser), cmp.Or(c.WatchPassword, parsed.WatchPassword.Reveal())
	if c.WatchUser == "" && c.WatchPassword != "" {
		return errors.New("pconn: WatchPassword is set without WatchUser; set both, or neither")
	}
	if err := connstr.CheckName("WatchUser", c.WatchUser); err != nil {
		return err
	}
	c.Pool = connstr.FillPoolOptions(c.Pool, parsed.Pool)
	c.CleanRoutines = c.CleanRoutines || parsed.CleanRoutines
	c.NoKill = c.NoKill || parsed.NoKill
	c.Pool.Registry = cmp.Or(c.Pool.Registry, pool.Default())
	if c.TLS != nil && parsed.HasTLSFiles() {
		return errors.New("pconn: Config.TLS would override the DSN's ssl-ca, ssl-cert or ssl-key; use one or the other")
	}
	c.TLS, c.Driver = c.TLS.Clone(), slices.Clone(c.Driver)
	if slices.ContainsFunc(c.Driver, func(o gomysql.Option) bool { return o == nil }) {
		return errors.New("pconn: Driver holds a nil option; remove it")
	}
	if !c.SafeMode {
		return nil
	}

	if c.User != "" || c.Password != "" || c.Credentials != nil || parsed.Config.User != "" || parsed.Config.Passwd != "" {
		return errors.New("pconn: safe mode logs in as the operating-system user; give no user, password or Credentials")
	}
	if c.Dial != nil || len(c.Driver) > 0 {
		return errors.New("pconn: safe mode cannot tell where Dial or Driver would connect, or as whom; give neither")
	}
	if parsed.Config.Net != "unix" {
		return errors.New("pconn: safe mode connects only to a local socket; write the DSN as unix(/path/to/mysql.sock)/database")
	}
	me, err := user.Current()
	if err != nil {
		return fmt.Errorf("pconn: safe mode cannot name the operating-system user: %w", err)
	}
	c.User = me.Username
	return nil
}

// driverConfig returns the official driver's settings for one dial.
func (c *Config) driverConfig(parsed *dsn.DSN, logger gomysql.Logger) (_ *gomysql.Config, err error) {
	cfg := parsed.Config.Clone()
	cfg.Logger = logger
	if cfg.TLS, err = parsed.TLS(); err != nil {
		return nil, err
	}
	if err := cfg.Apply(c.Driver...); err != nil {
		return nil, fmt.Errorf("pconn: an option in Driver failed: %w", redact(err, parsed.Config.Passwd))
	}
	parsed.KeepVariableOrder(cfg)
	cfg.User = cmp.Or(c.User, cfg.User)
	cfg.Passwd = cmp.Or(c.Password, cfg.Passwd)
	cfg.DBName = cmp.Or(c.Database, cfg.DBName)
	if c.TLS != nil {
		cfg.TLS, cfg.AllowFallbackToPlaintext = c.TLS.Clone(), false
	}
	if c.Dial != nil {
		cfg.DialFunc = c.Dial
	}
	return cfg, nil
}

// key returns the identity of the connections that cfg makes.
func (s *spec) key(cfg *gomysql.Config) (_ keyhash.Key, err error) {
	c, parsed := &s.config, s.parsed
	host := cfg.Addr
	if host != parsed.Config.Addr && cfg.Net == "tcp" { // An option in Driver has set it.
		if host, err = connstr.HostPort(host, 3306); err != nil {
			return keyhash.Key{}, err
		}
	}
	unique := ""
	if c.incomparable() {
		unique = s.unique
	}
	return keyhash.Key{
		Driver:    "mysql",
		Hosts:     []string{host},
		User:      cfg.User,
		Password:  keyhash.NewSecret(cfg.Passwd),
		Database:  cfg.DBName,
		PersistID: c.Pool.PersistID,
		Options:   keyhash.NewSecret(fmt.Sprintf("%d %d %t %t %q %s", c.Sessions, c.Reuse, c.CleanRoutines, c.NoKill, unique, parsed.Options.Reveal())),
	}, nil
}
