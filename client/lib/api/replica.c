/*
 * A follower on a thread of its own, and the local copies that it keeps current. Any thread may
 * look rows up, with no network call.
 */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "client/lib/api/boundary.h"
#include "client/lib/api/client.h"
#include "client/lib/api/definition.h"
#include "client/lib/api/follower.h"
#include "client/lib/api/local_copy.h"
#include "client/lib/transport/threads.h"
#include "common/clock.h"

static const double INTERRUPT_SECONDS = 0.05;
static const double MOST_RETRY_SECONDS = 1;

struct paramd_replica {
    paramd_follower *follower;
    struct local_copy *copies; /* in the follower's order */
    struct local_copy **by_name;
    size_t copy_count;
    double timeout;
    bool (*interrupted)(void *context); /* the user's, for the user's threads */
    void *interrupted_context;
    pthread_t thread;
    atomic_bool closing;

    pthread_mutex_t mutex; /* guards the rest */
    pthread_cond_t changed;
    double wanted_from;  /* a sync is waiting for a round that begins from then on */
    double current_from; /* when the latest whole round began */
    double failed_from;  /* and the latest one that failed */
    struct paramd_replica_status status;
};

static bool is_closing(void *replica)
{
    return ((paramd_replica *)replica)->closing;
}

static enum paramd_code apply_round(paramd_replica *replica, struct paramd_error *error)
{
    const struct paramd_changes *changes;
    enum paramd_code code = PARAMD_OK;
    while (!replica->closing && !(code = follower_next(replica->follower, &changes, error)) &&
           changes) {
        if (!local_copy_apply(&replica->copies[changes->variable], changes)) {
            follower_start_over(replica->follower, changes->variable); /* its cursor is past them */
            return report_no_memory(error);
        }
        pthread_mutex_lock(&replica->mutex);
        replica->status.snapshots += changes->starts_over;
        replica->status.rows_received += changes->id_count;
        replica->status.rows_deleted += changes->deleted_count;
        pthread_mutex_unlock(&replica->mutex);
    }
    return replica->closing ? PARAMD_CANCELLED : code;
}

/* Takes up the variables that have grown, or been restored to fewer rows. False if none has. */
static bool follow_new_sizes(paramd_replica *replica)
{
    paramd_follower *follower = replica->follower;
    bool found = false;
    for (size_t v = 0; v < replica->copy_count; v++) {
        paramd_variable *before = follower->variables[v], *now;
        enum paramd_code code;
        while ((code = paramd_open(follower->client, before->name, &now, NULL)) ==
               PARAMD_STATE_LOST)
            continue; /* which is reported once, and is no news to a follower */
        if (code || now == before || before->gone || !local_copy_resize(&replica->copies[v], now))
            continue;
        follower->variables[v] = now;
        follower_start_over(follower, v);
        found = true;
    }
    return found;
}

static void *keep_current(void *argument)
{
    paramd_replica *replica = argument;
    const paramd_follower *follower = replica->follower;
    while (!replica->closing) {
        struct paramd_error problem = {PARAMD_OK, .shard = -1};
        enum paramd_code code = apply_round(replica, &problem);
        if (code == PARAMD_CONFLICT && follow_new_sizes(replica))
            continue;
        uint64_t rows = 0;
        for (size_t i = 0; i < replica->copy_count; i++)
            rows += local_copy_rows(&replica->copies[i]);
        double began = follower->round_began;
        double due = code ? clock_now() + fmin(follower->interval, MOST_RETRY_SECONDS)
                          : began + follower->interval;

        pthread_mutex_lock(&replica->mutex);
        replica->status.problem = problem;
        *(code ? &replica->failed_from : &replica->current_from) = began;
        replica->status.rounds += !code;
        replica->status.rows = rows;
        pthread_cond_broadcast(&replica->changed);
        while (!replica->closing && clock_now() < due &&
               (follower->in_round || replica->wanted_from <= began))
            clock_cond_wait(&replica->changed, &replica->mutex, due);
        pthread_mutex_unlock(&replica->mutex);
    }
    return NULL;
}

/* For a whole round that begins from `from` on. It fails as soon as such a round does. */
static enum paramd_code await_round(paramd_replica *replica, double from, double timeout,
                                    struct paramd_error *out)
{
    struct error error = {ERROR_NONE};
    double deadline = clock_now() + timeout;
    pthread_mutex_lock(&replica->mutex);
    replica->wanted_from = fmax(replica->wanted_from, from);
    pthread_cond_broadcast(&replica->changed);
    while (replica->current_from <= from && replica->failed_from <= from && !error.code) {
        clock_cond_wait(&replica->changed, &replica->mutex,
                        fmin(deadline, clock_now() + INTERRUPT_SECONDS));
        pthread_mutex_unlock(&replica->mutex);
        if (replica->interrupted && replica->interrupted(replica->interrupted_context))
            error_set(&error, ERROR_CANCELLED, "the call was cancelled");
        else if (clock_now() >= deadline)
            error_set(&error, ERROR_TIMEOUT, "the replica has not caught up in %g s", timeout);
        pthread_mutex_lock(&replica->mutex);
    }
    bool caught_up = replica->current_from > from;
    struct paramd_error problem = replica->status.problem;
    pthread_mutex_unlock(&replica->mutex);
    if (caught_up && error.code != ERROR_CANCELLED)
        return PARAMD_OK;
    if (error.code)
        return report(&error, out);
    if (out)
        *out = problem;
    return problem.code;
}

