/*
 * libparamd: the C client of the paramd parameter server. docs/c-api.md is the guide.
 *
 * Errors    A function that can fail returns an enum paramd_code, and describes a failure in
 *           `error`, which may be NULL. The library never prints or exits.
 * Threads   Any number of threads may share a client and its variables. Calls take effect on each
 *           shard in the order in which they were started.
 * Deadlines Every call gives up after the client's timeout. Until then it waits for shards that
 *           are not up, and resends what a broken connection lost. Nothing is applied twice.
 * Forks     Once a process has connected, every call in a child that it forks fails at once.
 * Structs   Zero is every member's default, so use designated initializers. Later versions give
 *           `reserved` members a meaning; they must be zero. Structs that the library allocates
 *           may grow at the end.
 */
#ifndef PARAMD_H
#define PARAMD_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#pragma GCC visibility push(default)

typedef struct paramd_client paramd_client;
typedef struct paramd_variable paramd_variable;
typedef struct paramd_ticket paramd_ticket;
typedef struct paramd_group paramd_group;
typedef struct paramd_follower paramd_follower;
typedef struct paramd_replica paramd_replica;

/* The library's version, such as "0.1.0". */
const char *paramd_version(void);

/* ---- Errors */

enum paramd_code {
    PARAMD_OK = 0,
    PARAMD_CANCELLED = 1,
    PARAMD_OUTCOME_UNKNOWN = 2, /* a shard no longer knows whether it applied a resent change */
    PARAMD_INVALID = 3,         /* the request is wrong */
    PARAMD_TIMEOUT = 4,
    PARAMD_NOT_FOUND = 5,
    PARAMD_CONFLICT = 6,  /* the variable exists with another definition */
    PARAMD_FORBIDDEN = 7, /* the token's role may not do that */
    PARAMD_EXHAUSTED = 8, /* out of memory, or past a limit */
    PARAMD_MISMATCH = 9,  /* the shards disagree about the cluster or the protocol */
    PARAMD_ABORTED = 10,  /* an earlier part of the same call failed */
    PARAMD_DAMAGED = 11,  /* a checkpoint is not as it was saved, or lacks a file */
    PARAMD_UNSUPPORTED = 12,
    PARAMD_INTERNAL = 13,
    PARAMD_UNAVAILABLE = 14, /* a restore is under way or has failed, or a file cannot be used */
    PARAMD_STATE_LOST = 15,  /* a shard lost pushes in a crash, or was restored; reported once */
    PARAMD_UNAUTHENTICATED = 16, /* the token is missing, or the shard does not know it */
    PARAMD_FILE = 17             /* export or import cannot use a file on this host */
};

/* What became of the pushes and writes of a call that failed. */
enum paramd_outcome {
    PARAMD_NOT_APPLIED,    /* nothing changed, so it is safe to try again */
    PARAMD_PARTLY_APPLIED, /* some whole rows changed and others did not */
    PARAMD_MAYBE_APPLIED,  /* an answer is missing: any row may have changed, at most once */
    PARAMD_APPLIED         /* only the call's pulls failed */
};

struct paramd_error {
    enum paramd_code code;
    enum paramd_outcome outcome;
    int shard; /* the one at fault, or -1 */
    char message[1024];
    uint64_t reserved[4];
};

/* A short name, such as "not_found". */
const char *paramd_code_name(enum paramd_code code);

/* ---- Connecting */

struct paramd_connect_options {
    double timeout;           /* seconds for each call, at most a day; 0 for 30 */
    double connect_timeout;   /* for paramd_connect alone; 0 for `timeout` */
    double keepalive;         /* seconds of silence before a shard is pinged; 0 for 20 */
    const char *cluster_name; /* if set, any other cluster is refused */
    bool lazy;                /* do not wait for the other shards until a call needs them */

    /* If set, a thread that is blocked in a call runs this about every 50 ms, and the call is
     * cancelled if it returns true. No lock is held meanwhile. paramd_done never runs it. */
    bool (*interrupted)(void *context);
    void *interrupted_context;

    /* NULL takes each from the environment, as PARAMD_CA_FILE and so on, and "" is none. They are
     * read again when a shard will not have them, so they can be replaced under a running job. */
    const char *ca_file;   /* turns TLS on: the authority that signs the shards' certificates */
    const char *cert_file; /* this and its key are for mutual TLS */
    const char *key_file;
    const char *token_file; /* the first token in it is sent */

    /* "auto" shares memory with the shards on this host, and "tcp" and "shm" insist. NULL takes
     * PARAMD_TRANSPORT from the environment, and else "auto". */
    const char *transport;
    uint64_t reserved[15];
};

/*
 * Connects to the cluster of the daemon at `address` ("HOST:PORT", or several between commas; NULL
 * for 127.0.0.1:7470), and waits until all its shards are up and agree. `options` may be NULL.
 */
enum paramd_code paramd_connect(const char *address, const struct paramd_connect_options *options,
                                paramd_client **client, struct paramd_error *error);

/* Frees the client, which may be NULL, and its variables. Wait for every ticket, and leave every
 * group, first. */
void paramd_close(paramd_client *client);

/* Frees a result that the library allocated, with all that it points to. NULL is fine. */
void paramd_free(void *result);

/* A shard of a managed cluster, as its primary sees it. */
struct paramd_replication {
    uint64_t term;     /* each new primary has a higher one */
    unsigned standbys; /* that are in sync */
    unsigned wanted_standbys;
    uint64_t lag_bytes;          /* that the slowest of them has yet to acknowledge */
    double lag;                  /* the same in seconds */
    double time_without_standby; /* seconds; 0 while it has one, or none is wanted */
    uint64_t failovers;          /* since the cluster began */
};

