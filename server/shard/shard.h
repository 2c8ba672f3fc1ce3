/*
 * All that one shard has in memory. It knows nothing of gRPC or of files.
 *
 * The other files of this directory are its operations, which any thread may call. Each checks all
 * of its request, and decides what is to change, before it hands that to shard_commit. What it has
 * changed is visible to every call that starts after it returns.
 */
#ifndef SHARD_SHARD_H
#define SHARD_SHARD_H

#include "common/history.h"
#include "server/groups/coordinator.h"
#include "server/shard/barrier.h"
#include "server/shard/drops.h"
#include "server/shard/gate.h"
#include "server/shard/sessions.h"
#include "server/shard/staging.h"
#include "server/store/store.h"

struct record;

/* Where a managed shard's records go, for its standbys. server/replication/oplog.c is one. */
struct record_log {
    pthread_rwlock_t cut;    /* commits share it, so whoever has it alone sees none half made */
    atomic_bool has_readers; /* it is set only under that */

    /* Adds to the entry, or with NULL takes the log's next place for a new one. */
    void *(*append)(struct record_log *log, void *entry, const struct record *record);
    void (*close)(struct record_log *log, void *entry);

    /* For a thread that commits much without answering anyone. It must hold no lock. */
    void (*wait_for_room)(struct record_log *log);
};

/* For a source of a move: sees each change of rows or keys just before it is applied. */
struct record_tap {
    void (*note)(struct record_tap *tap, const struct record *record);
};

enum move_phase { MOVE_NONE, MOVE_COPYING, MOVE_PREPARED };

/* See moves.h. It changes only while no request is running. */
struct move_state {
    enum move_phase phase;
    uint64_t attempt;
    uint64_t version; /* of a charter that has that attempt */
    struct cluster_map next;

    /* Once it is prepared. */
    struct history history;                /* for after the switch */
    uint64_t job_restores, jobs_forgotten; /* shard 0's, for a shard that is being added */
};

struct past {
    pthread_mutex_t mutex;
    struct shard_history history;

    struct loss own_loss; /* the history has only the cluster's first */

    /* These only steer history.c's decisions. */
    uint64_t resumed_incarnation; /* that it took from a shutdown save, or 0 */
    uint64_t expected_line;
    bool has_accepted; /* a loss, in this run */
};

/* See edits.h. */
struct editing {
    pthread_mutex_t mutex; /* it comes after the gate, and before every other lock */

    /* The edit whose variables a restore is loading, which is not abandoned before then. */
    _Atomic uint64_t loading;
    _Atomic double loading_until;
};

struct shard {
    struct store store;
    struct sessions sessions;
    struct staging staging;
    struct coordinator coordinator; /* only shard 0's has groups */
    struct gate gate;
    struct past past;
    struct drops drops;
    struct editing editing;

    _Atomic uint64_t changes; /* rises after each record that a checkpoint from before it lacks */
    _Atomic uint64_t rows_pushed, rows_pulled;

    struct record_log *log; /* NULL in a static cluster */

    struct move_state move;
    struct record_tap *tap;           /* or NULL. It changes as that does */
    _Atomic uint64_t catalog_changes; /* rises after a variable has come, gone or been changed */
    struct barrier barrier;
    const char *_Atomic move_spoiler; /* why the attempt must be undone, or NULL */
    atomic_uint copies;               /* fills and comparisons, which the map must outlast */

    /* If set, it sees each record just before that is applied. */
    void (*on_commit)(struct shard *shard, const struct record *record);
};

/* Empty and open. It remembers up to `client_limit` clients. NULL if memory has run out. */
struct shard *shard_new(const struct store_config *config, size_t client_limit);

/* No operation may be running, and no waiter left. NULL is fine. */
void shard_free(struct shard *shard);

#endif
