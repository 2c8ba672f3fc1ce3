/* Create, Commit, Describe, List, Set, Alter, Edit and Drop. */
#include "server/rpc/scope.h"
#include "server/shard/alter.h"
#include "server/shard/edits.h"
#include "server/shard/history.h"
#include "server/shard/jobs.h"
#include "server/shard/pending_edits.h"
#include "server/shard/variables.h"
#include "server/store/name.h"

/* The store's enums are numbered as the wire's, so that they convert by a cast. */
_Static_assert((int)DTYPE_BF16 == PARAMD__DTYPE__BFLOAT16, "dtype");
_Static_assert((int)LOCKING_HOGWILD == PARAMD__LOCKING__HOGWILD, "locking");
_Static_assert((int)LAYOUT_SPREAD == PARAMD__LAYOUT__SPREAD, "layout");
_Static_assert((int)INIT_VALUES == PARAMD__INITIALIZER__KIND__VALUES, "initializer");
_Static_assert((int)CREATE_BUSY == PARAMD__CREATE_REPLY__OUTCOME__BUSY, "outcome");
_Static_assert((int)ALTER_END == PARAMD__ALTER_REQUEST__PHASE__END, "phase");
_Static_assert((int)ALTER_BUSY == PARAMD__ALTER_REPLY__STATE__BUSY, "state");
_Static_assert((int)EDIT_DECIDE == PARAMD__EDIT_REQUEST__PHASE__DECIDE, "phase");
_Static_assert((int)EDIT_MAKE == PARAMD__EDIT_REQUEST__KIND__COPY, "kind");
_Static_assert((int)EDIT_ENDED == PARAMD__EDIT_REPLY__STATE__ENDED, "state");

static bool read_options(struct exchange *exchange, Paramd__Option *const *given, size_t count,
                         struct option_change *change)
{
    struct named_option *options = arena_array(&exchange->arena, count, sizeof *options);
    if (!options)
        return fail_no_memory(&exchange->error);
    for (size_t i = 0; i < count; i++) {
        options[i] = (struct named_option){given[i]->name};
        if (given[i]->value_case == PARAMD__OPTION__VALUE_TEXT)
            options[i].text = given[i]->text;
        else if (given[i]->value_case == PARAMD__OPTION__VALUE_NUMBER)
            options[i].number = given[i]->number;
        else
            return fail(&exchange->error, ERROR_INVALID, "the option '%s' has no value",
                        given[i]->name);
    }
    change->options = options;
    change->count = count;
    return true;
}

static bool read_progress(struct exchange *exchange, const Paramd__Progress *progress,
                          struct given_progress *out)
{
    *out = (struct given_progress){
        progress->step, progress->carried, {.revision = progress->revision}};
    return read_options(exchange, progress->options, progress->n_options, &out->change);
}

static bool read_definition(struct exchange *exchange, const Paramd__Definition *given,
                            struct definition *definition)
{
    struct error *error = &exchange->error;
    if (!given)
        return fail(error, ERROR_INVALID, "the request has no definition");
    if (!definition_set_name(definition, given->name, error))
        return false;
    definition->dtype = (enum dtype)given->dtype;
    definition->seed = given->seed;
    definition->locking = (enum locking)given->locking;
    definition->layout = (enum layout)given->layout;
    if (given->init) {
        definition->init.kind = (enum init_kind)given->init->kind;
        INITIALIZER_COPY_NUMBERS(&definition->init, given->init);
    }

    struct option_change options;
    return (definition_set_shape(definition, given->shape, given->n_shape, error) &&
            definition_set_past(definition, given->first_name, given->added_rows, error) &&
            read_options(exchange, given->options, given->n_options, &options) &&
            optimizer_init(&definition->optimizer, given->rule, definition->keyed, options.options,
                           options.count, error) &&
            definition_finish(definition, error)) ||
           fail_within(error, "variable '%s'", given->name);
}

/* Each of the write_ functions returns NULL if memory has run out. */
static Paramd__Option **write_options(struct arena *arena, const struct optimizer *optimizer,
                                      size_t *count)
{
    struct named_option options[OPTION_COUNT];
    *count = optimizer_list(optimizer, options);
    Paramd__Option **out = messages_new(arena, &paramd__option__descriptor, *count);
    for (size_t i = 0; out && i < *count; i++)
        option_fill(out[i], options[i].name, options[i].number, options[i].text);
    return out;
}

