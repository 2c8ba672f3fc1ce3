# For `promtool test rules`. In each case the instance "bad" must raise the alert, and no other may.
rule_files: [../../conf/alerts.yml]
tests:
  - interval: 1m
    input_series:
      - {series: 'up{job="paramd", instance="bad"}', values: 1 0x10}
      - {series: 'up{job="paramd", instance="restarted"}', values: 1x9 0}
      - {series: 'paramd_shards_down{job="paramd", cluster="managed", instance="node"}', values: 0x10}
      - {series: 'up{job="other", instance="foreign"}', values: 0x10}
    promql_expr_test:
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 10m
        exp_samples: [{labels: '{alertname="ParamdShardDown", instance="bad"}', value: 1}]

  # Here it is the label `fault` that marks the clusters that must raise it.
  - interval: 1m
    input_series:
      - {series: 'paramd_build_info{fault="yes", job="lost", instance="a", shard="0", shards="2"}', values: 1x5}
      - {series: 'paramd_shards_down{fault="yes", job="lost", instance="a"}', values: 1x5}
      - {series: 'paramd_problem{fault="yes", job="lost", instance="a", check="etcd_down"}', values: 0x5}
      - {series: 'paramd_serving{fault="yes", job="lost", instance="a"}', values: 1x5}
      - {series: 'paramd_build_info{fault="yes", job="all lost", instance="a", shard="0", shards="2"}', values: 1x5}
      - {series: 'paramd_shards_down{fault="yes", job="all lost", instance="a"}', values: 2x5}
      - {series: 'paramd_problem{fault="yes", job="all lost", instance="a", check="etcd_down"}', values: 0x5}
      - {series: 'paramd_build_info{fault="yes", job="lost without etcd", instance="a", shard="0", shards="2"}', values: 1x5}
      - {series: 'paramd_shards_down{fault="yes", job="lost without etcd", instance="a"}', values: 0x5}
      - {series: 'paramd_problem{fault="yes", job="lost without etcd", instance="a", check="etcd_down"}', values: 1x5}
      - {series: 'paramd_serving{fault="yes", job="lost without etcd", instance="a"}', values: 1x5}
      - {series: 'paramd_build_info{job="only etcd down", instance="a", shard="0", shards="2"}', values: 1x5}
      - {series: 'paramd_shards_down{job="only etcd down", instance="a"}', values: 0x5}
      - {series: 'paramd_problem{job="only etcd down", instance="a", check="etcd_down"}', values: 1x5}
      - {series: 'paramd_serving{job="only etcd down", instance="a"}', values: 1x5}
      - {series: 'paramd_serving{job="only etcd down", instance="b"}', values: 1x5}
      - {series: 'paramd_build_info{job="primary cut off from etcd", instance="a", shard="0", shards="2"}', values: 1x5}
      - {series: 'paramd_shards_down{job="primary cut off from etcd", instance="a"}', values: 1x5}
      - {series: 'paramd_problem{job="primary cut off from etcd", instance="a", check="etcd_down"}', values: 0x5}
      - {series: 'paramd_serving{job="primary cut off from etcd", instance="a"}', values: 1x5}
      - {series: 'paramd_serving{job="primary cut off from etcd", instance="b"}', values: 1x5}
      - {series: 'paramd_build_info{job="scrape fails", instance="a", shard="0", shards="2"}', values: 1x5}
      - {series: 'paramd_shards_down{job="scrape fails", instance="a"}', values: 0x5}
      - {series: 'paramd_problem{job="scrape fails", instance="a", check="etcd_down"}', values: 0x5}
      - {series: 'paramd_serving{job="scrape fails", instance="a"}', values: 1x5}
      - {series: 'paramd_build_info{job="failing over", instance="a", shard="0", shards="2"}', values: 1x5}
      - {series: 'paramd_shards_down{job="failing over", instance="a"}', values: 0x4 1}
      - {series: 'paramd_problem{job="failing over", instance="a", check="etcd_down"}', values: 0x5}
      - {series: 'paramd_serving{job="failing over", instance="a"}', values: 1x5}
    promql_expr_test:
      - expr: count by (alertname, fault) (ALERTS{alertstate="firing", severity="critical"})
        eval_time: 5m
        exp_samples: [{labels: '{alertname="ParamdNoPrimary", fault="yes"}', value: 3}]

  - interval: 1m
    input_series:
      - {series: 'paramd_serving{instance="bad"}', values: 0x20}
      - {series: 'paramd_serving{instance="restoring"}', values: 1x14 0x5}
    promql_expr_test:
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples: [{labels: '{alertname="ParamdNotServing", instance="bad"}', value: 1}]

  - interval: 1m
    input_series:
      - {series: 'paramd_state_lost{instance="bad"}', values: 0 1 1}
      - {series: 'paramd_state_lost{instance="restored"}', values: 1 1 0}
    promql_expr_test:
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 2m
        exp_samples: [{labels: '{alertname="ParamdStateLost", instance="bad"}', value: 1}]

  - interval: 1m
    input_series:
      - {series: 'up{job="paramd", instance="bad"}', values: 1 0x10}
      - {series: 'up{job="paramd", instance="restarted"}', values: 1x6 0x3}
      - {series: 'up{job="paramd", instance="well"}', values: 1x10}
      - {series: 'paramd_shards_down{job="paramd", instance="well"}', values: 0x10}
    promql_expr_test:
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 10m
        exp_samples: [{labels: '{alertname="ParamdNodeDown", instance="bad"}', value: 1}]

  - interval: 1m
    input_series:
      - {series: 'paramd_problem{job="bad", instance="a", check="etcd_down"}', values: 1x15}
      - {series: 'paramd_problem{job="bad", instance="b", check="etcd_down"}', values: 0x15}
      - {series: 'paramd_problem{job="back", instance="a", check="etcd_down"}', values: 1x13 0x1}
    promql_expr_test:
      - expr: count by (alertname, job) (ALERTS{alertstate="firing"})
        eval_time: 15m
        exp_samples: [{labels: '{alertname="ParamdEtcdDown", job="bad"}', value: 1}]

  - interval: 1m
    input_series:
      - {series: 'paramd_without_standby_seconds{instance="bad"}', values: 0+60x40}
      - {series: 'paramd_problem{instance="bad", check="no_standby"}', values: 1x40}
      - {series: 'paramd_standbys{instance="bad"}', values: 0x40}
      - {series: 'paramd_standbys_wanted{instance="bad"}', values: 1x40}
      - {series: 'paramd_without_standby_seconds{instance="filling"}', values: 0x34 0+60x5}
    promql_expr_test:
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 40m
        exp_samples: [{labels: '{alertname="ParamdNoStandby", instance="bad"}', value: 1}]

  - interval: 1m
    input_series:
      - {series: 'paramd_standbys{instance="bad"}', values: 1x35}
      - {series: 'paramd_standbys_wanted{instance="bad"}', values: 2x35}
      - {series: 'paramd_standbys{instance="whole"}', values: 2x35}
      - {series: 'paramd_standbys_wanted{instance="whole"}', values: 2x35}
    promql_expr_test:
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 35m
        exp_samples: [{labels: '{alertname="ParamdStandbysFew", instance="bad"}', value: 1}]

  - interval: 1m
    input_series:
      - {series: 'paramd_standby_lag_seconds{standby="bad"}', values: 0.3x20}
      - {series: 'paramd_standby_lag_seconds{standby="hiccup"}', values: 0x17 0.9 0x1}
    promql_expr_test:
      - expr: count by (alertname, standby) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples: [{labels: '{alertname="ParamdStandbyLagging", standby="bad"}', value: 1}]

  - interval: 1m
    input_series:
      - {series: 'paramd_failovers_total{instance="bad"}', values: 0x25 1x4}
      - {series: 'paramd_failovers_total{instance="earlier"}', values: 0 1x29}
      - {series: 'paramd_failovers_total{instance="restarted"}', values: 1x25 0x4}
    promql_expr_test:
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 30m
        exp_samples: [{labels: '{alertname="ParamdFailover", instance="bad"}', value: 1}]

  - interval: 1m
    input_series:
      - {series: 'paramd_failovers_total{job="bad", instance="a"}', values: 0x9 1x9 0x9 1x30}
      - {series: 'paramd_failovers_total{job="bad", instance="b"}', values: 0x19 1x40}
      - {series: 'paramd_failovers_total{job="twice", instance="a"}', values: 0x9 1x9 2x40}
    promql_expr_test:
      - expr: count by (alertname, job) (ALERTS{alertstate="firing"})
        eval_time: 60m
        exp_samples: [{labels: '{alertname="ParamdFailoversRepeating", job="bad"}', value: 1}]

  - interval: 1m
    input_series:
      - {series: 'paramd_problem{instance="bad", check="disk_low"}', values: 1x15}
      - {series: 'paramd_problem{instance="mended", check="save_failed"}', values: 1x9 0x5}
    promql_expr_test:
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 15m
        exp_samples: [{labels: '{alertname="ParamdProblem", instance="bad"}', value: 1}]

  - interval: 1m
    input_series:
      - {series: 'paramd_variable_step{variable="bad", instance="a"}', values: 5x20}
      - {series: 'paramd_variable_step{variable="bad", instance="b"}', values: 0x20}
      - {series: 'paramd_variable_step{variable="training", instance="a"}', values: 50+100x20}
      - {series: 'paramd_variable_step{variable="training", instance="b"}', values: 0+100x20}
    promql_expr_test:
      - expr: count by (alertname, variable) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples: [{labels: '{alertname="ParamdStepsApart", variable="bad"}', value: 1}]

  - interval: 1m
    input_series:
      - {series: 'paramd_setting_info{job="bad", instance="a", setting="keep", value="3"}', values: 1x35}
      - {series: 'paramd_setting_info{job="bad", instance="b", setting="keep", value="9"}', values: 1x35}
      - {series: 'paramd_setting_info{job="same", instance="a", setting="keep", value="3"}', values: 1x35}
      - {series: 'paramd_setting_info{job="same", instance="b", setting="keep", value="3"}', values: 1x35}
      - {series: 'paramd_variables{job="same", instance="a"}', values: 2x35}
      - {series: 'paramd_variables{job="same", instance="b"}', values: 2x35}
    promql_expr_test:
      - expr: count by (alertname, job) (ALERTS{alertstate="firing"})
        eval_time: 35m
        exp_samples: [{labels: '{alertname="ParamdShardsDiffer", job="bad"}', value: 1}]

  - interval: 1m
    input_series:
      - {series: 'paramd_crash_recovery_timestamp_seconds{instance="bad"}', values: 0 2 3 4 4 4}
      - {series: 'paramd_crash_recovery_timestamp_seconds{instance="once"}', values: 0 2 0 0 0 0}
      - {series: 'process_start_time_seconds{job="paramd", instance="once"}', values: 1 2 3 4 5 6}
    promql_expr_test:
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 5m
        exp_samples: [{labels: '{alertname="ParamdShardRestarting", instance="bad"}', value: 1}]

  - interval: 1m
    input_series:
      - {series: 'paramd_requests_total{instance="bad", operation="push"}', values: 0+100x20}
      - {series: 'paramd_request_errors_total{instance="bad", operation="push", code="exhausted"}', values: 0+10x20}
      - {series: 'paramd_requests_total{instance="asking", operation="describe"}', values: 0+100x20}
      - {series: 'paramd_request_errors_total{instance="asking", operation="describe", code="not_found"}', values: 0+50x20}
      - {series: 'paramd_request_errors_total{instance="asking", operation="describe", code="invalid"}', values: 0+1x20}
    promql_expr_test:
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples: [{labels: '{alertname="ParamdRequestsFailing", instance="bad"}', value: 1}]

  - interval: 1m
    input_series:
      - {series: 'paramd_request_duration_seconds_bucket{instance="bad", operation="pull", le="1"}', values: 0+90x20}
      - {series: 'paramd_request_duration_seconds_bucket{instance="bad", operation="pull", le="10"}', values: 0+100x20}
      - {series: 'paramd_request_duration_seconds_bucket{instance="bad", operation="pull", le="+Inf"}', values: 0+100x20}
      - {series: 'paramd_request_duration_seconds_bucket{instance="quick", operation="pull", le="1"}', values: 0+100x20}
      - {series: 'paramd_request_duration_seconds_bucket{instance="quick", operation="pull", le="10"}', values: 0+100x20}
      - {series: 'paramd_request_duration_seconds_bucket{instance="quick", operation="pull", le="+Inf"}', values: 0+100x20}
      - {series: 'paramd_request_duration_seconds_bucket{instance="creating", operation="create", le="1"}', values: 0+0x20}
      - {series: 'paramd_request_duration_seconds_bucket{instance="creating", operation="create", le="10"}', values: 0+100x20}
      - {series: 'paramd_request_duration_seconds_bucket{instance="creating", operation="create", le="+Inf"}', values: 0+100x20}
    promql_expr_test:
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples: [{labels: '{alertname="ParamdRequestsSlow", instance="bad"}', value: 1}]

  - interval: 1m
    input_series:
      - {series: 'paramd_memory_bytes{instance="bad"}', values: 95x15}
      - {series: 'paramd_memory_limit_bytes{instance="bad"}', values: 100x15}
      - {series: 'paramd_memory_bytes{instance="roomy"}', values: 85x15}
      - {series: 'paramd_memory_limit_bytes{instance="roomy"}', values: 100x15}
    promql_expr_test:
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 15m
        exp_samples: [{labels: '{alertname="ParamdMemoryNearLimit", instance="bad"}', value: 1}]

  - interval: 1m
    input_series:
      - {series: 'paramd_reply_memory_waits_total{instance="bad"}', values: 0+600x20}
      - {series: 'paramd_reply_memory_waits_total{instance="seldom"}', values: 0+6x20}
    promql_expr_test:
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples: [{labels: '{alertname="ParamdRequestMemoryShort", instance="bad"}', value: 1}]

  - interval: 1m
    input_series:
      - {series: 'paramd_gpu_memory_used_bytes{instance="bad"}', values: 99x15}
      - {series: 'paramd_gpu_memory_size_bytes{instance="bad"}', values: 100x15}
      - {series: 'paramd_gpu_memory_used_bytes{instance="roomy"}', values: 90x15}
      - {series: 'paramd_gpu_memory_size_bytes{instance="roomy"}', values: 100x15}
    promql_expr_test:
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 15m
        exp_samples: [{labels: '{alertname="ParamdGpuMemoryLow", instance="bad"}', value: 1}]

  - interval: 1m
    input_series:
      - {series: 'paramd_checkpoint_age_seconds{instance="bad"}', values: 7200+60x20}
      - {series: 'paramd_checkpoint_interval_seconds{instance="bad"}', values: 0x20}
      - {series: 'paramd_checkpoint_behind{instance="bad"}', values: 1x20}
      - {series: 'paramd_checkpoint_age_seconds{instance="idle"}', values: 7200+60x20}
      - {series: 'paramd_checkpoint_interval_seconds{instance="idle"}', values: 0x20}
      - {series: 'paramd_checkpoint_behind{instance="idle"}', values: 0x20}
      - {series: 'paramd_checkpoint_age_seconds{instance="daily"}', values: 7200+60x20}
      - {series: 'paramd_checkpoint_interval_seconds{instance="daily"}', values: 86400x20}
      - {series: 'paramd_checkpoint_behind{instance="daily"}', values: 1x20}
    promql_expr_test:
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples: [{labels: '{alertname="ParamdCheckpointOld", instance="bad"}', value: 1}]

  - interval: 1m
    input_series:
      - {series: 'paramd_certificate_expiry_timestamp_seconds{instance="bad"}', values: 1000000x15}
      - {series: 'paramd_certificate_expiry_timestamp_seconds{instance="renewed"}', values: 2000000x15}
    promql_expr_test:
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 15m
        exp_samples: [{labels: '{alertname="ParamdCertificateExpiring", instance="bad"}', value: 1}]

  - interval: 1m
    input_series:
      - {series: 'paramd_refused_gradients_total{instance="bad"}', values: 0x17 1x2}
      - {series: 'paramd_refused_gradients_total{instance="earlier"}', values: 0 1x19}
    promql_expr_test:
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples: [{labels: '{alertname="ParamdGradientsRefused", instance="bad"}', value: 1}]

  - interval: 1m
    input_series:
      - {series: 'paramd_gradient_norm{variable="bad", instance="bad"}', values: 1x40 500x9}
      - {series: 'paramd_variable_step{variable="bad", instance="bad"}', values: 0+10x50}
      - {series: 'paramd_gradient_norm{variable="spike", instance="spike"}', values: 1x48 500x1}
      - {series: 'paramd_variable_step{variable="spike", instance="spike"}', values: 0+10x50}
      - {series: 'paramd_gradient_norm{variable="begun", instance="begun"}', values: 0x40 1x9}
      - {series: 'paramd_variable_step{variable="begun", instance="begun"}', values: 0+10x50}
      - {series: 'paramd_gradient_norm{variable="stopped", instance="stopped"}', values: 1x40 500x9}
      - {series: 'paramd_variable_step{variable="stopped", instance="stopped"}', values: 7x50}
    promql_expr_test:
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 50m
        exp_samples: [{labels: '{alertname="ParamdGradientSurge", instance="bad"}', value: 1}]

  - interval: 1m
    input_series:
      - {series: 'paramd_group_workers{instance="bad", state="expired"}', values: 1x15}
      - {series: 'paramd_group_workers{instance="bad", state="working"}', values: 3x15}
      - {series: 'paramd_group_workers{instance="whole", state="expired"}', values: 0x15}
      - {series: 'paramd_group_workers{instance="whole", state="working"}', values: 4x15}
      - {series: 'paramd_group_workers{instance="ended", state="expired"}', values: 4x15}
      - {series: 'paramd_group_workers{instance="ended", state="working"}', values: 0x15}
    promql_expr_test:
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 15m
        exp_samples: [{labels: '{alertname="ParamdWorkerLost", instance="bad"}', value: 1}]

  - interval: 1m
    input_series:
      - {series: 'paramd_worker_lag_steps{instance="bad", rank="1"}', values: 1x10}
      - {series: 'paramd_worker_idle_seconds{instance="bad", rank="1"}', values: 400x10}
      - {series: 'paramd_group_workers{instance="bad", state="waiting"}', values: 3x10}
      - {series: 'paramd_worker_lag_steps{instance="busy", rank="1"}', values: 1x10}
      - {series: 'paramd_worker_idle_seconds{instance="busy", rank="1"}', values: 1x10}
      - {series: 'paramd_group_workers{instance="busy", state="waiting"}', values: 3x10}
      - {series: 'paramd_worker_lag_steps{instance="unhindered", rank="1"}', values: 1x10}
      - {series: 'paramd_worker_idle_seconds{instance="unhindered", rank="1"}', values: 400x10}
      - {series: 'paramd_group_workers{instance="unhindered", state="waiting"}', values: 0x10}
    promql_expr_test:
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 10m
        exp_samples: [{labels: '{alertname="ParamdWorkerLagging", instance="bad"}', value: 1}]

  - interval: 1m
    input_series:
      - {series: 'paramd_group_step{instance="bad"}', values: 9x40}
      - {series: 'paramd_group_workers{instance="bad", state="working"}', values: 2x40}
      - {series: 'paramd_group_step{instance="training"}', values: 0+1x40}
      - {series: 'paramd_group_workers{instance="training", state="working"}', values: 2x40}
      - {series: 'paramd_group_step{instance="ended"}', values: 9x40}
      - {series: 'paramd_group_workers{instance="ended", state="working"}', values: 0x40}
    promql_expr_test:
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 40m
        exp_samples: [{labels: '{alertname="ParamdTrainingStalled", instance="bad"}', value: 1}]
