/*
 * A UTF-8 file of `label<TAB>text` lines, turned into numbers. Words and labels are numbered as the
 * training lines first use them, so every process that reads the file gets the same numbers.
 */
#ifndef EXAMPLES_CORPUS_H
#define EXAMPLES_CORPUS_H

#include <stddef.h>
#include <stdint.h>

struct example {
    int32_t label;  /* negative if no training line has it */
    int32_t *words; /* without those that no training line has */
    size_t word_count;
};

struct corpus {
    struct example *training;
    size_t training_count;
    struct example *held_out; /* every tenth line that is not blank */
    size_t held_out_count;
    size_t vocabulary_size;
    size_t class_count;
};

/* Exits with the file, the line and the cause if it cannot. */
struct corpus corpus_read(const char *path);
void corpus_free(struct corpus *corpus);

#endif
