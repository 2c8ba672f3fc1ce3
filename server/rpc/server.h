/* The listening socket, and the threads that serve it. */
#ifndef RPC_SERVER_H
#define RPC_SERVER_H

#include "server/settings.h"
#include "server/store/store.h"

struct server;

/* The arguments must outlive it. */
struct server *server_start(const struct settings *settings, const struct cluster_map *map,
                            struct store *store, struct error *error);

/* Where it listens, with the port that the system chose if the settings said 0. */
const char *server_address(const struct server *server);

/*
 * Closes the port, cancels every call and frees the server. False if some call would not end, as
 * when its client has stopped reading: threads are then still running, and the process should exit.
 */
bool server_stop(struct server *server);

#endif
