#include "server/checkpoint/after_save.h"

#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "server/base/log.h"
#include "server/base/problems.h"

#define report_failure(...)                                \
    do {                                                   \
        problem_set(CHECK_AFTER_SAVE_FAILED, __VA_ARGS__); \
        log_error(__VA_ARGS__);                            \
    } while (0)

/* The names go in as arguments, so that no shell ever reads them as code. */
static const char SCRIPT[] =
    "export PARAMD_CHECKPOINT=\"$1\" PARAMD_CHECKPOINT_DIR=\"$2\" "
    "PARAMD_SHARD=\"$3\"; ulimit -Sn \"$5\"; exec /bin/sh -c \"$4\" </dev/null";

/* posix_spawn shares this process's memory until the exec, where fork would copy its page tables.
 */
static int spawn(const char *const *argv, pid_t *pid)
{
    sigset_t none;
    sigset_t all;
    sigemptyset(&none);
    sigfillset(&all);
    posix_spawnattr_t attributes;
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setsigmask(&attributes, &none);
    posix_spawnattr_setsigdefault(&attributes, &all);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF);
    /* One that kept the port open would stop this shard from starting again. */
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    int problem = posix_spawn_file_actions_addclosefrom_np(&actions, STDERR_FILENO + 1);
    if (!problem)
        problem = posix_spawn(pid, argv[0], &actions, &attributes, (char *const *)argv, environ);
    posix_spawn_file_actions_destroy(&actions);
    posix_spawnattr_destroy(&attributes);
    return problem;
}

void after_save_start(struct after_save *after, const char *name, const char *directory)
{
    if (!after->command[0])
        return;
    after_save_reap(after);
    if (after->running_count == LIMIT_AFTER_SAVES) {
        report_failure("after-save is not run for '%s': %d earlier ones have not ended", name,
                       LIMIT_AFTER_SAVES);
        return;
    }
    char shard[16], limit[16];
    snprintf(shard, sizeof shard, "%u", after->shard);
    snprintf(limit, sizeof limit, "%d", after->descriptor_limit);
    const char *argv[] = {"/bin/sh", "-c",  SCRIPT,         "sh",  name,
                          directory, shard, after->command, limit, NULL};
    int problem = spawn(argv, &after->running[after->running_count]);
    if (problem)
        report_failure("cannot run after-save for '%s': %s", name, strerror(problem));
    else
        after->running_count++;
}

void after_save_reap(struct after_save *after)
{
    for (size_t i = after->running_count; i--;) {
        int status = 0;
        if (waitpid(after->running[i], &status, WNOHANG) == 0)
            continue;
        after->running[i] = after->running[--after->running_count];
        if (!status)
            problem_clear(CHECK_AFTER_SAVE_FAILED);
        else
            report_failure("after-save failed with status %d",
                           WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status));
    }
}
