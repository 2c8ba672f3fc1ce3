/*
 * What a client knows of each variable: enough to check and route a request without asking. Any
 * thread may use a handle, with no lock, for as long as its client lives.
 */
#ifndef LIB_HANDLE_H
#define LIB_HANDLE_H

#include <paramd.h>
#include <pthread.h>
#include <stdatomic.h>

#include "client/lib/routing/pulled_ids.h"
#include "common/merge.h"
#include "common/placement.h"
#include "kernels/initializer.h"
#include "proto/operations.h"

struct handle_table {
    pthread_mutex_t mutex;
    void *tree; /* by name */
};

struct slot_list {
    const char **names;
    size_t *widths;
    bool *nonnegative;
    size_t count;
};

/* What follows from a variable's rule. It never changes, and lasts as long as its handle. */
struct handle_rule {
    uint64_t fingerprint;
    bool takes_pushes;
    struct push_rules push_rules;
    struct slot_list slots;
    const uint64_t *formers; /* the fingerprints from before switches, with its first size */
    size_t former_count;
    const struct handle_rule *earlier; /* that this handle has had */
};

/* Only its atomic members ever change. */
struct paramd_variable {
    const char *name; /* first, as the key of the tree */
    const struct handle_table *table;
    const struct handle_rule *_Atomic rule; /* replaced when a switch is made or seen */
    const struct handle_rule *rules;        /* all so far, under the table's mutex */
    uint64_t rows, added_rows;
    struct row_format format;
    struct placement placement;
    struct initializer init; /* to be relied on only if it is keyed: see the fingerprint */
    _Atomic uint64_t writes; /* seeds the rounding of the next one */
    struct recent_pulls recent_pulls;
    atomic_bool gone; /* this client knows that it was dropped */

    struct paramd_variable *same_name; /* another definition that has had this name */
    struct arena arena;
};

/* Whether a shard's description has all its parts, in terms that this library knows. */
bool variable_check(const Paramd__Variable *variable, struct error *error);

/* Whether the one is the other, but for switches of its rule and for growth. */
bool variable_has_been(const Paramd__Variable *variable, const Paramd__Variable *earlier);

/* A copy. False if memory has run out. */
bool slots_read(struct arena *arena, const Paramd__Variable *variable, struct slot_list *out);

/* Its index among the slots, or -1. */
int slot_find(const struct slot_list *slots, const char *name, struct error *error);

/* Whether a handle that the user gave can be used with this client. */
bool handle_check(const struct handle_table *table, const paramd_variable *variable,
                  struct error *error);

/* The same, with the variable's name in the error. */
bool handle_check_naming(const struct handle_table *table, const paramd_variable *variable,
                         struct error *error);

/* The handle for a checked description. NULL if memory has run out. */
paramd_variable *handle_get(struct handle_table *table, const Paramd__Variable *variable);

/* Counts on from a shard's writes, or each new client would round with the same random bits. */
void handle_skip_draws(paramd_variable *handle, const Paramd__Variable *variable);

struct name_list {
    const char *name;
    struct name_list *next;
};

/*
 * After a restore of that job, or of "" for all, which may have brought variables back, and turned
 * their counts of writes back. Gives the names that must be opened again, as far as the arena can
 * hold them.
 */
struct name_list *handles_reset(struct handle_table *table, const char *job, struct arena *arena);

void handles_mark_gone(struct handle_table *table, const char *name);
void handles_free(struct handle_table *table);

#endif
