/* libFuzzer's mutations for a script: of one field at a time, and with the words that a shard
 * knows. */
#include "kernels/rule.h"
#include "proto/operations.h"
#include "tests/fuzz/fuzz.h"
#include "tests/fuzz/script.pb-c.h"

enum { TEXT_BYTES = 300, MOST_REPEATS = 64 };

static struct arena arena; /* of one mutation */

static void *allocate(void *context, size_t size)
{
    return arena_array(context, size, 1);
}

static void keep(void *context, void *memory)
{
    (void)context;
    (void)memory;
}

static Fuzz__Script *unpack(const uint8_t *data, size_t size)
{
    return fuzz__script__unpack(&(ProtobufCAllocator){allocate, keep, &arena}, size, data);
}

/* Ends a mutation. Gives 0 if there is no script, or it does not fit. */
static size_t pack(const Fuzz__Script *script, uint8_t *out, size_t most)
{
    bool fits = script && fuzz__script__get_packed_size(script) <= most;
    size_t size = fits ? fuzz__script__pack(script, out) : 0;
    arena_free(&arena);
    return size;
}

struct field {
    ProtobufCMessage *message;
    const ProtobufCFieldDescriptor *descriptor;
};

static void *quantifier_of(struct field field)
{
    return (char *)field.message + field.descriptor->quantifier_offset;
}

static bool is_repeated(struct field field)
{
    return field.descriptor->label == PROTOBUF_C_LABEL_REPEATED;
}

/* It is in a oneof that holds something else. */
static bool is_displaced(struct field field)
{
    return field.descriptor->flags & PROTOBUF_C_FIELD_FLAG_ONEOF &&
           *(uint32_t *)quantifier_of(field) != field.descriptor->id;
}

static void *member_of(struct field field)
{
    return (char *)field.message + field.descriptor->offset;
}

static void *values_of(struct field field, size_t *count)
{
    *count = is_repeated(field) ? *(size_t *)quantifier_of(field) : !is_displaced(field);
    return is_repeated(field) ? *(void **)member_of(field) : member_of(field);
}

struct sample {
    const ProtobufCMessageDescriptor *type; /* NULL for any */
    ProtobufCMessage *chosen;
    size_t seen;
};

// NOLINTNEXTLINE(misc-no-recursion): no message contains itself
static void sample_within(ProtobufCMessage *message, struct sample *sample)
{
    if ((!sample->type || sample->type == message->descriptor) && pick(++sample->seen) == 0)
        sample->chosen = message;
    for (unsigned f = 0; f < message->descriptor->n_fields; f++) {
        struct field field = {message, &message->descriptor->fields[f]};
        if (field.descriptor->type != PROTOBUF_C_TYPE_MESSAGE)
            continue;
        size_t count;
        ProtobufCMessage **inner = values_of(field, &count);
        for (size_t i = 0; i < count; i++)
            if (inner[i])
                sample_within(inner[i], sample);
    }
}

static ProtobufCMessage *any_message(Fuzz__Script *script, const ProtobufCMessageDescriptor *type)
{
    struct sample sample = {type};
    sample_within(&script->base, &sample);
    return sample.chosen;
}

static const char *any_choice(const char *option)
{
    for (const struct option_spec *spec = option_specs + 1; spec < option_specs + OPTION_COUNT;
         spec++) {
        size_t count = 0;
        while (spec->choices && strcmp(spec->name, option) == 0 && spec->choices[count])
            count++;
        if (count)
            return spec->choices[pick(count)];
    }
    return pick(2) ? "true" : "false";
}

static const char *any_word(Fuzz__Script *script, struct field field)
{
    static const char *const slots[] = {"", "a", "h", "m", "v", "average", "step", "grad"};
    const char *name = field.descriptor->name;
    if (field.message->descriptor == &paramd__option__descriptor)
        return strcmp(name, "text") == 0 ? any_choice(((Paramd__Option *)field.message)->name)
                                         : option_specs[1 + pick(OPTION_COUNT - 1)].name;
    if (strcmp(name, "rule") == 0)
        return rules[pick(RULE_COUNT)]->name;
    if (strcmp(name, "slot") == 0)
        return slots[pick(sizeof slots / sizeof *slots)];
    const Paramd__Definition *any = (void *)any_message(script, &paramd__definition__descriptor);
    return any ? any->name : "";
}

