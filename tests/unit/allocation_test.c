/* Memory runs out at the Nth allocation of a request, for every N, in every step of every script.
 */
#include <glob.h>

#include "server/shard/clients.h"
#include "server/shard/restore.h"
#include "server/shard/sync.h"
#include "tests/fuzz/digest.h"
#include "tests/fuzz/player.h"
#include "tests/support/process.h"
#include "tests/support/suite.h"
#include "tests/unit/faulty_heap.h"

enum { MEMORY_LIMIT_BYTES = 64 << 20 };

static glob_t paths;
static struct player player;

static struct trial {
    const char *path;
    Fuzz__Script *script;
    size_t step;
    struct heap_fault fault;
} trial;

/* Unlike ck_assert, it allocates nothing when it passes. */
#define expect(condition)                                                                          \
    ((condition) ? (void)0                                                                         \
                 : ck_abort_msg("%s, step %zu, failing call %u%s: not %s; the last error was: %s", \
                                basename(trial.path), trial.step + 1, trial.fault.call,            \
                                trial.fault.lasts ? " and all later" : "", #condition,             \
                                player.error.message))

static uint64_t digest(void)
{
    return digest_of_variables(&player.shard->store) ^ digest_of_groups(player.shard);
}

static void play(size_t first, size_t end)
{
    for (size_t i = first; i < end; i++)
        expect(player_play(&player, trial.script->steps[i]) != trial.script->steps[i]->refused);
}

/* The shard is ready for the trial's request. */
static struct heap_holdings start(void)
{
    struct heap_holdings before = heap_holdings();
    player_start(&player, trial.script, MEMORY_LIMIT_BYTES);
    player.on_handling = heap_expose;
    play(0, trial.step);
    player_prepare(&player, trial.script->steps[trial.step]);
    return before;
}

/* A client that a request still used could not make way for a new one. */
static void expect_all_clients_to_make_way(struct shard *shard)
{
    struct session *sessions[PLAYER_CLIENTS];
    for (size_t i = 0; i < PLAYER_CLIENTS; i++)
        expect((sessions[i] = shard_hello(shard, UINT64_MAX - i, 1, &player.error)));
    for (size_t i = 0; i < PLAYER_CLIENTS; i++)
        shard_goodbye(shard, sessions[i]);
}

static void stop(struct heap_holdings before)
{
    struct shard *shard = player.shard;
    player_prepare(&player, &(Fuzz__Step){.hangs_up = true});
    expect_all_clients_to_make_way(shard);
    restore_make_way(&(struct restore){shard, .drops_others = true});
    shard_discard_staged(shard);
    expect(shard->store.memory.used_bytes == 0 && shard->store.memory.staged_bytes == 0);
    player_stop(&player);
    struct heap_holdings after = heap_holdings();
    expect(after.blocks == before.blocks);
    expect(after.mapped_bytes == before.mapped_bytes);
    expect(after.all_locks == 0);
}

/* A shard remembers that it refused a numbered change, so its client would give it a new number. */
static bool send_anew(const Fuzz__Step *step)
{
    Paramd__Header *header = step_header(step);
    if (!header || !header->sequence || header->resend)
        return player_send(&player, step);
    header->sequence += LIMIT_RESEND_WINDOW / 2;
    bool ok = player_send(&player, step);
    header->sequence -= LIMIT_RESEND_WINDOW / 2;
    return ok;
}

/* False if the request makes too few calls to meet the fault. */
static bool try_request(uint64_t wanted)
{
    const Fuzz__Step *step = trial.script->steps[trial.step];
    const Paramd__Header *header = step_header(step);
    struct heap_holdings holdings = start();
    uint64_t before = digest();
    heap_plan(trial.fault);
    bool ok = player_send(&player, step);
    bool met = heap_has_failed();
    heap_plan((struct heap_fault){0});
    expect(heap_holdings().own_locks == 0);

    bool ran_out = !ok && strstr(player.error.message, "out of memory");
    if (!ran_out) {
        expect(ok != step->refused);
        expect(digest() == wanted);
    } else if (player.error.code == ERROR_OUTCOME_UNKNOWN) {
        expect(strstr(player.error.message, "but its result is lost"));
        expect(digest() == wanted);
    } else {
        expect(player.error.code == ERROR_EXHAUSTED);
        expect(digest() == before || step->leaves_traces);
        if (!header || !header->chunk) { /* a later chunk cannot begin a change anew */
            expect(send_anew(step) != step->refused);
            expect(digest() == wanted);
        }
    }
    stop(holdings);
    return met;
}

