/* paramctl compare: standbys against their primaries. */
#include "client/cli/format.h"
#include "client/cli/manage.h"

static json_t *compared_json(size_t index, const struct paramd_shard_comparison *shard)
{
    json_t *differences = json_array();
    for (size_t i = 0; i < shard->difference_count; i++) {
        const struct paramd_difference *one = shard->differences[i];
        json_array_append_new(
            differences,
            json_pack("{ss ss sI}", "standby", format_printable(one->standby).text, "variable",
                      format_printable(one->variable).text, "pieces", (json_int_t)one->pieces));
    }
    return json_pack("{sI ss? sI sI sI sI so}", "shard", (json_int_t)index, "problem",
                     shard->problem[0] ? format_printable(shard->problem).text : NULL, "standbys",
                     (json_int_t)shard->standbys, "variables", (json_int_t)shard->variables,
                     "bytes", (json_int_t)shard->bytes, "skipped", (json_int_t)shard->skipped,
                     "differences", differences);
}

static void print_compared(size_t index, const struct paramd_shard_comparison *shard)
{
    if (shard->problem[0]) {
        printf("shard %zu: NOT COMPARED: %s\n", index, format_shown(shard->problem).text);
        return;
    }
    printf("shard %zu: %s (%s, %s, %s)", index, shard->difference_count ? "DIFFERENT" : "equal",
           format_counted(shard->standbys, "standby").text,
           format_counted(shard->variables, "variable").text, format_bytes(shard->bytes).text);
    if (shard->skipped)
        printf("; skipped %s, whose copies may differ",
               format_counted(shard->skipped, "lock_free or hogwild variable").text);
    putchar('\n');
    for (size_t i = 0; i < shard->difference_count; i++)
        printf("  %s differs in %s, first in '%s'\n",
               format_shown(shard->differences[i]->standby).text,
               format_counted(shard->differences[i]->pieces, "piece").text,
               format_shown(shard->differences[i]->variable).text);
}

static bool run_compare(struct invocation *call, struct error *error)
{
    struct managing managing;
    struct paramd_comparison *found;
    if (!managing_begin(&managing, call, error) ||
        !managing_end(&managing,
                      paramd_compare(call->client, &managing.options, &found, &call->problem),
                      error))
        return false;
    json_t *shards = call->json ? json_array() : NULL;
    size_t differing = 0, left_out = 0;
    for (size_t i = 0; i < found->shard_count; i++) {
        differing += found->shards[i]->difference_count;
        left_out += !found->shards[i]->standbys;
        if (shards)
            json_array_append_new(shards, compared_json(i, found->shards[i]));
        else
            print_compared(i, found->shards[i]);
    }
    bool equal = found->equal;
    if (shards)
        json_object_update_new(call->json, json_pack("{sb so}", "equal", equal, "shards", shards));
    paramd_free(found);
    if (differing)
        return fail(error, ERROR_DIFFERENT,
                    "found a difference on %s; restart each, to have it refilled",
                    format_counted(differing, "standby").text);
    return equal || fail(error, ERROR_UNAVAILABLE, "%s could not be compared",
                         format_counted(left_out, "shard").text);
}

const struct command compare_command = {
    .name = "compare",
    .operands = "",
    .summary = "check that the standbys have their primaries' state",
    .details =
        "Compares checksums of each shard's copies while training goes on. It skips lock_free and\n"
        "hogwild variables, whose copies may differ. It fails on a difference, and if a shard has\n"
        "no standby in sync. It changes nothing.\n" MANAGE_DETAILS,
    .examples = "  paramctl compare\n",
    .run = run_compare,
};
