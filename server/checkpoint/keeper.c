#include "server/checkpoint/keeper.h"

#include <stdio.h>

#include "common/clock.h"

/* Another client may have the shard once a task's own has been silent this long. */
static const double PATIENCE_SECONDS = 5;
static const double REAP_SECONDS = 1;

struct keeper {
    struct task_context context;
    pthread_t thread;

    pthread_mutex_t mutex;
    pthread_cond_t changed;
    bool stopping;
    struct task *task; /* while `running`, only the thread may touch more than its atomic members */
    enum phase phase;
    bool running;
    bool failed;
    struct error error;
    double last_heard;
};

static void *run_phases(void *argument)
{
    struct keeper *keeper = argument;
    pthread_mutex_lock(&keeper->mutex);
    while (!keeper->stopping) {
        if (!keeper->running) {
            after_save_reap(&keeper->context.after_save);
            clock_cond_wait(&keeper->changed, &keeper->mutex, clock_now() + REAP_SECONDS);
            continue;
        }
        enum phase phase = keeper->phase;
        pthread_mutex_unlock(&keeper->mutex);
        struct error error;
        bool ok = task_run(keeper->task, phase, &error);
        pthread_mutex_lock(&keeper->mutex);
        if (!ok)
            keeper->error = error;
        keeper->failed = !ok;
        keeper->running = keeper->phase != phase; /* it was told to end meanwhile */
        if (phase == PHASE_END) {
            task_free(keeper->task);
            keeper->task = NULL;
        }
    }
    pthread_mutex_unlock(&keeper->mutex);
    return NULL;
}

struct keeper *keeper_new(struct task_context context)
{
    struct keeper *keeper = malloc(sizeof *keeper);
    if (!keeper)
        return NULL;
    *keeper = (struct keeper){context, .mutex = PTHREAD_MUTEX_INITIALIZER};
    clock_cond_init(&keeper->changed);
    if (pthread_create(&keeper->thread, NULL, run_phases, keeper) == 0)
        return keeper;
    free(keeper);
    return NULL;
}

bool keeper_stop(struct keeper *keeper)
{
    pthread_mutex_lock(&keeper->mutex);
    keeper->stopping = true;
    if (keeper->task)
        keeper->task->effort.cancelled = true;
    pthread_cond_signal(&keeper->changed);
    pthread_mutex_unlock(&keeper->mutex);
    pthread_join(keeper->thread, NULL);
    return !keeper->context.half_loaded;
}

void keeper_free(struct keeper *keeper)
{
    if (!keeper)
        return;
    if (!keeper->stopping)
        keeper_stop(keeper);
    task_free(keeper->task);
    free(keeper);
}

static void start_phase(struct keeper *keeper, enum phase phase)
{
    keeper->task->effort.cancelled = phase == PHASE_END;
    keeper->task->effort.done_bytes = keeper->task->effort.total_bytes = 0;
    keeper->phase = phase;
    keeper->running = true;
    pthread_cond_signal(&keeper->changed);
}

static bool copy_choice(struct task *task, struct load_choice choice)
{
    task->choice = choice;
    if (!choice.variables.names)
        return true;
    const char **names = arena_array(&task->arena, choice.variables.count, sizeof *names);
    bool ok = (task->choice.variables.names = names);
    for (size_t i = 0; ok && i < choice.variables.count; i++)
        ok = (names[i] = arena_string(&task->arena, choice.variables.names[i]));
    return ok;
}

static bool begin(struct keeper *keeper, const struct task_request *request, struct error *error)
{
    if ((unsigned)request->kind >= TASK_KIND_COUNT || !request->id)
        return fail(error, ERROR_INVALID, "a task needs an id, and one of the kinds");
    bool saves = request->kind <= TASK_TIMED_SAVE;
    if ((saves || request->name[0]) &&
        !checkpoint_check_name("a checkpoint's name", request->name, error))
        return false;
    if (saves && !choice_is_everything(request->choice))
        return fail(error, ERROR_INVALID, "a save takes all variables, with their slots");
    struct task *task = calloc(1, sizeof *task);
    if (!task || !copy_choice(task, request->choice)) {
        task_free(task);
        return fail_no_memory(error);
    }
    task->context = &keeper->context;
    task->id = request->id;
    task->kind = request->kind;
    snprintf(task->name, sizeof task->name, "%s", request->name);
    keeper->task = task;
    start_phase(keeper, PHASE_BEGIN);
    return true;
}

