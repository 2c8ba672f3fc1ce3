/* paramctl doctor and accept-loss. */
#include "client/cli/format.h"
#include "client/cli/nodes.h"

static json_t *findings_json(const struct paramd_diagnosis *diagnosis)
{
    json_t *findings = json_array();
    for (size_t i = 0; i < diagnosis->count; i++) {
        const struct paramd_finding *finding = diagnosis->findings[i];
        json_array_append_new(
            findings,
            json_pack("{ss so ss ss}", "check", format_printable(finding->check).text, "shard",
                      finding->shard < 0 ? json_null() : json_integer(finding->shard), "problem",
                      format_printable(finding->problem).text, "remedy",
                      format_printable(finding->remedy).text));
    }
    return findings;
}

/* Neighbours with one remedy share it. */
static void print_findings(const struct paramd_diagnosis *diagnosis)
{
    for (size_t i = 0; i < diagnosis->count; i++) {
        const struct paramd_finding *finding = diagnosis->findings[i];
        printf("%s: ", format_shown(finding->check).text);
        if (finding->shard >= 0)
            printf("shard %d: ", finding->shard);
        puts(format_shown(finding->problem).text);
        if (i + 1 == diagnosis->count ||
            strcmp(diagnosis->findings[i + 1]->remedy, finding->remedy) != 0)
            printf("  remedy: %s\n", format_shown(finding->remedy).text);
    }
    if (!diagnosis->count)
        puts("the cluster is safe: no check found a problem");
}

static bool run_doctor(struct invocation *call, struct error *error)
{
    struct paramd_diagnosis *diagnosis;
    bool reads_values = !flag_value(call, "quick");
    if (!connect_lazily(call, error) ||
        !succeeded(call, paramd_diagnose(call->client, reads_values, &diagnosis, &call->problem),
                   error))
        return false;
    size_t count = diagnosis->count;
    if (diagnosis->nodes && call->json)
        json_object_update_new(call->json, nodes_json(diagnosis->nodes));
    else if (diagnosis->nodes)
        nodes_print_tables(diagnosis->nodes);
    if (call->json)
        json_object_update_new(call->json, json_pack("{sb so}", "safe", count == 0, "findings",
                                                     findings_json(diagnosis)));
    else
        print_findings(diagnosis);
    paramd_free(diagnosis);
    return !count || fail(error, ERROR_UNSAFE, "the cluster is not safe: %s",
                          format_counted(count, "finding").text);
}

static const struct flag doctor_flags[] = {
    {"quick", NULL, "do not read all values; go by the last save or reading"},
    {NULL},
};

const struct command doctor_command = {
    .name = "doctor",
    .operands = "",
    .flags = doctor_flags,
    .summary = "check that the cluster is safe, and say what to do if not",
    .details =
        "Looks for lost state, failing or old saves, too little disk, a failed after-save or\n"
        "reload, step counts that differ, incomplete variables, values that are not finite, a\n"
        "certificate near its end, and settings that differ. It prints each finding with its\n"
        "remedy, and fails if there is any. It changes nothing.\n"
        "For a managed cluster it shows the roles, and also looks for nodes that are down, shards\n"
        "that lack a primary or a standby, trouble with etcd, unshared data directories, and a\n"
        "move that is stuck.\n",
    .examples = "  paramctl doctor\n"
                "  paramctl doctor --quick --json | jq -r '.findings[].check'\n",
    .run = run_doctor,
};

static bool run_accept_loss(struct invocation *call, struct error *error)
{
    struct paramd_cluster_status *status;
    if (!connect_cluster(call, error) ||
        !succeeded(call, paramd_status(call->client, &status, &call->problem), error))
        return false;
    const struct paramd_loss *loss = status->loss;
    bool ok = !loss || succeeded(call, paramd_accept_loss(call->client, &call->problem), error);
    if (ok && call->json)
        json_object_set_new(call->json, "accepted", json_boolean(loss));
    else if (ok && loss)
        printf("accepted the loss on shard %u; save now, to have a checkpoint that is not marked\n",
               loss->shard);
    else if (ok)
        puts("no state has been lost");
    paramd_free(status);
    return ok;
}

const struct command accept_loss_command = {
    .name = "accept-loss",
    .operands = "",
    .summary = "go on from the model as it is, after a shard has lost state",
    .details =
        "Ends the report of lost state, and changes no weight. Later checkpoints are not\n"
        "marked, so timed ones will push out the last from before the loss. To go back to that\n"
        "one instead, run restore --consistent.\n",
    .examples = "  paramctl accept-loss\n",
    .run = run_accept_loss,
};
