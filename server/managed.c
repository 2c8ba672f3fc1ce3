#include "config.h"

#include "server/managed.h"

#include <math.h>
#include <stdio.h>
#include <systemd/sd-daemon.h>
#include <unistd.h>

#include "server/base/log.h"
#include "server/housekeeping.h"
#include "server/metrics/diagnosis.h"
#include "server/node/shard_clock.h"
#include "server/process.h"
#include "server/reload.h"
#include "server/rpc/server.h"
#include "server/timed_saves.h"

enum { WIDEST_LOG_WINDOW_BYTES = 16 << 20 };
static const double JOIN_RETRY_SECONDS = 0.2, REMINDER_SECONDS = 30;

struct managed {
    struct process process;
    struct node *node;
    address_text address; /* by which others know it */
    atomic_bool has_finished;
    struct housekeeping *housekeeping; /* the keeper's */

    pthread_mutex_t mutex; /* guards the timer, and the running settings */
    struct timed_saves *timer;
};

static bool begin_housekeeping(void *context)
{
    struct managed *managed = context;
    return (managed->housekeeping =
                housekeeping_start(managed->process.shard, &managed->process.self));
}

static void end_housekeeping(void *context)
{
    struct managed *managed = context;
    housekeeping_stop(managed->housekeeping);
    managed->housekeeping = NULL;
}

static void begin_timed_saves(void *context)
{
    struct managed *managed = context;
    const struct settings *running = managed->process.running;
    /* Or a cluster whose primaries keep changing would never be saved. */
    double age = diagnosis_checkpoint_age(&managed->node->duty.storage->dir,
                                          (double)managed->process.service.started_us / 1e6);
    pthread_mutex_lock(&managed->mutex);
    if (running->save_every_seconds > 0 &&
        !(managed->timer = timed_saves_start(&managed->process.shard->store, running,
                                             &managed->process.self, age)))
        log_error("there will be no timed saves, since it cannot start a thread");
    pthread_mutex_unlock(&managed->mutex);
}

static void end_timed_saves(void *context)
{
    struct managed *managed = context;
    pthread_mutex_lock(&managed->mutex);
    timed_saves_stop(managed->timer);
    managed->timer = NULL;
    pthread_mutex_unlock(&managed->mutex);
}

static enum paramd_code connect_to_self(void *context, struct paramd_connect_options options,
                                        paramd_client **client, struct paramd_error *error)
{
    struct managed *managed = context;
    return self_connect(&managed->process.self, options, client, error);
}

static void on_finished(void *context)
{
    struct managed *managed = context;
    managed->has_finished = true;
    kill(getpid(), SIGTERM); /* which only the main thread waits for */
}

static void reload_node(struct managed *managed)
{
    pthread_mutex_lock(&managed->mutex);
    reload(managed->process.launch, managed->process.running, &managed->process.self);
    pthread_mutex_unlock(&managed->mutex);
}

/* The number of shards stays 0 if it is told to stop first. */
static bool wait_for_etcd(struct managed *managed, uint32_t *shard_count, struct error *error)
{
    double began = clock_now(), reminder = began + 1;
    while (!(*shard_count = node_join(managed->node, clock_now() - began, error))) {
        if (error->code == ERROR_FORBIDDEN || error->code == ERROR_DAMAGED ||
            error->code == ERROR_INVALID)
            return false;
        if (clock_now() >= reminder) {
            log_warning("waiting for etcd: %s", error->message);
            sd_notifyf(0, "STATUS=waiting for etcd: %s", error->message);
            reminder = clock_now() + REMINDER_SECONDS;
        }
        int received = process_wait(&managed->process, clock_now() + JOIN_RETRY_SECONDS);
        if (received == SIGHUP)
            reload_node(managed);
        else if (received)
            break;
    }
    return true;
}

static void wait_for_keeper(struct managed *managed)
{
    struct process *process = &managed->process;
    for (bool is_stopping = false;;) {
        int received = is_stopping ? process_wait(process, INFINITY) : process_serve(process);
        if (managed->has_finished)
            return;
        if (received == SIGHUP) {
            reload_node(managed);
            continue;
        }
        sd_notify(0, "STOPPING=1\nSTATUS=handing over, or saving");
        log_info("stopping on %s", received == SIGTERM ? "SIGTERM" : "SIGINT");
        node_leave(managed->node);
        is_stopping = true;
    }
}

static bool serve(struct managed *managed, struct error *error)
{
    const struct settings *settings = managed->process.settings;
    struct server *server = server_open(&managed->process.service, error);
    if (!server)
        return false;
    snprintf(managed->address, sizeof managed->address, "%s",
             settings->advertise[0] ? settings->advertise : server_address(server));
    managed->process.self.address = managed->address;
    struct chores chores = {
        begin_housekeeping, end_housekeeping, begin_timed_saves, end_timed_saves, connect_to_self,
        on_finished,        managed};
    log_announce("%s: a node of cluster '%s' in zone '%s', %s kernels, %u threads, listening on %s",
                 PACKAGE_STRING, settings->cluster_name, settings->zone,
                 managed->process.device->name, settings->threads, server_address(server));
    bool ok = node_start(managed->node, managed->address, server_queue(server), chores, error);
    server_start(server); /* only now can it say who it is */
    if (ok) {
        wait_for_keeper(managed);
        ok = node_wait(managed->node, error);
    }
    if (!node_hang_up(managed->node) || !server_stop(server))
        process_exit_early(ok, error);
    return ok;
}

static bool prepare(struct managed *managed, uint32_t shard_count, struct error *error)
{
    struct process *process = &managed->process;
    if (!process_make_shard(process, shard_count, shard_clock, error))
        return false;
    uint64_t window = request_memory_payload_limit(&process->request_memory);
    return node_prepare(managed->node, process->shard,
                        window < WIDEST_LOG_WINDOW_BYTES ? window : WIDEST_LOG_WINDOW_BYTES,
                        error) &&
           process_make_service(process, NULL, managed->node, error);
}

bool managed_run(const struct launch *launch, struct error *error)
{
    struct managed managed = {.mutex = PTHREAD_MUTEX_INITIALIZER};
    if (!process_begin(&managed.process, launch, error))
        return false;
    server_init_grpc();
    uint32_t shard_count = 0;
    bool ok =
        process_open_device(&managed.process, error) &&
        ((managed.node = node_new(launch->settings, launch->access)) || fail_no_memory(error)) &&
        wait_for_etcd(&managed, &shard_count, error) &&
        (!shard_count || (prepare(&managed, shard_count, error) && serve(&managed, error)));
    process_fall_silent(&managed.process);
    node_free(managed.node);
    process_end(&managed.process);
    return ok;
}