static Paramd__Progress *write_progress(struct arena *arena, const struct progress *progress)
{
    Paramd__Progress *out = message_new(arena, &paramd__progress__descriptor);
    if (!out)
        return NULL;
    out->step = progress->step;
    out->revision = progress->revision;
    out->draws = progress->draws;
    out->carried = progress->carried;
    out->options = write_options(arena, &progress->optimizer, &out->n_options);
    return out->options ? out : NULL;
}

static Paramd__Definition *write_definition(struct arena *arena,
                                            const struct definition *definition)
{
    Paramd__Definition *out = message_new(arena, &paramd__definition__descriptor);
    Paramd__Initializer *init = message_new(arena, &paramd__initializer__descriptor);
    if (!out || !init)
        return NULL;
    init->kind = (Paramd__Initializer__Kind)definition->init.kind;
    INITIALIZER_COPY_NUMBERS(init, &definition->init);
    out->init = init;
    out->name = arena_string(arena, definition->name);
    out->dtype = (Paramd__DType)definition->dtype;
    out->shape = arena_copy(arena, definition->shape, definition->rank, sizeof *out->shape);
    out->n_shape = definition->rank;
    out->seed = definition->seed;
    if (definition->optimizer.rule)
        out->rule = (char *)definition->optimizer.rule->name;
    out->options = write_options(arena, &definition->optimizer, &out->n_options);
    out->locking = (Paramd__Locking)definition->locking;
    out->layout = (Paramd__Layout)definition->layout;
    out->first_name = arena_string(arena, definition->first_name);
    out->added_rows = definition->added_rows;
    return out->name && out->first_name && out->shape && out->options ? out : NULL;
}

static Paramd__Variable *write_variable(struct exchange *exchange, const struct variable_view *view)
{
    struct arena *arena = &exchange->arena;
    const struct definition *definition = &view->definition;
    Paramd__Variable *out = message_new(arena, &paramd__variable__descriptor);
    if (!out)
        return NULL;
    out->definition = write_definition(arena, definition);
    out->progress = write_progress(arena, &view->progress);
    out->placement = message_new(arena, &paramd__placement__descriptor);
    struct named_slot slots[MAX_NAMED_SLOTS];
    out->n_slots = optimizer_slots(&definition->optimizer, slots);
    out->slots = messages_new(arena, &paramd__slot__descriptor, out->n_slots);
    Paramd__PushRules *push_rules = message_new(arena, &paramd__push_rules__descriptor);
    if (!out->definition || !out->progress || !out->placement || !out->slots || !push_rules)
        return NULL;
    out->placement->salt = definition->placement.salt;
    out->placement->block_shift = definition->placement.block_shift;
    for (size_t i = 0; i < out->n_slots; i++) {
        out->slots[i]->name = (char *)slots[i].spec.name;
        out->slots[i]->width = slots[i].role == SLOT_OF_ROW ? 1 : definition->width;
        out->slots[i]->nonnegative =
            optimizer_slot_is_nonnegative(&definition->optimizer, slots[i].spec.name);
    }
    PUSH_RULES_COPY(push_rules, &definition->push_rules);
    push_rules->unsplit = definition->push_rules.whole_tensor;
    out->push_rules = definition->optimizer.rule ? push_rules : NULL;
    out->fingerprint = definition->fingerprint;
    out->rule_digest = optimizer_digest(&definition->optimizer);
    out->init_key = definition->init.key;
    out->held = view->held;
    out->local_rows = view->local_rows;
    out->local_bytes = view->local_bytes;
    out->frozen = view->progress.pending.alteration != 0;
    bool is_kept = view->alterer_expires > exchange->service->shard->store.config.clock();
    out->altering = is_kept || view->progress.pending.edit.id;
    out->abandoned_edit = is_kept ? 0 : view->progress.pending.edit.id;
    const uint64_t *formers = view->progress.former_fingerprints;
    while (out->n_former_fingerprints < MAX_FORMER_FINGERPRINTS &&
           formers[out->n_former_fingerprints])
        out->n_former_fingerprints++;
    out->former_fingerprints =
        arena_copy(arena, formers, out->n_former_fingerprints, sizeof *formers);
    return out->former_fingerprints ? out : NULL;
}

/* A refusal would tell the client that nothing has changed. */
static bool fail_reply_lost(struct exchange *exchange)
{
    return fail(&exchange->error, ERROR_OUTCOME_UNKNOWN,
                "the change was made, but its result is lost: out of memory");
}

