#include "server/map/view.h"

#include <stdio.h>
#include <xxhash.h>

#include "common/random_id.h"
#include "server/checkpoint/partitions.h"

enum { MAP_FORMAT = 1 };

const char *const node_role_names[] = {"down", "spare", "syncing", "standby", "primary"};
static const char *const vacancy_names[VACANCY_COUNT] = {"", "spare", "import", "save", "recovery"};

static unsigned index_of(const char *name, const char *const *names, unsigned count)
{
    unsigned index = 0;
    while (index < count && strcmp(names[index], name) != 0)
        index++;
    return index;
}

/* It takes the JSON over. */
static char *text_of(json_t *json)
{
    char *text = json_dumps(json, JSON_COMPACT);
    json_decref(json);
    return text;
}

bool entry_lists(const struct shard_entry *entry, uint64_t member)
{
    bool is_listed = member && entry->primary.id == member;
    for (size_t i = 0; i < entry->standby_count; i++)
        is_listed |= entry->standbys[i].id == member;
    return is_listed;
}

static json_t *member_json(const struct member_name *name)
{
    return json_pack("{so ss}", "member", json_hex(name->id), "address", name->address);
}

static bool read_member(json_t *json, struct member_name *name, struct error *error)
{
    json_t *id;
    const char *address;
    if (!json_read(json, error, "{so ss}", "member", &id, "address", &address))
        return false;
    name->id = json_hex_value(id);
    snprintf(name->address, sizeof name->address, "%s", address);
    return true;
}

bool entry_format(struct shard_entry *entry, uint64_t cluster_id, struct error *error)
{
    json_t *standbys = json_array();
    for (size_t i = 0; i < entry->standby_count; i++)
        json_append(&standbys, member_json(&entry->standbys[i]));
    char *text =
        text_of(json_pack("{so sI sI sI so so ss sb sI}", "cluster", json_hex(cluster_id),
                          "version", (json_int_t)entry->version, "term", (json_int_t)entry->term,
                          "life", (json_int_t)entry->life, "primary", member_json(&entry->primary),
                          "standbys", standbys, "awaits", vacancy_names[entry->vacancy], "planned",
                          entry->is_planned, "failovers", (json_int_t)entry->failovers));
    bool ok = text && snprintf(entry->text, sizeof entry->text, "%s", text) < ENTRY_TEXT_BYTES;
    free(text);
    return ok || fail_no_memory(error);
}

/* One of another cluster, which a wiped etcd may have come to hold, counts as not there. */
static bool read_entry(json_t *json, uint64_t cluster_id, struct shard_entry *entry,
                       struct error *error)
{
    json_t *cluster, *primary, *standbys;
    json_int_t version, term, life, failovers;
    const char *awaits;
    int planned;
    if (!json_read(json, error, "{so sI sI sI so so ss sb sI}", "cluster", &cluster, "version",
                   &version, "term", &term, "life", &life, "primary", &primary, "standbys",
                   &standbys, "awaits", &awaits, "planned", &planned, "failovers", &failovers))
        return false;
    if (json_hex_value(cluster) != cluster_id)
        return true;
    if ((uint64_t)life != entry->life) { /* versions and terms go on rising */
        entry->version = (uint64_t)version;
        entry->term = (uint64_t)term;
        return true;
    }
    *entry = (struct shard_entry){(uint64_t)version,
                                  (uint64_t)term,
                                  (uint64_t)life,
                                  (uint64_t)failovers,
                                  index_of(awaits, vacancy_names, VACANCY_COUNT),
                                  planned,
                                  .standby_count = json_array_size(standbys)};
    if (entry->standby_count > LIMIT_LINKS || entry->vacancy == VACANCY_COUNT)
        return fail(error, ERROR_DAMAGED, "this version cannot read it");
    for (size_t i = 0; i < entry->standby_count; i++)
        if (!read_member(json_array_get(standbys, i), &entry->standbys[i], error))
            return false;
    return read_member(primary, &entry->primary, error);
}

static json_t *numbers_json(const uint64_t *numbers, uint32_t count)
{
    json_t *array = json_array();
    for (uint32_t i = 0; i < count; i++)
        json_append(&array, json_integer((json_int_t)numbers[i]));
    return array;
}

