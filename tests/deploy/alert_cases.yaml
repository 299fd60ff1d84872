# promtool test rules tests/deploy/alert_cases.yaml
rule_files: [../../deploy/helm/spillway/files/alerts.yaml]
evaluation_interval: 1m
tests:
  - name: a leader and a standby, both well, raise nothing
    interval: 1m
    input_series:
      - {series: 'spillway_build_info{pod="a"}', values: 1x200}
      - {series: 'spillway_active{pod="a"}', values: 1x200}
      - {series: 'spillway_active{pod="b"}', values: 0x200}
      - {series: 'spillway_dry_run{pod="a"}', values: 0x200}
      - {series: 'spillway_config_valid{pod="a"}', values: 1x200}
      - {series: 'spillway_staleness_seconds{pod="a", source="gce"}', values: 5x200}
      - {series: 'spillway_staleness_seconds{pod="b", source="autoscaler"}', values: 0+60x200}
      - {series: 'spillway_gce_call_duration_seconds_count{pod="a"}', values: 0+100x200}
      - {series: 'spillway_gce_errors_total{pod="a"}', values: 0+1x200}
      - {series: 'spillway_plan_faults_total{pod="a"}', values: 3x200}
      - {series: 'spillway_waste_dollars_per_hour{pod="a"}', values: 4x200}
      - {series: 'spillway_floor_dollars_per_hour{pod="a"}', values: 20x200}
    promql_expr_test:
      - {expr: ALERTS, eval_time: 3h, exp_samples: []}

  - name: a takeover and a dry run raise nothing, a lost or doubled leader does
    interval: 1m
    input_series:
      - {series: 'spillway_build_info', values: 1x10}
      - {series: 'spillway_active{job="takeover", pod="a"}', values: 1x7 0 0 0}
      - {series: 'spillway_active{job="takeover", pod="b"}', values: 0x9 1}
      - {series: 'spillway_dry_run{job="takeover"}', values: 0x10}
      - {series: 'spillway_active{job="dry"}', values: 0x10}
      - {series: 'spillway_dry_run{job="dry"}', values: 1x10}
      - {series: 'spillway_active{job="lost"}', values: 0x10}
      - {series: 'spillway_dry_run{job="lost"}', values: 0x10}
      - {series: 'spillway_active{job="doubled", pod="a"}', values: 1x10}
      - {series: 'spillway_active{job="doubled", pod="b"}', values: 1x10}
    promql_expr_test:
      - expr: &firing 'count by (alertname, job, pool, group, source) (ALERTS{alertstate="firing"})'
        eval_time: 9m
        exp_samples:
          - {labels: '{alertname="SpillwayNotActing", job="lost"}', value: 1}
          - {labels: '{alertname="SpillwaySeveralActing", job="doubled"}', value: 1}

  - name: an expander call that the standby answered is no bypass, then or later
    interval: 1m
    input_series:
      - {series: spillway_build_info, values: 1x60}
      - {series: 'spillway_expander_bypasses_total{pod="a"}', values: 0 1x59}
      - {series: 'spillway_expander_calls_total{pod="a", outcome="chosen"}', values: 0x60}
      - {series: 'spillway_expander_calls_total{pod="b", outcome="chosen"}', values: 0 1x59}
    promql_expr_test:
      - {expr: ALERTS, eval_time: 10m, exp_samples: []}
      - {expr: ALERTS, eval_time: 55m, exp_samples: []}

  - name: no replica is scraped
    interval: 1m
    input_series:
      - {series: spillway_build_info, values: 1 stale}
    promql_expr_test:
      - {expr: *firing, eval_time: 4m, exp_samples: []}
      - {expr: *firing, eval_time: 7m, exp_samples: [{labels: '{alertname="SpillwayDown"}', value: 1}]}

  - name: lasting faults each raise one alert, however many replicas see them
    interval: 1m
    input_series:
      - {series: spillway_build_info, values: 1x30}
      - {series: 'spillway_staleness_seconds{source="cluster"}', values: 0+60x30}
      - {series: spillway_expander_bypasses_total, values: 0 1x29}
      - {series: 'spillway_expander_calls_total{outcome="chosen"}', values: 7x30}
      - {series: 'spillway_config_valid{pod="a"}', values: 0x30}
      - {series: 'spillway_config_valid{pod="b"}', values: 0x30}
      - {series: 'spillway_group_frozen{pod="a", pool="burst", group="a/burst"}', values: 1x30}
      - {series: 'spillway_group_frozen{pod="b", pool="burst", group="a/burst"}', values: 1x30}
      - {series: 'spillway_group_frozen{pod="a", pool="burst", group="b/burst"}', values: 0x30}
      - {series: 'spillway_gce_call_duration_seconds_count{method="get"}', values: 0+10x30}
      - {series: 'spillway_gce_errors_total{method="get", kind="denied"}', values: 0+5x30}
      - {series: 'spillway_plan_faults_total{job="planning"}', values: 0+60x30}
      - {series: 'spillway_notices{job="writing", code="write-failed"}', values: 1x30}
    promql_expr_test:
      - expr: *firing
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="SpillwayBlind", source="cluster"}', value: 1}
          - {labels: '{alertname="SpillwayExpanderBypassed"}', value: 1}
          - {labels: '{alertname="SpillwayConfigRefused"}', value: 1}
          - {labels: '{alertname="SpillwayGroupFrozen", pool="burst", group="a/burst"}', value: 1}
          - {labels: '{alertname="SpillwayComputeErrors"}', value: 1}
          - {labels: '{alertname="SpillwayCannotSteer", job="planning"}', value: 1}
          - {labels: '{alertname="SpillwayCannotSteer", job="writing"}', value: 1}

  - name: only an elastic pool that is full or wholly banned cannot grow, and only pending pods make it matter
    interval: 1m
    input_series:
      - {series: spillway_build_info, values: 1x30}
      - {series: spillway_pending_pods, values: 2x20 0x10}
      - {series: 'spillway_cost_dollars_per_hour{pool="base", kind="fixed"}', values: 1x30}
      - {series: 'spillway_pool_nodes{pool="base", size="target"}', values: 3x30}
      - {series: 'spillway_pool_nodes{pool="base", size="max"}', values: 3x30}
      - {series: 'spillway_cost_dollars_per_hour{pool="full", kind="elastic"}', values: 1x30}
      - {series: 'spillway_pool_nodes{pool="full", size="target"}', values: 5x30}
      - {series: 'spillway_pool_nodes{pool="full", size="max"}', values: 5x30}
      - {series: 'spillway_cost_dollars_per_hour{pool="half", kind="elastic"}', values: 1x30}
      - {series: 'spillway_pool_nodes{pool="half", size="target"}', values: 2x30}
      - {series: 'spillway_pool_nodes{pool="half", size="max"}', values: 5x30}
      - {series: 'spillway_group_banned{pool="half", group="a/half"}', values: 1x30}
      - {series: 'spillway_group_banned{pool="half", group="b/half"}', values: 0x30}
      - {series: 'spillway_group_banned{pool="spot", group="a/spot"}', values: 1x30}
    promql_expr_test:
      - expr: *firing
        eval_time: 16m
        exp_samples:
          - {labels: '{alertname="SpillwayPoolCannotGrow", pool="full"}', value: 1}
          - {labels: '{alertname="SpillwayPoolCannotGrow", pool="spot"}', value: 1}
      - {expr: *firing, eval_time: 25m, exp_samples: []}

  - name: a pod that no pool can take counts once it has lasted
    interval: 1m
    input_series:
      - {series: spillway_build_info, values: 1x30}
      - {series: 'spillway_notices{code="no-pool"}', values: 1x20 stale}
    promql_expr_test:
      - {expr: *firing, eval_time: 10m, exp_samples: []}
      - expr: *firing
        eval_time: 16m
        exp_samples:
          - {labels: '{alertname="SpillwayNoPoolForPod"}', value: 1}
      - {expr: *firing, eval_time: 25m, exp_samples: []}

  - name: waste counts when it is over half the bill and over a dollar an hour
    interval: 1m
    input_series:
      - {series: 'spillway_waste_dollars_per_hour{job="large"}', values: 6.5x130}
      - {series: 'spillway_floor_dollars_per_hour{job="large"}', values: 2x130}
      - {series: 'spillway_waste_dollars_per_hour{job="small"}', values: 0.1x130}
      - {series: 'spillway_floor_dollars_per_hour{job="small"}', values: 0x130}
    alert_rule_test:
      - alertname: SpillwayWaste
        eval_time: 125m
        exp_alerts:
          - exp_labels: {job: large, severity: info}
            exp_annotations:
              summary: Over half the elastic bill, $6.50 an hour, buys room that no pod asks for.
              description: "`spillway explain` says what keeps each node."
