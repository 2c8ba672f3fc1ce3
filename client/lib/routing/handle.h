/* What a client knows of a variable: enough to check and route a request without asking. */
#ifndef LIB_HANDLE_H
#define LIB_HANDLE_H

#include <stdatomic.h>

#include "client/lib/api/client.h"
#include "client/lib/routing/pulled_ids.h"
#include "common/merge.h"
#include "kernels/initializer.h"

struct slot_list {
    const char **names;
    size_t *widths;
    size_t count;
};

/* It lives as long as its client, and only its atomic members ever change. */
struct paramd_variable {
    const char *name; /* first, as the key of the tree */
    const paramd_client *client;
    uint64_t fingerprint;
    uint64_t rows;
    struct row_format format;
    struct placement placement;
    struct initializer init; /* to be relied on only if it is keyed: see the fingerprint */
    bool takes_pushes;
    struct push_rules push_rules;
    struct slot_list slots;
    _Atomic uint64_t writes; /* seeds the rounding of the next one */
    struct recent_pulls recent_pulls;
    atomic_bool gone; /* this client knows that it was dropped */

    struct paramd_variable *namesake; /* another definition that has had this name */
    struct arena arena;
};

/* Whether a shard's description has all its parts, in terms that this library knows. */
bool variable_check(const Paramd__Variable *variable, struct error *error);

/* A copy. False if memory has run out. */
bool slots_read(struct arena *arena, const Paramd__Variable *variable, struct slot_list *out);

/* Its index among the slots, or -1. */
int slot_find(const paramd_variable *variable, const char *name, struct error *error);

/* Whether a handle that the user gave can be used with this client. */
bool handle_check(const paramd_client *client, const paramd_variable *variable,
                  struct error *error);

/* The handle for a checked description. NULL if memory has run out. */
paramd_variable *handle_get(paramd_client *client, const Paramd__Variable *variable);

/* Counts on from a shard's writes, or each new client would round with the same random bits. */
void handle_skip_draws(paramd_variable *handle, const Paramd__Variable *variable);

/* After a restore, which may have brought variables back, and turned their counts of writes back.
 */
void handles_refresh(paramd_client *client);

void handles_mark_gone(paramd_client *client, const char *name);
void handles_free(paramd_client *client);

#endif
