#include "config.h"

#include "server/daemon.h"

#include <math.h>
#include <signal.h>
#include <stdio.h>
#include <systemd/sd-daemon.h>
#include <unistd.h>

#include "common/clock.h"
#include "server/base/allocator.h"
#include "server/base/descriptors.h"
#include "server/base/log.h"
#include "server/checkpoint/start.h"
#include "server/housekeeping.h"
#include "server/reload.h"
#include "server/remote/remote.h"
#include "server/rpc/server.h"
#include "server/timed_saves.h"

struct daemon {
    const struct launch *launch;
    const struct settings *settings;
    sigset_t signals;
    struct device *device;
    struct shard *shard;
    struct data_dir *dir; /* NULL without a data-dir, as the runner is */
    struct checkpoint_runner *runner;
    struct remote *remote; /* NULL without a checkpoint-remote */
    struct request_memory request_memory;
    struct traffic traffic;
    struct settings *running; /* a copy, which reloads keep current */

    struct service service;
    struct server *server; /* NULL while it is not serving, as the next is */
    struct housekeeping *housekeeping;
    bool has_stuck_calls; /* their threads are still running, so nothing may be freed */
};

static const double SAVE_RETRY_SECONDS = 5;

/* Going on would serve weights that may be wrong. Clients learn of the loss when it is back. */
static void on_device_fault(const char *message)
{
    log_error("%s; exiting, since this shard's variables are lost", message);
    log_flush();
    _exit(EXIT_FAILURE);
}

static bool open_device(struct daemon *daemon, struct error *error)
{
    const struct settings *settings = daemon->settings;
    if (settings->gpu == NO_GPU)
        return (daemon->device =
                    cpu_device_open(settings->instruction_set, settings->threads, error));
    daemon->device = cuda_device_open(settings->gpu, settings->threads, on_device_fault, error);
    return daemon->device || fail_within(error, "cannot use cuda:%d", settings->gpu);
}

static bool make_shard(struct daemon *daemon, struct error *error)
{
    const struct settings *settings = daemon->settings;
    const struct memory_plan *memory = &daemon->launch->memory;
    if (settings->gpu == NO_GPU && settings->memory_limit_bytes > memory->host_bytes)
        log_warning(
            "memory-limit is above the %.0f MiB of this machine or cgroup, so it protects nothing",
            (double)memory->host_bytes / (1 << 20));
    if (settings->memory_limit_bytes && settings->memory_limit_bytes < 1 << 20)
        log_warning("memory-limit is only %s; a number with no unit, such as M or G, is bytes",
                    size_text(settings->memory_limit_bytes).text);
    request_memory_init(&daemon->request_memory, memory->request_bytes);
    struct store_config config = {
        .shard = settings->shard,
        .device = daemon->device,
        .memory_limit_bytes = memory->variable_bytes,
        .overhead_bytes = settings->gpu == NO_GPU ? VARIABLE_OVERHEAD_BYTES : 0,
        .staged_bytes = memory->staged_bytes,
        .clock = clock_now,
    };
    cluster_map_init(&config.map, settings->shard_count ? settings->shard_count : 1);
    if (!(daemon->shard = shard_new(&config, LIMIT_CLIENTS)))
        return fail_no_memory(error);
    daemon->shard->store.memory.trim = allocator_trim;
    return true;
}

static bool take_up_data_dir(struct daemon *daemon, struct error *error)
{
    const struct settings *settings = daemon->settings;
    sd_notify(0, "STATUS=loading its variables");
    if (settings->checkpoint_remote[0] &&
        !(daemon->remote = remote_open(settings, daemon->dir, error)))
        return false;
    if (!data_dir_load(daemon->dir, daemon->shard, error) ||
        (daemon->remote && !remote_start(daemon->remote, daemon->shard, error)))
        return false;
    struct after_save after = {settings->after_save, settings->shard, descriptors_given_limit()};
    daemon->runner =
        runner_new((struct task_context){daemon->shard, daemon->dir, settings->keep, after});
    return daemon->runner || fail_no_memory(error);
}

/* The port is taken first, so that a start that fails there leaves a clean shutdown clean. */
static bool start_serving(struct daemon *daemon, struct error *error)
{
    struct server *server = server_open(&daemon->service, error);
    if (!server)
        return false;
    daemon->housekeeping = housekeeping_start(daemon->shard);
    if (!(daemon->housekeeping || fail_no_memory(error)) ||
        (daemon->dir && !data_dir_mark_serving(daemon->dir, daemon->shard, error))) {
        housekeeping_stop(daemon->housekeeping);
        server_abandon(server);
        return false;
    }
    snprintf(daemon->service.address, sizeof daemon->service.address, "%s", server_address(server));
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
    const char *address = daemon->service.address;
    struct timed_saves *timer = NULL;
    if (settings_saves_on_timer(settings) &&
        !(timer = timed_saves_start(&daemon->shard->store, settings, address)))
        return fail_no_memory(error);
    log_announce("%s: shard %u of %u in cluster '%s', %s kernels, %u threads, listening on %s",
                 PACKAGE_STRING, settings->shard, daemon->shard->store.config.map.shard_count,
                 settings->cluster_name, daemon->device->name, settings->threads, address);
    int received;
    for (;;) {
        sd_notify(0, "READY=1\nSTATUS=serving");
        sigwait(&daemon->signals, &received);
        if (received != SIGHUP)
            break;
        sd_notifyf(0, "RELOADING=1\nMONOTONIC_USEC=%.0f", clock_now() * 1e6);
        reload(daemon->launch, daemon->running, timer);
    }
    sd_notifyf(0, "STOPPING=1\nSTATUS=%s", daemon->dir ? "saving its variables" : "stopping");
    log_info("stopping on %s", received == SIGTERM ? "SIGTERM" : "SIGINT");
    timed_saves_stop(timer);
    return true;
}

