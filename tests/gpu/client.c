#include "tests/gpu/client.h"

#include <math.h>
#include <stdlib.h>

#include "common/clock.h"
#include "tests/bench/inputs.h"
#include "tests/bench/samples.h"
#include "tests/gpu/plan.h"
#include "tests/support/cluster.h"

enum { STEPS = 9 };
static const double LR = 0.125;

static void require_ok(enum paramd_code code, const struct paramd_error *error)
{
    if (code)
        die("%s", error->message);
}

struct client_times time_client(const char *device, const char *transport)
{
    struct test_cluster cluster;
    if (!plan.on_gpu)
        setenv("PARAMD_TEST_DAEMON", BUILT("tests/standin/paramd"), 1);
    cluster_start(&cluster, 1, (const char *[]){"--device", device, "--log-level=warning", NULL});
    paramd_client *client =
        cluster_connect(&cluster, &(struct paramd_connect_options){.transport = transport});
    struct paramd_error error;
    struct paramd_definition definition = {
        .name = "dense",
        .shape = (int64_t[]){(int64_t)plan.dense.rows, (int64_t)plan.dense.width},
        .rank = 2,
        .rule = "adam",
        .options = &(struct paramd_option){"lr", LR},
        .option_count = 1};
    paramd_variable *variable;
    require_ok(paramd_create(client, &definition, &variable, &error), &error);

    size_t count = plan.dense.rows * plan.dense.width;
    float *gradient = allocate(count, sizeof *gradient), *pulled = allocate(count, sizeof *pulled);
    for (size_t i = 0; i < count; i++)
        gradient[i] = i % 3 ? 1 : -1;
    struct paramd_push_item push = {variable, .gradient = gradient, count};
    struct paramd_pull_item pull = {variable, .values = pulled, count};
    struct samples pushes = {0}, pulls = {0};
    for (int step = 0; step < STEPS; step++) {
        double start = clock_now();
        require_ok(paramd_push(client, &push, 1, &error), &error);
        double between = clock_now();
        require_ok(paramd_pull(client, &pull, 1, &error), &error);
        samples_add(&pulls, clock_now() - between);
        samples_add(&pushes, between - start);
    }
    /* Under a steady gradient, each of Adam's steps is as long as its rate. */
    for (size_t i = 0; i < count; i++)
        if (!(fabs(pulled[i] + gradient[i] * STEPS * LR) < LR / 10))
            die("over %s, element %zu has come to %g", transport, i, pulled[i]);
    free(gradient);
    free(pulled);
    paramd_close(client);
    cluster_stop(&cluster);
    return (struct client_times){samples_median(&pushes), samples_median(&pulls)};
}
