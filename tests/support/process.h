/* Child processes for tests and benchmarks. Nothing here needs Check; a failure aborts. */
#ifndef SUPPORT_PROCESS_H
#define SUPPORT_PROCESS_H

#include <sys/types.h>

/* Programs and files of the build, such as BUILT("paramd"), and of the source tree. */
#define BUILT(path) BUILD_DIR "/" path
#define SOURCE(path) SOURCE_DIR "/" path

/*
 * Where such a path is now. If PARAMD_TEST_ROOT is set, it names one directory that stands in for
 * both trees. Any other path comes back as it is. The result is never freed.
 */
const char *relocated(const char *path);

__attribute__((noreturn, format(printf, 1, 2))) void die(const char *format, ...);

/*
 * Starts relocated(argv[0]), which is killed if the calling thread ends first. -1 keeps a stream as
 * it is.
 */
pid_t process_start(const char *const *argv, int out_fd, int err_fd);

/* Its exit status, or 128 + the signal that ended it. */
int process_wait(pid_t pid);

/* A line of its status in /proc, such as "VmRSS:". 0 once it has exited. */
double process_memory_bytes(pid_t pid, const char *field);

struct process_output {
    int status;
    char *out;
    char *err;
};

struct process_output process_run(const char *const *argv);
void process_output_free(struct process_output *output);

#endif
