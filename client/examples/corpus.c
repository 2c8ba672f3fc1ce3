#include "corpus.h"

#include <string.h>
#include <unicase.h>
#include <unictype.h>
#include <unistr.h>
#include <uniwbrk.h>

#include "dictionary.h"
#include "lines.h"
#include "must.h"

enum { HOLD_OUT_EVERY = 10 };

struct numbering {
    struct dictionary labels;
    struct dictionary words;
    bool frozen; /* held-out lines must add nothing */
};

static int32_t number_of(struct dictionary *dictionary, bool frozen, const void *text,
                         size_t length)
{
    return frozen ? dictionary_find(dictionary, text, length)
                  : dictionary_add(dictionary, text, length);
}

static bool starts_word(const uint8_t *text, size_t length)
{
    ucs4_t first;
    u8_mbtouc(&first, text, length);
    return uc_is_alnum(first);
}

/* Splits at Unicode's word boundaries, ignoring case and how accents are encoded. */
static void number_words(struct numbering *numbering, const char *text, struct example *example)
{
    size_t length;
    uint8_t *folded = must_exist(
        u8_casefold((const uint8_t *)text, strlen(text), NULL, UNINORM_NFC, NULL, &length));
    char *boundary = must_allocate(length, 1);
    u8_wordbreaks(folded, length, boundary);

    example->words = must_allocate(length, sizeof *example->words);
    for (size_t start = 0, end = 1; end <= length; end++) {
        if (end < length && !boundary[end])
            continue;
        if (starts_word(folded + start, end - start)) {
            int32_t word =
                number_of(&numbering->words, numbering->frozen, folded + start, end - start);
            if (word != NOT_IN_DICTIONARY)
                example->words[example->word_count++] = word;
        }
        start = end;
    }
    free(boundary);
    free(folded);
}

static struct example number_line(struct numbering *numbering, const struct line *line)
{
    struct example example = {
        number_of(&numbering->labels, numbering->frozen, line->label, strlen(line->label))};
    number_words(numbering, line->text, &example);
    return example;
}

static void check_usable(const struct corpus *corpus, const char *path)
{
    if (!corpus->held_out_count)
        errx(EXIT_FAILURE, "%s: at least %d lines are needed, so that one can be held out", path,
             HOLD_OUT_EVERY);
    if (!corpus->vocabulary_size)
        errx(EXIT_FAILURE, "%s: the training lines have no words after their tabs", path);
    if (10 * corpus->class_count > 9 * corpus->training_count)
        errx(EXIT_FAILURE, "%s: nearly every line has a label of its own; are the columns swapped?",
             path);
}

struct corpus corpus_read(const char *path)
{
    struct lines lines = lines_read(path);
    struct corpus corpus = {
        .training = must_allocate(lines.count, sizeof(struct example)),
        .held_out = must_allocate(lines.count / HOLD_OUT_EVERY, sizeof(struct example)),
    };
    struct numbering numbering = {0};
    for (size_t i = 0; i < lines.count; i++)
        if ((i + 1) % HOLD_OUT_EVERY)
            corpus.training[corpus.training_count++] = number_line(&numbering, &lines.items[i]);
    numbering.frozen = true;
    for (size_t i = HOLD_OUT_EVERY - 1; i < lines.count; i += HOLD_OUT_EVERY)
        corpus.held_out[corpus.held_out_count++] = number_line(&numbering, &lines.items[i]);

    corpus.vocabulary_size = (size_t)numbering.words.count;
    corpus.class_count = (size_t)numbering.labels.count;
    dictionary_free(&numbering.words);
    dictionary_free(&numbering.labels);
    lines_free(&lines);
    check_usable(&corpus, path);
    return corpus;
}

static void free_examples(struct example *examples, size_t count)
{
    for (size_t i = 0; i < count; i++)
        free(examples[i].words);
    free(examples);
}

void corpus_free(struct corpus *corpus)
{
    free_examples(corpus->training, corpus->training_count);
    free_examples(corpus->held_out, corpus->held_out_count);
}
