package mysql

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"log/slog"

	"github.com/pconn/pconn/internal/tenants"
)

// Tenant is what sets one tenant's [Source] apart from its parent. An empty field is the
// parent's, but one must be set. Like a [Config], it shows no password to fmt,
// encoding/json or log/slog.
type Tenant struct {
	// User and Password need no escaping. A Password takes the place of the parent's
	// Credentials.
	User, Password string
	// Database needs no escaping either.
	Database string
}

// Tenant returns the Source that s would be with another account or database. It has the
// settings and callbacks of s, and is cheap enough for every request. Equal tenants have
// one pool, and with [Config.Reuse] all of them take over each other's connections.
func (s *Source) Tenant(t Tenant) (*Source, error) { return s.tenant(t) }

// tenants returns the function behind [Source.Tenant].
func (s spec) tenants() func(Tenant) (*Source, error) {
	parent := tenants.Parent{User: cmp.Or(s.config.User, s.parsed.Config.User), HasCredentials: s.config.Credentials != nil}
	return tenants.Deriver(parent, s.derive)
}

// withoutCredentials ends spec.unique for a tenant that has left its parent's Credentials.
// Otherwise one that gave the parent's configured password, which Credentials overrides,
// would have the parent's key, and get its connections without any login.
const withoutCredentials = " without Credentials"

func (s spec) derive(t Tenant, ownLogin bool) (*Source, error) {
	c := &s.config
	if ownLogin && c.SafeMode {
		return nil, errors.New("pconn: safe mode logs in as the operating-system user; give the tenant only a Database")
	}
	if ownLogin && c.Credentials != nil {
		c.Credentials = nil
		s.unique += withoutCredentials
	}
	c.Password = cmp.Or(t.Password, c.Password)
	c.User = cmp.Or(t.User, c.User)
	c.Database = cmp.Or(t.Database, c.Database)
	return s.source()
}

// String describes the Tenant without its password.
func (t Tenant) String() string {
	return fmt.Sprintf("mysql.Tenant{User:%s Database:%s}", t.User, t.Database)
}

// Format writes [Tenant.String], whatever the verb.
func (t Tenant) Format(f fmt.State, _ rune) { _, _ = io.WriteString(f, t.String()) }

// MarshalText returns [Tenant.String].
func (t Tenant) MarshalText() ([]byte, error) { return []byte(t.String()), nil }

// LogValue returns [Tenant.String].
func (t Tenant) LogValue() slog.Value { return slog.StringValue(t.String()) }
