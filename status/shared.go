package status

import (
	"slices"
	"strings"

	"github.com/pconn/pconn/pool"
)

// sharedClient is a MongoDB client that many holders use. Its sockets count for the pool of
// the first holder, so only its databases tell who keeps it busy.
type sharedClient struct {
	MaxOpen   int           `json:"max_open"`
	Databases []databaseUse `json:"databases"` // the busiest first
}

type databaseUse struct {
	Database   string `json:"database"`
	Holders    int    `json:"holders"`
	Operations int    `json:"operations"`
}

func newSharedClient(info *pool.SharedClientInfo) *sharedClient {
	if info == nil {
		return nil
	}
	c := &sharedClient{MaxOpen: info.MaxOpen, Databases: []databaseUse{}}
	for _, d := range info.Databases {
		c.Databases = append(c.Databases, databaseUse(d))
	}
	return c
}

// Busiest returns the few databases that the page names.
func (c *sharedClient) Busiest() list[databaseUse] {
	return list[databaseUse]{Items: first(c.Databases, maxNamed), Total: len(c.Databases)}
}

// ServesOthers tells that the pool's sockets also work for other databases than its own. A cap
// on it would then hit whoever happened to come first.
func (p poolRow) ServesOthers() bool {
	isOther := func(d databaseUse) bool { return d.Database != p.Database }
	return p.SharedClient != nil && slices.ContainsFunc(p.SharedClient.Databases, isOther)
}

// searchText is what the page's filter looks through.
func (p poolRow) searchText() string {
	names := []string{p.Name()}
	if p.SharedClient != nil {
		for _, d := range p.SharedClient.Databases {
			names = append(names, d.Database)
		}
	}
	return strings.Join(names, " ")
}

func (p poolRow) sharedClientProblem() problem {
	return newProblem(sharedClientFull, p.Server, p.Waiting, []poolRow{p},
		"The shared client of %s is full: %d operations at once", p.Name(), p.SharedClient.MaxOpen)
}
