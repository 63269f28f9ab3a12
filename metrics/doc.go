// Package metrics shows a registry to Prometheus:
//
//	prometheus.MustRegister(metrics.NewCollector(reg, metrics.Options{}))
//	http.Handle("/metrics", promhttp.Handler())
//
// One collector covers every pool of the registry, later ones too. A scrape reads
// one [pool.Registry.Info] and does no I/O.
//
// The number of series is capped. What does not fit is summed under the label
// value "(other)", so totals stay exact; see [Options].
//
// Metric names and labels are part of the API, and are listed in
// docs/reference/metrics.md. This folder also holds alert rules (alerts.yml) and a Grafana
// dashboard (dashboard.json).
package metrics
