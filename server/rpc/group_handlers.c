/* Group, Apply and Workers. */
#include "server/groups/applying.h"
#include "server/rpc/scope.h"
#include "server/shard/groups.h"
#include "server/shard/sync.h"

_Static_assert((int)GROUP_STALE == PARAMD__GROUP_SETTINGS__MODE__STALE, "one numbering");
_Static_assert((int)GROUP_LEAVE == PARAMD__GROUP_REQUEST__ACTION__LEAVE, "one numbering");
_Static_assert((int)MEMBER_STALLED == PARAMD__WORKER__STATE__STALLED, "one numbering");

static bool check_coordinates(struct exchange *exchange)
{
    return exchange->service->shard->store.config.shard == 0 ||
           fail(&exchange->error, ERROR_INVALID, "groups are kept by shard 0");
}

static struct group_request read_request(const Paramd__GroupRequest *given)
{
    struct group_request request = {given->group,
                                    .rank = given->rank,
                                    .member = given->member,
                                    .process = given->process,
                                    .action = (enum group_action)given->action,
                                    .instance = given->instance,
                                    .step = given->step,
                                    .token = given->token};
    const Paramd__GroupSettings *settings = given->settings;
    if (settings)
        request.settings = (struct group_settings){settings->size, (enum group_mode)settings->mode,
                                                   settings->staleness, settings->lease_ms,
                                                   settings->step_timeout_ms};
    return request;
}

bool handle_group(struct exchange *exchange)
{
    const Paramd__GroupRequest *given = exchange->request;
    Paramd__GroupReply *reply = exchange->reply;
    struct group_request request = read_request(given);
    struct waiter *waiter = given->wait_ms ? exchange->waiter : NULL;
    struct group_answer answer;
    reply->verdict = message_new(&exchange->arena, &paramd__verdict__descriptor);
    if (!reply->verdict)
        return fail_no_memory(&exchange->error);
    if (!check_coordinates(exchange) ||
        !shard_group_request(exchange->service->shard, &request, waiter, given->wait_ms * 1e-3,
                             &exchange->arena, &answer, &exchange->error))
        return false;
    exchange->parked = answer.waiting && waiter;
    reply->waiting = answer.waiting;
    reply->counted = answer.counted;
    reply->step = answer.step;
    reply->workers = answer.workers;
    reply->verdict->instance = answer.decision.instance;
    reply->verdict->step = answer.decision.step;
    reply->verdict->gradients = answer.decision.gradients;
    reply->verdict->n_gradients = answer.decision.count;
    if (!answer.decision.instance)
        reply->verdict = NULL;
    return true;
}

bool handle_apply(struct exchange *exchange)
{
    const Paramd__Verdict *given = ((const Paramd__ApplyRequest *)exchange->request)->verdict;
    if (!given)
        return fail(&exchange->error, ERROR_INVALID, "the request has no verdict");
    struct step_decision decision = {given->instance, given->step, given->gradients,
                                     given->n_gradients};
    struct shard *shard = exchange->service->shard;
    struct applying applying = {decision.instance};
    exchange->parked = !applying_begin(&shard->coordinator, &applying, exchange->waiter);
    if (exchange->parked)
        return true;
    bool ok =
        shard_apply_step(shard, &decision, &exchange->origin, &exchange->arena, &exchange->error);
    applying_end(&shard->coordinator, &applying);
    return ok;
}

bool handle_workers(struct exchange *exchange)
{
    const Paramd__WorkersRequest *request = exchange->request;
    Paramd__WorkersReply *reply = exchange->reply;
    struct group_view view = {request->after};
    do {
        if (!check_coordinates(exchange) ||
            !coordinator_next(&exchange->service->shard->coordinator, view.name, &exchange->arena,
                              &view, &exchange->error))
            return false;
    } while (view.name && !scope_sees_group(exchange, view.name));
    if (!view.name)
        return true;
    reply->group = (char *)view.name;
    reply->mode = (Paramd__GroupSettings__Mode)view.settings.mode;
    reply->workers =
        messages_new(&exchange->arena, &paramd__worker__descriptor, view.settings.size);
    if (!reply->workers)
        return fail_no_memory(&exchange->error);
    for (; reply->n_workers < view.settings.size; reply->n_workers++) {
        const struct member *member = &view.members[reply->n_workers];
        Paramd__Worker *worker = reply->workers[reply->n_workers];
        worker->state = (Paramd__Worker__State)member->state;
        worker->step = member->step;
        worker->idle_seconds = view.now - member->last_active;
        worker->process = (char *)member->process;
    }
    return true;
}