static void put_terms(json_t **json, const struct charter *charter)
{
    json_put(json, "version", json_integer((json_int_t)charter->version + 1));
    json_put(json, "shards", json_integer(charter->map.shard_count));
    json_put(json, "standbys", json_integer(charter->standbys));
    json_put(json, "epoch", json_integer((json_int_t)charter->map.epoch));
    json_put(json, "partitions", partitions_to_json(&charter->map));
    json_put(json, "wanted", json_integer(charter->wanted));
    json_put(json, "rate", json_integer((json_int_t)charter->rate));
    json_put(json, "attempt", json_hex(charter->attempt));
    json_put(json, "switched", json_hex(charter->switched));
    json_put(json, "lives", numbers_json(charter->lives, charter->shard_count));
    json_put(json, "recovered", numbers_json(charter->recovered, charter->recovered_count));
    json_put(json, "awaits", json_string(vacancy_names[charter->vacancy]));
}

/* Entries are made only when they first change, since one transaction could not hold them all. */
char *charter_found(const struct settings *settings, enum vacancy vacancy,
                    const address_text *imported)
{
    struct charter first = {.shard_count = settings->shards,
                            settings->standbys,
                            .wanted = settings->shards,
                            .vacancy = vacancy};
    cluster_map_init(&first.map, settings->shards);
    json_t *addresses = json_array();
    for (unsigned shard = 0; imported && shard < settings->shards; shard++)
        json_append(&addresses, json_string(imported[shard]));
    json_t *json = json_pack("{si so so}", "format", MAP_FORMAT, "id", json_hex(random_id()),
                             "imported", addresses);
    put_terms(&json, &first);
    return text_of(json);
}

char *charter_format(const struct charter *draft)
{
    json_t *json = json_loads(draft->text, 0, NULL);
    put_terms(&json, draft);
    return text_of(json);
}

void charter_renew(struct charter *draft, uint32_t shard)
{
    draft->lives[shard] = draft->version + 1;
    draft->attempt = 0;
}

void charter_want(struct charter *draft, uint32_t wanted)
{
    for (uint32_t shard = draft->shard_count; shard < wanted; shard++)
        charter_renew(draft, shard);
    draft->wanted = wanted;
    draft->shard_count = wanted > draft->map.shard_count ? wanted : draft->map.shard_count;
    draft->attempt = 0;
}

static bool read_terms(json_t *json, struct charter *charter, struct error *error)
{
    json_t *partitions, *attempt, *switched, *lives;
    json_int_t version, epoch, rate;
    int shards, standbys, wanted;
    if (!json_read(json, error, "{sI si si sI so si sI so so so}", "version", &version, "shards",
                   &shards, "standbys", &standbys, "epoch", &epoch, "partitions", &partitions,
                   "wanted", &wanted, "rate", &rate, "attempt", &attempt, "switched", &switched,
                   "lives", &lives))
        return false;
    if (shards < 1 || shards > LIMIT_SHARDS || wanted < 1 || wanted > LIMIT_SHARDS ||
        (unsigned)standbys > LIMIT_STANDBYS)
        return fail(error, ERROR_DAMAGED, "this version cannot read it");
    *charter = (struct charter){.version = (uint64_t)version,
                                (uint32_t)(wanted > shards ? wanted : shards),
                                (uint32_t)standbys,
                                .wanted = (uint32_t)wanted,
                                (uint64_t)rate,
                                json_hex_value(attempt),
                                json_hex_value(switched)};
    for (uint32_t shard = 0; shard < charter->shard_count; shard++)
        charter->lives[shard] = (uint64_t)json_integer_value(json_array_get(lives, shard));
    const json_t *recovered = json_object_get(json, "recovered");
    for (uint32_t *at = &charter->recovered_count;
         *at < json_array_size(recovered) && *at < LIMIT_SHARDS; ++*at)
        charter->recovered[*at] = (uint64_t)json_integer_value(json_array_get(recovered, *at));
    bool ok = partitions_from_json(partitions, (uint32_t)shards, &charter->map, error);
    charter->map.epoch = (uint64_t)epoch;
    return ok;
}

