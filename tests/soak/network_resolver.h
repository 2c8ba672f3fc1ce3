/* A DNS server with one address for every name, on the loopback of a host of network.h. */
#ifndef SOAK_NETWORK_RESOLVER_H
#define SOAK_NETWORK_RESOLVER_H

#include <stdbool.h>

/*
 * After network_isolate, and before any thread starts: gives the process files of its own in /etc,
 * so that it asks no other resolver. False if that is not allowed.
 */
bool resolver_isolate(void);

/* On this thread's host. A failure aborts. */
void resolver_start(void);
void resolver_stop(void);

/* An IPv4 address. */
void resolver_publish(const char *address);

/* It says that there is no such name. If `silently`, it never answers those who ask meanwhile. */
void resolver_withdraw(bool silently);

/* How many questions have come since then. */
unsigned resolver_misses(void);

#endif
