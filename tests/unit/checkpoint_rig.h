/* Shards without sockets on a faulty disk, led through a task's phases as a client leads them. */
#ifndef UNIT_CHECKPOINT_RIG_H
#define UNIT_CHECKPOINT_RIG_H

#include "server/checkpoint/task.h"
#include "tests/support/suite.h"
#include "tests/unit/faulty_disk.h"

enum { RIG_MAX_SHARDS = 3 };

struct rig_layout {
    uint32_t shard_count;
    bool separate; /* each shard has a data directory of its own */
};

struct rig_shard {
    struct shard *state;
    struct data_dir dir;
    struct task_context context;
};

extern struct rig {
    struct rig_layout layout;
    struct rig_shard shards[RIG_MAX_SHARDS];
    bool incremental;        /* its saves are */
    double seconds;          /* the shards' clock, or 0 for the real one */
    struct error error;      /* of the last failure */
    enum phase failed_phase; /* of the last task that failed */
} rig;

/* Unlike ck_assert, it makes no system call when it passes. */
#define assert_done(call)                                     \
    do {                                                      \
        if (!(call))                                          \
            ck_abort_msg("%s: %s", #call, rig.error.message); \
    } while (0)

#define assert_refused(call, expected_code, part)                                      \
    do {                                                                               \
        ck_assert_msg(!(call), "%s succeeded", #call);                                 \
        ck_assert_msg(rig.error.code == (expected_code), "%s gave code %d: %s", #call, \
                      rig.error.code, rig.error.message);                              \
        assert_contains(rig.error.message, part);                                      \
    } while (0)

/* A checked fixture. */
void rig_set_up(void);
void rig_tear_down(void);

/* Empty shards on an empty disk. */
void rig_reset(struct rig_layout layout);

/* Empty shards on the disk as it is. With rig_load, that is a start after a crash. */
void rig_restart(struct rig_layout layout);
bool rig_load(void);

/* What each shard does on SIGTERM. */
bool rig_shut_down(void);

bool rig_save(enum task_kind kind, const char *name);

/* An empty name is the newest. */
bool rig_restore(const char *name);
bool rig_restore_part(const char *name, struct load_choice choice);

/* A save that shard 0 has ended by the time that the others commit it. */
bool rig_cancel_during_commit(const char *name);

/* What the shards have logged since the reset. */
const char *rig_log(void);

/* Of a checkpoint, in the data directory of that shard. */
struct path rig_directory(uint32_t shard, const char *name);
struct path rig_data_file(uint32_t shard, const char *name);

#endif
