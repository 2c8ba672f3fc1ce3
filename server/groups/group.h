/*
 * One worker group: who is in it, who waits for whom, and which gradients each step counts.
 *
 * It has no lock, thread or clock of its own. Every request may be repeated, to no further effect.
 */
#ifndef GROUPS_GROUP_H
#define GROUPS_GROUP_H

#include <stddef.h>

#include "common/error.h"
#include "common/limits.h"

/* These three are numbered as in paramd.proto. */
enum group_mode { GROUP_SYNC, GROUP_STALE, GROUP_MODE_COUNT };
enum group_action {
    GROUP_JOIN,
    GROUP_RENEW,
    GROUP_STEP,
    GROUP_BARRIER,
    GROUP_LEAVE,
    GROUP_ACTION_COUNT
};
enum member_state {
    MEMBER_EXPECTED,
    MEMBER_WORKING,
    MEMBER_WAITING,
    MEMBER_AT_BARRIER,
    MEMBER_LEFT,
    MEMBER_EXPIRED,
    MEMBER_STALLED,
    MEMBER_STATE_COUNT
};

struct group_settings {
    uint32_t size;
    enum group_mode mode;
    uint32_t staleness;
    uint32_t lease_ms;
    uint32_t step_timeout_ms;
};

struct group_request {
    const char *name;
    struct group_settings settings;
    uint32_t rank;
    uint64_t member;
    const char *process;
    enum group_action action;
    uint64_t instance, step; /* that the gradient is staged for */
    uint64_t token;          /* names the gradient, or this coming to the barrier */
};

struct member {
    enum member_state state;
    uint64_t id; /* 0 until a process takes the rank */
    char process[LIMIT_PROCESS_BYTES + 1];
    uint64_t step;
    uint64_t token;   /* of its latest step or barrier */
    uint64_t counted; /* its latest gradient that a step took */
    uint32_t met;     /* at its latest barrier */
    double lease_ends;
    double last_active;
    double blocking_since; /* 0 while nobody waits for it */
};

/* What a sync step applies. Its workers take it to every shard. */
struct step_decision {
    uint64_t instance; /* random, so that it differs after a restart */
    uint64_t step;
    uint64_t *gradients; /* in the order of their ranks */
    size_t count;
};

struct group {
    char name[LIMIT_NAME_BYTES + 1];
    struct group_settings settings;
    struct member *members; /* by rank */
    struct step_decision
        decision; /* it outlasts its workers, so that later ones can finish its step */
    double last_used;
};

struct group_answer {
    bool waiting;
    bool counted;
    uint64_t step;
    uint32_t workers;
    struct step_decision decision; /* all zeros unless it is a step that need not wait */
};

bool group_check_request(const struct group_request *request, struct error *error);

/* It has no ranks until group_act. These two give NULL if memory has run out. */
struct group *group_new(const char *name, uint64_t instance);
struct group *group_copy(const struct group *group);

/* NULL is fine. */
void group_free(struct group *group);

/* Makes a new group a copy of one from before a shutdown. */
bool group_resume(struct group *group, struct group_settings settings, const struct member *members,
                  struct step_decision decision, double now, struct error *error);

/* The answer's gradients are the group's own. */
bool group_act(struct group *group, const struct group_request *request, double now,
               struct group_answer *answer, struct error *error);

/* Drops those whose time is up, and lets go those who need wait no longer. */
void group_review(struct group *group, double now);

/* Those who have joined, and have not left or been dropped. */
uint32_t group_present(const struct group *group);

static inline bool member_waits(const struct member *member)
{
    return member->state == MEMBER_WAITING || member->state == MEMBER_AT_BARRIER;
}

static inline bool member_is_present(const struct member *member)
{
    return member->state == MEMBER_WORKING || member_waits(member);
}

#endif
