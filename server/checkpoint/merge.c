#include "server/checkpoint/merge.h"

#include "server/checkpoint/jobs.h"

struct merge {
    struct manifest *parts[LIMIT_SHARDS];
    size_t taken[LIMIT_SHARDS]; /* of each one's variables */
    uint32_t count;
};

static bool read_parts(struct merge *merge, const char *text, size_t bytes, struct error *error)
{
    for (const char *end = text + bytes; text < end && merge->count < LIMIT_SHARDS;) {
        size_t length = strnlen(text, (size_t)(end - text));
        if (!(merge->parts[merge->count] = manifest_parse(text, length, error)))
            return fail_within(error, "the part of shard %u", merge->count);
        merge->count++;
        text += length + 1;
    }
    bool whole = merge->count;
    for (uint32_t shard = 0; shard < merge->count; shard++)
        whole &= merge->parts[shard]->shard_count == merge->count &&
                 merge->parts[shard]->files[shard].name;
    return whole || fail(error, ERROR_INVALID, "a save needs one part from each shard, in order");
}

static bool check_parts_agree(const struct merge *merge, struct error *error)
{
    const struct cluster_map *map = &merge->parts[0]->map;
    bool has_chain = false, has_old_shard = false;
    for (uint32_t shard = 0; shard < merge->count; shard++) {
        const struct manifest *part = merge->parts[shard];
        if (memcmp(part->map.owners, map->owners, sizeof map->owners) != 0)
            return fail(error, ERROR_ABORTED, "shards 0 and %u disagree about the partitions",
                        shard);
        has_chain |= part->files[shard].base_count > 0;
        has_old_shard |= !part->cluster;
    }
    return !has_chain || !has_old_shard ||
           fail(error, ERROR_UNSUPPORTED,
                "a shard runs paramd 0.1, which cannot read an incremental save");
}

static const struct saved_variable *next_of(const struct merge *merge, uint32_t shard)
{
    const struct manifest *part = merge->parts[shard];
    return merge->taken[shard] < part->variable_count ? &part->variables[merge->taken[shard]]
                                                      : NULL;
}

static const struct saved_variable *earliest(const struct merge *merge)
{
    const struct saved_variable *first = NULL;
    for (uint32_t shard = 0; shard < merge->count; shard++) {
        const struct saved_variable *next = next_of(merge, shard);
        if (next && (!first || strcmp(next->definition.name, first->definition.name) < 0))
            first = next;
    }
    return first;
}

enum presence { WHOLE, HALF_MADE, LOST };

/* Rows from before and after would share one rule and one step count, which is right for neither.
 */
static bool check_altered_alike(const struct merge *merge, const char *name, struct error *error)
{
    uint64_t altered_at = 0, least_revision = UINT64_MAX, digest = 0;
    bool rules_differ = false;
    for (uint32_t shard = 0; shard < merge->count; shard++) {
        const struct saved_variable *own = next_of(merge, shard);
        if (!own || strcmp(own->definition.name, name) != 0)
            continue;
        if (own->progress.altered_at > altered_at)
            altered_at = own->progress.altered_at;
        if (own->progress.revision < least_revision)
            least_revision = own->progress.revision;
        uint64_t own_digest = optimizer_digest(&own->definition.optimizer);
        rules_differ |= digest && digest != own_digest;
        digest = own_digest;
    }
    return !altered_at || (least_revision >= altered_at && !rules_differ) ||
           fail(error, ERROR_ABORTED,
                "the rule or step count of variable '%s' had been set on only some shards; save "
                "again, and if this lasts, repeat the call that was setting it",
                name);
}

/* Takes it from every part that has it. */
static enum presence take(struct merge *merge, struct saved_variable *variable, struct error *error)
{
    const struct definition *definition = &variable->definition;
    bool whole = true, excused = false;
    if (!check_altered_alike(merge, definition->name, error))
        return LOST;
    variable->progress.pending = (struct pending){0}; /* all have applied it, or none */
    variable->least_step = UINT64_MAX;
    variable->not_finite = 0;
    for (uint32_t shard = 0; shard < merge->count; shard++) {
        const struct saved_variable *own = next_of(merge, shard);
        bool named = own && strcmp(own->definition.name, definition->name) == 0;
        bool has_rows = placement_has_shard(variable->placement, &merge->parts[0]->map, shard);
        merge->taken[shard] += named;
        if (named && own->definition.fingerprint == definition->fingerprint) {
            progress_merge(&variable->progress, &own->progress);
            variable->not_finite += own->not_finite;
            if (has_rows && own->progress.step < variable->least_step)
                variable->least_step = own->progress.step;
            continue;
        }
        /* Shard 0 describes every variable, and is the last to finish creating one. */
        if (has_rows || shard == 0)
            excused |= !named && notes_excuse_absence(merge->parts[shard], definition->name);
        if (has_rows)
            whole = fail(error, ERROR_ABORTED,
                         "shard %u lacks variable '%s'; restore a checkpoint, create it again to "
                         "repair it, or drop it",
                         shard, definition->name);
    }
    return whole ? WHOLE : excused ? HALF_MADE : LOST;
}

