#include "server/shard/alter.h"

#include <inttypes.h>
#include <math.h>
#include <xxhash.h>

#include "server/shard/commit.h"
#include "server/shard/sync.h"
#include "server/store/freeze.h"
#include "server/store/quota.h"
#include "server/store/redefinition.h"

enum { SETS_STEP = 1 }; /* in a struct pending. Any step count finishes what another began */

struct draft {
    struct definition definition;
    struct progress progress;
    struct alteration alteration;
    uint64_t identity; /* for a struct pending */
    bool is_same;
};

static uint64_t identity_of(const struct definition *definition, bool keeps_slots)
{
    const double *option = definition->optimizer.option;
    return XXH64(option, OPTION_COUNT * sizeof *option, definition->fingerprint + keeps_slots) | 2;
}

static bool check_may_follow(const struct progress *progress, uint64_t identity,
                             struct error *error)
{
    const struct rule *rule = progress->optimizer.rule;
    if (!progress->pending.is_applied || progress->pending.alteration == identity)
        return true;
    if (progress->pending.alteration == SETS_STEP)
        return fail(error, ERROR_CONFLICT,
                    "setting its step count was left unfinished; set that again first");
    return fail(error, ERROR_CONFLICT,
                "a switch to %s was left unfinished; repeat that first, with the same options and "
                "keep_slots",
                rule ? rule->name : "no rule");
}

/* ftrl works the weights out from its slots, so with fresh ones its first push would wipe them. */
static bool check_weights_stay(const struct progress *now, const struct rule *next,
                               bool keeps_slots, struct error *error)
{
    const struct rule *rule = now->optimizer.rule;
    return !next || !next->sets_weights || !rule || !now->step || (rule == next && keeps_slots) ||
           fail(error, ERROR_INVALID,
                "%s computes the weights from its slots, so with fresh slots it would discard what "
                "%" PRIu64 " steps have trained; %sto accept that, set the step count to 0 first",
                next->name, now->step, rule == next ? "use keep_slots, or " : "");
}

static bool make_draft(struct variable *variable, const struct alter_request *request,
                       struct draft *draft, struct error *error)
{
    const struct progress now = variable_progress(variable);
    *draft = (struct draft){variable->definition,
                            now,
                            {variable, NULL, &draft->progress, request->keeps_slots},
                            SETS_STEP};
    if (request->rule) {
        if (!redefine(&draft->definition, &draft->progress, request->rule, request->options,
                      request->option_count, error))
            return false;
        draft->identity = identity_of(&draft->definition, request->keeps_slots);
        draft->is_same =
            definition_check_same(&variable->definition, &draft->definition, &(struct error){0});
        if (draft->is_same)
            draft->progress = now;
        else
            draft->alteration.definition = &draft->definition;
    }
    /* Once it is frozen for this switch, another shard may have applied it. */
    bool is_decided = !draft->alteration.definition || now.pending.alteration == draft->identity;
    return check_may_follow(&now, draft->identity, error) &&
           (is_decided || check_weights_stay(&now, draft->definition.optimizer.rule,
                                             request->keeps_slots, error));
}

static void commit_freeze(struct shard *shard, struct variable *variable, struct pending pending,
                          struct alterer alterer)
{
    shard_commit(shard, &(struct record){RECORD_FREEZE, .freeze = {variable, pending, alterer}});
}

/* Only if the token is the alterer's. */
static void dismiss(struct shard *shard, struct variable *variable, uint64_t token,
                    bool stays_frozen)
{
    pthread_mutex_lock(&variable->progress_mutex);
    if (variable->alterer.token == token)
        commit_freeze(shard, variable,
                      stays_frozen ? variable->progress.pending : (struct pending){0},
                      (struct alterer){0});
    pthread_mutex_unlock(&variable->progress_mutex);
}

static bool is_anothers(struct shard *shard, struct variable *variable, uint64_t token)
{
    struct alterer alterer = variable_alterer(variable);
    return alterer.token != token && alterer.expires > shard->store.config.clock();
}

/* It holds up no push, so workers can make a switch that has been made, or be refused, freely. */
static bool check(struct shard *shard, struct variable *variable,
                  const struct alter_request *request, struct alter_result *result,
                  struct error *error)
{
    struct store *store = &shard->store;
    struct draft draft;
    if (!make_draft(variable, request, &draft, error))
        return false;
    if (draft.is_same && !variable->is_frozen) {
        result->state = ALTER_SAME;
        return true;
    }
    result->state = variable->saves ? ALTER_BUSY : ALTER_DONE;
    keyed_hold(variable->keyed);
    struct alteration_cost cost = alteration_cost(store, &draft.alteration);
    keyed_release(variable->keyed);
    return variable->is_frozen ||
           ((!cost.bytes || memory_check_fits(&store->memory, cost.bytes, error)) &&
            quota_claim_more(store, variable, cost.quota_bytes, true, error));
}

