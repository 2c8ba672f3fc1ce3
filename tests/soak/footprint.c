#include "tests/soak/footprint.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "tests/support/process.h"

/* 0 for a process that has exited. */
static double resident_mib(pid_t pid)
{
    static const char field[] = "RssAnon:";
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
    return kib / 1024;
}

void footprint_sample(struct footprint *footprint, pid_t pid, double progress)
{
    double *floor = progress >= 0.75                     ? &footprint->late
                    : progress >= 0.25 && progress < 0.5 ? &footprint->early
                                                         : NULL;
    if (!floor)
        return;
    double now = resident_mib(pid);
    if (*floor == 0 || now < *floor)
        *floor = now;
}
