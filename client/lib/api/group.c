/*
 * Joining a group, and its steps and barriers, on one of the user's threads at a time.
 *
 * In a sync group a worker stages its gradient on the shards, reports it to shard 0, and takes the
 * step decision (the protocol's Verdict) to every shard. It reports only after it has delivered the
 * decision before, so each shard applies each step, in order, whichever workers die.
 */
#include "client/lib/api/batch.h"
#include "client/lib/api/boundary.h"
#include "client/lib/api/membership.h"
#include "client/lib/api/shard_calls.h"
#include "client/lib/routing/resplit.h"
#include "common/random_id.h"

struct step_plan {
    paramd_group *group;
    struct engine *engine; /* of its client */
    struct deadline deadline;
    struct call *pushes;
    struct call *afterwards; /* the step decision, then the writes and pulls */
    struct paramd_error *error;
};

static bool is_sync(const paramd_group *group)
{
    return group->settings.mode == PARAMD__GROUP_SETTINGS__MODE__SYNC;
}

/* A call that begins with a message to each shard for the decision. NULL if memory has run out. */
static struct call *new_delivery(const struct step_plan *plan)
{
    static const Paramd__ApplyRequest empty = PARAMD__APPLY_REQUEST__INIT;
    struct call *call = call_prepare(engine_map(plan->engine), plan->deadline, OPERATION_APPLY,
                                     &empty, 0, is_sync(plan->group) ? ALL_SHARDS : 0, NULL);
    if (call)
        call->split_again = resplit;
    return call;
}

static enum paramd_code deliver(const struct step_plan *plan, struct call *delivery,
                                const Paramd__GroupReply *answer)
{
    if (!answer->verdict) {
        struct error error;
        error_set(&error, ERROR_INTERNAL, "shard 0 gave no verdict");
        return report(&error, plan->error);
    }
    for (struct message *message = delivery->messages; message; message = message->next)
        if (message->operation == OPERATION_APPLY)
            ((Paramd__ApplyRequest *)message->request)->verdict = answer->verdict;
    engine_run(plan->engine, delivery);
    plan->group->instance = answer->verdict->instance;
    plan->group->closed_step = answer->verdict->step;
    return PARAMD_OK;
}

static Paramd__GroupRequest step_request(const paramd_group *group)
{
    Paramd__GroupRequest request = group->identity;
    request.action = PARAMD__GROUP_REQUEST__ACTION__STEP;
    return request;
}

/* A step with no gradient. It finishes what a failed one began, and tells which step is open. */
static enum paramd_code catch_up(const struct step_plan *plan)
{
    struct call *answered;
    enum paramd_code code = membership_ask(plan->group, step_request(plan->group), plan->deadline,
                                           PARAMD_NOT_APPLIED, &answered, plan->error);
    if (!answered)
        return code;
    struct call *delivery = new_delivery(plan);
    code = delivery ? deliver(plan, delivery, answer_of(answered)) : report_no_memory(plan->error);
    if (!code)
        code = call_result(plan->engine, delivery, plan->error);
    call_free(delivery);
    call_free(answered);
    return code;
}

/* In a sync group, has the shards apply any step that has closed without reaching them. */
static enum paramd_code deliver_closed_steps(paramd_group *group, struct paramd_error *error)
{
    struct step_plan plan = {group, &group->client->engine, deadline_after(group->client->timeout),
                             .error = error};
    return is_sync(group) ? catch_up(&plan) : PARAMD_OK;
}

enum paramd_code paramd_join(paramd_client *client, const struct paramd_group_options *options,
                             paramd_group **group, struct paramd_error *error)
{
    enum paramd_code code = membership_join(client, options, group, error);
    if (!code && (code = deliver_closed_steps(*group, error))) {
        paramd_leave(*group, NULL);
        *group = NULL;
    }
    return code;
}

enum paramd_code paramd_barrier(paramd_group *group, double timeout, unsigned *workers,
                                struct paramd_error *error)
{
    double seconds = LIMIT_TIMEOUT_SECONDS; /* shard 0 drops whoever is not making progress */
    struct error problem;
    if (!seconds_read(timeout, "timeout", &seconds, &problem))
        return report(&problem, error);
    Paramd__GroupRequest request = group->identity;
    request.action = PARAMD__GROUP_REQUEST__ACTION__BARRIER;
    request.token = group->failed_barrier ? group->failed_barrier : random_id();
    group->caught_up = false; /* steps may close meanwhile */
    struct call *answered;
    enum paramd_code code = membership_ask(group, request, deadline_after(seconds),
                                           PARAMD_NOT_APPLIED, &answered, error);
    if (workers)
        *workers = answered ? answer_of(answered)->workers : 0;
    call_free(answered);
    if (!code)
        code = deliver_closed_steps(group, error);
    group->failed_barrier = code ? request.token : 0;
    return code;
}

