package metrics

import (
	"cmp"
	"sync"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/pconn/pconn/pool"
)

// NewCollector returns a collector of every pool in reg, or in [pool.Default] if
// reg is nil. If opts is invalid, registering the collector fails with an error
// that says why.
func NewCollector(reg *pool.Registry, opts Options) prometheus.Collector {
	if reg == nil {
		reg = pool.Default()
	}
	return newCollector(reg.Info, opts)
}

type collector struct {
	schema
	info                 func() pool.Info
	maxPools, maxServers int

	descs                          []*prometheus.Desc
	pools, servers, fleet, process []metric[*usage, float64]
	lists                          [][]metric[*usage, float64] // as the variable lists has them
	counters                       []metric[pool.Stats, uint64]
	countersByReason               []metric[pool.Stats, map[string]uint64]
	histograms                     []metric[pool.Stats, pool.Histogram]
	tenantCounters                 []metric[use, float64]

	// mu is held for a whole scrape, since each builds on the one before.
	mu           sync.Mutex
	poolSeries   *poolSeries
	tenantSeries *tenantSeries
	counted      map[labels]bool // the servers whose counters have series of their own; only grows
}

func newCollector(info func() pool.Info, opts Options) prometheus.Collector {
	if err := opts.validate(); err != nil {
		return invalid{err}
	}
	c := &collector{
		schema:     newSchema(opts),
		info:       info,
		maxPools:   cmp.Or(opts.MaxPools, defaultMaxPools),
		maxServers: cmp.Or(opts.MaxServers, defaultMaxServers),
		counted:    map[labels]bool{},
	}
	c.poolSeries = newPoolSeries(c.maxPools)
	c.tenantSeries = newTenantSeries(cmp.Or(opts.MaxTenants, defaultMaxTenants))
	c.pools = describe(c, poolGauges, c.names(byPool))
	c.servers = describe(c, serverGauges, c.names(byServer))
	c.fleet = describe(c, fleetGauges, c.names(byServer))
	c.process = describe(c, processGauges, nil)
	for _, l := range lists {
		c.lists = append(c.lists, describe(c, l.gauges, c.names(l.by)))
	}
	c.counters = describe(c, counters, c.names(byServer))
	c.countersByReason = describe(c, countersByReason, append(c.names(byServer), "reason"))
	c.histograms = describe(c, histograms, c.names(byServer))
	c.tenantCounters = describe(c, tenantCounters, c.names(byTenant))
	return c
}

func (c *collector) Describe(ch chan<- *prometheus.Desc) {
	for _, desc := range c.descs {
		ch <- desc
	}
}

func (c *collector) Collect(ch chan<- prometheus.Metric) {
	c.mu.Lock()
	defer c.mu.Unlock()
	info := c.info()
	servers := c.serverUsage(info.Servers)
	for l, u := range c.poolUsage(info.Pools, servers) {
		sendGauges(ch, c.pools, u, c.values(byPool, l))
	}
	for l, u := range servers {
		sendGauges(ch, c.servers, u, c.values(byServer, l))
		if u.inFleet {
			sendGauges(ch, c.fleet, u, c.values(byServer, l))
		}
	}
	sendGauges(ch, c.process, &usage{sockets: float64(info.Sockets), limit: limit(info.Limit), waiting: float64(info.Waiting)}, nil)
	for i, list := range lists {
		for l, u := range c.listUsage(list, info) {
			sendGauges(ch, c.lists[i], u, c.values(list.by, l))
		}
	}
	for l, stats := range c.serverStats(info.Stats) {
		c.sendStats(ch, stats, c.values(byServer, l))
	}
	for l, u := range c.tenantSeries.scrape(info.Tenants, c.labelsOfTenant) {
		for _, m := range c.tenantCounters {
			send(ch, m.desc)(prometheus.NewConstMetric(m.desc, prometheus.CounterValue, m.read(u), c.values(byTenant, l)...))
		}
	}
}

func sendGauges(ch chan<- prometheus.Metric, gauges []metric[*usage, float64], u *usage, values []string) {
	for _, m := range gauges {
		send(ch, m.desc)(prometheus.NewConstMetric(m.desc, prometheus.GaugeValue, m.read(u), values...))
	}
}

// sendStats sends the sum of stats.
func (c *collector) sendStats(ch chan<- prometheus.Metric, stats []pool.Stats, values []string) {
	for _, m := range c.counters {
		var sum uint64
		for _, s := range stats {
			sum += m.read(s)
		}
		send(ch, m.desc)(prometheus.NewConstMetric(m.desc, prometheus.CounterValue, float64(sum), values...))
	}
	for _, m := range c.countersByReason {
		sums := map[string]uint64{}
		for _, s := range stats {
			for reason, n := range m.read(s) {
				sums[reason] += n
			}
		}
		for reason, sum := range sums {
			send(ch, m.desc)(prometheus.NewConstMetric(m.desc, prometheus.CounterValue, float64(sum), append(values, reason)...))
		}
	}
	for _, m := range c.histograms {
		count, seconds, buckets := uint64(0), 0.0, map[float64]uint64{}
		for _, s := range stats {
			h := m.read(s)
			count += h.Count
			seconds += h.Seconds
			for _, b := range h.Buckets {
				buckets[b.UpTo.Seconds()] += b.Count
			}
		}
		send(ch, m.desc)(prometheus.NewConstHistogram(m.desc, count, seconds, buckets, values...))
	}
}

// send turns an error into a failed scrape, where the Must constructors would panic.
func send(ch chan<- prometheus.Metric, desc *prometheus.Desc) func(prometheus.Metric, error) {
	return func(m prometheus.Metric, err error) {
		if err != nil {
			m = prometheus.NewInvalidMetric(desc, err)
		}
		ch <- m
	}
}

// invalid is a collector that cannot be registered.
type invalid struct{ err error }

func (c invalid) Describe(ch chan<- *prometheus.Desc) { ch <- prometheus.NewInvalidDesc(c.err) }

func (c invalid) Collect(ch chan<- prometheus.Metric) {
	ch <- prometheus.NewInvalidMetric(prometheus.NewInvalidDesc(c.err), c.err)
}
