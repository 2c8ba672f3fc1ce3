/* The gRPC server, and the threads that serve it. */
#ifndef RPC_SERVER_H
#define RPC_SERVER_H

#include "proto/grpc_setup.h"
#include "server/rpc/service.h"

struct server;

/* For a use of gRPC before the server opens. */
void server_init_grpc(void);

/* Takes the port of the service's address, and serves nothing yet. It copies the service. */
struct server *server_open(const struct service *service, struct error *error);

/* One or the other follows. */
void server_start(struct server *server);
void server_abandon(struct server *server);

/* Where it listens, with the port that the system chose if the settings said 0. */
const char *server_address(const struct server *server);

/* Its threads run the completion of any batch on this. */
grpc_completion_queue *server_queue(const struct server *server);

/*
 * Closes the port, cancels every call and frees the server. False if some call would not end, as
 * when its client has stopped reading: threads are then still running, and the process should exit.
 */
bool server_stop(struct server *server);

#endif
