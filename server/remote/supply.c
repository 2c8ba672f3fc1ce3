#include "server/remote/supply.h"

#include <stdio.h>
#include <unistd.h>

#include "common/random_id.h"

/* After a resize, there is no telling which shard has a file. */
static bool may_have(const struct site *site, uint32_t shard, const struct checkpoint_entry *upload,
                     struct offsite_file file)
{
    return file.shard == shard || upload->shard_count != site->shard_count;
}

static struct path mark_of_lack(const struct site *site, uint32_t shard,
                                const struct survey_area *area,
                                const struct checkpoint_entry *upload)
{
    char name[64];
    snprintf(name, sizeof name, "shard-%u-lacks-%" PRId64, shard, upload->time_us);
    return path_join(site_upload(site, area->name, upload->name).text, name);
}

bool supply_is_hopeless(const struct round *round, const struct survey_area *area,
                        const struct checkpoint_entry *upload, struct offsite_file file)
{
    const struct site *site = round->site;
    for (uint32_t shard = 0; shard < site->shard_count; shard++)
        if (may_have(site, shard, upload, file) &&
            !survey_file(round->survey, mark_of_lack(site, shard, area, upload)))
            return false;
    return true;
}

struct path supply_held_manifest(const struct site *site, const struct checkpoint_entry *upload)
{
    char name[64];
    snprintf(name, sizeof name, "manifest-%" PRId64, upload->time_us);
    return path_join(site->outbox.text, name);
}

static bool is_due(const struct round *round, const struct survey_area *area,
                   const struct checkpoint_entry *upload, struct offsite_file file)
{
    return may_have(round->site, round->site->shard, upload, file) &&
           !survey_has(round->survey, path_join(area->name, upload->name).text, file);
}

/* `needed` gains the paths in the outbox. A file that is not here is noticed at its upload. */
static bool hold_one(struct round *round, const struct survey_area *area,
                     const struct checkpoint_entry *upload, json_t **needed, struct error *error)
{
    const struct site *site = round->site;
    struct manifest *manifest = checkpoint_open(&area->upload_copies, upload->name, error);
    struct path local = path_join(path_join(site->dir->path.text, area->name).text, upload->name);
    json_put(needed, strrchr(supply_held_manifest(site, upload).text, '/') + 1, json_null());
    for (struct offsite_cursor at = {0}; manifest && offsite_next_file(manifest, &at);) {
        if (!is_due(round, area, upload, at.file))
            continue;
        json_put(needed, at.file.name, json_null());
        /* Without hard links, it is uploaded from where it is. */
        file_link(local.text, site->outbox.text, at.file.name, &(struct error){0});
    }
    bool ok = manifest;
    manifest_free(manifest);
    return ok;
}

bool supply_hold(struct round *round, struct error *error)
{
    const char *outbox = round->site->outbox.text;
    json_t *needed = json_object();
    bool ok = access(outbox, F_OK) == 0 || directory_make(outbox, error);
    for (size_t a = 0; a < round->survey->area_count; a++) {
        const struct survey_area *area = &round->survey->areas[a];
        for (size_t i = 0; ok && i < area->uploads.count; i++)
            ok = area->uploads.all[i].problem ||
                 hold_one(round, area, &area->uploads.all[i], &needed, error);
    }
    struct names held = {0};
    ok = ok && (needed || fail_no_memory(error)) &&
         directory_list(outbox, &round->arena, &held, error);
    for (size_t i = 0; ok && i < held.count; i++)
        ok = json_object_get(needed, held.names[i]) || file_remove(outbox, held.names[i], error);
    json_decref(needed);
    return ok;
}

static bool put(struct round *round, const char *from, struct path to, struct error *error)
{
    return rclone(round_change(round), error, "copyto", "--ignore-times", from,
                  site_remote(round->site, to).text);
}

bool supply_put_whole(struct round *round, const char *from, struct path upload, struct path to,
                      struct error *error)
{
    char name[32];
    snprintf(name, sizeof name, "part-%016" PRIx64, random_id());
    struct path part = path_join(upload.text, name);
    return put(round, from, part, error) &&
           rclone(round->patience, error, "moveto", "--ignore-times",
                  site_remote(round->site, part).text, site_remote(round->site, to).text);
}

bool supply_put_mark(struct round *round, struct path to, struct error *error)
{
    struct path empty = path_join(round->site->work.text, "empty");
    struct file file = {0};
    bool ok = file_create(empty.text, &file, error);
    file_close(&file);
    return ok && put(round, empty.text, to, error);
}

