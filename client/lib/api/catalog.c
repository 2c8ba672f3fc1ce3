/*
 * Opening, describing, listing and changing variables, on the caller's thread. Every shard has
 * its own view of a variable, and a handle is given out only if they all agree.
 */
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "client/lib/api/alter.h"
#include "client/lib/api/boundary.h"
#include "client/lib/api/client.h"
#include "client/lib/api/definition.h"
#include "client/lib/api/edit.h"
#include "client/lib/api/shard_calls.h"
#include "common/clock.h"
#include "common/job.h"

enum { ALTERING_PAUSE_MICROSECONDS = 5000 };

/* One variable as each shard sees it: NULL where a shard lacks it. */
struct views {
    const Paramd__Variable *by_shard[LIMIT_SHARDS];
    uint32_t count;
    const Paramd__Variable *newest; /* with the most rows, and then the latest options */
};

static struct call *call_all(paramd_client *client, struct deadline deadline,
                             enum operation_id operation, const void *request)
{
    return call_shards(&client->engine, deadline, operation, request, 0, ALL_SHARDS);
}

static bool is_newer(const Paramd__Variable *view, const Paramd__Variable *other)
{
    uint64_t added = view->definition->added_rows, others = other->definition->added_rows;
    return added != others ? added > others : view->progress->revision > other->progress->revision;
}

static void views_add(struct views *views, const Paramd__Variable *view)
{
    views->by_shard[views->count++] = view;
    if (view && (!views->newest || is_newer(view, views->newest)))
        views->newest = view;
}

static bool check_complete(const struct views *views, struct error *error)
{
    const char *name = views->newest->definition->name;
    for (uint32_t shard = 0; shard < views->count; shard++)
        if (views->by_shard[shard] && views->by_shard[shard]->held)
            return fail(error, ERROR_NOT_FOUND, "variable '%s' is still being created", name);
    for (uint32_t shard = 0; shard < views->count; shard++) {
        const Paramd__Variable *view = views->by_shard[shard];
        if (!view)
            return fail(error, ERROR_NOT_FOUND,
                        "shard %u lacks variable '%s'; create it again to repair it", shard, name);
        if (!variable_has_been(views->newest, view))
            return fail(error, ERROR_CONFLICT,
                        "the shards have different definitions of variable '%s'; drop it", name);
    }
    return true;
}

static bool is_altering(const struct views *views)
{
    for (uint32_t shard = 0; shard < views->count; shard++)
        if (views->by_shard[shard] && views->by_shard[shard]->altering)
            return true;
    return false;
}

static uint64_t abandoned_edit(const struct views *views)
{
    for (uint32_t shard = 0; shard < views->count; shard++)
        if (views->by_shard[shard] && views->by_shard[shard]->abandoned_edit)
            return views->by_shard[shard]->abandoned_edit;
    return 0;
}

static bool has_other_rule(const Paramd__Variable *view, const Paramd__Variable *newest)
{
    return view->fingerprint != newest->fingerprint ||
           (view->rule_digest && newest->rule_digest && view->rule_digest != newest->rule_digest);
}

/* Of a complete variable: whether a shard has lost a switch, and yet one would take a push. */
static bool trains_under_two_rules(const struct views *views)
{
    bool differ = false, all_frozen = true;
    for (uint32_t shard = 0; shard < views->count; shard++) {
        differ |= views->by_shard[shard]->rule_digest != views->newest->rule_digest &&
                  has_other_rule(views->by_shard[shard], views->newest);
        all_frozen &= views->by_shard[shard]->frozen;
    }
    return differ && !all_frozen && !is_altering(views);
}

/* Whether an alteration has left it frozen, or a shard has lost a switch or a growth. */
static bool is_unfinished(const struct views *views)
{
    for (uint32_t shard = 0; shard < views->count; shard++)
        if (views->by_shard[shard] && (views->by_shard[shard]->frozen ||
                                       has_other_rule(views->by_shard[shard], views->newest)))
            return !is_altering(views);
    return false;
}

/* In the middle of a switch or a growth, every shard knows the fingerprint from before it. */
static const Paramd__Variable *view_for_all(const struct views *views)
{
    for (uint32_t shard = 0; shard < views->count; shard++)
        if (views->by_shard[shard] &&
            views->by_shard[shard]->fingerprint != views->newest->fingerprint)
            return views->by_shard[shard];
    return views->newest;
}

