/* Every metric. docs/metrics.md lists them for users, with their labels. */
#ifndef METRICS_TABLE_H
#define METRICS_TABLE_H

/* X(ID, name, type, help). */
#define FOR_EACH_METRIC(X)                                                                         \
    X(BUILD, paramd_build_info, gauge, "Always 1. Its labels say what this shard is.")             \
    X(SERVING, paramd_serving, gauge, "1, or 0 while a restore is under way or has failed.")       \
    X(STATE_LOST, paramd_state_lost, gauge,                                                        \
      "1 from a loss of state until a restore, or until it is accepted.")                          \
    X(CRASH_TIME, paramd_crash_recovery_timestamp_seconds, gauge,                                  \
      "When the daemon started, if it had lost state by then; or 0.")                              \
    X(PROBLEM, paramd_problem, gauge, "1 if that check of paramctl doctor fails on this shard.")   \
    X(SETTING, paramd_setting_info, gauge,                                                         \
      "Always 1, for each setting in which the shards should agree.")                              \
    X(CERTIFICATE_EXPIRY, paramd_certificate_expiry_timestamp_seconds, gauge,                      \
      "When the shard's certificate expires.")                                                     \
    X(REQUESTS, paramd_requests_total, counter, "Requests answered, with errors.")                 \
    X(ERRORS, paramd_request_errors_total, counter, "Requests answered with an error.")            \
    X(RECEIVED, paramd_received_bytes_total, counter, "Bytes of requests.")                        \
    X(SENT, paramd_sent_bytes_total, counter, "Bytes of replies.")                                 \
    X(DURATION, paramd_request_duration_seconds, histogram,                                        \
      "From a request's arrival until its reply was ready.")                                       \
    X(ROWS_PUSHED, paramd_pushed_rows_total, counter, "Rows of gradients applied.")                \
    X(ROWS_PULLED, paramd_pulled_rows_total, counter, "Rows read by pulls.")                       \
    X(REPEATS, paramd_dropped_repeats_total, counter,                                              \
      "Resent changes that had already been applied.")                                             \
    X(STREAMS, paramd_streams, gauge, "Open streams of clients.")                                  \
    X(VARIABLES, paramd_variables, gauge, "Variables that the shard knows.")                       \
    X(MEMORY, paramd_memory_bytes, gauge, "Memory that counts against the limit for variables.")   \
    X(MEMORY_LIMIT, paramd_memory_limit_bytes, gauge, "The limit for variables.")                  \
    X(REPLY_MEMORY, paramd_reply_memory_bytes, gauge, "Memory of replies not yet sent.")           \
    X(REPLY_MEMORY_LIMIT, paramd_reply_memory_limit_bytes, gauge,                                  \
      "The replies' share of request-memory.")                                                     \
    X(RING_MEMORY, paramd_ring_memory_bytes, gauge, "Memory shared with clients on this host.")    \
    X(REPLY_WAITS, paramd_reply_memory_waits_total, counter,                                       \
      "Requests that waited for memory for their reply.")                                          \
    X(JEMALLOC, paramd_jemalloc_bytes, gauge, "The allocator's own statistics.")                   \
    X(GPU_USED, paramd_gpu_memory_used_bytes, gauge, "GPU memory in use, by all processes.")       \
    X(GPU_SIZE, paramd_gpu_memory_size_bytes, gauge, "Memory that the GPU has.")                   \
    X(RESIDENT, process_resident_memory_bytes, gauge, "Resident memory of the process.")           \
    X(CPU, process_cpu_seconds_total, counter, "User and system time of the process.")             \
    X(START, process_start_time_seconds, gauge, "When the daemon started.")                        \
    X(CHECKPOINT_TIME, paramd_checkpoint_timestamp_seconds, gauge,                                 \
      "When the newest checkpoint was saved, or 0.")                                               \
    X(CHECKPOINT_AGE, paramd_checkpoint_age_seconds, gauge,                                        \
      "Time since the newest checkpoint, or with none since the start.")                           \
    X(CHECKPOINT_BEHIND, paramd_checkpoint_behind, gauge,                                          \
      "1 if the variables have changes that no checkpoint has.")                                   \
    X(CHECKPOINT_INTERVAL, paramd_checkpoint_interval_seconds, gauge,                              \
      "The setting save-every, or 0.")                                                             \
    X(JOB_MEMORY, paramd_job_memory_bytes, gauge,                                                  \
      "A job's weights, slots and keys on this shard.")                                            \
    X(JOB_VARIABLES, paramd_job_variables, gauge, "A job's variables.")                            \
    X(JOB_UNFINISHED, paramd_job_unfinished, gauge,                                                \
      "1 while a restore of the job is under way or has failed.")                                  \
    X(JOB_QUOTA, paramd_job_quota_bytes, gauge, "A job's quota, over the whole cluster.")          \
    X(REMOTE_BEHIND, paramd_remote_behind_seconds, gauge,                                          \
      "Time since the oldest save or restore that the remote lacks, or 0.")                        \
    X(ROLE, paramd_node_role, gauge, "1 for the role that this node has, and 0 for the others.")   \
    X(FAILOVERS, paramd_failovers_total, counter,                                                  \
      "Times that this node took over from a silent primary.")                                     \
    X(SHARDS_DOWN, paramd_shards_down, gauge,                                                      \
      "Shards with no live primary, as this node last read in etcd.")                              \
    X(SHARDS_WANTED, paramd_shards_wanted, gauge, "The shards that the cluster should have.")      \
    X(MOVE_LEFT, paramd_move_left_bytes, gauge,                                                    \
      "What a move has yet to copy, from shard 0's primary.")                                      \
    X(MOVE_ATTEMPTS, paramd_move_attempts, gauge, "That primary's attempts at the move.")          \
    X(TERM, paramd_shard_term, gauge, "The primary's term, which rises with each new primary.")    \
    X(STANDBYS, paramd_standbys, gauge, "The primary's standbys that are in sync.")                \
    X(STANDBYS_WANTED, paramd_standbys_wanted, gauge, "The standbys that each shard should have.") \
    X(WITHOUT_STANDBY, paramd_without_standby_seconds, gauge,                                      \
      "How long the primary has had no standby though it wants one, or 0.")                        \
    X(LAG_BYTES, paramd_standby_lag_bytes, gauge,                                                  \
      "The log that a standby has yet to acknowledge.")                                            \
    X(LAG_TIME, paramd_standby_lag_seconds, gauge, "The age of the oldest part of that.")          \
    X(GROUP_STEP, paramd_group_step, gauge, "The step of a group's furthest worker.")              \
    X(GROUP_WORKERS, paramd_group_workers, gauge, "A group's ranks in each state.")                \
    X(WORKER_LAG, paramd_worker_lag_steps, gauge, "Steps behind the furthest of its group.")       \
    X(WORKER_IDLE, paramd_worker_idle_seconds, gauge,                                              \
      "Time since a worker joined, pushed or came to a barrier.")                                  \
    X(VARIABLE_ROWS, paramd_variable_rows, gauge, "A variable's rows on this shard.")              \
    X(VARIABLE_MEMORY, paramd_variable_memory_bytes, gauge,                                        \
      "Its weights, slots and keys on this shard.")                                                \
    X(VARIABLE_STEP, paramd_variable_step, gauge, "Its pushes so far. A restore may lower it.")    \
    X(GRADIENT_NORM, paramd_gradient_norm, gauge,                                                  \
      "The 2-norm of this shard's part of one recent push.")                                       \
    X(REFUSED_GRADIENTS, paramd_refused_gradients_total, counter,                                  \
      "Gradients that were NaN, infinite or too large to square.")                                 \
    X(LOCK_WAITS, paramd_lock_waits_total, counter,                                                \
      "Times that a lock on its rows was taken already.")                                          \
    X(LOCK_WAIT_TIME, paramd_lock_wait_seconds_total, counter, "Time spent waiting for those.")

#define METRIC_ID(id, name, type, help) METRIC_##id,
enum metric_id { FOR_EACH_METRIC(METRIC_ID) METRIC_COUNT };
#undef METRIC_ID

#endif