struct paramd_shard_status {
    const char *address;
    enum paramd_code code; /* unless PARAMD_OK, `problem` says why its figures are zero */
    const char *problem;
    const char *version;
    const char *instruction_set;
    unsigned threads;
    double uptime; /* seconds */
    uint64_t variables;
    uint64_t memory_bytes;       /* of variables */
    uint64_t memory_limit_bytes; /* for them */
    uint64_t rows_pushed;
    uint64_t rows_pulled;
    uint64_t repeats_dropped;      /* resent changes that had already been applied */
    uint64_t request_memory_bytes; /* set aside for requests in flight */
    unsigned calls;                /* that are open, streams too */
    uint64_t requests;             /* these four since it started */
    uint64_t request_errors;
    uint64_t bytes_received;
    uint64_t bytes_sent;
    double round_trip; /* seconds until this shard answered or failed, with any time to connect */
    const struct paramd_replication *replication; /* NULL if it is static, or has not answered */
};

/* A shard has lost pushes, so the model may mix rows of different moments. See docs/recovery.md. */
struct paramd_loss {
    unsigned shard;
    double time; /* when it was noticed, in seconds since 1970 */
    const char *cause;
};

struct paramd_cluster_status {
    const char *name;
    uint64_t epoch;
    size_t shard_count;
    const struct paramd_shard_status *const *shards;
    const struct paramd_loss *loss; /* the first since the last restore or accepted loss; or NULL */
    bool managed;
};

/* Asks every shard. One that fails does not fail the call. Release it with paramd_free. */
enum paramd_code paramd_status(paramd_client *client, struct paramd_cluster_status **status,
                               struct paramd_error *error);

/* Goes on from the model as it is: the loss is no longer reported, nor are checkpoints marked. */
enum paramd_code paramd_accept_loss(paramd_client *client, struct paramd_error *error);

struct paramd_finding {
    const char *check; /* such as "state_lost" or "disk_low": see docs/recovery.md */
    int shard;         /* or -1 */
    const char *problem;
    const char *remedy;
};

struct paramd_diagnosis {
    const struct paramd_finding *const *findings; /* none if the cluster is safe */
    size_t count;
    const struct paramd_node_listing *nodes; /* as it found a managed cluster; or NULL */
};

/*
 * Makes the checks of `paramctl doctor`. With `reads_values` the shards read all their rows, for up
 * to ten minutes, to find values that are not finite. Release it with paramd_free.
 */
enum paramd_code paramd_diagnose(paramd_client *client, bool reads_values,
                                 struct paramd_diagnosis **diagnosis, struct paramd_error *error);

/* ---- Variables */

/* A 16-bit variable does its arithmetic, and keeps its slots, in float32. */
enum paramd_dtype { PARAMD_FLOAT32, PARAMD_FLOAT64, PARAMD_FLOAT16, PARAMD_BFLOAT16 };

/* Bytes in an element, or 0 if there is no such dtype. */
size_t paramd_dtype_size(enum paramd_dtype dtype);

/*
 * Rounds to the nearest; what is too large becomes infinite. The buffers may not overlap. False if
 * there is no such dtype.
 */
bool paramd_convert(const void *from, enum paramd_dtype from_dtype, void *to,
                    enum paramd_dtype to_dtype, size_t count);

enum paramd_locking {
    PARAMD_MUTEX,     /* a row and its slots change together; a pull never sees half a row */
    PARAMD_LOCK_FREE, /* each element changes atomically, so racing pushes all count; slow */
    PARAMD_HOGWILD    /* plain stores: a racing update may be lost */
};

enum paramd_layout {
    PARAMD_LAYOUT_AUTO,  /* whole up to 65,536 elements, spread above */
    PARAMD_LAYOUT_WHOLE, /* on one shard */
    PARAMD_LAYOUT_SPREAD /* by rows, over all shards */
};

enum paramd_init_kind {
    PARAMD_INIT_CONSTANT,         /* value */
    PARAMD_INIT_UNIFORM,          /* low, high */
    PARAMD_INIT_NORMAL,           /* mean, stddev */
    PARAMD_INIT_TRUNCATED_NORMAL, /* mean, stddev: within two stddev of the mean */
    PARAMD_INIT_VALUES            /* values, count: the whole variable, in its own dtype */
};

struct paramd_init {
    enum paramd_init_kind kind;
    double value;
    double low, high;
    double mean, stddev;
    const void *values;
    size_t count;
};

/*
 * An optimizer's option: {"lr", 0.01}, {"nesterov", 1} or {"convention", .text = "pytorch"}. A
 * keyed variable's admission and eviction are options too, with a rule or without.
 */
struct paramd_option {
    const char *name;
    double number;
    const char *text; /* if set, it is the value. A flag reads back as "true" or "false" */
};

/* As the first axis of a shape: any int64 is a row, made on first use. See docs/keyed.md. */
enum { PARAMD_KEYED = -1 };

struct paramd_definition {
    const char *name; /* 1 to 255 bytes of UTF-8, without control characters */
    enum paramd_dtype dtype;
    const int64_t *shape; /* the first axis is rows; a scalar has rank 0 and one row */
    size_t rank;
    struct paramd_init init;
    uint64_t seed;    /* random values depend on it, the name, the row and the column */
    const char *rule; /* see docs/optimizers.md; NULL for a variable that takes no pushes */
    const struct paramd_option *options;
    size_t option_count;
    enum paramd_locking locking;
    enum paramd_layout layout;
    uint64_t reserved[16];
};

/*
 * Creates a variable, or opens it if it has that definition, or had it before it grew. Every worker
 * may call it: the first one's values win, and the others wait for them. It also repairs a variable
 * that a restarted shard lacks. The handle belongs to the client; `variable` may be NULL.
 */
enum paramd_code paramd_create(paramd_client *client, const struct paramd_definition *definition,
                               paramd_variable **variable, struct paramd_error *error);

