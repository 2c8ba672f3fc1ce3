#include "server/remote/removal.h"

#include <fnmatch.h>
#include <libgen.h>
#include <stdio.h>

/* Files to remove in one run of rclone. */
struct doomed {
    FILE *list; /* NULL if it could not be made */
    struct path path;
    size_t count;
};

static void doomed_open(const struct round *round, struct doomed *doomed)
{
    doomed->path = path_join(round->site->work.text, "removals");
    doomed->list = fopen(doomed->path.text, "we");
    doomed->count = 0;
}

static void doomed_add(struct doomed *doomed, const char *path)
{
    if (doomed->list && !strchr(path, '\n'))
        fprintf(doomed->list, "%s\n", path);
    doomed->count++;
}

static bool doomed_run(struct round *round, struct doomed *doomed, struct error *error)
{
    bool written = doomed->list && fclose(doomed->list) == 0;
    return !doomed->count ||
           ((written || fail(error, ERROR_UNAVAILABLE, "cannot write %s", doomed->path.text)) &&
            rclone(round_change(round), error, "delete", "--no-traverse", "--files-from-raw",
                   doomed->path.text, round->site->root));
}

/* The rest of the path, if it is in that directory. */
static const char *within(const char *path, const char *directory)
{
    size_t length = strlen(directory);
    return strncmp(path, directory, length) == 0 && path[length] == '/' ? path + length + 1 : NULL;
}

static bool lists(const struct manifest *manifest, const char *file)
{
    for (struct offsite_cursor at = {0}; manifest && offsite_next_file(manifest, &at);)
        if (strcmp(at.file.name, file) == 0)
            return true;
    return false;
}

/* The data files that `only` lists, or without it all, but for those of `kept`. Others stay. */
static bool remove_data(struct round *round, struct path directory, const struct manifest *only,
                        const struct manifest *kept, struct error *error)
{
    struct doomed doomed;
    doomed_open(round, &doomed);
    for (size_t i = 0; i < round->survey->file_count; i++) {
        const char *path = round->survey->files[i].path, *file = within(path, directory.text);
        if (file && fnmatch("shard-*.safetensors", file, FNM_PATHNAME) == 0 &&
            (!only || lists(only, file)) && !lists(kept, file))
            doomed_add(&doomed, path);
    }
    return doomed_run(round, &doomed, error);
}

/* Most stores have no directories, and it may not be empty. */
static void remove_if_empty(struct round *round, struct path directory)
{
    rclone(round->patience, &(struct error){0}, "rmdir", site_remote(round->site, directory).text);
}

static bool remove_all_in(struct round *round, struct path directory, struct error *error)
{
    struct doomed doomed;
    doomed_open(round, &doomed);
    for (size_t i = 0; i < round->survey->file_count; i++)
        if (within(round->survey->files[i].path, directory.text))
            doomed_add(&doomed, round->survey->files[i].path);
    if (!doomed_run(round, &doomed, error))
        return false;
    remove_if_empty(round, directory);
    return true;
}

bool remove_upload(struct round *round, const struct survey_area *area, const char *name,
                   struct error *error)
{
    struct path directory = path_join(area->name, name);
    const struct checkpoint_entry *there = listing_find(area->complete, name);
    struct manifest *upload = checkpoint_open(&area->upload_copies, name, &(struct error){0});
    struct manifest *kept = there ? checkpoint_open(&area->copies, name, &(struct error){0}) : NULL;
    /* If it was committed, what it has replaced goes too. */
    bool committed = upload && kept && upload->time_us == kept->time_us;
    /* The survey may have missed the very commit that a killed rclone went on to make. */
    bool is_known = there ? kept != NULL
                          : !survey_file(round->survey, path_join(directory.text, MANIFEST_NAME));
    bool ok = !upload || !is_known ||
              remove_data(round, directory, committed ? NULL : upload, kept, error);
    manifest_free(upload);
    manifest_free(kept);
    if (ok && !there)
        remove_if_empty(round, directory);
    return ok && remove_all_in(round, site_upload(round->site, area->name, name), error);
}

/* The manifest goes last, so that what a crash leaves is found and removed the next time. */
bool remove_checkpoint(struct round *round, const struct survey_area *area, const char *name,
                       struct error *error)
{
    struct path directory = path_join(area->name, name);
    if (!remove_data(round, directory, NULL, NULL, error) ||
        !rclone(round_change(round), error, "deletefile",
                site_remote(round->site, path_join(directory.text, MANIFEST_NAME)).text))
        return fail_within(error, "cannot remove %s", directory.text);
    remove_if_empty(round, directory);
    return true;
}

bool remove_strays(struct round *round, struct error *error)
{
    const struct survey *survey = round->survey;
    struct doomed doomed;
    doomed_open(round, &doomed);
    for (size_t i = 0; i < survey->file_count; i++) {
        const char *path = survey->files[i].path, *rest = within(path, round->site->own);
        if (!rest)
            continue;
        struct path copy;
        snprintf(copy.text, sizeof copy.text, "%s", path);
        if (strchr(rest, '/')
                ? !survey_file(survey, path_join(dirname(copy.text), MANIFEST_NAME))
                : fnmatch(RESTORE_PREFIX "*", rest, 0) == 0 &&
                      strtoll(rest + strlen(RESTORE_PREFIX), NULL, 10) < survey->recorded.at_us)
            doomed_add(&doomed, path);
    }
    return doomed_run(round, &doomed, error);
}
