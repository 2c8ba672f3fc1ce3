/* A file's keys come first, and say where each of its rows goes. */
#include "server/checkpoint/rows.h"
#include "server/store/keyed/eviction.h"

enum { ADD_BATCH = 4096 };

struct loading {
    struct row_source *source;
    struct variable *variable;
    uint32_t shard; /* that saved the file */
    enum rows_action action;
    bool fills; /* new rows need the slots that will not be loaded */

    uint32_t *places; /* by row of the file: NO_ROW for another shard's */
    int64_t *waiting;
    uint64_t done; /* rows of the tensor in hand */
    const struct array *array;
    uint64_t new_keys;
};

static bool is_own(const struct loading *loading, int64_t key)
{
    const struct store_config *config = &loading->source->store->config;
    return placement_shard(loading->variable->definition.placement, &config->map, (uint64_t)key) ==
           config->shard;
}

/* The variable may be serving, or have no table yet. */
static bool count_keys(void *context, void *keys, uint64_t count, struct error *error)
{
    (void)error;
    struct loading *loading = context;
    struct keyed *keyed = loading->variable->keyed;
    for (uint64_t first = 0; first < count; first += ADD_BATCH) {
        const int64_t *some = (const int64_t *)keys + first;
        size_t length = count - first < ADD_BATCH ? count - first : ADD_BATCH;
        uint32_t rows[ADD_BATCH];
        keyed_hold(keyed);
        if (keyed)
            key_table_find(&keyed->table, some, length, rows);
        keyed_release(keyed);
        for (size_t i = 0; i < length; i++)
            loading->new_keys += (!keyed || rows[i] == NO_ROW) && is_own(loading, some[i]);
    }
    return true;
}

static bool add_batch(struct loading *loading, struct batch *batch, const int64_t *keys,
                      size_t count, struct error *error)
{
    struct store *store = loading->source->store;
    struct variable *variable = loading->variable;
    struct key_table *table = &variable->keyed->table;
    uint32_t *places = loading->places + loading->done;
    int64_t fresh[ADD_BATCH];
    size_t fresh_count = 0;
    key_table_find(table, keys, count, places);
    for (size_t i = 0; i < count; i++)
        if (places[i] == NO_ROW && is_own(loading, keys[i]))
            fresh[fresh_count++] = keys[i];
    if (fresh_count > table->capacity - table->count)
        return fail(error, ERROR_DAMAGED, "its keys changed while they were being read");
    if (!key_table_expect(table, fresh, fresh_count))
        return fail_no_memory(error);

    uint64_t note = timestamp_as_note(policy_now(store, variable).now);
    struct row_ref made[ADD_BATCH];
    size_t made_count = 0;
    for (size_t i = 0; i < count; i++) {
        if (places[i] == NO_ROW && is_own(loading, keys[i]))
            key_table_find(table, &keys[i], 1, &places[i]); /* it may be in this batch twice */
        if (places[i] == NO_ROW && is_own(loading, keys[i])) {
            places[i] = keyed_add(variable->keyed, keys[i], note);
            made[made_count] = (struct row_ref){places[i], made_count, (uint64_t)keys[i]};
            made_count++;
        }
    }
    keyed_fill(batch, variable, made, loading->fills ? made_count : 0);
    loading->done += count;
    return true;
}

static bool add_keys(void *context, void *keys, uint64_t count, struct error *error)
{
    struct loading *loading = context;
    struct device *device = loading->source->store->config.device;
    struct batch *batch = device->begin(device, error);
    bool ok = batch;
    for (uint64_t first = 0; ok && first < count; first += ADD_BATCH)
        ok = add_batch(loading, batch, (const int64_t *)keys + first,
                       count - first < ADD_BATCH ? count - first : ADD_BATCH, error);
    if (batch)
        device->end(batch);
    return ok;
}

/* This shard's rows are moved together, since they mostly go to neighbouring places. */
static bool place_rows(void *context, void *rows, uint64_t count, struct error *error)
{
    struct loading *loading = context;
    size_t bytes = loading->array->row_bytes;
    struct row_copy run = {loading->variable, loading->array, 1, .host = rows, .to_device = true};
    for (uint64_t i = 0; i < count; i++) {
        uint32_t place = loading->places[loading->done++];
        if (place == NO_ROW)
            continue;
        if (place != run.first + run.count) {
            if (run.count && !variable_copy_rows(loading->source->store, &run, error))
                return false;
            run.first = place;
            run.count = 0;
            run.host = (char *)rows + i * bytes;
        }
        char *to = (char *)run.host + run.count++ * bytes;
        if (to != (char *)rows + i * bytes)
            memcpy(to, (char *)rows + i * bytes, bytes);
    }
    return !run.count || variable_copy_rows(loading->source->store, &run, error);
}

static bool set_last_uses(void *context, void *rows, uint64_t count, struct error *error)
{
    (void)error;
    struct loading *loading = context;
    struct timestamp now = policy_now(loading->source->store, loading->variable).now;
    for (const uint64_t *idle = rows; count--; idle++) {
        struct timestamp used = {now.step - (uint32_t)*idle, now.tick - (uint32_t)(*idle >> 32)};
        uint32_t place = loading->places[loading->done++];
        if (place != NO_ROW)
            key_set_note(&loading->variable->keyed->table, place, timestamp_as_note(used));
    }
    return true;
}