/* Finds an existing variable. The handle belongs to the client. */
enum paramd_code paramd_open(paramd_client *client, const char *name, paramd_variable **variable,
                             struct paramd_error *error);

/* A variable is rows x width, whatever its rank. For a keyed one, `rows` is 0. */
const char *paramd_variable_name(const paramd_variable *variable);
enum paramd_dtype paramd_variable_dtype(const paramd_variable *variable);
uint64_t paramd_variable_rows(const paramd_variable *variable);
size_t paramd_variable_width(const paramd_variable *variable);
bool paramd_variable_keyed(const paramd_variable *variable);

struct paramd_description {
    const struct paramd_definition *definition; /* as created, with defaults and without values */
    const struct paramd_option *options;        /* as they are now */
    size_t option_count;
    uint64_t step; /* pushes so far */
    const char *const *slots;
    const size_t *slot_widths; /* the variable's width, or 1 for a slot with one value a row */
    size_t slot_count;
    uint64_t memory_bytes;      /* of weights, slots and keys, on all shards */
    const uint64_t *shard_rows; /* of a keyed variable: the keys that have one */
    size_t shard_count;
    bool complete;       /* false if it is half created or half switched, or a shard has lost it */
    uint64_t least_step; /* of any shard that has its rows. `step` is the highest */
    const bool *slot_nonnegative; /* for each slot: it holds squares, so takes no negative value */
    const char *first_name;       /* which decides its placement and its random values */
    double carried; /* at `step`: the product of momenta of nadam and nesterov; else 0 */
};

/* Release it with paramd_free. */
enum paramd_code paramd_describe(paramd_client *client, const char *name,
                                 struct paramd_description **description,
                                 struct paramd_error *error);

struct paramd_listing {
    const struct paramd_description *const *variables; /* by name */
    size_t count;
};

/* Release it with paramd_free. */
enum paramd_code paramd_list(paramd_client *client, struct paramd_listing **listing,
                             struct paramd_error *error);

/* Changes options of a variable's optimizer, for every push started after this returns. */
enum paramd_code paramd_set(paramd_client *client, const char *name,
                            const struct paramd_option *options, size_t option_count,
                            struct paramd_error *error);

/* Bias correction and schedules go on as if that many pushes had been made. It may be lower. */
enum paramd_code paramd_set_step(paramd_client *client, const char *name, uint64_t step,
                                 struct paramd_error *error);

/*
 * Defines a variable anew with this rule, which may be NULL, on all shards or on none. Its weights,
 * keys and options for keys stay. With `keep_slots`, so do the step count and the slots that both
 * rules have. If it has this definition already, nothing changes. This client's handle follows at
 * once. Another's still pulls and writes, but may have to be opened again before it can push.
 */
enum paramd_code paramd_set_rule(paramd_client *client, const char *name, const char *rule,
                                 const struct paramd_option *options, size_t option_count,
                                 bool keep_slots, struct paramd_error *error);

/*
 * The next three happen on all shards or on none, while other workers go on. If the caller dies,
 * the cluster finishes or undoes them. They wait up to an hour for a save. See docs/changing.md.
 *
 * This adds rows, with their initial values, until it has that many. Handles keep the rows that
 * they had, and go on working: paramd_open gives one with the new rows.
 */
enum paramd_code paramd_grow(paramd_client *client, const char *name, uint64_t rows,
                             struct paramd_error *error);

/* No variable may have the new name. Handles with the old one get PARAMD_NOT_FOUND. */
enum paramd_code paramd_rename(paramd_client *client, const char *name, const char *new_name,
                               struct paramd_error *error);

/* With its slots, options and step count. As in a save, pushes may land between two of its rows. */
enum paramd_code paramd_copy(paramd_client *client, const char *name, const char *new_name,
                             struct paramd_error *error);

enum paramd_code paramd_drop(paramd_client *client, const char *name, struct paramd_error *error);

/* The value of a variable's `penalty`, to add to a loss. 0 if it has none. */
enum paramd_code paramd_penalty(paramd_client *client, const paramd_variable *variable,
                                double *value, struct paramd_error *error);

/*
 * The stationary distribution of a square variable whose `projection` is simplex_columns or
 * log_simplex_columns. `count` is its number of rows.
 */
enum paramd_code paramd_distribution(paramd_client *client, const paramd_variable *variable,
                                     double *distribution, size_t count,
                                     struct paramd_error *error);

/* ---- Pulls, pushes and direct writes */

enum paramd_rows_kind { PARAMD_ALL_ROWS, PARAMD_IDS_INT64, PARAMD_IDS_INT32, PARAMD_ROW_RANGE };

/* Which rows an item is about: all, unless one of the three functions below says otherwise. */
struct paramd_rows {
    enum paramd_rows_kind kind;
    const void *ids; /* in any order, with repeats */
    size_t count;
    int64_t first; /* of a range */
};

static inline struct paramd_rows paramd_ids64(const int64_t *ids, size_t count)
{
    struct paramd_rows rows = {PARAMD_IDS_INT64, ids, count, 0};
    return rows;
}

static inline struct paramd_rows paramd_ids32(const int32_t *ids, size_t count)
{
    struct paramd_rows rows = {PARAMD_IDS_INT32, ids, count, 0};
    return rows;
}

/* For pulls and writes, not pushes. */
static inline struct paramd_rows paramd_range(int64_t first, size_t count)
{
    struct paramd_rows rows = {PARAMD_ROW_RANGE, NULL, count, first};
    return rows;
}

/* Halves the bytes that are sent, by rounding them to the nearest 16-bit values on the way. */
enum paramd_wire { PARAMD_WIRE_AS_IS, PARAMD_WIRE_FLOAT16, PARAMD_WIRE_BFLOAT16 };

