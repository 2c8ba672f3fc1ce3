#include "server/groups/coordinator.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "common/clock.h"

static const double TICK_SECONDS = 0.02;
static const double IDLE_TICK_SECONDS = 0.25;
static const double LONGEST_GAP_SECONDS = 0.5;
static const double LONGEST_WAIT_SECONDS = 1;

struct coordinator {
    pthread_t thread;
    pthread_mutex_t mutex;
    pthread_cond_t changed;
    bool stopping;
    double now, last_reading;
    size_t group_count;
    struct group *groups[LIMIT_GROUPS];
};

/* Time stands still while this daemon is stopped, or every lease would be over when it went on. */
static double read_clock(struct coordinator *coordinator)
{
    double reading = clock_now();
    coordinator->now += fmin(reading - coordinator->last_reading, LONGEST_GAP_SECONDS);
    coordinator->last_reading = reading;
    return coordinator->now;
}

static void wake(struct member *member)
{
    if (member->waiter)
        member->waiter->wake(member->waiter);
    member->waiter = NULL;
}

static void wake_those_due(struct group *group, double now)
{
    for (uint32_t rank = 0; rank < group->settings.size; rank++)
        if (!member_waits(&group->members[rank]) || now >= group->members[rank].wake_at)
            wake(&group->members[rank]);
}

static void *keep_time(void *argument)
{
    struct coordinator *coordinator = argument;
    pthread_mutex_lock(&coordinator->mutex);
    while (!coordinator->stopping) {
        double now = read_clock(coordinator);
        double pause = IDLE_TICK_SECONDS;
        for (size_t i = 0; i < coordinator->group_count; i++) {
            struct group *group = coordinator->groups[i];
            if (!group_present(group))
                continue;
            group_review(group, now);
            wake_those_due(group, now);
            pause = TICK_SECONDS;
        }
        if (coordinator->group_count)
            clock_cond_wait(&coordinator->changed, &coordinator->mutex, clock_now() + pause);
        else
            pthread_cond_wait(&coordinator->changed, &coordinator->mutex);
    }
    pthread_mutex_unlock(&coordinator->mutex);
    return NULL;
}

struct coordinator *coordinator_new(void)
{
    struct coordinator *coordinator = calloc(1, sizeof *coordinator);
    if (!coordinator)
        return NULL;
    pthread_mutex_init(&coordinator->mutex, NULL);
    clock_cond_init(&coordinator->changed);
    coordinator->now = coordinator->last_reading = clock_now();
    if (pthread_create(&coordinator->thread, NULL, keep_time, coordinator) == 0)
        return coordinator;
    free(coordinator);
    return NULL;
}

void coordinator_free(struct coordinator *coordinator)
{
    if (!coordinator)
        return;
    pthread_mutex_lock(&coordinator->mutex);
    coordinator->stopping = true;
    pthread_cond_signal(&coordinator->changed);
    pthread_mutex_unlock(&coordinator->mutex);
    pthread_join(coordinator->thread, NULL);
    while (coordinator->group_count)
        group_free(coordinator->groups[--coordinator->group_count]);
    free(coordinator);
}

static bool forget_oldest_empty(struct coordinator *coordinator)
{
    struct group **oldest = NULL;
    for (struct group **at = coordinator->groups; at < coordinator->groups + LIMIT_GROUPS; at++)
        if (!group_present(*at) && (!oldest || (*at)->last_used < (*oldest)->last_used))
            oldest = at;
    if (!oldest)
        return false;
    group_free(*oldest);
    *oldest = coordinator->groups[--coordinator->group_count];
    return true;
}

static struct group *find_or_add(struct coordinator *coordinator, const char *name,
                                 struct error *error)
{
    for (size_t i = 0; i < coordinator->group_count; i++)
        if (strcmp(coordinator->groups[i]->name, name) == 0)
            return coordinator->groups[i];
    if (coordinator->group_count == LIMIT_GROUPS && !forget_oldest_empty(coordinator)) {
        error_set(error, ERROR_EXHAUSTED, "a cluster has at most %d groups", LIMIT_GROUPS);
        return NULL;
    }
    struct group *group = group_new(name);
    if (!group) {
        (void)fail_no_memory(error);
        return NULL;
    }
    pthread_cond_signal(&coordinator->changed);
    return coordinator->groups[coordinator->group_count++] = group;
}

static bool ask(struct coordinator *coordinator, const struct group_request *request,
                struct waiter *waiter, double seconds, struct arena *arena,
                struct group_answer *answer, struct error *error)
{
    double now = read_clock(coordinator);
    struct group *group = find_or_add(coordinator, request->name, error);
    if (!group)
        return false;
    /* For the last step's verdict, or one that this request closes. Nothing may fail after that. */
    uint64_t *gradients =
        arena_array(arena, group->decision.count + request->settings.size, sizeof *gradients);
    if (!gradients)
        return fail_no_memory(error);
    if (!group_act(group, request, now, answer, error))
        return false;
    wake_those_due(group, now);
    struct step_decision *decision = &answer->decision;
    if (decision->count)
        memcpy(gradients, decision->gradients, decision->count * sizeof *gradients);
    decision->gradients = gradients;
    if (answer->waiting && waiter) {
        struct member *member = &group->members[request->rank];
        wake(member);
        member->waiter = waiter;
        member->wake_at = now + fmin(seconds, LONGEST_WAIT_SECONDS);
    }
    return true;
}

bool coordinator_ask(struct coordinator *coordinator, const struct group_request *request,
                     struct waiter *waiter, double seconds, struct arena *arena,
                     struct group_answer *answer, struct error *error)
{
    if (!group_check_request(request, error))
        return false;
    pthread_mutex_lock(&coordinator->mutex);
    bool ok = ask(coordinator, request, waiter, seconds, arena, answer, error);
    pthread_mutex_unlock(&coordinator->mutex);
    return ok || fail_within(error, "group '%s'", request->name);
}

bool coordinator_next(struct coordinator *coordinator, const char *after, struct arena *arena,
                      struct group_view *view, struct error *error)
{
    pthread_mutex_lock(&coordinator->mutex);
    const struct group *next = NULL;
    for (size_t i = 0; i < coordinator->group_count; i++) {
        const struct group *group = coordinator->groups[i];
        if (group->members && strcmp(group->name, after) > 0 &&
            (!next || strcmp(group->name, next->name) < 0))
            next = group;
    }
    *view = (struct group_view){0};
    if (next) {
        *view = (struct group_view){
            arena_string(arena, next->name), next->settings,
            arena_copy(arena, next->members, next->settings.size, sizeof *next->members),
            next->decision, read_clock(coordinator)};
        view->decision.gradients =
            arena_copy(arena, next->decision.gradients, next->decision.count, sizeof(uint64_t));
    }
    pthread_mutex_unlock(&coordinator->mutex);
    return !next || (view->name && view->members && view->decision.gradients) ||
           fail_no_memory(error);
}

bool coordinator_adopt(struct coordinator *coordinator, const struct group_view *view,
                       struct error *error)
{
    struct group_request as_joined = {view->name, view->settings, .member = 1, .process = ""};
    if (!group_check_request(&as_joined, error))
        return false;
    pthread_mutex_lock(&coordinator->mutex);
    struct group *group = find_or_add(coordinator, view->name, error);
    bool ok = group && group_resume(group, view->settings, view->members, view->decision,
                                    read_clock(coordinator), error);
    pthread_mutex_unlock(&coordinator->mutex);
    return ok;
}
