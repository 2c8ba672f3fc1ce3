/* One shard's part of a variable: its rows, slots, locks and step count. */
#ifndef STORE_VARIABLE_H
#define STORE_VARIABLE_H

#include <stdalign.h>

#include "common/merge.h"
#include "server/store/changes.h"
#include "server/store/row_index.h"
#include "server/store/shard.h"
#include "server/store/stats.h"

enum {
    MAX_STRIPES = 64,
    STAGGER_BYTES = 17 * 64 /* arrays a multiple of 4 KiB apart would fight over cache sets */
};

/*
 * Guards every block of local rows whose number falls on it. In `mutex` mode a writer takes it
 * exclusively; every other access shares it, so that it can also serve as a gate.
 */
struct stripe {
    alignas(64) pthread_rwlock_t lock;
};

enum variable_state { VARIABLE_INITIALIZING, VARIABLE_HELD, VARIABLE_READY };

/* How far its creation has got. */
struct hold {
    enum variable_state state;
    struct origin creator;
    struct claim claim;
    double expires;
};

struct variable {
    struct definition definition;
    uint64_t serial; /* differs between two variables that had the same name */
    atomic_size_t references;
    struct hold hold;

    pthread_mutex_t progress_mutex;
    struct progress progress;
    bool step_goes_on; /* more chunks of the latest push are to come; under that mutex too */
    struct changes changes;

    /* Fixed once it is past VARIABLE_INITIALIZING, but for a keyed variable's arrays. */
    struct keyed *keyed; /* if it is, it has no use for the next three */
    struct row_index index;
    uint64_t local_rows;
    size_t bytes;
    size_t overhead_bytes;
    struct job arrays; /* on the device, as a push needs them; the weights begin the allocation */
    pthread_rwlock_t all_stripes; /* on the CPU: shared while any is held, or held in their place */
    struct stripe *stripes;
    size_t stripe_count; /* a power of two */
    unsigned stripe_shift;

    struct variable_stats stats;
};

/* With one reference and no rows. NULL if memory has run out. */
struct variable *variable_new(const struct definition *definition);

/* In turn: works out its rows and bytes, allocates them, and initializes them, which may take long.
 */
bool variable_plan(struct store *store, struct variable *variable, struct error *error);
bool variable_allocate(struct store *store, struct variable *variable, struct error *error);
bool variable_initialize(struct store *store, struct variable *variable, struct error *error);

/* One of the arrays in a variable's allocation. */
struct array {
    const char *name; /* "weights", a slot's, or that of a count which clients do not see */
    void **place;
    size_t row_bytes;
    enum dtype dtype;
    bool one_a_row;
    const char *integers; /* if set, it holds those, by their name in safetensors */
    double start;
};

enum { MAX_ARRAYS = 1 + MAX_NAMED_SLOTS + 2 };

struct array_list {
    struct array arrays[MAX_ARRAYS]; /* the weights first */
    size_t count;
    size_t row_bytes; /* of them all */
};

struct array_list variable_arrays(struct variable *variable);

/* Some local rows of some arrays, as they are stored. `host` has each array's rows in turn. */
struct row_copy {
    struct variable *variable;
    const struct array *arrays;
    size_t array_count;
    uint64_t first, count;
    void *host;
    bool to_device;
};

/* No update comes between a row's arrays, in any locking mode. */
bool variable_copy_rows(struct store *store, const struct row_copy *copy, struct error *error);

void variable_release(struct store *store, struct variable *variable);

/* The arrays for gathering a slot, or the weights if `name` is NULL or empty. */
bool variable_source(const struct variable *variable, const char *name, struct job *source,
                     struct error *error);

/* What variable_source's rows are when they are made. */
struct initializer variable_source_start(struct variable *variable, const struct job *source);

/* As they are now. */
uint64_t variable_row_count(const struct variable *variable);
uint64_t variable_bytes(const struct variable *variable);

/* Whether the selection suits the variable, and its ids are all this shard's. */
bool variable_check_rows(const struct store *store, const struct variable *variable,
                         const struct selection *rows, struct error *error);

/* 0 matches any. */
bool variable_check_fingerprint(const struct variable *variable, uint64_t fingerprint,
                                struct error *error);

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

static inline size_t variable_stripe(const struct variable *variable, uint64_t local_row)
{
    return (local_row >> variable->stripe_shift) & (variable->stripe_count - 1);
}

#endif
