#include "server/groups/group.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "server/store/name.h"

// NOLINTBEGIN(bugprone-macro-parentheses): it declares `member`
#define FOR_MEMBERS(member, group)                 \
    for (struct member *member = (group)->members; \
         member && member < (group)->members + (group)->settings.size; member++)
// NOLINTEND(bugprone-macro-parentheses)

static bool check_milliseconds(const char *what, uint32_t value, struct error *error)
{
    return (value >= LIMIT_GROUP_LEAST_MS && value <= LIMIT_GROUP_SECONDS * 1000) ||
           fail(error, ERROR_INVALID, "the %s must be from %g to %d seconds, not %g", what,
                LIMIT_GROUP_LEAST_MS * 1e-3, LIMIT_GROUP_SECONDS, value * 1e-3);
}

bool group_check_request(const struct group_request *request, struct error *error)
{
    const struct group_settings *settings = &request->settings;
    if (settings->size == 0 || settings->size > LIMIT_GROUP_SIZE)
        return fail(error, ERROR_INVALID, "a group has 1 to %d workers, not %" PRIu32,
                    LIMIT_GROUP_SIZE, settings->size);
    if (request->rank >= settings->size)
        return fail(error, ERROR_INVALID,
                    "the ranks of %" PRIu32 " workers are 0 to %" PRIu32 ", not %" PRIu32,
                    settings->size, settings->size - 1, request->rank);
    if ((unsigned)settings->mode >= GROUP_MODE_COUNT)
        return fail(error, ERROR_INVALID, "there is no group mode number %u", settings->mode);
    if ((unsigned)request->action >= GROUP_ACTION_COUNT)
        return fail(error, ERROR_INVALID, "there is no group action number %u", request->action);
    if (settings->mode == GROUP_SYNC && settings->staleness)
        return fail(error, ERROR_INVALID, "a sync group takes no staleness");
    if (!request->member)
        return fail(error, ERROR_INVALID, "the request needs a member that is not 0");
    if (!request->token && (request->action == GROUP_BARRIER || request->step))
        return fail(error, ERROR_INVALID, "the request needs a token that is not 0");
    return check_name("a group's name", request->name, LIMIT_NAME_BYTES, error) &&
           (!request->process[0] ||
            check_name("a process's name", request->process, LIMIT_PROCESS_BYTES, error)) &&
           check_milliseconds("lease", settings->lease_ms, error) &&
           check_milliseconds("step_timeout", settings->step_timeout_ms, error);
}

struct group *group_new(const char *name, uint64_t instance)
{
    struct group *group = calloc(1, sizeof *group);
    if (!group)
        return NULL;
    snprintf(group->name, sizeof group->name, "%s", name);
    group->decision.instance = instance;
    return group;
}

/* A step may count every rank, and the last step's gradients outlast a change of size. */
static size_t most_gradients(const struct group *group, uint32_t size)
{
    return size > group->decision.count ? size : group->decision.count;
}

struct group *group_copy(const struct group *group)
{
    uint32_t size = group->settings.size;
    struct group *copy = malloc(sizeof *copy);
    if (!copy)
        return NULL;
    *copy = *group;
    copy->members = malloc(size * sizeof *copy->members);
    copy->decision.gradients = malloc(most_gradients(group, size) * sizeof(uint64_t));
    if (!copy->members || !copy->decision.gradients) {
        group_free(copy);
        return NULL;
    }
    memcpy(copy->members, group->members, size * sizeof *copy->members);
    memcpy(copy->decision.gradients, group->decision.gradients,
           group->decision.count * sizeof(uint64_t));
    return copy;
}

void group_free(struct group *group)
{
    if (!group)
        return;
    free(group->members);
    free(group->decision.gradients);
    free(group);
}

/* Others may have to wait for it. */
static bool is_awaited(const struct member *member)
{
    return member->state == MEMBER_WORKING || member->state == MEMBER_EXPECTED;
}

static uint32_t count_in(const struct group *group, enum member_state state)
{
    uint32_t count = 0;
    FOR_MEMBERS(member, group)
        count += member->state == state;
    return count;
}

uint32_t group_present(const struct group *group)
{
    uint32_t count = 0;
    FOR_MEMBERS(member, group)
        count += member_is_present(member);
    return count;
}

