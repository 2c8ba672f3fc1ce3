/*
 * Replacing a shard's variables with saved ones. It knows nothing of files: the caller brings the
 * definitions, and then the rows.
 */
#ifndef SHARD_RESTORE_H
#define SHARD_RESTORE_H

#include "server/shard/shard.h"
#include "server/store/progress.h"
#include "server/store/rows.h"

/* Returns once no request is running. */
void shard_close(struct shard *shard, enum gate_state state);

/* The text says how this incarnation began, for clients that knew an earlier one. */
__attribute__((format(printf, 3, 4))) void shard_open(struct shard *shard, uint64_t incarnation,
                                                      const char *history, ...);

/* A saved variable, and what it goes into. That takes no memory until it is installed. */
struct restore_target {
    const struct progress *progress;
    struct variable *variable; /* a reference: the shard's own, or a new one */
    bool is_new;
    uint64_t new_keys; /* for restore_check_fit: how many rows this shard will have to make */
    uint64_t later_fingerprints[MAX_FORMER_FINGERPRINTS]; /* of switches that this undoes */
};

struct restore {
    struct shard *shard;
    bool weights_only;              /* slots and progress stay, or start afresh */
    bool drops_others;              /* the shard ends with the targets and no other variable */
    struct restore_target *targets; /* by name, in the caller's array */
    size_t count;
    const char *job; /* if set, only that job is closed, and `drops_others` is within it */
};

/* In the order of their names. `progress` must last. Release the restore even if it fails. */
bool restore_add(struct restore *restore, const struct definition *definition,
                 const struct progress *progress, struct error *error);

/* In place of that, for a new variable under another name. The order is then free. */
bool restore_add_as(struct restore *restore, const struct definition *saved,
                    const struct progress *progress, const char *name, struct error *error);
void restore_release(struct restore *restore);

/* It changes nothing, so the shard may be serving. */
bool restore_check_fit(const struct restore *restore, struct error *error);

/* These need the gate or the job closed. They come in turn, and leave the targets without rows. */
void restore_make_way(const struct restore *restore);
bool restore_install(const struct restore *restore, struct error *error);

/*
 * In place of those two, for targets under new names, while the shard serves. With the rows between
 * them, these prepare that edit.
 */
bool restore_install_hidden(const struct restore *restore, uint64_t id, struct error *error);
bool restore_finish_hidden(const struct restore *restore, struct error *error);

/* As in importing.h, for a caller that holds no lock. */
bool restore_reserve_keys(struct shard *shard, struct variable *variable, uint64_t new_keys,
                          struct error *error);
bool restore_import(struct shard *shard, struct row_chunk *chunk, struct error *error);

/*
 * Gives a variable the step and options that a checkpoint of it has, if it is behind them. It does
 * nothing if the shard has had more than `changes`. The caller must not hold the gate.
 */
bool shard_level(struct shard *shard, uint64_t changes, const char *name,
                 const struct progress *saved);

/* Gives the variables, by name, the serials that they had before a shutdown. */
bool shard_adopt_serials(struct shard *shard, const int64_t *serials, int64_t last,
                         struct error *error);

#endif
