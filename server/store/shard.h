/* The inside of struct store, for the files of this directory and for checkpoints. */
#ifndef STORE_SHARD_H
#define STORE_SHARD_H

#include <pthread.h>

#include "common/locks.h"
#include "server/store/memory.h"
#include "server/store/sessions.h"
#include "server/store/staging.h"

struct variable;

struct store {
    struct store_config config;
    struct memory_budget memory;
    struct sessions *sessions;
    struct staging staging;
    _Atomic uint64_t rows_pushed;
    _Atomic uint64_t rows_pulled;
    atomic_size_t keyed_variables;

    pthread_rwlock_t catalog_lock; /* guards the rest, and each variable's `hold` */
    struct variable **variables;   /* by name */
    size_t variable_count;
    uint64_t last_serial;
};

/* A reference to a usable variable, or with `holder` to one that this client holds. */
struct variable *catalog_acquire(struct store *store, const char *name, uint64_t holder,
                                 struct error *error);

struct variable_list {
    struct variable **variables;
    size_t count;
};

/* A reference to each usable variable, by name. False if memory has run out. */
bool catalog_acquire_all(struct store *store, struct variable_list *list);
void variable_list_release(struct store *store, struct variable_list *list);

/* These two are for a restore, while no request runs. The variable's name is not in use. */
bool catalog_add(struct store *store, struct variable *variable, struct error *error);
void catalog_drop_those(struct store *store,
                        bool (*chosen)(const void *context, const struct variable *variable),
                        const void *context);

/* Lets others take over what a client holds. */
void catalog_expire_holds(struct store *store, uint64_t client);

#endif
