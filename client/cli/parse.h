/* The values of flags and operands. */
#ifndef CLI_PARSE_H
#define CLI_PARSE_H

#include "client/cli/command.h"

/* Exactly `count` finite numbers, between commas. */
bool parse_numbers(const char *text, double *numbers, size_t count);

bool parse_uint64(const char *text, uint64_t *number);

/* Any int64 at the start of the text, or a uint64 by its bits, and where it ends. */
bool parse_leading_int64(const char *text, int64_t *number, char **end);

/* One or more numbers of at least 0, each but the last followed by one of `separators`. */
bool parse_integers(const char *text, const char *separators, int64_t *numbers, size_t capacity,
                    size_t *count);

/* The index of the flag's value in `words`, which end with NULL. Left alone without the flag. */
bool parse_choice(const struct invocation *call, const char *flag, const char *const *words,
                  int *choice, struct error *error);

/* A time such as 0.5 or 1m30s, and a whole number from 1. Each is left alone without its flag. */
bool parse_seconds(const struct invocation *call, const char *flag, double *seconds,
                   struct error *error);
bool parse_count(const struct invocation *call, const char *flag, uint64_t *count,
                 struct error *error);

/* `what` names it in the error. NULL text leaves it alone. */
bool parse_unsigned(const char *what, const char *text, unsigned least, unsigned *out,
                    struct error *error);

/* Such as 512M, or "none" for 0. */
bool parse_size_or_none(const char *text, uint64_t *bytes, struct error *error);

/* OPTION=VALUE words, which are split in place. There is room for LIMIT_OPTIONS. */
bool parse_options(struct word_list list, struct paramd_option *options, struct error *error);

#endif
