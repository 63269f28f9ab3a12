package fleet

import (
	"cmp"
	"fmt"
	"strings"
	"time"

	"github.com/pconn/pconn/fleet/internal/protocol"
)

const (
	defaultTTL    = 10 * time.Second
	minTTL        = 2 * time.Second // etcd grants no less with its stock settings
	maxTTL        = time.Hour
	defaultPrefix = "/pconn/fleet/"
)

// Config describes a member. Server and MaxConns are required.
type Config struct {
	// Server is the server whose budget is shared, spelled as for
	// [pool.Registry.SetServerLimit]. Members that name it alike are one fleet.
	Server string
	// MaxConns is the budget of the whole fleet, in sockets, up to 1,000,000.
	// Where members disagree, the smallest applies.
	MaxConns int
	// Strict makes a member give up its share when it has not reached etcd for two
	// thirds of TTL, so an outage of etcd stops its callers. By default it keeps
	// its share, and if it alone is cut off, the fleet can go over budget.
	Strict bool
	// TTL is the life of the member's etcd lease: how long a crashed member's share
	// stays taken. It is whole seconds, from 2 s to 1 h. The default is 10 s.
	TTL time.Duration
	// Prefix is where the records are kept in etcd. The default is "/pconn/fleet/".
	Prefix string
}

// resolve checks the settings and fills in their defaults. The registry checks Server.
func (c Config) resolve() (Config, error) {
	c.TTL = cmp.Or(c.TTL, defaultTTL)
	c.Prefix = strings.TrimSuffix(cmp.Or(strings.TrimSpace(c.Prefix), defaultPrefix), "/") + "/"
	switch {
	case c.MaxConns < 1 || c.MaxConns > protocol.MaxSockets:
		return c, fmt.Errorf("pconn: the fleet's MaxConns is %d; set it to the sockets that all members may have together, from 1 to %d",
			c.MaxConns, protocol.MaxSockets)
	case c.TTL < minTTL || c.TTL > maxTTL || c.TTL%time.Second != 0:
		return c, fmt.Errorf("pconn: the fleet's TTL is %v; give whole seconds from %v to %v, such as 10*time.Second", c.TTL, minTTL, maxTTL)
	}
	return c, nil
}
