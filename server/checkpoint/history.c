#include "server/checkpoint/history.h"

#include <stdio.h>

#include "server/base/log.h"

static json_t *write_times(const int64_t *times, size_t count)
{
    json_t *list = json_array();
    for (size_t i = 0; i < count; i++)
        json_append(&list, json_integer(times[i]));
    return list;
}

json_t *history_to_json(const char *cluster, uint32_t shard_count,
                        const struct shard_history *history)
{
    const struct history *known = &history->known;
    json_t *json = json_pack("{ss so sI so}", "cluster", cluster, "line", json_hex(known->line.id),
                             "line_since_us", (json_int_t)known->line.since_us, "seen",
                             write_times(known->seen, shard_count));
    if (known->rollback.at_us)
        json_put(&json, "restore",
                 json_pack("{sI sI}", "checkpoint_us", (json_int_t)known->rollback.checkpoint_us,
                           "time_us", (json_int_t)known->rollback.at_us));
    if (known->loss.time_us)
        json_put(&json, "loss",
                 json_pack("{sI si ss}", "time_us", (json_int_t)known->loss.time_us, "shard",
                           (int)known->loss.shard, "cause", known->loss.cause));
    if (history->runs.count) {
        json_put(&json, "runs", write_times(history->runs.all, history->runs.count));
        json_put(&json, "incarnation", json_hex(history->incarnation));
    }
    return json;
}

static bool read_times(const json_t *list, int64_t *times, size_t most)
{
    bool ok = json_array_size(list) <= most;
    for (size_t i = 0; ok && i < json_array_size(list); i++) {
        times[i] = json_integer_value(json_array_get(list, i));
        ok = times[i] >= 0 && times[i] <= LIMIT_TIME_US;
    }
    return ok;
}

bool history_from_json(json_t *json, const char **cluster, struct shard_history *out,
                       struct error *error)
{
    json_t *line, *seen, *runs = NULL, *incarnation = NULL;
    json_int_t since, checkpoint = 0, restored = 0, lost = 0;
    int shard = 0;
    const char *cause = "";
    if (!json_read(json, error, "{ss so sI so s?{sI sI} s?{sI si ss} s?o s?o}", "cluster", cluster,
                   "line", &line, "line_since_us", &since, "seen", &seen, "restore",
                   "checkpoint_us", &checkpoint, "time_us", &restored, "loss", "time_us", &lost,
                   "shard", &shard, "cause", &cause, "runs", &runs, "incarnation", &incarnation))
        return false;
    *out = (struct shard_history){
        {{json_hex_value(line), since}, {checkpoint, restored}, {lost, (uint32_t)shard}},
        .runs.count = json_array_size(runs),
        json_hex_value(incarnation)};
    struct history *known = &out->known;
    return (snprintf(known->loss.cause, sizeof known->loss.cause, "%s", cause) <=
                LIMIT_LOSS_BYTES &&
            read_times(seen, known->seen, LIMIT_SHARDS) &&
            read_times(runs, out->runs.all, LIMIT_RUNS) && history_is_possible(known)) ||
           fail(error, ERROR_DAMAGED, "its history is impossible");
}

void log_loss(struct loss loss)
{
    if (loss.time_us)
        log_error("STATE LOST on shard %u: %s. Checkpoints are marked until you run `paramctl "
                  "restore --consistent` or `paramctl accept-loss`",
                  loss.shard, loss.cause);
}
