/* paramctl penalty and distribution: what the shards work out from a variable's weights. */
#include <stdlib.h>

#include "client/cli/command.h"
#include "client/cli/format.h"

static bool run_penalty(struct invocation *call, struct error *error)
{
    paramd_variable *variable;
    double value;
    if (!connect_to_variable(call, &variable, error) ||
        !succeeded(call, paramd_penalty(call->client, variable, &value, &call->problem), error))
        return false;
    if (call->json) /* JSON has no infinity, so a value that overflowed is null */
        json_object_update_new(call->json, json_pack("{ss so?}", "name", call->operands[0],
                                                     "penalty", json_real(value)));
    else
        puts(format_number(value).text);
    return true;
}

static void report_distribution(struct invocation *call, const double *shares, size_t count)
{
    if (!call->json) {
        for (size_t i = 0; i < count; i++)
            puts(format_number(shares[i]).text);
        return;
    }
    json_t *list = json_array();
    for (size_t i = 0; i < count; i++)
        json_array_append_new(list, json_real(shares[i]));
    json_object_update_new(call->json,
                           json_pack("{ss so}", "name", call->operands[0], "distribution", list));
}

static bool run_distribution(struct invocation *call, struct error *error)
{
    paramd_variable *variable;
    if (!connect_to_variable(call, &variable, error))
        return false;
    size_t count = paramd_variable_rows(variable);
    double *shares = allocated(calloc(count ? count : 1, sizeof *shares));
    bool ok = succeeded(
        call, paramd_distribution(call->client, variable, shares, count, &call->problem), error);
    if (ok)
        report_distribution(call, shares, count);
    free(shares);
    return ok;
}

const struct command penalty_command = {
    .name = "penalty",
    .operands = "NAME",
    .min_operands = 1,
    .max_operands = 1,
    .summary = "show the value of a variable's penalty",
    .details = "Prints the value of a variable's penalty at its current weights, penalty_scale\n"
               "included. It is 0 for a variable that has none.\n",
    .examples = "  paramctl create w --shape 8x4 --init 1 --rule sgd penalty=l1 penalty_scale=0.5\n"
                "  paramctl penalty w\n",
    .run = run_penalty,
};

const struct command distribution_command = {
    .name = "distribution",
    .operands = "NAME",
    .min_operands = 1,
    .max_operands = 1,
    .summary = "show the stationary distribution of a square variable",
    .details = "Prints the stationary distribution, one number a line, of a square variable whose\n"
               "projection is simplex_columns or log_simplex_columns.\n",
    .examples =
        "  paramctl create m --shape 4x4 --init 0.25 --rule sgd projection=simplex_columns\n"
        "  paramctl distribution m\n",
    .run = run_distribution,
};
