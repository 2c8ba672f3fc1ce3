/* The daemon's settings. Each is one row of a table, which gives its flag, config key and help. */
#ifndef SERVER_CONFIG_SETTINGS_H
#define SERVER_CONFIG_SETTINGS_H

#include "server/config/setting_fields.h"

struct setting {
    const char *name;
    const char *argument; /* NULL for a switch */
    const char *help;
    bool (*parse)(struct settings *settings, const char *text, struct error *error);
    bool is_command; /* so what looks like a comment after it is probably more of it */
    bool reloads;
};

extern const struct setting setting_table[SETTING_COUNT];

void settings_init(struct settings *settings);

/* The one at `index` in the table. */
bool settings_set(struct settings *settings, size_t index, const char *text, struct error *error);

/* Checks the settings against each other, and fills in the defaults that depend on others. */
bool settings_finish(struct settings *settings, struct error *error);

bool settings_have_tokens(const struct settings *settings);

static inline bool settings_are_managed(const struct settings *settings)
{
    return settings->etcd.count;
}

/* Whether it is a client of other nodes: for its timed saves, or for its standbys. */
bool settings_call_others(const struct settings *settings);

#endif