static bool read_charter(json_t *json, struct view *view, struct error *error)
{
    struct charter *charter = &view->charter;
    json_t *id, *imported;
    int format;
    const char *awaits;
    if (!json_read(json, error, "{si so ss so}", "format", &format, "id", &id, "awaits", &awaits,
                   "imported", &imported))
        return false;
    enum vacancy vacancy = index_of(awaits, vacancy_names, VACANCY_COUNT);
    if (format != MAP_FORMAT || vacancy == VACANCY_COUNT)
        return fail(error, ERROR_DAMAGED, "this version cannot read it");
    if (!read_terms(json, charter, error))
        return false;
    charter->id = json_hex_value(id);
    charter->vacancy = vacancy;
    if (!(view->entries = arena_zeros(&view->arena, charter->shard_count, sizeof *view->entries)))
        return fail_no_memory(error);
    for (size_t shard = 0; shard < charter->shard_count; shard++) {
        struct shard_entry *entry = &view->entries[shard];
        const char *address = json_string_value(json_array_get(imported, shard));
        entry->life = charter->lives[shard];
        entry->vacancy = entry->life ? VACANCY_NEW : vacancy;
        snprintf(entry->primary.address, sizeof(address_text), "%s",
                 address && !entry->life ? address : "");
    }
    return true;
}

struct signed_text {
    char text[sizeof(address_text) + 64];
};

static struct signed_text text_to_sign(const struct node_record *record)
{
    struct signed_text out;
    snprintf(out.text, sizeof out.text, "node %" PRIx64 " %" PRIx64 " %s", record->cluster_id,
             record->name.id, record->name.address);
    return out;
}

char *record_format(const struct node_record *record, struct access *access)
{
    return text_of(json_pack(
        "{so so so so ss ss si si si sb sb sb sb so}", "cluster", json_hex(record->cluster_id),
        "member", json_hex(record->name.id), "process", json_hex(record->process), "volume",
        json_hex(record->volume), "zone", record->zone, "role", node_role_names[record->role],
        "shard", record->shard, "unused_save", record->unused_save, "timeout_ms",
        record->timeout_ms, "rival", record->has_rival, "busy", record->is_busy, "draining",
        record->is_draining, "distrusts", record->distrusts, "proof",
        json_hex(access_prove(access, text_to_sign(record).text))));
}

static bool read_record(json_t *json, struct access *access, struct node_record *record)
{
    json_t *cluster, *member, *process, *volume, *proof;
    const char *zone, *role;
    int rival, busy, draining, distrusts;
    if (!json_read(json, &(struct error){0}, "{so so so so ss ss si si si sb sb sb sb so}",
                   "cluster", &cluster, "member", &member, "process", &process, "volume", &volume,
                   "zone", &zone, "role", &role, "shard", &record->shard, "unused_save",
                   &record->unused_save, "timeout_ms", &record->timeout_ms, "rival", &rival, "busy",
                   &busy, "draining", &draining, "distrusts", &distrusts, "proof", &proof))
        return false;
    record->cluster_id = json_hex_value(cluster);
    record->name.id = json_hex_value(member);
    record->process = json_hex_value(process);
    record->volume = json_hex_value(volume);
    snprintf(record->zone, sizeof record->zone, "%s", zone);
    record->role = index_of(role, node_role_names, NODE_ROLE_COUNT) % NODE_ROLE_COUNT;
    record->has_rival = rival;
    record->is_busy = busy;
    record->is_draining = draining;
    record->distrusts = distrusts;
    return access_verify(access, text_to_sign(record).text, json_hex_value(proof));
}

static int compare_nodes(const void *a, const void *b)
{
    return strcmp(((const struct node_record *)a)->name.address,
                  ((const struct node_record *)b)->name.address);
}

static const char *after(const char *text, const char *prefix)
{
    return strncmp(text, prefix, strlen(prefix)) == 0 ? text + strlen(prefix) : NULL;
}

/* The live ones come first and in order, since "alive" does. */
static void add_node(struct view *view, size_t *live_count, const char *key, json_t *json,
                     struct access *access)
{
    const char *alive = after(key, "alive/"), *address = alive ? alive : after(key, "known/");
    if (!address || view->node_count == LIMIT_NODES)
        return;
    struct node_record record = {0};
    snprintf(record.name.address, sizeof record.name.address, "%s", address);
    bool is_ours = read_record(json, access, &record) && record.cluster_id == view->charter.id;
    if (alive && !is_ours && !view->stranger_count++)
        memcpy(view->stranger, record.name.address, sizeof view->stranger);
    if (!is_ours || bsearch(&record, view->nodes, *live_count, sizeof record, compare_nodes))
        return;
    if (!alive) {
        record.role = NODE_DOWN;
        record.shard = record.unused_save = NO_SHARD;
        record.is_draining = record.distrusts = false;
    }
    view->nodes[view->node_count++] = record;
    *live_count += alive != NULL;
}

static char *string_of(ProtobufCBinaryData bytes, struct arena *arena)
{
    char *text = arena_zeros(arena, bytes.len + 1, 1);
    return text && bytes.len ? memcpy(text, bytes.data, bytes.len) : text;
}

