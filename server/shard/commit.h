/*
 * The one way to change a shard's state.
 *
 * An operation takes the locks that it needs, decides what is to change, and allocates all that the
 * change will take. It writes that down as a record, and commits the record under those locks.
 * Applying a record reads no clock, draws no random number, chooses nothing and cannot fail. So a
 * standby that applies the same records in the same order comes to the same state, which
 * tests/unit/replay_test.c checks. turns.h keeps racing pushes in that order.
 *
 * What takes no record:
 * - A new variable's initial values. They follow from its definition, and nobody can read them
 *   before the RECORD_HOLD that comes after its RECORD_CREATE. So too for rows that are added.
 * - What only steers this process's later decisions: reserved step numbers, the sweeper's place and
 *   samples, the groups' clock, how recently each client and staged group was used, how far each
 *   client has got, and which variables were dropped.
 * - Spare capacity, where blocks and keyed rows are stored, waiters, metrics, and the stamps that
 *   followers read.
 * - How far a copy or a move's source has got, and which keys a target expects.
 */
#ifndef SHARD_COMMIT_H
#define SHARD_COMMIT_H

#include "server/shard/shard.h"
#include "server/store/alteration.h"
#include "server/store/keyed/keyed.h"
#include "server/store/rows.h"
#include "server/store/update.h"

/* Beside each: its member of the record, and the lock that its caller holds. */
enum record_kind {
    RECORD_MARKS_ONLY, /* none */
    RECORD_CLIENT,     /* client; the table of sessions */

    RECORD_CREATE,  /* variable, with its serial and its hold; the catalog */
    RECORD_HOLD,    /* hold; the catalog */
    RECORD_DROP,    /* variable; the catalog */
    RECORD_OPTIONS, /* options; see options_apply */
    RECORD_FREEZE,  /* freeze; the progress mutex */
    RECORD_ALTER,   /* alteration; the variable alone */
    RECORD_GROW,    /* variable, as its pending edit says; the variable alone */
    RECORD_RENAME,  /* variable; the variable alone, and the catalog */

    RECORD_KEYS,    /* keys, that a request or the sweeper makes, uses or evicts; see key_change */
    RECORD_DELETE,  /* keys, that a client deletes */
    RECORD_UPDATES, /* updates: pushes and writes; keyed variables' rows */

    RECORD_STAGE,         /* staged.items; the staged group */
    RECORD_UNSTAGE,       /* staged.scope and staged.tag; the staged group */
    RECORD_FORGET_STAGED, /* staged.group alone; the staging */
    RECORD_GROUP,         /* group; the coordinator */

    RECORD_JOB,     /* job; the table of jobs */
    RECORD_HISTORY, /* history; the past */
    RECORD_GATE,    /* gate; the gate */
    RECORD_RELOAD,  /* reload. This and the rest come while the gate or the job is closed, or before
                       serving */
    RECORD_ROWS,    /* rows */
    RECORD_SERIALS, /* serials; the catalog */

    RECORD_MOVE,     /* move, which begins or is prepared; the gate */
    RECORD_GUEST,    /* guest; the variable alone */
    RECORD_MOVE_END, /* switches; the gate */
    RECORD_KIND_COUNT
};

/* It lasts only for the commit, and points to what the operation has prepared without copying it.
 */
struct record {
    enum record_kind kind;
    union {
        struct {
            struct session *session, *forgotten;
        } client;
        struct variable *variable;
        struct {
            struct variable *variable;
            struct hold hold;
            const struct progress *progress; /* if set, it starts from this */
            uint64_t serial;                 /* if set, it takes this one, which is the newest */
        } hold;
        struct {
            struct variable *variable;
            const struct optimizer *optimizer;
            uint64_t revision;
            struct batch *batch;
        } options;
        struct {
            struct variable *variable;
            struct pending pending;
            struct alterer alterer;
        } freeze;
        const struct alteration *alteration;
        const struct key_change *keys;
        const struct update_set *updates;
        struct {
            struct staged_group *group;
            struct staged_item *items;
            enum discard_scope scope;
            struct gradient_tag tag;
        } staged;
        struct group_change group;
        struct {
            const struct job_entry *entry;
            size_t place;
        } job;
        struct {
            const struct history *known;
            const struct runs *runs; /* NULL leaves them */
        } history;
        struct {
            enum gate_state state;
            uint64_t incarnation; /* these two are for GATE_OPEN */
            const char *history;
        } gate;
        struct {
            struct variable *variable;       /* whose rows will be imported: followers start over */
            const struct progress *progress; /* NULL leaves it */
        } reload;
        const struct row_import *rows;
        struct {
            const int64_t *serials; /* of the variables, by name */
            uint64_t last;
        } serials;
        const struct move_state *move;
        struct {
            struct variable *host;
            uint32_t source;
            struct passage *passage;
        } guest;
        bool switches;
    };

    /* The marks that keep the change from being applied twice are part of it. Each may be NULL. */
    const struct outcome *outcome;
    const struct applied_step *applied;

    struct loan *loan; /* if set, the log may refer to the updates' input in place of copying it */
};

void shard_commit(struct shard *shard, const struct record *record);

/*
 * The records that a thread commits between these two reach a standby all or not at all, and in the
 * place of the first. So from the first on it must hold the locks of them all. They may be nested.
 */
void shard_begin_atomic(struct shard *shard);
void shard_end_atomic(struct shard *shard);

#endif
