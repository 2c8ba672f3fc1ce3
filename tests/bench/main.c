/* Says what machine this is, and runs the sections that the arguments name, or all of them. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "tests/bench/crowd.h"
#include "tests/bench/measure.h"
#include "tests/bench/sections.h"
#include "tests/bench/serving.h"

static const struct section {
    const char *name;
    const char *summary;
    void (*run)(void);
} sections[] = {
    {"kernels", "each rule's f32 kernel on one thread, beside its scalar build", bench_kernels},
    {"rates", "each rule's dense f32 rate, as a share of a plain loop's", bench_rates},
    {"subnormals", "adam after one gradient of 1 and then 2,000 of 0", bench_subnormals},
    {"workloads", "one worker and one daemon on loopback, through libparamd", bench_workloads},
    {"locking", "mutex beside hogwild, and all three modes on hot rows", bench_locking},
    {"crowds", "up to 64 workers, and small pulls beside large pushes", bench_crowds},
    {"scaling", "ten times the rows, the batch or the variables, and a 2 GiB model", bench_scaling},
    {"shards", "a step's bytes and CPU on 1, 2, 4 and 16 shards", bench_shards},
    {"checkpoints", "a save and a restore, beside plain writes and reads", bench_checkpoints},
    {"keyed", "a keyed variable's steps, its growth and its memory", bench_keyed},
    {"following", "a replica's cost to training, its lag and its lookups", bench_following},
    {0},
};

static void print_usage(FILE *stream)
{
    fputs("Usage: bench [SECTION]...\nRuns these sections, or all of them:\n", stream);
    for (const struct section *section = sections; section->name; section++)
        fprintf(stream, "  %-13s%s\n", section->name, section->summary);
    fputs("Clients use TCP, unless PARAMD_TRANSPORT is shm.\n"
          "Or: bench failover [PART]... [FLAG]...\n"
          "Times failovers and standbys, which needs etcd and takes long. See its own --help.\n"
          "Or: bench moves [FLAG]...\n"
          "Times adding a shard and removing it, which needs etcd. See its own --help.\n"
          "Or: bench --compare DEVICE\n"
          "Runs the workloads on a shard with that device, such as cuda:0, beside a CPU shard.\n",
          stream);
}

static const struct section *find_section(const char *name)
{
    for (const struct section *section = sections; section->name; section++)
        if (strcmp(section->name, name) == 0)
            return section;
    return NULL;
}

static void run_section(const struct section *section)
{
    printf("\n%s: %s\n", section->name, section->summary);
    section->run();
}

int main(int argc, char **argv)
{
    setlinebuf(stdout);
    setenv("PARAMD_TRANSPORT", "tcp", 0); /* as between hosts */
    if (argc == 4 && strcmp(argv[1], SERVING_FLAG) == 0) {
        serving_main(argv[2], argv[3]);
        return EXIT_SUCCESS;
    }
    if (argc == 4 && strcmp(argv[1], CROWD_FLAG) == 0) {
        crowd_member_main(argv[2], argv[3]);
        return EXIT_SUCCESS;
    }
    if (argc == 3 && strcmp(argv[1], "--kernel") == 0) {
        bench_kernel_in_turns(argv[2]);
        return EXIT_SUCCESS;
    }
    if (argc == 3 && strcmp(argv[1], "--compare") == 0) {
        print_machine();
        puts("\nworkloads: one worker on loopback; a step is pull, wait, push, wait");
        bench_compare(argv[2]);
        return EXIT_SUCCESS;
    }
    if (argc > 1 && strcmp(argv[1], "failover") == 0) {
        bench_failover(argc - 1, argv + 1);
        return EXIT_SUCCESS;
    }
    if (argc > 1 && strcmp(argv[1], "moves") == 0) {
        bench_moves(argc - 1, argv + 1);
        return EXIT_SUCCESS;
    }
    for (int i = 1; i < argc; i++) {
        if (strcmp(argv[i], "--help") == 0) {
            print_usage(stdout);
            return EXIT_SUCCESS;
        }
        if (!find_section(argv[i])) {
            fprintf(stderr, "bench: there is no section '%s'\n", argv[i]);
            print_usage(stderr);
            return EXIT_USAGE;
        }
    }
    print_machine();
    for (int i = 1; i < argc; i++)
        run_section(find_section(argv[i]));
    for (const struct section *section = sections; argc == 1 && section->name; section++)
        run_section(section);
    return EXIT_SUCCESS;
}