/*
 * In each item, `count` is the number of elements in its buffer: its rows times their width.
 * `dtype` is the buffer's: that of the variable's arithmetic, or for any variable a 16-bit one.
 */
struct paramd_pull_item {
    const paramd_variable *variable;
    struct paramd_rows rows;
    void *values; /* filled in the order of the ids */
    size_t count;
    enum paramd_dtype dtype;
    const char *slot; /* NULL for the weights */
    enum paramd_wire wire;
    bool read_only; /* of a keyed variable: it makes no row, and does not count as a use */
    uint64_t reserved[4];
};

struct paramd_push_item {
    const paramd_variable *variable; /* each item is one step of its optimizer */
    struct paramd_rows rows;
    const void *gradient; /* the rows of a repeated id are summed */
    size_t count;
    enum paramd_dtype dtype;
    bool has_lr; /* use `lr`, in place of the option and its schedule, for this push alone */
    double lr;
    enum paramd_wire wire;
    uint64_t reserved[4];
};

/* With ids, the first three are scatter_update, scatter_add and scatter_sub. */
enum paramd_write_kind {
    PARAMD_ASSIGN,        /* x = value; of repeated ids the last wins */
    PARAMD_ADD,           /* x += value; repeated ids accumulate */
    PARAMD_SUB,           /* x -= value; repeated ids accumulate */
    PARAMD_MOVING_AVERAGE /* x -= (1 - decay)(x - value); of repeated ids the last wins */
};

/* Changes the weights, or one slot, directly. It leaves the rest, and the step count, alone. */
struct paramd_write_item {
    const paramd_variable *variable;
    struct paramd_rows rows;
    const void *values;
    size_t count;
    enum paramd_dtype dtype;
    enum paramd_write_kind kind;
    double decay;
    void *result;     /* if set, gets `count` new values, read under the same lock as the write */
    const char *slot; /* with PARAMD_ASSIGN; NULL for the weights */
    uint64_t reserved[3];
};

/* One round trip to all shards at once. Each applies the pushes, then the writes, then pulls. */
struct paramd_batch {
    const struct paramd_push_item *pushes;
    size_t push_count;
    const struct paramd_write_item *writes;
    size_t write_count;
    const struct paramd_pull_item *pulls;
    size_t pull_count;
    double timeout; /* seconds; 0 for the client's */

    /* If set, the pushes' steps are scaled down so that together their 2-norm is at most this. It
     * costs one more round trip, which paramd_start waits for. */
    double clip_global_norm;
    uint64_t reserved[8];
};

/*
 * Returns once all of it is applied. A batch that is invalid anywhere changes nothing on the
 * shards. After any failure, the buffers of its pulls and results may be filled in part.
 */
enum paramd_code paramd_run(paramd_client *client, const struct paramd_batch *batch,
                            struct paramd_error *error);

/* Short for paramd_run with one kind of item. */
enum paramd_code paramd_pull(paramd_client *client, const struct paramd_pull_item *items,
                             size_t count, struct paramd_error *error);
enum paramd_code paramd_push(paramd_client *client, const struct paramd_push_item *items,
                             size_t count, struct paramd_error *error);
enum paramd_code paramd_write(paramd_client *client, const struct paramd_write_item *items,
                              size_t count, struct paramd_error *error);

/*
 * Starts a batch, which goes on in the background. The batch, its items and their ids may be reused
 * at once. Leave the gradient, values and result buffers alone until the ticket is done.
 */
enum paramd_code paramd_start(paramd_client *client, const struct paramd_batch *batch,
                              paramd_ticket **ticket, struct paramd_error *error);

/* Whether the ticket is done, after waiting up to `seconds` for that. */
bool paramd_done(paramd_ticket *ticket, double seconds);

/* Makes the ticket done now. What it had already sent may still be applied. */
void paramd_cancel(paramd_ticket *ticket);

/* Waits until the ticket is done, frees it, and returns its result. Call it once for each. */
enum paramd_code paramd_wait(paramd_ticket *ticket, struct paramd_error *error);

/* ---- Keyed variables, whose items always have ids: the keys */

/*
 * The key for each string: XXH64 of its bytes with seed 0, in every version and on every host. Give
 * text as UTF-8. With NULL `lengths`, each string ends at its NUL.
 */
void paramd_string_keys(const char *const *strings, const size_t *lengths, size_t count,
                        int64_t *keys);

/* Removes these keys' rows, slots and counts for admission. A key that has none is no error. */
enum paramd_code paramd_delete(paramd_client *client, const paramd_variable *variable,
                               struct paramd_rows keys, struct paramd_error *error);

/*
 * The next keys that have rows, in no order: *count of them, which is at most `room` and may be 0.
 * Start with a *cursor of 0; it is 0 again after the last. A key that has its row throughout comes
 * exactly once. If the shard being scanned restarts, or the number of shards changes, it fails with
 * PARAMD_ABORTED.
 */
enum paramd_code paramd_scan(paramd_client *client, const paramd_variable *variable,
                             uint64_t *cursor, int64_t *keys, size_t room, size_t *count,
                             struct paramd_error *error);

/* ---- Following variables of either kind as they change. See docs/following.md. */

struct paramd_follow_options {
    const char *const *variables; /* their names */
    size_t variable_count;
    bool average;          /* the slot `average`, which all must have, in place of the weights */
    enum paramd_wire wire; /* a replica also keeps its rows in this */
    double interval;       /* seconds from the start of one round to the next; 0 for 1 */
    const char *cursor;    /* for paramd_follow: resumes, with the same options as before */
    uint64_t reserved[8];
};

/* It has a connection of its own, and outlives `client`. One thread at a time may use it. */
enum paramd_code paramd_follow(paramd_client *client, const struct paramd_follow_options *options,
                               paramd_follower **follower, struct paramd_error *error);

