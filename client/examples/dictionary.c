#include "dictionary.h"

#include <search.h>
#include <string.h>

#include "must.h"

struct record {
    const char *text;
    size_t length;
    int32_t number;
    char copy[];
};

static int compare_records(const void *a, const void *b)
{
    const struct record *left = a;
    const struct record *right = b;
    if (left->length != right->length)
        return left->length < right->length ? -1 : 1;
    return memcmp(left->text, right->text, left->length);
}

int32_t dictionary_find(const struct dictionary *dictionary, const char *text, size_t length)
{
    struct record **found =
        tfind(&(struct record){text, length}, &dictionary->tree, compare_records);
    return found ? (*found)->number : NOT_IN_DICTIONARY;
}

int32_t dictionary_add(struct dictionary *dictionary, const char *text, size_t length)
{
    int32_t number = dictionary_find(dictionary, text, length);
    if (number != NOT_IN_DICTIONARY)
        return number;
    struct record *record = must_allocate(1, sizeof *record + length);
    *record = (struct record){record->copy, length, dictionary->count};
    memcpy(record->copy, text, length);
    must_exist(tsearch(record, &dictionary->tree, compare_records));
    return dictionary->count++;
}

void dictionary_free(struct dictionary *dictionary)
{
    tdestroy(dictionary->tree, free);
}
