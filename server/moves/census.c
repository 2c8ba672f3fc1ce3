#include "server/moves/census.h"

#include "proto/history.h"
#include "server/shard/clients.h"
#include "server/shard/history.h"
#include "server/store/moving.h"

/* Of the clients that are away. The others are told that the outcome of a resend is unknown. */
enum { INHERITED_IDLE_CLIENTS = 256 };

static bool may_come_again(const struct session_state *state, const struct window_entry *entry)
{
    return entry->sequence && entry->sequence >= state->unanswered_from;
}

static bool write_client(const struct session *session, bool is_recent, struct arena *arena,
                         Paramd__ClientCalls *out)
{
    const struct session_state *state = &session->state;
    const struct window_entry *end = state->window + LIMIT_RESEND_WINDOW;
    size_t count = 0;
    for (const struct window_entry *entry = state->window; entry < end; entry++)
        count += may_come_again(state, entry);
    out->client = state->client;
    out->known_from = state->known_from;
    uint64_t latest = session->unanswered_from;
    out->unanswered_from = latest > state->unanswered_from ? latest : state->unanswered_from;
    out->connected = session->users > 0;
    out->recent = is_recent;
    out->parts = messages_new(arena, &paramd__client_calls__part__descriptor, count);
    for (const struct window_entry *entry = state->window; out->parts && entry < end; entry++) {
        if (!may_come_again(state, entry))
            continue;
        Paramd__ClientCalls__Part *part = out->parts[out->n_parts++];
        part->sequence = entry->sequence;
        part->chunks = entry->chunks_applied;
        part->refusal = entry->refusal;
        part->shards = entry->shards;
        part->whole = entry->is_whole;
    }
    return out->parts;
}

static bool write_clients(struct sessions *sessions, struct arena *arena, Paramd__MoveReply *reply)
{
    pthread_mutex_lock(&sessions->mutex);
    bool ok =
        (reply->clients = messages_new(arena, &paramd__client_calls__descriptor, sessions->count));
    for (size_t i = 0; ok && i < sessions->count; i++)
        if (sessions->all[i]->users)
            ok = write_client(sessions->all[i], true, arena, reply->clients[reply->n_clients++]);
    const struct session *session;
    TAILQ_FOREACH(session, &sessions->idle, idle) {
        bool is_recent = sessions->count - reply->n_clients <= INHERITED_IDLE_CLIENTS;
        ok = ok && write_client(session, is_recent, arena, reply->clients[reply->n_clients++]);
    }
    pthread_mutex_unlock(&sessions->mutex);
    return ok;
}

static bool write_steps(const struct staging *staging, struct arena *arena,
                        Paramd__MoveReply *reply)
{
    if (!(reply->applied = messages_new(arena, &paramd__verdict__descriptor, staging->group_count)))
        return false;
    const struct staged_group *group;
    TAILQ_FOREACH(group, &staging->groups, by_use) {
        Paramd__Verdict *verdict = reply->applied[reply->n_applied++];
        verdict->instance = group->instance;
        verdict->step = group->applied;
    }
    return true;
}

bool census_take(struct shard *shard, const char *cluster_name, struct arena *arena,
                 Paramd__MoveReply *reply)
{
    struct shard_history history;
    shard_history(shard, &history);
    struct cluster_identity cluster = {cluster_name, shard->store.config.map.shard_count};
    return write_clients(&shard->sessions, arena, reply) &&
           write_steps(&shard->staging, arena, reply) &&
           (reply->history = shard_history_write(arena, cluster, &history));
}

bool census_weigh(struct shard *shard, struct arena *arena, Paramd__Weight **out)
{
    struct weight *weight = arena_array(arena, 1, sizeof *weight);
    Paramd__Weight *message = *out = message_new(arena, &paramd__weight__descriptor);
    if (!weight || !message || !store_weigh(&shard->store, weight))
        return false;
    message->partition_bytes = weight->partition_bytes;
    message->n_partition_bytes = PARTITION_COUNT;
    message->base_bytes = weight->base_bytes;
    message->used_bytes = shard->store.memory.used_bytes;
    message->limit_bytes = shard->store.memory.limit_bytes;
    return true;
}

bool census_inherit(struct shard *shard, const Paramd__MoveReply *census, uint32_t from,
                    uint64_t life, struct error *error)
{
    for (size_t i = 0; i < census->n_clients; i++) {
        const Paramd__ClientCalls *calls = census->clients[i];
        if (!calls->recent)
            continue;
        struct session_state state = {
            inherited_client(calls->client, from, life),
            calls->known_from > calls->unanswered_from ? calls->known_from : calls->unanswered_from,
            .awaits_switch = true};
        for (size_t p = 0; p < calls->n_parts; p++) {
            const Paramd__ClientCalls__Part *part = calls->parts[p];
            state.window[part->sequence % LIMIT_RESEND_WINDOW] =
                (struct window_entry){part->sequence, part->chunks, (uint8_t)part->refusal};
        }
        if (!shard_adopt_client(shard, &state, error))
            return false;
    }
    return true;
}
