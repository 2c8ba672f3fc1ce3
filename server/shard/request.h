/* What clients ask of a shard's rows, as in paramd.proto. */
#ifndef SHARD_REQUEST_H
#define SHARD_REQUEST_H

#include "common/arena.h"
#include "common/loan.h"
#include "kernels/kernels.h"
#include "server/store/selection.h"

/* Who sent a change. One with a client is applied at most once, however often it arrives. */
struct origin {
    uint64_t client;
    uint64_t sequence;
    uint32_t chunk;
    bool resend;
    uint32_t call_shards, call_chunks;
    uint64_t unanswered_from;
};

struct item {
    struct selection rows;

    const char *slot; /* of a pull or a write; NULL or empty for the weights */
    bool read_only;

    bool has_lr; /* of a push */
    double lr;
    bool continues, goes_on;
    bool clips;
    double clip_factor;

    enum write_kind kind; /* of a write */
    double decay;
    bool return_values;
    bool initial;
    uint64_t draw;
};

/* A dry run is a push that changes nothing, and a staged push is kept for a sync step. */
enum data_kind { DATA_PULL, DATA_PUSH, DATA_DRY_RUN, DATA_STAGE, DATA_WRITE };

/* A request that is deferred has left no trace, and can be made again. */
enum admission_result { OUTPUT_ADMITTED, OUTPUT_DEFERRED, OUTPUT_REFUSED };

struct data_request {
    struct origin origin;
    const struct item *items;
    size_t item_count;
    const void *input; /* each item's values in turn */
    size_t input_bytes;
    struct arena *arena;
    struct loan *loan; /* if set, it keeps the input and the arena for as long as it is held */

    /* If set, it gives each item's values in place of `input`. NULL if memory has run out. */
    const void *(*take_input)(void *context, size_t bytes);

    /* If set, it is asked before anything is done for an output. */
    enum admission_result (*admit_output)(void *context, size_t bytes, struct error *error);
    void *context; /* of those two */
    enum admission_result admission_result;

    void *space; /* if set, an output that fits is put there */
    size_t space_bytes;

    void *output; /* on success: that space, or from malloc, or NULL if there is none */
    size_t output_bytes;
    double step_squares; /* from a dry run */
};

#endif
