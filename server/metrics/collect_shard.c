/* The metrics of the shard as a whole, of its checkpoints and of each variable. */
#include "config.h"

#include "server/metrics/diagnosis.h"
#include "server/shard/history.h"
#include "server/store/catalog.h"

static void collect_identity(const struct metrics_sources *sources, int shard,
                             struct scrape *scrape)
{
    const struct store_config *config = &sources->shard->store.config;
    const char *labels = scrape_label(scrape, NULL, "version", PACKAGE_VERSION);
    labels = scrape_label(scrape, labels, "cluster_name", sources->settings->cluster_name);
    if (shard != NO_SHARD)
        labels = scrape_number_label(scrape, labels, "shard", (uint32_t)shard);
    labels = scrape_number_label(scrape, labels, "shards", config->map.shard_count);
    labels = scrape_label(scrape, labels, "kernels", config->device->name);
    scrape_add(scrape, METRIC_BUILD, labels, 1);

    struct auth_config *auth = access_hold(sources->access);
    if (auth->certificate)
        scrape_add(scrape, METRIC_CERTIFICATE_EXPIRY, NULL, auth->certificate_expiry);
    auth_config_release(auth);
}

static void collect_memory(struct store *store, const struct request_memory *request_memory,
                           struct scrape *scrape)
{
    scrape_add(scrape, METRIC_MEMORY, NULL, (double)store->memory.used_bytes);
    scrape_add(scrape, METRIC_MEMORY_LIMIT, NULL, (double)store->memory.limit_bytes);
    scrape_add(scrape, METRIC_REPLY_MEMORY, NULL, (double)request_memory->reply_bytes);
    scrape_add(scrape, METRIC_REPLY_MEMORY_LIMIT, NULL, (double)request_memory->share_bytes);
    scrape_add(scrape, METRIC_RING_MEMORY, NULL, (double)request_memory->ring_bytes);
    scrape_add(scrape, METRIC_REPLY_WAITS, NULL, (double)request_memory->waits);
    struct device *device = store->config.device;
    if (!device->measure_memory)
        return;
    struct device_memory memory = device->measure_memory(device);
    scrape_add(scrape, METRIC_GPU_USED, NULL, (double)(memory.total_bytes - memory.free_bytes));
    scrape_add(scrape, METRIC_GPU_SIZE, NULL, (double)memory.total_bytes);
}

static void collect_traffic(const struct shard *shard, const struct request_memory *request_memory,
                            struct scrape *scrape)
{
    scrape_add(scrape, METRIC_ROWS_PUSHED, NULL, (double)shard->rows_pushed);
    scrape_add(scrape, METRIC_ROWS_PULLED, NULL, (double)shard->rows_pulled);
    scrape_add(scrape, METRIC_REPEATS, NULL, (double)shard->sessions.repeats_dropped);
    scrape_add(scrape, METRIC_STREAMS, NULL, request_memory->streams);
}

static void collect_checkpoints(const struct metrics_sources *sources, double started,
                                struct scrape *scrape)
{
    double saved = (double)sources->dir->checkpoint_us / 1e6;
    scrape_add(scrape, METRIC_CHECKPOINT_TIME, NULL, saved);
    scrape_add(scrape, METRIC_CHECKPOINT_AGE, NULL,
               diagnosis_checkpoint_age(sources->dir, started));
    scrape_add(scrape, METRIC_CHECKPOINT_BEHIND, NULL,
               sources->shard->changes != sources->dir->changes_in_checkpoint);
    scrape_add(scrape, METRIC_CHECKPOINT_INTERVAL, NULL, sources->settings->save_every_seconds);
    if (sources->dir->checkpoints.offsite)
        scrape_add(scrape, METRIC_REMOTE_BEHIND, NULL, diagnosis_remote_behind(sources->dir));
}

