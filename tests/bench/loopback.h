/* The kernel's count of what this program and its children send each other. */
#ifndef BENCH_LOOPBACK_H
#define BENCH_LOOPBACK_H

#include <stdbool.h>

/*
 * Moves into a network namespace of its own, so that no other program's traffic is counted. False
 * if the system does not allow that. Call it before any thread starts.
 */
bool loopback_isolate(void);

/* So far, with the headers of TCP and IP. */
double loopback_bytes(void);

#endif
