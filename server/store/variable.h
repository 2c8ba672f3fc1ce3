/* One shard's part of a variable: its rows, slots, locks and step count. */
#ifndef STORE_VARIABLE_H
#define STORE_VARIABLE_H

#include <stdalign.h>

#include "common/merge.h"
#include "server/store/changes.h"
#include "server/store/definition.h"
#include "server/store/progress.h"
#include "server/store/row_index.h"
#include "server/store/selection.h"
#include "server/store/stats.h"
#include "server/store/store.h"

enum { MAX_STRIPES = 64, MAX_ARRAYS = 1 + MAX_NAMED_SLOTS + 2 };

/*
 * Guards every block of stored rows whose number falls on it. In `mutex` mode a writer takes it
 * exclusively; every other access shares it, so that it can also serve as a gate.
 */
struct stripe {
    alignas(64) pthread_rwlock_t lock;
};

enum variable_state {
    VARIABLE_INITIALIZING,
    VARIABLE_HELD,
    VARIABLE_READY,
    VARIABLE_LOADING, /* by a job's restore, while the shard serves */
    VARIABLE_FILLING, /* by an edit that is making it */
    VARIABLE_FILLED   /* and now waits for that edit to be applied */
};

/* How far its creation has got. The store reads only the state; the rest is shard/variables.c's. */
struct hold {
    enum variable_state state;
    uint64_t creator, sequence;
    uint64_t creation;
    uint32_t attempt;
    double expires;
    uint64_t ready_at; /* the shard's count of changes with that one; 0 if it was loaded */
};

/* The furthest counts that pushes and writes have been given. They may not be applied yet. */
struct reserved_counts {
    uint64_t step;
    double carried;
    uint64_t draws;
};

/* Memory on the device, for one array or for all of a small variable's. */
struct allocation {
    char *memory;
    size_t bytes;
};

/* Who is altering or editing it, and what has been set aside for that. All zeros for nobody. */
struct alterer {
    uint64_t token, client;
    double expires;
    uint64_t bytes;
};

/* How far an export that holds nothing between its chunks has got. All zeros is the start. */
struct export_place {
    uint64_t next; /* an id, or a keyed variable's stored row */
    uint32_t moves;
    bool is_done;
};

/* A variable's rows on their way between this shard and one other. See moving.h. */
struct passage {
    struct passage *next;
    uint32_t peer;
    uint64_t copy; /* tells it from one that was given up */

    /* On the source. */
    struct row_index leaving; /* of a fixed-size variable */
    enum { PASSAGE_ROWS, PASSAGE_WAITING_KEYS, PASSAGE_COPIED } stage;
    uint64_t position; /* in that stage: an id, a stored row, or a bucket */
    uint64_t copied_bytes;

    /* On the target. */
    struct variable *guest; /* of a fixed-size variable */
    uint32_t sealed_round;  /* in which the source has sent its last, and this */
    struct progress progress;
};

struct variable {
    struct definition definition;
    uint64_t serial;             /* differs between two variables that had the same name */
    uint64_t birth;              /* the same, but it never changes, and is this process's own */
    uint64_t key_seed, scan_tag; /* random, for a keyed one. A standby has its primary's */
    atomic_size_t references;
    struct hold hold;
    atomic_bool has_sole_user; /* see catalog_take_alone */
    atomic_int saves;          /* that have a reference */
    atomic_bool is_frozen;     /* its progress has a pending alteration */

    pthread_mutex_t progress_mutex; /* guards these four */
    struct alterer alterer;
    struct progress progress;
    struct reserved_counts reserved;
    bool step_goes_on; /* more chunks of the latest push are to come */

    struct changes changes;
    pthread_rwlock_t turn; /* see shard/turns.h */

    struct export_place copied; /* of its source, while it is made as a copy */

    /* On a standby that is being filled: it lacks some keys, or the rows from that ordinal on. */
    bool is_partial;
    uint64_t present_rows;

    /* While partitions move. The list changes under the turn, and a keyed variable's rows_lock. */
    struct passage *passages;
    struct row_index next_index;
    bool has_next_index;
    uint32_t guest_from; /* of a guest: its source, plus 1 */
    bool is_untidy;      /* see packing.h */
    uint32_t moves;      /* it changes whenever rows change their places in the arrays */

    /* Fixed once it is past VARIABLE_INITIALIZING, but for a keyed variable's arrays,
     * alterations and edits. */
    struct keyed *keyed; /* if it is, its index is empty */
    struct row_index index;
    struct job arrays;            /* on the device, as a push needs them */
    pthread_rwlock_t all_stripes; /* on the CPU: shared while any is held, or held in their place */
    struct stripe *stripes;
    size_t stripe_count; /* a power of two */
    unsigned stripe_shift;

    struct variable_stats stats;