/* With the history of those shards that have one. Only if all do is it of the present version. */
static json_t *begin_manifest(const struct merge *merge)
{
    const struct shard_history *histories[LIMIT_SHARDS] = {0};
    const char *cluster = NULL;
    int version = CHECKPOINT_VERSION;
    int64_t time_us = 0;
    for (uint32_t shard = 0; shard < merge->count; shard++) {
        const struct manifest *part = merge->parts[shard];
        time_us = part->time_us > time_us ? part->time_us : time_us;
        if (part->cluster) {
            cluster = part->cluster;
            histories[shard] = &part->history;
        } else {
            version = CHECKPOINT_FIRST_VERSION;
        }
    }
    json_t *json = manifest_begin(version, merge->parts[0]->kind, time_us, &merge->parts[0]->map);
    struct shard_history history = {0};
    history_survey(histories, merge->count, &history.known);
    /* A loss that this save has found must have the same time on every shard. */
    if (history.known.loss.time_us > time_us)
        history.known.loss.time_us = time_us ? time_us : 1;
    if (cluster)
        json_put(&json, "history", history_to_json(cluster, merge->count, &history));
    return json;
}

static void put_unless_empty(json_t **json, const char *key, json_t *list)
{
    if (list && !json_array_size(list))
        json_decref(list);
    else
        json_put(json, key, list);
}

/* Each job's latest quota, and the jobs that any shard has only part of. */
static void add_jobs(const struct merge *merge, json_t **json)
{
    json_t *jobs = json_array(), *unfinished = json_array(), *seen = json_object();
    for (uint32_t shard = 0; shard < merge->count; shard++) {
        const json_t *part = merge->parts[shard]->json;
        jobs_merge(&jobs, json_object_get(part, "jobs"));
        const json_t *names = json_object_get(part, "unfinished_jobs");
        for (size_t i = 0; i < json_array_size(names); i++) {
            const char *name = json_string_value(json_array_get(names, i));
            if (name && !json_object_get(seen, name)) {
                json_put(&seen, name, json_null());
                json_append(&unfinished, json_string(name));
            }
        }
    }
    json_decref(seen);
    put_unless_empty(json, "jobs", jobs);
    put_unless_empty(json, "unfinished_jobs", unfinished);
}

static char *merge_parts(struct merge *merge, struct error *error)
{
    json_t *variables = json_array();
    json_t *left_out = json_array();
    enum presence presence = WHOLE;
    for (const struct saved_variable *first; presence != LOST && (first = earliest(merge));) {
        struct saved_variable variable = *first;
        if ((presence = take(merge, &variable, error)) == WHOLE)
            json_append(&variables, description_write(&variable));
        else
            json_append(&left_out, json_string(variable.definition.name));
    }
    json_t *files = json_array();
    for (uint32_t shard = 0; shard < merge->count; shard++)
        json_append(&files, json_incref(json_array_get(
                                json_object_get(merge->parts[shard]->json, "files"), 0)));
    json_t *json = begin_manifest(merge);
    add_jobs(merge, &json);
    json_put(&json, "left_out", left_out);
    json_put(&json, "variables", variables);
    json_put(&json, "files", files);
    if (presence != LOST)
        return manifest_format(json, error);
    json_decref(json);
    return NULL;
}

char *manifest_merge(const char *parts, size_t bytes, struct agreement *agreement,
                     struct error *error)
{
    struct merge merge = {0};
    char *text = read_parts(&merge, parts, bytes, error) && check_parts_agree(&merge, error)
                     ? merge_parts(&merge, error)
                     : NULL;
    if (text)
        *agreement = notes_agree(merge.parts, merge.count);
    while (merge.count)
        manifest_free(merge.parts[--merge.count]);
    return text;
}
