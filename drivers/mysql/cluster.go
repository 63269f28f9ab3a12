package mysql

import (
	"errors"
	"slices"

	"github.com/pconn/pconn/drivers/mysql/internal/route"
	"github.com/pconn/pconn/drivers/mysql/internal/route/roles"
	"github.com/pconn/pconn/internal/defaults"
	"github.com/pconn/pconn/internal/perregistry"
	"github.com/pconn/pconn/pool"
)

// cluster is a list of hosts in one registry. It lasts while a source refers to it.
type cluster struct {
	*route.Cluster
	servers []*server // in the order of its hosts
}

var clusters perregistry.Map[cluster]

func clusterOf(registry *pool.Registry, addresses []string) *cluster {
	return clusters.Get(registry, route.Name(addresses), func() *cluster {
		c := new(cluster)
		var hosts []route.Host
		for _, address := range addresses {
			s := serverOf(registry, address)
			s.listed.Store(true)
			c.servers = append(c.servers, s)
			hosts = append(hosts, route.Host{Name: address, Pulse: &s.pulse.Pulse})
		}
		c.Cluster = route.New(registry, hosts)
		return c
	})
}

// chooser returns the lender of a spec that lists those hosts.
func (s spec) chooser(addresses []string) (*chooser, error) {
	cfg := &s.config
	if cfg.Pool.Server != "" {
		return nil, errors.New("pconn: Pool.Server names one budget, but each of several hosts has its own; drop it")
	}
	l := &listed{
		cluster:      clusterOf(cfg.Pool.Registry, addresses),
		watchAccount: s.watchAccount,
		maxLag:       max(defaults.Duration(cfg.MaxLag, route.DefaultMaxLag), route.MinMaxLag),
		writesToAny:  cfg.Target == TargetAny,
	}
	if cfg.Sessions == KeepSessions {
		l.kept = new(keptPlaces)
	}
	list := route.Name(addresses)
	for _, host := range l.cluster.servers {
		one := s
		one.parsed = s.parsed.For(host.name)
		m, err := one.member(list)
		if err != nil {
			return nil, err
		}
		if !slices.Equal(m.pool.Key().Hosts, []string{host.name}) {
			return nil, errors.New("pconn: an option in Driver sets the address, but the DSN lists several hosts; drop one or the other")
		}
		l.members = append(l.members, m)
	}
	l.identity = s.identity(l.members[0].pool.Key())
	return &chooser{listed: l, target: roles.Target(cfg.Target)}, nil
}

// HostList implements driverapi.ListMember.
func (c *connector) HostList() string { return c.hostList }
