/*
 * /livez, /startupz and /readyz, for an orchestrator. They take no TLS and no token, so an answer
 * is only yes or no. A thread of their own reads a few flags, and never waits for the shard.
 */
#ifndef METRICS_PROBES_H
#define METRICS_PROBES_H

#include <stdatomic.h>

#include "server/config/settings.h"

enum process_phase { PROCESS_STARTING, PROCESS_SERVING, PROCESS_STOPPING };

/* It begins as zeros. */
struct probes {
    _Atomic enum process_phase phase;
    bool (*is_ready)(void *context); /* set before it serves, and asked only while it does */
    void *context;
    struct MHD_Daemon *http;
};

bool probes_start(struct probes *probes, const char *address, struct error *error);

/* Also if they have not started. */
void probes_stop(struct probes *probes);

#endif
