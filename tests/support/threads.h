#ifndef SUPPORT_THREADS_H
#define SUPPORT_THREADS_H

#include <stddef.h>

/* Runs work(0) to work(count - 1) at once, each on a thread, and waits for them all. */
void run_threads(size_t count, void (*work)(size_t index));

#endif