static bool keep_waiting(void *context, void *keys, uint64_t count, struct error *error)
{
    (void)error;
    struct loading *loading = context;
    memcpy(loading->waiting + loading->done, keys, count * sizeof(int64_t));
    loading->done += count;
    return true;
}

static bool set_counts(void *context, void *pushes, uint64_t count, struct error *error)
{
    (void)error;
    struct loading *loading = context;
    struct keyed *keyed = loading->variable->keyed;
    for (uint64_t i = 0; i < count; i++) {
        int64_t key = loading->waiting[loading->done++];
        uint32_t row;
        key_table_find(&keyed->table, &key, 1, &row);
        if (row == NO_ROW && is_own(loading, key))
            admission_set(&keyed->admission, key, ((const uint8_t *)pushes)[i]);
    }
    return true;
}

/* `leader` is the tensor of keys that it goes with. */
static bool read_beside(struct loading *loading, const struct tensor_entry *leader,
                        const struct array *array, rows_fn *load, struct error *error)
{
    struct reader *reader = loading->source->reader;
    const struct tensor_entry *tensor =
        reader_find_array(reader, loading->shard, &loading->variable->definition, array, error);
    if (!tensor)
        return false;
    if (tensor->shape[0] != leader->shape[0])
        return fail(error, ERROR_DAMAGED, "tensor '%s' of %s does not have a row for each key",
                    tensor->name, reader->files[loading->shard].path);
    if (loading->action == ROWS_CHECK_SHAPES) {
        reader->progress->total_bytes += tensor->bytes;
        return true;
    }
    loading->done = 0;
    loading->array = array;
    rows_fn *verify = load == add_keys ? count_keys : NULL;
    return reader_stream(reader, loading->shard, tensor, array->row_bytes,
                         loading->action == ROWS_LOAD ? load : verify, loading, error);
}

/* With scratch space of `size` for each key, if it is to be loaded. */
static const struct tensor_entry *find_keys(const struct loading *loading,
                                            const struct array *array, size_t size, void *scratch,
                                            struct error *error)
{
    const struct tensor_entry *keys = reader_find_array(
        loading->source->reader, loading->shard, &loading->variable->definition, array, error);
    if (!keys || loading->action != ROWS_LOAD)
        return keys;
    void *memory = calloc((size_t)keys->shape[0] + 1, size);
    memcpy(scratch, &memory, sizeof memory);
    return memory || fail_no_memory(error) ? keys : NULL;
}

/* No more than it needs, which is what was found to fit. */
static bool make_room(struct loading *loading, const struct tensor_entry *keys, struct error *error)
{
    struct store *store = loading->source->store;
    struct reader *reader = loading->source->reader;
    reader->progress->total_bytes += keys->bytes;
    if (!reader_stream(reader, loading->shard, keys, sizeof(int64_t), count_keys, loading, error))
        return false;
    struct device *device = store->config.device;
    struct batch *batch = device->begin(device, error);
    if (!batch)
        return false;
    uint64_t rows = loading->variable->keyed->table.count + loading->new_keys;
    bool ok = keyed_grow(store, batch, loading->variable, rows, rows, error);
    device->end(batch);
    return ok;
}

static bool read_rows(struct loading *loading, size_t array_count, struct error *error)
{
    const struct tensor_entry *keys =
        find_keys(loading, &key_arrays[ARRAY_KEYS], sizeof(uint32_t), &loading->places, error);
    struct array_list list = variable_arrays(loading->variable);
    bool ok = keys && (loading->action != ROWS_LOAD || make_room(loading, keys, error)) &&
              read_beside(loading, keys, &key_arrays[ARRAY_KEYS], add_keys, error);
    for (size_t a = 0; ok && a < array_count; a++)
        ok = read_beside(loading, keys, &list.arrays[a], place_rows, error);
    ok = ok && (loading->fills ||
                read_beside(loading, keys, &key_arrays[ARRAY_IDLE], set_last_uses, error));
    free(loading->places);
    return ok;
}

static bool read_waiting(struct loading *loading, struct error *error)
{
    const struct array *arrays = waiting_arrays;
    const struct tensor_entry *keys =
        find_keys(loading, &arrays[0], sizeof(int64_t), &loading->waiting, error);
    bool ok = keys && read_beside(loading, keys, &arrays[0], keep_waiting, error) &&
              read_beside(loading, keys, &arrays[1], set_counts, error);
    free(loading->waiting);
    return ok;
}

bool keyed_rows_read(struct row_source *source, uint32_t shard, struct row_target *target,
                     enum rows_action action, struct error *error)
{
    struct loading loading = {source, target->variable, shard, action, target->weights_only};
    bool ok = read_rows(&loading, target_array_count(target), error) &&
              (target->weights_only || !definition_admits(&target->variable->definition) ||
               read_waiting(&loading, error));
    target->new_keys += loading.new_keys;
    return ok || fail_within(error, "variable '%s'", target->variable->definition.name);
}