static int compare_copies(const void *a, const void *b)
{
    return strcmp((*(struct local_copy *const *)a)->variable->name,
                  (*(struct local_copy *const *)b)->variable->name);
}

static bool make_copies(paramd_replica *replica, struct error *error)
{
    const paramd_follower *follower = replica->follower;
    replica->copies = calloc(follower->variable_count, sizeof *replica->copies);
    replica->by_name = calloc(follower->variable_count, sizeof *replica->by_name);
    if (!replica->copies || !replica->by_name)
        return fail_no_memory(error);
    while (replica->copy_count < follower->variable_count) {
        size_t v = replica->copy_count++;
        replica->by_name[v] = &replica->copies[v];
        if (!local_copy_init(&replica->copies[v], follower->variables[v],
                             follower_dtype(follower, v)))
            return fail(error, ERROR_EXHAUSTED, "out of memory for a copy of variable '%s'",
                        follower->variables[v]->name);
    }
    qsort(replica->by_name, replica->copy_count, sizeof *replica->by_name, compare_copies);
    return true;
}

static void replica_free(paramd_replica *replica)
{
    for (size_t i = 0; i < replica->copy_count; i++)
        local_copy_free(&replica->copies[i]);
    free(replica->copies);
    free(replica->by_name);
    paramd_follower_close(replica->follower);
    free(replica);
}

enum paramd_code paramd_replicate(paramd_client *client,
                                  const struct paramd_follow_options *options,
                                  paramd_replica **replica, struct paramd_error *error)
{
    *replica = NULL;
    struct error problem = {ERROR_INVALID, "a replica starts empty, so it takes no cursor"};
    if (options && options->cursor)
        return report(&problem, error);
    paramd_replica *fresh = malloc(sizeof *fresh);
    if (!fresh)
        return report_no_memory(error);
    *fresh = (paramd_replica){.timeout = client->timeout,
                              .interrupted = client->engine.interrupted,
                              .interrupted_context = client->engine.interrupted_context,
                              .mutex = PTHREAD_MUTEX_INITIALIZER};
    clock_cond_init(&fresh->changed);
    enum paramd_code code =
        follower_open(client, options, is_closing, fresh, &fresh->follower, error);
    if (code || !make_copies(fresh, &problem) ||
        !thread_start(&fresh->thread, keep_current, fresh, &problem)) {
        replica_free(fresh);
        return code ? code : report(&problem, error);
    }
    /* A large snapshot takes many calls, and each has the client's timeout. */
    code = await_round(fresh, 0, LIMIT_TIMEOUT_SECONDS, error);
    if (code)
        paramd_replica_close(fresh);
    else
        *replica = fresh;
    return code;
}

static int compare_name(const void *name, const void *copy)
{
    return strcmp(name, (*(struct local_copy *const *)copy)->variable->name);
}

static struct local_copy *find_copy(const paramd_replica *replica, const char *name)
{
    struct local_copy **copy =
        bsearch(name, replica->by_name, replica->copy_count, sizeof *copy, compare_name);
    return copy ? *copy : NULL;
}

uint64_t paramd_replica_rows(paramd_replica *replica, const char *variable)
{
    const struct local_copy *copy = find_copy(replica, variable);
    return copy ? copy->variable->rows : 0;
}

enum paramd_code paramd_replica_lookup(paramd_replica *replica, const struct paramd_lookup *lookup,
                                       struct paramd_error *error)
{
    struct error problem;
    if (!check_not_forked(&problem) || !check_reserved(lookup, &problem) ||
        !name_check(lookup->variable, &problem))
        return report(&problem, error);
    struct local_copy *copy = find_copy(replica, lookup->variable);
    if (!copy)
        error_set(&problem, ERROR_NOT_FOUND, "the replica does not follow it");
    else if (local_copy_look_up(copy, lookup, &problem))
        return PARAMD_OK;
    error_prefix(&problem, "variable '%s'", lookup->variable);
    return report(&problem, error);
}

enum paramd_code paramd_replica_sync(paramd_replica *replica, double timeout,
                                     struct paramd_error *error)
{
    struct error problem;
    double seconds = replica->timeout;
    return check_not_forked(&problem) && seconds_read(timeout, "timeout", &seconds, &problem)
               ? await_round(replica, clock_now(), seconds, error)
               : report(&problem, error);
}

void paramd_replica_status(paramd_replica *replica, struct paramd_replica_status *status)
{
    struct error problem;
    if (!check_not_forked(&problem)) {
        *status = (struct paramd_replica_status){INFINITY};
        report(&problem, &status->problem);
        return;
    }
    pthread_mutex_lock(&replica->mutex);
    *status = replica->status;
    status->age = clock_now() - replica->current_from;
    pthread_mutex_unlock(&replica->mutex);
}

void paramd_replica_close(paramd_replica *replica)
{
    if (!replica || !check_not_forked(&(struct error){ERROR_NONE}))
        return;
    pthread_mutex_lock(&replica->mutex);
    replica->closing = true;
    pthread_cond_broadcast(&replica->changed);
    pthread_mutex_unlock(&replica->mutex);
    pthread_join(replica->thread, NULL);
    replica_free(replica);
}
