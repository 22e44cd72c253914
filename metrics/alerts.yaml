# Example alert rules for weir. The thresholds are starting points.
groups:
  - name: weir
    rules:
      - alert: WeirStoreFailing
        expr: weir_store_outage == 1 and rate(weir_store_errors_total[2m]) > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "The store is failing on {{ $labels.instance }}, so failure modes apply"

      - alert: WeirStoreSlow
        expr: histogram_quantile(0.99, sum by (job, le) (rate(weir_store_duration_seconds_bucket[5m]))) > 0.05
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The 99th percentile of store latency is above 50 ms"

      - alert: WeirManyRefusals
        expr: |
          sum by (job, chain) (rate(weir_decisions_total{outcome="refused"}[5m])) > 1
          and
          sum by (job, chain) (rate(weir_decisions_total{outcome="refused"}[5m]))
            / sum by (job, chain) (rate(weir_decisions_total{outcome!="shadow"}[5m])) > 0.25
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Chain {{ $labels.chain }} refuses over a quarter of its requests"

      - alert: WeirManyBans
        expr: sum by (job) (increase(weir_bans_total[10m])) > 100
        labels: {severity: warning}
        annotations:
          summary: "Over 100 bans in 10 minutes"

      - alert: WeirBudgetRunningOut
        expr: max by (job, chain, rule) (weir_budget_used / weir_budget_limit) >= 0.8
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.chain }}/{{ $labels.rule }} has used {{ $value | humanizePercentage }} of its budget"

      - alert: WeirEvicting
        expr: increase(weir_store_evictions_total[10m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "The memory store on {{ $labels.instance }} is full and evicts unexpired counters"

      - alert: WeirPolicyStale
        expr: weir_policy_last_reload_successful == 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "The policy did not load on {{ $labels.instance }}, so the previous policy is in use"

      - alert: WeirChainInShadow
        expr: weir_chain_shadow == 1
        for: 1h
        labels: {severity: info}
        annotations:
          summary: "Chain {{ $labels.chain }} on {{ $labels.instance }} has been in shadow mode for an hour"
