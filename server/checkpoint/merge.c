/* From the shards' parts to a checkpoint's manifest. Every shard makes the same one. */
#include "server/checkpoint/manifest.h"

struct merge {
    struct manifest *parts[LIMIT_SHARDS];
    size_t taken[LIMIT_SHARDS]; /* of each one's variables */
    uint32_t count;
    struct cluster_map map;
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

/* Takes it from every part that has it. Fails unless those are all that should. */
static bool take(struct merge *merge, struct saved_variable *variable, struct error *error)
{
    const struct definition *definition = &variable->definition;
    struct shard_range owners = placement_shards(variable->placement, &merge->map);
    bool whole = true;
    for (uint32_t shard = 0; shard < merge->count; shard++) {
        const struct saved_variable *own = next_of(merge, shard);
        bool named = own && strcmp(own->definition.name, definition->name) == 0;
        merge->taken[shard] += named;
        if (named && own->definition.fingerprint == definition->fingerprint)
            progress_merge(&variable->progress, &own->progress);
        else if (shard >= owners.first && shard < owners.end)
            whole = fail(error, ERROR_ABORTED,
                         "shard %u lacks variable '%s'; unless that was being created or dropped, "
                         "create it again to repair it, or drop it",
                         shard, definition->name);
    }
    return whole;
}

static char *merge_parts(struct merge *merge, struct error *error)
{
    cluster_map_init(&merge->map, merge->count);
    json_t *variables = json_array();
    for (const struct saved_variable *first; (first = earliest(merge));) {
        struct saved_variable variable = *first;
        if (!take(merge, &variable, error)) {
            json_decref(variables);
            return NULL;
        }
        json_append(&variables, description_write(&variable.definition, &variable.progress));
    }
    json_t *files = json_array();
    int64_t time_us = 0;
    for (uint32_t shard = 0; shard < merge->count; shard++) {
        const struct manifest *part = merge->parts[shard];
        json_append(&files, json_incref(json_array_get(json_object_get(part->json, "files"), 0)));
        time_us = part->time_us > time_us ? part->time_us : time_us;
    }
    json_t *json = manifest_begin(merge->parts[0]->kind, time_us, merge->count);
    json_put(&json, "variables", variables);
    json_put(&json, "files", files);
    return manifest_format(json, error);
}

char *manifest_merge(const char *parts, size_t bytes, struct error *error)
{
    struct merge merge = {0};
    char *text = read_parts(&merge, parts, bytes, error) ? merge_parts(&merge, error) : NULL;
    while (merge.count)
        manifest_free(merge.parts[--merge.count]);
    return text;
}