/* A piece may come twice. */
static bool take_piece(struct task *task, const struct task_request *request, struct error *error)
{
    if (request->input_offset > task->next_input_bytes)
        return fail(error, ERROR_INVALID, "a piece of the input is missing");
    size_t end = request->input_offset + request->input_bytes;
    if (end > LIMIT_MANIFEST_BYTES)
        return fail(error, ERROR_EXHAUSTED,
                    "a manifest has at most %d bytes, as do all its parts together",
                    LIMIT_MANIFEST_BYTES);
    if (task->next_input && end <= task->next_input_bytes)
        return true;
    char *grown = realloc(task->next_input, end + 1);
    if (!grown)
        return fail_no_memory(error);
    memcpy(grown + request->input_offset, request->input, request->input_bytes);
    task->next_input = grown;
    task->next_input_bytes = end;
    return true;
}

static bool go_on(struct keeper *keeper, const struct task_request *request, struct error *error)
{
    struct task *task = keeper->task;
    if (request->phase != PHASE_END) {
        if (keeper->running || keeper->failed)
            return fail(error, ERROR_INVALID, "the phase before has not succeeded");
        if (!task_check_phase(task, request->phase, error) || !take_piece(task, request, error))
            return false;
        free(task->input);
        task->input = task->next_input;
        task->input_bytes = task->next_input_bytes;
        task->next_input = NULL;
        task->next_input_bytes = 0;
    }
    task->discards = request->discards;
    start_phase(keeper, request->phase);
    return true;
}

static bool report(const struct keeper *keeper, const struct task_request *request,
                   struct task_answer *answer, struct error *error)
{
    const struct task *task = keeper->task;
    answer->state = keeper->running ? TASK_RUNNING : TASK_DONE;
    answer->done_bytes = task->effort.done_bytes;
    answer->total_bytes = task->effort.total_bytes;
    if (keeper->running)
        return true;
    if (keeper->failed) {
        *error = keeper->error;
        return false;
    }
    memcpy(answer->name, task->name, sizeof answer->name);
    return !request->wants_output || !task->output || (answer->output = strdup(task->output)) ||
           fail_no_memory(error);
}

static bool ask(struct keeper *keeper, const struct task_request *request,
                struct task_answer *answer, struct error *error)
{
    bool own = keeper->task && keeper->task->id == request->id;
    if (!own && request->phase == PHASE_END) {
        answer->state = TASK_DONE;
        return true;
    }
    if (own ? keeper->phase == PHASE_END && request->phase != PHASE_END
            : request->phase != PHASE_BEGIN || request->only_asks)
        return fail(error, ERROR_ABORTED, "this shard has restarted, or gone on to another task");
    if (!own && keeper->task) {
        if (keeper->phase != PHASE_END && clock_now() - keeper->last_heard > PATIENCE_SECONDS)
            start_phase(keeper, PHASE_END);
        answer->state = TASK_BUSY;
        return true;
    }
    keeper->last_heard = clock_now();
    bool is_ahead =
        own && request->only_asks && request->input_bytes && request->phase > keeper->phase;
    if (is_ahead && !take_piece(keeper->task, request, error))
        return false;
    bool starts = !request->only_asks && request->phase > keeper->phase;
    return (own ? !starts || go_on(keeper, request, error) : begin(keeper, request, error)) &&
           report(keeper, request, answer, error);
}

bool keeper_ask(struct keeper *keeper, const struct task_request *request,
                struct task_answer *answer, struct error *error)
{
    *answer = (struct task_answer){0};
    if ((unsigned)request->phase >= PHASE_COUNT)
        return fail(error, ERROR_INVALID, "there is no phase number %u", request->phase);
    pthread_mutex_lock(&keeper->mutex);
    bool ok = ask(keeper, request, answer, error);
    pthread_mutex_unlock(&keeper->mutex);
    return ok;
}

bool keeper_list(const struct keeper *keeper, struct arena *arena, struct shelf_listing *listing,
                 struct error *error)
{
    return shelf_list(&keeper->context.dir->checkpoints, arena, listing, error);
}
