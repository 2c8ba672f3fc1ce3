#include "server/checkpoint/after_save.h"

#include <stdio.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "server/base/log.h"
#include "server/base/problems.h"
#include "server/base/spawn.h"

#define report_failure(...)                                \
    do {                                                   \
        problem_set(CHECK_AFTER_SAVE_FAILED, __VA_ARGS__); \
        log_error(__VA_ARGS__);                            \
    } while (0)

/* The names go in as arguments, so that no shell ever reads them as code. */
static const char SCRIPT[] = "export PARAMD_CHECKPOINT=\"$1\" PARAMD_CHECKPOINT_DIR=\"$2\" "
                             "PARAMD_SHARD=\"$3\"; ulimit -Sn \"$5\"; exec /bin/sh -c \"$4\"";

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
    int problem = spawn(argv, STDOUT_FILENO, STDERR_FILENO, &after->running[after->running_count]);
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