static ProtobufCBinaryData mutate_bytes(const void *bytes, size_t size)
{
    uint8_t *copy = arena_zeros(&arena, size + TEXT_BYTES + 1, 1);
    if (size)
        memcpy(copy, bytes, size);
    size = LLVMFuzzerMutate(copy, size, size + TEXT_BYTES);
    copy[size] = '\0';
    return (ProtobufCBinaryData){size, copy};
}

/* One from elsewhere in the script, which is then in two places, or a new one. */
static ProtobufCMessage *another_message(Fuzz__Script *script,
                                         const ProtobufCMessageDescriptor *type)
{
    ProtobufCMessage *found = pick(3) ? any_message(script, type) : NULL;
    if (found)
        return found;
    if (type != &paramd__option__descriptor)
        return message_new(&arena, type);
    Paramd__Option *option = message_new(&arena, type);
    const struct option_spec *spec = &option_specs[1 + pick(OPTION_COUNT - 1)];
    option_fill(option, spec->name, pick(2) ? 1 : mutate_real(0),
                spec->choices ? any_choice(spec->name) : NULL);
    return &option->base;
}

static void mutate_value(Fuzz__Script *script, struct field field, void *value)
{
    const char **text = value;
    ProtobufCBinaryData *bytes = value;
    switch (field.descriptor->type) {
    case PROTOBUF_C_TYPE_MESSAGE:
        *(void **)value = another_message(script, field.descriptor->descriptor);
        break;
    case PROTOBUF_C_TYPE_STRING:
        *text = *text && pick(4) == 0 ? (char *)mutate_bytes(*text, strlen(*text)).data
                                      : any_word(script, field);
        break;
    case PROTOBUF_C_TYPE_BYTES:
        *bytes = mutate_bytes(bytes->data, bytes->len);
        break;
    case PROTOBUF_C_TYPE_DOUBLE:
        *(double *)value = mutate_real(*(double *)value);
        break;
    case PROTOBUF_C_TYPE_BOOL:
        *(protobuf_c_boolean *)value = !*(protobuf_c_boolean *)value;
        break;
    case PROTOBUF_C_TYPE_ENUM:
    case PROTOBUF_C_TYPE_UINT32:
        *(uint32_t *)value = (uint32_t)mutate_integer(*(uint32_t *)value);
        break;
    default: /* all others have 64 bits */
        *(int64_t *)value = mutate_integer(*(int64_t *)value);
    }
}

/* Every repeated field of a request has elements of 64 bits. */
static void mutate_list(Fuzz__Script *script, struct field field)
{
    size_t count;
    uint64_t *old = values_of(field, &count);
    size_t at = pick(count + 1), removed = at < count && pick(2), added = !removed || pick(2);
    if (added && field.descriptor->type != PROTOBUF_C_TYPE_MESSAGE && pick(8) == 0)
        added += pick(MOST_REPEATS);
    uint64_t *values = arena_zeros(&arena, count + added, sizeof *values);
    for (size_t i = 0; i < count - removed; i++)
        values[i < at ? i : i + added] = old[i < at ? i : i + removed];
    for (size_t i = at; i < at + added; i++)
        mutate_value(script, field, &values[i]);
    *(void **)member_of(field) = values;
    *(size_t *)quantifier_of(field) = count - removed + added;
}

static void mutate_field(Fuzz__Script *script, struct field field)
{
    bool in_oneof = field.descriptor->flags & PROTOBUF_C_FIELD_FLAG_ONEOF;
    if (is_displaced(field)) {
        *(uint32_t *)quantifier_of(field) = field.descriptor->id;
        bool is_narrow = field.descriptor->type == PROTOBUF_C_TYPE_UINT32;
        memset(member_of(field), 0, is_narrow ? sizeof(uint32_t) : sizeof(uint64_t));
    }
    if (is_repeated(field))
        mutate_list(script, field);
    else if (field.descriptor->type == PROTOBUF_C_TYPE_MESSAGE && !in_oneof && pick(4) == 0)
        *(void **)member_of(field) = NULL;
    else
        mutate_value(script, field, member_of(field));
}

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t most, unsigned seed)
{
    srandom(seed);
    Fuzz__Script *script = pick(32) ? unpack(data, size) : NULL;
    if (script) {
        ProtobufCMessage *message = pick(8) ? any_message(script, NULL) : &script->base;
        const ProtobufCMessageDescriptor *type = message->descriptor;
        mutate_field(script, (struct field){message, &type->fields[pick(type->n_fields)]});
    }
    size_t packed = pack(script, data, most);
    return packed ? packed : LLVMFuzzerMutate(data, size, most);
}
