/* Lists the checkpoints that shard 0 has, on the caller's thread. */
#include <string.h>

#include "client/lib/api/boundary.h"
#include "client/lib/api/client.h"
#include "client/lib/api/shard_calls.h"
#include "common/job.h"

static bool read_listing(const Paramd__CheckpointsReply *reply,
                         struct paramd_checkpoint_listing *listing)
{
    struct arena *arena = result_arena(listing);
    const struct paramd_checkpoint **all = arena_array(arena, reply->n_checkpoints, sizeof *all);
    *listing = (struct paramd_checkpoint_listing){all, reply->n_checkpoints};
    bool ok = all;
    for (size_t i = 0; ok && i < reply->n_checkpoints; i++) {
        const Paramd__CheckpointEntry *entry = reply->checkpoints[i];
        struct paramd_checkpoint checkpoint = {arena_string(arena, entry->name),
                                               arena_string(arena, entry->problem),
                                               entry->timed,
                                               entry->time,
                                               entry->shard_count,
                                               entry->variables,
                                               entry->bytes,
                                               arena_string(arena, entry->cluster),
                                               entry->step,
                                               entry->least_step,
                                               entry->after_loss,
                                               entry->rolled_back};
        all[i] = arena_copy(arena, &checkpoint, 1, sizeof checkpoint);
        ok = all[i] && checkpoint.name && checkpoint.problem && checkpoint.cluster_name;
        if (reply->choice_case && strcmp(entry->name, reply->consistent) == 0)
            listing->consistent = checkpoint.name;
    }
    return ok;
}

enum paramd_code paramd_checkpoints(paramd_client *client,
                                    struct paramd_checkpoint_listing **listing,
                                    struct paramd_error *error)
{
    return paramd_job_checkpoints(client, NULL, listing, error);
}

enum paramd_code paramd_job_checkpoints(paramd_client *client, const char *job,
                                        struct paramd_checkpoint_listing **listing,
                                        struct paramd_error *error)
{
    job_text name = "";
    struct error problem;
    *listing = NULL;
    if (job && !job_read(job, name, &problem))
        return report(&problem, error);
    Paramd__CheckpointsRequest request = PARAMD__CHECKPOINTS_REQUEST__INIT;
    request.job = name;
    struct call *call = call_shards(&client->engine, deadline_after(client->timeout),
                                    OPERATION_CHECKPOINTS, &request, 0, 1);
    enum paramd_code code = call_result(&client->engine, call, error);
    *listing = call && !code ? result_new(sizeof **listing) : NULL;
    if (call && !code && (!*listing || !read_listing(call->messages->reply, *listing))) {
        paramd_free(*listing);
        *listing = NULL;
        code = report_no_memory(error);
    }
    call_free(call);
    return code;
}