/* About 1 MiB of one variable's changes. Apply them in the order of these members. */
struct paramd_changes {
    size_t variable;  /* its index in the options */
    bool starts_over; /* a snapshot begins: any row that the rest of it lacks is gone */
    const int64_t *deleted;
    size_t deleted_count;
    const int64_t *ids;
    size_t id_count;
    const void *values; /* a row for each id */
    size_t width;
    enum paramd_dtype dtype; /* the wire's, or that of the variable's arithmetic */
    bool ends_snapshot;      /* with these, the snapshot is whole */
};

/*
 * Gives the next changes, which last until the next call. NULL ends a round: all that was
 * acknowledged before the round began has been given. The call after that waits out the interval.
 * After a failure, call it again to go on from where it was.
 */
enum paramd_code paramd_follower_next(paramd_follower *follower,
                                      const struct paramd_changes **changes,
                                      struct paramd_error *error);

/* ASCII text that stands for all that has been given so far. It lasts until the next call. */
const char *paramd_follower_cursor(paramd_follower *follower);

/* NULL is fine. */
void paramd_follower_close(paramd_follower *follower);

/*
 * Copies the variables into this process, and returns once they are whole. A thread then keeps them
 * current, and after any failure tries again. It outlives `client`, and any threads may share it.
 */
enum paramd_code paramd_replicate(paramd_client *client,
                                  const struct paramd_follow_options *options,
                                  paramd_replica **replica, struct paramd_error *error);

struct paramd_lookup {
    const char *variable;
    struct paramd_rows rows;
    void *values; /* a key with no row gets its initial value */
    size_t count; /* this and `dtype` are as in a pull */
    enum paramd_dtype dtype;
    bool *found; /* if set, gets for each row whether it exists */
    uint64_t reserved[4];
};

/* From the local copy, with no network call. It never sees half a row. */
enum paramd_code paramd_replica_lookup(paramd_replica *replica, const struct paramd_lookup *lookup,
                                       struct paramd_error *error);

/* The rows that a lookup may name now, which follow a growth. 0 if it is keyed or not followed. */
uint64_t paramd_replica_rows(paramd_replica *replica, const char *variable);

/* Starts a round now, and waits until the copy has all that was acknowledged before this call.
 * `timeout` 0 is the client's. */
enum paramd_code paramd_replica_sync(paramd_replica *replica, double timeout,
                                     struct paramd_error *error);

struct paramd_replica_status {
    double age;    /* seconds: the copy has all that was acknowledged this long ago */
    uint64_t rows; /* that it holds, of all variables */
    uint64_t rounds;
    uint64_t snapshots; /* how often a variable has started over, the first time included */
    uint64_t rows_received;
    uint64_t rows_deleted;
    struct paramd_error problem; /* why the latest round failed; PARAMD_OK if it did not */
    uint64_t reserved[8];
};

void paramd_replica_status(paramd_replica *replica, struct paramd_replica_status *status);

/* No other call on it may be running. NULL is fine. */
void paramd_replica_close(paramd_replica *replica);

/* ---- Worker groups */

enum paramd_group_mode {
    PARAMD_SYNC, /* each step applies the mean of one gradient from each worker */
    PARAMD_STALE /* pushes apply at once, and no worker gets far ahead of the slowest */
};

/* All of a group's workers give the same, but for `rank`. */
struct paramd_group_options {
    const char *name; /* as for a variable */
    unsigned rank;    /* from 0 to size - 1 */
    unsigned size;
    enum paramd_group_mode mode;
    unsigned staleness;  /* with PARAMD_STALE: how many steps a worker may lead the slowest by */
    double lease;        /* seconds until a worker that has died is dropped; 0 for 10 */
    double step_timeout; /* seconds until one that keeps others waiting is dropped; 0 for 60 */
    uint64_t reserved[8];
};

/*
 * Takes a rank, from any process that had it before, and keeps its lease renewed in the background.
 * It does not wait for the others. One thread at a time may use the group.
 */
enum paramd_code paramd_join(paramd_client *client, const struct paramd_group_options *options,
                             paramd_group **group, struct paramd_error *error);

struct paramd_step {
    uint64_t number;  /* sync: the steps that the group has closed. Stale: this worker's own */
    unsigned workers; /* sync: how many gradients that step averaged. Stale: the group's members */
    bool counted;     /* false if a sync step had closed without this worker, which has rejoined */
    uint64_t reserved[4];
};

/*
 * One step: the batch's pushes, then the wait that the mode calls for, then its writes and pulls.
 * In a sync group the pushes name each variable at most once, and there is no clip_global_norm. The
 * default timeout is the client's plus step_timeout. `step` may be NULL.
 */
enum paramd_code paramd_group_run(paramd_group *group, const struct paramd_batch *batch,
                                  struct paramd_step *step, struct paramd_error *error);

/*
 * Waits until every member has called it. Steps do not wait for a worker that is here, and it waits
 * for as long as others take steps: `timeout` 0 is a day. After a failure, calling it again is the
 * same barrier. `workers`, which may be NULL, gets how many met.
 */
enum paramd_code paramd_barrier(paramd_group *group, double timeout, unsigned *workers,
                                struct paramd_error *error);

/* Shrinks the group at once. It frees `group`, which may be NULL, even if it fails. */
enum paramd_code paramd_leave(paramd_group *group, struct paramd_error *error);

struct paramd_worker {
    const char *group;
    enum paramd_group_mode mode;
    unsigned rank;
    /* "working", "waiting" or "barrier" for a member, and "expected" before it has first joined.
     * Else "left", "expired" if its lease ran out, or "stalled" if it passed step_timeout. */
    const char *state;
    uint64_t step;       /* the last that it pushed for */
    uint64_t lag;        /* steps behind the furthest of its group */
    double idle;         /* seconds since it last joined, pushed or came to a barrier */
    const char *process; /* its host and process id; empty before it has joined */
};

