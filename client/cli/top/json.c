/* A frame of top as an object. jansson makes no number of NaN, so what is not known is null. */
#include <time.h>

#include "client/cli/description.h"
#include "client/cli/nodes.h"
#include "client/cli/top/views.h"
#include "client/cli/workers.h"

static json_t *shard_frame(const struct monitor *monitor, size_t index)
{
    static const char *const keys[RATE_COUNT] = {
        [RATE_REQUESTS] = "requests_per_second",       [RATE_ERRORS] = "errors_per_second",
        [RATE_RECEIVED] = "bytes_received_per_second", [RATE_SENT] = "bytes_sent_per_second",
        [RATE_PUSHED] = "rows_pushed_per_second",      [RATE_PULLED] = "rows_pulled_per_second"};
    const struct paramd_shard_status *shard = monitor->status->shards[index];
    json_t *object =
        shard->code
            ? json_pack("{ss}", "problem", format_printable(shard->problem).text)
            : json_pack("{sf sI sI sI}", "uptime_seconds", shard->uptime, "calls",
                        (json_int_t)shard->calls, "memory_bytes", (json_int_t)shard->memory_bytes,
                        "memory_limit_bytes", (json_int_t)shard->memory_limit_bytes);
    for (size_t rate = 0; !shard->code && rate < RATE_COUNT; rate++) {
        json_t *value = json_real(monitor->shards[index].rates[rate]);
        json_object_set_new(object, keys[rate], value ? value : json_null());
    }
    if (!shard->code)
        json_object_set_new(object, "round_trip_seconds",
                            json_real(monitor->shards[index].round_trip));
    json_t *frame = json_pack("{sI ss}", "shard", (json_int_t)index, "address",
                              format_printable(shard->address).text);
    json_object_set_new(frame, "state", json_string(paramd_code_name(shard->code)));
    json_object_update_new(frame, object);
    if (monitor->status->managed)
        json_object_set_new(frame, "replication", replication_json(shard->replication));
    return frame;
}

static json_t *variable_frame(const struct variable_trend *trend)
{
    const struct paramd_description *variable = trend->description;
    return json_pack("{ss sI so? sI sI}", "name", variable->definition->name, "step",
                     (json_int_t)variable->step, "steps_per_second", json_real(trend->step_rate),
                     "rows", (json_int_t)description_rows(variable), "memory_bytes",
                     (json_int_t)variable->memory_bytes);
}

json_t *frame_json(const struct monitor *monitor)
{
    json_t *shards = json_array();
    for (size_t i = 0; i < monitor->status->shard_count; i++)
        json_array_append_new(shards, shard_frame(monitor, i));
    json_t *variables = monitor->lists ? json_array() : NULL;
    for (size_t i = 0; variables && i < monitor->listing->count; i++)
        json_array_append_new(variables, variable_frame(&monitor->variables[i]));
    json_t *workers = monitor->workers ? json_array() : NULL;
    for (size_t i = 0; workers && i < monitor->workers->count; i++)
        json_array_append_new(workers, worker_json(monitor->workers->workers[i]));
    json_t *jobs = monitor->lists ? json_array() : NULL;
    for (size_t i = 0; jobs && i < monitor->job_count; i++) {
        const struct job_trend *job = &monitor->jobs[i];
        json_array_append_new(jobs, json_pack("{ss sI sI so?}", "name", job->name, "variables",
                                              (json_int_t)job->variables, "memory_bytes",
                                              (json_int_t)job->memory_bytes, "steps_per_second",
                                              json_real(job->step_rate)));
    }
    return json_pack("{sI ss so so? so? so?}", "time", (json_int_t)time(NULL), "cluster",
                     format_printable(monitor->status->name).text, "shards", shards, "variables",
                     variables, "workers", workers, "jobs", jobs);
}
