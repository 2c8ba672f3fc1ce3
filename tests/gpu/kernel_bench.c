/* Times Adam on a GPU, from a client and as a kernel alone, beside plain copies and PyTorch. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "tests/gpu/card.h"
#include "tests/gpu/client.h"
#include "tests/gpu/pushes.h"
#include "tests/gpu/pytorch.h"

enum { EXIT_USAGE = 2 };

/* It reads the gradient, and reads and writes the weights, m and v. */
enum { ADAM_ELEMENT_BYTES = 7 * sizeof(float) };

struct copy {
    void *to;
    void *from;
    size_t bytes;
};

static void queue_copy(const void *context, size_t step)
{
    (void)step;
    const struct copy *copy = context;
    card_copy(copy->to, copy->from, copy->bytes);
}

/* `traffic_bytes` counts those read and those written. */
static double time_copy(size_t traffic_bytes)
{
    size_t bytes = traffic_bytes / 2;
    struct copy copy = {card_allocate(NULL, bytes), card_allocate(NULL, bytes), bytes};
    double seconds = card_time_steps(queue_copy, &copy);
    card_free(copy.to);
    card_free(copy.from);
    return seconds;
}

static void queue_upload(const void *context, size_t step)
{
    (void)step;
    const struct copy *copy = context;
    card_upload(copy->to, copy->bytes);
}

static double time_upload(size_t bytes)
{
    struct copy copy = {card_allocate(NULL, bytes), NULL, bytes};
    double seconds = card_time_steps(queue_upload, &copy);
    card_free(copy.to);
    return seconds;
}

static size_t gradient_bytes(void)
{
    return plan.dense.rows * plan.dense.width * sizeof(float);
}

static void print_transfer(const char *name, double seconds)
{
    printf("%-50s%12.1f%10.1f\n", name, 1e6 * seconds, (double)gradient_bytes() / seconds / 1e9);
}

static size_t traffic_of(const struct push_shape *shape)
{
    return shape->pushed_rows * shape->width * ADAM_ELEMENT_BYTES;
}

static void print_time(const char *name, const struct push_shape *shape, double seconds)
{
    char push[64];
    snprintf(push, sizeof push, "%zu of %zu x %zu", shape->pushed_rows, shape->rows, shape->width);
    if (!isnan(seconds))
        printf("%-26s%-24s%12.1f%10.1f\n", push, name, 1e6 * seconds,
               (double)traffic_of(shape) / seconds / 1e9);
}

static void print_target(const char *name, double speed_up, double least)
{
    printf("%-46sat least %.2fx: ", name, least);
    if (!plan.on_gpu)
        puts("not judged, without a GPU");
    else if (isnan(speed_up))
        puts("not judged, without PyTorch");
    else
        printf("%s, with %.3fx\n", speed_up >= least ? "met" : "MISSED", speed_up);
}

int main(int argc, char **argv)
{
    int index = 0;
    if (argc > 2 || (argc == 2 && sscanf(argv[1], "%d%c", &index, &(char){0}) != 1)) {
        fputs("Usage: kernel_bench [K]\nTimes the Adam kernels on cuda:K, or on cuda:0.\n", stderr);
        return EXIT_USAGE;
    }
    setlinebuf(stdout);
    if (!plan.on_gpu)
        puts("This is a test on the host's stand-in for CUDA. Its times mean nothing.");

    card_open(index);
    double copy = time_copy(traffic_of(&plan.dense));
    double dense = time_pushes(&plan.dense);
    double sparse = time_pushes(&plan.sparse);
    double upload = time_upload(gradient_bytes());
    card_close();
    printf("\n%-26s%-24s%12s%10s\n", "rows pushed", "kernel", "median us", "GB/s");
    print_time("copy of as many bytes", &plan.dense, copy);
    print_time("adam", &plan.dense, dense);
    print_time("lazy_adam", &plan.sparse, sparse);
    puts("A sample of rows has the same bits as on the CPU.\n");

    char device[24];
    snprintf(device, sizeof device, "cuda:%d", index);
    struct pytorch_times pytorch = time_pytorch(plan.on_gpu ? device : "cpu");
    print_time("PyTorch's fused Adam", &plan.dense, pytorch.fused_adam);
    print_time("PyTorch's SparseAdam", &plan.sparse, pytorch.sparse_adam);

    struct client_times shm = time_client(device, "shm"), tcp = time_client(device, "tcp");
    printf("\n%-50s%12s%10s\n", "the dense gradient's bytes", "median us", "GB/s");
    print_transfer("copied from pinned memory", upload);
    print_transfer("in adam's kernel alone", dense);
    print_transfer("pushed by a client, through shared memory", shm.push);
    print_transfer("pulled by a client, through shared memory", shm.pull);
    print_transfer("pushed by a client, over TCP", tcp.push);
    print_transfer("pulled by a client, over TCP", tcp.pull);

    putchar('\n');
    print_target("a push's rate over the pinned copy's", upload / shm.push, 0.7);
    print_target("adam's rate over the copy's", copy / dense, 0.85);
    print_target("adam's rate over PyTorch's fused Adam's", pytorch.fused_adam / dense, 1);
    print_target("lazy_adam's rate over PyTorch's SparseAdam's", pytorch.sparse_adam / sparse, 3);
    return EXIT_SUCCESS;
}
