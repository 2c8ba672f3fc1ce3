#include "server/checkpoint/listing.h"

#include <fnmatch.h>
#include <stdio.h>
#include <sys/stat.h>

#include "server/checkpoint/partitions.h"

static int compare_order(const void *a, const void *b)
{
    const struct checkpoint_entry *left = a;
    const struct checkpoint_entry *right = b;
    if (left->order != right->order)
        return left->order < right->order ? -1 : 1;
    return strcmp(left->name, right->name);
}

/* `error` says why its manifest cannot be used. */
static bool add_unusable(const struct checkpoint_dir *saves, const char *name, struct error error,
                         struct arena *arena, struct checkpoint_listing *listing)
{
    struct path directory = checkpoint_path(saves, name);
    const char *dated = MANIFEST_NAME;
    if (error.code == ERROR_NOT_FOUND) {
        if (!(dated = checkpoint_find_committed(saves, name, arena)))
            return true;
        error_set(&error, ERROR_DAMAGED, "%s lacks its " MANIFEST_NAME, directory.text);
    }
    struct stat facts = {0};
    stat(path_join(directory.text, dated).text, &facts);
    struct checkpoint_entry *listed = &listing->all[listing->count++];
    *listed = (struct checkpoint_entry){saves, name, arena_copy(arena, &error, 1, sizeof error),
                                        .time_us = facts.st_mtim.tv_sec * 1000000 +
                                                   facts.st_mtim.tv_nsec / 1000};
    return listed->problem;
}

static void summarize(const struct manifest *manifest, struct checkpoint_entry *listed)
{
    /* Whoever has renamed one means to keep it. */
    bool renamed =
        manifest->kind == CHECKPOINT_TIMED && fnmatch(TIMED_PREFIX "[0-9]*Z", listed->name, 0) != 0;
    listed->kind = renamed ? CHECKPOINT_NAMED : manifest->kind;
    listed->time_us = manifest->time_us;
    listed->shard_count = manifest->shard_count;
    listed->partitions = partitions_digest(&manifest->map);
    listed->variables = manifest->variable_count;
    listed->after_loss = manifest->history.known.loss.time_us;
    listed->has_changes = manifest->has_changes;
    listed->is_blank = manifest->kind == CHECKPOINT_SHUTDOWN && !manifest->variable_count &&
                       !manifest->has_changes && !manifest->level_us;
    for (uint32_t shard = 0; shard < manifest->shard_count; shard++)
        listed->bytes += manifest_shard_files(manifest, shard).bytes;
    for (size_t i = 0; i < manifest->variable_count; i++) {
        if (manifest->variables[i].progress.step > listed->step) {
            listed->step = manifest->variables[i].progress.step;
            listed->least_step = manifest->variables[i].least_step;
        }
    }
    listed->rollback = manifest->history.known.rollback;
}

static bool add_entry(const struct checkpoint_dir *saves, const char *name, struct arena *arena,
                      struct checkpoint_listing *listing)
{
    struct error error;
    if (!checkpoint_check_name("its name", name, &error))
        return true;
    struct manifest *manifest = checkpoint_open(saves, name, &error);
    if (!manifest)
        return add_unusable(saves, name, error, arena, listing);
    struct checkpoint_entry *listed = &listing->all[listing->count++];
    *listed = (struct checkpoint_entry){saves, name};
    summarize(manifest, listed);
    bool ok = !manifest->cluster || (listed->cluster = arena_string(arena, manifest->cluster));
    manifest_free(manifest);
    return ok;
}

bool checkpoint_dir_list(const struct checkpoint_dir *saves, struct arena *arena,
                         struct checkpoint_listing *listing, struct error *error)
{
    struct names names;
    if (!directory_list(saves->path.text, arena, &names, error))
        return false;
    struct checkpoint_entry *all = arena_array(arena, listing->count + names.count, sizeof *all);
    if (!all)
        return fail_no_memory(error);
    for (size_t i = 0; i < listing->count; i++)
        all[i] = listing->all[i];
    listing->all = all;
    for (size_t i = 0; i < names.count; i++)
        if (!add_entry(saves, names.names[i], arena, listing))
            return fail_no_memory(error);
    for (size_t i = 0; i < listing->count; i++)
        all[i].order = all[i].time_us;
    qsort(all, listing->count, sizeof *all, compare_order);
    return true;
}