    struct allocation allocations[MAX_ARRAYS];
    bool arrays_share;      /* the first allocation */
    uint64_t capacity;      /* in stored rows */
    _Atomic uint64_t bytes; /* that it counts against the memory limit, besides the next */
    size_t overhead_bytes;
    _Atomic uint64_t claimed_bytes; /* see quota.h */
    _Atomic uint64_t claimed_more;  /* against quotas, for an alteration */
    atomic_bool is_restoring;
};

/* The weights, a slot, or a count for each row. */
struct array {
    const char *name; /* "weights", a slot's, or that of a count which clients do not see */
    void **place;
    size_t row_bytes;
    enum dtype dtype;
    bool one_a_row;
    const char *integers; /* if set, it holds those, by their name in safetensors */
    double start;
};

struct array_list {
    struct array arrays[MAX_ARRAYS]; /* the weights first */
    size_t count;
    size_t row_bytes; /* of them all */
};

struct array_list variable_arrays(struct variable *variable);

/* What the arrays take with space for that many stored rows. */
uint64_t variable_array_bytes(struct variable *variable, uint64_t rows);

/* Makes that space, which the caller has reserved. Rows keep their numbers. Nobody may use them. */
bool variable_grow_arrays(struct batch *batch, struct variable *variable, uint64_t rows,
                          struct error *error);

/* The reverse. After a failure it has space for `rows`, but keeps more. */
bool variable_shrink_arrays(struct batch *batch, struct variable *variable, uint64_t rows);

/* Where arrays lie in their allocations. */
struct memory_layout {
    bool shares;
    size_t bytes[MAX_ARRAYS];   /* by allocation */
    size_t offsets[MAX_ARRAYS]; /* by array, in its allocation */
};

/* For those arrays, which need not be the ones that it has. */
struct memory_layout variable_lay_out(const struct variable *variable,
                                      const struct array_list *list, uint64_t rows);

/* Of MAX_ARRAYS, up to the first that is empty. */
void allocations_release(struct device *device, const struct allocation *allocations);

/* Some stored rows of some arrays, to or from the host. No update comes between a row's arrays. */
struct row_copy {
    struct variable *variable;
    const struct array *arrays;
    size_t array_count;
    bool to_device;
    struct row_span rows;
    char *host[MAX_ARRAYS]; /* for each array */
};

struct progress variable_progress(struct variable *variable);

/* The arrays for gathering a slot, or the weights if `name` is NULL or empty. */
bool variable_source(const struct variable *variable, const char *name, struct job *source,
                     struct error *error);

/* The same for writing: only the array itself. */
bool variable_target(const struct variable *variable, const char *name, struct job *target,
                     struct error *error);

/* What variable_source's rows are when they are made. */
struct initializer variable_source_start(struct variable *variable, const struct job *source);

/* Whether the selection suits the variable, and its ids are all this shard's. */
bool variable_check_rows(const struct store *store, const struct variable *variable,
                         const struct selection *rows, struct error *error);

/* 0 matches any, and so does one that it had under an earlier rule. */
bool variable_check_fingerprint(const struct variable *variable, uint64_t fingerprint,
                                struct error *error);

/* The same, but it also takes one from before it grew, and gives the rows that it had then. */
bool variable_rows_under(const struct variable *variable, uint64_t fingerprint, uint64_t *rows,
                         struct error *error);

/* Takes no fingerprint of another rule, under which a slot's name may have meant something else. */
bool variable_check_same_rule(const struct variable *variable, uint64_t fingerprint,
                              struct error *error);

/* A push is cut into chunks as its rule needs, so it takes no fingerprint of another. */
bool variable_check_takes_push(const struct variable *variable, uint64_t fingerprint,
                               struct error *error);
bool variable_check_not_frozen(const struct variable *variable, struct error *error);

/* Of the rows that the kernels take and give. */
static inline struct row_format variable_format(const struct variable *variable)
{
    return (struct row_format){dtype_arithmetic(variable->definition.dtype),
                               variable->definition.width};
}

static inline enum precision variable_precision(const struct variable *variable)
{
    return variable->definition.dtype == DTYPE_F64 ? PRECISION_F64 : PRECISION_F32;
}

/* A job on the weights alone, which leaves every slot as it is. */
static inline struct job variable_weights(const struct variable *variable)
{
    const struct job *arrays = &variable->arrays;
    return (struct job){arrays->weights, .width = arrays->width, .storage = arrays->storage};
}

/* Or NULL. */
static inline struct passage *variable_passage(const struct variable *variable, uint32_t peer)
{
    struct passage *passage = variable->passages;
    while (passage && passage->peer != peer)
        passage = passage->next;
    return passage;
}

static inline size_t variable_stripe(const struct variable *variable, uint64_t local_row)
{
    return (local_row >> variable->stripe_shift) & (variable->stripe_count - 1);
}

#endif
