#include "server/checkpoint/owner.h"

#include <stdio.h>
#include <unistd.h>

#include "server/base/log.h"
#include "server/shard/history.h"

#define RECORD_NAME "identity.json"
enum { RECORD_BYTES = 1 << 16 };

struct checkpoint_dir owner_checkpoints(const char *path, struct owner who)
{
    return (struct checkpoint_dir){path_join(path, "checkpoints"), who.shard, who.cluster};
}

struct checkpoint_dir owner_shutdowns(const char *path, struct owner who)
{
    char name[32];
    snprintf(name, sizeof name, "shard-%u", who.shard);
    return (struct checkpoint_dir){path_join(path, name), who.shard, who.cluster};
}

static bool read_record(const struct checkpoint_dir *shutdowns, json_t *json,
                        struct shard_history *history, struct error *error)
{
    const char *cluster;
    json_t *written;
    int shard;
    if (!json_read(json, error, "{si so}", "shard", &shard, "history", &written) ||
        !history_from_json(written, &cluster, history, error))
        return fail_within(error, "%s/" RECORD_NAME, shutdowns->path.text);
    if (strcmp(cluster, shutdowns->cluster) != 0)
        return fail(error, ERROR_MISMATCH,
                    "%s belongs to the cluster '%s', and this shard's cluster-name is '%s'; to use "
                    "that cluster's model, copy a checkpoint into a new data-dir, and restore it",
                    shutdowns->path.text, cluster, shutdowns->cluster);
    return (uint32_t)shard == shutdowns->shard ||
           fail(error, ERROR_MISMATCH, "%s was written by shard %d, not by shard %u",
                shutdowns->path.text, shard, shutdowns->shard);
}

bool owner_read(const struct checkpoint_dir *shutdowns, struct shard_history *history,
                struct error *error)
{
    size_t bytes;
    char *text = file_read_whole(path_join(shutdowns->path.text, RECORD_NAME).text, RECORD_BYTES,
                                 &bytes, error);
    json_t *json = text ? json_loadb(text, bytes, 0, NULL) : NULL;
    bool ok = text && read_record(shutdowns, json, history, error);
    json_decref(json);
    free(text);
    return ok;
}

json_t *owner_history(const struct checkpoint_dir *saves, struct shard *shard)
{
    struct shard_history history;
    shard_history(shard, &history);
    return history_to_json(saves->cluster, shard->store.config.map.shard_count, &history);
}

void owner_write(const struct checkpoint_dir *shutdowns, struct shard *shard)
{
    json_t *json = json_pack("{si so}", "shard", (int)shutdowns->shard, "history",
                             owner_history(shutdowns, shard));
    char *text = json_dumps(json, JSON_INDENT(1));
    struct error error;
    if (!(text || fail_no_memory(&error)) ||
        !file_replace(shutdowns->path.text, RECORD_NAME, shutdowns->shard, text, strlen(text),
                      &error))
        log_warning("a start after a crash may load a save that a restore has rejected: %s",
                    error.message);
    free(text);
    json_decref(json);
}

/*
 * Shards may share a directory, so another's being there proves nothing. It does if this shard has
 * taken part in that one's newest state, and has left no trace of it here.
 */
static bool check_is_shared(const char *path, struct owner who, uint32_t other, struct error *error)
{
    struct checkpoint_dir checkpoints = owner_checkpoints(path, who);
    struct checkpoint_dir theirs = owner_shutdowns(path, (struct owner){who.cluster, other});
    struct arena arena = {0};
    struct checkpoint_listing listing = {0};
    bool ok = checkpoint_dir_list(&checkpoints, &arena, &listing, error) &&
              checkpoint_dir_list(&theirs, &arena, &listing, error);
    for (size_t i = listing.count; ok && i--;) {
        const struct checkpoint_entry *save = &listing.all[i];
        if (save->problem || (save->kind == CHECKPOINT_SHUTDOWN && !save->has_changes))
            continue;
        ok = !save->variables || who.shard >= save->shard_count ||
             (save->saves == &checkpoints && checkpoint_has_own_file(&checkpoints, save->name)) ||
             fail(error, ERROR_MISMATCH,
                  "%s is the data directory of shard %u, and this is shard %u; if the two really "
                  "share it, make the directory %s",
                  path, other, who.shard, owner_shutdowns(path, who).path.text);
        break;
    }
    arena_free(&arena);
    return ok;
}

static bool is_there(const char *path, struct owner who)
{
    return access(owner_shutdowns(path, who).path.text, F_OK) == 0;
}

bool owner_check(const char *path, struct owner who, struct error *error)
{
    bool has_been_here = is_there(path, who);
    struct owner there = {who.cluster, has_been_here ? who.shard : 0};
    while (there.shard < LIMIT_SHARDS && !is_there(path, there))
        there.shard++;
    if (there.shard == LIMIT_SHARDS)
        return true;
    struct checkpoint_dir shutdowns = owner_shutdowns(path, there);
    if (!owner_read(&shutdowns, &(struct shard_history){0}, error) && error->code == ERROR_MISMATCH)
        return false;
    return has_been_here || who.is_successor || check_is_shared(path, who, there.shard, error);
}