struct paramd_worker_listing {
    const struct paramd_worker *const *workers; /* by group, then rank */
    size_t count;
};

/* Every rank of every group. Release it with paramd_free. */
enum paramd_code paramd_workers(paramd_client *client, struct paramd_worker_listing **listing,
                                struct paramd_error *error);

/* ---- Checkpoints, under the daemons' data-dir */

struct paramd_checkpoint_options {
    /* For a warm start, with paramd_restore. With either, all else in the cluster is left alone. */
    const char *const *variables; /* only these; NULL for all */
    size_t variable_count;
    bool weights_only; /* a variable that exists keeps its optimizer, slots, step count and any
                          further rows */

    double timeout; /* seconds for the whole; 0 for an hour */

    /* If set, it is called several times a second. `phase` is "saving", "uploading", "verifying" or
     * "loading". */
    void (*progress)(void *context, const char *phase, uint64_t done_bytes, uint64_t total_bytes);
    void *progress_context;

    /* If set, it gets progress_context and each thing that is amiss with the checkpoint, such as
     * being from after a loss. The call still succeeds. */
    void (*warn)(void *context, const char *message);

    /* With no name, for paramd_restore and paramd_verify: the newest checkpoint that is not from
     * after a loss, and that no restore has rejected. */
    bool consistent;

    bool incremental; /* for paramd_save: write only the rows that changed since the last save */
    const char *job;  /* only its variables, in a checkpoint of its own; NULL for the cluster */

    /* With either, paramd_restore makes new variables, as paramd_copy does, and disturbs nobody. */
    const char *const *into; /* a name for each of `variables` */
    const char *into_job;    /* takes the place of `job` in their names */
    uint64_t reserved[3];
};

/*
 * Saves every variable while training goes on, and replaces any checkpoint of that name once the
 * new one is complete. A name has 1 to 200 bytes of UTF-8, with no control character, '/' or
 * leading '.'. Here and below, `options` may be NULL.
 */
enum paramd_code paramd_save(paramd_client *client, const char *name,
                             const struct paramd_checkpoint_options *options,
                             struct paramd_error *error);

/*
 * Makes the cluster what it was, on any number of shards; a NULL name is the newest checkpoint. If
 * it fails before loading, its outcome is PARAMD_NOT_APPLIED. Otherwise the shards refuse requests
 * until a restore succeeds. Every other client gets PARAMD_STATE_LOST once.
 */
enum paramd_code paramd_restore(paramd_client *client, const char *name,
                                const struct paramd_checkpoint_options *options,
                                struct paramd_error *error);

/* Has each shard read all that it would restore, and check it. It changes nothing. */
enum paramd_code paramd_verify(paramd_client *client, const char *name,
                               const struct paramd_checkpoint_options *options,
                               struct paramd_error *error);

struct paramd_checkpoint {
    const char *name;
    const char *problem; /* why its manifest cannot be used, and the rest is zero; or empty */
    bool timed;          /* by save-every, which will delete it in its turn */
    double time;         /* seconds since 1970 */
    unsigned shard_count;
    uint64_t variables;
    uint64_t bytes;
    const char *cluster_name;  /* of the cluster that saved it; empty if version 0.1 did */
    uint64_t step, least_step; /* of the variable that had got furthest, as in its description */
    bool after_loss;           /* so it may mix rows of different moments */
    bool rolled_back;          /* a restore went back to before it */
};

struct paramd_checkpoint_listing {
    const struct paramd_checkpoint *const *checkpoints; /* oldest first */
    size_t count;
    const char *consistent; /* what that option would choose; NULL if there is none */
};

/* The complete ones, as shard 0 has them. Release it with paramd_free. */
enum paramd_code paramd_checkpoints(paramd_client *client,
                                    struct paramd_checkpoint_listing **listing,
                                    struct paramd_error *error);

/* Removes it from every shard. Of the options it reads `job` and `timeout`. */
enum paramd_code paramd_delete_checkpoint(paramd_client *client, const char *name,
                                          const struct paramd_checkpoint_options *options,
                                          struct paramd_error *error);

/* ---- Weights in safetensors files on this host. See docs/paramctl.md, "Safetensors files". */

struct paramd_file_options {
    const char *const *names; /* the variables to export, or the tensors to import; none for all */
    size_t name_count;

    /* Each may be NULL. A name loses `strip_prefix` if it has it, and then gets `add_prefix`. */
    const char *job; /* the variables are this job's, and the file's names lack "JOB/" */
    const char *strip_prefix;
    const char *add_prefix;

    bool average; /* for export: the slot "average" of each variable that has one */

    const char *const *skip; /* for import, as are the next three: tensors to leave out */
    size_t skip_count;
    const char *rule; /* of the variables that it creates */
    const struct paramd_option *options;
    size_t option_count;

    /* If set, it is called for each block. `phase` is "scanning", "exporting", "checking" or
     * "importing". */
    void (*progress)(void *context, const char *phase, uint64_t done_bytes, uint64_t total_bytes);
    void *progress_context;
    uint64_t reserved[16];
};

struct paramd_file_tensor {
    const char *name;       /* in the file */
    const char *file_dtype; /* as the format has it, such as "F32" */
    const int64_t *shape;
    size_t rank;
    const char *skipped; /* why it was not imported, or NULL. If it is set, the rest is zero */
    const char *variable;
    enum paramd_dtype dtype; /* the variable's */
    const char *keys;        /* the tensor that has its keys; NULL unless it is keyed */
    const char *slot;        /* that was exported; NULL for the weights */
    uint64_t not_finite;     /* how many of the values exported */
    bool created;            /* by the import */
};

