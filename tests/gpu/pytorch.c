#include "tests/gpu/pytorch.h"

#include <math.h>
#include <stdio.h>

#include "tests/gpu/plan.h"
#include "tests/support/process.h"

enum { EXIT_SKIPPED = 77, EXIT_NOT_FOUND = 127, SIZE_COUNT = 7 };

static struct process_output run_script(const char *device)
{
    const size_t sizes[SIZE_COUNT] = {
        plan.warm_up_steps, plan.timed_steps,  plan.dense.rows * plan.dense.width,
        plan.sparse.rows,   plan.sparse.width, plan.sparse.pushed_rows,
        plan.sparse.batches};
    char text[SIZE_COUNT][24];
    const char *argv[4 + SIZE_COUNT + 1] = {"/usr/bin/env", "python3",
                                            relocated(SOURCE("tests/gpu/torch_times.py")), device};
    for (size_t i = 0; i < SIZE_COUNT; i++) {
        snprintf(text[i], sizeof text[i], "%zu", sizes[i]);
        argv[4 + i] = text[i];
    }
    return process_run(argv);
}

struct pytorch_times time_pytorch(const char *device)
{
    struct pytorch_times times = {NAN, NAN};
    struct process_output output = run_script(device);
    char version[64];
    if (output.status == EXIT_NOT_FOUND)
        puts("PyTorch is skipped: there is no python3");
    else if (output.status == EXIT_SKIPPED)
        printf("PyTorch is skipped: %s", output.out);
    else if (output.status == 0 && sscanf(output.out, "%lf %lf %63s", &times.fused_adam,
                                          &times.sparse_adam, version) == 3)
        printf("PyTorch %s on %s\n", version, device);
    else
        die("torch_times.py exited with %d: %s%s", output.status, output.out, output.err);
    process_output_free(&output);
    return times;
}
