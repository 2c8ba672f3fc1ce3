/*
 * One shard's variables, and every operation on them. It knows nothing of gRPC.
 *
 * Any thread may call any function. An operation checks all of its request before it changes
 * anything, and what it has changed is visible to every call that starts after it returns.
 */
#ifndef STORE_STORE_H
#define STORE_STORE_H

#include "common/arena.h"
#include "server/store/definition.h"
#include "server/store/device.h"

struct store;
struct session;

struct store_config {
    struct cluster_map map;
    uint32_t shard;
    struct device *device;       /* outlives the store */
    uint64_t memory_limit_bytes; /* 0 leaves it to the device */
    size_t client_limit;
    double (*clock)(void); /* seconds */
    uint64_t staged_bytes; /* that gradients may take before they count against the limit */
    size_t overhead_bytes; /* that each variable counts for, besides its rows */
};

/* NULL if memory has run out. */
struct store *store_new(const struct store_config *config);
void store_free(struct store *store);

struct store_stats {
    const char *kernels;
    uint64_t variables;
    uint64_t memory_bytes;
    uint64_t memory_limit_bytes;
    uint64_t rows_pushed;
    uint64_t rows_pulled;
    uint64_t repeats_dropped;
};

struct store_stats store_stats(struct store *store);

/* ---- Clients */

/* Who sent a change. One with a client is applied at most once, however often it arrives. */
struct origin {
    uint64_t client;
    uint64_t sequence;
    uint32_t chunk;
    bool resend;
};

/* Starts or resumes remembering a client, which is not forgotten until store_goodbye. */
struct session *store_hello(struct store *store, uint64_t client, uint64_t next_sequence,
                            struct error *error);

/* If its connection has `closed`, others may take over the variables that the client holds. */
void store_goodbye(struct store *store, struct session *session, bool closed);

/* ---- Variables */

struct progress {
    uint64_t step;
    struct optimizer optimizer; /* with the options as they are now */
    uint64_t revision;          /* of the options */
    uint64_t draws;             /* the highest seed that a write has used for its rounding */
    double carried;             /* see struct coefficients */
};

/* A copy, which later changes do not touch. */
struct variable_view {
    struct definition definition;
    struct progress progress;
    bool held;
    uint64_t local_rows;
    uint64_t local_bytes;
};

/* One try at a creation that spans shards. A later attempt replaces what an earlier one left. */
struct claim {
    uint64_t creation;
    uint32_t attempt;
};

enum create_outcome { CREATE_CREATED, CREATE_EXISTS, CREATE_BUSY };

struct create_request {
    struct origin origin;
    struct definition definition; /* finished */
    double hold_seconds;          /* if set, the variable is hidden until store_commit */
    struct claim claim;           /* all zeros for a new one */
};

struct create_result {
    enum create_outcome outcome;
    struct claim claim;
    struct variable_view view; /* unless busy */
};

/* Options to set, in the order of their `revision`: 0 takes the next one. */
struct option_change {
    const struct named_option *options;
    size_t count;
    uint64_t revision;
};

bool store_create(struct store *store, const struct create_request *request,
                  struct create_result *result, struct error *error);

/* Makes a variable that `client` holds usable, starting from `step` and `carried`, with `change`
 * made. */
bool store_commit(struct store *store, const char *name, uint64_t client, uint64_t step,
                  double carried, const struct option_change *change, struct error *error);

/* Ends a hold of `client`. The variable is removed, unless its claim may still be needed. */
void store_abandon(struct store *store, const char *name, uint64_t client, bool keep_claim);

bool store_describe(struct store *store, const char *name, struct variable_view *view,
                    struct error *error);

/* The first variable whose name comes after `after`, if there is one. */
bool store_next(struct store *store, const char *after, struct variable_view *view);

bool store_set(struct store *store, const struct origin *origin, const char *name,
               const struct option_change *change, struct progress *progress, struct error *error);
bool store_drop(struct store *store, const struct origin *origin, const char *name,
                struct error *error);

