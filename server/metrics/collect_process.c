/* The metrics of the process and its allocator. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "server/base/allocator.h"
#include "server/metrics/collect.h"

static double seconds_on(clockid_t clock)
{
    struct timespec time;
    clock_gettime(clock, &time);
    return (double)time.tv_sec + (double)time.tv_nsec / 1e9;
}

double wall_clock_now(void)
{
    return seconds_on(CLOCK_REALTIME);
}

static void collect_allocator(struct scrape *scrape)
{
    static const char *const statistics[] = {"stats.allocated", "stats.active", "stats.metadata",
                                             "stats.resident",  "stats.mapped", "stats.retained"};
    /* They stay as they were until the epoch is written. */
    if (!mallctl || mallctl("epoch", NULL, NULL, &(uint64_t){1}, sizeof(uint64_t)) != 0)
        return;
    for (size_t i = 0; i < sizeof statistics / sizeof *statistics; i++) {
        size_t bytes;
        if (mallctl(statistics[i], &bytes, &(size_t){sizeof bytes}, NULL, 0) == 0)
            scrape_add(scrape, METRIC_JEMALLOC,
                       scrape_label(scrape, NULL, "kind", strchr(statistics[i], '.') + 1),
                       (double)bytes);
    }
}

static void collect_resident(struct scrape *scrape)
{
    FILE *file = fopen("/proc/self/statm", "re");
    if (!file)
        return;
    char pages[32];
    if (fscanf(file, "%*s %31s", pages) == 1)
        scrape_add(scrape, METRIC_RESIDENT, NULL, strtod(pages, NULL) * getpagesize());
    fclose(file);
}

void collect_process(double started, struct scrape *scrape)
{
    scrape_add(scrape, METRIC_START, NULL, started);
    scrape_add(scrape, METRIC_CPU, NULL, seconds_on(CLOCK_PROCESS_CPUTIME_ID));
    collect_resident(scrape);
    collect_allocator(scrape);
}
