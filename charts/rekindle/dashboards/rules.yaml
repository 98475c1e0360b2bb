# Prometheus's recording rules and alerts. docs/operate/monitoring.md has a runbook for each alert.
# Every selector has the same matcher for `namespace`, which also matches series without that
# label. The chart narrows it to its own release.
groups:
  - name: rekindle
    rules:
      - record: pool:rekindle_requests:rate5m
        expr: sum by (namespace, pool, model, code) (rate(rekindle_requests_total{namespace=~".*"}[5m]))
      - record: pool:rekindle_prompt_tokens:rate5m
        expr: sum by (namespace, pool, model, source) (rate(rekindle_prompt_tokens_total{namespace=~".*"}[5m]))
      - record: pool:rekindle_cost_dollars:rate5m
        expr: sum by (namespace, pool, model, component) (rate(rekindle_cost_dollars_total{namespace=~".*"}[5m]))
      - record: pool:rekindle_device_seconds:rate5m
        expr: sum by (namespace, pool, model, tenant, use) (rate(rekindle_device_seconds_total{namespace=~".*"}[5m]))
      - record: pool:rekindle_dollars_per_device_second:ratio_rate5m
        expr: |
          sum by (namespace, pool, model) (pool:rekindle_cost_dollars:rate5m{namespace=~".*", component=~"gpu|node|electricity"})
            / (sum by (namespace, pool, model) (pool:rekindle_device_seconds:rate5m{namespace=~".*"}) > 0)
      - record: pool:rekindle_saved_dollars:rate5m
        expr: |
          sum by (namespace, pool, model, tier) (rate(rekindle_prefill_saved_seconds_total{namespace=~".*"}[5m]))
            * on (namespace, pool, model) group_left ()
            pool:rekindle_dollars_per_device_second:ratio_rate5m{namespace=~".*"}
      - record: pool:rekindle_latency_seconds:p90_5m
        labels: {target: ttft}
        expr: |
          histogram_quantile(0.9, sum by (namespace, pool, model, le) (
            rate(rekindle_time_to_first_token_seconds_bucket{namespace=~".*"}[5m])))
      - record: pool:rekindle_latency_seconds:p90_5m
        labels: {target: itl}
        expr: |
          histogram_quantile(0.9, sum by (namespace, pool, model, le) (
            rate(rekindle_inter_token_latency_seconds_bucket{namespace=~".*"}[5m])))

      - alert: RekindleRequestsFailing
        expr: |
          sum by (namespace, pool, model) (pool:rekindle_requests:rate5m{namespace=~".*", code=~"5.."})
            / sum by (namespace, pool, model) (pool:rekindle_requests:rate5m{namespace=~".*"})
            > 0.01
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: '{{ $value | humanizePercentage }} of the requests to pool "{{ $labels.pool }}" fail.'
          runbook: docs/operate/monitoring.md#rekindlerequestsfailing

      # The rule also reads the desired number of agents, because a pool whose first agent never
      # came up has no other series. A pool that is scaled to zero, deleted or renamed desires none.
      - alert: RekindleNoReadyEngine
        expr: |
          (
            max by (namespace, pool, model) (rekindle_ready_engines{namespace=~".*"})
              or 0 * max by (namespace, pool, model) (rekindle_desired_agents{namespace=~".*"})
          ) == 0
            unless max by (namespace, pool, model) (rekindle_desired_agents{namespace=~".*"}) == 0
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: Pool "{{ $labels.pool }}" has no ready engine.
          runbook: docs/operate/monitoring.md#rekindlenoreadyengine

      - alert: RekindleLatencyTargetMissed
        expr: |
          pool:rekindle_latency_seconds:p90_5m{namespace=~".*"}
            > on (namespace, pool, model, target)
            max by (namespace, pool, model, target) (rekindle_slo_seconds{namespace=~".*"})
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Pool "{{ $labels.pool }}" misses its {{ $labels.target }} target, with a p90 of {{ $value | humanizeDuration }}.
          runbook: docs/operate/monitoring.md#rekindlelatencytargetmissed

      # The last clause keeps a few requests at night from firing it.
      - alert: RekindleHitRateCollapsed
        expr: |
          sum by (namespace, pool, model) (avg_over_time(pool:rekindle_prompt_tokens:rate5m{namespace=~".*", source!="computed"}[15m]))
            / sum by (namespace, pool, model) (avg_over_time(pool:rekindle_prompt_tokens:rate5m{namespace=~".*"}[15m]))
            < 0.5 * (
              sum by (namespace, pool, model) (avg_over_time(pool:rekindle_prompt_tokens:rate5m{namespace=~".*", source!="computed"}[1d]))
                / sum by (namespace, pool, model) (avg_over_time(pool:rekindle_prompt_tokens:rate5m{namespace=~".*"}[1d]))
                > 0.2
            )
          and
          sum by (namespace, pool, model) (avg_over_time(pool:rekindle_prompt_tokens:rate5m{namespace=~".*"}[15m]))
            > 0.1 * sum by (namespace, pool, model) (avg_over_time(pool:rekindle_prompt_tokens:rate5m{namespace=~".*"}[1d]))
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The hit rate of pool "{{ $labels.pool }}" is {{ $value | humanizePercentage }}, under half of the last day's.
          runbook: docs/operate/monitoring.md#rekindlehitratecollapsed

      # Missing blocks do not count. Peers and the shared volume evict blocks in normal use.
      - alert: RekindleTierFailing
        expr: |
          sum by (namespace, pool, model, instance, tier) (
            rate(rekindle_cache_errors_total{namespace=~".*", reason!="missing"}[5m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The {{ $labels.tier }} tier of {{ $labels.instance }} in pool "{{ $labels.pool }}" keeps failing.
          runbook: docs/operate/monitoring.md#rekindletierfailing

      - alert: RekindleStorageHeadroomLow
        expr: |
          max by (namespace, pool, model, instance, from, to) (
            rate(rekindle_transfer_seconds_total{namespace=~".*", from=~"host|nvme|shared", to=~"host|nvme|shared"}[15m])) > 0.5
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: The link from {{ $labels.from }} to {{ $labels.to }} of {{ $labels.instance }} is busy {{ $value | humanizePercentage }} of the time.
          runbook: docs/operate/monitoring.md#rekindlestorageheadroomlow

      # The window of a week evens out nights and weekends, and a new tier gets a day to fill. The
      # alert never fires where devices have no price.
      - alert: RekindleStorageNotPaying
        expr: |
          sum by (namespace, pool, model, tier) (sum_over_time(pool:rekindle_saved_dollars:rate5m{namespace=~".*"}[7d]))
            / sum by (namespace, pool, model, tier) (label_replace(
              sum_over_time(pool:rekindle_cost_dollars:rate5m{namespace=~".*", component=~"nvme|shared"}[7d])
                and pool:rekindle_cost_dollars:rate5m{namespace=~".*"} > 0
                and pool:rekindle_cost_dollars:rate5m{namespace=~".*"} offset 1d > 0,
              "tier", "$1", "component", "(.+)"))
            < 1
          and on (namespace, pool, model)
          max_over_time(pool:rekindle_dollars_per_device_second:ratio_rate5m{namespace=~".*"}[7d]) > 0
        for: 1h
        labels: {severity: info}
        annotations:
          summary: The {{ $labels.tier }} tier of pool "{{ $labels.pool }}" saves {{ $value | humanizePercentage }} of what it costs.
          runbook: docs/operate/monitoring.md#rekindlestoragenotpaying
