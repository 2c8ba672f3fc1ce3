#include "server/remote/choice.h"

static void follow_history(const struct round *round, const struct survey_area *area,
                           struct checkpoint_listing *listing)
{
    bool is_clusters = area == round->survey->areas;
    listing_follow_history(listing, is_clusters ? round->rollback : (struct rollback){0});
}

/* As checkpoint_keep_timed judges. It gives this cluster's that stay, or those that go. */
static bool sort_out(struct round *round, struct checkpoint_listing listing, bool staying,
                     struct checkpoint_listing *out, struct error *error)
{
    *out = (struct checkpoint_listing){arena_array(&round->arena, listing.count, sizeof *out->all)};
    if (!out->all)
        return fail_no_memory(error);
    const struct checkpoint_entry *consistent = listing_consistent(listing, true);
    for (size_t i = listing.count, newer = 0; i--;) {
        const struct checkpoint_entry *entry = &listing.all[i];
        if (checkpoint_is_foreign(entry))
            continue;
        bool timed = entry->kind == CHECKPOINT_TIMED;
        if (staying == (!timed || newer < round->site->keep || entry == consistent))
            out->all[out->count++] = *entry;
        newer += timed && !entry->problem;
    }
    return true;
}

static bool list_remote(struct round *round, const struct survey_area *area,
                        struct checkpoint_listing *listing, struct error *error)
{
    return survey_list(round->survey, area->name, &area->copies, &round->arena, listing) ||
           fail_no_memory(error);
}

static int compare_times(const void *a, const void *b)
{
    const struct checkpoint_entry *left = a, *right = b;
    return left->time_us != right->time_us ? (left->time_us < right->time_us ? -1 : 1)
                                           : strcmp(left->name, right->name);
}

/* rclone uses these to stand for "/", "." and control characters, so the name would not come back.
 */
static bool is_rewritten(const char *name)
{
    return strstr(name, u8"\uFF0F") || strstr(name, u8"\u201B") ||
           strstr(name, "\xE2\x90") /* U+2400 to U+243F */ || strcmp(name, u8"\uFF0E") == 0 ||
           strcmp(name, u8"\uFF0E\uFF0E") == 0;
}

/* `there` is what has its name on the remote, if anything. */
static bool is_lacking(struct round *round, const struct survey_area *area,
                       const struct checkpoint_entry *local, const struct checkpoint_entry *there)
{
    if (local->problem || checkpoint_is_foreign(local))
        return false;
    if (is_rewritten(local->name) || is_rewritten(area->name))
        return fail(&round->trouble, ERROR_INVALID,
                    "%s/%s is not uploaded, since rclone would change a character of its name",
                    area->name, local->name);
    if (!there)
        return true;
    if (!there->problem && rollback_rejects(round->rollback, there->time_us) &&
        local->time_us == round->rollback.checkpoint_us)
        return fail(&round->trouble, ERROR_CONFLICT,
                    "%s/%s was restored, but is not uploaded, since the remote has a later save of "
                    "that name; rename its directory on every host",
                    area->name, local->name);
    /* A damaged manifest is nobody's. One of a later format may be anybody's. */
    if (!checkpoint_is_foreign(there) && (!there->problem || there->problem->code == ERROR_DAMAGED))
        return there->problem || there->time_us < local->time_us;
    error_set(&round->trouble, ERROR_CONFLICT,
              "%s/%s is not uploaded, since the remote has one of that name %s", area->name,
              local->name, there->cluster ? "from another cluster" : "that cannot be read");
    return false;
}

bool choose_wanted(struct round *round, const struct survey_area *area,
                   struct checkpoint_listing *wanted, struct error *error)
{
    struct checkpoint_dir here = site_area(round->site, round->site->dir->path.text, area->name);
    const struct checkpoint_dir *saves = arena_copy(&round->arena, &here, 1, sizeof here);
    struct checkpoint_listing local = {0}, remote, both, staying;
    if (!(saves || fail_no_memory(error)) ||
        !checkpoint_dir_list(saves, &round->arena, &local, error) ||
        !list_remote(round, area, &remote, error))
        return false;
    both = (struct checkpoint_listing){
        arena_array(&round->arena, local.count + remote.count, sizeof *both.all)};
    if (!both.all)
        return fail_no_memory(error);
    for (size_t i = 0; i < remote.count; i++)
        both.all[both.count++] = remote.all[i];
    for (size_t i = 0; i < local.count; i++)
        if (is_lacking(round, area, &local.all[i], listing_find(remote, local.all[i].name)))
            both.all[both.count++] = local.all[i];
    qsort(both.all, both.count, sizeof *both.all, compare_times);
    follow_history(round, area, &both);
    if (!sort_out(round, both, true, &staying, error))
        return false;
    *wanted = (struct checkpoint_listing){staying.all};
    for (size_t i = 0; i < staying.count; i++)
        if (!staying.all[i].is_remote)
            wanted->all[wanted->count++] = staying.all[i];
    return true;
}

bool choose_surplus(struct round *round, const struct survey_area *area,
                    struct checkpoint_listing *surplus, struct error *error)
{
    struct checkpoint_listing listing;
    if (!list_remote(round, area, &listing, error))
        return false;
    follow_history(round, area, &listing);
    return sort_out(round, listing, false, surplus, error);
}

bool choose_consistent(struct round *round, const struct survey_area *area,
                       const struct checkpoint_entry **consistent, struct error *error)
{
    struct checkpoint_listing listing;
    if (!list_remote(round, area, &listing, error))
        return false;
    follow_history(round, area, &listing);
    *consistent = listing_consistent(listing, false);
    return true;
}
