package mongo

import (
	"cmp"
	"fmt"
	"io"
	"log/slog"
	"strings"

	"github.com/pconn/pconn/internal/tenants"
)

// Tenant is what sets one tenant's [Source] apart from its parent. An empty field is the
// parent's, but one must be set. Like a [Config], it shows no password to fmt,
// encoding/json or log/slog.
type Tenant struct {
	// User and Password are taken literally. A Password takes the place of the parent's
	// Credentials. The user is looked up in the parent's authSource. With X.509 or OIDC,
	// another user or a password is an error.
	User, Password string
	// Database is the one that [Conn.Database] returns.
	Database string
}

// Tenant returns the Source that s would be with another account or database. It has the
// settings and callbacks of s, and is cheap enough for every request. Equal tenants share
// a pool, and those that differ only in their database take over each other's connections.
func (s *Source) Tenant(t Tenant) (*Source, error) { return s.tenant(t) }

// tenants returns the function behind [Source.Tenant].
func (s spec) tenants() func(Tenant) (*Source, error) {
	parent := tenants.Parent{User: userOf(s.recipe.uri), HasCredentials: s.config.Credentials != nil}
	return tenants.Deriver(parent, s.derive)
}

func (s spec) derive(t Tenant, ownLogin bool) (*Source, error) {
	s.config.Database = cmp.Or(t.Database, s.config.Database)
	if !ownLogin {
		return s.source()
	}
	s.config.User = cmp.Or(t.User, s.config.User)
	s.config.Password = cmp.Or(t.Password, s.config.Password)
	s.config.Credentials = nil
	u, err := s.config.parse()
	if err != nil {
		return nil, err
	}
	s.recipe.uri = u
	s.recipe.credentials = nil
	if err := s.recipe.validate(); err != nil {
		return nil, err
	}
	if err := s.recipe.checkLogsInByName(); err != nil {
		return nil, err
	}
	return s.source()
}

// checkLogsInByName fails if a certificate or a token says who logs in. A tenant would then
// work as its parent, whatever its User and Password.
func (r *recipe) checkLogsInByName() error {
	o, err := r.options(r.uri.Standard())
	if err != nil || o.Auth == nil {
		return err
	}
	switch mechanism := strings.ToUpper(o.Auth.AuthMechanism); mechanism {
	case "MONGODB-X509", "MONGODB-OIDC":
		return fmt.Errorf("pconn: with %s, a tenant would log in as its parent; give it only a Database, or make its Source with New", mechanism)
	}
	return nil
}

// String describes the Tenant without its password.
func (t Tenant) String() string {
	return fmt.Sprintf("mongo.Tenant{User:%s Database:%s}", t.User, t.Database)
}

// Format writes [Tenant.String], whatever the verb.
func (t Tenant) Format(f fmt.State, _ rune) { _, _ = io.WriteString(f, t.String()) }

// MarshalText returns [Tenant.String].
func (t Tenant) MarshalText() ([]byte, error) { return []byte(t.String()), nil }

// LogValue returns [Tenant.String].
func (t Tenant) LogValue() slog.Value { return slog.StringValue(t.String()) }
