/*
 * The sockets on which shards wake a client that sleeps for their rings. A thread can wait for
 * these or for another transport, but not for both. So for that case a thread of its own passes
 * them on.
 *
 * Every function but `wait` needs the engine's mutex.
 */
#ifndef LIB_DOORBELLS_H
#define LIB_DOORBELLS_H

#include "client/lib/transport/transport.h"

enum { DOORBELL_BATCH = 16 };

struct doorbells {
    struct transport *other;
    int epoll, waker;      /* -1 until the first is added */
    int relay, stop_relay; /* -1 until the thread runs */
    pthread_t thread;
};

void doorbells_init(struct doorbells *bells, struct transport *other);
void doorbells_close(struct doorbells *bells);

bool doorbells_add(struct doorbells *bells, int socket, struct error *error);
void doorbells_remove(struct doorbells *bells, int socket);

/* Gives how many sockets are readable, of which some may have been removed meanwhile. */
size_t doorbells_wait(struct doorbells *bells, double seconds, int sockets[DOORBELL_BATCH]);
void doorbells_wake(struct doorbells *bells);

/* The next that rings wakes the other transport. False if there is no thread for that. */
bool doorbells_relay_next(struct doorbells *bells);

#endif
