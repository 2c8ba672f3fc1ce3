/* Numbers strings from 0, in the order in which they are added. Zero is an empty dictionary. */
#ifndef EXAMPLES_DICTIONARY_H
#define EXAMPLES_DICTIONARY_H

#include <stddef.h>
#include <stdint.h>

enum { NOT_IN_DICTIONARY = -1 };

struct dictionary {
    void *tree;
    int32_t count;
};

int32_t dictionary_find(const struct dictionary *dictionary, const char *text, size_t length);

/* The string's number, whether it is new or not. */
int32_t dictionary_add(struct dictionary *dictionary, const char *text, size_t length);

void dictionary_free(struct dictionary *dictionary);

#endif
