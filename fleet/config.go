package fleet

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/pconn/pconn/fleet/internal/protocol"
)

const (
	defaultTTL    = 10 * time.Second
	minTTL        = 2 * time.Second // etcd grants no less with its stock settings
	maxTTL        = time.Hour
	defaultPrefix = "/pconn/fleet/"
	maxName       = 256

	defaultPatience = 30 * time.Second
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
	if c.MaxConns < 1 || c.MaxConns > protocol.MaxSockets {
		return c, fmt.Errorf("pconn: the fleet's MaxConns is %d; set it to the sockets that all members may have together, from 1 to %d",
			c.MaxConns, protocol.MaxSockets)
	}
	c.TTL, c.Prefix = cmp.Or(c.TTL, defaultTTL), resolvePrefix(c.Prefix)
	return c, checkTTL(c.TTL)
}

// FollowConfig describes a process that follows a fleet's rules. The zero value is valid.
type FollowConfig struct {
	// Name stands for the process in errors, and in the rules that it sets. It has up to 256
	// bytes. The default is the host's name and the process id, as in "web-7/4242".
	Name string
	// TTL is the life of the process's etcd lease: how long calls wait for it once it has
	// crashed. It is whole seconds, from 2 s to 1 h. The default is 10 s.
	TTL time.Duration
	// Prefix is where the rules are kept in etcd. Processes with the same one follow the same
	// rules. The default is "/pconn/fleet/", and it may be the same as [Config.Prefix].
	Prefix string
}

func (c FollowConfig) resolve() (FollowConfig, error) {
	c.Name = protocol.Text(cmp.Or(strings.TrimSpace(c.Name), processName()))
	if len(c.Name) > maxName {
		return c, fmt.Errorf("pconn: the follower's Name has %d bytes; give at most %d", len(c.Name), maxName)
	}
	c.TTL, c.Prefix = cmp.Or(c.TTL, defaultTTL), resolvePrefix(c.Prefix)
	return c, checkTTL(c.TTL)
}

func resolvePrefix(prefix string) string {
	return strings.TrimSuffix(cmp.Or(strings.TrimSpace(prefix), defaultPrefix), "/") + "/"
}

func checkTTL(ttl time.Duration) error {
	if ttl < minTTL || ttl > maxTTL || ttl%time.Second != 0 {
		return fmt.Errorf("pconn: the fleet's TTL is %v; give whole seconds from %v to %v, such as 10*time.Second", ttl, minTTL, maxTTL)
	}
	return nil
}

func processName() string {
	host, _ := os.Hostname() // It is only a label.
	return fmt.Sprintf("%s/%d", protocol.Text(host), os.Getpid())
}

// bounded gives a context that has no deadline the default one, since callers may wait for the call.
func bounded(ctx context.Context) (context.Context, context.CancelFunc) {
	if _, ok := ctx.Deadline(); ok {
		return context.WithCancel(ctx)
	}
	return context.WithTimeout(ctx, defaultPatience)
}
