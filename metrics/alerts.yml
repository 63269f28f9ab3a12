# Alert rules for pconn. Add this file to Prometheus's rule_files.
# docs/reference/metrics.md says what to do about each; alerts_test.yml has their cases.
#
# A full budget is normal while nobody waits: idle connections fill it, and make
# way when needed. "Full" means 90%, since a connection that weighs several sockets
# cannot take the last few. Gauges are averaged, so that one calm scrape does not
# start an alert's clock again.
groups:
  - name: pconn
    rules:
      - alert: PconnServerBudgetSaturated
        expr: |
          avg_over_time(pconn_server_waiting_callers[2m]) >= 1
          and avg_over_time(pconn_server_sockets[2m]) >= 0.9 * pconn_server_sockets_limit
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: 'Callers on {{ $labels.instance }} queue for the budget of {{ $labels.server }}'
          description: Find the holder in pconn_pool_sockets. Cap it, or raise MaxConnsPerServer.

      - alert: PconnProcessBudgetSaturated
        expr: |
          avg_over_time(pconn_process_waiting_callers[2m]) >= 1
          and avg_over_time(pconn_process_sockets[2m]) >= 0.9 * pconn_process_sockets_limit
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: 'Callers on {{ $labels.instance }} queue for the budget of the process'
          description: Find the holder in pconn_server_sockets. Lower its budget, or raise MaxConns.

      - alert: PconnFleetShareSaturated
        expr: |
          avg_over_time(pconn_server_waiting_callers[2m]) >= 1
          and avg_over_time(pconn_server_sockets[2m]) >= 0.9 * avg_over_time(pconn_fleet_share_sockets[2m])
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: 'Callers on {{ $labels.instance }} queue for its fleet share of {{ $labels.server }}'
          description: Compare pconn_fleet_demand_sockets across the fleet. Cut the demand, or raise the fleet's MaxConns.

      - alert: PconnFleetUnhealthy
        expr: pconn_fleet_healthy == 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: '{{ $labels.instance }} is out of touch with the fleet of {{ $labels.server }}'
          description: Its share no longer follows demand. Check etcd and the network to it.

      - alert: PconnLongWaits
        expr: histogram_quantile(0.99, rate(pconn_wait_duration_seconds_bucket[5m])) > 0.5
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: 'Callers on {{ $labels.instance }} wait long for {{ $labels.server }}'
          description: One in 100 waits over 0.5 s. The status page names the limit that is full.

      - alert: PconnWaitsTimingOut
        expr: |
          rate(pconn_timeouts_total[5m])
          > 0.01 * (rate(pconn_timeouts_total[5m]) + rate(pconn_checkouts_total[5m]))
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: 'Callers on {{ $labels.instance }} get no connection to {{ $labels.server }} in time'
          description: Over 1% give up. Their error names the limit that is full and who holds it.

      - alert: PconnDialsFailing
        # A key that backs off dials about once a second, however well the others do.
        expr: |
          rate(pconn_dial_errors_total[2m]) > 0.25 * rate(pconn_dials_total[2m])
          or rate(pconn_dial_errors_total[2m]) > 0.5
        for: 3m
        labels: {severity: critical}
        annotations:
          summary: '{{ $labels.instance }} cannot dial {{ $labels.server }}'
          description: Dials keep failing. The status page shows the last error of each pool.

      - alert: PconnConnectionChurn
        expr: |
          sum without (reason) (rate(pconn_closes_total[10m])) > 1
          and sum without (reason) (rate(pconn_closes_total[10m])) > 0.2 * rate(pconn_checkouts_total[10m])
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: '{{ $labels.instance }} keeps replacing its connections to {{ $labels.server }}'
          description: Over one checkout in five costs a connection. See the reason label of pconn_closes_total.

      - alert: PconnConnectionLeak
        # increase() misses a leak that came before the series' first scrape.
        expr: |
          increase(pconn_leaks_total[30m]) > 0
          or (pconn_leaks_total > 0 unless last_over_time(pconn_leaks_total[1h] offset 30m))
        labels: {severity: warning}
        annotations:
          summary: '{{ $labels.instance }} held a connection to {{ $labels.server }} past LeakAfter'
          description: The registry's log has the stack of the borrower.

      - alert: PconnOverloaded
        # PconnWaitsTimingOut misses callers who hang up, and those whom MaxWaiters turns away.
        expr: |
          sum without (reason) (rate(pconn_checkout_failures_total{reason=~"timeout|canceled|too_many_waiters"}[2m]))
          > 0.05 * rate(pconn_checkouts_total[2m])
          and avg_over_time(pconn_server_waiting_callers[2m]) >= 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: '{{ $labels.instance }} is asked for more than {{ $labels.server }} can serve'
          description: For every 20 callers served, more than one gives up or is turned away. The status page names the cause.

      - alert: PconnNoPrimary
        expr: pconn_no_primary > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: '{{ $labels.instance }} finds no primary among {{ $labels.host_list }}'
          description: Writes wait. See the roles in pconn_hosts, and leave exactly one host writable.

      - alert: PconnServerLeftPaused
        expr: pconn_server_paused > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: '{{ $labels.instance }} still has {{ $labels.server }} paused'
          description: None of its callers is served. Resume it on the status page, or with Registry.Resume.
