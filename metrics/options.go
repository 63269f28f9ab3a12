package metrics

import (
	"fmt"
	"slices"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/pconn/pconn/pool"
)

// Together the defaults keep the pools and servers of a scrape to about 2,500 series.
const (
	defaultMaxPools   = 200
	defaultMaxServers = 16

	// Each tenant has four series.
	defaultMaxTenants = 100

	// maxListed is for each list that only some registries have: classes, caps, blocks and hosts.
	maxListed = 50
)

// Options are the settings of a collector. The zero value is the default.
type Options struct {
	// MaxPools is how many pools have gauges of their own. If there are more, those with
	// the most sockets, connections in use and waiting callers are named, and stay so
	// until they have long been empty or others have clearly more. The rest are
	// summed by server, with "(other)" in every other label. By default 200;
	// [pool.Unlimited] lifts the cap, and that of 50 on classes, caps, blocks and hosts.
	MaxPools int

	// MaxServers is how many servers have series of their own; the rest are summed
	// under server="(other)". Gauges name the servers with the most sockets and
	// waiting callers. Counters and histograms, which must never go down, stay with
	// the first servers that were scraped. By default 16; [pool.Unlimited] lifts the
	// cap, though a registry keeps counters for no more than 256 servers apart.
	MaxServers int

	// DropLabels are left out of every metric, and series that differ only in them
	// are summed: any of "driver", "server", "user", "database" and "persist_id".
	// By default none.
	DropLabels []string

	// ConstLabels are added to every series. They let several registries share a
	// Prometheus registry. By default none.
	ConstLabels prometheus.Labels

	// MaxTenants is how many tenants have counters of their own, where one on two servers
	// counts twice. A tenant keeps them until a clearly busier one needs the place. The rest
	// are summed by server, under tenant="(other)". By default 100; [pool.Unlimited] lifts
	// the cap, and the collector then remembers every tenant for good.
	MaxTenants int
}

func (o Options) validate() error {
	if o.MaxPools < pool.Unlimited {
		return fmt.Errorf("pconn: metrics.Options.MaxPools is %d; use a positive number, 0 for the default, or pool.Unlimited", o.MaxPools)
	}
	if o.MaxServers < pool.Unlimited {
		return fmt.Errorf("pconn: metrics.Options.MaxServers is %d; use a positive number, 0 for the default, or pool.Unlimited", o.MaxServers)
	}
	if o.MaxTenants < pool.Unlimited {
		return fmt.Errorf("pconn: metrics.Options.MaxTenants is %d; use a positive number, 0 for the default, or pool.Unlimited", o.MaxTenants)
	}
	for _, name := range o.DropLabels {
		if !slices.Contains(droppable, name) {
			return fmt.Errorf("pconn: metrics.Options.DropLabels has %q; use any of %q", name, droppable)
		}
	}
	for _, name := range append(newSchema(o).names(byPool), "reason", "le") {
		if _, taken := o.ConstLabels[name]; taken {
			return fmt.Errorf("pconn: metrics.Options.ConstLabels has %q, which the metrics already use; choose another name", name)
		}
	}
	return nil
}