bool checkpoint_is_foreign(const struct checkpoint_entry *entry)
{
    return entry->cluster && strcmp(entry->cluster, entry->saves->cluster) != 0;
}

/* Back through time. Past one restore, the saves from before it tell of the one before that. */
void listing_mark_rolled_back(struct checkpoint_listing listing, struct rollback rollback)
{
    for (size_t i = listing.count; i--;) {
        struct checkpoint_entry *entry = &listing.all[i];
        if (entry->problem || checkpoint_is_foreign(entry))
            continue;
        entry->rolled_back = rollback_rejects(rollback, entry->time_us);
        if (entry->time_us <= rollback.checkpoint_us)
            rollback = entry->rollback;
    }
}

void listing_follow_history(struct checkpoint_listing *listing, struct rollback rollback)
{
    listing_mark_rolled_back(*listing, rollback);
    size_t kept = 0;
    for (size_t i = 0; i < listing->count; i++) {
        struct checkpoint_entry entry = listing->all[i];
        if (rollback.at_us && entry.time_us == rollback.checkpoint_us)
            entry.order = rollback.at_us;
        else if (checkpoint_is_foreign(&entry))
            continue;
        else if (entry.rolled_back)
            entry.order -= LIMIT_TIME_US;
        listing->all[kept++] = entry;
    }
    listing->count = kept;
    qsort(listing->all, kept, sizeof *listing->all, compare_order);
}

const struct checkpoint_entry *listing_consistent(struct checkpoint_listing listing,
                                                  bool only_timed)
{
    for (size_t i = listing.count; i--;) {
        const struct checkpoint_entry *entry = &listing.all[i];
        if (!entry->problem && !entry->after_loss && !entry->rolled_back &&
            (!only_timed || entry->kind == CHECKPOINT_TIMED))
            return entry;
    }
    return NULL;
}

static bool list_by_history(const struct checkpoint_dir *saves, struct rollback rollback,
                            struct arena *arena, struct checkpoint_listing *listing,
                            struct error *error)
{
    if (!checkpoint_dir_list(saves, arena, listing, error))
        return false;
    listing_follow_history(listing, rollback);
    return true;
}

bool checkpoint_spare_consistent(const struct checkpoint_dir *saves, const char *name,
                                 struct rollback rollback, struct error *error)
{
    struct arena arena = {0};
    struct checkpoint_listing listing = {0};
    bool ok = list_by_history(saves, rollback, &arena, &listing, error);
    const struct checkpoint_entry *consistent = listing_consistent(listing, false);
    if (ok && consistent && strcmp(consistent->name, name) == 0) {
        char spare[64];
        snprintf(spare, sizeof spare, "before-loss-%" PRId64, consistent->time_us);
        ok = checkpoint_link(saves, name, spare, error) ||
             fail_within(error, "it would replace the last one from before a loss");
    }
    arena_free(&arena);
    return ok;
}

bool checkpoint_keep_timed(const struct checkpoint_dir *saves, unsigned keep,
                           struct rollback rollback, struct error *error)
{
    struct arena arena = {0};
    struct checkpoint_listing listing = {0};
    bool ok = list_by_history(saves, rollback, &arena, &listing, error);
    const struct checkpoint_entry *consistent = listing_consistent(listing, true);
    for (size_t i = listing.count, seen = 0; ok && i--;) {
        const struct checkpoint_entry *entry = &listing.all[i];
        if (!entry->problem && entry->kind == CHECKPOINT_TIMED && !checkpoint_is_foreign(entry) &&
            ++seen > keep && entry != consistent)
            ok = checkpoint_remove(saves, entry->name, error);
    }
    arena_free(&arena);
    return ok;
}
