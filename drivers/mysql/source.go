package mysql

import (
	"cmp"
	"context"
	"database/sql"
	"database/sql/driver"
	"fmt"

	gomysql "github.com/go-sql-driver/mysql"

	"github.com/pconn/pconn/drivers/mysql/internal/dsn"
	"github.com/pconn/pconn/drivers/mysql/internal/route"
	"github.com/pconn/pconn/internal/connstr"
	"github.com/pconn/pconn/internal/sqlconn"
	"github.com/pconn/pconn/keyhash"
	"github.com/pconn/pconn/pool"
)

// Source is a parsed Config. It holds no connection, needs no closing and is safe
// for concurrent use.
type Source struct {
	source  sqlconn.Source
	members []*member // one for each host
	// tenant is a function, so that nothing prints the passwords behind it.
	tenant func(Tenant) (*Source, error)
}

// spec is a Config that has been checked.
type spec struct {
	config Config
	parsed *dsn.DSN
	// unique stands for the callbacks, which only a Source and its tenants are known to have in common.
	unique string
	// watchAccount is common to a Source and its tenants, and nil without a WatchUser.
	watchAccount route.Account
}

// New checks cfg and returns its Source. It dials nothing.
func New(cfg Config) (*Source, error) {
	parse := dsn.Parse
	if cfg.SafeMode {
		parse = dsn.ParseLocal
	}
	parsed, err := parse(cfg.DSN)
	if err != nil {
		return nil, err
	}
	if err := cfg.settle(parsed); err != nil {
		return nil, err
	}
	s := spec{config: cfg, parsed: parsed, unique: connstr.Unique()}
	if s.watchAccount, err = s.newWatchAccount(); err != nil {
		return nil, err
	}
	return s.source()
}

func (s spec) source() (*Source, error) {
	src := &Source{
		source: sqlconn.Source{SQLDriver: func() driver.Driver { return sqlDriver{} }, Screen: s.config.Sessions.screen},
		tenant: s.tenants(),
	}
	if hosts := s.parsed.Hosts(); hosts != nil {
		c, err := s.chooser(hosts)
		if err != nil {
			return nil, err
		}
		src.source.Pool, src.members = c, c.members
		return src, nil
	}
	m, err := s.member("")
	if err != nil {
		return nil, err
	}
	src.source.Pool, src.members = m.pool, []*member{m}
	return src, nil
}

// member returns the pool of a spec that names one host, which may be from a list.
func (s spec) member(hostList string) (*member, error) {
	cfg := &s.config
	first, err := cfg.driverConfig(s.parsed, nil)
	if err != nil {
		return nil, err
	}
	if err := cmp.Or(connstr.CheckName("user", first.User), connstr.CheckName("database", first.DBName)); err != nil {
		return nil, err
	}
	if _, err := gomysql.NewConnector(first); err != nil {
		return nil, fmt.Errorf("pconn: the driver refuses the options in Driver: %w", err)
	}
	key, err := s.key(first)
	if err != nil {
		return nil, err
	}
	c := newConnector(cfg, s.parsed, key)
	c.reuse = s.planReuse(key, first)
	c.hostList = hostList
	c.mayReuseAccounts = s.obstacleToAccounts() == ""
	if _, err := pool.For[*sqlconn.Real](key, c, cfg.Pool); err != nil {
		return nil, err
	}
	return &member{pool: c.Port(), connector: c, options: cfg.Pool}, nil
}

// Connect borrows a connection, which the caller closes. Inside a scope, one that is
// still open when its task ends is closed then.
func (s *Source) Connect(ctx context.Context) (*Conn, error) { return connect(ctx, &s.source) }

func connect(ctx context.Context, source *sqlconn.Source) (*Conn, error) {
	c := new(Conn)
	if err := c.pinned.Open(ctx, source); err != nil {
		return nil, err
	}
	return c, nil
}

// OpenDB returns a new *sql.DB on the pool. The caller closes it, which leaves the
// connections open.
func (s *Source) OpenDB() *sql.DB { return s.source.OpenDB() }

// Connector returns the Source as a driver.Connector, for sql.OpenDB and for wrappers
// such as otelsql. With prepared statements, raise that DB's SetMaxIdleConns: its idle
// connections hold no socket, and it prepares each statement anew on a new one.
func (s *Source) Connector() driver.Connector { return &s.source }

// Key returns the pool's key.
func (s *Source) Key() keyhash.Key { return s.source.Pool.Key() }

// Reset retires the key's connections: idle ones now, the others on return. That includes those
// of the tenants whom a [Router] sends to the Source.
func (s *Source) Reset() { s.source.Pool.Reset() }

// String returns the key, which shows no secret.
func (s *Source) String() string { return s.Key().String() }

// sources saves Connect the parsing.
var sources connstr.Cache[*Source]

func sourceOf(dsn string) (*Source, error) {
	return sources.Get(dsn, func(dsn string) (*Source, error) { return New(Config{DSN: dsn}) })
}

// Connect borrows a connection from the default registry, with default settings. It
// is cheap enough for every request. The caller closes the connection.
func Connect(ctx context.Context, dsn string) (*Conn, error) {
	s, err := sourceOf(dsn)
	if err != nil {
		return nil, err
	}
	return s.Connect(ctx)
}

// Open returns a *sql.DB on the default registry, with default settings. It dials
// nothing. The caller closes it, which leaves the connections open.
func Open(dsn string) (*sql.DB, error) {
	s, err := sourceOf(dsn)
	if err != nil {
		return nil, err
	}
	return s.OpenDB(), nil
}

func init() { sql.Register("pconn-mysql", sqlDriver{}) }

// sqlDriver is Open for code that takes a driver name.
type sqlDriver struct{}

func (sqlDriver) OpenConnector(dsn string) (driver.Connector, error) {
	s, err := sourceOf(dsn)
	if err != nil {
		return nil, err
	}
	return &s.source, nil
}

func (d sqlDriver) Open(dsn string) (driver.Conn, error) {
	c, err := d.OpenConnector(dsn)
	if err != nil {
		return nil, err
	}
	return c.Connect(context.Background())
}
