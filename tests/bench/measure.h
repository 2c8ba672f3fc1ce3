/* Readings of other processes, checks and verdicts, for sections with daemons. A failure aborts. */
#ifndef BENCH_MEASURE_H
#define BENCH_MEASURE_H

#include <paramd.h>
#include <sys/types.h>

void must(enum paramd_code code, const struct paramd_error *error);

void check_key_count(paramd_client *client, const char *name, uint64_t expected);

/* A line of the process's status in /proc, such as "VmRSS:". */
double memory_bytes(pid_t pid, const char *field);

/* So far, on all its threads, in the kernel too. */
double cpu_seconds(pid_t pid);

/* A line that names the processor and its kernels. */
void print_machine(void);

/* Ends a line with the most that its figure may be, and whether that was met. */
void print_target(double figure, double most, const char *unit);

#endif
