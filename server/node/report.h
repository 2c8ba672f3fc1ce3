/* What a node of a managed cluster says of itself, to clients and to Prometheus. */
#ifndef NODE_REPORT_H
#define NODE_REPORT_H

#include "server/moves/planner.h"

struct link_report {
    address_text address;
    bool is_in_sync, is_draining;
    uint64_t lag_bytes;
    double lag_seconds;
    uint64_t filled_bytes, total_bytes;
};

struct node_report {
    struct node_record own;
    bool is_drained;
    uint64_t takeovers; /* that this process has made */
    uint32_t shard_count, wanted_shards, shards_down;

    /* Of a primary. */
    uint64_t term, failovers;
    uint32_t standbys, wanted;
    bool is_settled, is_tidying;
    double seconds_without_standby;
    struct error standby_problem;
    size_t link_count;
    struct link_report links[LIMIT_LINKS];
    bool is_planning;
    struct move_progress move;
};

struct comparison_report {
    uint64_t id;
    bool is_done;
    struct error failure;
    uint64_t done_bytes, total_bytes, variables, skipped;
    size_t standby_count;
    struct standby_verdict {
        address_text address;
        uint64_t differences;
        char variable[LIMIT_NAME_BYTES + 1];
    } standbys[LIMIT_LINKS];
};

#endif
