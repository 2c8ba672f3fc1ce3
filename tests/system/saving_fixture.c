#include "tests/system/saving_fixture.h"

#include <stdio.h>
#include <unistd.h>

#include "tests/support/scratch.h"

static char *directory;
static const char *current_disks;

void run_shell(const char *line)
{
    struct process_output output = process_run((const char *[]){"/bin/sh", "-ec", line, NULL});
    ck_assert_msg(output.status == 0, "%s: %.500s%.500s", line, output.out, output.err);
    process_output_free(&output);
}

static void enter_directory(void)
{
    directory = scratch_make(NULL);
    ck_assert(chdir(directory) == 0);
}

static void remove_directory(void)
{
    scratch_remove(directory);
}

void add_saving_fixture(TCase *tests)
{
    tcase_add_checked_fixture(tests, enter_directory, remove_directory);
}

void start_saving_shard(size_t shard)
{
    static char flag[64];
    snprintf(flag, sizeof flag, "--data-dir=%s", current_disks);
    if (flag[strlen(flag) - 1] == '-')
        snprintf(flag + strlen(flag), sizeof "255", "%u", (unsigned char)shard);
    cluster.flags[0] = flag;
    cluster_start_shard(&cluster, shard);
}

void start_saving(size_t shards, const char *disks, const char *const *flags)
{
    current_disks = disks;
    cluster_plan(&cluster, shards, NULL);
    for (size_t i = 0; flags && flags[i]; i++)
        cluster.flags[i + 1] = flags[i];
    for (size_t shard = 0; shard < shards; shard++)
        start_saving_shard(shard);
    client = cluster_connect(&cluster, &(struct paramd_connect_options){.timeout = 120});
}

void assert_same_values(const paramd_variable *variable, const char *slot, const double *expected)
{
    assert_pulled(pull(variable, ALL_ROWS, slot), expected, elements_in(variable, ALL_ROWS), 0);
}
