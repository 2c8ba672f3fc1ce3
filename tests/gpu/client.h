/* A dense variable on a real GPU shard, as a client on its host sees it. A failure aborts. */
#ifndef GPU_CLIENT_H
#define GPU_CLIENT_H

struct client_times {
    double push, pull; /* median seconds */
};

/* Of the plan's dense shape, under adam. */
struct client_times time_client(const char *device, const char *transport);

#endif
