#include "client/lib/api/membership.h"

#include <limits.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "client/lib/api/boundary.h"
#include "client/lib/api/definition.h"
#include "client/lib/api/shard_calls.h"
#include "client/lib/transport/threads.h"
#include "common/clock.h"
#include "common/random_id.h"

enum { DEFAULT_LEASE_SECONDS = 10, DEFAULT_STEP_SECONDS = 60, RENEWALS_A_LEASE = 4 };

/* Shard 0 holds a question no longer than this, so one that was given up delays the next little. */
static const double WAIT_SECONDS = 0.25;
static const double LAST_ANSWER_SECONDS = 0.05;
static const double LEAVE_SECONDS = 2;

_Static_assert((int)PARAMD_STALE == PARAMD__GROUP_SETTINGS__MODE__STALE, "one numbering");

static double renewal_seconds(const paramd_group *group)
{
    return group->settings.lease_ms * 1e-3 / RENEWALS_A_LEASE;
}

enum paramd_code membership_ask(paramd_group *group, Paramd__GroupRequest request,
                                struct deadline deadline, enum paramd_outcome outcome,
                                struct call **answered, struct paramd_error *out)
{
    for (;;) {
        double left = deadline.at - LAST_ANSWER_SECONDS - clock_now();
        request.wait_ms =
            (uint32_t)(1000 * fmax(0, fmin(left, fmin(WAIT_SECONDS, renewal_seconds(group)))));
        struct call *call =
            call_shards(&group->control->engine, deadline_within(deadline, group->client->timeout),
                        OPERATION_GROUP, &request, 0, 1);
        if (call && outcome != PARAMD_NOT_APPLIED)
            call_set_outcome(call, outcome);
        if (call && !call->messages->code && answer_of(call)->waiting && !request.wait_ms) {
            struct error error;
            error_set(&error, ERROR_TIMEOUT,
                      "group '%s': still waiting for other workers after %g s", group->name,
                      deadline.timeout);
            message_fail(call->messages, &error);
        }
        enum paramd_code code = call_result(&group->control->engine, call, out);
        *answered = call && !code && !answer_of(call)->waiting ? call : NULL;
        if (*answered)
            return PARAMD_OK;
        call_free(call);
        if (code)
            return code;
    }
}

static enum paramd_code tell(paramd_group *group, Paramd__GroupRequest__Action action,
                             double timeout, struct paramd_error *out)
{
    Paramd__GroupRequest request = group->identity;
    request.action = action;
    return call_finish(&group->control->engine,
                       call_shards(&group->control->engine, deadline_after(timeout),
                                   OPERATION_GROUP, &request, 0, 1),
                       out);
}

/* It never waits for an answer. What went wrong, the next step finds out too. */
static void *renew_lease(void *argument)
{
    paramd_group *group = argument;
    Paramd__GroupRequest request = group->identity;
    request.action = PARAMD__GROUP_REQUEST__ACTION__RENEW;
    struct call *call = NULL;
    for (bool leaving = false; !leaving;) {
        double due = clock_now() + renewal_seconds(group);
        pthread_mutex_lock(&group->mutex);
        while (!(leaving = group->leaving) && clock_now() < due)
            clock_cond_wait(&group->changed, &group->mutex, due);
        pthread_mutex_unlock(&group->mutex);
        if (call)
            engine_cancel(&group->control->engine, call);
        call_free(call);
        call = leaving
                   ? NULL
                   : call_prepare(client_map(group->control), deadline_after(LIMIT_GROUP_SECONDS),
                                  OPERATION_GROUP, &request, 0, 1, NULL);
        if (call)
            engine_submit(&group->control->engine, call);
    }
    return NULL;
}

static bool read_options(const struct paramd_group_options *options, paramd_group *group,
                         struct error *error)
{
    double lease = DEFAULT_LEASE_SECONDS;
    double step_timeout = DEFAULT_STEP_SECONDS;
    if (!check_reserved(options, error) ||
        !text_check("a group's name", options->name, LIMIT_NAME_BYTES, error) ||
        !seconds_read(options->lease, "lease", &lease, error) ||
        !seconds_read(options->step_timeout, "step_timeout", &step_timeout, error))
        return false;
    char host[HOST_NAME_MAX + 1] = "";
    gethostname(host, sizeof host - 1);
    snprintf(group->process, sizeof group->process, "%s:%d", host, getpid());
    snprintf(group->name, sizeof group->name, "%s", options->name);

    Paramd__GroupSettings *settings = &group->settings;
    paramd__group_settings__init(settings);
    settings->size = options->size;
    settings->mode = (Paramd__GroupSettings__Mode)options->mode;
    settings->staleness = options->staleness;
    settings->lease_ms = (uint32_t)lround(lease * 1000);
    settings->step_timeout_ms = (uint32_t)lround(step_timeout * 1000);
    Paramd__GroupRequest *identity = &group->identity;
    paramd__group_request__init(identity);
    identity->group = group->name;
    identity->settings = settings;
    identity->rank = options->rank;
    identity->member = random_id();
    identity->process = group->process;
    return true;
}

static enum paramd_code enter(paramd_group *group, struct paramd_error *out)
{
    paramd_client *client = group->client;
    enum paramd_code code = client_connect_beside(client, &group->control, out);
    if (!code)
        code = tell(group, PARAMD__GROUP_REQUEST__ACTION__JOIN, client->timeout, out);
    if (code)
        return code;
    pthread_mutex_init(&group->mutex, NULL);
    clock_cond_init(&group->changed);
    struct error error;
    return thread_start(&group->renewer, renew_lease, group, &error) ? PARAMD_OK
                                                                     : report(&error, out);
}

enum paramd_code membership_join(paramd_client *client, const struct paramd_group_options *options,
                                 paramd_group **group, struct paramd_error *error)
{
    *group = NULL;
    paramd_group *fresh = calloc(1, sizeof *fresh);
    if (!fresh)
        return report_no_memory(error);
    fresh->client = client;
    struct error problem;
    enum paramd_code code =
        read_options(options, fresh, &problem) ? enter(fresh, error) : report(&problem, error);
    if (code) {
        paramd_close(fresh->control);
        free(fresh);
    } else {
        *group = fresh;
    }
    return code;
}

enum paramd_code paramd_leave(paramd_group *group, struct paramd_error *error)
{
    if (!group)
        return PARAMD_OK;
    struct error problem;
    if (!check_not_forked(&problem))
        return report(&problem, error);
    pthread_mutex_lock(&group->mutex);
    group->leaving = true;
    pthread_cond_signal(&group->changed);
    pthread_mutex_unlock(&group->mutex);
    pthread_join(group->renewer, NULL);
    enum paramd_code code = tell(group, PARAMD__GROUP_REQUEST__ACTION__LEAVE,
                                 fmin(LEAVE_SECONDS, group->client->timeout), error);
    paramd_close(group->control);
    free(group);
    return code == PARAMD_CONFLICT ? PARAMD_OK : code; /* its rank is another's, so it has left */
}
