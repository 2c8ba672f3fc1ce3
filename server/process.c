#include "server/process.h"

#include <math.h>
#include <stdio.h>
#include <systemd/sd-daemon.h>
#include <unistd.h>

#include "common/clock.h"
#include "server/base/allocator.h"
#include "server/base/log.h"

static const double FILE_CHECK_SECONDS = 1;

bool process_begin(struct process *process, const struct launch *launch, struct error *error)
{
    static struct settings running;
    running = *launch->settings;
    *process = (struct process){launch, launch->settings, &running,
                                .self = {NULL, PTHREAD_MUTEX_INITIALIZER, running.credentials}};
    sigemptyset(&process->signals);
    sigaddset(&process->signals, SIGTERM);
    sigaddset(&process->signals, SIGINT);
    sigaddset(&process->signals, SIGHUP);
    pthread_sigmask(SIG_BLOCK, &process->signals, NULL);
    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN); /* a limit on the size of files is a full disk */
    return !running.probes[0] || probes_start(&process->probes, running.probes, error);
}

/* Going on would serve weights that may be wrong. Clients learn of the loss when it is back. */
static void on_device_fault(const char *message)
{
    log_error("%s; exiting, since this shard's variables are lost", message);
    log_flush();
    _exit(EXIT_FAILURE);
}

bool process_open_device(struct process *process, struct error *error)
{
    const struct settings *settings = process->settings;
    if (settings->gpu == NO_GPU)
        return (process->device =
                    cpu_device_open(settings->instruction_set, settings->threads, error));
    process->device = cuda_device_open(settings->gpu, settings->threads, on_device_fault, error);
    return process->device || fail_within(error, "cannot use cuda:%d", settings->gpu);
}

bool process_make_shard(struct process *process, uint32_t shard_count, double (*clock)(void),
                        struct error *error)
{
    const struct settings *settings = process->settings;
    const struct memory_plan *memory = &process->launch->memory;
    if (settings->gpu == NO_GPU && settings->memory_limit_bytes > memory->host_bytes)
        log_warning(
            "memory-limit is above the %.0f MiB of this machine or cgroup, so it protects nothing",
            (double)memory->host_bytes / (1 << 20));
    if (settings->memory_limit_bytes && settings->memory_limit_bytes < 1 << 20)
        log_warning("memory-limit is only %s; a number with no unit, such as M or G, is bytes",
                    size_text(settings->memory_limit_bytes).text);
    request_memory_init(&process->request_memory, memory->request_bytes);
    struct store_config config = {
        .shard = settings->shard,
        .device = process->device,
        .memory_limit_bytes = memory->variable_bytes,
        .overhead_bytes = settings->gpu == NO_GPU ? VARIABLE_OVERHEAD_BYTES : 0,
        .staged_bytes = memory->staged_bytes,
        .clock = clock,
    };
    cluster_map_init(&config.map, shard_count);
    if (!(process->shard = shard_new(&config, LIMIT_CLIENTS)))
        return fail_no_memory(error);
    process->shard->store.memory.trim = allocator_trim;
    return true;
}

static bool is_ready(void *context)
{
    const struct service *service = context;
    return service->node ? service->node->is_ready : service->shard->gate.state == GATE_OPEN;
}

bool process_make_service(struct process *process, struct storage *storage, struct node *node,
                          struct error *error)
{
    struct service *service = &process->service;
    *service = (struct service){process->settings,
                                process->shard,
                                storage,
                                node,
                                .started = clock_now(),
                                .access = process->launch->access,
                                .request_memory = &process->request_memory,
                                .traffic = &process->traffic,
                                .started_us = clock_stamp_after(0)};
    snprintf(service->address, sizeof service->address, "%s", process->settings->listen);
    process->probes.is_ready = is_ready;
    process->probes.context = service;
    if (!process->settings->metrics[0])
        return true;
    struct metrics_sources sources = {
        process->settings, process->shard,          storage ? &storage->dir : NULL,
        service->access,   service->request_memory, node};
    if ((service->metrics = metrics_start(sources, error)))
        log_announce("metrics are on %s", metrics_address(service->metrics));
    return service->metrics;
}

int process_wait(struct process *process, double deadline)
{
    int received = 0;
    bool watches_files = process->settings->auto_reload;
    double longest = watches_files ? FILE_CHECK_SECONDS : 3600;
    for (double left; received <= 0 && (left = fmin(deadline - clock_now(), longest)) > 0;) {
        struct timespec wait = {(time_t)left, (long)(fmod(left, 1) * 1e9)};
        received = sigtimedwait(&process->signals, NULL, &wait);
        if (received <= 0 && watches_files &&
            access_files_changed(process->launch->access, process->running))
            received = SIGHUP;
    }
    return received > 0 ? received : 0;
}

int process_serve(struct process *process)
{
    process->probes.phase = PROCESS_SERVING;
    sd_notify(0, "READY=1\nSTATUS=serving");
    int received = process_wait(process, INFINITY);
    if (received == SIGHUP)
        sd_notifyf(0, "RELOADING=1\nMONOTONIC_USEC=%.0f", clock_now() * 1e6);
    else
        process->probes.phase = PROCESS_STOPPING;
    return received;
}

void process_exit_early(bool ok, const struct error *error)
{
    log_warning("exiting with calls unfinished%s%s", ok ? "" : "; ", ok ? "" : error->message);
    log_flush();
    _exit(ok ? EXIT_SUCCESS : EXIT_FAILURE);
}

void process_fall_silent(struct process *process)
{
    metrics_stop(process->service.metrics);
    probes_stop(&process->probes);
}

void process_end(struct process *process)
{
    shard_free(process->shard);
    if (process->device)
        process->device->close(process->device);
}