/* A new file is always sent, so that a full save shares no damage with an earlier one. */
static bool is_twin(struct offsite_file file, struct offsite_file other)
{
    return (file.is_base || strcmp(file.name, other.name) == 0) && file.bytes == other.bytes &&
           file.saved->head_checksum == other.saved->head_checksum &&
           json_equal(file.saved->checksums, other.saved->checksums);
}

/* The same file in another checkpoint on the remote. */
static bool find_twin(const struct round *round, const struct survey_area *area,
                      struct offsite_file file, struct path *twin)
{
    bool found = false;
    for (size_t i = area->complete.count; !found && i--;) {
        const struct checkpoint_entry *entry = &area->complete.all[i];
        struct path directory = path_join(area->name, entry->name);
        if (entry->problem || !(file.is_base || survey_has(round->survey, directory.text, file)))
            continue;
        struct manifest *manifest = checkpoint_open(&area->copies, entry->name, &(struct error){0});
        for (struct offsite_cursor at = {0};
             !found && manifest && offsite_next_file(manifest, &at);)
            if ((found = is_twin(file, at.file)))
                *twin = site_remote(round->site, path_join(directory.text, at.file.name));
        manifest_free(manifest);
    }
    return found;
}

static bool find_here(const struct site *site, struct path directory, struct offsite_file file,
                      struct path *found)
{
    const struct path places[] = {site->outbox, path_join(site->dir->path.text, directory.text)};
    bool whole = false;
    for (size_t i = 0; !whole && i < sizeof places / sizeof *places; i++) {
        struct file opened = {0};
        *found = path_join(places[i].text, file.name);
        whole = file_open(found->text, &opened, &(struct error){0}) && opened.bytes == file.bytes;
        file_close(&opened);
    }
    return whole;
}

/* Sets `lacks` if it has no such file to give. */
static bool upload_file(struct round *round, const struct survey_area *area,
                        const struct checkpoint_entry *upload, struct offsite_file file,
                        bool *lacks, struct error *error)
{
    const struct site *site = round->site;
    struct path directory = path_join(area->name, upload->name), from;
    bool is_path = site->root[0] == '/';
    /* A store copies within itself. A path would be read over the network. */
    if (!(!is_path && find_twin(round, area, file, &from)) &&
        !find_here(site, directory, file, &from) && !find_twin(round, area, file, &from)) {
        *lacks = true;
        return true;
    }
    /* Two writers of one file could leave holes in it. The other may be a killed daemon's rclone.
     */
    struct path to = path_join(directory.text, file.name);
    return is_path || upload->shard_count != site->shard_count
               ? supply_put_whole(round, from.text, site_upload(site, area->name, upload->name), to,
                                  error)
               : put(round, from.text, to, error);
}

static bool upload_one(struct round *round, const struct survey_area *area,
                       const struct checkpoint_entry *upload, struct error *error)
{
    struct manifest *manifest = checkpoint_open(&area->upload_copies, upload->name, error);
    bool ok = manifest, lacks = false;
    for (struct offsite_cursor at = {0}; ok && offsite_next_file(manifest, &at);)
        ok = !is_due(round, area, upload, at.file) ||
             upload_file(round, area, upload, at.file, &lacks, error);
    manifest_free(manifest);
    struct path mark = mark_of_lack(round->site, round->site->shard, area, upload);
    ok = ok && (!lacks || survey_file(round->survey, mark) || supply_put_mark(round, mark, error));
    return ok || fail_within(error, "cannot upload %s/%s", area->name, upload->name);
}

static int64_t oldest_upload(const struct survey_area *area)
{
    return area->uploads.count ? area->uploads.all[0].time_us : INT64_MAX;
}

static int compare_waits(const void *a, const void *b)
{
    int64_t left = oldest_upload(*(const struct survey_area *const *)a);
    int64_t right = oldest_upload(*(const struct survey_area *const *)b);
    return (left > right) - (left < right);
}

bool supply_upload(struct round *round, struct error *error)
{
    size_t count = round->survey->area_count;
    const struct survey_area **areas = arena_array(&round->arena, count, sizeof(void *));
    if (!areas)
        return fail_no_memory(error);
    for (size_t a = 0; a < count; a++)
        areas[a] = &round->survey->areas[a];
    qsort(areas, count, sizeof(void *), compare_waits);
    /* All of an area's, or timed ones that keep coming would always pass a named one. */
    for (size_t a = 0; a < count && !round->changed; a++)
        for (size_t i = areas[a]->uploads.count; i--;)
            if (!areas[a]->uploads.all[i].problem &&
                !upload_one(round, areas[a], &areas[a]->uploads.all[i], error))
                return false;
    return true;
}
