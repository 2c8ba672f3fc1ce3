/* Each dense array is 256 MiB, and the sparse batches cover 3 GiB: many times any card's L2 cache.
 */
#include "tests/gpu/plan.h"

const struct plan plan = {
    .on_gpu = true,
    .warm_up_steps = 64,
    .timed_steps = 192,
    .dense = {RULE_adam, .rows = 65536, .width = 1024, .pushed_rows = 65536, .batches = 1},
    .sparse = {RULE_lazy_adam, .rows = 10000000, .width = 64, .pushed_rows = 65536, .batches = 64},
};