/* False if it is told to stop again before then. */
static bool wait_until(struct daemon *daemon, double deadline)
{
    for (double left; (left = deadline - clock_now()) > 0;) {
        struct timespec wait = {(time_t)left, (long)(fmod(left, 1) * 1e9)};
        int received = sigtimedwait(&daemon->signals, NULL, &wait);
        if (received == SIGHUP)
            reload(daemon->launch, daemon->running, NULL);
        else if (received > 0)
            return false;
    }
    return true;
}

/* Its memory may be the only copy, and a disk that is full can be cleared. So it goes on trying. */
static bool save_at_last(struct daemon *daemon, struct error *error)
{
    bool whole = runner_stop(daemon->runner);
    gate_shut(&daemon->shard->gate);
    if (!whole)
        return fail(error, ERROR_UNAVAILABLE, "a restore has not finished");
    daemon->service.is_stopping = true;
    /* Only the waits count, since one try at a large shard can take longer than all of them. */
    double seconds_left = daemon->settings->stop_timeout_seconds;
    while (!data_dir_save(daemon->dir, daemon->shard, error)) {
        if (seconds_left <= 0)
            return false;
        log_error("cannot save: %s; it keeps trying for %.0f s, or until another signal",
                  error->message, ceil(seconds_left));
        sd_notifyf(0, "STATUS=cannot save: %s", error->message);

        /* The save may have left its clean mark, so nothing may change until that is gone. */
        struct error problem;
        bool reopens = data_dir_mark_serving(daemon->dir, daemon->shard, &problem);
        if (reopens)
            gate_reopen(&daemon->shard->gate);
        if (!reopens || !start_serving(daemon, &problem))
            log_warning("it cannot serve meanwhile: %s", problem.message);
        double seconds = fmin(SAVE_RETRY_SECONDS, seconds_left);
        seconds_left = wait_until(daemon, clock_now() + seconds) ? seconds_left - seconds : 0;
        stop_serving(daemon);
        if (reopens)
            gate_shut(&daemon->shard->gate);
    }
    return true;
}

static bool serve(struct daemon *daemon, struct metrics *metrics, struct error *error)
{
    static struct settings running;
    running = *daemon->settings;
    daemon->running = &running;
    daemon->service = (struct service){daemon->settings,
                                       daemon->shard,
                                       daemon->runner,
                                       .started = clock_now(),
                                       .access = daemon->launch->access,
                                       .request_memory = &daemon->request_memory,
                                       .traffic = &daemon->traffic,
                                       .metrics = metrics,
                                       .dir = daemon->dir,
                                       .started_us = clock_stamp_after(0)};
    snprintf(daemon->service.address, sizeof daemon->service.address, "%s", running.listen);
    if (!start_serving(daemon, error))
        return false;
    bool ok = wait_for_stop(daemon, error);
    stop_serving(daemon);
    if (daemon->dir && !save_at_last(daemon, error))
        ok = fail_within(error, "this shard's variables could not be saved");
    remote_stop(daemon->remote);
    if (daemon->has_stuck_calls) {
        log_warning("exiting with calls unfinished%s%s", ok ? "" : "; ", ok ? "" : error->message);
        log_flush();
        _exit(ok ? EXIT_SUCCESS : EXIT_FAILURE);
    }
    return ok;
}

static bool serve_with_metrics(struct daemon *daemon, struct error *error)
{
    struct metrics *metrics = NULL;
    if (daemon->settings->metrics[0]) {
        metrics =
            metrics_start((struct metrics_sources){daemon->settings, daemon->shard, daemon->dir,
                                                   daemon->launch->access, &daemon->request_memory},
                          error);
        if (!metrics)
            return false;
        log_announce("metrics are on %s", metrics_address(metrics));
    }
    bool ok = serve(daemon, metrics, error);
    metrics_stop(metrics);
    return ok;
}

bool daemon_run(const struct launch *launch, struct error *error)
{
    const struct settings *settings = launch->settings;
    struct daemon daemon = {launch, settings};
    /* Blocked before any thread starts, so that only sigwait sees them. */
    sigemptyset(&daemon.signals);
    sigaddset(&daemon.signals, SIGTERM);
    sigaddset(&daemon.signals, SIGINT);
    sigaddset(&daemon.signals, SIGHUP);
    pthread_sigmask(SIG_BLOCK, &daemon.signals, NULL);
    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN); /* a limit on the size of files is a full disk */

    struct data_dir dir;
    if (settings->data_dir[0] &&
        !data_dir_open(daemon.dir = &dir, settings->data_dir,
                       (struct owner){settings->cluster_name, settings->shard}, error))
        return false;
    bool ok = open_device(&daemon, error) && make_shard(&daemon, error) &&
              (!daemon.dir || take_up_data_dir(&daemon, error)) &&
              serve_with_metrics(&daemon, error);
    runner_free(daemon.runner);
    remote_free(daemon.remote);
    shard_free(daemon.shard);
    if (daemon.device)
        daemon.device->close(daemon.device);
    if (daemon.dir)
        data_dir_close(daemon.dir);
    return ok;
}
