/* The daemon's settings. Each is one row of a table, which gives its flag, config key and help. */
#ifndef SERVER_SETTINGS_H
#define SERVER_SETTINGS_H

#include <stddef.h>

#include "kernels/kernels.h"
#include "proto/address.h"

enum { CLUSTER_NAME_BYTES = 63, COMMAND_BYTES = 4095, NO_GPU = -1 };

typedef char address_text[LIMIT_ADDRESS_BYTES + 1];

struct settings {
    address_text cluster[LIMIT_SHARDS];
    unsigned shard_count; /* 0 for a lone shard that is known by where it listens */
    char cluster_name[CLUSTER_NAME_BYTES + 1];
    unsigned shard;
    bool has_shard;
    address_text listen;
    unsigned threads;
    int gpu;                     /* its number, or NO_GPU */
    uint64_t memory_limit_bytes; /* 0 leaves it to the device */
    const struct instruction_set *instruction_set;
    unsigned keepalive_seconds;
    char data_dir[LIMIT_DATA_DIR_BYTES + 1]; /* empty for none */
    double save_every_seconds;               /* 0 for never */
    unsigned keep;
    char after_save[COMMAND_BYTES + 1];
};

struct setting {
    const char *name;
    const char *argument;
    const char *help;
    bool (*parse)(struct settings *settings, const char *text, struct error *error);
    bool is_command; /* so what looks like a comment after it is probably more of it */
};

enum { SETTING_COUNT = 13 };
extern const struct setting setting_table[SETTING_COUNT];

void settings_init(struct settings *settings);

/* Checks the settings against each other, and fills in the defaults that depend on others. */
bool settings_finish(struct settings *settings, struct error *error);

#endif