static bool describe(struct arena *arena, const struct views *views, struct paramd_description *out)
{
    const Paramd__Variable *newest = views->newest;
    uint64_t *shard_rows = arena_zeros(arena, views->count, sizeof *shard_rows);
    struct slot_list slots;
    if (!slots_read(arena, newest, &slots))
        return false;
    struct error ignored;
    *out = (struct paramd_description){
        .definition = definition_read(arena, newest->definition),
        .options = options_read(arena, newest->progress->options, newest->progress->n_options),
        .option_count = newest->progress->n_options,
        .slots = slots.names,
        .slot_widths = slots.widths,
        .slot_count = slots.count,
        .shard_rows = shard_rows,
        .shard_count = views->count,
        .complete = check_complete(views, &ignored) && !is_unfinished(views),
        .least_step = UINT64_MAX,
        .slot_nonnegative = slots.nonnegative,
        .first_name =
            arena_string(arena, newest->definition->first_name[0] ? newest->definition->first_name
                                                                  : newest->definition->name),
    };
    for (uint32_t shard = 0; shard_rows && shard < views->count; shard++) {
        const Paramd__Variable *view = views->by_shard[shard];
        if (!view)
            continue;
        shard_rows[shard] = view->local_rows;
        out->memory_bytes += view->local_bytes;
        if (view->progress->step > out->step) {
            out->step = view->progress->step;
            out->carried = view->progress->carried;
        }
        /* A shard counts the pushes to a variable that is whole on one only if it is that one. */
        bool counts = view->local_rows || view->placement->block_shift != WHOLE_BLOCK_SHIFT;
        if (counts && view->progress->step < out->least_step)
            out->least_step = view->progress->step;
    }
    out->least_step = out->least_step < out->step ? out->least_step : out->step;
    return shard_rows && out->definition && out->options && out->first_name;
}

/* The views live in *call, which the caller frees whatever the result. */
static enum paramd_code fetch_views(paramd_client *client, const char *name, struct call **call,
                                    struct views *views, struct paramd_error *out)
{
    struct error error;
    if (!name_check(name, &error))
        return report(&error, out);
    Paramd__DescribeRequest request = PARAMD__DESCRIBE_REQUEST__INIT;
    request.variable = (char *)name;
    *call = call_all(client, deadline_after(client->timeout), OPERATION_DESCRIBE, &request);
    if (!*call)
        return report_no_memory(out);
    call_tolerate(*call, ERROR_NOT_FOUND);
    enum paramd_code code = call_result(&client->engine, *call, out);
    for (struct message *message = (*call)->messages; !code && message; message = message->next) {
        const Paramd__DescribeReply *reply = message->reply;
        if (reply && !variable_check(reply->variable, &error))
            return report(&error, out);
        views_add(views, reply ? reply->variable : NULL);
    }
    return code;
}

/* Waits out an alteration or an edit, so that the handle can push. The shards may also have
 * answered on either side of one. */
static enum paramd_code fetch_settled_views(paramd_client *client, const char *name,
                                            struct call **call, struct views *views,
                                            struct paramd_error *out)
{
    struct deadline deadline = deadline_after(client->timeout);
    for (bool is_first = true;; is_first = false) {
        enum paramd_code code = fetch_views(client, name, call, views, out);
        if (code || !views->newest || clock_now() >= deadline.at ||
            !(is_altering(views) || (is_first && is_unfinished(views))))
            return code;
        code = edit_help_settle(client, abandoned_edit(views), out);
        call_free(*call);
        *call = NULL;
        *views = (struct views){0};
        if (code)
            return code;
        usleep(ALTERING_PAUSE_MICROSECONDS);
        struct error error;
        if (engine_interrupted(&client->engine)) {
            error_set(&error, ERROR_CANCELLED, "the call was cancelled");
            return report(&error, out);
        }
    }
}

