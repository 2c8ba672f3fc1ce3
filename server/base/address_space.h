/*
 * Serving under `ulimit -v` or `ulimit -d`. Past those the system refuses memory to whoever asks
 * next, and gRPC does not survive that, so a shard must never reach them.
 */
#ifndef SERVER_BASE_ADDRESS_SPACE_H
#define SERVER_BASE_ADDRESS_SPACE_H

#include <stdint.h>

/*
 * Gives what they leave for variables and requests, or UINT64_MAX if there is no such limit. It
 * makes threads' stacks smaller under one, so call it before any thread starts.
 */
uint64_t address_space_prepare(unsigned threads);

#endif
