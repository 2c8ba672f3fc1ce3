/* Writing a shard's part of a checkpoint, while pushes go on. */
#ifndef CHECKPOINT_SAVE_H
#define CHECKPOINT_SAVE_H

#include "server/checkpoint/base.h"
#include "server/checkpoint/tensors.h"

/* Bytes that go in the file as one more tensor. */
struct attachment {
    const char *name;
    const void *bytes;
    int64_t count;
};

struct save_request {
    const char *directory;
    const char *file_name;
    enum checkpoint_kind kind;
    int64_t time_us;
    const struct attachment *attachments;
    size_t attachment_count;
    const char *job; /* only its variables; NULL or empty for all */
    bool incremental;

    /* The shard's count of changes. A checkpoint leaves out what was created later. */
    uint64_t begun;

    /* Where it finds the base for `saves`, a directory of checkpoints, and leaves the next. */
    struct bases *bases; /* may be NULL */
    const char *saves;
};

/* Writes the file and syncs it, and gives a manifest of it and its bases alone. */
json_t *save_part(struct store *store, const struct save_request *request,
                  struct task_progress *progress, struct error *error);

#endif
