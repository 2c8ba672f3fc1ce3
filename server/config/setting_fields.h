/* The values of all settings, apart from how they are read. */
#ifndef SERVER_CONFIG_SETTING_FIELDS_H
#define SERVER_CONFIG_SETTING_FIELDS_H

#include <limits.h>
#include <stddef.h>

#include "common/address.h"
#include "kernels/kernels.h"
#include "proto/operations.h"
#include "server/base/log.h"

enum { CLUSTER_NAME_BYTES = 63, COMMAND_BYTES = 4095, NO_GPU = -1, SETTING_COUNT = 42 };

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
    bool tcp_only;
    char data_dir[LIMIT_DATA_DIR_BYTES + 1]; /* empty for none */
    double save_every_seconds;               /* 0 for never */
    bool save_incremental;
    unsigned keep;
    char after_save[COMMAND_BYTES + 1];
    char checkpoint_remote[LIMIT_DATA_DIR_BYTES + 1]; /* empty for none */
    double stop_timeout_seconds;
    struct credential_files credentials;
    bool auto_reload;
    bool insecure;
    address_text metrics, probes; /* empty for none */
    enum log_level log_level;
    enum log_format log_format;

    uint64_t text_hashes[SETTING_COUNT]; /* of what each was given as, or 0 */
};

#endif
