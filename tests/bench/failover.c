/* The section `failover`: its command line, and which parts it has. */
#include "tests/bench/failover.h"

#include <err.h>
#include <getopt.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "tests/bench/flags.h"
#include "tests/bench/measure.h"
#include "tests/bench/sections.h"

static const struct part {
    const char *name;
    const char *summary;
    void (*run)(const struct failover_options *options);
} parts[] = {
    {"kill", "the workers' pause after kill -9 of the primary", failover_kill},
    {"freeze", "the workers' pause after SIGSTOP of the primary", failover_freeze},
    {"switchover", "the workers' pause in paramctl switchover", failover_switchover},
    {"restart", "the workers' pause while three nodes get SIGTERM in turn", failover_restart},
    {"saturated", "needless failovers and drops of a standby with every core busy",
     failover_saturated},
    {"cpu", "a primary's CPU a step with one standby, beside a static shard's", failover_cpu},
    {"fill", "the longest push while a standby is filled", failover_fill},
    {"ordering", "8 workers on hot rows under mutex, beside the release's daemon",
     failover_ordering},
    {0},
};

static void print_usage(void)
{
    puts("Usage: bench failover [PART]... [FLAG]...\nRuns these parts, or all of them:");
    for (const struct part *part = parts; part->name; part++)
        printf("  %-16s%s\n", part->name, part->summary);
    puts("Flags:\n"
         "  --faults N      for each of the first four parts (default 20)\n"
         "  --seconds N     for saturated (default 600)\n"
         "  --rounds N      for cpu and ordering (default 15)\n"
         "  --fill-mib N    the size of the table for fill (default 2048)\n"
         "  --release FILE  the paramd for ordering (default: the newest release's, which it "
         "builds)\n"
         "etcd must be on PATH. A run that is cut short leaves the logs in a directory in TMPDIR.");
}

static const struct part *find_part(const char *name)
{
    for (const struct part *part = parts; part->name; part++)
        if (strcmp(part->name, name) == 0)
            return part;
    errx(EXIT_USAGE, "failover has no part '%s'; see 'bench failover --help'", name);
}

/* It leaves the names of the parts from argv[optind] on. */
static struct failover_options parse_options(int argc, char **argv)
{
    static const struct option flags[] = {
        {"faults", required_argument, NULL, 'n'},
        {"seconds", required_argument, NULL, 'n'},
        {"rounds", required_argument, NULL, 'n'},
        {"fill-mib", required_argument, NULL, 'n'},
        {"release", required_argument, NULL, 'r'},
        {"help", no_argument, NULL, 'h'},
        {0},
    };
    struct failover_options options = {
        .faults = 20, .seconds = 600, .rounds = 15, .fill_mib = 2048};
    size_t *counts[] = {&options.faults, &options.seconds, &options.rounds, &options.fill_mib};
    for (int flag, index; (flag = getopt_long(argc, argv, "", flags, &index)) != -1;) {
        if (flag == 'n') {
            *counts[index] = parse_count(flags[index].name, optarg);
        } else if (flag == 'r') {
            options.release = optarg;
        } else if (flag == 'h') {
            print_usage();
            exit(EXIT_SUCCESS);
        } else {
            errx(EXIT_USAGE, "see 'bench failover --help'");
        }
    }
    if (options.release && access(options.release, X_OK) != 0)
        err(EXIT_USAGE, "--release: %s", options.release);
    for (int i = optind; i < argc; i++)
        find_part(argv[i]);
    return options;
}

static void run_part(const struct part *part, const struct failover_options *options)
{
    printf("\n%s: %s\n", part->name, part->summary);
    part->run(options);
}

void bench_failover(int argc, char **argv)
{
    struct failover_options options = parse_options(argc, argv);
    print_machine();
    for (int i = optind; i < argc; i++)
        run_part(find_part(argv[i]), &options);
    for (const struct part *part = parts; optind == argc && part->name; part++)
        run_part(part, &options);
}

void failover_check(struct managed *cluster, struct worker *worker)
{
    worker_check(worker, step_in_two_calls);
    if (managed_settle(cluster, 0).standby)
        managed_command(cluster, "compare", NULL);
}
