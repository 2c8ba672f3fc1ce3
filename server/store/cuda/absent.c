/* Takes the place of this directory in a build without nvcc. */
#include "server/store/device.h"

struct device *cuda_device_open(int index, unsigned threads, device_fault_fn *on_fault,
                                struct error *error)
{
    (void)index;
    (void)threads;
    (void)on_fault;
    error_set(error, ERROR_UNSUPPORTED,
              "this paramd was built without CUDA; configure it again with nvcc on the PATH");
    return NULL;
}