enum paramd_code paramd_open(paramd_client *client, const char *name, paramd_variable **variable,
                             struct paramd_error *error)
{
    struct call *call = NULL;
    struct views views = {0};
    struct error problem;
    *variable = NULL;
    enum paramd_code code = fetch_settled_views(client, name, &call, &views, error);
    bool complete = !code && views.newest && check_complete(&views, &problem);
    if (complete && trains_under_two_rules(&views))
        code = freeze_if_rules_differ(client, name, error);
    if (!code && views.newest) {
        *variable = complete ? handle_get(&client->handles, view_for_all(&views)) : NULL;
        for (uint32_t shard = 0; *variable && shard < views.count; shard++)
            handle_skip_draws(*variable, views.by_shard[shard]);
        if (!*variable)
            code = complete ? report_no_memory(error) : report(&problem, error);
    }
    call_free(call);
    return code;
}

enum paramd_code paramd_describe(paramd_client *client, const char *name,
                                 struct paramd_description **description,
                                 struct paramd_error *error)
{
    struct call *call = NULL;
    struct views views = {0};
    struct paramd_description *result = NULL;
    enum paramd_code code = fetch_views(client, name, &call, &views, error);
    if (!code && views.newest) {
        result = result_new(sizeof *result);
        if (!result || !describe(result_arena(result), &views, result))
            code = report_no_memory(error);
    }
    call_free(call);
    if (code)
        paramd_free(result);
    *description = code ? NULL : result;
    return code;
}

/* A listing as it grows. Each round takes a page from every shard, and merges them by name. */
struct lister {
    struct arena *arena;
    const struct paramd_description **variables; /* from malloc */
    size_t count;
    const char *job; /* empty for all */
    const char *after;
    bool more;
};

/* The views of the next name, unless some shard's next page might still hold an earlier one. */
static bool next_views(const struct call *call, size_t *taken, struct views *views, bool *more)
{
    const char *least = NULL;
    for (const struct message *message = call->messages; message; message = message->next) {
        const Paramd__ListReply *page = message->reply;
        size_t at = taken[message->shard];
        if (at == page->n_variables && page->more) {
            *more = true;
            return false;
        }
        const char *name = at < page->n_variables ? page->variables[at]->definition->name : NULL;
        if (name && (!least || strcmp(name, least) < 0))
            least = name;
    }
    *views = (struct views){0};
    for (const struct message *message = call->messages; least && message;
         message = message->next) {
        const Paramd__ListReply *page = message->reply;
        size_t *at = &taken[message->shard];
        bool has =
            *at < page->n_variables && strcmp(page->variables[*at]->definition->name, least) == 0;
        views_add(views, has ? page->variables[(*at)++] : NULL);
    }
    return views->newest;
}

static bool merge_pages(struct lister *lister, const struct call *call, struct error *error)
{
    size_t most = lister->count + 1;
    for (const struct message *message = call->messages; message; message = message->next) {
        const Paramd__ListReply *page = message->reply;
        for (size_t i = 0; i < page->n_variables; i++, most++)
            if (!variable_check(page->variables[i], error))
                return false;
    }
    void *grown = reallocarray(lister->variables, most, sizeof *lister->variables);
    if (!grown)
        return fail_no_memory(error);
    lister->variables = grown;

    size_t taken[LIMIT_SHARDS] = {0};
    lister->more = false;
    for (struct views views; next_views(call, taken, &views, &lister->more);) {
        const char *name = views.newest->definition->name;
        if (!job_has(lister->job, name) && strncmp(name, lister->job, strlen(lister->job)) == 0 &&
            (uint8_t)name[strlen(lister->job)] < '/') {
            lister->after = arena_string(lister->arena, name); /* it comes before the job's */
            if (!lister->after)
                return fail_no_memory(error);
            continue;
        }
        if (!job_has(lister->job, name)) {
            lister->more = false;
            break;
        }
        struct paramd_description *description = arena_array(lister->arena, 1, sizeof *description);
        if (!description || !describe(lister->arena, &views, description))
            return fail_no_memory(error);
        lister->variables[lister->count++] = description;
        lister->after = description->definition->name;
    }
    return true;
}

static enum paramd_code list(paramd_client *client, const char *job, struct paramd_listing *listing,
                             struct paramd_error *out)
{
    struct deadline deadline = deadline_after(client->timeout);
    struct lister lister = {result_arena(listing), .job = job, .after = job, .more = true};
    enum paramd_code code = PARAMD_OK;
    while (!code && lister.more) {
        Paramd__ListRequest request = PARAMD__LIST_REQUEST__INIT;
        request.after = (char *)lister.after;
        struct call *call = call_all(client, deadline, OPERATION_LIST, &request);
        struct error error;
        code = call_result(&client->engine, call, out);
        if (!code && !merge_pages(&lister, call, &error))
            code = report(&error, out);
        call_free(call);
    }
    listing->count = lister.count;
    listing->variables =
        arena_copy(lister.arena, lister.variables, lister.count, sizeof *lister.variables);
    free(lister.variables);
    return code || listing->variables ? code : report_no_memory(out);
}

