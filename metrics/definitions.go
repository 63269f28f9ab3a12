package metrics

import (
	"maps"
	"slices"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/pconn/pconn/pool"
)

// definition is a metric whose value V is read from a T.
type definition[T, V any] struct {
	name, help string
	read       func(T) V
}

var poolGauges = []definition[*usage, float64]{
	{"pconn_connections_in_use", "Connections that callers hold. A MongoDB client is one connection.",
		func(u *usage) float64 { return u.inUse }},
	{"pconn_connections_in_pool", "Idle connections. A MongoDB client is one connection.",
		func(u *usage) float64 { return u.inPool }},
	{"pconn_connections_limit", "The pool's MaxOpen.",
		func(u *usage) float64 { return u.limit }},
	{"pconn_pool_sockets", "Sockets that the pool's connections count for, in any state.",
		func(u *usage) float64 { return u.sockets }},
	{"pconn_pool_waiting_callers", "Callers that wait for a connection of the pool.",
		func(u *usage) float64 { return u.waiting }},
	{"pconn_pool_oldest_lease_seconds", "Age of the pool's oldest lease, or 0.",
		func(u *usage) float64 { return u.oldestLease }},
}

var serverGauges = []definition[*usage, float64]{
	{"pconn_server_sockets", "Sockets counted against the server's budget.",
		func(u *usage) float64 { return u.sockets }},
	{"pconn_server_sockets_limit", "The server's budget.",
		func(u *usage) float64 { return u.limit }},
	{"pconn_server_waiting_callers", "Callers that wait for a connection to the server.",
		func(u *usage) float64 { return u.waiting }},
	{"pconn_server_extra_sockets", "Sockets beyond the budget, which kill abandoned work.",
		func(u *usage) float64 { return u.extra }},
	{"pconn_server_overloaded", "1 while callers give up in numbers, otherwise 0.",
		func(u *usage) float64 { return oneIf(u.overloaded) }},
	{"pconn_server_paused", "1 while the server is paused, otherwise 0.",
		func(u *usage) float64 { return oneIf(u.paused) }},
}

var fleetGauges = []definition[*usage, float64]{
	{"pconn_fleet_share_sockets", "This process's share of the fleet's budget for the server.",
		func(u *usage) float64 { return u.share }},
	{"pconn_fleet_demand_sockets", "Sockets that this process asks of the fleet.",
		func(u *usage) float64 { return u.demand }},
	{"pconn_fleet_healthy", "1 while this process is in touch with its fleet, otherwise 0.",
		func(u *usage) float64 { return oneIf(!u.cutOff) }},
}

var classGauges = []definition[*usage, float64]{
	{"pconn_class_sockets", "Sockets that the class's callers hold.",
		func(u *usage) float64 { return u.sockets }},
	{"pconn_class_sockets_limit", "The class's Max.",
		func(u *usage) float64 { return u.limit }},
	{"pconn_class_reserved_sockets", "The class's Reserved.",
		func(u *usage) float64 { return u.reserved }},
	{"pconn_class_waiting_callers", "Callers of the class that wait.",
		func(u *usage) float64 { return u.waiting }},
}

var capGauges = []definition[*usage, float64]{
	{"pconn_cap_sockets", "Sockets of the keys under a cap. An empty label matches any key.",
		func(u *usage) float64 { return u.sockets }},
	{"pconn_cap_sockets_limit", "The cap.",
		func(u *usage) float64 { return u.limit }},
}

var blockGauges = []definition[*usage, float64]{
	{"pconn_blocks", "Blocks in force. An empty label matches any key.",
		func(u *usage) float64 { return u.count }},
}

var tenantCapGauges = []definition[*usage, float64]{
	{"pconn_tenant_cap_sockets", "Sockets of the keys under a cap that names a tenant. An empty label matches any key.",
		func(u *usage) float64 { return u.sockets }},
	{"pconn_tenant_cap_sockets_limit", "The cap that names a tenant.",
		func(u *usage) float64 { return u.limit }},
}

var tenantBlockGauges = []definition[*usage, float64]{
	{"pconn_tenant_blocks", "Blocks in force that name a tenant. An empty label matches any key.",
		func(u *usage) float64 { return u.count }},
}

var hostListGauges = []definition[*usage, float64]{
	{"pconn_no_primary", "1 while no host of a list takes writes, otherwise 0.",
		func(u *usage) float64 { return u.count }},
}

var roleGauges = []definition[*usage, float64]{
	{"pconn_hosts", "Hosts of a list that have that role.",
		func(u *usage) float64 { return u.count }},
}

