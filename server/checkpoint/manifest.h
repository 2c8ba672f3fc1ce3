/* A checkpoint's manifest, as docs/checkpoints.md specifies it. A shard's part has the same form.
 */
#ifndef CHECKPOINT_MANIFEST_H
#define CHECKPOINT_MANIFEST_H

#include "server/checkpoint/description.h"
#include "server/checkpoint/history.h"

#define MANIFEST_NAME "manifest.json"

/* Shards of version 0.1 read only the first, so parts have that, as has a save that they are in. */
enum { CHECKPOINT_FIRST_VERSION = 1, CHECKPOINT_VERSION = 2 };

enum checkpoint_kind {
    CHECKPOINT_NAMED,
    CHECKPOINT_TIMED,
    CHECKPOINT_SHUTDOWN,
    CHECKPOINT_KIND_COUNT
};

/* A shard has one file, or a chain: a whole one, and then others that each hold what changed. */
enum { MAX_CHAIN_FILES = 16 };

struct saved_file {
    const char *name; /* NULL if the manifest has none from this shard */
    uint64_t bytes;
    uint64_t head_checksum;
    const json_t *checksums; /* by tensor */

    struct saved_file *bases; /* of a shard's newest file: the rest of its chain, oldest first */
    size_t base_count;
};

struct manifest {
    json_t *json; /* which the rest points into */
    int version;
    enum checkpoint_kind kind;
    int64_t time_us;
    uint32_t shard_count;
    struct cluster_map map; /* when it was saved */
    struct saved_file files[LIMIT_SHARDS];
    struct saved_variable *variables; /* by name */
    size_t variable_count;
    const char *cluster; /* its name. NULL if version 0.1 wrote it; the history is then all zeros */
    struct shard_history history;

    /* Of a shutdown save. */
    bool has_changes; /* that no checkpoint has */
    int64_t level_us; /* the time of the checkpoint that the shard last saved or loaded, or 0 */
};

/* Of a checkpoint or of a file in one, which therefore cannot reach outside its directory. */
bool checkpoint_check_name(const char *what, const char *name, struct error *error);

/* A manifest with no files or variables yet. NULL if memory has run out. */
json_t *manifest_begin(int version, enum checkpoint_kind kind, int64_t time_us,
                       const struct cluster_map *map);

/* A member of `files`, or of a file's `bases`, but for its `shard` and `bases`. */
json_t *manifest_describe_file(const struct saved_file *file);

/* With its checksum, from malloc. It takes over `json`, which may be NULL. */
char *manifest_format(json_t *json, struct error *error);

/* ERROR_UNSUPPORTED for a later version, and otherwise ERROR_DAMAGED. */
struct manifest *manifest_parse(const char *text, size_t bytes, struct error *error);
void manifest_free(struct manifest *manifest);

/* Every file that holds some of a shard's part, oldest first. All are in the one directory. */
struct shard_files {
    const struct saved_file *all[MAX_CHAIN_FILES];
    size_t count; /* 0 if the manifest has none from this shard */
    uint64_t bytes;
};
struct shard_files manifest_shard_files(const struct manifest *manifest, uint32_t shard);

/* NULL if it is not there. */
const struct saved_variable *manifest_find(const struct manifest *manifest, const char *name);

/* What its user should know of a checkpoint. */
enum { MANIFEST_WARNINGS = 6 /* its own four, and two of a restore's */ };
struct manifest_warnings {
    struct error all[MANIFEST_WARNINGS];
    size_t count;
};
void manifest_warn(const struct manifest *manifest, struct manifest_warnings *warnings);

#endif
