#include "tests/unit/checkpoint_rig.h"

#include <stdio.h>
#include <unistd.h>

#include "common/clock.h"
#include "server/checkpoint/start.h"
#include "tests/support/scratch.h"

enum { MEMORY_LIMIT_BYTES = 64 << 20, TIMED_KEPT = 1 };

struct rig rig;

static char *root;
static struct device *device;
static uint64_t last_task;

static FILE *real_stderr;
static char *log_text;
static size_t log_bytes;

static void stop_shards(void)
{
    while (rig.layout.shard_count) {
        struct rig_shard *shard = &rig.shards[--rig.layout.shard_count];
        bases_free(&shard->context.bases);
        shard_free(shard->state);
        data_dir_close(&shard->dir);
    }
}

static double rig_clock(void)
{
    return rig.seconds ? rig.seconds : clock_now();
}

static void start_shard(uint32_t index)
{
    struct store_config config = {.shard = index, device, MEMORY_LIMIT_BYTES, rig_clock};
    cluster_map_init(&config.map, rig.layout.shard_count);
    struct rig_shard *shard = &rig.shards[index];
    struct shard *state = shard_new(&config, 1);
    *shard = (struct rig_shard){state, .context = {state, &shard->dir, TIMED_KEPT, {""}}};
    char name[32];
    snprintf(name, sizeof name, "disk-%u", rig.layout.separate ? index : 0);
    assert_done(data_dir_open(&shard->dir, path_join(root, name).text, (struct owner){"rig", index},
                              &rig.error));
}

void rig_set_up(void)
{
    /* In memory if it can be, since the faulty disk has no need of a real one. */
    root = scratch_make(access("/dev/shm", W_OK) == 0 ? "/dev/shm" : NULL);
    assert_done((device = cpu_device_open(instruction_set_best(), 1, &rig.error)));
    real_stderr = stderr;
    stderr = open_memstream(&log_text, &log_bytes);
}

void rig_tear_down(void)
{
    stop_shards();
    device->close(device);
    scratch_remove(root);
    fclose(stderr);
    stderr = real_stderr;
    free(log_text);
}

const char *rig_log(void)
{
    fflush(stderr);
    log_text[log_bytes] = '\0';
    return log_text;
}

void rig_reset(struct rig_layout layout)
{
    scratch_empty(root);
    disk_attach(root);
    rewind(stderr);
    rig_restart(layout);
}

void rig_restart(struct rig_layout layout)
{
    stop_shards();
    rig.layout = layout;
    for (uint32_t index = 0; index < layout.shard_count; index++)
        start_shard(index);
}

bool rig_load(void)
{
    for (struct rig_shard *shard = rig.shards; shard < rig.shards + rig.layout.shard_count; shard++)
        if (!data_dir_load(&shard->dir, shard->state, &rig.error) ||
            !data_dir_mark_serving(&shard->dir, shard->state, &rig.error))
            return false;
    return true;
}

bool rig_shut_down(void)
{
    bool ok = true;
    for (struct rig_shard *shard = rig.shards; shard < rig.shards + rig.layout.shard_count; shard++)
        ok &= data_dir_save(&shard->dir, shard->state, &rig.error);
    return ok;
}

/* A shard that fails does not stop the others, which a client has asked at the same time. */
static bool run_round(struct task **tasks, enum phase phase, uint32_t first, uint32_t end)
{
    bool ok = true;
    for (uint32_t shard = first; shard < end; shard++) {
        struct error error;
        assert_done(task_check_phase(tasks[shard], phase, &rig.error));
        if (task_run(tasks[shard], phase, &error) || !ok)
            continue;
        ok = false;
        rig.error = error;
        rig.failed_phase = phase;
    }
    return ok;
}

static bool run_on_all(struct task **tasks, enum phase phase)
{
    return run_round(tasks, phase, 0, rig.layout.shard_count);
}

