/*
 * Keeps the library's threads out of the program's way. They take no signals, and a forked child,
 * which has none of them, gets an error in place of a hang. Any thread may call these.
 */
#ifndef LIB_THREADS_H
#define LIB_THREADS_H

#include <pthread.h>
#include <signal.h>

#include "common/error.h"

bool thread_start(pthread_t *thread, void *(*run)(void *), void *argument, struct error *error);

/* For around code that starts threads itself, since they inherit the mask. */
sigset_t signals_block(void);
void signals_restore(const sigset_t *before);

/* From then on check_not_forked fails in any child of this process. */
void watch_for_forks(void);
bool check_not_forked(struct error *error);

#endif