var lagGauges = []definition[*usage, float64]{
	{"pconn_host_lag_seconds", "How far a replica is behind, or 0.",
		func(u *usage) float64 { return u.lag }},
	{"pconn_host_lag_unknown", "1 if a host's lag is not known, and so shows as 0.",
		func(u *usage) float64 { return u.lagUnknown }},
}

var processGauges = []definition[*usage, float64]{
	{"pconn_process_sockets", "Sockets counted against the process's budget.",
		func(u *usage) float64 { return u.sockets }},
	{"pconn_process_sockets_limit", "The process's budget.",
		func(u *usage) float64 { return u.limit }},
	{"pconn_process_waiting_callers", "Callers that wait for any connection.",
		func(u *usage) float64 { return u.waiting }},
}

var counters = []definition[pool.Stats, uint64]{
	{"pconn_checkouts_total", "Connections handed to callers.",
		func(s pool.Stats) uint64 { return s.Checkouts }},
	{"pconn_dials_total", "Dials begun, failed ones too.",
		func(s pool.Stats) uint64 { return s.Dials }},
	{"pconn_dial_errors_total", "Dials that failed.",
		func(s pool.Stats) uint64 { return s.DialErrors }},
	{"pconn_extra_dials_total", "Sockets opened beyond the budget, to kill abandoned work.",
		func(s pool.Stats) uint64 { return s.ExtraDials }},
	{"pconn_kill_misses_total", "Kills that may have left abandoned work running on the server.",
		func(s pool.Stats) uint64 { return s.KillMisses }},
	{"pconn_moves_total", "Connections that went to another key without a new socket.",
		func(s pool.Stats) uint64 { return s.Moves }},
	{"pconn_ping_failures_total", "Checkout pings that failed or timed out.",
		func(s pool.Stats) uint64 { return s.PingFailures }},
	{"pconn_timeouts_total", "Callers whose time ran out while they waited for a connection.",
		func(s pool.Stats) uint64 { return s.Timeouts }},
	{"pconn_leaks_total", "Leases held for longer than LeakAfter.",
		func(s pool.Stats) uint64 { return s.Leaks }},
}

var tenantCounters = []definition[use, float64]{
	{"pconn_tenant_checkouts_total", "Connections and MongoDB Share handles that the tenant's callers got.",
		func(u use) float64 { return u.checkouts }},
	{"pconn_tenant_checkout_failures_total", "Callers of the tenant that got no connection.",
		func(u use) float64 { return u.failures }},
	{"pconn_tenant_held_seconds_total", "Time that the tenant held connections, counted as they come back.",
		func(u use) float64 { return u.held }},
	{"pconn_tenant_waited_seconds_total", "Time that the tenant's callers waited, failed ones too.",
		func(u use) float64 { return u.waited }},
}

var countersByReason = []definition[pool.Stats, map[string]uint64]{
	{"pconn_closes_total", "Connections closed, by reason.",
		func(s pool.Stats) map[string]uint64 { return s.Closes }},
	{"pconn_checkout_failures_total", "Callers that got no connection, by reason.", failures},
}

// failures leaves out, until they happen, the reasons that most processes never meet.
func failures(s pool.Stats) map[string]uint64 {
	counts := maps.Clone(s.Failures)
	maps.DeleteFunc(counts, func(reason string, n uint64) bool {
		return n == 0 && !slices.Contains([]string{"timeout", "canceled", "dial", "too_many_waiters"}, reason)
	})
	return counts
}

var histograms = []definition[pool.Stats, pool.Histogram]{
	{"pconn_wait_duration_seconds", "Time that successful checkouts took, pings included.",
		func(s pool.Stats) pool.Histogram { return s.Wait }},
	{"pconn_hold_duration_seconds", "Time that callers held a connection.",
		func(s pool.Stats) pool.Histogram { return s.Hold }},
	{"pconn_dial_duration_seconds", "Time that successful dials took.",
		func(s pool.Stats) pool.Histogram { return s.Dial }},
}

// metric is a definition with one collector's labels.
type metric[T, V any] struct {
	desc *prometheus.Desc
	read func(T) V
}

func describe[T, V any](c *collector, definitions []definition[T, V], labelNames []string) []metric[T, V] {
	var metrics []metric[T, V]
	for _, d := range definitions {
		desc := prometheus.NewDesc(d.name, d.help, labelNames, c.constant)
		c.descs = append(c.descs, desc)
		metrics = append(metrics, metric[T, V]{desc, d.read})
	}
	return metrics
}
