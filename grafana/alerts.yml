groups:
  - name: dhtsweep
    rules:
      - alert: DhtsweepDown
        expr: up{job="dhtsweep"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: The crawler does not answer Prometheus. Its log says why it stopped.

      - alert: DhtsweepStalled
        expr: sum by (instance) (increase(dhtsweep_replies_total[5m])) == 0 and on (instance) dhtsweep_resting == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No node has answered for ten minutes. Run `dhtsweep doctor`.

      - alert: DhtsweepBehindTarget
        expr: max_over_time(dhtsweep_projected_nodes_per_day{kind="mentioned"}[10m]) < ignoring (kind) dhtsweep_target_nodes_per_day
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: Under 10 million unique nodes a day. The dashboard shows what limits the rate.

      - alert: DhtsweepDropping
        expr: >-
          sum by (instance) (rate(dhtsweep_drops_total{reason=~"kernel|sender_busy|table_full"}[5m]))
          > 0.01 * sum by (instance) (rate(dhtsweep_replies_total[5m]))
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: This host drops over 1% of what it hears. Run `dhtsweep doctor`, or lower the rate.

      - alert: DhtsweepDiskLow
        expr: dhtsweep_free_bytes < 1e9 or predict_linear(dhtsweep_free_bytes[6h], 86400) < 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: The store has under 1 GB or a day of room left. Free some space, or raise quota_mb.