/* ---- Data */

/* Some rows of a variable, as in paramd.proto. */
struct selection {
    const char *variable;
    enum dtype dtype;
    uint64_t fingerprint;
    bool has_ids;
    bool distinct;
    const int64_t *ids;
    size_t id_count;
    bool has_range;
    uint64_t begin, end;
};

struct item {
    struct selection rows;

    const char *slot; /* of a pull; NULL or empty for the weights */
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

/* Names a worker's gradient for one step of a sync group. */
struct gradient_tag {
    uint64_t group;
    uint64_t step;
    uint64_t gradient;
    uint32_t rank;
    uint64_t member;
};

/* A request that is put off has left no trace, and can be made again. */
enum admission_result { OUTPUT_ADMITTED, OUTPUT_DEFERRED, OUTPUT_REFUSED };

struct data_request {
    struct origin origin;
    const struct item *items;
    size_t item_count;
    const void *input; /* each item's values in turn */
    size_t input_bytes;
    struct arena *arena;
    /* If set, a push is only checked, and kept for store_apply. */
    const struct gradient_tag *staged;
    bool is_decided; /* a push of a step that has closed, which max_rows must not refuse */

    /* If set, it stands in for `input`, and gives each item's values. NULL if memory has run out.
     */
    const void *(*take_input)(void *context, size_t bytes);

    /* If set, it is asked before anything is done for an output. */
    enum admission_result (*admit_output)(void *context, size_t bytes, struct error *error);
    void *context; /* of those two */
    enum admission_result admission_result;

    void *output; /* on success: from malloc, or NULL if there is none */
    size_t output_bytes;
    double step_squares; /* from store_measure */
};

bool store_pull(struct store *store, struct data_request *request, struct error *error);
bool store_push(struct store *store, struct data_request *request, struct error *error);
bool store_write(struct store *store, struct data_request *request, struct error *error);

/* Of keys. Its items have only their rows. */
bool store_delete(struct store *store, struct data_request *request, struct error *error);

/* A dry run of a push. */
bool store_measure(struct store *store, struct data_request *request, struct error *error);

struct closed_step {
    uint64_t group;
    uint64_t step;
    const uint64_t *gradients; /* in the order of their ranks */
    size_t count;
};

/* Pushes the mean of those staged gradients, unless it has already. */
bool store_apply(struct store *store, const struct closed_step *closed, struct arena *arena,
                 struct error *error);

enum query { QUERY_PENALTY, QUERY_DISTRIBUTION, QUERY_COUNT };

struct numbers {
    double *values; /* in the arena */
    size_t count;
};

bool store_query(struct store *store, enum query query, const char *name, uint64_t fingerprint,
                 struct arena *arena, struct numbers *out, struct error *error);

/* ---- Keys, and following. These are as in paramd.proto, and their results are in the arena. */

/* Evicts some rows that are idle or past max_rows. Call it several times a second. */
void store_sweep(struct store *store);

struct scan_request {
    const char *variable;
    uint64_t fingerprint;
    uint32_t limit;
    struct arena *arena;
    uint64_t cursor; /* it is moved on */

    int64_t *keys;
    size_t count;
};

bool store_scan(struct store *store, struct scan_request *request, struct error *error);

enum { FOLLOW_REPLY_BYTES = 1 << 20 }; /* and one row more */

struct follow_cursor {
    uint64_t history;
    uint32_t since, until;
    uint64_t position;
    uint64_t deletions;
};

struct follow_request {
    const char *variable;
    uint64_t fingerprint;
    enum dtype dtype;
    bool average;
    struct arena *arena;
    struct follow_cursor cursor; /* it is moved on */

    bool starts_over, more;
    int64_t *deleted;
    size_t deleted_count;
    int64_t *ids;
    size_t id_count;
    void *output; /* as in struct data_request */
    size_t output_bytes;
};

bool store_follow(struct store *store, struct follow_request *request, struct error *error);

#endif
