package mongo

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"

	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/pconn/pconn/drivers/mongo/internal/uri"
	"github.com/pconn/pconn/internal/connstr"
	"github.com/pconn/pconn/internal/defaults"
	"github.com/pconn/pconn/pool"
)

// Config describes a [Source]. Only URI is required, and the other fields override
// what it says.
//
// Functions and pointers cannot be compared, so a Source with Credentials, TLS, Dial
// or Driver has a pool of its own, under the same budgets. Make such a Source once,
// and derive others from it with [Source.Tenant].
//
// A Config shows no secret to fmt, encoding/json or log/slog, except to fmt as an
// unexported field of another struct.
type Config struct {
	// URI is the connection string, such as mongodb://app:secret@db.example/shop.
	URI string
	// User and Password are taken literally. By default each is the URI's.
	User, Password string
	// Database is the one that [Conn.Database] returns, by default the URI's. It never
	// changes authSource, where the user is looked up.
	Database string
	// Pool holds the pool's settings. A zero field is taken from the URI, where
	// options such as pool_ping_after and maxPoolSize can set it.
	Pool pool.Options

	// Credentials is called for each socket that logs in, with SCRAM or PLAIN, so a
	// rotated password needs no new pool. An empty user stands for the configured one.
	// By default the user and password are fixed.
	Credentials func(ctx context.Context) (user, password string, err error)
	// TLS turns TLS on, and cannot be combined with the URI's certificate files or
	// its options that skip checks. By default the URI decides.
	TLS *tls.Config
	// Dial opens each socket, below TLS. By default a net.Dialer does.
	Dial func(ctx context.Context, network, address string) (net.Conn, error)
	// Driver holds the official driver's own settings, such as a command monitor or an
	// OIDC callback, and is never changed. It may not name hosts, size the driver's
	// pool or encrypt automatically. By default there are none.
	Driver *options.ClientOptions
}

// callbackPlaceholder takes the place of what Credentials will supply, so that the URI validates.
const callbackPlaceholder = "pconn/callback"

// parse reads URI, with the user and password that the other fields put in it.
func (c Config) parse() (*uri.URI, error) {
	login := uri.Login{User: c.User, Password: c.Password, HasDatabase: c.Database != ""}
	if c.Driver != nil && c.Driver.Auth != nil {
		login.User, login.Password = cmp.Or(c.User, c.Driver.Auth.Username), cmp.Or(c.Password, c.Driver.Auth.Password)
	}
	if c.Credentials == nil {
		return uri.Parse(c.URI, login)
	}
	login.Password = callbackPlaceholder
	if u, err := uri.Parse(c.URI, login); err == nil {
		return u, nil
	}
	login.User = callbackPlaceholder
	return uri.Parse(c.URI, login)
}

// credentials returns Credentials, with configured for the user that it may leave empty.
func (c Config) credentials(configured string) credentialsFunc {
	if c.Credentials == nil {
		return nil
	}
	return func(ctx context.Context) (string, string, error) {
		user, password, err := c.Credentials(ctx)
		return cmp.Or(user, configured), password, err
	}
}

// driverOptions returns a copy of Driver that includes TLS and Dial, or nil.
func (c Config) driverOptions(u *uri.URI) (*options.ClientOptions, error) {
	if c.Driver == nil && c.TLS == nil && c.Dial == nil {
		return nil, nil
	}
	o := options.MergeClientOptions(c.Driver, &options.ClientOptions{TLSConfig: c.TLS})
	o.TLSConfig = o.TLSConfig.Clone()
	if c.Dial != nil {
		o.Dialer = dialFunc(c.Dial)
	}
	switch {
	case o.Hosts != nil || o.Deployment != nil: //nolint:staticcheck // Deprecated, but it would bypass the budget.
		return nil, errors.New("pconn: Config.Driver names hosts; put them in Config.URI, and do not call ApplyURI")
	case o.MaxPoolSize != nil || o.MinPoolSize != nil || o.MaxConnIdleTime != nil:
		return nil, errors.New("pconn: Config.Driver sizes the driver's pool; set MaxOpen, MinIdle or IdleTimeout in Config.Pool")
	case o.AutoEncryptionOptions != nil:
		return nil, errors.New("pconn: automatic encryption opens further clients, outside the budget; remove it from Config.Driver")
	case o.TLSConfig != nil && u.CustomizesTLS():
		return nil, errors.New("pconn: a tls.Config would override the URI's certificate files, tlsInsecure or tlsAllowInvalid options; use one or the other")
	}
	return o, nil
}

// poolOptions returns Pool, completed from the URI.
func (c Config) poolOptions(u *uri.URI) pool.Options {
	o := connstr.FillPoolOptions(c.Pool, u.Pool)
	o.Registry = cmp.Or(o.Registry, pool.Default())
	if maxOpen := cmp.Or(o.MaxOpen, pool.DefaultMaxOpen); c.Pool.MinIdle == 0 && maxOpen > 0 {
		o.MinIdle = min(o.MinIdle, maxOpen) // The URI was written for another maximum.
	}
	if o.DialTimeout == 0 && u.ConnectTimeout() > defaults.DialTimeout {
		o.DialTimeout = u.ConnectTimeout()
	}
	return o
}

// String describes the Config without its secrets. The URI is left out whole: in a
// mistyped one, any part may be the password.
func (c Config) String() string {
	return fmt.Sprintf("mongo.Config{User:%s Database:%s PersistID:%s}", c.User, c.Database, c.Pool.PersistID)
}

// Format writes [Config.String], whatever the verb.
func (c Config) Format(f fmt.State, _ rune) { _, _ = io.WriteString(f, c.String()) }

// MarshalText returns [Config.String].
func (c Config) MarshalText() ([]byte, error) { return []byte(c.String()), nil }

// LogValue returns [Config.String].
func (c Config) LogValue() slog.Value { return slog.StringValue(c.String()) }
