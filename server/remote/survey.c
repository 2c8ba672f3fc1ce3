#include "server/remote/survey.h"

#include <stdio.h>
#include <xxhash.h>

#include "common/clock.h"
#include "server/checkpoint/jobs.h"

/* A listing can fail just because a shard removes something meanwhile. */
enum { TRIES = 3 };

static int compare_paths(const void *a, const void *b)
{
    return strcmp(((const struct stored_file *)a)->path, ((const struct stored_file *)b)->path);
}

const struct stored_file *survey_file(const struct survey *survey, struct path path)
{
    return survey->file_count ? bsearch(&(struct stored_file){path.text}, survey->files,
                                        survey->file_count, sizeof *survey->files, compare_paths)
                              : NULL;
}

bool survey_has(const struct survey *survey, const char *directory, struct offsite_file file)
{
    const struct stored_file *stored = survey_file(survey, path_join(directory, file.name));
    return stored && stored->bytes == file.bytes;
}

const struct survey_area *survey_area(const struct survey *survey, const char *name)
{
    for (size_t i = 0; i < survey->area_count; i++)
        if (strcmp(survey->areas[i].name, name) == 0)
            return &survey->areas[i];
    return NULL;
}

const struct checkpoint_entry *listing_find(struct checkpoint_listing listing, const char *name)
{
    for (size_t i = 0; i < listing.count; i++)
        if (strcmp(listing.all[i].name, name) == 0)
            return &listing.all[i];
    return NULL;
}

static bool read_files(struct survey *survey, json_t *list, struct error *error)
{
    if (!json_is_array(list))
        return fail(error, ERROR_UNAVAILABLE, "rclone lsjson has printed no list");
    survey->digest = survey->file_count = 0;
    if (!(survey->files =
              arena_array(&survey->arena, json_array_size(list), sizeof *survey->files)))
        return fail_no_memory(error);
    for (size_t i = 0; i < json_array_size(list); i++) {
        const char *path, *time;
        json_int_t bytes;
        if (!json_read(json_array_get(list, i), error, "{ss sI ss}", "Path", &path, "Size", &bytes,
                       "ModTime", &time))
            return fail_within(error, "rclone lsjson");
        if (strlen(path) > PATH_MAX / 2)
            continue; /* somebody else's */
        struct stored_file *file = &survey->files[survey->file_count++];
        *file = (struct stored_file){arena_string(&survey->arena, path), (uint64_t)bytes};
        if (!file->path)
            return fail_no_memory(error);
        survey->digest +=
            XXH3_64bits_withSeed(path, strlen(path), XXH3_64bits(time, strlen(time)) + file->bytes);
    }
    qsort(survey->files, survey->file_count, sizeof *survey->files, compare_paths);
    return true;
}

/* An option of rclone. */
struct filter {
    char text[2 * NAME_MAX];
};

static struct filter include(const char *directory, const char *pattern)
{
    struct filter filter;
    snprintf(filter.text, sizeof filter.text, "--include=/%s/%s", directory, pattern);
    return filter;
}

static bool list_files(const struct site *site, struct survey *survey, struct patience patience,
                       struct error *error)
{
    char *text;
    if (!rclone_run((const char *const[]){"lsjson", "--recursive", "--files-only", "--no-mimetype",
                                          "--use-server-modtime", "--fast-list",
                                          include(CLUSTER_AREA, "**").text,
                                          include(JOBS_DIRECTORY, "**").text,
                                          include(site->own, "**").text, site->root, NULL},
                    patience, &text, error))
        return false;
    json_t *list = json_loads(text, 0, NULL);
    bool ok = read_files(survey, list, error);
    json_decref(list);
    free(text);
    return ok;
}

static bool copy_manifests(const struct site *site, struct patience patience, struct error *error)
{
    return directory_make(site->manifests.text, error) &&
           rclone(patience, error, "sync", "--fast-list", "--delete-excluded",
                  include(CLUSTER_AREA, "*/" MANIFEST_NAME).text,
                  include(JOBS_DIRECTORY, "*/*/" MANIFEST_NAME).text,
                  include(site->own, "**/" MANIFEST_NAME).text, include(site->own, JOBS_FILE).text,
                  site->root, site->manifests.text);
}

static bool check_files(struct survey *survey, const struct survey_area *area,
                        struct checkpoint_entry *entry, struct error *error)
{
    struct manifest *manifest = checkpoint_open(&area->copies, entry->name, error);
    if (!manifest)
        return false;
    struct path directory = path_join(area->name, entry->name);
    struct error lack = {0};
    for (struct offsite_cursor at = {0}; !lack.code && offsite_next_file(manifest, &at);)
        if (!survey_has(survey, directory.text, at.file))
            error_set(&lack, ERROR_DAMAGED, "the remote's %s lacks all or part of %s",
                      directory.text, at.file.name);
    manifest_free(manifest);
    survey->lacks_files |= lack.code != ERROR_NONE;
    return !lack.code || (entry->problem = arena_copy(&survey->arena, &lack, 1, sizeof lack)) ||
           fail_no_memory(error);
}