static void collect_losses(const struct metrics_sources *sources, double started,
                           struct scrape *scrape)
{
    struct shard_history history;
    shard_history(sources->shard, &history);
    scrape_add(scrape, METRIC_STATE_LOST, NULL, history.known.loss.time_us != 0);
    bool began_behind = sources->node ? shard_own_loss(sources->shard).time_us
                                      : !sources->dir || sources->dir->came_back_behind;
    scrape_add(scrape, METRIC_CRASH_TIME, NULL, began_behind ? started : 0);
}

void collect_daemon(const struct metrics_sources *sources, int shard, double started,
                    struct scrape *scrape)
{
    collect_identity(sources, shard, scrape);
    collect_memory(&sources->shard->store, sources->request_memory, scrape);
    collect_traffic(sources->shard, sources->request_memory, scrape);
    diagnosis_check_times(sources, started);
    for (enum check check = 0; check < CHECK_COUNT; check++)
        scrape_add(scrape, METRIC_PROBLEM, scrape_label(scrape, NULL, "check", checks[check].name),
                   problem_get(check, &(struct error){0}));
    struct common_setting settings[COMMON_SETTINGS];
    for (size_t i = 0, count = diagnosis_settings(sources->settings, settings); i < count; i++) {
        const char *labels = scrape_label(scrape, NULL, "setting", settings[i].name);
        scrape_add(scrape, METRIC_SETTING, scrape_label(scrape, labels, "value", settings[i].value),
                   1);
    }
}

/* One with no rows here is left out, or every shard would repeat every small variable. */
static void collect_variable(struct variable *variable, struct scrape *scrape)
{
    struct variable_view view;
    variable_describe(variable, &view);
    if (!view.definition.keyed && !view.local_rows)
        return;
    struct variable_stats *stats = variable_stats(variable);
    const char *labels = scrape_label(scrape, NULL, "variable", view.definition.name);
    scrape_add(scrape, METRIC_VARIABLE_ROWS, labels, (double)view.local_rows);
    scrape_add(scrape, METRIC_VARIABLE_MEMORY, labels, (double)view.local_bytes);
    scrape_add(scrape, METRIC_LOCK_WAITS, labels, (double)stats->lock_waits);
    scrape_add(scrape, METRIC_LOCK_WAIT_TIME, labels, (double)stats->lock_wait_ns / 1e9);
    if (!view.definition.optimizer.rule)
        return;
    scrape_add(scrape, METRIC_VARIABLE_STEP, labels, (double)view.progress.step);
    scrape_add(scrape, METRIC_REFUSED_GRADIENTS, labels, (double)stats->refused_gradients);
    double norm;
    if (stats_take_norm(stats, &norm))
        scrape_add(scrape, METRIC_GRADIENT_NORM, labels, norm);
}

static bool collect_variables(struct store *store, bool by_variable, struct scrape *scrape)
{
    scrape_add(scrape, METRIC_VARIABLES, NULL, (double)catalog_count(store));
    if (!by_variable)
        return true;
    struct variable_list list;
    if (!catalog_acquire_all(store, &list))
        return false;
    for (size_t i = 0; i < list.count; i++)
        collect_variable(list.variables[i], scrape);
    variable_list_release(store, &list);
    return true;
}

bool collect_shard(const struct metrics_sources *sources, double started, bool by_variable,
                   struct scrape *scrape)
{
    struct shard *shard = sources->shard;
    if (sources->dir)
        collect_checkpoints(sources, started, scrape);

    /* Only a restore or the last save wants the gate exclusively, and then nothing is served. */
    bool entered = pthread_rwlock_tryrdlock(&shard->gate.lock) == 0;
    bool serving = entered && shard->gate.state == GATE_OPEN;
    bool ok = !serving || (collect_variables(&shard->store, by_variable, scrape) &&
                           collect_jobs(&shard->store, by_variable, scrape) &&
                           diagnosis_check_values(&shard->store, false, &(struct error){0}));
    if (entered)
        pthread_rwlock_unlock(&shard->gate.lock);
    scrape_add(scrape, METRIC_SERVING, NULL, serving);
    collect_losses(sources, started, scrape);
    return ok;
}
