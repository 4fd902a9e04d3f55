rule_files: [../grafana/alerts.yml]
evaluation_interval: 1m
tests:
  # Instance "bad" has every fault; "good" has none; "idle" rests between scheduled sweeps.
  - interval: 1m
    input_series:
      - {series: 'up{job="dhtsweep",instance="gone"}', values: 0x90}
      - {series: 'up{job="dhtsweep",instance="good"}', values: 1x90}
      - {series: 'dhtsweep_replies_total{instance="bad"}', values: 500x90}
      - {series: 'dhtsweep_replies_total{instance="idle"}', values: 500x90}
      - {series: 'dhtsweep_replies_total{instance="good"}', values: 0+5000x90}
      - {series: 'dhtsweep_resting{instance="bad"}', values: 0x90}
      - {series: 'dhtsweep_resting{instance="idle"}', values: 1x90}
      - {series: 'dhtsweep_resting{instance="good"}', values: 0x90}
      - {series: 'dhtsweep_projected_nodes_per_day{instance="bad",kind="mentioned"}', values: 9000000x90}
      - {series: 'dhtsweep_projected_nodes_per_day{instance="good",kind="mentioned"}', values: 11000000x90}
      - {series: 'dhtsweep_projected_nodes_per_day{instance="good",kind="responsive"}', values: 6000000x90}
      - {series: 'dhtsweep_target_nodes_per_day{instance="bad"}', values: 10000000x90}
      - {series: 'dhtsweep_target_nodes_per_day{instance="good"}', values: 10000000x90}
      - {series: 'dhtsweep_drops_total{instance="bad",reason="kernel"}', values: 0+100x90}
      - {series: 'dhtsweep_drops_total{instance="good",reason="kernel"}', values: 0+10x90}
      - {series: 'dhtsweep_drops_total{instance="good",reason="malformed"}', values: 0+900x90}
      - {series: 'dhtsweep_free_bytes{instance="bad"}', values: 20000000000-50000000x90}
      - {series: 'dhtsweep_free_bytes{instance="good"}', values: 20000000000-1000000x90}
    promql_expr_test:
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 80m
        exp_samples:
          - {labels: '{alertname="DhtsweepDown",instance="gone"}', value: 1}
          - {labels: '{alertname="DhtsweepStalled",instance="bad"}', value: 1}
          - {labels: '{alertname="DhtsweepBehindTarget",instance="bad"}', value: 1}
          - {labels: '{alertname="DhtsweepDropping",instance="bad"}', value: 1}
          - {labels: '{alertname="DhtsweepDiskLow",instance="bad"}', value: 1}
      - expr: ALERTS{alertstate="firing"}
        eval_time: 1m
        exp_samples: []
