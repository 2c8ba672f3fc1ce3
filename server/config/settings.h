/* The daemon's settings. Each is one row of a table, which gives its flag, config key and help. */
#ifndef SERVER_CONFIG_SETTINGS_H
#define SERVER_CONFIG_SETTINGS_H

#include <limits.h>
#include <stddef.h>

#include "common/address.h"
#include "kernels/kernels.h"
#include "proto/operations.h"
#include "server/base/log.h"

enum { CLUSTER_NAME_BYTES = 63, COMMAND_BYTES = 4095, NO_GPU = -1, SETTING_COUNT = 39 };

typedef char address_text[LIMIT_ADDRESS_BYTES + 1];

/* Empty for none. */
typedef char path_text[PATH_MAX];

struct credential_files {
    path_text tls_cert, tls_key, tls_ca, tls_client_ca;
    path_text tokens[ROLE_COUNT];
};

struct etcd_settings {
    address_text endpoints[LIMIT_ETCD_ENDPOINTS];
    unsigned count; /* 0 in a static cluster */
    bool has_tls;
    path_text ca, cert, key, password_file;
    char user[LIMIT_NAME_BYTES + 1];
};

struct settings {
    address_text cluster[LIMIT_SHARDS];
    unsigned shard_count; /* 0 for a lone shard that is known by where it listens */
    char cluster_name[CLUSTER_NAME_BYTES + 1];
    unsigned shard;
    bool has_shard;
    address_text listen;

    struct etcd_settings etcd;
    address_text advertise; /* empty for where it listens */
    char zone[LIMIT_ZONE_BYTES + 1];
    unsigned shards, standbys; /* of a new managed cluster */
    double failure_timeout_seconds;

    unsigned threads;
    int gpu;                     /* its number, or NO_GPU */
    uint64_t memory_limit_bytes; /* 0 for the default, as the next is */
    uint64_t request_memory_bytes;
    const struct instruction_set *instruction_set;
    double keepalive_seconds;
    char data_dir[LIMIT_DATA_DIR_BYTES + 1]; /* empty for none */
    double save_every_seconds;               /* 0 for never */
    bool save_incremental;
    unsigned keep;
    char after_save[COMMAND_BYTES + 1];
    char checkpoint_remote[LIMIT_DATA_DIR_BYTES + 1]; /* empty for none */
    double stop_timeout_seconds;
    struct credential_files credentials;
    bool insecure;
    address_text metrics; /* empty for none */
    enum log_level log_level;
    enum log_format log_format;

    uint64_t text_hashes[SETTING_COUNT]; /* of what each was given as, or 0 */
};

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
