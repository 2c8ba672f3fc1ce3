/*
 * Hosts in network namespaces, joined by a switch in another. None has a name or a way out, so they
 * end with the processes in them and leave nothing behind. A failure aborts.
 */
#ifndef SOAK_NETWORK_H
#define SOAK_NETWORK_H

#include <stdbool.h>

enum { NETWORK_HOSTS = 4 };

/* Host i is at this, followed by i + 1. */
#define NETWORK_PREFIX "192.0.2."

/*
 * Takes the process out of the machine's network for good, before any thread starts. False if that
 * is not allowed, or iproute2 cannot make a switch there.
 */
bool network_isolate(void);

void network_build(void);

/* For this thread, and the threads and processes that it starts from now on. */
void network_enter(unsigned host);

/* An unplugged host's link stays up, and packets to and from it vanish without an answer. */
void network_plug(unsigned host, bool plugged);

#endif
