# For `promtool test rules`. Each pool's name says why its alert does or does not fire.
rule_files: [../../dashboards/rules.yaml]
evaluation_interval: 5m
tests:
  - name: errors
    interval: 1m
    input_series:
      - {series: 'rekindle_requests_total{pool="failing", instance="x", code="200"}', values: 0+30x40}
      - {series: 'rekindle_requests_total{pool="failing", instance="y", code="200"}', values: 0+60x40}
      - {series: 'rekindle_requests_total{pool="failing", instance="y", code="503"}', values: 0+10x40}
      - {series: 'rekindle_requests_total{pool="rarely", code="200"}', values: 0+200x40}
      - {series: 'rekindle_requests_total{pool="rarely", code="500"}', values: 0+1x40}
      - {series: 'rekindle_requests_total{pool="clients-fault", code="400"}', values: 0+50x40}
      - {series: 'rekindle_requests_total{pool="clients-fault", code="500"}', values: 0x40}
      - {series: 'rekindle_requests_total{pool="unused", code="500"}', values: 7x40}
    alert_rule_test:
      - {alertname: RekindleRequestsFailing, eval_time: 10m, exp_alerts: []}
      - alertname: RekindleRequestsFailing
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: critical, pool: failing}
            exp_annotations:
              summary: 10% of the requests to pool "failing" fail.
              runbook: docs/operate/monitoring.md#rekindlerequestsfailing

  - name: no ready engine
    interval: 1m
    input_series:
      - {series: 'rekindle_ready_engines{pool="down", instance="x"}', values: 2x4 0x30}
      - {series: 'rekindle_ready_engines{pool="down", instance="y"}', values: 2x4 0x30}
      - {series: 'rekindle_desired_agents{namespace="llm", pool="never-up"}', values: 1x30}
      - {series: 'rekindle_ready_engines{pool="one-controller-sees-it", instance="x"}', values: 0x30}
      - {series: 'rekindle_ready_engines{pool="one-controller-sees-it", instance="y"}', values: 1x30}
      - {series: 'rekindle_ready_engines{namespace="llm", pool="scaled-to-zero"}', values: 0x30}
      - {series: 'rekindle_desired_agents{namespace="llm", pool="scaled-to-zero"}', values: 0x30}
      - {series: 'rekindle_ready_engines{namespace="llm", pool="up"}', values: 1x30}
      - {series: 'rekindle_desired_agents{namespace="llm", pool="up"}', values: 1x30}
    alert_rule_test:
      - {alertname: RekindleNoReadyEngine, eval_time: 5m, exp_alerts: []}
      - alertname: RekindleNoReadyEngine
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: critical, pool: down}
            exp_annotations:
              summary: Pool "down" has no ready engine.
              runbook: docs/operate/monitoring.md#rekindlenoreadyengine
          - exp_labels: {severity: critical, namespace: llm, pool: never-up}
            exp_annotations:
              summary: Pool "never-up" has no ready engine.
              runbook: docs/operate/monitoring.md#rekindlenoreadyengine

  - name: latency
    interval: 1m
    input_series:
      - {series: 'rekindle_slo_seconds{pool="slow", instance="a", target="ttft"}', values: 2x40}
      - {series: 'rekindle_slo_seconds{pool="slow", instance="b", target="ttft"}', values: 2x40}
      - {series: 'rekindle_time_to_first_token_seconds_bucket{pool="slow", le="10"}', values: 0+60x40}
      - {series: 'rekindle_time_to_first_token_seconds_bucket{pool="slow", le="+Inf"}', values: 0+60x40}
      - {series: 'rekindle_slo_seconds{pool="choppy", target="ttft"}', values: 2x40}
      - {series: 'rekindle_slo_seconds{pool="choppy", target="itl"}', values: 0.05x40}
      - {series: 'rekindle_inter_token_latency_seconds_bucket{pool="choppy", le="1"}', values: 0+60x40}
      - {series: 'rekindle_inter_token_latency_seconds_bucket{pool="choppy", le="+Inf"}', values: 0+60x40}
      - {series: 'rekindle_slo_seconds{pool="patient", target="ttft"}', values: 20x40}
      - {series: 'rekindle_time_to_first_token_seconds_bucket{pool="patient", le="10"}', values: 0+60x40}
      - {series: 'rekindle_time_to_first_token_seconds_bucket{pool="patient", le="+Inf"}', values: 0+60x40}
      - {series: 'rekindle_slo_seconds{pool="unused", target="ttft"}', values: 2x40}
      - {series: 'rekindle_time_to_first_token_seconds_bucket{pool="unused", le="10"}', values: 5x40}
      - {series: 'rekindle_time_to_first_token_seconds_bucket{pool="unused", le="+Inf"}', values: 5x40}
    alert_rule_test:
      - {alertname: RekindleLatencyTargetMissed, eval_time: 15m, exp_alerts: []}
      - alertname: RekindleLatencyTargetMissed
        eval_time: 25m
        exp_alerts:
          - exp_labels: {severity: warning, pool: slow, target: ttft}
            exp_annotations:
              summary: Pool "slow" misses its ttft target, with a p90 of 9s.
              runbook: docs/operate/monitoring.md#rekindlelatencytargetmissed
          - exp_labels: {severity: warning, pool: choppy, target: itl}
            exp_annotations:
              summary: Pool "choppy" misses its itl target, with a p90 of 900ms.
              runbook: docs/operate/monitoring.md#rekindlelatencytargetmissed

  - name: hit rate, which changes after five hours
    interval: 1m
    input_series:
      - {series: 'rekindle_prompt_tokens_total{pool="collapsed", source="nvme"}', values: 0+800x299 240000+100x60}
      - {series: 'rekindle_prompt_tokens_total{pool="collapsed", source="computed"}', values: 0+200x299 60000+900x60}
      - {series: 'rekindle_prompt_tokens_total{pool="dipped", source="nvme"}', values: 0+800x299 240000+500x60}
      - {series: 'rekindle_prompt_tokens_total{pool="dipped", source="computed"}', values: 0+200x299 60000+500x60}
      - {series: 'rekindle_prompt_tokens_total{pool="never-high", source="nvme"}', values: 0+100x299 30000x60}
      - {series: 'rekindle_prompt_tokens_total{pool="never-high", source="computed"}', values: 0+900x360}
      - {series: 'rekindle_prompt_tokens_total{pool="night", source="nvme"}', values: 0+800x299 240000x60}
      - {series: 'rekindle_prompt_tokens_total{pool="night", source="computed"}', values: 0+200x299 60000+10x60}
    alert_rule_test:
      - {alertname: RekindleHitRateCollapsed, eval_time: 5h15m, exp_alerts: []}
      - alertname: RekindleHitRateCollapsed
        eval_time: 5h45m
        exp_alerts:
          - exp_labels: {severity: warning, pool: collapsed}
            exp_annotations:
              summary: The hit rate of pool "collapsed" is 10%, under half of the last day's.
              runbook: docs/operate/monitoring.md#rekindlehitratecollapsed

  - name: tier
    interval: 1m
    input_series:
      - {series: 'rekindle_cache_errors_total{pool="failing", instance="a", tier="nvme", reason="io"}', values: 0+2x40}
      - {series: 'rekindle_cache_errors_total{pool="failing", instance="b", tier="nvme", reason="io"}', values: 0x40}
      - {series: 'rekindle_cache_errors_total{pool="once", tier="shared", reason="timeout"}', values: 0x21 90x18}
      - {series: 'rekindle_cache_errors_total{pool="evicting", tier="peer", reason="missing"}', values: 0+9x40}
    alert_rule_test:
      - {alertname: RekindleTierFailing, eval_time: 15m, exp_alerts: []}
      - alertname: RekindleTierFailing
        eval_time: 25m
        exp_alerts:
          - exp_labels: {severity: warning, pool: failing, instance: a, tier: nvme}
            exp_annotations:
              summary: The nvme tier of a in pool "failing" keeps failing.
              runbook: docs/operate/monitoring.md#rekindletierfailing

  - name: headroom
    interval: 1m
    input_series:
      - {series: 'rekindle_transfer_seconds_total{pool="tight", instance="a", from="nvme", to="host"}', values: 0+36x60}
      - {series: 'rekindle_transfer_seconds_total{pool="tight", instance="b", from="nvme", to="host"}', values: 0+6x60}
      - {series: 'rekindle_transfer_seconds_total{pool="many", instance="c", from="host", to="shared"}', values: 0+27x60}
      - {series: 'rekindle_transfer_seconds_total{pool="many", instance="d", from="host", to="shared"}', values: 0+27x60}
      - {series: 'rekindle_transfer_seconds_total{pool="not-storage", from="host", to="device"}', values: 0+59x60}
    alert_rule_test:
      - {alertname: RekindleStorageHeadroomLow, eval_time: 30m, exp_alerts: []}
      - alertname: RekindleStorageHeadroomLow
        eval_time: 55m
        exp_alerts:
          - exp_labels: {severity: warning, pool: tight, instance: a, from: nvme, to: host}
            exp_annotations:
              summary: The link from nvme to host of a is busy 60% of the time.
              runbook: docs/operate/monitoring.md#rekindlestorageheadroomlow

  - name: paying, where a device-second costs 1 in the first pool and 10 in the second
    interval: 1m
    input_series:
      - {series: 'rekindle_device_seconds_total{pool="wasteful", use="idle"}', values: 0+60x1600}
      - {series: 'rekindle_cost_dollars_total{pool="wasteful", component="gpu"}', values: 0+60x1600}
      - {series: 'rekindle_cost_dollars_total{pool="wasteful", component="nvme"}', values: 0+8x1600}
      - {series: 'rekindle_cost_dollars_total{pool="wasteful", component="shared"}', values: 0x1600}
      - {series: 'rekindle_prefill_saved_seconds_total{pool="wasteful", tier="nvme"}', values: 0+2x1600}
      - {series: 'rekindle_prefill_saved_seconds_total{pool="wasteful", tier="shared"}', values: 0x1600}
      - {series: 'rekindle_device_seconds_total{pool="pays-by-day", use="idle"}', values: 0+60x1600}
      - {series: 'rekindle_cost_dollars_total{pool="pays-by-day", component="gpu"}', values: 0+600x1600}
      - {series: 'rekindle_cost_dollars_total{pool="pays-by-day", component="shared", instance="x"}', values: 0+8x1600}
      - {series: 'rekindle_prefill_saved_seconds_total{pool="pays-by-day", tier="shared"}', values: 0+2x799 1600x800}
      - {series: 'rekindle_device_seconds_total{pool="free-devices", use="idle"}', values: 0+60x1600}
      - {series: 'rekindle_cost_dollars_total{pool="free-devices", component="gpu"}', values: 0x1600}
      - {series: 'rekindle_cost_dollars_total{pool="free-devices", component="nvme"}', values: 0+8x1600}
      - {series: 'rekindle_prefill_saved_seconds_total{pool="free-devices", tier="nvme"}', values: 0+2x1600}
    alert_rule_test:
      - {alertname: RekindleStorageNotPaying, eval_time: 23h, exp_alerts: []}
      - alertname: RekindleStorageNotPaying
        eval_time: 26h
        exp_alerts:
          - exp_labels: {severity: info, pool: wasteful, tier: nvme}
            exp_annotations:
              summary: The nvme tier of pool "wasteful" saves 25% of what it costs.
              runbook: docs/operate/monitoring.md#rekindlestoragenotpaying