struct paramd_file_report {
    const struct paramd_file_tensor *const *tensors;
    size_t count;
    uint64_t bytes; /* of the file written, or of the tensors imported */
};

/*
 * Writes weights to one file, and replaces an old one only once the new one is whole. `options` and
 * `report` may be NULL, here and below. Release the report with paramd_free.
 */
enum paramd_code paramd_export(paramd_client *client, const char *path,
                               const struct paramd_file_options *options,
                               struct paramd_file_report **report, struct paramd_error *error);

/*
 * Loads a file, or a Hugging Face model's index or folder. It assigns the variables that exist, and
 * creates the others. If it fails it drops those again, and the error's outcome says whether
 * anything may have changed.
 */
enum paramd_code paramd_import(paramd_client *client, const char *path,
                               const struct paramd_file_options *options,
                               struct paramd_file_report **report, struct paramd_error *error);

/* ---- Jobs: the variables and groups whose names begin with "JOB/". See docs/jobs.md. */

/* It counts the jobs within it too. */
struct paramd_job {
    const char *name;
    uint64_t variables;
    uint64_t memory_bytes; /* on all shards */
    uint64_t quota_bytes;  /* 0 for none */
    uint64_t step;         /* of its furthest variable */
    uint64_t workers;      /* that are in its groups now */
    bool unfinished;       /* a restore of it is under way, or has failed */
};

struct paramd_job_listing {
    const struct paramd_job *const *jobs; /* by name */
    size_t count;
};

/* Release it with paramd_free. */
enum paramd_code paramd_jobs(paramd_client *client, struct paramd_job_listing **listing,
                             struct paramd_error *error);

/* As paramd_list and paramd_checkpoints, which are these with a NULL job. */
enum paramd_code paramd_job_list(paramd_client *client, const char *job,
                                 struct paramd_listing **listing, struct paramd_error *error);
enum paramd_code paramd_job_checkpoints(paramd_client *client, const char *job,
                                        struct paramd_checkpoint_listing **listing,
                                        struct paramd_error *error);

/* As paramd_copy, for all its variables at once. `new_job` takes its place in their names. */
enum paramd_code paramd_copy_job(paramd_client *client, const char *job, const char *new_job,
                                 struct paramd_error *error);

/* Drops all its variables, if it has any. Its checkpoints and its quota stay. */
enum paramd_code paramd_drop_job(paramd_client *client, const char *job,
                                 struct paramd_error *error);

/* Over the whole cluster; 0 for none. Past it, the job gets no new variables or keys. */
enum paramd_code paramd_set_quota(paramd_client *client, const char *job, uint64_t bytes,
                                  struct paramd_error *error);

/* ---- Managed clusters: see docs/high-availability.md. A static one gives PARAMD_UNSUPPORTED. */

enum paramd_role {
    PARAMD_ROLE_DOWN, /* it does not answer */
    PARAMD_ROLE_SPARE,
    PARAMD_ROLE_SYNCING, /* its copy is not in sync, so it cannot take over */
    PARAMD_ROLE_STANDBY,
    PARAMD_ROLE_PRIMARY
};

/* Such as "standby". */
const char *paramd_role_name(enum paramd_role role);

struct paramd_node {
    const char *address;
    const char *zone;
    enum paramd_role role;

    /* Or -1. One that is down has a shard for as long as the map lists its copy. A shard that is
     * being added or removed is at or above the listing's shard_count. */
    int shard;
    bool draining;                      /* or drained, or stopping */
    uint64_t lag_bytes;                 /* behind its primary */
    double lag;                         /* the same in seconds */
    uint64_t filled_bytes, total_bytes; /* while its primary fills it */
    const char *problem;                /* such as why it is down; or empty */
    const char *etcd_problem;           /* why it cannot use etcd; or empty */
    uint64_t memory_limit_bytes;        /* for variables; 0 while it is down */
};

struct paramd_managed_shard {
    const char *primary; /* its address; NULL if none answers */
    uint64_t term;
    const struct paramd_replication *replication; /* NULL without a primary */
    bool settled;        /* it has its primary and the standbys asked for, and none is changing */
    const char *problem; /* why it lacks a primary or a standby; or empty */
    const char *remedy;
};

/* A change of the number of shards that is under way. See docs/scaling.md. */
struct paramd_move {
    /* "waiting", "copying" or "switching". After the switch, or a cancel, it is "tidying" while
     * memory and nodes are given back, and the rest is zero or empty. */
    const char *phase;
    uint64_t rate;                    /* the most bytes to copy in a second; 0 for no limit */
    uint64_t done_bytes, total_bytes; /* of the present attempt */
    double time_left;                 /* of copying, in seconds; 0 if that is not known */
    unsigned attempts;                /* since shard 0 last changed its primary */
    const char *problem; /* what it waits for, or why the last attempt was undone; or empty */
    const char *remedy;  /* empty unless that needs an operator */
};

struct paramd_node_listing {
    const struct paramd_node *const *nodes; /* by shard and role, and the spares last */
    size_t count;
    const struct paramd_managed_shard *const *shards; /* that serve */
    size_t shard_count;
    size_t wanted_shards;           /* which differs until a move has switched or is cancelled */
    unsigned standbys;              /* asked for, for each shard */
    uint64_t version;               /* it rises when any of those three changes */
    const struct paramd_move *move; /* or NULL */
    bool settled;                   /* every shard is, and there is no move */
};

/*
 * Asks every node, and takes one for down after a second. It waits longer only while none answers.
 * Like the calls below, it works while a shard is down, but only a `lazy` client can connect then.
 * Release it with paramd_free.
 */
enum paramd_code paramd_nodes(paramd_client *client, struct paramd_node_listing **listing,
                              struct paramd_error *error);

