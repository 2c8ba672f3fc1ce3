/* Small enough for the host's stand-in, with several blocks a launch and several steps a row. */
#include "tests/gpu/plan.h"

const struct plan plan = {
    .warm_up_steps = 2,
    .timed_steps = 5,
    .dense = {RULE_adam, .rows = 8, .width = 1024, .pushed_rows = 8, .batches = 1},
    .sparse = {RULE_lazy_adam, .rows = 1000, .width = 64, .pushed_rows = 100, .batches = 3},
};