static enum paramd_code push(const struct step_plan *plan, const Paramd__GroupRequest *report)
{
    Paramd__Staged staged = PARAMD__STAGED__INIT;
    staged.instance = report->instance;
    staged.step = report->step;
    staged.gradient = report->token;
    staged.rank = report->rank;
    staged.member = report->member;
    if (is_sync(plan->group)) {
        call_set_outcome(plan->pushes, PARAMD_NOT_APPLIED); /* until it is reported */
        for (struct message *message = plan->pushes->messages; message; message = message->next)
            ((Paramd__PushRequest *)message->request)->staged = &staged;
    }
    engine_run(plan->engine, plan->pushes);
    return call_result(plan->engine, plan->pushes, plan->error);
}

static enum paramd_code take_step(const struct step_plan *plan, struct paramd_step *step)
{
    paramd_group *group = plan->group;
    Paramd__GroupRequest report = step_request(group);
    report.instance = group->instance;
    report.step = group->closed_step + 1;
    report.token = random_id();
    enum paramd_code code = push(plan, &report);
    struct call *answered = NULL;
    if (!code)
        code = membership_ask(group, report, plan->deadline,
                              is_sync(group) ? PARAMD_MAYBE_APPLIED : PARAMD_APPLIED, &answered,
                              plan->error);
    if (!answered)
        return code;
    const Paramd__GroupReply *answer = answer_of(answered);
    *step = (struct paramd_step){answer->step, answer->workers, answer->counted};
    code = deliver(plan, plan->afterwards, answer);
    plan->afterwards->began_before = answer->counted;
    for (const struct message *message = plan->afterwards->messages; message;
         message = message->next)
        if (message->operation == OPERATION_APPLY && message->code && answer->counted)
            call_set_outcome(plan->afterwards, PARAMD_MAYBE_APPLIED);
    if (!code)
        code = call_result(plan->engine, plan->afterwards, plan->error);
    call_free(answered);
    return code;
}

static bool check_sync_batch(const struct paramd_batch *batch, struct error *error)
{
    if (batch->clip_global_norm != 0)
        return fail(error, ERROR_INVALID, "a sync group takes no clip_global_norm");
    return batch_check_once_each(batch, "a step of a sync group", error);
}

static enum paramd_code plan_and_run(struct step_plan *plan, const struct paramd_batch *batch,
                                     struct paramd_step *step)
{
    paramd_group *group = plan->group;
    struct paramd_batch pushes = {batch->pushes, batch->push_count,
                                  .clip_global_norm = batch->clip_global_norm};
    struct paramd_batch rest = {
        .writes = batch->writes, batch->write_count, batch->pulls, batch->pull_count};
    struct error error;
    if (is_sync(group) && !check_sync_batch(batch, &error))
        return report(&error, plan->error);
    plan->pushes = call_new(client_map(group->client), plan->deadline);
    plan->afterwards = new_delivery(plan);
    if (!plan->pushes || !plan->afterwards)
        return report_no_memory(plan->error);
    enum paramd_code code = batch_add(group->client, plan->afterwards, &rest, plan->error);
    if (!code)
        code = batch_add(group->client, plan->pushes, &pushes, plan->error);
    if (code)
        return code;
    group->failed_barrier = 0;
    if (!group->caught_up)
        code = catch_up(plan);
    if (!code)
        code = take_step(plan, step);
    group->caught_up = !code;
    return code;
}

enum paramd_code paramd_group_run(paramd_group *group, const struct paramd_batch *batch,
                                  struct paramd_step *step, struct paramd_error *error)
{
    struct step_plan plan = {group, &group->client->engine, .error = error};
    struct paramd_step taken = {0};
    struct error problem;
    enum paramd_code code =
        batch_deadline(batch, group->client->timeout + group->settings.step_timeout_ms * 1e-3,
                       &plan.deadline, &problem)
            ? plan_and_run(&plan, batch, &taken)
            : report(&problem, error);
    call_free(plan.pushes);
    call_free(plan.afterwards);
    if (step)
        *step = taken;
    return code;
}