/*
 * For the calls below, which need the admin role and return once the work is done. `options` may be
 * NULL. A timeout or an interruption only ends the wait: unless the error's outcome is
 * PARAMD_NOT_APPLIED, the cluster may go on with the change.
 */
struct paramd_manage_options {
    double timeout; /* seconds for the whole. With 0 it gives up after an hour without progress */

    /* If set, it is called several times a second. `phase` is "filling", "comparing" or a move's,
     * or with no bytes "waiting for nodes", "settling", "switching over", "draining", "recovering"
     * or "rebuilding". */
    void (*progress)(void *context, const char *phase, uint64_t done_bytes, uint64_t total_bytes);
    void *progress_context;

    /* If set, it gets progress_context and what an operator should know at once, such as that there
     * are too few nodes. */
    void (*warn)(void *context, const char *message);

    /* If set, it is called in place of `progress` while the call waits for a move. */
    void (*moving)(void *context, const struct paramd_move *move);
    uint64_t reserved[8];
};

/* What is zero stays as it is. */
struct paramd_cluster_size {
    unsigned shards;
    bool sets_standbys;
    unsigned standbys; /* for each shard, with sets_standbys */
    bool sets_rate; /* with `shards`. Else a new move has no limit, and a running one keeps its */
    uint64_t rate;  /* the most bytes to copy in a second, over all shards; 0 for no limit */
    uint64_t reserved[4];
};

/*
 * Waits until the cluster is settled at that size. With a NULL size it only waits, which any role
 * may. A number of shards that does not fit, as paramd_plan_scale finds it, gives PARAMD_EXHAUSTED
 * and changes nothing. For more standbys it waits for more nodes. It gives PARAMD_CONFLICT if
 * another call cancels its move, or asks for another size.
 */
enum paramd_code paramd_scale(paramd_client *client, const struct paramd_cluster_size *size,
                              const struct paramd_manage_options *options,
                              struct paramd_error *error);

/* Undoes the move that is under way. It gives PARAMD_CONFLICT if there is none, or if the cluster
 * switches to the new shards first. */
enum paramd_code paramd_cancel_scale(paramd_client *client,
                                     const struct paramd_manage_options *options,
                                     struct paramd_error *error);

/* What one shard gives another. */
struct paramd_flow {
    unsigned source, target;
    unsigned partitions;
    uint64_t bytes;
};

struct paramd_planned_shard {
    unsigned partitions_before, partitions_after; /* 0 for a shard that is added, or removed */
    uint64_t bytes_before, bytes_after;           /* of memory, on each of its nodes */
    uint64_t limit_bytes; /* the lowest among its nodes. An added one may get any spare */
    const char *node;     /* that has that limit; empty if there is none */
};

struct paramd_scale_plan {
    bool fits;
    const char *problem; /* why not; or empty */
    unsigned shards_before, shards_after;
    unsigned needed_nodes, usable_nodes; /* too few stop only a move to more shards */
    uint64_t bytes;                      /* of all flows */
    double least_time;                   /* in seconds at the rate; 0 with no limit */
    const struct paramd_flow *const *flows;
    size_t flow_count;
    const struct paramd_planned_shard *const *shards; /* with those that are added or removed */
    size_t shard_count;
};

/* Works out what paramd_scale would move for a size with `shards`, and changes nothing. One that
 * does not fit does not fail the call, so check `fits`. Release it with paramd_free. */
enum paramd_code paramd_plan_scale(paramd_client *client, const struct paramd_cluster_size *size,
                                   const struct paramd_manage_options *options,
                                   struct paramd_scale_plan **plan, struct paramd_error *error);

/* Has the shard's primary trade places with a standby. */
enum paramd_code paramd_switchover(paramd_client *client, unsigned shard,
                                   const struct paramd_manage_options *options,
                                   struct paramd_error *error);

/* Moves a node's copy elsewhere, and keeps the node idle until it is restarted. One that is down is
 * forgotten. The address is as in paramd_nodes. */
enum paramd_code paramd_drain(paramd_client *client, const char *address,
                              const struct paramd_manage_options *options,
                              struct paramd_error *error);

/*
 * Gives up a lost shard's state, and has a spare load its newest checkpoint. It gives
 * PARAMD_CONFLICT while a node with that state answers, or is alive in etcd. It cannot stop one
 * that is frozen or cut off, which could go on serving: stop that process first.
 */
enum paramd_code paramd_recover(paramd_client *client, unsigned shard,
                                const struct paramd_manage_options *options,
                                struct paramd_error *error);

/* After etcd was wiped or restored: has the nodes write back the map that they remember. */
enum paramd_code paramd_rebuild(paramd_client *client, const struct paramd_manage_options *options,
                                struct paramd_error *error);

struct paramd_difference {
    const char *standby;  /* its address */
    const char *variable; /* the first that differs */
    uint64_t pieces;      /* that differ, of about a MiB each, over all variables */
};

struct paramd_shard_comparison {
    const char *problem; /* why it was not compared, and the rest is zero; or empty */
    unsigned standbys;   /* these three were compared */
    uint64_t variables;
    uint64_t bytes;
    uint64_t skipped; /* lock_free and hogwild variables, whose copies may differ */
    const struct paramd_difference *const *differences;
    size_t difference_count;
};

struct paramd_comparison {
    bool equal; /* every shard was compared with a standby or more, and none differs */
    const struct paramd_shard_comparison *const *shards;
    size_t shard_count;
};

/* Compares standbys with their primaries while training goes on. A difference does not fail the
 * call, so check `equal`. Release it with paramd_free. */
enum paramd_code paramd_compare(paramd_client *client, const struct paramd_manage_options *options,
                                struct paramd_comparison **comparison, struct paramd_error *error);

#pragma GCC visibility pop

#ifdef __cplusplus
}
#endif

#endif