/* Of those who take part in steps. UINT64_MAX if there is none. */
static uint64_t slowest_step(const struct group *group)
{
    uint64_t slowest = UINT64_MAX;
    FOR_MEMBERS(member, group)
        if ((is_awaited(member) || member->state == MEMBER_WAITING) && member->step < slowest)
            slowest = member->step;
    return slowest;
}

static uint64_t furthest_step(const struct group *group, enum member_state state)
{
    uint64_t furthest = 0;
    FOR_MEMBERS(member, group)
        if (member->state == state && member->step > furthest)
            furthest = member->step;
    return furthest;
}

struct state_counts {
    uint32_t in[MEMBER_STATE_COUNT];
};

/* It counts the states on its way, since every request pays for each pass over a large group. */
static struct state_counts drop_overdue(struct group *group, double now)
{
    const struct group_settings *settings = &group->settings;
    struct state_counts counts = {0};
    uint64_t leader = 0;
    FOR_MEMBERS(member, group) {
        if (member_is_present(member) && now > member->lease_ends)
            member->state = MEMBER_EXPIRED;
        counts.in[member->state]++;
        if (member->state == MEMBER_WAITING && member->step > leader)
            leader = member->step;
    }
    bool all_block =
        counts.in[MEMBER_AT_BARRIER] || (settings->mode == GROUP_SYNC && counts.in[MEMBER_WAITING]);
    FOR_MEMBERS(member, group) {
        if (!is_awaited(member) || !(all_block || member->step + settings->staleness < leader)) {
            member->blocking_since = 0;
        } else if (member->blocking_since == 0) {
            member->blocking_since = now;
        } else if (now - member->blocking_since > settings->step_timeout_ms * 1e-3) {
            counts.in[member->state]--;
            counts.in[member->state = MEMBER_STALLED]++;
        }
    }
    return counts;
}

static void close_step(struct group *group)
{
    struct step_decision *decision = &group->decision;
    decision->step++;
    decision->count = 0;
    FOR_MEMBERS(member, group) {
        if (member->state == MEMBER_WAITING) {
            decision->gradients[decision->count++] = member->counted = member->token;
            member->state = MEMBER_WORKING;
        }
    }
}

/* They go on level, or one that had run out of data would hold the others back afterwards. */
static void open_barrier(struct group *group)
{
    uint32_t met = count_in(group, MEMBER_AT_BARRIER);
    uint64_t step = furthest_step(group, MEMBER_AT_BARRIER);
    FOR_MEMBERS(member, group) {
        if (member->state == MEMBER_AT_BARRIER) {
            member->state = MEMBER_WORKING;
            member->met = met;
            member->step = step;
        }
    }
}

void group_review(struct group *group, double now)
{
    struct state_counts counts = drop_overdue(group, now);
    bool awaits_nobody = !counts.in[MEMBER_WORKING] && !counts.in[MEMBER_EXPECTED];
    if (awaits_nobody && !counts.in[MEMBER_WAITING]) {
        open_barrier(group);
    } else if (group->settings.mode == GROUP_STALE) {
        uint64_t slowest = slowest_step(group);
        FOR_MEMBERS(member, group)
            if (member->state == MEMBER_WAITING &&
                member->step - slowest <= group->settings.staleness)
                member->state = MEMBER_WORKING;
    } else if (awaits_nobody) {
        close_step(group);
    }
}

static bool start_afresh(struct group *group, struct group_settings settings, double now,
                         struct error *error)
{
    struct step_decision *decision = &group->decision;
    struct member *members = calloc(settings.size, sizeof *members);
    uint64_t *gradients =
        members ? reallocarray(decision->gradients, most_gradients(group, settings.size),
                               sizeof *gradients)
                : NULL;
    if (!gradients) {
        free(members);
        return fail_no_memory(error);
    }
    free(group->members);
    group->members = members;
    group->settings = settings;
    decision->gradients = gradients;
    FOR_MEMBERS(member, group) {
        member->step = settings.mode == GROUP_SYNC ? decision->step : 0;
        member->last_active = now;
    }
    return true;
}

bool group_resume(struct group *group, struct group_settings settings, const struct member *members,
                  struct step_decision decision, double now, struct error *error)
{
    group->decision = (struct step_decision){decision.instance, decision.step,
                                             group->decision.gradients, decision.count};
    if (!start_afresh(group, settings, now, error)) {
        group->decision.count = 0;
        return false;
    }
    memcpy(group->decision.gradients, decision.gradients,
           decision.count * sizeof *decision.gradients);
    FOR_MEMBERS(member, group) {
        *member = *members++;
        member->lease_ends = now + settings.lease_ms * 1e-3;
        member->last_active = now;
    }
    return true;
}