static bool add_area(const struct site *site, struct survey *survey, const char *name,
                     struct error *error)
{
    if (survey_area(survey, name))
        return true;
    struct survey_area *area = &survey->areas[survey->area_count++];
    *area = (struct survey_area){
        arena_string(&survey->arena, name), site_area(site, site->manifests.text, name),
        site_area(site, path_join(site->manifests.text, site->own).text, name)};
    bool ok = (area->name || fail_no_memory(error)) &&
              checkpoint_dir_list(&area->copies, &survey->arena, &area->complete, error) &&
              checkpoint_dir_list(&area->upload_copies, &survey->arena, &area->uploads, error);
    for (size_t i = 0; ok && survey->files && i < area->complete.count; i++)
        ok = area->complete.all[i].problem ||
             check_files(survey, area, &area->complete.all[i], error);
    return ok;
}

static bool read_areas(const struct site *site, struct survey *survey, struct error *error)
{
    enum { PLACES = 3 };
    const struct path places[PLACES] = {site->dir->path, site->manifests,
                                        path_join(site->manifests.text, site->own)};
    struct names jobs[PLACES];
    size_t most = 1;
    for (size_t i = 0; i < PLACES; most += jobs[i++].count)
        if (!directory_list(path_join(places[i].text, JOBS_DIRECTORY).text, &survey->arena,
                            &jobs[i], error))
            return false;
    bool ok = ((survey->areas = arena_array(&survey->arena, most, sizeof *survey->areas)) ||
               fail_no_memory(error)) &&
              add_area(site, survey, CLUSTER_AREA, error);
    for (size_t i = 0; i < PLACES; i++)
        for (size_t j = 0; ok && j < jobs[i].count; j++)
            ok = add_area(site, survey, path_join(JOBS_DIRECTORY, jobs[i].names[j]).text, error);
    return ok;
}

/* The record is a file's name, so no store can hold half of one. */
static void find_restore(const struct site *site, struct survey *survey)
{
    struct path prefix = path_join(site->own, RESTORE_PREFIX);
    size_t length = strlen(prefix.text);
    for (size_t i = 0; i < survey->file_count; i++) {
        if (strncmp(survey->files[i].path, prefix.text, length) != 0)
            continue;
        char *end;
        struct rollback found = {.at_us = strtoll(survey->files[i].path + length, &end, 10)};
        found.checkpoint_us = *end == '-' ? strtoll(end + 1, &end, 10) : 0;
        if (!*end && found.checkpoint_us > 0 && found.checkpoint_us <= found.at_us &&
            found.at_us <= LIMIT_TIME_US && found.at_us > survey->recorded.at_us)
            survey->recorded = found;
    }
    survey->rollback = survey->recorded;
    struct checkpoint_listing listing = survey->areas[0].complete;
    for (size_t i = 0; i < listing.count; i++)
        if (!checkpoint_is_foreign(&listing.all[i]) &&
            listing.all[i].rollback.at_us > survey->rollback.at_us)
            survey->rollback = listing.all[i].rollback;
}

static struct survey *finish(const struct site *site, struct survey *survey, bool ok,
                             struct error *error)
{
    if (ok && read_areas(site, survey, error)) {
        find_restore(site, survey);
        return survey;
    }
    survey_free(survey);
    return NULL;
}

static struct survey *look(const struct site *site, const struct survey *earlier,
                           struct patience patience, struct error *error)
{
    struct survey *survey = calloc(1, sizeof *survey);
    bool ok = (survey || fail_no_memory(error)) && list_files(site, survey, patience, error);
    if (ok && !(earlier && earlier->files && earlier->digest == survey->digest))
        ok = survey->has_copied = copy_manifests(site, patience, error);
    return finish(site, survey, ok, error);
}

struct survey *survey_take(const struct site *site, const struct survey *earlier,
                           struct patience patience, struct error *error)
{
    struct survey *survey = look(site, earlier, patience, error);
    for (int tries = 1; tries < TRIES; tries++) {
        /* A manifest that came after the listing would seem to lack its files. */
        if (survey ? !survey->has_copied || !survey->lacks_files
                   : error->code == ERROR_CANCELLED || clock_now() >= patience.deadline)
            break;
        struct survey *again = look(site, survey, patience, error);
        survey_free(survey);
        survey = again;
    }
    /* It may be a volume that is not mounted, or a misspelt bucket. */
    if (!survey && error->code == ERROR_NOT_FOUND)
        error_set(
            error, ERROR_UNAVAILABLE,
            "there is no such bucket or directory; if it is new, make it with `rclone mkdir`");
    return survey;
}

struct survey *survey_recall(const struct site *site, struct error *error)
{
    struct survey *survey = calloc(1, sizeof *survey);
    return finish(site, survey, survey || fail_no_memory(error), error);
}

void survey_free(struct survey *survey)
{
    if (survey)
        arena_free(&survey->arena);
    free(survey);
}

bool survey_list(const struct survey *survey, const char *area, const struct checkpoint_dir *saves,
                 struct arena *arena, struct checkpoint_listing *listing)
{
    const struct survey_area *found = survey_area(survey, area);
    size_t count = found ? found->complete.count : 0;
    *listing = (struct checkpoint_listing){arena_array(arena, count, sizeof *listing->all), count};
    bool ok = listing->all;
    for (size_t i = 0; ok && i < count; i++) {
        struct checkpoint_entry *entry = &listing->all[i];
        *entry = found->complete.all[i];
        entry->saves = saves;
        entry->is_remote = true;
        ok = (entry->name = arena_string(arena, entry->name)) &&
             (!entry->cluster || (entry->cluster = arena_string(arena, entry->cluster))) &&
             (!entry->problem ||
              (entry->problem = arena_copy(arena, entry->problem, 1, sizeof *entry->problem)));
    }
    return ok;
}
