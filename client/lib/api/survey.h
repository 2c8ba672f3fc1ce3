/*
 * Finds the nodes of a managed cluster, and asks each what it is. The map only says whom to ask:
 * its records lag by seconds, and by more while etcd is down. It runs on the caller's thread.
 */
#ifndef LIB_SURVEY_H
#define LIB_SURVEY_H

#include "client/lib/api/client.h"

struct surveyed_node {
    const char *address;
    bool is_member; /* it has answered, or the map or a primary names it */
    bool was_asked;
    const Paramd__NodesReply *reply; /* with `own`; or NULL, and the next two say why */
    enum error_code code;
    const char *problem;
};

struct survey {
    struct surveyed_node *nodes;
    size_t count;
    const Paramd__NodesReply *map; /* with entries and the list of nodes */
    struct call **calls;           /* that hold the replies */
    size_t call_count;
};

/* While no node answers, it tries again until the deadline. Free it in any case. */
enum paramd_code survey_take(paramd_client *client, struct deadline deadline, struct survey *survey,
                             struct paramd_error *out);
void survey_free(struct survey *survey);

/* The reply with the latest sizes. The map may lack entries for its shards. */
const Paramd__NodesReply *survey_latest(const struct survey *survey);

/* Or NULL. */
struct surveyed_node *survey_find(const struct survey *survey, const char *address);

#endif
