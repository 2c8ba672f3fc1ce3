#include "server/remote/rclone.h"

#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "common/clock.h"
#include "common/limits.h"
#include "server/base/spawn.h"

enum { MAX_WORDS = 32, POLL_MS = 5, CHECK_SECONDS = 60, CAUSE_BYTES = 500 };
enum { EXIT_NO_DIRECTORY = 3, EXIT_NO_FILE = 4 };

static const char *const OPENING[] = {
    "rclone",
    "--ask-password=false",
    "--contimeout=10s",
    "--timeout=1m",
    "--retries=1", /* we try again ourselves, with what is then still to do */
    "--low-level-retries=2",
    "--multi-thread-streams=0", /* or half a file could have the size of a whole one */
    "--s3-no-check-bucket",     /* the keys need no right to make buckets */
};

static char *read_all(int fd)
{
    struct stat facts;
    if (fstat(fd, &facts) != 0 || facts.st_size > LIMIT_MANIFEST_BYTES)
        return NULL;
    char *text = calloc((size_t)facts.st_size + 1, 1);
    if (text && pread(fd, text, (size_t)facts.st_size, 0) == facts.st_size)
        return text;
    free(text);
    return NULL;
}

/* The end of its log has the cause, which may take several lines. */
static bool explain(const char *verb, int status, int errors, struct error *error)
{
    int code = WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
    char *text = read_all(errors);
    const char *cause = text ? text : "";
    for (const char *later = cause; (later = strstr(later, "Failed to ")); later++)
        cause = later;
    for (char *at = text; at && *at; at++)
        if ((unsigned char)*at < ' ')
            *at = ' ';
    int length = (int)strnlen(cause, CAUSE_BYTES);
    while (length && cause[length - 1] == ' ')
        length--;
    error_set(
        error,
        code == EXIT_NO_DIRECTORY || code == EXIT_NO_FILE ? ERROR_NOT_FOUND : ERROR_UNAVAILABLE,
        "rclone %s failed with status %d%s%.*s", verb, code, length ? ": " : "", length, cause);
    free(text);
    return false;
}

static bool wait_for(pid_t pid, const char *verb, struct patience patience, int *status,
                     struct error *error)
{
    for (pid_t ended; (ended = waitpid(pid, status, WNOHANG)) != pid; poll(NULL, 0, POLL_MS)) {
        if (ended < 0)
            return fail(error, ERROR_INTERNAL, "cannot wait for rclone: %s", strerror(errno));
        bool cancelled = patience.cancelled && *patience.cancelled;
        if (!cancelled && (!patience.deadline || clock_now() < patience.deadline))
            continue;
        kill(pid, SIGKILL);
        waitpid(pid, status, 0);
        return cancelled ? fail(error, ERROR_CANCELLED, "it was cancelled")
                         : fail(error, ERROR_UNAVAILABLE, "rclone %s got no answer in time", verb);
    }
    return true;
}

bool rclone_run(const char *const *words, struct patience patience, char **output,
                struct error *error)
{
    const char *argv[MAX_WORDS + 1] = {0};
    size_t count = sizeof OPENING / sizeof *OPENING;
    memcpy(argv, OPENING, sizeof OPENING);
    for (const char *const *word = words; *word && count < MAX_WORDS; word++)
        argv[count++] = *word;
    /* Not pipes, which would have to be drained while it runs. */
    int printed = memfd_create("rclone", MFD_CLOEXEC), errors = memfd_create("rclone", MFD_CLOEXEC);
    pid_t pid = 0;
    int status = 0;
    int problem = printed < 0 || errors < 0 ? errno : spawn(argv, printed, errors, &pid);
    if (problem == ENOENT)
        error_set(error, ERROR_UNSUPPORTED, "it needs the program rclone, which is not in PATH");
    else if (problem)
        error_set(error, ERROR_UNAVAILABLE, "cannot run rclone: %s", strerror(problem));
    bool ok = !problem && wait_for(pid, words[0], patience, &status, error) &&
              (!status || explain(words[0], status, errors, error)) &&
              (!output || (*output = read_all(printed)) || fail_no_memory(error));
    if (printed >= 0)
        close(printed);
    if (errors >= 0)
        close(errors);
    return ok;
}

struct path rclone_path(const char *root, const char *path)
{
    struct path joined;
    snprintf(joined.text, sizeof joined.text, "%s%s%s", root,
             strchr(":/", root[strlen(root) - 1]) ? "" : "/", path);
    return joined;
}

bool rclone_check(const char *root, struct error *error)
{
    char *remotes;
    if (!rclone_run((const char *const[]){"listremotes", NULL},
                    (struct patience){.deadline = clock_now() + CHECK_SECONDS}, &remotes, error))
        return false;
    size_t length = strcspn(root, ":") + 1;
    bool known = root[0] == '/';
    char *rest = NULL;
    /* One that the environment defines is listed in lower case. */
    for (char *line = strtok_r(remotes, "\n", &rest); line; line = strtok_r(NULL, "\n", &rest))
        known |= strncasecmp(line, root, length) == 0;
    free(remotes);
    return known || fail(error, ERROR_INVALID,
                         "rclone has no remote '%.*s'; define it in the file that RCLONE_CONFIG "
                         "names, and see that this user can read that",
                         (int)length - 1, root);
}
