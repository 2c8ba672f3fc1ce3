#include "server/checkpoint/load.h"

#include "common/job.h"
#include "server/base/allocator.h"
#include "server/checkpoint/jobs.h"
#include "server/checkpoint/load_rows.h"
#include "server/checkpoint/offsite.h"
#include "server/shard/sync.h"
#include "server/store/finite.h"

struct load {
    struct reader *reader;
    struct restore restore;
    /* By variable of the manifest: the name that it gets, or NULL. Each has a target, in turn. */
    const char **chosen;
};

static void load_free(struct load *load)
{
    restore_release(&load->restore);
    free(load->restore.targets);
    free(load->chosen);
}

static bool add_target(struct load *load, struct load_choice choice,
                       const struct saved_variable *saved, const char *name, struct error *error)
{
    if (!choice_makes_variables(choice))
        return restore_add(&load->restore, &saved->definition, &saved->progress, error);
    job_member_name moved;
    if (choice.into_job)
        job_move_name(name, choice.job ? choice.job : "", choice.into_job, moved);
    return restore_add_as(&load->restore, &saved->definition, &saved->progress,
                          choice.into_job ? moved : name, error);
}

static bool find_targets(struct load *load, struct load_choice choice, struct error *error)
{
    const struct manifest *manifest = load->reader->manifest;
    if (!(load->chosen = calloc(manifest->variable_count + 1, sizeof *load->chosen)) ||
        !(load->restore.targets =
              calloc(manifest->variable_count + 1, sizeof *load->restore.targets)))
        return fail_no_memory(error);
    for (size_t i = 0; i < choice.variables.count; i++) {
        const struct saved_variable *saved = manifest_find(manifest, choice.variables.names[i]);
        if (!saved)
            return fail(error, ERROR_NOT_FOUND, "it has no variable '%.*s'", LIMIT_NAME_BYTES,
                        choice.variables.names[i]);
        const char **chosen = &load->chosen[saved - manifest->variables];
        if (*chosen && choice.into.names)
            return fail(error, ERROR_INVALID, "variable '%s' is named twice",
                        saved->definition.name);
        *chosen = choice.into.names ? choice.into.names[i] : saved->definition.name;
    }
    for (size_t i = 0; i < manifest->variable_count; i++) {
        const struct saved_variable *saved = &manifest->variables[i];
        if (!choice.variables.names)
            load->chosen[i] = saved->definition.name;
        if (load->chosen[i] && !add_target(load, choice, saved, load->chosen[i], error))
            return false;
    }
    return load->restore.count || !choice_makes_variables(choice) ||
           fail(error, ERROR_NOT_FOUND, "it has no variables");
}

static bool read_targets(struct load *load, enum rows_action action, struct error *error)
{
    const struct manifest *manifest = load->reader->manifest;
    struct row_source source = {load->restore.shard, load->reader, load->restore.weights_only};
    row_source_init(&source);
    struct restore_target *target = load->restore.targets;
    for (size_t i = 0; i < manifest->variable_count; i++)
        if (load->chosen[i] &&
            !rows_read(&source, &manifest->variables[i], target++, action, error))
            return false;
    struct reader *reader = load->reader;
    return action != ROWS_NAME_FILES ||
           ((!reader->offsite ||
             offsite_fetch(*reader->offsite, manifest, source.needed, reader->progress, error)) &&
            reader_open(reader, source.needed, error));
}

/* The manifest's count is the cluster's, so this shard must count its own. */
static bool note_not_finite(const struct load *load, struct error *error)
{
    const struct manifest *manifest = load->reader->manifest;
    const struct restore_target *target = load->restore.targets;
    for (size_t i = 0; i < manifest->variable_count; target += load->chosen[i++] != NULL)
        if (load->chosen[i] && manifest->variables[i].not_finite &&
            !variable_count_not_finite(&load->restore.shard->store, target->variable, error))
            return false;
    return true;
}

/* What is quick to check comes first. That also gives the total for the progress. Free it anyway.
 */
static bool load_begin(struct load *load, struct shard *shard, struct reader *reader,
                       struct load_choice choice, struct error *error)
{
    *load = (struct load){reader,
                          {shard, choice.weights_only, choice_is_everything(choice),
                           .job = choice_makes_variables(choice) ? NULL : choice.job}};
    reader->progress->done_bytes = reader->progress->total_bytes = 0;
    return find_targets(load, choice, error) && read_targets(load, ROWS_NAME_FILES, error) &&
           read_targets(load, ROWS_CHECK_SHAPES, error);
}

bool load_verify(struct shard *shard, struct reader *reader, struct load_choice choice,
                 bool must_fit, struct error *error)
{
    struct load load;
    bool ok = load_begin(&load, shard, reader, choice, error) &&
              read_targets(&load, ROWS_VERIFY, error) &&
              (!must_fit || restore_check_fit(&load.restore, error));
    load_free(&load);
    return ok;
}

bool load_apply(struct shard *shard, struct reader *reader, struct load_choice choice,
                struct error *error)
{
    struct load load;
    bool ok = load_begin(&load, shard, reader, choice, error);
    if (ok) {
        /* First, so that the old and the new are never in memory together. */
        if (!choice.job)
            shard_discard_staged(shard);
        restore_make_way(&load.restore);
        allocator_give_back();
    }
    ok = ok && restore_install(&load.restore, error) && read_targets(&load, ROWS_LOAD, error) &&
         note_not_finite(&load, error) &&
         (choice.job || jobs_from_json(shard, json_object_get(reader->manifest->json, "jobs"),
                                       JOB_QUOTAS, error));
    load_free(&load);
    return ok;
}

bool load_prepare_edit(struct shard *shard, struct reader *reader, struct load_choice choice,
                       uint64_t edit, struct error *error)
{
    struct load load;
    bool ok = load_begin(&load, shard, reader, choice, error) &&
              restore_install_hidden(&load.restore, edit, error) &&
              read_targets(&load, ROWS_LOAD, error) && note_not_finite(&load, error) &&
              restore_finish_hidden(&load.restore, error);
    load_free(&load);
    return ok;
}
