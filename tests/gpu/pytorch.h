/* PyTorch's times for the plan's pushes, from torch_times.py under the python3 on the PATH. */
#ifndef GPU_PYTORCH_H
#define GPU_PYTORCH_H

/* Median seconds of a step, or NAN. */
struct pytorch_times {
    double fused_adam;
    double sparse_adam;
};

/* Prints its version, or why it was skipped. Aborts if it is there and fails. */
struct pytorch_times time_pytorch(const char *device);

#endif
