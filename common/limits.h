/* Every limit that a client or a shard enforces. docs/limits.md lists them for users. */
#ifndef COMMON_LIMITS_H
#define COMMON_LIMITS_H

#include <stdint.h>

enum {
    LIMIT_SHARDS = 256,
    LIMIT_ADDRESS_BYTES = 261, /* a DNS name, a colon and a port */

    LIMIT_STANDBYS = 3,               /* of a shard */
    LIMIT_LINKS = LIMIT_STANDBYS + 2, /* with those that are being replaced */
    LIMIT_ETCD_ENDPOINTS = 16,
    LIMIT_NODES = 2048,
    LIMIT_ZONE_BYTES = 255,
    LIMIT_SEEDS = 256,              /* addresses that a client is given */
    LIMIT_LAG_BYTES = 64 << 20,     /* that a standby has yet to receive, or to apply */
    LIMIT_OPLOG_BYTES = 1024 << 20, /* unacknowledged, past which a primary takes no request */

    LIMIT_VARIABLES = 100000,
    VARIABLE_OVERHEAD_BYTES = 32 << 10, /* its description, and the JSON of that in a save */
    LIMIT_NAME_BYTES = 255,
    LIMIT_JOB_BYTES = 85,      /* so that it is a file's name even if every byte is escaped */
    LIMIT_JOBS = 1024,         /* whose quota or restore a shard keeps */
    LIMIT_HEARD_RESTORES = 64, /* of jobs, that a client remembers having reported */
    LIMIT_SCOPE_BYTES = 510,   /* of the names of a token's jobs */
    LIMIT_RANK = 32,
    LIMIT_ROW_ELEMENTS = 1 << 24,      /* so that any row fits in a message */
    LIMIT_WHOLE_TENSOR_ROWS = 1 << 20, /* of a variable that is pushed in one message */
    LIMIT_WHOLE_TENSOR_ELEMENTS = LIMIT_ROW_ELEMENTS,
    LIMIT_DISTRIBUTION_ROWS = 512,
    LIMIT_OPTIONS = 256,

    LIMIT_ADMIT_AFTER = 255,
    LIMIT_ADMIT_KEYS = 1 << 27,
    LIMIT_IDLE_STEPS = 1000000000, /* these two keep within a row's 32-bit clocks */
    LIMIT_IDLE_SECONDS = 100000000,
    LIMIT_SCAN_KEYS = 1 << 17, /* in one reply */
    LIMIT_CURSOR_WORDS = 8,
    LIMIT_DELETED_KEYS = 1 << 18, /* of a variable, that a shard remembers for followers */

    LIMIT_PAYLOAD_BYTES = 256 << 20,
    LIMIT_FIELD_BYTES = 16 << 20,   /* of a message, outside its payload */
    LIMIT_DECODED_BYTES = 64 << 20, /* those fields once decoded */
    LIMIT_MESSAGE_ITEMS = 4096,
    LIMIT_LIST_PAGE = 1000,

    LIMIT_GROUPS = 1024,
    LIMIT_GROUP_SIZE = 4096,
    LIMIT_GROUP_LEAST_MS = 100, /* of a lease or a step_timeout */
    LIMIT_GROUP_SECONDS = 3600, /* and the most */
    LIMIT_PROCESS_BYTES = 95,   /* of a worker's name for people */

    LIMIT_CHECKPOINT_NAME_BYTES = 200,
    LIMIT_DATA_DIR_BYTES = 3000,
    LIMIT_MANIFEST_BYTES = LIMIT_PAYLOAD_BYTES,
    LIMIT_AFTER_SAVES = 8, /* that a shard has running */
    LIMIT_REMEMBERED_DROPS = 4096,
    LIMIT_RUNS = 16,        /* of a shard, by which it knows that it is not an old copy */
    LIMIT_LOSS_BYTES = 400, /* of the cause of a loss, which may quote a name */

    LIMIT_SECRET_FILE_BYTES = 1 << 20,
    LIMIT_TOKENS = 256, /* of each role */
    LIMIT_TOKEN_LEAST_BYTES = 16,
    LIMIT_TOKEN_BYTES = 1024,
    LIMIT_LOG_BYTES = 2048, /* of a message */
    LIMIT_LOG_BURST = 50,   /* lines of one kind, after which there is one a second */

    LIMIT_AUDIT_BURST = 10000,        /* the same for changes, of which a model makes many */
    LIMIT_AUDIT_OPTIONS_BURST = 1000, /* less, since a schedule may change options at every step */

    REQUEST_MEMORY_SHARES = 4,     /* equal ones: see server/base/request_memory.h */
    LIMIT_REPLY_WAIT_SECONDS = 60, /* that a request waits for memory for its reply */
    LIMIT_HEALTH_CALLS = 256,      /* that a shard has open. They take no token */
    LIMIT_SHARD_CALLS = 8192,      /* streams and unary calls that a shard has open */
    LIMIT_SPARE_THREADS = 256,     /* that serve while long requests occupy all `threads` */
    LIMIT_CLIENTS = 16384,         /* whose sequence numbers a shard remembers */
    LIMIT_RESEND_WINDOW = 256,     /* sequence numbers remembered for each */
    LIMIT_CLIENT_CALLS = 4096,     /* that one client has unfinished */
    LIMIT_ITEM_IDS = 1 << 30,      /* for one variable in one call */
    LIMIT_TIMEOUT_SECONDS = 86400  /* of a call */
};

#define LIMIT_VARIABLE_ELEMENTS (UINT64_C(1) << 44)
#define LIMIT_COUNT (UINT64_C(1) << 62) /* of a step or revision, which then still fits JSON */
#define LIMIT_QUOTA_BYTES (UINT64_C(1) << 60)
#define LIMIT_TIME_US (INT64_MAX / 2)
#define LIMIT_KEYED_ROWS UINT64_C(4000000000) /* of a variable on one shard */

#endif
