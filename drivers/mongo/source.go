package mongo

import (
	"cmp"
	"context"
	"strings"
	"sync"

	"github.com/pconn/pconn/drivers/mongo/internal/shim"
	"github.com/pconn/pconn/drivers/mongo/internal/uri"
	"github.com/pconn/pconn/internal/connstr"
	"github.com/pconn/pconn/keyhash"
	"github.com/pconn/pconn/pool"
)

// Source hands out the connections of one [Config]. It holds none itself, needs no
// closing, and is safe for concurrent use. Equal Sources share connections.
type Source struct {
	database  string
	exclusive *pool.Pool[*client]
	port      port // of that pool
	// The other pools are made on first use, so that most keys have only one.
	lender func() (*lender, error)
	logins func() (*pool.Pool[*client], error)
	// tenant is a function, so that nothing prints the passwords behind it.
	tenant func(Tenant) (*Source, error)
}

var sources connstr.Cache[*Source]

// Connect is [Source.Connect] with the default registry and settings. It parses each
// string once, so it is cheap enough for every request.
func Connect(ctx context.Context, uri string) (*Conn, error) {
	s, err := sources.Get(uri, func(uri string) (*Source, error) { return New(Config{URI: uri}) })
	if err != nil {
		return nil, err
	}
	return s.Connect(ctx)
}

// New checks a Config and returns its Source. It dials nothing and looks up no name.
func New(cfg Config) (*Source, error) {
	u, err := cfg.parse()
	if err != nil {
		return nil, err
	}
	driver, err := cfg.driverOptions(u)
	if err != nil {
		return nil, err
	}
	cfg.Driver = driver // A Tenant must not see what the caller changes later.
	spec := spec{
		config: cfg,
		recipe: recipe{uri: u, driver: driver, credentials: cfg.credentials(userOf(u))},
		opts:   cfg.poolOptions(u),
		unique: connstr.Unique(),
	}
	if u.SRV && driver != nil {
		spec.recipe.hostCheck = shim.TakeHostCheck(driver)
	}
	if err := spec.recipe.validate(); err != nil {
		return nil, err
	}
	s, err := spec.source()
	if err == nil && u.IgnoredTimeouts != nil {
		spec.opts.Registry.Logger().Warn("pconn: the MongoDB driver ignores a timeout in the connection string; use timeoutMS, or a context with a deadline",
			"pool", s.String(), "options", strings.Join(u.IgnoredTimeouts, ", "))
	}
	return s, err
}

// spec is a Config that has been checked.
type spec struct {
	config Config
	recipe recipe
	opts   pool.Options
	unique string // stands in the key for the callbacks, which cannot be compared
}

func (s spec) source() (*Source, error) {
	key := s.key()
	if err := checkNames(key); err != nil {
		return nil, err
	}
	k := newConnector(key, s.recipe, s.opts)
	exclusive, err := pool.For(key, k, s.opts)
	if err != nil {
		return nil, err
	}
	return &Source{
		database:  key.Database,
		exclusive: exclusive,
		port:      k.Port(),
		lender:    sync.OnceValues(func() (*lender, error) { return newLender(key, s.recipe, s.opts) }),
		logins:    sync.OnceValues(func() (*pool.Pool[*client], error) { return newLoginPool(key, s.recipe, s.opts) }),
		tenant:    s.tenants(),
	}, nil
}

func (s spec) key() keyhash.Key {
	u := s.recipe.uri
	key := keyhash.Key{
		Driver:    "mongodb",
		Hosts:     u.Hosts,
		User:      userOf(u),
		Database:  cmp.Or(s.config.Database, u.Database),
		PersistID: s.opts.PersistID,
		Options:   keyhash.NewSecret(u.Identity()),
	}
	if s.recipe.credentials == nil {
		key.Password = u.Password
	}
	if s.recipe.credentials != nil || s.recipe.driver != nil {
		key = withOption(key, s.unique)
	}
	return key
}

func withOption(key keyhash.Key, option string) keyhash.Key {
	key.Options = keyhash.NewSecret(key.Options.Reveal() + "&" + option)
	return key
}

func userOf(u *uri.URI) string {
	if u.User == callbackPlaceholder {
		return ""
	}
	return u.User
}

// Connect returns a connection for the caller's use alone, which is new or has just
// answered a ping. The context bounds only the wait. If it belongs to a scope's
// task, the connection goes back when that task ends, at the latest.
func (s *Source) Connect(ctx context.Context) (*Conn, error) {
	lease, err := s.exclusive.Acquire(ctx)
	if err != nil {
		return nil, err
	}
	return &Conn{lease, s.database}, nil
}

// Key returns the identity of the Source's connections.
func (s *Source) Key() keyhash.Key { return s.exclusive.Key() }

// Reset retires the key's connections: idle ones now, the others when they are
// returned. The holders of a shared client keep it, and the next Share gets a new one.
func (s *Source) Reset() {
	s.exclusive.Reset()
	if lender, err := s.lender(); err == nil { // Otherwise the registry is shut down.
		lender.reset()
	}
}

// String describes the Source without its secrets.
func (s *Source) String() string { return s.Key().String() }
