/* The default memory limit and threads, from cgroup trees that the test lays out. */
#include <math.h>
#include <stdio.h>
#include <sys/stat.h>

#include "server/config/cgroup.h"
#include "server/config/host_memory.h"
#include "tests/support/scratch.h"
#include "tests/support/suite.h"

#define MIB (UINT64_C(1) << 20)

static void lay(const char *root, const char *name, const char *text)
{
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/%s", root, name);
    for (char *slash = path + strlen(root); (slash = strchr(slash + 1, '/'));) {
        *slash = '\0';
        mkdir(path, 0700);
        *slash = '/';
    }
    FILE *file = fopen(path, "we");
    ck_assert_ptr_nonnull(file);
    fputs(text, file);
    fclose(file);
}

START_TEST(the_tightest_cgroup_on_the_path_counts)
{
    char *root = scratch_make(NULL);
    uint64_t machine = host_memory_bytes(root);
    ck_assert_uint_gt(machine, 100 * MIB);
    lay(root, "proc/self/cgroup", "0::/system.slice/paramd@0.service\n");
    lay(root, "sys/fs/cgroup/system.slice/paramd@0.service/memory.max", "max\n");
    ck_assert_uint_eq(host_memory_bytes(root), machine);
    lay(root, "sys/fs/cgroup/system.slice/memory.max", "104857600\n");
    ck_assert_uint_eq(host_memory_bytes(root), 100 * MIB);

    /* Version 1, in a container that sees only its own group. */
    lay(root, "proc/self/cgroup", "5:cpu:/docker/a\n4:memory:/docker/a\n0::/\n");
    lay(root, "sys/fs/cgroup/memory/memory.limit_in_bytes", "52428800\n");
    ck_assert_uint_eq(host_memory_bytes(root), 50 * MIB);
    scratch_remove(root);
}
END_TEST

START_TEST(a_cpu_quota_counts_as_so_many_cpus)
{
    char *root = scratch_make(NULL);
    lay(root, "proc/self/cgroup", "0::/pod/shard\n");
    lay(root, "sys/fs/cgroup/pod/shard/cpu.max", "max 100000\n");
    ck_assert(isinf(cgroup_cpus(root)));
    lay(root, "sys/fs/cgroup/pod/cpu.max", "400000 100000\n");
    ck_assert_double_eq(cgroup_cpus(root), 4);

    lay(root, "proc/self/cgroup", "6:cpuset:/\n5:cpu,cpuacct:/docker/a\n0::/\n");
    lay(root, "sys/fs/cgroup/cpu/cpu.cfs_period_us", "100000\n");
    lay(root, "sys/fs/cgroup/cpu/cpu.cfs_quota_us", "-1\n");
    ck_assert(isinf(cgroup_cpus(root)));
    lay(root, "sys/fs/cgroup/cpu/cpu.cfs_quota_us", "50000\n");
    ck_assert_double_eq(cgroup_cpus(root), 0.5);
    scratch_remove(root);
}
END_TEST

static const struct {
    int gpu;
    uint64_t host, limit, requests;
    uint64_t for_variables, for_requests;
} plans[] = {
    {NO_GPU, 10240, 0, 0, 7168, 1024}, {NO_GPU, 10240, 65536, 0, 61440, 4096},
    {NO_GPU, 10240, 512, 0, 448, 128}, {NO_GPU, 10240, 512, 32, 480, 32},
    {0, 10240, 0, 0, 0, 1024},         {0, 10240, 512, 0, 512, 1024},
};

START_TEST(the_limit_is_divided_between_variables_and_requests)
{
    static struct settings settings;
    settings.gpu = plans[_i].gpu;
    settings.memory_limit_bytes = plans[_i].limit * MIB;
    settings.request_memory_bytes = plans[_i].requests * MIB;
    struct memory_plan plan;
    ck_assert(memory_plan_make(&settings, plans[_i].host * MIB, &plan, &(struct error){0}));
    ck_assert_uint_eq(plan.variable_bytes, plans[_i].for_variables * MIB);
    ck_assert_uint_eq(plan.request_bytes, plans[_i].for_requests * MIB);
}
END_TEST

static const struct {
    uint64_t space, limit, requests;
    uint64_t for_variables, for_requests; /* 0 if it is refused */
} fits[] = {
    {1 << 30, 0, 0, 7168, 1024},
    {4128, 0, 0, 2787, 516},
    {756, 8192, 0, 400, 128},
    {756, 256, 0, 224, 128},
    {150, 0, 0, 40, 50},
    {164, 0, 32, 80, 32},
    {64, 0, 0, 0, 0},
    {500, 0, 400, 0, 0},
};

START_TEST(a_ulimit_cuts_the_plan_down_or_is_refused)
{
    static struct settings settings = {.gpu = NO_GPU};
    settings.memory_limit_bytes = fits[_i].limit * MIB;
    settings.request_memory_bytes = fits[_i].requests * MIB;
    struct memory_plan plan;
    struct error error;
    ck_assert(memory_plan_make(&settings, 10240 * MIB, &plan, &error));
    if (!memory_plan_fit(&settings, fits[_i].space * MIB, &plan, &error))
        plan = (struct memory_plan){0};
    ck_assert_uint_eq(plan.variable_bytes / MIB, fits[_i].for_variables);
    ck_assert_uint_eq(plan.request_bytes / MIB, fits[_i].for_requests);
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_loop_test(tests, a_ulimit_cuts_the_plan_down_or_is_refused, 0, COUNT(fits));
    tcase_add_test(tests, the_tightest_cgroup_on_the_path_counts);
    tcase_add_test(tests, a_cpu_quota_counts_as_so_many_cpus);
    tcase_add_loop_test(tests, the_limit_is_divided_between_variables_and_requests, 0,
                        COUNT(plans));
}
