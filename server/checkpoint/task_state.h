/* One shard's share of a save, a restore or a verification: what it has between its phases. */
#ifndef CHECKPOINT_TASK_STATE_H
#define CHECKPOINT_TASK_STATE_H

#include <stdio.h>

#include "common/job.h"
#include "server/checkpoint/after_save.h"
#include "server/checkpoint/data_dir.h"
#include "server/checkpoint/load.h"
#include "server/checkpoint/merge.h"

/* These two are numbered as in paramd.proto, which says what they mean. */
enum task_kind {
    TASK_SAVE,
    TASK_TIMED_SAVE,
    TASK_RESTORE,
    TASK_VERIFY,
    TASK_DELETE,
    TASK_KIND_COUNT
};
enum phase {
    PHASE_BEGIN,
    PHASE_WRITE,
    PHASE_COMMIT,
    PHASE_TIDY,
    PHASE_READ,
    PHASE_VERIFY,
    PHASE_LOAD,
    PHASE_OPEN,
    PHASE_END,
    PHASE_COUNT
};

/* What outlasts a task. */
struct task_context {
    struct shard *shard;
    struct data_dir *dir;
    unsigned keep;
    struct after_save after_save;

    /* A load began and no restore has succeeded since. Only that one, or a whole one, mends it. */
    bool half_loaded;
    uint64_t half_loaded_digest;

    struct bases bases;
};

struct task {
    struct task_context *context;
    uint64_t id;
    enum task_kind kind;
    char name[LIMIT_CHECKPOINT_NAME_BYTES + 1];
    job_text job;                /* empty for the whole cluster */
    struct checkpoint_dir saves; /* that job's */
    bool incremental;
    struct load_choice choice;
    struct arena arena;

    uint32_t phases_done; /* a bit for each */
    struct task_progress progress;
    atomic_bool discards;    /* its client has told no shard to commit, and never will */
    uint64_t begun, changes; /* the shard's count, when the task and the writing began */
    uint64_t digest;         /* of what it restores */
    char *input;             /* of the phase; from malloc */
    size_t input_bytes;
    char *next_input; /* as far as it has come; the runner's, even while a phase runs */
    size_t next_input_bytes;
    char *output;

    struct path directory;
    struct manifest *manifest;
    struct reader reader;
    struct shard_history history; /* when the task began */
    struct agreement agreement;
    struct manifest_warnings warnings; /* of the latest phase */
};

/* For a message: " of job 'NAME'", or nothing. */
struct job_phrase {
    char text[sizeof(job_text) + 16];
};

static inline struct job_phrase task_of_job(const struct task *task)
{
    struct job_phrase phrase = {""};
    if (task->job[0])
        snprintf(phrase.text, sizeof phrase.text, " of job '%s'", task->job);
    return phrase;
}

#endif
