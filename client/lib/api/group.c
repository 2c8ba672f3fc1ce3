/*
 * A step in a group.
 *
 * In a sync group a worker stages its gradient on the shards, reports it to shard 0, and takes the
 * verdict to every shard. It reports only after it has delivered the verdict before, so each shard
 * applies each step, in order, whichever workers die.
 */
#include "client/lib/api/batch.h"
#include "client/lib/api/membership.h"
#include "client/lib/transport/engine.h"
#include "common/random_id.h"

struct step_plan {
    paramd_group *group;
    struct deadline deadline;
    struct call *pushes;
    struct call *afterwards; /* the verdict, then the writes and pulls */
    struct paramd_error *error;
};

static bool is_sync(const paramd_group *group)
{
    return group->settings.mode == PARAMD__GROUP_SETTINGS__MODE__SYNC;
}

/* A call that begins with room for a verdict. NULL if memory has run out. */
static struct call *new_delivery(const struct step_plan *plan)
{
    static const Paramd__ApplyRequest empty = PARAMD__APPLY_REQUEST__INIT;
    paramd_client *client = plan->group->client;
    return call_prepare(client, plan->deadline, OPERATION_APPLY, &empty, 0,
                        is_sync(plan->group) ? client->cluster.map.shard_count : 0, NULL);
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
    engine_run(delivery);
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
        code = call_result(delivery, plan->error);
    call_free(delivery);
    call_free(answered);
    return code;
}

enum paramd_code group_deliver_closed(paramd_group *group, struct paramd_error *error)
{
    struct step_plan plan = {group, deadline_after(group->client->timeout), .error = error};
    return is_sync(group) ? catch_up(&plan) : PARAMD_OK;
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
    engine_run(plan->pushes);
    return call_result(plan->pushes, plan->error);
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
        code = call_result(plan->afterwards, plan->error);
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
    plan->pushes = call_new(group->client, plan->deadline);
    plan->afterwards = new_delivery(plan);
    if (!plan->pushes || !plan->afterwards)
        return report_no_memory(plan->error);
    enum paramd_code code = batch_add(plan->afterwards, &rest, plan->error);
    if (!code)
        code = batch_add(plan->pushes, &pushes, plan->error);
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
    struct step_plan plan = {group, .error = error};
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
