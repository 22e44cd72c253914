# Job "healthy" stays just below every threshold, and job "shop" exceeds all of them.
rule_files: [../alerts.yaml]
evaluation_interval: 1m
tests:
  - interval: 1m
    input_series:
      - {series: 'weir_store_outage{job="shop",instance="a"}', values: 1x70}
      - {series: 'weir_store_errors_total{job="shop",instance="a"}', values: 0+5x70}
      - {series: 'weir_store_outage{job="healthy",instance="b"}', values: 1x70} # idle since one error
      - {series: 'weir_store_errors_total{job="healthy",instance="b"}', values: 1x70}

      - {series: 'weir_store_duration_seconds_bucket{job="shop",le="0.05"}', values: 0+90x70}
      - {series: 'weir_store_duration_seconds_bucket{job="shop",le="0.1"}', values: 0+100x70}
      - {series: 'weir_store_duration_seconds_bucket{job="shop",le="+Inf"}', values: 0+100x70}
      - {series: 'weir_store_duration_seconds_bucket{job="healthy",le="0.05"}', values: 0+995x70}
      - {series: 'weir_store_duration_seconds_bucket{job="healthy",le="0.1"}', values: 0+1000x70}
      - {series: 'weir_store_duration_seconds_bucket{job="healthy",le="+Inf"}', values: 0+1000x70}

      - {series: 'weir_decisions_total{job="shop",chain="api",outcome="admitted"}', values: 0+700x70}
      - {series: 'weir_decisions_total{job="shop",chain="api",rule="ip",outcome="refused"}', values: 0+300x70}
      - {series: 'weir_decisions_total{job="shop",chain="api",rule="new",outcome="shadow"}', values: 0+700x70}
      - {series: 'weir_decisions_total{job="healthy",chain="api",outcome="admitted"}', values: 0+800x70}
      - {series: 'weir_decisions_total{job="healthy",chain="api",rule="ip",outcome="refused"}', values: 0+200x70}
      - {series: 'weir_decisions_total{job="healthy",chain="rare",rule="ip",outcome="refused"}', values: 0+2x70}

      - {series: 'weir_bans_total{job="shop",instance="a"}', values: 0+6x70}
      - {series: 'weir_bans_total{job="shop",instance="c"}', values: 0+6x70}
      - {series: 'weir_bans_total{job="healthy",instance="b"}', values: 0+9x70}

      - {series: 'weir_budget_used{job="shop",instance="a",chain="sms",rule="daily"}', values: 800x70}
      - {series: 'weir_budget_limit{job="shop",instance="a",chain="sms",rule="daily"}', values: 1000x70}
      - {series: 'weir_budget_used{job="healthy",instance="b",chain="sms",rule="daily"}', values: 799x70}
      - {series: 'weir_budget_limit{job="healthy",instance="b",chain="sms",rule="daily"}', values: 1000x70}

      - {series: 'weir_store_evictions_total{job="shop",instance="a"}', values: 0+1x70}
      - {series: 'weir_store_evictions_total{job="healthy",instance="b"}', values: 7x70}

      - {series: 'weir_policy_last_reload_successful{job="shop",instance="a"}', values: 0x70}
      - {series: 'weir_policy_last_reload_successful{job="healthy",instance="b"}', values: 1x63 0x6}

      - {series: 'weir_chain_shadow{job="shop",instance="a",chain="api"}', values: 1x70}
      - {series: 'weir_chain_shadow{job="healthy",instance="b",chain="api"}', values: 0x30 1x39}
    alert_rule_test:
      - alertname: WeirStoreFailing
        eval_time: 65m
        exp_alerts:
          - exp_labels: {severity: critical, job: shop, instance: a}
            exp_annotations: {summary: "The store is failing on a, so failure modes apply"}
      - alertname: WeirStoreSlow
        eval_time: 65m
        exp_alerts:
          - exp_labels: {severity: warning, job: shop}
            exp_annotations: {summary: "The 99th percentile of store latency is above 50 ms"}
      - alertname: WeirManyRefusals
        eval_time: 65m
        exp_alerts:
          - exp_labels: {severity: warning, job: shop, chain: api}
            exp_annotations: {summary: "Chain api refuses over a quarter of its requests"}
      - alertname: WeirManyBans
        eval_time: 65m
        exp_alerts:
          - exp_labels: {severity: warning, job: shop}
            exp_annotations: {summary: "Over 100 bans in 10 minutes"}
      - alertname: WeirBudgetRunningOut
        eval_time: 65m
        exp_alerts:
          - exp_labels: {severity: warning, job: shop, chain: sms, rule: daily}
            exp_annotations: {summary: "sms/daily has used 80% of its budget"}
      - alertname: WeirEvicting
        eval_time: 65m
        exp_alerts:
          - exp_labels: {severity: warning, job: shop, instance: a}
            exp_annotations: {summary: "The memory store on a is full and evicts unexpired counters"}
      - alertname: WeirPolicyStale
        eval_time: 65m
        exp_alerts:
          - exp_labels: {severity: warning, job: shop, instance: a}
            exp_annotations: {summary: "The policy did not load on a, so the previous policy is in use"}
      - alertname: WeirChainInShadow
        eval_time: 65m
        exp_alerts:
          - exp_labels: {severity: info, job: shop, instance: a, chain: api}
            exp_annotations: {summary: "Chain api on a has been in shadow mode for an hour"}
