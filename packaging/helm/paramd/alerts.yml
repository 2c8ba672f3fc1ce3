# Prometheus alerts for paramd. docs/metrics.md has the scrape config, whose job must be "paramd".
# In the commands below, add --server HOST:PORT of any daemon, and your credentials.
groups:
  - name: paramd
    rules:
      - alert: ParamdShardDown
        # Only a managed cluster's nodes have paramd_shards_down. While one answers, other alerts apply.
        expr: up{job="paramd"} == 0 unless ignoring (instance) paramd_shards_down
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "Shard {{ $labels.instance }} does not answer, which stops training on all shards."
          action: >-
            On its host, run `systemctl status 'paramd@*'` and `journalctl -u 'paramd@*'`. If it is
            loading its saved state, wait; if it has stopped, start it. If `paramctl status` says
            that it is ok, only the scrape fails: check Prometheus's token and certificates.

      - alert: ParamdNoPrimary
        # The map in etcd says so, or cannot be read. And the primaries that answer are too few.
        expr: >-
          (
            max without (instance) (paramd_shards_down) > 0
            or min without (instance, check) (paramd_problem{check="etcd_down"}) == 1
          ) unless ignoring (shards) (
            count_values without () ("shards", count without (instance) (paramd_serving))
            and ignoring (instance, version, cluster_name, shard, kernels) paramd_build_info
          )
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "A shard of a managed cluster has no primary, which stops training on all shards."
          action: >-
            Run `paramctl nodes`. If etcd is down, bring it back, and a standby takes over. Otherwise
            start the nodes that are down. If none of them can return with the shard's state, make sure
            that they have stopped, and run `paramctl recover SHARD`, which loses its work since the
            newest checkpoint.

      - alert: ParamdNotServing
        expr: paramd_serving == 0
        for: 15m
        labels: {severity: critical}
        annotations:
          summary: "Shard {{ $labels.instance }} refuses requests, since a restore has not finished."
          action: >-
            Run `paramctl status`. If a restore is under way, wait. If it has failed, mend the cause
            that the shard's log gives, and run `paramctl restore` again.

      - alert: ParamdStateLost
        expr: paramd_state_lost == 1
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} reports lost state, so the model may mix rows of different moments."
          action: >-
            Run `paramctl doctor` for the cause, and tell the owner of the training job. Then run
            `paramctl restore --consistent` to go back to one moment, or `paramctl accept-loss` to
            train on.

      - alert: ParamdNodeDown
        expr: up{job="paramd"} == 0 and ignoring (instance) paramd_shards_down
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Node {{ $labels.instance }} of a managed cluster does not answer."
          action: >-
            Run `paramctl nodes` to see whether others have taken over its work. On its host, run
            `journalctl -u 'paramd@*'` for why it ended, and start it. If it is not listed as down, only
            the scrape fails: check Prometheus's token and certificates.

      - alert: ParamdEtcdDown
        expr: count without (instance, check) (paramd_problem{check="etcd_down"} == 1)
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} of the nodes cannot use etcd. Training goes on, but losing a primary or a standby may now stop it."
          action: >-
            Run `paramctl doctor` for the nodes and the cause, and `etcdctl endpoint health`. Restart no
            node until etcd is back. If etcd was wiped or restored, run `paramctl rebuild`.

      - alert: ParamdNoStandby
        expr: paramd_without_standby_seconds > 600
        labels: {severity: warning}
        annotations:
          summary: "The primary {{ $labels.instance }} has had no standby for {{ $value | humanizeDuration }}. A crash would lose its work since the last save."
          action: >-
            Run `paramctl save manual` now, and then `paramctl nodes`. If a node is syncing, wait. If
            there is no spare, start another node. Otherwise `paramctl doctor` says why the primary
            gave up its last standby, such as a lack of memory there.

      - alert: ParamdStandbysFew
        expr: (paramd_standbys > 0) < paramd_standbys_wanted
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "The primary {{ $labels.instance }} has only {{ $value }} of the standbys that it should have."
          action: >-
            Run `paramctl doctor` for the cause. Start another node, or ask for fewer standbys with
            `paramctl scale --standbys K`.

      - alert: ParamdStandbyLagging
        expr: avg_over_time(paramd_standby_lag_seconds[5m]) > 0.1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Standby {{ $labels.standby }} takes over 100 ms to acknowledge the changes of {{ $labels.instance }}."
          action: >-
            Replies wait for a standby that is in sync, so training is slower. Check the network between
            the two, and whether the standby's host swaps or lacks CPU. `paramctl drain ADDR` moves the
            standby's work to a spare.

      - alert: ParamdFailover
        expr: increase(paramd_failovers_total[15m]) > 0
        labels: {severity: info}
        annotations:
          summary: "{{ $labels.instance }} has taken over from a primary that fell silent. No acknowledged change was lost."
          action: >-
            Its log names the old primary. Read `journalctl -u 'paramd@*'` and `journalctl -k` on that
            host for the cause, and check with `paramctl nodes` that the shard gets a new standby.

      - alert: ParamdFailoversRepeating
        # increase() extrapolates, so it seldom gives a whole number.
        expr: sum without (instance) (round(increase(paramd_failovers_total[1h]))) >= 3
        labels: {severity: warning}
        annotations:
          summary: "The cluster has had {{ $value }} failovers in an hour. Each pauses training, and costs a shard its standby for a time."
          action: >-
            Read the old primaries' logs. If they crashed, mend that. If they were only silent, look for
            swapping, CPU throttling or lost packets, or raise `failure-timeout` on all nodes.

      - alert: ParamdProblem
        # These checks have alerts of their own.
        expr: paramd_problem{check!~"save_old|certificate_expiring|no_standby|etcd_down"} == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The check {{ $labels.check }} fails on {{ $labels.instance }}."
          action: Run `paramctl doctor`, which gives the cause and the remedy.

      - alert: ParamdStepsApart
        # Shards are scraped at different moments, so the slowest is held to where others once were.
        expr: >-
          min without (instance) (paramd_variable_step)
          < max without (instance) (min_over_time(paramd_variable_step[5m]))
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The shards' step counts of '{{ $labels.variable }}' differ, and so may its learning rate."
          action: Run `paramctl doctor`. If no state was lost, pause the workers and run `paramctl save NAME`.

      - alert: ParamdShardsDiffer
        expr: >-
          count without (value) (count without (instance) (paramd_setting_info)) > 1
          or max without (instance) (paramd_variables) != min without (instance) (paramd_variables)
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: 'The daemons differ in {{ or $labels.setting "their variables" }}.'
          action: Run `paramctl doctor`, which gives the daemon and the remedy.

      - alert: ParamdShardRestarting
        expr: changes((paramd_crash_recovery_timestamp_seconds > 0)[30m:1m]) >= 2
        labels: {severity: warning}
        annotations:
          summary: "Shard {{ $labels.instance }} keeps crashing. Each crash loses its work since the last save."
          action: >-
            Read `journalctl -u 'paramd@*'` and `journalctl -k` on its host for why it ends. Mend that
            before you restore a checkpoint.

      - alert: ParamdRequestsFailing
        # Clients cause not_found and conflict in the ordinary way, by asking whether something exists.
        expr: >-
          sum without (operation) (rate(paramd_request_errors_total{code!~"not_found|conflict"}[5m]))
          / ignoring (code) group_left sum without (operation) (rate(paramd_requests_total[5m])) > 0.05
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Over 5% of the requests to {{ $labels.instance }} fail with {{ $labels.code }}."
          action: >-
            For unauthenticated or forbidden, a client has a wrong token, or one of too low a role.
            For exhausted, the shard is at a limit, most often of memory. For invalid, the job sends
            bad data, so tell its owner. For any other, read the shard's log.

      - alert: ParamdRequestsSlow
        expr: >-
          histogram_quantile(0.99, rate(paramd_request_duration_seconds_bucket{operation=~"push|pull"}[5m])) > 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "One {{ $labels.operation }} in 100 takes over a second on {{ $labels.instance }}."
          action: >-
            Check whether the host swaps or lacks CPU. If only this shard is busy in `paramctl top`,
            give it more `threads` or a larger host. If all are, add shards.

      - alert: ParamdMemoryNearLimit
        expr: paramd_memory_bytes / paramd_memory_limit_bytes > 0.9
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} uses over 90% of its memory limit. At the limit a shard refuses new data, and a standby is dropped."
          action: >-
            Raise `memory-limit` and restart it, if the host has room, or add shards. `paramctl ls`
            shows what takes the memory. Drop nothing without asking the job's owner.

      - alert: ParamdRequestMemoryShort
        expr: rate(paramd_reply_memory_waits_total[5m]) > 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Requests to {{ $labels.instance }} queue for memory. They are slower, but nothing is lost."
          action: Raise `request-memory` and restart the shard, or look for a client on a slow network.

      - alert: ParamdGpuMemoryLow
        expr: paramd_gpu_memory_used_bytes / paramd_gpu_memory_size_bytes > 0.95
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The GPU of {{ $labels.instance }} is over 95% full, so requests may be refused."
          action: Run `nvidia-smi` on its host. Move any other process off that GPU, or add shards.

      - alert: ParamdCheckpointOld
        expr: >-
          paramd_checkpoint_age_seconds > clamp_min(3 * paramd_checkpoint_interval_seconds, 3600)
          and paramd_checkpoint_behind == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has unsaved work, and no checkpoint for {{ $value | humanizeDuration }}."
          action: >-
            Run `paramctl save manual` now. If it fails, its error names the cause, most often a full
            disk under `data-dir`. If it works, set `save-every`, or read the log of the daemon that
            serves shard 0 for why the timed saves fail.

      - alert: ParamdCertificateExpiring
        expr: paramd_certificate_expiry_timestamp_seconds - time() < 14 * 86400
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The certificate of {{ $labels.instance }} expires within 14 days. Then no client can connect."
          action: Replace the files of `tls-cert` and `tls-key`, and run `systemctl reload 'paramd@*'`.

      - alert: ParamdGradientsRefused
        expr: increase(paramd_refused_gradients_total[10m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "A worker sent numbers that are not valid for '{{ $labels.variable }}'. They were refused, and did no harm."
          action: >-
            The fault is in the training job, so restart nothing. Tell its owner that it produces NaN
            or infinite gradients.

      - alert: ParamdGradientSurge
        expr: >-
          paramd_gradient_norm > 100 * (quantile_over_time(0.5, paramd_gradient_norm[1h] offset 10m) > 0)
          and changes(paramd_variable_step[5m]) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The updates to '{{ $labels.variable }}' are 100 times their usual size, which can ruin the model."
          action: >-
            The fault is in the training job, so restart nothing. Tell its owner that its gradients
            are exploding, and copy the checkpoints from before this began, since timed saves will
            replace them.

      - alert: ParamdWorkerLost
        expr: >-
          paramd_group_workers{state=~"expired|stalled"} > 0
          and ignoring (state) sum without (state) (paramd_group_workers{state=~"working|waiting|barrier"}) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Group '{{ $labels.group }}' goes on without {{ $value }} of its workers, which {{ $labels.state }}."
          action: >-
            `paramctl workers` gives the host and process of each. One that expired has died or lost
            its network, and one that stalled hangs. Start it again, and it rejoins by itself.

      - alert: ParamdWorkerLagging
        expr: >-
          paramd_worker_lag_steps > 0 and paramd_worker_idle_seconds > 300
          and ignoring (rank, state) paramd_group_workers{state="waiting"} > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Worker {{ $labels.rank }} of group '{{ $labels.group }}' is behind, and others wait for it."
          action: >-
            `paramctl workers` gives its host and process. Check that host's load, disk and network,
            or restart the worker.

      - alert: ParamdTrainingStalled
        expr: >-
          sum without (state) (paramd_group_workers{state=~"working|waiting|barrier"}) > 0
          and changes(paramd_group_step[30m]) == 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "The workers of group '{{ $labels.group }}' are connected, but have made no progress for 30 minutes."
          action: >-
            If `paramctl status` shows a shard down, bring it back. Otherwise the job is stuck or busy
            with something else, so send its owner the output of `paramctl workers`.
