#include "tests/fuzz/json_mutator.h"

#include <jansson.h>

#include "tests/fuzz/fuzz.h"

enum { WORD_BYTES = 400 };

/* A value, and where it is. */
struct place {
    json_t *value;
    json_t *parent;
    const char *key; /* NULL in an array */
    size_t index;
};

struct sample {
    struct place chosen;
    size_t seen;
    const struct place *like; /* if set, only those under the same key count */
};

// NOLINTNEXTLINE(misc-no-recursion): jansson limits the depth
static void sample_within(json_t *parent, struct sample *sample)
{
    void *member = json_object_iter(parent);
    for (size_t i = 0; member || i < json_array_size(parent); i++) {
        struct place place = {member ? json_object_iter_value(member) : json_array_get(parent, i),
                              parent, json_object_iter_key(member), i};
        const char *key = sample->like ? sample->like->key : NULL;
        if ((!key || (place.key && strcmp(place.key, key) == 0)) && pick(++sample->seen) == 0)
            sample->chosen = place;
        sample_within(place.value, sample);
        member = json_object_iter_next(parent, member);
    }
}

static struct place any_place(json_t *root, const struct place *like)
{
    struct sample sample = {.like = like};
    sample_within(root, &sample);
    return sample.chosen;
}

/* NULL if it is no longer UTF-8. */
static json_t *mutate_word(const char *word)
{
    char text[WORD_BYTES];
    size_t length = strnlen(word, sizeof text);
    memcpy(text, word, length);
    return json_stringn(text, LLVMFuzzerMutate((uint8_t *)text, length, sizeof text));
}

static json_t *mutate_value(json_t *root, const struct place *place)
{
    json_t *value = place->value;
    if (pick(4) == 0 || json_is_object(value) || json_is_array(value))
        return json_deep_copy(any_place(root, pick(4) ? place : NULL).value);
    if (json_is_integer(value))
        return json_integer(mutate_integer(json_integer_value(value)));
    if (json_is_real(value))
        return json_real(mutate_real(json_real_value(value)));
    if (json_is_string(value))
        return mutate_word(json_string_value(value));
    return json_boolean(!json_is_true(value));
}

static void mutate_place(json_t *root, struct place place)
{
    enum { REMOVE, ADD, CHOICES = 8 };
    size_t choice = pick(CHOICES);
    if (choice == REMOVE && place.key) {
        json_object_del(place.parent, place.key);
    } else if (choice == REMOVE) {
        json_array_remove(place.parent, place.index);
    } else if (choice == ADD && place.key) {
        json_t *key = mutate_word(place.key);
        json_object_set_new(place.parent, json_string_value(key), json_deep_copy(place.value));
        json_decref(key);
    } else if (choice == ADD) {
        json_array_insert_new(place.parent, place.index, json_deep_copy(place.value));
    } else if (place.key) {
        json_object_set_new(place.parent, place.key, mutate_value(root, &place));
    } else {
        json_array_set_new(place.parent, place.index, mutate_value(root, &place));
    }
}

size_t mutate_json(uint8_t *text, size_t size, size_t most)
{
    json_t *root = json_loadb((const char *)text, size, 0, NULL);
    struct place place = any_place(root, NULL);
    char *changed = NULL;
    if (place.value) {
        mutate_place(root, place);
        changed = json_dumps(root, JSON_COMPACT);
    }
    size = changed && strlen(changed) <= most ? strlen(changed) : 0;
    if (size)
        memcpy(text, changed, size);
    free(changed);
    json_decref(root);
    return size;
}