static bool is_over(const struct group *group, bool same_settings, double now)
{
    bool just_begun = same_settings && count_in(group, MEMBER_EXPECTED) &&
                      now - group->last_used < group->settings.lease_ms * 1e-3;
    return !group_present(group) && !just_begun;
}

/* A join that finds everybody gone begins a new job, which waits for all of its ranks again. */
static bool agree_on_settings(struct group *group, const struct group_request *request, double now,
                              struct error *error)
{
    const struct group_settings *settings = &group->settings;
    bool same = memcmp(settings, &request->settings, sizeof *settings) == 0;
    if (!group->members || (request->action == GROUP_JOIN && is_over(group, same, now)))
        return start_afresh(group, request->settings, now, error);
    return same ||
           fail(error, ERROR_CONFLICT,
                "its other workers gave size %" PRIu32 ", mode %s, staleness %" PRIu32
                ", lease %g and step_timeout %g",
                settings->size, settings->mode == GROUP_SYNC ? "sync" : "stale",
                settings->staleness, settings->lease_ms * 1e-3, settings->step_timeout_ms * 1e-3);
}

/* One that returns starts level with the slowest, so that it holds nobody back for what it missed.
 */
static void admit(struct group *group, struct member *member)
{
    uint64_t slowest = slowest_step(group);
    if (slowest != UINT64_MAX && member->step < slowest)
        member->step = slowest;
    member->state = MEMBER_WORKING;
}

static void take_step(struct group *group, struct member *member,
                      const struct group_request *request)
{
    const struct step_decision *decision = &group->decision;
    if (group->settings.mode == GROUP_STALE) {
        member->step += request->token && request->token != member->token;
        member->state = MEMBER_WAITING;
    } else if (request->instance == decision->instance && request->step == decision->step + 1) {
        member->step = request->step;
        member->state = MEMBER_WAITING;
    } else {
        member->state = MEMBER_WORKING; /* which withdraws any gradient of the open step */
    }
    if (request->token) /* catching up ends a barrier, which may yet be repeated */
        member->token = request->token;
}

static void act(struct group *group, struct member *member, const struct group_request *request,
                double now)
{
    if (request->action == GROUP_LEAVE) {
        member->state = MEMBER_LEFT;
        return;
    }
    member->lease_ends = now + group->settings.lease_ms * 1e-3;
    bool fresh = member->id != request->member;
    if (request->action == GROUP_RENEW && !fresh && member->state != MEMBER_EXPIRED)
        return;
    if (fresh || !member_is_present(member)) {
        admit(group, member);
        member->id = request->member;
        snprintf(member->process, sizeof member->process, "%s", request->process);
    }
    member->last_active = now;
    member->blocking_since = 0;
    if (request->action == GROUP_STEP) {
        take_step(group, member, request);
    } else if (request->action == GROUP_BARRIER) {
        if (request->token != member->token)
            member->met = 0;
        member->token = request->token;
        member->state = member->met ? MEMBER_WORKING : MEMBER_AT_BARRIER;
    }
}

bool group_act(struct group *group, const struct group_request *request, double now,
               struct group_answer *answer, struct error *error)
{
    if (!agree_on_settings(group, request, now, error))
        return false;
    struct member *member = &group->members[request->rank];
    if (member->id && member->id != request->member && request->action != GROUP_JOIN)
        return fail(error, ERROR_CONFLICT, "rank %" PRIu32 " has been taken over by %s",
                    request->rank, member->process[0] ? member->process : "another process");
    group->last_used = now;
    act(group, member, request, now);
    group_review(group, now);

    bool sync = group->settings.mode == GROUP_SYNC;
    bool at_barrier = request->action == GROUP_BARRIER;
    *answer = (struct group_answer){
        .waiting = (at_barrier || request->action == GROUP_STEP) && member_waits(member),
        .counted = !sync || (request->token && member->counted == request->token),
        .step = sync ? group->decision.step : member->step,
        .workers = at_barrier ? member->met
                   : sync     ? (uint32_t)group->decision.count
                              : group_present(group),
    };
    if (request->action == GROUP_STEP && !answer->waiting)
        answer->decision = group->decision;
    return true;
}