bool handle_create(struct exchange *exchange)
{
    const Paramd__CreateRequest *request = exchange->request;
    Paramd__CreateReply *reply = exchange->reply;
    struct create_request create = {.origin = exchange->origin,
                                    .hold_seconds = request->hold_ms / 1000.0};
    if (request->claim)
        create.claim = (struct claim){request->claim->creation, request->claim->attempt};
    struct create_result result;
    if (!read_definition(exchange, request->definition, &create.definition) ||
        !shard_create(exchange->service->shard, &create, &result, &exchange->error))
        return false;

    reply->outcome = (Paramd__CreateReply__Outcome)result.outcome;
    if (result.outcome == CREATE_BUSY) {
        reply->abandoned_edit = result.abandoned_edit;
        return true;
    }
    reply->variable = write_variable(exchange, &result.view);
    reply->claim = message_new(&exchange->arena, &paramd__claim__descriptor);
    if (!reply->variable || !reply->claim)
        return result.outcome == CREATE_CREATED ? fail_reply_lost(exchange)
                                                : fail_no_memory(&exchange->error);
    reply->claim->creation = result.claim.creation;
    reply->claim->attempt = result.claim.attempt;
    return true;
}

bool handle_commit(struct exchange *exchange)
{
    const Paramd__CommitRequest *request = exchange->request;
    struct shard *shard = exchange->service->shard;
    if (request->abandon) {
        shard_abandon_create(shard, request->variable, exchange->origin.client,
                             request->keep_claim);
        return true;
    }
    static const Paramd__Progress none = PARAMD__PROGRESS__INIT;
    struct given_progress progress;
    if (!read_progress(exchange, request->progress ? request->progress : &none, &progress) ||
        !shard_finish_create(shard, request->variable, exchange->origin.client, &progress,
                             &exchange->error))
        return false;
    if (progress.step)
        log_loss(shard_note_repair(shard, request->variable));
    return true;
}

bool handle_describe(struct exchange *exchange)
{
    const Paramd__DescribeRequest *request = exchange->request;
    Paramd__DescribeReply *reply = exchange->reply;
    struct variable_view view;
    if (!catalog_describe(&exchange->service->shard->store, request->variable, &view,
                          &exchange->error))
        return false;
    if (view.is_unseen)
        return fail(&exchange->error, ERROR_NOT_FOUND,
                    "there is no variable '%s' yet: a copy or a restore is making it",
                    request->variable);
    reply->variable = write_variable(exchange, &view);
    return reply->variable || fail_no_memory(&exchange->error);
}

enum { LIST_REPLY_BYTES = 1024 * LIMIT_LIST_PAGE };

static bool next_seen(const struct exchange *exchange, const char *after,
                      struct variable_view *view)
{
    struct store *store = &exchange->service->shard->store;
    bool found = catalog_next(store, after, view);
    while (found && (view->is_unseen || !scope_sees(exchange, view->definition.name)))
        found = catalog_next(store, view->definition.name, view);
    return found;
}

bool handle_list(struct exchange *exchange)
{
    const Paramd__ListRequest *request = exchange->request;
    Paramd__ListReply *reply = exchange->reply;
    if (exchange_admit_output(exchange, LIST_REPLY_BYTES, &exchange->error) != OUTPUT_ADMITTED)
        return false;
    reply->variables = arena_array(&exchange->arena, LIMIT_LIST_PAGE, sizeof *reply->variables);
    if (!reply->variables)
        return fail_no_memory(&exchange->error);
    const char *after = request->after;
    struct variable_view view;
    while ((reply->more = next_seen(exchange, after, &view)) &&
           reply->n_variables < LIMIT_LIST_PAGE) {
        Paramd__Variable *variable = write_variable(exchange, &view);
        if (!variable)
            return fail_no_memory(&exchange->error);
        reply->variables[reply->n_variables++] = variable;
        after = variable->definition->name;
    }
    return true;
}

bool handle_set(struct exchange *exchange)
{
    const Paramd__SetRequest *request = exchange->request;
    Paramd__SetReply *reply = exchange->reply;
    struct option_change change = {.revision = request->revision};
    struct progress progress;
    if (!read_options(exchange, request->options, request->n_options, &change) ||
        !shard_set(exchange->service->shard, &exchange->origin, request->variable, &change,
                   &progress, &exchange->error))
        return false;
    reply->progress = write_progress(&exchange->arena, &progress);
    return reply->progress || fail_reply_lost(exchange);
}