enum paramd_code paramd_list(paramd_client *client, struct paramd_listing **listing,
                             struct paramd_error *error)
{
    return paramd_job_list(client, NULL, listing, error);
}

enum paramd_code paramd_job_list(paramd_client *client, const char *job,
                                 struct paramd_listing **listing, struct paramd_error *error)
{
    job_text name = "";
    struct error problem;
    *listing = NULL;
    if (job && !job_read(job, name, &problem))
        return report(&problem, error);
    struct paramd_listing *result = result_new(sizeof *result);
    enum paramd_code code = result ? list(client, name, result, error) : report_no_memory(error);
    if (code)
        paramd_free(result);
    *listing = code ? NULL : result;
    return code;
}

static const Paramd__Progress *progress_after(const struct message *message)
{
    static const Paramd__Progress none = PARAMD__PROGRESS__INIT;
    const Paramd__Progress *progress = ((const Paramd__SetReply *)message->reply)->progress;
    return progress ? progress : &none;
}

/* If a switch has cost only the reply, it asks again with nothing to set. */
static struct call *set_on_first(paramd_client *client, struct deadline deadline,
                                 Paramd__SetRequest request)
{
    for (;;) {
        struct call *call =
            call_prepare(client_map(client), deadline, OPERATION_SET, &request, 0, 1, NULL);
        if (call)
            engine_run(&client->engine, call);
        if (!call_wants_repeating(call))
            return call;
        request.n_options = call->messages->in_doubt ? 0 : request.n_options;
        call_free(call);
    }
}

/*
 * Shard 0 numbers the change and the others follow, so that racing changes end the same on all.
 * `ahead` is set to the highest revision for which a shard ignored it.
 */
static enum paramd_code set_everywhere(paramd_client *client, struct deadline deadline,
                                       Paramd__SetRequest request, uint64_t *ahead,
                                       struct paramd_error *out)
{
    struct call *first = set_on_first(client, deadline, request);
    if (first)
        first->began_before = *ahead;
    enum paramd_code code = call_result(&client->engine, first, out);
    if (!first || code) {
        call_free(first);
        return code;
    }
    const Paramd__Progress *now = progress_after(first->messages);
    request.options = now->options;
    request.n_options = now->n_options;
    request.revision = now->revision;
    struct call *rest =
        call_shards(&client->engine, deadline, OPERATION_SET, &request, 1, ALL_SHARDS);
    if (rest)
        rest->began_before = true;
    for (const struct message *message = rest ? rest->messages : NULL; message;
         message = message->next) {
        uint64_t revision = message->code ? 0 : progress_after(message)->revision;
        if (revision > request.revision && revision > *ahead)
            *ahead = revision;
    }
    call_free(first);
    return call_finish(&client->engine, rest, out);
}

/* A shard is ahead after a racing change, or one sent to it alone. Shard 0's options then win. */
static enum paramd_code set_and_catch_up(paramd_client *client, Paramd__SetRequest request,
                                         struct paramd_error *out)
{
    struct deadline deadline = deadline_after(client->timeout);
    uint64_t ahead = 0;
    enum paramd_code code = set_everywhere(client, deadline, request, &ahead, out);
    if (code || !ahead)
        return code;
    request.n_options = 0;
    request.revision = ahead;
    return set_everywhere(client, deadline, request, &ahead, out);
}

enum paramd_code paramd_set(paramd_client *client, const char *name,
                            const struct paramd_option *options, size_t option_count,
                            struct paramd_error *error)
{
    struct arena arena = {0};
    struct error problem;
    Paramd__SetRequest request = PARAMD__SET_REQUEST__INIT;
    request.variable = (char *)name;
    request.options = options_write(&arena, options, option_count, &problem);
    request.n_options = option_count;
    enum paramd_code code = request.options && name_check(name, &problem)
                                ? set_and_catch_up(client, request, error)
                                : report(&problem, error);
    arena_free(&arena);
    return code;
}
