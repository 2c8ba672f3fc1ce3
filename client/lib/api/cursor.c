/* The text is hexadecimal words: the purpose, each track's numbers, and a checksum. */
#include "client/lib/api/cursor.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { WORD_DIGITS = 16, IN_PASS = 1 << 8, IN_SNAPSHOT = 1 << 9 /* above a count of words */ };

static uint64_t chain(uint64_t hash, uint64_t word)
{
    return mix_bits(hash + GOLDEN_RATIO_64) ^ word;
}

uint64_t cursor_purpose(paramd_variable *const *variables, size_t variable_count,
                        size_t track_count, bool average, enum paramd_wire wire)
{
    uint64_t hash = chain(chain(average, wire), track_count);
    for (size_t v = 0; v < variable_count; v++)
        hash = chain(hash, variables[v]->rule->fingerprint);
    return hash;
}

size_t cursor_text_bytes(size_t track_count)
{
    return (2 + track_count * (1 + LIMIT_CURSOR_WORDS)) * WORD_DIGITS + 1;
}

static void put_word(char **text, uint64_t *checksum, uint64_t word)
{
    *text += snprintf(*text, WORD_DIGITS + 1, "%016" PRIx64, word);
    *checksum = chain(*checksum, word);
}

void cursor_text_write(uint64_t purpose, const struct track *tracks, size_t track_count, char *text)
{
    uint64_t checksum = 0;
    put_word(&text, &checksum, purpose);
    for (size_t i = 0; i < track_count; i++) {
        const struct track_cursor *cursor = &tracks[i].cursor;
        put_word(&text, &checksum,
                 cursor->word_count | (cursor->in_pass ? IN_PASS : 0) |
                     (cursor->in_snapshot ? IN_SNAPSHOT : 0));
        for (size_t word = 0; word < cursor->word_count; word++)
            put_word(&text, &checksum, cursor->words[word]);
    }
    put_word(&text, &checksum, checksum);
}

static uint64_t word_at(const char *text, size_t index)
{
    char digits[WORD_DIGITS + 1] = "";
    memcpy(digits, text + index * WORD_DIGITS, WORD_DIGITS);
    return strtoull(digits, NULL, 16);
}

static bool read_tracks(struct track *tracks, size_t track_count, const char *text, size_t words)
{
    size_t next = 0;
    for (size_t i = 0; i < track_count; i++) {
        uint64_t head = next < words ? word_at(text, next++) : UINT64_MAX;
        struct track_cursor *cursor = &tracks[i].cursor;
        *cursor =
            (struct track_cursor){.word_count = (uint8_t)head, head & IN_PASS, head & IN_SNAPSHOT};
        if (cursor->word_count > LIMIT_CURSOR_WORDS || cursor->word_count > words - next)
            return false;
        for (size_t word = 0; word < cursor->word_count; word++)
            cursor->words[word] = word_at(text, next++);
    }
    return next == words;
}

/* White space may follow, as when it was kept in a file. */
bool cursor_text_read(uint64_t purpose, struct track *tracks, size_t track_count, const char *text,
                      struct error *error)
{
    size_t digits = strspn(text, "0123456789abcdef");
    size_t words = digits / WORD_DIGITS;
    uint64_t checksum = 0;
    for (size_t i = 0; i + 1 < words; i++)
        checksum = chain(checksum, word_at(text, i));
    bool intact = words >= 2 && digits % WORD_DIGITS == 0 &&
                  !text[digits + strspn(text + digits, " \t\r\n")] &&
                  checksum == word_at(text, words - 1);
    return (intact && (word_at(text, 0) != purpose ||
                       read_tracks(tracks, track_count, text + WORD_DIGITS, words - 2))) ||
           fail(error, ERROR_INVALID, "the cursor is damaged, or is not a follower's");
}
