/* How much memory this process may have, and how a shard divides it. */
#ifndef SERVER_CONFIG_HOST_MEMORY_H
#define SERVER_CONFIG_HOST_MEMORY_H

#include "server/config/settings.h"

/* The machine's, or less if a cgroup says so. `root` is "", or a tree with a proc and a sys. */
uint64_t host_memory_bytes(const char *root);

struct memory_plan {
    uint64_t variable_bytes; /* 0 leaves it to the GPU */
    uint64_t request_bytes;
    uint64_t staged_bytes; /* that sync groups may stage without taking from the variables' */
    uint64_t host_bytes;
    bool is_cut; /* to fit a ulimit */
};

bool memory_plan_make(const struct settings *settings, uint64_t host_bytes,
                      struct memory_plan *plan, struct error *error);

/* Cuts a plan down to the addresses that a ulimit leaves, or fails if it cannot. */
bool memory_plan_fit(const struct settings *settings, uint64_t space_bytes,
                     struct memory_plan *plan, struct error *error);

#endif