static void make_tasks(struct task **tasks, enum task_kind kind, const char *name)
{
    last_task++;
    for (uint32_t shard = 0; shard < RIG_MAX_SHARDS; shard++) {
        tasks[shard] = malloc(sizeof **tasks);
        *tasks[shard] = (struct task){&rig.shards[shard].context, last_task, kind};
        tasks[shard]->incremental = rig.incremental;
        tasks[shard]->saves = rig.shards[shard].dir.checkpoints;
        snprintf(tasks[shard]->name, sizeof tasks[shard]->name, "%s", name);
    }
}

static void end_tasks(struct task **tasks)
{
    run_on_all(tasks, PHASE_END);
    for (uint32_t shard = 0; shard < RIG_MAX_SHARDS; shard++)
        task_free(tasks[shard]);
}

/* Gives every shard the outputs of those that have one, each with its NUL or without. */
static void hand_round(struct task **tasks, bool with_nul)
{
    for (uint32_t to = 0; to < RIG_MAX_SHARDS; to++) {
        FILE *input = open_memstream(&tasks[to]->input, &tasks[to]->input_bytes);
        for (uint32_t from = 0; from < RIG_MAX_SHARDS && tasks[from]->output; from++)
            fwrite(tasks[from]->output, strlen(tasks[from]->output) + with_nul, 1, input);
        fclose(input);
    }
}

static bool write_parts(struct task **tasks, enum task_kind kind, const char *name)
{
    uint32_t count = rig.layout.shard_count;
    make_tasks(tasks, kind, name);
    bool ok = run_on_all(tasks, PHASE_BEGIN) && run_on_all(tasks, PHASE_WRITE);
    for (uint32_t shard = 0; shard < count; shard++)
        tasks[shard]->discards = !ok;
    if (ok)
        hand_round(tasks, true);
    return ok;
}

bool rig_cancel_during_commit(const char *name)
{
    struct task *tasks[RIG_MAX_SHARDS] = {0};
    bool ok = write_parts(tasks, TASK_SAVE, name) && run_round(tasks, PHASE_END, 0, 1) &&
              run_round(tasks, PHASE_COMMIT, 1, rig.layout.shard_count);
    end_tasks(tasks);
    return ok;
}

bool rig_save(enum task_kind kind, const char *name)
{
    uint32_t count = rig.layout.shard_count;
    struct task *tasks[RIG_MAX_SHARDS] = {0};
    bool ok = write_parts(tasks, kind, name);
    ok = ok && run_round(tasks, PHASE_COMMIT, 1, count) && run_round(tasks, PHASE_COMMIT, 0, 1);
    if (ok)
        run_on_all(tasks, PHASE_TIDY); /* the checkpoint exists whether or not this succeeds */
    end_tasks(tasks);
    return ok;
}

bool rig_restore(const char *name)
{
    return rig_restore_part(name, (struct load_choice){0});
}

bool rig_restore_part(const char *name, struct load_choice choice)
{
    struct task *tasks[RIG_MAX_SHARDS] = {0};
    make_tasks(tasks, TASK_RESTORE, name);
    for (uint32_t shard = 0; shard < RIG_MAX_SHARDS; shard++)
        tasks[shard]->choice = choice;
    bool ok = run_round(tasks, PHASE_READ, 0, 1);
    for (uint32_t shard = 1; shard < RIG_MAX_SHARDS; shard++)
        memcpy(tasks[shard]->name, tasks[0]->name, sizeof tasks[0]->name);
    if (ok)
        hand_round(tasks, false);
    ok = ok && run_on_all(tasks, PHASE_VERIFY) && run_on_all(tasks, PHASE_LOAD) &&
         run_on_all(tasks, PHASE_OPEN);
    end_tasks(tasks);
    return ok;
}

struct path rig_directory(uint32_t shard, const char *name)
{
    return checkpoint_path(&rig.shards[shard].dir.checkpoints, name);
}

struct path rig_data_file(uint32_t shard, const char *name)
{
    struct manifest *manifest = checkpoint_open(&rig.shards[0].dir.checkpoints, name, &rig.error);
    assert_done(manifest);
    struct path path = path_join(rig_directory(shard, name).text, manifest->files[shard].name);
    manifest_free(manifest);
    return path;
}
