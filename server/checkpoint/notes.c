#include "server/checkpoint/notes.h"

#include <stdio.h>

#include "server/store/catalog.h"

/* With more, only those that are connected are listed. A shard is then taken to be behind others.
 */
enum { MOST_LISTED_CLIENTS = 1024 };

/* Of a client's id. A job sees its own save's parts, and must not pass for another job's client. */
enum { HIDDEN_BITS = 24 };

struct hex_key {
    char text[HEX_DIGITS + 1];
};

static struct hex_key key_of(uint64_t value)
{
    struct hex_key key;
    snprintf(key.text, sizeof key.text, "%016" PRIx64, value);
    return key;
}

/* The catalog comes first, or a variable that is dropped between the two would be in neither. */
json_t *notes_write_absent(struct shard *shard, uint64_t begun)
{
    json_t *absent = json_object();
    struct variable_view view = {0};
    while (catalog_next(&shard->store, view.definition.name, &view))
        if (view.held || view.ready_at > begun)
            json_put(&absent, key_of(drops_hash(view.definition.name)).text, json_true());
    pthread_mutex_lock(&shard->drops.mutex);
    for (size_t i = 0; i < shard->drops.count; i++)
        json_put(&absent, key_of(shard->drops.hashes[i]).text, json_true());
    pthread_mutex_unlock(&shard->drops.mutex);
    return absent;
}

void notes_adopt_absent(struct shard *shard, const json_t *absent)
{
    const char *key;
    json_t *value;
    json_object_foreach((json_t *)absent, key, value)
        drops_add(&shard->drops, strtoull(key, NULL, 16));
}

/* For each client: its latest request here, and if it is connected its latest push to all shards.
 */
static json_t *write_clients(struct sessions *sessions)
{
    json_t *clients = json_object();
    pthread_mutex_lock(&sessions->mutex);
    for (size_t i = 0; i < sessions->count; i++) {
        const struct session *session = sessions->all[i];
        if (session->users || sessions->count <= MOST_LISTED_CLIENTS)
            json_put(&clients, key_of(session->state.client >> HIDDEN_BITS).text,
                     json_pack("[oo]", json_hex(session->finished),
                               json_hex(session->users ? session->spread_push : 0)));
    }
    pthread_mutex_unlock(&sessions->mutex);
    return clients;
}

json_t *notes_write(struct shard *shard, uint64_t begun, unsigned keep, json_t *saves)
{
    json_t *clients = write_clients(&shard->sessions);
    bool has_staged = shard->store.memory.staged_bytes;
    return json_pack("{so so sb si so}", "absent", notes_write_absent(shard, begun), "clients",
                     clients, "unchanged", !has_staged && shard->changes == begun, "keep",
                     (int)keep, "saves", saves);
}

static json_t *note(const struct manifest *part, const char *name)
{
    return json_object_get(json_object_get(part->json, "notes"), name);
}

bool notes_excuse_absence(const struct manifest *part, const char *variable)
{
    return json_object_get(note(part, "absent"), key_of(drops_hash(variable)).text);
}

/* A client's requests reach a shard in order, so a later one shows that it has given a push up. */
static bool has_pushes_under_way(struct manifest *const *parts, uint32_t count)
{
    json_t *latest = json_object(); /* each client's push */
    const char *client;
    json_t *numbers;
    for (uint32_t shard = 0; shard < count; shard++) {
        json_object_foreach(note(parts[shard], "clients"), client, numbers) {
            json_t *push = json_array_get(numbers, 1);
            if (json_hex_value(push) > json_hex_value(json_object_get(latest, client)))
                json_put(&latest, client, json_incref(push));
        }
    }
    bool found = !latest;
    json_t *push;
    json_object_foreach(latest, client, push)
        for (uint32_t shard = 0; shard < count; shard++)
            found |= json_hex_value(push) >
                     json_hex_value(
                         json_array_get(json_object_get(note(parts[shard], "clients"), client), 0));
    json_decref(latest);
    return found;
}

struct agreement notes_agree(struct manifest *const *parts, uint32_t count)
{
    bool unchanged = true;
    for (uint32_t shard = 0; shard < count; shard++)
        unchanged &= json_is_true(note(parts[shard], "unchanged"));
    return (struct agreement){unchanged && !has_pushes_under_way(parts, count),
                              (unsigned)json_integer_value(note(parts[0], "keep")),
                              json_incref(note(parts[0], "saves"))};
}