static uint64_t digest_after(size_t end)
{
    start();
    expect(player_send(&player, trial.script->steps[trial.step]) !=
           trial.script->steps[trial.step]->refused);
    play(trial.step + 1, end);
    uint64_t after = digest();
    player_stop(&player);
    return after;
}

START_TEST(a_request_that_runs_out_of_memory_changes_nothing_and_can_be_sent_again)
{
    trial = (struct trial){paths.gl_pathv[_i], script_read(paths.gl_pathv[_i])};
    for (; trial.step < trial.script->n_steps; trial.step++) {
        trial.fault = (struct heap_fault){0};
        uint64_t wanted = digest_after(trial.step + 1);
        for (int lasts = 0; lasts < 2; lasts++) {
            for (trial.fault = (struct heap_fault){1, lasts}; try_request(wanted);)
                trial.fault.call++;
            expect(trial.fault.call > 1);
        }
    }
    fuzz__script__free_unpacked(trial.script, NULL);
}
END_TEST

/* The runner's thread does a phase's work. Its task is lost, and another begins from the start. */
static bool try_phase(size_t beginning, uint64_t wanted)
{
    struct heap_holdings holdings = start();
    heap_plan(trial.fault);
    bool ok = player_send(&player, trial.script->steps[trial.step]);
    bool met = heap_has_failed();
    heap_plan((struct heap_fault){0});
    if (!ok) {
        expect(player.error.code == ERROR_EXHAUSTED);
        Fuzz__Step *const *end = &trial.script->steps[trial.step];
        while ((*end)->request->checkpoint->phase != PARAMD__CHECKPOINT_REQUEST__PHASE__END)
            end++;
        expect(player_play(&player, *end));
    }
    play(ok ? trial.step + 1 : beginning, trial.script->n_steps);
    expect(digest() == wanted);
    stop(holdings);
    return met;
}

START_TEST(a_save_or_restore_that_runs_out_of_memory_can_be_done_again)
{
    const char *path = BUILD_DIR "/tests/fuzz/scripts/checkpoint.bin";
    trial = (struct trial){path, script_read(path)};
    uint64_t wanted = digest_after(trial.script->n_steps);
    unsigned faults = 0;
    for (size_t beginning = 0; trial.step < trial.script->n_steps; trial.step++) {
        const Paramd__StreamRequest *request = trial.script->steps[trial.step]->request;
        if (request->request_case != PARAMD__STREAM_REQUEST__REQUEST_CHECKPOINT)
            continue;
        if (request->checkpoint->phase == PARAMD__CHECKPOINT_REQUEST__PHASE__BEGIN)
            beginning = trial.step;
        for (trial.fault = (struct heap_fault){1, .elsewhere = true}; try_phase(beginning, wanted);
             faults++)
            trial.fault.call++;
    }
    expect(faults > 0);
    fuzz__script__free_unpacked(trial.script, NULL);
}
END_TEST

START_TEST(the_scripts_have_every_operation)
{
    uint64_t fields = 0;
    for (char **path = paths.gl_pathv; *path; path++) {
        Fuzz__Script *script = script_read(*path);
        for (size_t i = 0; i < script->n_steps; i++)
            fields |= UINT64_C(1) << script->steps[i]->request->request_case;
        fuzz__script__free_unpacked(script, NULL);
    }
    for (const struct operation *operation = operations; operation < operations + OPERATION_COUNT;
         operation++)
        ck_assert_msg(fields >> operation->stream_field & 1, "no script has %s", operation->method);
}
END_TEST

void add_tests(TCase *tests)
{
    if (glob(SCRIPT_FILES, 0, NULL, &paths) != 0)
        die("there is no %s", SCRIPT_FILES);
    stderr = fopen("/dev/null", "w"); /* the shard logs each load that fails */
    tcase_add_test(tests, the_scripts_have_every_operation);
    tcase_add_loop_test(tests,
                        a_request_that_runs_out_of_memory_changes_nothing_and_can_be_sent_again, 0,
                        (int)paths.gl_pathc);
    tcase_add_test(tests, a_save_or_restore_that_runs_out_of_memory_can_be_done_again);
}
