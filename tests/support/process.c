#include "tests/support/process.h"

#include <errno.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

void die(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    vfprintf(stderr, format, arguments);
    va_end(arguments);
    fputc('\n', stderr);
    abort();
}

static size_t length_if_prefix(const char *prefix, const char *text)
{
    return strncmp(text, prefix, strlen(prefix)) == 0 ? strlen(prefix) : 0;
}

const char *relocated(const char *path)
{
    const char *root = getenv("PARAMD_TEST_ROOT");
    size_t built = length_if_prefix(BUILT(""), path);
    size_t source = length_if_prefix(SOURCE(""), path);
    /* Either tree's name may begin with the other's, as in "build/default/../..". */
    size_t tree = built > source ? built : source;
    if (!root || !tree)
        return path;
    char *moved;
    if (asprintf(&moved, "%s/%s", root, path + tree) < 0)
        die("out of memory");
    return moved;
}

pid_t process_start(const char *const *argv, int out_fd, int err_fd)
{
    const char *program = relocated(argv[0]);
    pid_t parent = getpid();
    pid_t pid = fork();
    if (pid < 0)
        die("cannot fork: %s", strerror(errno));
    if (pid)
        return pid;
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (getppid() == parent && (out_fd < 0 || dup2(out_fd, STDOUT_FILENO) >= 0) &&
        (err_fd < 0 || dup2(err_fd, STDERR_FILENO) >= 0))
        execv(program, (char *const *)argv);
    _exit(127);
}

int process_wait(pid_t pid)
{
    int status;
    while (waitpid(pid, &status, 0) < 0)
        if (errno != EINTR)
            die("cannot wait for process %d: %s", pid, strerror(errno));
    return WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
}

static char *read_and_close(int fd)
{
    off_t size = lseek(fd, 0, SEEK_END);
    char *text = size < 0 ? NULL : calloc((size_t)size + 1, 1);
    if (!text || pread(fd, text, (size_t)size, 0) != size)
        die("cannot read a process's output");
    close(fd);
    return text;
}

struct process_output process_run(const char *const *argv)
{
    int out = memfd_create("out", MFD_CLOEXEC);
    int err = memfd_create("err", MFD_CLOEXEC);
    int status = process_wait(process_start(argv, out, err));
    return (struct process_output){status, read_and_close(out), read_and_close(err)};
}

void process_output_free(struct process_output *output)
{
    free(output->out);
    free(output->err);
}

double process_memory_bytes(pid_t pid, const char *field)
{
    char line[256];
    snprintf(line, sizeof line, "/proc/%d/status", pid);
    FILE *status = fopen(line, "re");
    if (!status)
        die("cannot read %s", line);
    double kib = 0;
    while (fgets(line, sizeof line, status))
        if (strncmp(line, field, strlen(field)) == 0)
            kib = strtod(line + strlen(field), NULL);
    fclose(status);
    return kib * 1024;
}
