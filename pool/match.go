package pool

import (
	"strings"

	"github.com/pconn/pconn/internal/fleetrule"
	"github.com/pconn/pconn/internal/hostlist"
)

// Match selects keys, with all their pools. A key must agree with each field that is set,
// and at least one must be.
type Match struct {
	// Server is spelled as for [Registry.SetServerLimit]. Without ports, it means all ports.
	Server string
	// These are as [PoolInfo] shows them.
	User, Database, PersistID string
	// Tenant is a name that a router has given, or a key's own.
	Tenant string
}

const (
	maxRules      = 1024 // caps, and as many blocks
	maxMatchField = 1024
)

// String describes the match, as in `user "acme", database "shop"`.
func (m Match) String() string { return fleetrule.Match(m).String() }

// clean returns the match in its canonical form.
func (m Match) clean() (Match, error) {
	var v validator
	for _, field := range []*string{&m.Server, &m.User, &m.Database, &m.PersistID, &m.Tenant} {
		*field = strings.TrimSpace(*field)
	}
	if m.Server != "" {
		m.Server = v.serverName(m.Server)
	}
	if m == (Match{}) {
		v.fail("the match is empty; set a server, user, database, persist id or tenant")
	}
	if max(len(m.User), len(m.Database), len(m.PersistID), len(m.Tenant)) > maxMatchField {
		v.fail("a field of the match is longer than %d bytes", maxMatchField)
	}
	return m, v.err
}

func (m Match) coversServer(name string) bool {
	return m.Server == "" || hostlist.Covers(m.Server, name)
}

func (m Match) covers(p *keyPool) bool { return m.selects(p.source, p.tenant) }

func (m Match) selects(s *source, tenant string) bool {
	is := func(want, have string) bool { return want == "" || want == have }
	hasNames := is(m.Tenant, tenant) && is(m.User, s.key.User) && is(m.Database, s.key.Database) && is(m.PersistID, s.key.PersistID)
	return hasNames && (m.coversServer(s.settings.server) || m.coversServer(s.hosts))
}
