/* An input is a safetensors file. Its tensors must lie within it, and be laid out again. */
#include "common/safetensors.h"
#include "tests/fuzz/fuzz.h"
#include "tests/fuzz/json_mutator.h"

void set_up(void)
{
    add_seed_files(SOURCE_DIR "/tests/data/*/*.safetensors");
    static const char foreign[] =
        "\0\0\0\0\0\0\0\0{\"__metadata__\":{\"format\":\"pt\"},"
        "\"a\":{\"dtype\":\"BOOL\",\"shape\":[],\"data_offsets\":[0,1]},"
        "\"\\u00e9\":{\"dtype\":\"C64\",\"shape\":[0,9],\"data_offsets\":[1,1]}}";
    char file[sizeof foreign];
    memcpy(file, foreign, sizeof file);
    file[0] = (char)(sizeof foreign - 1 - SAFETENSORS_LENGTH_BYTES);
    add_seed(file, sizeof file);
}

static bool find_head(const uint8_t *data, size_t size, size_t *head_bytes, struct error *error)
{
    return size >= SAFETENSORS_LENGTH_BYTES
               ? safetensors_head_bytes(data, size, head_bytes, error)
               : fail(error, ERROR_DAMAGED, "its callers refuse a file this short");
}

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t most, unsigned seed)
{
    srandom(seed);
    size_t head_bytes;
    if (pick(4) == 0 || size > most || !find_head(data, size, &head_bytes, &(struct error){0}))
        return LLVMFuzzerMutate(data, size, most);
    size_t rest = size - head_bytes;
    uint64_t length =
        mutate_json(data + SAFETENSORS_LENGTH_BYTES, head_bytes - SAFETENSORS_LENGTH_BYTES,
                    most - rest - SAFETENSORS_LENGTH_BYTES);
    if (!length)
        return LLVMFuzzerMutate(data, size, most);
    memcpy(data, &length, sizeof length);
    memset(data + sizeof length + length, 0, rest);
    return sizeof length + length + rest;
}

static void check_entries(struct tensor_table table, size_t head_bytes, size_t file_bytes)
{
    uint64_t total = head_bytes;
    for (const struct tensor_entry *entry = table.entries; entry < table.entries + table.count;
         entry++) {
        require(entry->offset >= head_bytes && entry->offset <= file_bytes);
        require(entry->bytes <= file_bytes - entry->offset);
        double bytes = (double)safetensors_dtype_size(entry->dtype);
        for (size_t axis = 0; axis < entry->rank; axis++) {
            require(entry->shape[axis] >= 0);
            bytes *= (double)entry->shape[axis];
        }
        require(bytes == (double)entry->bytes || !safetensors_dtype_size(entry->dtype));
        require(safetensors_find(table, entry->name) == entry);
        total += entry->bytes;
    }
    require(total == file_bytes);
}

static void lay_out_again(struct tensor_table table, struct arena *arena)
{
    struct error error;
    size_t head_bytes;
    uint64_t file_bytes;
    struct tensor_table again;
    for (size_t i = 0; i < table.count; i++)
        if (!safetensors_dtype_size(table.entries[i].dtype))
            return; /* paramd writes no such tensor */
    char *head = safetensors_lay_out(table, &head_bytes, &file_bytes, &error);
    require(head && safetensors_parse(head, head_bytes, file_bytes, arena, &again, &error));
    require(again.count == table.count);
    for (size_t i = 0; i < table.count; i++)
        require(strcmp(again.entries[i].name, table.entries[i].name) == 0 &&
                again.entries[i].offset == table.entries[i].offset);
    free(head);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct error error = {0};
    struct arena arena = {0};
    struct tensor_table table;
    size_t head_bytes;
    if (find_head(data, size, &head_bytes, &error) &&
        safetensors_parse((const char *)data, head_bytes, size, &arena, &table, &error)) {
        check_entries(table, head_bytes, size);
        lay_out_again(table, &arena);
    } else {
        require_cause(&error);
    }
    arena_free(&arena);
    return 0;
}
