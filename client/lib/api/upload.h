/* Waiting until a checkpoint of a managed cluster can outlive the nodes that wrote it. */
#ifndef LIB_UPLOAD_H
#define LIB_UPLOAD_H

#include "client/lib/api/client.h"

struct upload {
    const char *name, *job;
    uint64_t terms;       /* engine_sum_terms, from while it was being saved */
    uint32_t shard_count; /* then */
    struct deadline deadline;
    const struct paramd_checkpoint_options *options;
};

/* It returns at once unless the nodes have data directories of their own, and a remote. */
enum paramd_code upload_wait(paramd_client *client, const struct upload *upload,
                             struct paramd_error *out);

#endif