static bool freeze(struct shard *shard, struct variable *variable,
                   const struct alter_request *request, struct alter_result *result,
                   struct error *error)
{
    struct store *store = &shard->store;
    struct draft draft;
    if (!make_draft(variable, request, &draft, error))
        return false;
    if (draft.is_same && !variable->is_frozen && !request->insists) {
        result->state = ALTER_SAME;
        return true;
    }
    uint64_t earlier = variable_alterer(variable).token;
    if (earlier) /* so that what it set aside is free */
        dismiss(shard, variable, earlier, true);
    struct alteration_cost cost = alteration_cost(store, &draft.alteration);
    if (cost.bytes && !memory_reserve(&store->memory, cost.bytes, error))
        return false;
    if (!quota_claim_more(store, variable, cost.quota_bytes, false, error)) {
        store->memory.used_bytes -= cost.bytes;
        return false;
    }
    struct alterer alterer = {request->token, request->client,
                              store->config.clock() + request->hold_seconds, cost.bytes};
    pthread_mutex_lock(&variable->progress_mutex);
    commit_freeze(shard, variable,
                  (struct pending){draft.identity, variable->progress.pending.is_applied}, alterer);
    pthread_mutex_unlock(&variable->progress_mutex);
    return true;
}

static void choose_step(const struct variable *variable, const struct alter_request *request,
                        struct draft *draft)
{
    uint64_t step = !request->rule || request->keeps_slots ? request->step : 0;
    bool carries_on =
        request->rule && request->keeps_slots &&
        rules_are_twins(draft->definition.optimizer.rule, variable->definition.optimizer.rule);
    if (draft->is_same)
        return;
    if (!carries_on) {
        progress_set_step(&draft->progress, step);
    } else if (step != draft->progress.step) { /* the new options did not make those steps */
        draft->progress.step = step;
        draft->progress.carried = request->carried;
    }
}

static bool apply(struct shard *shard, struct variable *variable,
                  const struct alter_request *request, struct error *error)
{
    struct draft draft;
    if (!make_draft(variable, request, &draft, error))
        return false;
    struct progress *progress = &draft.progress;
    if (variable_alterer(variable).token != request->token ||
        progress->pending.alteration != draft.identity)
        return fail(error, ERROR_ABORTED, "it is not frozen for this alteration");
    if (progress->pending.is_applied && progress->altered_at == request->revision)
        return true;
    if (request->revision <= progress->revision || request->revision > LIMIT_COUNT)
        return fail(error, ERROR_INVALID,
                    "the revision must be above %" PRIu64 ", and at most %" PRIu64,
                    progress->revision, LIMIT_COUNT);
    choose_step(variable, request, &draft);
    progress->revision = progress->altered_at = request->revision;
    progress->pending.is_applied = true;

    struct device *device = shard->store.config.device;
    struct batch *batch = device->begin(device, error);
    bool ok = batch && alteration_prepare(&shard->store, batch, &draft.alteration, error);
    if (ok)
        shard_commit(shard, &(struct record){RECORD_ALTER, .alteration = &draft.alteration});
    if (batch)
        device->end(batch);
    return ok;
}

static bool run_phase(struct shard *shard, struct variable *variable,
                      const struct alter_request *request, double arrived,
                      struct alter_result *result, struct error *error)
{
    if (request->phase == ALTER_END) {
        struct progress now = variable_progress(variable);
        bool is_half_made = now.pending.is_applied && now.altered_at != request->revision;
        dismiss(shard, variable, request->token, request->unfinished || is_half_made);
        return true;
    }
    result->state = ALTER_BUSY;
    if (request->phase != ALTER_APPLY && is_anothers(shard, variable, request->token))
        return true;
    if (request->phase == ALTER_CHECK)
        return check(shard, variable, request, result, error);
    if (!catalog_take_alone(&shard->store, variable))
        return true;
    result->state = ALTER_DONE;
    bool ok = true;
    if (request->phase == ALTER_APPLY)
        ok = apply(shard, variable, request, error);
    else if (is_anothers(shard, variable, request->token) ||
             shard->store.config.clock() > arrived + request->hold_seconds)
        result->state = ALTER_BUSY; /* while it waited, another came or its own client gave up */
    else
        ok = freeze(shard, variable, request, result, error);
    catalog_share_again(variable);
    return ok;
}

static bool check_request(const struct alter_request *request, struct error *error)
{
    if ((unsigned)request->phase >= ALTER_PHASE_COUNT)
        return fail(error, ERROR_INVALID, "there is no phase number %u", request->phase);
    if (!request->token)
        return fail(error, ERROR_INVALID, "an alteration needs a token");
    if (!isfinite(request->carried))
        return fail(error, ERROR_INVALID, "carried must be finite, not %g", request->carried);
    return request->step <= LIMIT_COUNT ||
           fail(error, ERROR_INVALID, "a step is at most %" PRIu64 ", not %" PRIu64, LIMIT_COUNT,
                request->step);
}

bool shard_alter(struct shard *shard, const struct alter_request *request,
                 struct alter_result *result, struct error *error)
{
    *result = (struct alter_result){ALTER_DONE};
    double arrived = shard->store.config.clock();
    struct variable *variable =
        check_request(request, error) ? catalog_acquire(&shard->store, request->name, error) : NULL;
    if (!variable)
        return false;
    bool ok = run_phase(shard, variable, request, arrived, result, error);
    struct progress progress = variable_progress(variable);
    uint64_t serial = variable->serial;
    result->rule_digest = optimizer_digest(&variable->definition.optimizer);
    variable_release(&shard->store, variable);
    result->step = progress.step;
    result->carried = progress.carried;
    result->revision = progress.revision;
    result->is_applied = progress.pending.is_applied;
    result->has_staged = ok && request->phase == ALTER_FREEZE && shard_has_staged(shard, serial);
    return ok || fail_within(error, "variable '%s'", request->name);
}
