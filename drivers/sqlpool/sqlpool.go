package sqlpool

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"fmt"
	"io"
	"log/slog"

	"github.com/pconn/pconn/internal/sqlconn"
	"github.com/pconn/pconn/keyhash"
	"github.com/pconn/pconn/pool"
)

// Config describes a Source: by DriverName and DSN, or else by Key and Connector. It
// prints, logs and marshals as its key, since the rest holds the password. Only as an
// unexported field of another struct does fmt look inside.
type Config struct {
	// DriverName and DSN are the arguments of sql.Open. Sources share connections only
	// if both are the same, letter for letter.
	DriverName, DSN string

	// Key says who may share the connections of a Connector, and needs at least a Driver.
	// Sources with equal keys and settings use the Connector and the hooks of whichever
	// came first. So all that tells two of them apart, such as TLS or a search_path,
	// must be in the key.
	//
	// Beside a DSN it is optional, and names the pool and its server. By default those
	// are read from a URL or from PostgreSQL's keywords. Strings of another form draw on
	// one budget for their driver.
	Key keyhash.Key

	// Connector dials, for settings that no DSN can express.
	Connector driver.Connector

	// Pool holds the pool's settings. The zero value gives the defaults.
	Pool pool.Options

	// ResetSession clears a connection after each lease, apart from the borrower and
	// within Pool.PingTimeout. An error closes the connection. Statements prepared
	// through database/sql are closed before it runs and prepared again on demand;
	// a cache inside the driver is the hook's to clear. By default nothing is reset.
	ResetSession func(ctx context.Context, conn driver.Conn) error

	// Classify says whose trouble a failed dial is, for the errors that it knows. Of the
	// others, a timeout or a failure to connect is the server's, PostgreSQL's "too many
	// connections" makes callers queue, and the rest are the key's.
	Classify func(err error) (fault pool.Fault, known bool)
}

// String describes the Config without its secrets.
func (c Config) String() string { return c.Key.String() }

// Format writes [Config.String], whatever the verb.
func (c Config) Format(f fmt.State, _ rune) { _, _ = io.WriteString(f, c.String()) }

// MarshalText returns [Config.String].
func (c Config) MarshalText() ([]byte, error) { return []byte(c.String()), nil }

// LogValue returns [Config.String].
func (c Config) LogValue() slog.Value { return slog.StringValue(c.String()) }

// settle checks c, and fills in the key and the connector of a DSN.
func (c *Config) settle() (err error) {
	switch named := c.DriverName != "" || c.DSN != ""; {
	case named && c.Connector != nil:
		return errors.New("pconn: sqlpool.Config has a Connector beside DriverName or DSN; give one or the other")
	case named:
		c.Key = keyOf(c.DriverName, c.DSN, c.Key)
		c.Connector, err = connectorOf(c.DriverName, c.DSN)
		return err
	case c.Connector == nil:
		return errors.New("pconn: sqlpool.Config has no Connector; set DriverName and DSN, or the driver's Connector and a Key")
	case c.Key.Driver == "":
		// Or every source that forgot its key would share one pool, whatever its server.
		return errors.New("pconn: sqlpool.Config has no Key.Driver; fill in the key, which says who may share connections")
	}
	return nil
}

// Source is a key's way to its pool. It holds no connection, needs no closing and
// is safe for concurrent use.
type Source struct {
	source sqlconn.Source
}

// New checks cfg and returns its Source. It dials nothing.
func New(cfg Config) (*Source, error) {
	if err := cfg.settle(); err != nil {
		return nil, err
	}
	plain := connector{Attachment: new(sqlconn.Attachment), connect: cfg.Connector.Connect, classify: cfg.Classify}
	var c pool.Connector[*sqlconn.Real] = plain
	if cfg.ResetSession != nil {
		c = resetter{plain, cfg.ResetSession}
		// Whoever asks for clean sessions must not land in a pool that resets none.
		cfg.Key.Options = keyhash.NewSecret(cfg.Key.Options.Reveal() + "\x00reset")
	}
	if _, err := pool.For(cfg.Key, c, cfg.Pool); err != nil {
		return nil, err
	}
	return &Source{sqlconn.Source{Pool: plain.Port(), SQLDriver: cfg.Connector.Driver}}, nil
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

// Reset retires the key's connections: idle ones now, the others on return.
func (s *Source) Reset() { s.source.Pool.Reset() }

// String returns the key, which shows no secret.
func (s *Source) String() string { return s.Key().String() }

// Raw is [sql.Conn.Raw] for code that needs the driver's own type, such as pgx's for
// COPY. conn must come from a Source's DB, and f must not keep its argument.
func Raw(ctx context.Context, conn *sql.Conn, f func(driver.Conn) error) error {
	ours, err := sqlconn.Raw(ctx, conn, f)
	if !ours {
		return errors.New("pconn: this sql.Conn is not from a Source; use its own Raw method")
	}
	return err
}
