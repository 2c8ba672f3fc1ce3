#include "config.h"

#include "server/daemon.h"

#include <math.h>
#include <stdio.h>
#include <systemd/sd-daemon.h>

#include "common/clock.h"
#include "server/base/log.h"
#include "server/checkpoint/start.h"
#include "server/housekeeping.h"
#include "server/process.h"
#include "server/reload.h"
#include "server/remote/remote.h"
#include "server/rpc/server.h"
#include "server/timed_saves.h"

struct daemon {
    struct process process;
    const struct settings *settings;
    struct storage *storage; /* NULL without a data-dir */
    struct server *server;   /* NULL while it is not serving, as the next is */
    struct housekeeping *housekeeping;
    bool has_stuck_calls;
};

static const double SAVE_RETRY_SECONDS = 5;

static bool take_up_data_dir(struct daemon *daemon, struct error *error)
{
    sd_notify(0, "STATUS=loading its variables");
    return data_dir_load(&daemon->storage->dir, daemon->process.shard, error) &&
           storage_start(daemon->storage, daemon->settings, daemon->process.shard, error);
}

/* The port is taken first, so that a start that fails there leaves a clean shutdown clean. */
static bool start_serving(struct daemon *daemon, struct error *error)
{
    struct server *server = server_open(&daemon->process.service, error);
    if (!server)
        return false;
    const struct settings *settings = daemon->settings;
    snprintf(daemon->process.service.address, sizeof daemon->process.service.address, "%s",
             server_address(server));
    /* Its certificate is for its name in the cluster, and not for where it listens. */
    daemon->process.self.address = settings->credentials.tls_cert[0] && settings->shard_count
                                       ? settings->cluster[settings->shard]
                                       : daemon->process.service.address;
    daemon->housekeeping = housekeeping_start(daemon->process.shard, &daemon->process.self);
    if (!(daemon->housekeeping || fail_no_memory(error)) ||
        (daemon->storage &&
         !data_dir_mark_serving(&daemon->storage->dir, daemon->process.shard, error))) {
        housekeeping_stop(daemon->housekeeping);
        server_abandon(server);
        return false;
    }
    server_start(daemon->server = server);
    return true;
}

static void stop_serving(struct daemon *daemon)
{
    if (!daemon->server)
        return;
    daemon->has_stuck_calls |= !server_stop(daemon->server);
    housekeeping_stop(daemon->housekeeping);
    daemon->server = NULL;
}

static bool wait_for_stop(struct daemon *daemon, struct error *error)
{
    const struct settings *settings = daemon->settings;
    const char *address = daemon->process.service.address;
    struct timed_saves *timer = NULL;
    if (settings_call_others(settings) &&
        !(timer =
              timed_saves_start(&daemon->process.shard->store, settings, &daemon->process.self, 0)))
        return fail_no_memory(error);
    log_announce("%s: shard %u of %u in cluster '%s', %s kernels, %u threads, listening on %s",
                 PACKAGE_STRING, settings->shard,
                 daemon->process.shard->store.config.map.shard_count, settings->cluster_name,
                 daemon->process.device->name, settings->threads, address);
    int received;
    while ((received = process_serve(&daemon->process)) == SIGHUP)
        reload(daemon->process.launch, daemon->process.running, &daemon->process.self);
    sd_notifyf(0, "STOPPING=1\nSTATUS=%s", daemon->storage ? "saving its variables" : "stopping");
    log_info("stopping on %s", received == SIGTERM ? "SIGTERM" : "SIGINT");
    timed_saves_stop(timer);
    return true;
}

/* False if it is told to stop again before then. */
static bool wait_until(struct daemon *daemon, double deadline)
{
    int received;
    while ((received = process_wait(&daemon->process, deadline)) == SIGHUP)
        reload(daemon->process.launch, daemon->process.running, &daemon->process.self);
    return !received;
}

/* Its memory may be the only copy, and a disk that is full can be cleared. So it goes on trying. */
static bool save_at_last(struct daemon *daemon, struct error *error)
{
    bool whole = runner_stop(daemon->storage->runner);
    gate_shut(&daemon->process.shard->gate);
    if (!whole)
        return fail(error, ERROR_UNAVAILABLE, "a restore has not finished");
    daemon->process.service.is_stopping = true;
    /* Only the waits count, since one try at a large shard can take longer than all of them. */
    double seconds_left = daemon->settings->stop_timeout_seconds;
    while (!data_dir_save(&daemon->storage->dir, daemon->process.shard, error)) {
        if (seconds_left <= 0)
            return false;
        log_error("cannot save: %s; it keeps trying for %.0f s, or until another signal",
                  error->message, ceil(seconds_left));
        sd_notifyf(0, "STATUS=cannot save: %s", error->message);

        /* The save may have left its clean mark, so nothing may change until that is gone. */
        struct error problem;
        bool reopens =
            data_dir_mark_serving(&daemon->storage->dir, daemon->process.shard, &problem);
        if (reopens)
            gate_reopen(&daemon->process.shard->gate);
        if (!reopens || !start_serving(daemon, &problem))
            log_warning("it cannot serve meanwhile: %s", problem.message);
        double seconds = fmin(SAVE_RETRY_SECONDS, seconds_left);
        seconds_left = wait_until(daemon, clock_now() + seconds) ? seconds_left - seconds : 0;
        stop_serving(daemon);
        if (reopens)
            gate_shut(&daemon->process.shard->gate);
    }
    return true;
}

static bool serve(struct daemon *daemon, struct error *error)
{
    if (!start_serving(daemon, error))
        return false;
    bool ok = wait_for_stop(daemon, error);
    stop_serving(daemon);
    if (daemon->storage && !save_at_last(daemon, error))
        ok = fail_within(error, "this shard's variables could not be saved");
    if (daemon->storage)
        remote_stop(daemon->storage->remote);
    if (daemon->has_stuck_calls)
        process_exit_early(ok, error);
    return ok;
}

bool daemon_run(const struct launch *launch, struct error *error)
{
    const struct settings *settings = launch->settings;
    uint32_t shard_count = settings->shard_count ? settings->shard_count : 1;
    struct storage storage;
    struct daemon daemon = {.settings = settings, settings->data_dir[0] ? &storage : NULL};
    struct process *process = &daemon.process;
    if (!process_begin(process, launch, error))
        return false;
    bool ok =
        (!daemon.storage ||
         storage_open(&storage, settings, (struct owner){settings->cluster_name, settings->shard},
                      shard_count, error)) &&
        process_open_device(process, error) &&
        process_make_shard(process, shard_count, clock_now, error) &&
        (!daemon.storage || take_up_data_dir(&daemon, error)) &&
        process_make_service(process, daemon.storage, NULL, error) && serve(&daemon, error);
    process_fall_silent(process);
    if (daemon.storage)
        storage_close(&storage);
    process_end(process);
    return ok;
}
