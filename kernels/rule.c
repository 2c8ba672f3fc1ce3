#include "kernels/rule.h"

/* The rule files need some target to compile; only their descriptions are used here. */
#define REAL_BITS 64
#include "kernels/cpu/scalar.h"

#include "kernels/rules/all.h"

#define RULE_ROW(name, ...) &name##_rule,
const struct rule *const rules[RULE_COUNT] = {FOR_EACH_RULE(RULE_ROW)};
