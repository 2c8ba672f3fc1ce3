/* The history in Hello and Status, and Accept and Diagnose. */
#include <unistr.h>

#include "server/base/log.h"
#include "server/checkpoint/offsite.h"
#include "server/metrics/diagnosis.h"
#include "server/rpc/service.h"
#include "server/shard/history.h"

static struct cluster_identity cluster_of(const struct service *service)
{
    return (struct cluster_identity){service->settings->cluster_name,
                                     service->shard->store.config.map.shard_count};
}

/* A reader changes nothing, so it cannot have checkpoints marked either. */
void service_hear(struct exchange *exchange)
{
    const Paramd__HelloRequest *request = exchange->request;
    struct history heard;
    if (exchange->role < ROLE_WORKER || request->protocol_version != PROTOCOL_VERSION ||
        !history_read(request->history, cluster_of(exchange->service), &heard) ||
        u8_check((const uint8_t *)heard.loss.cause, strlen(heard.loss.cause)))
        return;
    /* What it says could change which checkpoints are kept, so one job is believed only so far. */
    if (exchange->scope) {
        struct shard_history own;
        shard_history(exchange->service->shard, &own);
        if (heard.line.id != own.known.line.id)
            return;
        heard.rollback = (struct rollback){0};
    }
    static const int64_t none[LIMIT_SHARDS];
    const Paramd__History *given = request->history;
    log_loss(shard_hear(exchange->service->shard, &heard,
                        given->n_replaces == given->n_seen ? given->replaces : none));
}

Paramd__ShardHistory *service_history(struct exchange *exchange)
{
    struct shard_history history;
    shard_history(exchange->service->shard, &history);
    if (exchange->scope)
        loss_hide_cause(&history.known.loss);
    return shard_history_write(&exchange->arena, cluster_of(exchange->service), &history);
}

bool handle_accept(struct exchange *exchange)
{
    const Paramd__AcceptRequest *request = exchange->request;
    if (!request->line)
        return fail(&exchange->error, ERROR_INVALID, "the new line needs a random id");
    (request->only_announces ? shard_expect_line : shard_accept_loss)(exchange->service->shard,
                                                                      request->line);
    return true;
}

static bool write_problems(struct arena *arena, Paramd__DiagnoseReply *reply)
{
    struct error *texts = arena_array(arena, CHECK_COUNT, sizeof *texts);
    if (!texts ||
        !(reply->problems = messages_new(arena, &paramd__problem__descriptor, CHECK_COUNT)))
        return false;
    for (enum check check = 0; check < CHECK_COUNT; check++) {
        if (!problem_get(check, &texts[check]))
            continue;
        Paramd__Problem *problem = reply->problems[reply->n_problems++];
        problem->check = (char *)checks[check].name;
        problem->text = error_as_text(&texts[check]);
        problem->remedy = (char *)checks[check].remedy;
    }
    return true;
}

static bool write_settings(struct exchange *exchange, Paramd__DiagnoseReply *reply)
{
    struct common_setting *all = arena_array(&exchange->arena, COMMON_SETTINGS, sizeof *all);
    reply->settings = messages_new(&exchange->arena, &paramd__option__descriptor, COMMON_SETTINGS);
    if (!all || !reply->settings)
        return false;
    reply->n_settings = diagnosis_settings(exchange->service->settings, all);
    for (size_t i = 0; i < reply->n_settings; i++)
        option_fill(reply->settings[i], all[i].name, 0, all[i].value);
    return true;
}

static bool is_meant(const Paramd__DiagnoseRequest *request, int64_t time_us)
{
    return !request->checkpoint_time || (double)time_us * 1e-6 == request->checkpoint_time;
}

static bool has_checkpoint(const struct checkpoint_dir *saves, const struct cluster_map *map,
                           const Paramd__DiagnoseRequest *request)
{
    int64_t remote_us = offsite_time_of(saves, request->checkpoint);
    struct manifest *own = checkpoint_open(saves, request->checkpoint, &(struct error){0});
    bool is_another = own && !is_meant(request, own->time_us);
    manifest_free(own);
    return (remote_us && is_meant(request, remote_us)) ||
           (!is_another && checkpoint_has_files_for(saves, request->checkpoint, map));
}

bool handle_diagnose(struct exchange *exchange)
{
    const Paramd__DiagnoseRequest *request = exchange->request;
    const struct service *service = exchange->service;
    struct data_dir *dir = exchange->storage ? &exchange->storage->dir : NULL;
    if (dir)
        data_dir_check_space(dir, service->shard);
    if (request->checkpoint[0] &&
        !checkpoint_check_name("a checkpoint's name", request->checkpoint, &exchange->error))
        return false;
    Paramd__DiagnoseReply *reply = exchange->reply;
    struct loss own_loss = shard_own_loss(service->shard);
    reply->own_loss = arena_string(&exchange->arena, own_loss.cause);
    reply->lacks_checkpoint =
        request->checkpoint[0] &&
        (dir ? !has_checkpoint(&dir->checkpoints, &service->shard->store.config.map, request)
             : !service->settings->data_dir[0]);
    struct metrics_sources sources = {service->settings, service->shard, dir, service->access};
    diagnosis_check_times(&sources, (double)service->started_us / 1e6);
    return diagnosis_check_values(&service->shard->store, request->reads_values,
                                  &exchange->error) &&
           ((reply->own_loss && write_problems(&exchange->arena, reply) &&
             write_settings(exchange, reply)) ||
            fail_no_memory(&exchange->error));
}
