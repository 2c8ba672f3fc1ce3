/* Starting another program beside the daemon, with none of its descriptors or signal settings. */
#ifndef SERVER_BASE_SPAWN_H
#define SERVER_BASE_SPAWN_H

#include <sys/types.h>

/*
 * It looks for argv[0] in PATH, and gives it no input. Its output and its errors go to those
 * descriptors. Returns 0 or an errno.
 */
int spawn(const char *const *argv, int output, int errors, pid_t *pid);

#endif
