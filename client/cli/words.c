#include "client/cli/words.h"

const char *const dtype_words[] = {[PARAMD_FLOAT32] = "float32",
                                   [PARAMD_FLOAT64] = "float64",
                                   [PARAMD_FLOAT16] = "float16",
                                   [PARAMD_BFLOAT16] = "bfloat16",
                                   NULL};

const char *const wire_words[] = {[PARAMD_WIRE_AS_IS] = "as_is",
                                  [PARAMD_WIRE_FLOAT16] = "float16",
                                  [PARAMD_WIRE_BFLOAT16] = "bfloat16",
                                  NULL};

const char *const locking_words[] = {
    [PARAMD_MUTEX] = "mutex", [PARAMD_LOCK_FREE] = "lock_free", [PARAMD_HOGWILD] = "hogwild", NULL};

const char *const layout_words[] = {[PARAMD_LAYOUT_AUTO] = "auto",
                                    [PARAMD_LAYOUT_WHOLE] = "whole",
                                    [PARAMD_LAYOUT_SPREAD] = "spread",
                                    NULL};

#define MEMBER(name) #name, offsetof(struct paramd_init, name)

const struct init_form init_forms[] = {
    [PARAMD_INIT_CONSTANT] = {"constant", 1, {{MEMBER(value)}}},
    [PARAMD_INIT_UNIFORM] = {"uniform", 2, {{MEMBER(low)}, {MEMBER(high)}}},
    [PARAMD_INIT_NORMAL] = {"normal", 2, {{MEMBER(mean)}, {MEMBER(stddev)}}},
    [PARAMD_INIT_TRUNCATED_NORMAL] = {"truncated_normal", 2, {{MEMBER(mean)}, {MEMBER(stddev)}}},
    [PARAMD_INIT_VALUES] = {"values"},
};
