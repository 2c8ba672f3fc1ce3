/* What a static shard and a managed cluster's node have alike: signals, a device, a shard, metrics.
 */
#ifndef SERVER_PROCESS_H
#define SERVER_PROCESS_H

#include <signal.h>

#include "server/launch.h"
#include "server/metrics/probes.h"
#include "server/rpc/service.h"
#include "server/self_call.h"

struct process {
    const struct launch *launch;
    const struct settings *settings;
    struct settings *running; /* a copy, which reloads keep current */
    sigset_t signals;         /* that are blocked, for the main thread to wait for */
    struct device *device;
    struct shard *shard;
    struct request_memory request_memory;
    struct traffic traffic;
    struct service service;
    struct probes probes;
    struct self_caller self;
};

/* Before any thread starts. The three after it follow in order. */
bool process_begin(struct process *process, const struct launch *launch, struct error *error);
bool process_open_device(struct process *process, struct error *error);
bool process_make_shard(struct process *process, uint32_t shard_count, double (*clock)(void),
                        struct error *error);

/* Fills in the service, and starts its metrics. Either of the two may be NULL. */
bool process_make_service(struct process *process, struct storage *storage, struct node *node,
                          struct error *error);

/* One of its signals, or 0 if none comes before then. Under auto-reload, a new file is a SIGHUP. */
int process_wait(struct process *process, double deadline);

/* The same for ever. It tells systemd and the probes that it serves, and what it does next. */
int process_serve(struct process *process);

/* In place of process_end, when threads are still running and so nothing may be freed. */
_Noreturn void process_exit_early(bool ok, const struct error *error);

/* Stops its metrics and probes, which look at its storage and its node. */
void process_fall_silent(struct process *process);

/* After that. */
void process_end(struct process *process);

#endif