bool handle_alter(struct exchange *exchange)
{
    const Paramd__AlterRequest *request = exchange->request;
    Paramd__AlterReply *reply = exchange->reply;
    struct option_change given;
    if (!request->sets_rule && (request->rule[0] || request->n_options || request->keep_slots))
        return fail(&exchange->error, ERROR_INVALID, "rule, options and keep_slots need sets_rule");
    if (!read_options(exchange, request->options, request->n_options, &given))
        return false;
    struct alter_request alter = {.name = request->variable,
                                  .phase = (enum alter_phase)request->phase,
                                  .token = request->token,
                                  .client = exchange->origin.client,
                                  .rule = request->sets_rule ? request->rule : NULL,
                                  .options = given.options,
                                  .option_count = given.count,
                                  .keeps_slots = request->keep_slots,
                                  .step = request->step,
                                  .carried = request->carried,
                                  .hold_seconds = request->hold_ms / 1000.0,
                                  .insists = request->insists,
                                  .revision = request->revision,
                                  .unfinished = request->unfinished};
    struct alter_result result;
    if (!shard_alter(exchange->service->shard, &alter, &result, &exchange->error))
        return false;
    reply->state = (Paramd__AlterReply__State)result.state;
    reply->step = result.step;
    reply->carried = result.carried;
    reply->revision = result.revision;
    reply->rule_digest = result.rule_digest;
    reply->staged = result.has_staged;
    reply->applied = result.is_applied;
    return true;
}

bool handle_edit(struct exchange *exchange)
{
    const Paramd__EditRequest *request = exchange->request;
    Paramd__EditReply *reply = exchange->reply;
    struct shard *shard = exchange->service->shard;
    struct given_progress progress;
    struct edit_request edit = {.id = request->edit,
                                .phase = (enum edit_phase)request->phase,
                                .client = exchange->origin.client,
                                .scope = exchange->scope,
                                .hold_seconds = request->hold_ms / 1000.0,
                                .kind = (enum edit_kind)request->kind,
                                .variable = request->variable,
                                .new_name = request->new_name,
                                .rows = request->rows,
                                .count = request->count,
                                .progress = request->progress ? &progress : NULL,
                                .lease = request->lease};
    if (request->progress && !read_progress(exchange, request->progress, &progress))
        return false;
    struct edit_result result;
    pthread_mutex_lock(&shard->editing.mutex);
    edit.is_saving = exchange->storage && runner_is_busy(exchange->storage->runner);
    bool ok = shard_edit(shard, &edit, &result, &exchange->error);
    pthread_mutex_unlock(&shard->editing.mutex);
    if (!ok)
        return false;
    reply->state = (Paramd__EditReply__State)result.state;
    reply->obstacle = (char *)(result.obstacle ? result.obstacle : "");
    reply->abandoned_edit = result.abandoned_edit;
    reply->digest = result.digest;
    reply->lease = result.lease;
    bool has_copied =
        edit.phase == EDIT_PREPARE && edit.kind == EDIT_MAKE && result.state == EDIT_DONE;
    return !has_copied || (reply->progress = write_progress(&exchange->arena, &result.progress)) ||
           fail_no_memory(&exchange->error);
}

bool handle_drop(struct exchange *exchange)
{
    const Paramd__DropRequest *request = exchange->request;
    Paramd__DropReply *reply = exchange->reply;
    job_text job = "";
    if (request->job[0] && request->variable[0])
        return fail(&exchange->error, ERROR_INVALID, "a drop names a variable or a job, not both");
    if (request->job[0] && !check_job(request->job, job, &exchange->error))
        return false;
    struct shard *shard = exchange->service->shard;
    const char *name = request->job[0] ? NULL : request->variable;
    /* In the middle of a renaming, a drop would find its name on only some shards. */
    pthread_mutex_lock(&shard->editing.mutex);
    exchange->retryable = shard_is_renaming(shard, name, job);
    bool ok =
        exchange->retryable ? fail(&exchange->error, ERROR_UNAVAILABLE,
                                   "a renaming is under way; if that call has failed, repeat it")
        : name              ? shard_drop(shard, &exchange->origin, name, &exchange->error)
               : shard_drop_job(shard, &exchange->origin, job, &reply->variables, &exchange->error);
    pthread_mutex_unlock(&shard->editing.mutex);
    return ok;
}
