# Prometheus alert rules. Every replica reports the same pools, so most rules take the highest of them.
groups:
  - name: spillway
    rules:
      - alert: SpillwayDown
        expr: absent(spillway_build_info)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No Spillway replica is being scraped, so nothing may be scaling.
          description: Look at the pods' state and logs. If they run, check the scrape configuration.

      - alert: SpillwayNotActing
        expr: sum by (cluster, job) (spillway_active) == 0 and min by (cluster, job) (spillway_dry_run) == 0
        for: 3m
        labels: {severity: critical}
        annotations:
          summary: No replica is acting, so nothing is scaling.
          description: The autoscaler has stopped calling, or the cluster cannot be read. Run `spillway doctor`.

      - alert: SpillwaySeveralActing
        expr: sum by (cluster, job) (spillway_active) > 1
        for: 3m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value }} replicas are acting at once."
          description: Several autoscalers lead. Give them one lease, and different host names.

      - alert: SpillwayBlind
        expr: spillway_staleness_seconds{source=~"gce|cluster|load"} > 120
        for: 3m
        labels: {severity: warning}
        annotations:
          summary: A replica has no fresh view of {{ $labels.source }}.
          description: It releases no node on stale data, so idle ones may linger. `spillway status` has the cause.

      # In a split install, one replica may serve the expander while another serves the provider.
      - alert: SpillwayExpanderBypassed
        expr: |
          sum by (cluster, job) (increase(spillway_expander_bypasses_total[30m])) > 0
          unless sum by (cluster, job) (increase(spillway_expander_calls_total[30m])) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The autoscaler bought nodes without asking Spillway which.
          description: Its log says why the expander was not reached. Restart it if a certificate has changed.

      - alert: SpillwayConfigRefused
        expr: min by (cluster, job) (spillway_config_valid) == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: An edit of the configuration was refused.
          description: The last good one is in use, but a restarted pod will not come up. The log gives the line.

      - alert: SpillwayGroupFrozen
        expr: max by (cluster, job, pool, group) (spillway_group_frozen) == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: MIG {{ $labels.group }} is missing, unreadable or unsafe to drive.
          description: It neither grows nor shrinks. `spillway status` has the remedy.

      - alert: SpillwayPoolCannotGrow
        expr: |
          (
            min by (cluster, job, pool) (max by (cluster, job, pool, group) (spillway_group_banned)) == 1
            or
            max by (cluster, job, pool) (spillway_pool_nodes{size="target"})
              >= (max by (cluster, job, pool) (spillway_pool_nodes{size="max"}) > 0)
              and on (cluster, job, pool) spillway_cost_dollars_per_hour{kind="elastic"}
          )
          and on (cluster, job) spillway_pending_pods > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Pods are pending, and pool {{ $labels.pool }} cannot grow.
          description: It is at its max, or out of stock or quota in every zone. `spillway status` says which.

      - alert: SpillwayNoPoolForPod
        expr: max by (cluster, job) (spillway_notices{code="no-pool"}) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Pods are pending that no pool can take.
          description: "`spillway status` names them, and `spillway explain NAMESPACE/POD` says why."

      - alert: SpillwayComputeErrors
        expr: |
          sum by (cluster, job) (rate(spillway_gce_errors_total[10m]))
            / sum by (cluster, job) (rate(spillway_gce_call_duration_seconds_count[10m])) > 0.2
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of calls to Compute Engine fail."
          description: Run `spillway doctor` to check credentials, permissions and quota.

      - alert: SpillwayCannotSteer
        expr: |
          max by (cluster, job) (spillway_notices{code="write-failed"}) > 0
          or sum by (cluster, job) (increase(spillway_plan_faults_total[5m])) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Spillway cannot plan, or cannot write to the cluster.
          description: Nodes may not be handed back. The log has the cause.

      - alert: SpillwayWaste
        expr: |
          max by (cluster, job) (spillway_waste_dollars_per_hour) > 1
          and max by (cluster, job) (spillway_waste_dollars_per_hour)
            > max by (cluster, job) (spillway_floor_dollars_per_hour)
        for: 2h
        labels: {severity: info}
        annotations:
          summary: Over half the elastic bill, ${{ $value | printf "%.2f" }} an hour, buys room that no pod asks for.
          description: "`spillway explain` says what keeps each node."
