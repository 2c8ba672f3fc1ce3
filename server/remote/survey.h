/* What the remote had at one look. A survey does not change once it is made. */
#ifndef REMOTE_SURVEY_H
#define REMOTE_SURVEY_H

#include "server/checkpoint/offsite.h"
#include "server/remote/site.h"

struct stored_file {
    const char *path; /* under the root */
    uint64_t bytes;
};

struct survey_area {
    const char *name;
    struct checkpoint_dir copies, upload_copies; /* of the manifests of the next two */
    struct checkpoint_listing complete;          /* one that lacks a file has a problem */
    struct checkpoint_listing uploads;
};

struct survey {
    struct arena arena;
    uint64_t digest;           /* of the list of files */
    struct stored_file *files; /* by path */
    size_t file_count;
    bool has_copied;           /* the manifests, after it listed the files */
    bool lacks_files;          /* of some checkpoint */
    struct survey_area *areas; /* the cluster's first. Also those that are only on this disk */
    size_t area_count;
    struct rollback recorded; /* the cluster's latest restore, by its own record */
    struct rollback rollback; /* the same, by that and by its checkpoints */
};

/* If nothing has changed since `earlier`, which may be NULL, that spares most of the work. */
struct survey *survey_take(const struct site *site, const struct survey *earlier,
                           struct patience patience, struct error *error);

/* From the copies of the manifests, without the remote. It knows of no files. */
struct survey *survey_recall(const struct site *site, struct error *error);

void survey_free(struct survey *survey);

/* Each gives NULL if there is none. */
const struct stored_file *survey_file(const struct survey *survey, struct path path);
const struct survey_area *survey_area(const struct survey *survey, const char *name);
const struct checkpoint_entry *listing_find(struct checkpoint_listing listing, const char *name);

/* Whether that directory has all of the file. */
bool survey_has(const struct survey *survey, const char *directory, struct offsite_file file);

/* An area's complete checkpoints, as entries of `saves` that outlast the survey. */
bool survey_list(const struct survey *survey, const char *area, const struct checkpoint_dir *saves,
                 struct arena *arena, struct checkpoint_listing *listing);

#endif
