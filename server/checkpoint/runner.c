#include "server/checkpoint/runner.h"

#include <stdio.h>

#include "common/clock.h"
#include "server/shard/news.h"
#include "server/shard/pending_edits.h"
#include "server/store/name.h"

/* Another client may have the shard once a task's own has been silent this long. */
static const double PATIENCE_SECONDS = 5;
/* A job's task then ends even if nobody wants the shard, or the job could not be dropped. */
static const double ABANDONED_SECONDS = 15;
static const double REAP_SECONDS = 0.1, LOOK_SECONDS = 1;

struct checkpoint_runner {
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

static void start_phase(struct checkpoint_runner *runner, enum phase phase)
{
    runner->task->progress.cancelled = phase == PHASE_END;
    runner->task->progress.done_bytes = runner->task->progress.total_bytes = 0;
    runner->phase = phase;
    runner->running = true;
    pthread_cond_signal(&runner->changed);
}

/* It has the mutex, and waits a while for a phase. */
static void look_around(struct checkpoint_runner *runner)
{
    struct task_context *context = &runner->context;
    after_save_reap(&context->after_save);
    double seconds = context->after_save.running_count ? REAP_SECONDS : LOOK_SECONDS;
    clock_cond_wait(&runner->changed, &runner->mutex, clock_now() + seconds);
    if (runner->running || runner->stopping)
        return;
    if (runner->task && runner->task->job[0] &&
        clock_now() - runner->last_heard > ABANDONED_SECONDS) {
        start_phase(runner, PHASE_END);
        return;
    }
    pthread_mutex_unlock(&runner->mutex);
    data_dir_check_space(context->dir, context->shard);
    pthread_mutex_lock(&runner->mutex);
}

static void *run_phases(void *argument)
{
    struct checkpoint_runner *runner = argument;
    pthread_mutex_lock(&runner->mutex);
    while (!runner->stopping) {
        if (!runner->running) {
            look_around(runner);
            continue;
        }
        enum phase phase = runner->phase;
        pthread_mutex_unlock(&runner->mutex);
        struct error error;
        bool ok = task_run(runner->task, phase, &error);
        pthread_mutex_lock(&runner->mutex);
        if (!ok)
            runner->error = error;
        runner->failed = !ok;
        runner->running = runner->phase != phase; /* it was told to end meanwhile */
        if (phase == PHASE_END) {
            task_free(runner->task);
            runner->task = NULL;
        }
    }
    pthread_mutex_unlock(&runner->mutex);
    return NULL;
}

struct checkpoint_runner *runner_new(struct task_context context)
{
    struct checkpoint_runner *runner = malloc(sizeof *runner);
    if (!runner)
        return NULL;
    *runner = (struct checkpoint_runner){context, .mutex = PTHREAD_MUTEX_INITIALIZER};
    clock_cond_init(&runner->changed);
    if (pthread_create(&runner->thread, NULL, run_phases, runner) == 0)
        return runner;
    free(runner);
    return NULL;
}

bool runner_stop(struct checkpoint_runner *runner)
{
    pthread_mutex_lock(&runner->mutex);
    runner->stopping = true;
    if (runner->task)
        runner->task->progress.cancelled = true;
    pthread_cond_signal(&runner->changed);
    pthread_mutex_unlock(&runner->mutex);
    pthread_join(runner->thread, NULL);
    return !runner->context.half_loaded;
}

void runner_free(struct checkpoint_runner *runner)
{
    if (!runner)
        return;
    if (!runner->stopping)
        runner_stop(runner);
    task_free(runner->task);
    bases_free(&runner->context.bases);
    free(runner);
}

static void end_if_abandoned(struct checkpoint_runner *runner)
{
    if (runner->phase != PHASE_END && clock_now() - runner->last_heard > PATIENCE_SECONDS)
        start_phase(runner, PHASE_END);
}

bool runner_is_busy(struct checkpoint_runner *runner)
{
    pthread_mutex_lock(&runner->mutex);
    bool is_busy = runner->task;
    if (is_busy)
        end_if_abandoned(runner);
    pthread_mutex_unlock(&runner->mutex);
    return is_busy;
}

static bool copy_names(struct names *list, struct arena *arena)
{
    if (!list->names)
        return true;
    const char **names = arena_array(arena, list->count, sizeof *names);
    bool ok = names;
    for (size_t i = 0; ok && i < list->count; i++)
        ok = (names[i] = arena_string(arena, list->names[i]));
    list->names = names;
    return ok;
}

static bool check_new_names(const struct task_request *request, job_text into_job,
                            struct error *error)
{
    struct load_choice choice = request->choice;
    if (!choice_makes_variables(choice))
        return true;
    if (request->kind != TASK_RESTORE)
        return fail(error, ERROR_INVALID, "only a restore takes new names");
    if (choice.into_job)
        return choice.into.names
                   ? fail(error, ERROR_INVALID, "give new names or a new job, not both")
                   : check_job(choice.into_job, into_job, error);
    return choice.into.count == choice.variables.count ||
           fail(error, ERROR_INVALID, "each variable needs one new name");
}

static bool copy_choice(struct task *task, struct load_choice choice, const char *into_job)
{
    task->choice = choice;
    return copy_names(&task->choice.variables, &task->arena) &&
           copy_names(&task->choice.into, &task->arena) &&
           (!choice.into_job || (task->choice.into_job = arena_string(&task->arena, into_job)));
}

static bool begin(struct checkpoint_runner *runner, const struct task_request *request,
                  struct error *error)
{
    if ((unsigned)request->kind >= TASK_KIND_COUNT || !request->id)
        return fail(error, ERROR_INVALID, "a task needs an id, and one of the kinds");
    bool saves = request->kind <= TASK_TIMED_SAVE;
    if ((saves || request->name[0]) &&
        !checkpoint_check_name("a checkpoint's name", request->name, error))
        return false;
    if (saves && !choice_is_everything(request->choice))
        return fail(error, ERROR_INVALID, "a save takes all variables, with their slots");
    job_text job = "";
    if (request->job && request->job[0] && !check_job(request->job, job, error))
        return false;
    if (job[0] && request->kind == TASK_TIMED_SAVE)
        return fail(error, ERROR_INVALID, "a timed save is of the whole cluster");
    job_text into_job;
    if (!check_new_names(request, into_job, error))
        return false;
    struct task *task = calloc(1, sizeof *task);
    if (!task || !copy_choice(task, request->choice, into_job)) {
        task_free(task);
        return fail_no_memory(error);
    }
    task->context = &runner->context;
    task->id = request->id;
    task->kind = request->kind;
    memcpy(task->job, job, sizeof job);
    task->saves = data_dir_checkpoints(runner->context.dir, job);
    task->incremental = request->incremental;
    task->choice.job = job[0] ? task->job : NULL;
    snprintf(task->name, sizeof task->name, "%s", request->name);
    runner->task = task;
    start_phase(runner, PHASE_BEGIN);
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

/* As the phase starts, since its client need not stay to see it end. */
static void add_news(const struct task *task, enum phase phase)
{
    if (phase == PHASE_WRITE)
        news_add(NEWS_SAVE, "began to save %scheckpoint '%s'",
                 task->kind == TASK_TIMED_SAVE ? "timed " : "", task->name);
    else if (phase == PHASE_LOAD && choice_makes_variables(task->choice))
        news_add(NEWS_RESTORE, "began to make variables from checkpoint '%s'", task->name);
    else if (phase == PHASE_LOAD)
        news_add(NEWS_RESTORE, "began to restore %scheckpoint '%s'",
                 choice_is_everything(task->choice) ? "" : "part of ", task->name);
}

static bool go_on(struct checkpoint_runner *runner, const struct task_request *request,
                  struct error *error)
{
    struct task *task = runner->task;
    if (request->phase != PHASE_END) {
        if (runner->running || runner->failed)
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
    add_news(task, request->phase);
    start_phase(runner, request->phase);
    return true;
}

static bool report(const struct checkpoint_runner *runner, const struct task_request *request,
                   struct task_answer *answer, struct error *error)
{
    const struct task *task = runner->task;
    answer->state = runner->running ? TASK_RUNNING : TASK_DONE;
    answer->done_bytes = task->progress.done_bytes;
    answer->total_bytes = task->progress.total_bytes;
    if (runner->running)
        return true;
    if (runner->failed) {
        *error = runner->error;
        return false;
    }
    memcpy(answer->name, task->name, sizeof answer->name);
    answer->warnings = task->warnings;
    return !request->wants_output || !task->output || (answer->output = strdup(task->output)) ||
           fail_no_memory(error);
}

static bool ask(struct checkpoint_runner *runner, const struct task_request *request,
                struct task_answer *answer, struct error *error)
{
    bool own = !runner->stopping && runner->task && runner->task->id == request->id &&
               strcmp(runner->task->job, request->job ? request->job : "") == 0;
    if (!own && request->phase == PHASE_END) {
        answer->state = TASK_DONE;
        return true;
    }
    if (runner->stopping)
        return fail(error, ERROR_ABORTED, "this shard is stopping");
    if (own ? runner->phase == PHASE_END && request->phase != PHASE_END
            : request->phase != PHASE_BEGIN || request->only_asks)
        return fail(error, ERROR_ABORTED, "this shard has restarted, or gone on to another task");
    if (!own && runner->task) {
        end_if_abandoned(runner);
        answer->state = TASK_BUSY;
        return true;
    }
    runner->last_heard = clock_now();
    if (own && request->phase != PHASE_END && choice_makes_variables(runner->task->choice))
        shard_keep_edit(runner->context.shard, request->id, PATIENCE_SECONDS);
    bool is_ahead =
        own && request->only_asks && request->input_bytes && request->phase > runner->phase;
    if (is_ahead && !take_piece(runner->task, request, error))
        return false;
    bool starts = !request->only_asks && request->phase > runner->phase;
    return (own ? !starts || go_on(runner, request, error) : begin(runner, request, error)) &&
           report(runner, request, answer, error);
}

bool runner_ask(struct checkpoint_runner *runner, const struct task_request *request,
                struct task_answer *answer, struct error *error)
{
    *answer = (struct task_answer){0};
    if ((unsigned)request->phase >= PHASE_COUNT)
        return fail(error, ERROR_INVALID, "there is no phase number %u", request->phase);
    pthread_mutex_lock(&runner->mutex);
    bool ok = ask(runner, request, answer, error);
    pthread_mutex_unlock(&runner->mutex);
    return ok;
}
