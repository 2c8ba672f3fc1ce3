#include "tests/bench/measure.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "kernels/kernels.h"
#include "tests/support/process.h"

void must(enum paramd_code code, const struct paramd_error *error)
{
    if (code != PARAMD_OK)
        die("bench: %s", error->message);
}

void check_key_count(paramd_client *client, const char *name, uint64_t expected)
{
    struct paramd_description *description;
    struct paramd_error error;
    must(paramd_describe(client, name, &description, &error), &error);
    uint64_t rows = 0;
    for (size_t shard = 0; shard < description->shard_count; shard++)
        rows += description->shard_rows[shard];
    if (rows != expected)
        die("%s has %" PRIu64 " rows for %" PRIu64 " keys", name, rows, expected);
    paramd_free(description);
}

double memory_bytes(pid_t pid, const char *field)
{
    double bytes = process_memory_bytes(pid, field);
    if (bytes == 0)
        die("cannot read the memory of process %d", pid);
    return bytes;
}

double cpu_seconds(pid_t pid)
{
    clockid_t clock;
    struct timespec used;
    if (clock_getcpuclockid(pid, &clock) != 0 || clock_gettime(clock, &used) != 0)
        die("cannot read the CPU time of process %d", pid);
    return (double)used.tv_sec + (double)used.tv_nsec * 1e-9;
}

void print_machine(void)
{
    char model[128] = "unnamed processor"; /* Arm's kernels give no name */
    FILE *cpuinfo = fopen("/proc/cpuinfo", "re");
    if (cpuinfo) {
        for (char line[256]; fgets(line, sizeof line, cpuinfo);)
            if (sscanf(line, "model name : %127[^\n]", model) == 1)
                break;
        fclose(cpuinfo);
    }
    printf("%s, %ld cores online, %s kernels, transport %s\n", model, sysconf(_SC_NPROCESSORS_ONLN),
           instruction_set_best()->name, getenv("PARAMD_TRANSPORT"));
}

void print_target(double figure, double most, const char *unit)
{
    printf("   target %g%s: %s\n", most, unit, figure <= most ? "met" : "MISSED");
}
