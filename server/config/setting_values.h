/* The kinds of value that settings have, as people write them. */
#ifndef SERVER_CONFIG_SETTING_VALUES_H
#define SERVER_CONFIG_SETTING_VALUES_H

#include <stddef.h>
#include <stdint.h>

#include "common/error.h"

#define DIGITS "0123456789"

bool parse_number(const char *text, unsigned low, unsigned high, unsigned *out,
                  struct error *error);
bool parse_switch(const char *text, bool *out, struct error *error);

/* Seconds, and 0 for never. */
bool parse_interval(const char *text, double *out, struct error *error);

/* `out` has room for `most` bytes and a NUL. */
bool parse_text(const char *text, char *out, size_t most, struct error *error);
bool parse_path(const char *text, char *out, size_t most, struct error *error);

/* An index into `names`, which ends with NULL. */
bool parse_choice(const char *text, const char *const *names, unsigned *out, struct error *error);

#endif