/* The charter is read in a pass of its own, since the rest depends on it. */
static bool read_keys(struct view *view, const char *prefix, const Etcd__RangeResponse *range,
                      bool only_charter, struct access *access, struct error *error)
{
    size_t live_count = 0;
    for (size_t i = 0; i < range->n_kvs; i++) {
        const char *whole = string_of(range->kvs[i]->key, &view->arena);
        const char *key = whole ? after(whole, prefix) : NULL;
        if (key && only_charter != (strcmp(key, "cluster") == 0))
            continue;
        const char *value = string_of(range->kvs[i]->value, &view->arena);
        if (!key || !value)
            return fail_no_memory(error);
        json_t *json = json_loads(value, 0, NULL);
        const char *number = after(key, "shards/");
        unsigned long shard = number ? strtoul(number, NULL, 10) : LIMIT_SHARDS;
        bool ok = true;
        if (only_charter) {
            ok = read_charter(json, view, error);
            view->charter.text = value;
        } else if (shard < view->charter.shard_count) {
            ok = read_entry(json, view->charter.id, &view->entries[shard], error);
            snprintf(view->entries[shard].text, ENTRY_TEXT_BYTES, "%s", value);
        } else {
            add_node(view, &live_count, key, json, access);
        }
        json_decref(json);
        if (!ok)
            return fail_within(error, "etcd's key %s is not one of this paramd's", whole);
    }
    return true;
}

static uint64_t stamp_of(const struct view *view)
{
    uint64_t stamp = view->charter.map.epoch << 1;
    for (const struct node_record *node = view->nodes; node < view->nodes + view->node_count;
         node++)
        stamp = XXH3_64bits_withSeed(node->name.address, strlen(node->name.address),
                                     stamp + (uint64_t)node->shard * 2 + (node->role == NODE_DOWN));
    return stamp | 1;
}

struct view *view_parse(const char *prefix, const Etcd__RangeResponse *range, struct access *access,
                        struct error *error)
{
    struct view *view = malloc(sizeof *view);
    if (view) {
        *view = (struct view){1, .charter.text = ""};
        view->nodes =
            arena_array(&view->arena, range->n_kvs < LIMIT_NODES ? range->n_kvs : LIMIT_NODES,
                        sizeof *view->nodes);
    }
    if (((view && view->nodes) || fail_no_memory(error)) &&
        read_keys(view, prefix, range, true, access, error) &&
        read_keys(view, prefix, range, false, access, error)) {
        qsort(view->nodes, view->node_count, sizeof *view->nodes, compare_nodes);
        view->stamp = stamp_of(view);
        return view;
    }
    view_release(view);
    return NULL;
}

void view_release(struct view *view)
{
    if (!view || --view->references)
        return;
    arena_free(&view->arena);
    free(view);
}

const struct node_record *view_node(const struct view *view, const char *address)
{
    struct node_record wanted;
    snprintf(wanted.name.address, sizeof wanted.name.address, "%s", address);
    return bsearch(&wanted, view->nodes, view->node_count, sizeof wanted, compare_nodes);
}

const struct node_record *view_member(const struct view *view, const struct member_name *name)
{
    const struct node_record *node = view_node(view, name->address);
    return node && node->role != NODE_DOWN && node->name.id == name->id ? node : NULL;
}

bool view_has_copy(const struct view *view, const struct shard_entry *entry)
{
    bool has = view_member(view, &entry->primary);
    for (size_t i = 0; i < entry->standby_count; i++)
        has = has || view_member(view, &entry->standbys[i]);
    return has;
}

static bool is_staying(const struct view *view, const struct member_name *name)
{
    const struct node_record *node = view_member(view, name);
    return node && !node->is_draining;
}

bool view_is_whole(const struct view *view)
{
    for (uint32_t shard = 0; shard < view->charter.map.shard_count; shard++) {
        const struct shard_entry *entry = &view->entries[shard];
        uint32_t standbys = 0;
        for (size_t i = 0; i < entry->standby_count; i++)
            standbys += is_staying(view, &entry->standbys[i]);
        if (!is_staying(view, &entry->primary) || standbys < view->charter.standbys)
            return false;
    }
    return true;
}

const struct node_record *view_other_volume(const struct view *view, uint64_t volume)
{
    for (const struct node_record *node = view->nodes; node < view->nodes + view->node_count;
         node++)
        if (node->role != NODE_DOWN && node->volume != volume)
            return node;
    return NULL;
}
