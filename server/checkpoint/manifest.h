/* A checkpoint's manifest, as docs/checkpoints.md specifies it. A shard's part has the same form.
 */
#ifndef CHECKPOINT_MANIFEST_H
#define CHECKPOINT_MANIFEST_H

#include "server/checkpoint/description.h"

#define MANIFEST_NAME "manifest.json"

enum { CHECKPOINT_VERSION = 1 };

enum checkpoint_kind {
    CHECKPOINT_NAMED,
    CHECKPOINT_TIMED,
    CHECKPOINT_SHUTDOWN,
    CHECKPOINT_KIND_COUNT
};

struct saved_file {
    const char *name; /* NULL if the manifest has none from this shard */
    uint64_t bytes;
    uint64_t head_checksum;
    const json_t *checksums; /* by tensor */
};

struct manifest {
    json_t *json; /* which the rest points into */
    enum checkpoint_kind kind;
    int64_t time_us;
    uint32_t shard_count;
    struct saved_file files[LIMIT_SHARDS];
    struct saved_variable *variables; /* by name */
    size_t variable_count;
};

/* Of a checkpoint or of a file in one, which therefore cannot reach outside its directory. */
bool checkpoint_check_name(const char *what, const char *name, struct error *error);

/* A manifest with no files or variables yet. NULL if memory has run out. */
json_t *manifest_begin(enum checkpoint_kind kind, int64_t time_us, uint32_t shard_count);

/* With its checksum, from malloc. It takes over `json`, which may be NULL. */
char *manifest_format(json_t *json, struct error *error);

/* ERROR_UNSUPPORTED for a later version, and otherwise ERROR_DAMAGED. */
struct manifest *manifest_parse(const char *text, size_t bytes, struct error *error);
void manifest_free(struct manifest *manifest);

/* NULL if it is not there. */
const struct saved_variable *manifest_find(const struct manifest *manifest, const char *name);

/* From all the parts, each of which ends in a NUL. It fails if a shard lacks a variable of its own.
 */
char *manifest_merge(const char *parts, size_t bytes, struct error *error);

#endif
